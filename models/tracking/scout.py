"""The heart's translation in the frames of one long-axis view.

The heart lies round the line where the two views meet. The chest wall, which stays, and the liver, which moves
further, are kept out twice: by a window round the ventricle, and by weights that drop what does not move with it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from stillheart.models.core.arrays import Complexes, Doubles, Floats
from stillheart.models.core.geometry import SlicePlane, unit

GRID_MM = 1.5
MAX_SHIFT_MM = 30.0
# All of these are empirical.
CAVITY_MM, WALL_MM = 10.0, (14.0, 42.0)  # distances from the long axis at which blood and the wall are sought
HALF_LENGTH_MM, HALF_WIDTH_MM = 60.0, 38.0  # of the window
SEARCH_MM, OFF_CENTRE_SD_MM = 120.0, 70.0  # how far along the axis the ventricle may lie from the images' centres
PATCH_MM = 4.0
OUTLIER_RATIO = 3.0
N_ROUNDS, N_STEPS = 5, 3


class ScoutFrame(NamedTuple):
    """One single shot of a breathing scout.

    Attributes
    ----------
    image
        (row, column): its magnitude.
    plane
        Where it lies.
    navigators
        The readouts (coil, sample) that came before it, in order. There may be none.
    time_s
        When each of them was acquired, from any origin; all zero if that is not known.
    """

    image: Floats | Doubles
    plane: SlicePlane
    navigators: Sequence[Complexes]
    time_s: Sequence[float]


class LongAxis(NamedTuple):
    """A point (3,) in the ventricle, and the unit vector (3,) along its axis."""

    centre_mm: Doubles
    direction: Doubles

    def axes_in(self, plane: SlicePlane) -> Doubles:
        """The directions (2, 3) along and across the axis, in a plane that holds it."""
        return np.array([self.direction, unit(np.cross(plane.normal, self.direction))])


def find_ventricle(views: Sequence[Sequence[ScoutFrame]]) -> LongAxis:
    """The stretch of the line where two views meet that has bright blood between darker walls in both."""
    first, second = (view[0].plane for view in views)
    direction = unit(np.cross(first.normal, second.normal))
    heights_mm = [first.normal @ first.position_mm, second.normal @ second.position_mm]
    middle_mm = direction @ (first.position_mm + second.position_mm) / 2
    axis = LongAxis(np.linalg.solve([first.normal, second.normal, direction], [*heights_mm, middle_mm]), direction)

    along_mm, across_mm = _grid(SEARCH_MM), _grid(WALL_MM[1])
    contrasts = []
    for view in views:
        strip = np.median([_patch(frame, axis, along_mm, across_mm) for frame in view], axis=0)
        blood = strip[:, np.abs(across_mm) < CAVITY_MM].mean(axis=1)
        walls = np.maximum(*(strip[:, side * across_mm > WALL_MM[0]].min(axis=1) for side in (-1, 1)))
        contrasts.append(np.maximum(blood - walls, 0) / max(strip.max(), 1e-30))
    likely = ndimage.gaussian_filter1d(np.minimum(*contrasts), HALF_LENGTH_MM / 3 / GRID_MM, mode="constant") + 1e-3
    best = np.argmax(likely * np.exp(-0.5 * (along_mm / OFF_CENTRE_SD_MM) ** 2))
    return LongAxis(axis.centre_mm + along_mm[best] * direction, direction)


def translations_mm(view: Sequence[ScoutFrame], axis: LongAxis) -> Doubles:
    """The heart's shift (frame, 2) along and across the axis, from a common origin."""
    along_mm, across_mm = _grid(HALF_LENGTH_MM), _grid(HALF_WIDTH_MM)
    radius = np.hypot(*np.meshgrid(along_mm / HALF_LENGTH_MM, across_mm / HALF_WIDTH_MM, indexing="ij"))
    window = np.clip(4 * (1 - radius), 0, 1)
    wide = [_grid(half + MAX_SHIFT_MM) for half in (HALF_LENGTH_MM, HALF_WIDTH_MM)]
    patches = np.array([_patch(frame, axis, *wide) for frame in view])
    patches /= np.maximum(patches.mean(axis=(1, 2), keepdims=True), 1e-30)
    corner = np.subtract(patches.shape[1:], window.shape) // 2
    points = np.indices(window.shape) + corner[:, None, None]

    inner = patches[:, points[0], points[1]]
    typical = inner[np.argmin(np.sum(window * (inner - np.median(inner, axis=0)) ** 2, axis=(1, 2)))]
    shifts = np.array([_best_match(patch, typical, window) - corner for patch in patches], float)
    splines, weights = [ndimage.spline_filter(patch, mode="nearest") for patch in patches], window

    def moved(spline: Doubles, shift: Doubles) -> Doubles:
        pixels = ndimage.map_coordinates(spline, points + shift[:, None, None], mode="nearest", prefilter=False)
        centred = pixels - np.average(pixels, weights=weights)
        return np.asarray(centred / max(np.sqrt(np.average(centred**2, weights=weights)), 1e-30))

    for _ in range(N_ROUNDS):
        shifts -= np.median(shifts, axis=0)
        aligned = np.array([moved(spline, shift) for spline, shift in zip(splines, shifts)])
        template = np.median(aligned, axis=0)
        weights = window * _moves_along(aligned - template, window)
        # Gauss-Newton on frame(x + shift) = gain x template(x) + offset.
        design = np.stack([*np.gradient(template), template, np.ones_like(template)]).reshape(4, -1)
        solver = (np.linalg.pinv((design * weights.ravel()) @ design.T) @ (design * weights.ravel()))[:2]
        for spline, shift in zip(splines, shifts):
            for _ in range(N_STEPS):
                shift -= np.clip(solver @ (moved(spline, shift) - template).ravel(), -1, 1)
    return np.asarray(GRID_MM * shifts)


def _grid(half_mm: float) -> Doubles:
    n_steps = round(half_mm / GRID_MM)
    return np.linspace(-n_steps * GRID_MM, n_steps * GRID_MM, 2 * n_steps + 1, dtype=np.float64)


def _patch(frame: ScoutFrame, axis: LongAxis, along_mm: Doubles, across_mm: Doubles) -> Doubles:
    """A frame, slightly smoothed, on a grid that is square to the axis."""
    offsets_mm = np.stack(np.meshgrid(along_mm, across_mm, indexing="ij"), axis=-1) @ axis.axes_in(frame.plane)
    pixels = frame.plane.to_pixels(axis.centre_mm + offsets_mm, frame.image.shape)
    blur_px = GRID_MM / np.array(frame.plane.pixel_mm(frame.image.shape))
    smooth = ndimage.gaussian_filter(frame.image.astype(float), blur_px)
    return np.asarray(ndimage.map_coordinates(smooth, np.moveaxis(pixels, -1, 0), mode="nearest"))


def _correlation(pixels: Doubles, kernel: Doubles) -> Doubles:
    """The sum of the products of `kernel` with the `pixels` under it, for each corner at which it lies inside them."""
    circular = fft.irfft2(fft.rfft2(pixels) * fft.rfft2(kernel, pixels.shape).conj(), pixels.shape)
    n_rows, n_columns = np.subtract(pixels.shape, kernel.shape) + 1
    return np.asarray(circular[:n_rows, :n_columns])


def _best_match(patch: Doubles, template: Doubles, window: Doubles) -> Doubles:
    """The corner (2,) in `patch` at which the weighted correlation with `template` is highest."""
    centred = window * (template - np.average(template, weights=window))
    product, total, energy = (
        _correlation(pixels, kernel) for pixels, kernel in ((patch, centred), (patch, window), (patch**2, window))
    )
    likeness = product / np.sqrt(np.maximum(energy - total**2 / window.sum(), 1e-6))
    return np.array(np.unravel_index(likeness.argmax(), likeness.shape), np.float64)


def _moves_along(residuals: Doubles, window: Doubles) -> Doubles:
    """A weight from 0 to 1 for each pixel, which is low where the aligned frames still differ more than most do."""
    unrest = ndimage.gaussian_filter(np.mean(residuals**2, axis=0), PATCH_MM / GRID_MM)
    median = max(float(np.median(unrest[window == 1])), 1e-12)
    return np.asarray(1 / (1 + (unrest / (OUTLIER_RATIO * median)) ** 2))
