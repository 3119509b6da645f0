"""Frames that the receiver spoilt. They are found as acquired, before they can drag the others."""

import numpy as np
from scipy import fft

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask
from stillheart.models.core.medians import row_medians
from stillheart.models.quality.outliers import Outliers, Suspects

NOISY = "it is much noisier than the others"
STRIPED = "it is striped, as by a spike in k-space"

MIN_FRAMES = 3  # so that the sound ones are the more
SIDE_PX = 128  # both faults cover the whole image, so its middle will do
# A scanner's noise is the same in every frame. Its estimate varied by up to 1.25 times in the clean series.
MAX_NOISE_RATIO = 2.0
# These are empirical. Contrast alone raised the amplitude in one band by up to 3.3 times.
BAND_PX, MAX_BAND_RATIO = 4, 4.0  # a band is a square of neighbouring frequencies
MOST_BANDS = 0.8  # what raises this share of them is noise, or another scale
MIN_BAND_SHARE = 1e-3  # of the frame's variance; fainter stripes do no harm


def spoilt_frames(suspects: Suspects) -> Outliers:
    """Those that are noisy or striped."""
    frames = suspects.frames
    if len(frames) < MIN_FRAMES:
        return {}
    top, left = (max(count - SIDE_PX, 0) // 2 for count in frames.shape[1:])
    middles = frames[:, top : top + SIDE_PX, left : left + SIDE_PX]
    middles = middles / max(middles.max(), np.float32(TINY))
    noisy, striped = (np.flatnonzero(test(middles)).tolist() for test in (_noisy, _striped))
    return dict.fromkeys(noisy, NOISY) | dict.fromkeys(striped, STRIPED)


def _noisy(frames: Floats) -> Mask:
    """The noise must stand out against the frame's own brightness too, or the frame is only on another scale."""
    checkers = _checkers(frames)
    imaged = (checkers > 0).mean(axis=0) > 0.5  # not padding, or a mask's zeros
    if not imaged.any():
        return np.zeros(len(frames), bool)
    noise = row_medians(checkers[:, imaged])
    relative = noise / (frames.mean(axis=(1, 2)) + TINY)
    return np.asarray(
        (noise > MAX_NOISE_RATIO * _highest_sound(noise)) & (relative > np.sqrt(MAX_NOISE_RATIO) * np.median(relative))
    )


def _checkers(frames: Floats) -> Floats:
    return np.abs(np.diff(np.diff(frames, axis=1)[:, ::2], axis=2)[:, :, ::2]).reshape(len(frames), -1)


def _band_power(frames: Floats) -> Doubles:
    """(frame, band)."""
    window = np.sqrt(np.outer(*(np.hanning(count) for count in frames.shape[1:]))).astype(np.float32)
    spectra = fft.rfft2((frames - frames.mean(axis=(1, 2), keepdims=True)) * window)
    bands = spectra.real**2 + spectra.imag**2
    for axis in (1, 2):
        bands = np.add.reduceat(bands, np.arange(0, bands.shape[axis], BAND_PX), axis=axis)
    return np.asarray(bands.reshape(len(frames), -1), float)


def _striped(frames: Floats) -> Mask:
    """Whether one band of frequencies is far stronger than in the other frames, while the rest are not."""
    power = _band_power(frames)
    ratios = power / (_highest_sound(power) + TINY)
    ratios /= np.maximum(np.quantile(ratios, MOST_BANDS, axis=1, keepdims=True), 1)
    strong = power > MIN_BAND_SHARE * power.sum(axis=1, keepdims=True)
    return np.asarray((strong & (ratios > MAX_BAND_RATIO**2)).any(axis=1))


def _highest_sound(values: Floats | Doubles) -> Doubles:
    """The highest of `values` (frame, ...) once two frames, or a tenth of a long series, are set aside."""
    n_aside = min(max(2, len(values) // 10), (len(values) - 1) // 2)
    return np.asarray(np.sort(values, axis=0)[-1 - n_aside], float)
