"""T1 maps from inversion-recovery frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from stillheart.models.core.arrays import Doubles, Floats, Mask, checked_pixels, checked_times
from stillheart.models.core.compute import in_parallel, serial_blas
from stillheart.models.relaxometry.recovery import APPARENT_T1_MS, N_PARAMETERS, SEARCH, RecoveryFit, fit_recovery
from stillheart.models.relaxometry.rests import rests_ms

MIN_INVERSION_TIMES = 4  # three parameters, and one residual for the SD
MIN_LONGEST_TI_MS = 50.0
MAX_T1_MS = 5000.0
MAX_RELATIVE_SD = 0.3
NOISE_QUANTILE = 0.1
MIN_SIGNAL_TO_NOISE = 4.5  # pure noise, fitted as a magnitude, is at about 2.5
INVERSION_RANGE = (1.1, 3.5)  # of B / A, which is 2 for a perfect inversion and readout
RECOVERY_IN_T1 = 3.5  # the rest that brings the magnetisation back to within 6%
RECOVERED_IN_T1 = 5.0  # if only one sample comes before that, nothing fixes the rate
PHASE_TRIAL_PIXELS = 1024
MIN_PHASE_AGREEMENT = 0.7


@dataclass(frozen=True)
class T1Map:
    """The maps of an inversion-recovery fit.

    Attributes
    ----------
    t1_ms, sd_ms
        (row, column): T1, and its standard deviation as the residuals give it. Both are NaN where not `valid`.
    valid
        (row, column): where the signal stands above the noise, the curve is that of an inversion and its times can
        fix it, T1 is at most 5000 ms, and the standard deviation is under 30% of it.
    """

    t1_ms: Floats
    sd_ms: Floats
    valid: Mask


@serial_blas()
def fit_t1(images: ArrayLike, ti_ms: ArrayLike, *, time_s: ArrayLike | None = None, look_locker: bool = True) -> T1Map:
    """Fit S = A - B exp(-TI / T1*) to every pixel, and report T1 = T1* (B / A - 1).

    The sign of each sample is restored from the phase where that fits the model, and by search otherwise.
    The SD follows Kellman et al., doi 10.1186/1532-429X-15-56. Blank frames are left out.

    Parameters
    ----------
    images
        Aligned frames (frame, row, column): magnitude, signed or complex, in any order and at any scale.
    ti_ms
        (frame,): the inversion time of each frame.
    time_s
        (frame,): when each frame was taken. With it, a pixel's fit leaves out the inversions before which that
        tissue had not recovered, as in ShMOLLI. A pixel that is then left with too few frames is not valid.
    look_locker
        If false, report T1* itself, as a sequence with one readout after each inversion needs.

    Returns
    -------
    T1Map
        T1 and its standard deviation in ms, and where they are valid, each (row, column).

    Raises
    ------
    ValueError
        If the images have another shape or are not finite; if `ti_ms` or `time_s` is not one finite number a frame;
        if fewer than four different inversion times have an image; or if one is negative or all are under 50 ms.
    """
    frames = checked_pixels(images, ("frame", "row", "column"))
    ti = checked_times(ti_ms, len(frames), "ti_ms")
    rest_ms = rests_ms(ti, None if time_s is None else checked_times(time_s, len(frames), "time_s"))
    result = _fit_frames(frames, ti, look_locker)
    if not look_locker:
        return result
    limits_ms = np.unique(rest_ms)
    fewer = [_fit_if_possible(frames, ti, rest_ms >= limit) for limit in limits_ms[1:]]
    # The frames that rested longest say best which tissue has recovered; the others read a long T1 too low.
    longest_ms = result.t1_ms
    for fit in fewer:
        if fit.valid.any():
            longest_ms = np.where(fit.valid, fit.t1_ms, 2 * result.t1_ms)
    for limit_ms, fit in zip(limits_ms, fewer):
        too_short = RECOVERY_IN_T1 * longest_ms > limit_ms
        result = T1Map(*(np.where(too_short, *pair) for pair in zip(vars(fit).values(), vars(result).values())))
    return result


def _fit_if_possible(frames: NDArray[Any], ti: Doubles, used: Mask) -> T1Map:
    try:
        return _fit_frames(frames[used], ti[used], look_locker=True)
    except ValueError:
        nothing = np.full(frames.shape[1:], np.nan, np.float32)
        return T1Map(nothing, nothing, np.zeros(nothing.shape, bool))


def _fit_frames(frames: NDArray[Any], ti: Doubles, look_locker: bool) -> T1Map:
    order = np.array([n for n in np.argsort(ti, kind="stable") if frames[n].any()], int)
    ti, signal = ti[order], frames.reshape(len(frames), -1)[order]
    check_inversion_times(ti)

    magnitudes = np.abs(signal)
    magnitudes /= magnitudes.max()
    fit = _fit(magnitudes, ti, _flips_from_phase(signal, magnitudes, ti), look_locker)
    # A lone sample before the null fits about as well with either sign, but only one of them is an inversion.
    doubtful = np.flatnonzero(
        (fit.flips == 0) & (fit.inversion < INVERSION_RANGE[0]) & (magnitudes[-1] > magnitudes[-1].mean() / 2)
    )
    if len(doubtful):
        flipped = _fit(np.ascontiguousarray(magnitudes[:, doubtful]), ti, np.ones(len(doubtful), np.int32), look_locker)
        for values, better in zip(fit, flipped):
            values[doubtful] = better

    noise = _noise_floor(fit.noise[magnitudes.max(axis=0) > magnitudes.min(axis=0)], len(ti) - N_PARAMETERS)
    valid = (
        (fit.apparent_ms > APPARENT_T1_MS[1])
        & (fit.apparent_ms < APPARENT_T1_MS[-2])
        & (fit.apparent_ms * RECOVERED_IN_T1 > np.unique(ti)[1])
        & (fit.inversion > INVERSION_RANGE[0])
        & (fit.inversion < INVERSION_RANGE[1])
        & (fit.t1_ms <= MAX_T1_MS)
        & (fit.sd_ms < MAX_RELATIVE_SD * fit.t1_ms)
        & (np.sqrt(np.mean(magnitudes**2, axis=0)) > MIN_SIGNAL_TO_NOISE * noise)
    ).reshape(frames.shape[1:])
    t1_ms, sd_ms = (
        np.where(valid, values.reshape(valid.shape), np.float32("nan")) for values in (fit.t1_ms, fit.sd_ms)
    )
    return T1Map(t1_ms, sd_ms, valid)


def check_inversion_times(ti_ms: Doubles) -> None:
    """Refuse times that cannot give a T1 map."""
    if (count := len(np.unique(ti_ms))) < MIN_INVERSION_TIMES:
        raise ValueError(
            f"there are {count} different inversion times with an image; "
            f"a T1 map with SD needs at least {MIN_INVERSION_TIMES}"
        )
    if ti_ms.min() < 0 or ti_ms.max() < MIN_LONGEST_TI_MS:
        raise ValueError(f"the inversion times run from {ti_ms.min():g} to {ti_ms.max():g}; are they in milliseconds?")


def _noise_floor(residuals: Floats, degrees_of_freedom: int) -> float:
    """The noise level, from the pixels that fit best. In vivo the others are dominated by flow and motion."""
    if not residuals.size:
        return np.inf
    expected = np.sqrt(special.chdtri(degrees_of_freedom, 1 - NOISE_QUANTILE) / degrees_of_freedom)
    return float(np.quantile(residuals, NOISE_QUANTILE) / expected)


def _fit(magnitudes: Floats, ti_ms: Doubles, flips: NDArray[np.int32], look_locker: bool) -> RecoveryFit:
    out = np.empty((len(RecoveryFit._fields), magnitudes.shape[1]), np.float32)
    in_parallel(
        lambda run: fit_recovery(magnitudes, ti_ms, flips, look_locker, run.start, run.stop, out), magnitudes.shape[1]
    )
    return RecoveryFit(*out)


def _flips_from_phase(signal: NDArray[Any], magnitudes: Floats, ti_ms: Doubles) -> NDArray[np.int32]:
    """How many of each pixel's first samples point away from its last one, or `SEARCH` if that says nothing.

    A reconstruction that calibrates each frame anew erases the sign. So the phase is believed only if it agrees
    with the search, to one sample, in most of a sample of bright pixels that cross zero.
    """
    unknown = np.full(magnitudes.shape[1], SEARCH, np.int32)
    if not np.iscomplexobj(signal) and signal.min() >= 0:
        return unknown
    negative = np.cos(np.angle(signal) - np.angle(signal[-1])) < 0
    flips = np.where((negative[:-1] >= negative[1:]).all(axis=0), negative.sum(axis=0), SEARCH).astype(np.int32)

    brightness = magnitudes.sum(axis=0)
    bright = np.flatnonzero(brightness >= brightness.mean())
    trial = bright[:: max(1, len(bright) // PHASE_TRIAL_PIXELS)]
    searched = _fit(np.ascontiguousarray(magnitudes[:, trial]), ti_ms, unknown[trial], False).flips
    agrees = ((flips[trial] > 0) & (np.abs(flips[trial] - searched) <= 1))[searched > 0]
    return flips if agrees.sum() > MIN_PHASE_AGREEMENT * len(agrees) else unknown
