"""The heart's own shift in each frame, whatever its surroundings do.

A frame's disc round the left ventricle is fitted as one mixture of the other frames' leading components there, at
every shift within reach. The same mixture must serve the whole disc. A measure that lets the contrast change from place
to place can take the dark line on one side of a wall for that on the other; this one cannot.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize
from stillheart.models.core.compute import kernel
from stillheart.models.core.filters import gaussian_means
from stillheart.models.registration.guides import N_GUIDES, Guides

# All are empirical.
STEP_MM, REACH_STEPS, BLUR_MM = 2.2, 7, 1.2
MARGIN_MM = 6.0  # beyond the wall
CLEAR_GAIN = 0.8  # a pose is clearly better than another if it leaves at most this share of the other's residual
MAX_RESIDUAL = 0.35  # a pose that leaves more of a frame's variance has not found its heart, however much better it is
LEAST_RESIDUAL = 0.01  # of a frame's variance; a gain below it means nothing
N_SHIFTS = 2 * REACH_STEPS + 1  # along each axis
N_PLACES = (N_SHIFTS + 1) ** 2  # only for speed: a few shifts more fill whole vectors


class Disc(NamedTuple):
    """The left ventricle with its wall. `centre_mm` is (row, column) from the image's first pixel."""

    centre_mm: tuple[float, float]
    radius_mm: float

    @classmethod
    def of(cls, ventricle: Mask, pixel_mm: PixelSize) -> "Disc":
        """The disc with the centre and the area of a mask that is not empty."""
        row_mm, column_mm = (np.argwhere(ventricle).mean(axis=0) * pixel_mm).tolist()
        return cls((row_mm, column_mm), float(np.sqrt(ventricle.sum() * pixel_mm[0] * pixel_mm[1] / np.pi)))


def patches(magnitudes: Iterable[Floats], pixel_mm: PixelSize, heart: Disc, shifts_mm: Doubles) -> Floats:
    """`surroundings` as square roots, so that bright fat or a full stomach does not outweigh the wall."""
    near = surroundings(magnitudes, pixel_mm, heart, shifts_mm)
    return np.asarray(np.sqrt(near / (near.max() + np.float32(TINY))))


def surroundings(frames: Iterable[Floats], pixel_mm: PixelSize, heart: Disc, shifts_mm: Doubles) -> Floats:
    """The heart with a margin (frame, row, column) in each of the `frames`, read `shifts_mm` (frame, 2) away."""
    half = _radius_steps(heart) + REACH_STEPS
    offsets_mm = STEP_MM * np.arange(-half, half + 1)
    out = np.empty((len(shifts_mm), len(offsets_mm), len(offsets_mm)), np.float32)
    sigmas = (max(BLUR_MM / pixel_mm[0], 0.5), max(BLUR_MM / pixel_mm[1], 0.5))
    places = ((shifts_mm + heart.centre_mm)[:, :, None] + offsets_mm) / np.array(pixel_mm)[:, None]
    for frame, (rows, columns), patch in zip(frames, places, out):
        patch[:] = gaussian_means(np.ascontiguousarray(frame), rows, columns, sigmas)
    return out


def inside_disc(patches: Floats, heart: Disc) -> Floats:
    """The disc (frame, pixel) in the middle of each of the `patches`."""
    rows, columns = _disc(_radius_steps(heart)) + REACH_STEPS
    return np.asarray(patches.reshape(len(patches), -1).take(rows * patches.shape[2] + columns, axis=1))


class DiscFit(NamedTuple):
    """Fits one frame's disc as a constant and a mixture of an orthonormal `basis` (pixel, K).

    `disc` (2, pixel) holds the row and the column of each of its pixels.
    """

    disc: NDArray[np.intp]
    basis: Floats

    @classmethod
    def of_guides(cls, guides: Floats, heart: Disc) -> list["DiscFit"]:
        """One for each set of `guides` (set, K, pixel) of the disc."""
        bases, _ = np.linalg.qr((guides - guides.mean(axis=2, keepdims=True)).swapaxes(1, 2))
        return [cls(_disc(_radius_steps(heart)), basis) for basis in np.ascontiguousarray(bases)]

    @classmethod
    def of_others(cls, aligned: Floats, heart: Disc) -> list["DiscFit"]:
        """For each of the `aligned` patches, from the leading components of the others."""
        discs = inside_disc(aligned, heart)
        discs = discs - discs.mean(axis=1, keepdims=True)
        if len(discs) <= N_GUIDES:
            return cls.of_guides(np.array([np.delete(discs, t, axis=0) for t in range(len(discs))]), heart)
        return cls.of_guides(Guides(discs)[:][:, 1:], heart)

    def residual_share(self, samples: Floats) -> Floats:
        """The share of the variance of each disc in `samples` (..., pixel) that the fit leaves, and a little more."""
        squares = np.einsum("...k,...k->...", samples, samples)
        return self._share(samples.sum(axis=-1), squares, (samples @ self.basis).T)

    def best_shift_mm(self, patch: Floats, present: Floats | None = None) -> tuple[Doubles, bool]:
        """Where (2,) the heart lies in a `patch`, and whether that fits clearly better than its `present` disc does.

        By default that is the patch's own middle.
        """
        residuals = self._at_each_shift(patch)
        row, column = np.unravel_index(residuals.argmin(), residuals.shape)
        (down, fall_down), (across, fall_across) = _trough(residuals[:, column], row), _trough(residuals[row], column)
        least = max(residuals[row, column] - fall_down - fall_across, LEAST_RESIDUAL)
        now = residuals[REACH_STEPS, REACH_STEPS] if present is None else self.residual_share(present)
        return STEP_MM * (np.array([row + down, column + across]) - REACH_STEPS), bool(
            least < min(CLEAR_GAIN * now, MAX_RESIDUAL)
        )

    def other_shift_mm(self, patch: Floats, tried_mm: Doubles) -> Doubles:
        """The best trough (2,) that is not that of the shift which was `tried_mm`, or that shift if there is none."""
        residuals = self._at_each_shift(patch)
        troughs = residuals == ndimage.minimum_filter(residuals, 3)
        troughs_mm = STEP_MM * (np.argwhere(troughs) - REACH_STEPS)[np.argsort(residuals[troughs])]
        return next((at_mm for at_mm in troughs_mm if np.hypot(*(at_mm - tried_mm)) > STEP_MM), tried_mm)

    def _at_each_shift(self, patch: Floats) -> Floats:
        """The `residual_share` (row shift, column shift)."""
        sums = _sums_at_each_shift(patch - patch.mean(), self.disc, self.basis)[:, : N_SHIFTS**2]
        return self._share(sums[0], sums[1], sums[2:]).reshape(N_SHIFTS, N_SHIFTS)

    def _share(self, total: Floats, squares: Floats, products: Floats) -> Floats:
        """From the sums of a disc's samples, of their squares, and of their `products` (K, ...) with the basis."""
        variance = squares - total**2 / len(self.basis)
        explained = (products**2).sum(axis=0) / np.maximum(variance, LEAST_RESIDUAL**2)
        return np.asarray(np.maximum(1 - explained, 0) + LEAST_RESIDUAL)


@kernel
def _sums_at_each_shift(patch: Floats, disc: NDArray[np.intp], basis: Floats) -> Floats:
    """The arguments (2 + K, shift) of `DiscFit._share`."""
    # Each column is copied with those to its right, so that all the shifts of one pixel follow each other in memory.
    n_rows, n_columns = patch.shape
    strips = np.zeros((n_columns - N_SHIFTS + 1, n_rows * N_SHIFTS + N_PLACES), np.float32)
    for column in range(len(strips)):
        for row in range(n_rows):
            for shift in range(N_SHIFTS):
                strips[column, row * N_SHIFTS + shift] = patch[row, column + shift]
    sums = np.zeros((2 + basis.shape[1], N_PLACES), np.float32)
    for pixel in range(len(basis)):
        first, strip = np.uint32(disc[0, pixel] * N_SHIFTS), np.uint32(disc[1, pixel])
        for j in range(N_PLACES):
            sample = strips[strip, first + j]
            sums[0, j] += sample
            sums[1, j] += sample * sample
        for k in range(basis.shape[1]):
            weight = basis[pixel, k]
            for j in range(N_PLACES):
                sums[2 + k, j] += weight * strips[strip, first + j]
    return sums


def _radius_steps(heart: Disc) -> int:
    return round((heart.radius_mm + MARGIN_MM) / STEP_MM)


@functools.cache
def _disc(radius: int) -> NDArray[np.intp]:
    """The rows and columns (2, pixel) of a disc, from the corner of its square."""
    return np.array(np.nonzero(np.hypot(*(np.indices((2 * radius + 1,) * 2) - radius)) <= radius))


def _trough(values: Floats, index: np.intp) -> tuple[float, float]:
    """From the `index` to the bottom of the parabola through it and its neighbours: how far along, and how far down."""
    if not 0 < index < len(values) - 1:
        return 0.0, 0.0
    before, here, after = values[index - 1 : index + 2].tolist()
    offset = (before - after) / (2 * (before - 2 * here + after) + TINY)
    return offset, (before - after) * offset / 4
