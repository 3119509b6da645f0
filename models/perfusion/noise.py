"""The noise of a first pass, and the floor that it puts under magnitude images.

A magnitude of N channels with noise of SD s has the mean square A^2 + P, where P = 2 N s^2. Its mean is then about
sqrt(A^2 + P (1 - 1 / 2N)) (Gudbjartsson and Patz, 1995, for one channel). Before contrast, saturated blood is only a
few times brighter than the noise, and whatever scale is taken from it would be too high.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize
from stillheart.models.core.medians import MAD_TO_SD

THIRD_DIFFERENCE_GAIN = 20**0.5  # the norm of (1, -3, 3, -1)
MAX_CHANNELS = 32  # as many as add to the noise of a usual coil
# Empirical.
DARK_QUANTILE = 0.05  # of the image, which is air or lung
DARK_SIDE_PX = 48  # the image is sampled at about this many pixels a side
FLOOR_ERROR = 0.15  # the SD of the floor that is found, as a share of it
MASKED_SHARE = 0.5  # a pixel that is zero in so many frames was masked out, and shows no noise
SIGNED_SHARE = 0.2  # of the dark values; interpolation alone makes fewer of them negative


def white_noise(curves: NDArray[Any]) -> float:
    """The usual SD of the noise on smooth `curves` (frame, ...) of at least four frames."""
    return float(np.median(white_noises(curves)))


def white_noises(curves: NDArray[Any]) -> Doubles:
    """The same for each of `curves` (frame, curve)."""
    return np.asarray(MAD_TO_SD * np.median(np.abs(np.diff(curves, 3, axis=0)), axis=0) / THIRD_DIFFERENCE_GAIN)


def blurred(curves: NDArray[Any], region: Mask, pixel_mm: PixelSize, sigma_mm: float) -> Doubles:
    """The `curves` (frame, pixel) of a `region` (row, column), smoothed within it, so that nothing else is mixed in."""
    (box,) = ndimage.find_objects(region.astype(np.uint8))
    inside = region[box]
    images = np.zeros((len(curves) + 1, *inside.shape), np.float32)
    images[:-1, inside], images[-1, inside] = curves, 1
    totals = ndimage.gaussian_filter(images, (0, *np.divide(sigma_mm, pixel_mm)))[:, inside].astype(float)
    return np.asarray(totals[:-1] / totals[-1])


def noise_floor(frames: Floats, blood: Mask, n_baseline: int) -> float:
    """What the noise adds to the square of the mean magnitude at the heart, in `frames` (frame, row, column).

    Parallel imaging makes the noise uneven, so it is measured in the `blood` before contrast. The squares there have
    the mean m and the variance v, for which N v = 2 P m - P^2. Only N comes from the darkest pixels, where m = P.
    """
    step = max(1, min(frames.shape[1:]) // DARK_SIDE_PX)
    sampled = frames[:, ::step, ::step].reshape(len(frames), -1)
    sampled = sampled[:, np.mean(sampled == 0, axis=0) < MASKED_SHARE]
    level = np.abs(sampled).mean(axis=0)
    if not level.size or blood.sum() < 2:
        return 0.0
    dark = sampled[:, level <= np.quantile(level, DARK_QUANTILE)].astype(float)
    if np.mean(dark < 0) > SIGNED_SHARE:
        return 0.0
    n_channels = np.clip(np.median(np.mean(dark**2, axis=0) ** 2 / (np.var(dark**2, axis=0) + TINY)), 1, MAX_CHANNELS)

    squares = frames[:n_baseline, blood].astype(float) ** 2
    mean = squares.mean()
    scatter = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + mean
    variance = np.sum(scatter**2) / ((len(squares) - 1) * (squares.shape[1] - 1))
    power = mean - np.sqrt(max(mean**2 - n_channels * variance, 0))
    return float(power * (1 - 0.5 / n_channels))


def above_floor(magnitudes: NDArray[Any] | float, floor: float) -> Doubles:
    """The signal under `magnitudes` that are means over enough pixels or frames to be steady."""
    return np.asarray(np.sign(magnitudes) * np.sqrt(np.maximum(np.square(magnitudes) - floor, 0)))
