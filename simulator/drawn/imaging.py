"""What a scanner and an imperfect correction make of a drawn slice."""

import functools
import math

import numpy as np
from scipy import fft, ndimage

from stillheart.models.core.arrays import TINY, Floats
from stillheart.simulator.drawn.canvas import SIDE_PX, Canvas
from stillheart.simulator.drawn.contrasts import Contrast, Patient
from stillheart.simulator.drawn.tissues import Tissue

_TRIED_T1_MS = np.geomspace(120, 4000, 72)


def frames_of(canvas: Canvas, patient: Patient, contrast: Contrast) -> Floats:
    """The series (frame, row, column) of a painted canvas."""
    dice, shares = canvas.dice, canvas.shares()
    parts = _ideal(canvas, shares, patient, contrast) * _unevenness(canvas)
    if dice.chance(0.15):
        wrapped = np.roll(parts, dice.count(SIDE_PX // 3, SIDE_PX // 2), axis=dice.count(2, 3))
        parts += wrapped * (dice.between(0.05, 0.6) * canvas.cover(40 * canvas.clouds(120), 30))

    level = max(patient.typical(np.abs(contrast.signals).max(axis=0), Tissue.LEFT_BLOOD), 0.05)
    real, imaginary = _acquired(canvas, parts, level / dice.scale(9, 120))
    frames = real if contrast.signed else np.sqrt(real**2 + imaginary**2)
    if contrast.signed and dice.chance(0.5):  # division by a reference image raises the noise where there is no tissue
        frames += dice.between(1, 6) * imaginary * shares[patient.made_of(Tissue.LUNG, Tissue.AIR)].sum(axis=0)
    if len(frames) > 1:
        _misalign(canvas, frames)
    if len(frames) > 5:
        _spoil(canvas, frames)
    return _displayed(canvas, frames * _shading(canvas), contrast.signed)


def t1_map(canvas: Canvas, frames: Floats, contrast: Contrast) -> Floats:
    """The T1 of the recovery curve that is most like each pixel's, with holes where the fit is poor, and others."""
    assert contrast.recovery_ms is not None
    dice = canvas.dice
    curves = 1 - (dice.between(1.8, 2) if contrast.inverted else 1) * np.exp(
        -contrast.recovery_ms / _TRIED_T1_MS[:, None]
    )
    curves = np.abs(curves / np.linalg.norm(curves, axis=1, keepdims=True)).astype(np.float32)
    pixels = np.abs(frames).reshape(len(frames), -1).T
    likeness = pixels @ curves.T
    best = likeness.argmax(axis=1)
    misfit = 1 - likeness[np.arange(len(best)), best] ** 2 / (np.sum(pixels**2, axis=1) + TINY)
    t1_ms = (_TRIED_T1_MS[best] * dice.between(0.9, 1.25)).astype(np.float32).reshape(SIDE_PX, SIDE_PX)
    t1_ms *= np.exp(dice.between(0.01, 0.08) * canvas.clouds(dice.between(2, 6)))
    holes = misfit.reshape(t1_ms.shape) > dice.scale(0.01, 0.15)
    if dice.chance(0.4):
        holes |= canvas.clouds(dice.scale(2, 12)) + 0.5 * canvas.clouds(50) > dice.between(0.2, 2)
    if dice.chance(0.25):  # a whole tissue is lost, as blood is after short rests
        lost_ms = dice.scale(200, 2500)
        holes |= np.abs(np.log(t1_ms / lost_ms)) < dice.between(0.1, 0.3) * (1 + 0.5 * canvas.clouds(3))
    t1_ms[holes] = np.nan
    return np.asarray(t1_ms)


def _ideal(canvas: Canvas, shares: Floats, patient: Patient, contrast: Contrast) -> Floats:
    """The real and imaginary parts (2, frame, row, column) of the signal, where each layer fills those `shares`."""
    dice = canvas.dice
    blood, fat = patient.made_of(Tissue.LEFT_BLOOD, Tissue.RIGHT_BLOOD), patient.made_of(Tissue.FAT)
    signals = contrast.signals * (1 + dice.between(0, 0.06) * blood * dice.noise(len(contrast.signals), 1))
    # Fat resonates at another frequency. It is displaced a little, and draws a dark line where it cancels water.
    shares = shares.copy()
    if dice.chance(0.3):
        displaced = np.roll(shares[fat], 1 - 2 * dice.count(0, 1), axis=dice.count(1, 2))
        shares[fat] += dice.between(0.2, 0.8) * (displaced - shares[fat])
    phase = 0.0 if contrast.signed or dice.chance(0.25) else math.pi - abs(dice.about(0, 0.8))
    suppression = dice.between(0.1, 0.5) if dice.chance(0.12) else 1
    phased = signals * np.where(fat, suppression * np.exp(1j * phase), 1)
    parts = np.array([phased.real, phased.imag], np.float32) @ shares.reshape(len(shares), -1)
    return np.asarray(parts.reshape(2, len(signals), SIDE_PX, SIDE_PX))


def _unevenness(canvas: Canvas) -> Floats:
    """The texture of tissue and flowing blood, and at times the dark bands of a balanced readout, or a void."""
    dice = canvas.dice
    gain = np.exp(dice.between(0, 0.07) * canvas.clouds(dice.between(3, 9)) + dice.between(0, 0.1) * canvas.clouds(25))
    if dice.chance(0.2):
        off_resonance = canvas.clouds(dice.between(70, 160)) - dice.between(0.7, 2)
        gain *= 1 - dice.between(0.3, 0.9) / (1 + (off_resonance / dice.between(0.04, 0.15)) ** 2)
    if dice.chance(0.05):  # an implant leaves no signal near it
        device = canvas.ellipse(dice.about(0, 35), dice.about(0, 35), dice.between(12, 30), dice.between(12, 30))
        gain *= 1 - canvas.cover(device, dice.between(5, 25)) * dice.between(0.8, 1)
    return np.asarray(gain)


def _acquired(canvas: Canvas, parts: Floats, noise_sd: float) -> Floats:
    """Only the lower spatial frequencies are measured, with noise. That blurs, and rings beside the blood."""
    dice = canvas.dice
    read_mm = dice.scale(1.2, 2.6) if dice.chance(0.94) else dice.between(2.6, 4)
    sides_mm = (read_mm, read_mm * dice.between(1, 1.5))
    rows, columns = (_cosines()[: min(SIDE_PX, round(SIDE_PX * canvas.pixel_mm / side_mm))] for side_mm in sides_mm)
    spectrum = rows @ parts @ columns.T
    spectrum += dice.noise(*spectrum.shape) * (noise_sd * SIDE_PX / math.sqrt(len(rows) * len(columns)))
    softness = dice.between(0, 1.5)
    rows, columns = (
        basis * np.exp(-softness * np.linspace(0, 1, len(basis), dtype=np.float32)[:, None] ** 2)
        for basis in (rows, columns)
    )
    return np.asarray(rows.T @ spectrum @ columns)


def _misalign(canvas: Canvas, frames: Floats) -> None:
    """Move every frame a little, as even a good correction leaves it."""
    dice = canvas.dice
    left_px = dice.scale(0.1, 0.9) / canvas.pixel_mm
    for axis in (1, 2):
        fields = np.array([canvas.clouds(40).ravel() for _ in range(3)])
        shifts_px = (dice.noise(len(frames), 3) * (left_px / math.sqrt(3))) @ fields
        frames += shifts_px.reshape(frames.shape).clip(-1, 1) * np.gradient(frames, axis=axis)


def _spoil(canvas: Canvas, frames: Floats) -> None:
    """At times a few frames lie far off, fall in systole, or are striped or mere noise."""
    dice = canvas.dice
    if dice.chance(0.25):
        for frame in dice.generator.integers(len(frames), size=dice.count(1, 1 + len(frames) // 6)):
            moved = np.roll(frames[frame], (dice.count(-5, 5), dice.count(-5, 5)), axis=(0, 1))
            frames[frame] += (moved - frames[frame]) * canvas.cover(20 * (canvas.clouds(80) + 0.3), 15)
    if dice.chance(0.15):
        for frame in dice.generator.integers(len(frames), size=dice.count(1, 2)):
            frames[frame] = _contracted(canvas, frames[frame])
    if dice.chance(0.04):
        spoilt = dice.count(0, len(frames) - 1)
        stripes = np.cos(dice.about(0, 0.6) * canvas.x_mm + dice.about(0, 0.6) * canvas.y_mm)
        fault = stripes if dice.chance(0.5) else dice.noise(SIDE_PX, SIDE_PX)
        frames[spoilt] = np.abs(frames[spoilt] * dice.count(0, 1) + dice.between(0.5, 3) * frames.std() * fault)


def _contracted(canvas: Canvas, frame: Floats) -> Floats:
    """A frame that fell in systole. The heart's tissue has moved inwards, and the inner the further."""
    radius_mm = np.sqrt(canvas.y_mm**2 + canvas.x_mm**2)
    inwards_mm = canvas.dice.between(2, 9) * (radius_mm / 15) * np.exp(1 - radius_mm / 15)
    from_px = np.indices(frame.shape) + np.array(np.gradient(radius_mm)) * inwards_mm / canvas.pixel_mm**2
    return np.asarray(ndimage.map_coordinates(frame, from_px, order=1))


def _shading(canvas: Canvas) -> Floats:
    """Surface coils see the chest wall best."""
    dice = canvas.dice
    slope = dice.about(-0.003, 0.005) * canvas.x_mm + dice.about(0, 0.004) * canvas.y_mm
    return np.asarray(np.exp(slope + dice.between(0, 0.35) * canvas.clouds(130)))


def _displayed(canvas: Canvas, frames: Floats, signed: bool) -> Floats:
    """Some exports shift signed pixels above zero, clip the brightest, or bend the grey scale."""
    dice = canvas.dice
    top = float(np.abs(frames).max())
    if signed:
        return frames + top * dice.between(0.3, 1.5) if dice.chance(0.6) else frames
    frames = np.abs(frames)
    if dice.chance(0.12):
        frames = np.minimum(frames, top * dice.between(0.35, 0.8))
    return frames ** dice.scale(0.3, 1.5) if dice.chance(0.15) else frames


@functools.cache
def _cosines() -> Floats:
    """The orthonormal cosine basis (frequency, pixel)."""
    return np.asarray(fft.dct(np.eye(SIDE_PX), axis=0, norm="ortho"), np.float32)
