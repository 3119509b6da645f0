"""The heart's translation in the frames of one long-axis view.

The heart lies round the line where the two views meet. The chest wall, which stays, and the liver, which moves
further, are kept out twice: by a window round the ventricle, and by weights that drop what does not move with it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from stillheart.models.core.arrays import TINY, Complexes, Doubles, Floats
from stillheart.models.core.geometry import SlicePlane
from stillheart.models.deformation.resample import SplineImage
from stillheart.models.tracking.long_axis import LongAxis

GRID_MM = 1.5
MAX_SHIFT_MM = 30.0
# All of these are empirical.
CAVITY_MM, WALL_MM = 10.0, (14.0, 42.0)  # distances from the long axis at which blood and the wall are sought
HALF_LENGTH_MM, HALF_WIDTH_MM = 60.0, 38.0  # of the window
SEARCH_MM, OFF_CENTRE_SD_MM = 120.0, 70.0  # how far along the axis the ventricle may lie from the images' centres
PATCH_MM = 4.0
OUTLIER_RATIO = 3.0
MIN_SHARE = 0.5  # of a pixel; a section that only grazes a radius stays out of the template there
MAX_TURN_STEP_RAD = 0.03
MAX_DEPTH_STEP = 30.0  # in squared steps of the grid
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


def find_ventricle(views: Sequence[Sequence[ScoutFrame]]) -> LongAxis:
    """The stretch of the line where two views meet that has bright blood between darker walls in both."""
    axis = LongAxis.between(*(view[0].plane for view in views))
    along_mm, across_mm = _grid(SEARCH_MM), _grid(WALL_MM[1])
    contrasts = []
    for view in views:
        strip = np.median([_patch(frame, axis, along_mm, across_mm) for frame in view], axis=0)
        blood = strip[:, np.abs(across_mm) < CAVITY_MM].mean(axis=1)
        walls = np.maximum(*(strip[:, side * across_mm > WALL_MM[0]].min(axis=1) for side in (-1, 1)))
        contrasts.append(np.maximum(blood - walls, 0) / max(strip.max(), TINY))
    likely = ndimage.gaussian_filter1d(np.minimum(*contrasts), HALF_LENGTH_MM / 3 / GRID_MM, mode="constant") + 1e-3
    best = np.argmax(likely * np.exp(-0.5 * (along_mm / OFF_CENTRE_SD_MM) ** 2))
    return axis.centred_at(along_mm[best])


def translations_mm(view: Sequence[ScoutFrame], axis: LongAxis) -> Doubles:
    """The heart's shift (frame, 2) along and across the axis, from a common origin.

    A heart that moves through the view shows another section, which is narrower and shorter. The ventricle is nearly
    round, so tissue at a radius r from its axis appears at sqrt(r^2 - depth^2). Each frame's depth is fitted with its
    shift, and the frames are compared at equal radii. So is its slight turn, which would else pass for a shift wherever
    the weights favour one wall.
    """
    along_mm, across_mm = _grid(HALF_LENGTH_MM), _grid(HALF_WIDTH_MM)
    reach = np.hypot(*np.meshgrid(along_mm / HALF_LENGTH_MM, across_mm / HALF_WIDTH_MM, indexing="ij"))
    window = np.clip(4 * (1 - reach), 0, 1)
    wide = [_grid(half + MAX_SHIFT_MM) for half in (HALF_LENGTH_MM, HALF_WIDTH_MM)]
    patches = np.array([_patch(frame, axis, *wide) for frame in view])
    patches /= np.maximum(patches.mean(axis=(1, 2), keepdims=True), TINY)
    corner = np.subtract(patches.shape[1:], window.shape) // 2
    inner = patches[:, corner[0] : -corner[0], corner[1] : -corner[1]]
    typical = np.argmin(np.sum(window * (inner - np.median(inner, axis=0)) ** 2, axis=(1, 2)))
    corners = np.array([_best_match(patch, inner[typical], window) for patch in patches])
    sections = [_Section(patch, start, window) for patch, start in zip(patches, corners)]

    weights = window
    for _ in range(N_ROUNDS):
        nearest = min(section.depth_squared for section in sections)
        for section in sections:
            section.depth_squared -= nearest
        aligned, shares = np.swapaxes([section.by_radius() for section in sections], 0, 1)
        grazing = (shares < MIN_SHARE) & (shares < shares.max(axis=0))
        template = np.nanmedian(np.where(grazing, np.nan, aligned), axis=0)
        weights = window * _inlier_weights(shares * (aligned - template), window)
        slopes = np.array(np.gradient(template))
        for section in sections:
            for _ in range(N_STEPS):
                section.step_towards(template, slopes, weights)
    return np.array([GRID_MM * (section.corner - corner) for section in sections])


class _Section:
    """One frame's cut through the ventricle, in steps of the grid.

    `corner` (2,) is where the window lies in its patch, and `depth_squared` is counted from the most central frame's.
    """

    def __init__(self, patch: Doubles, corner: Doubles, window: Doubles) -> None:
        self.corner, self.depth_squared, self._turn = corner, 0.0, 0.0
        self._spline = SplineImage(patch.astype(np.float32))
        middle = np.array(window.shape) // 2
        self._height, self._radius = np.indices(window.shape, float) - middle[:, None, None]
        self._gain, self._offset = 1.0, 0.0

    def by_radius(self) -> tuple[Doubles, Doubles]:
        """The pixels by their signed radius, and the share of a pixel that each has, which is 0 where it is not cut."""
        across = np.sqrt(np.maximum(self._radius**2 - self.depth_squared, 0))
        across *= np.sign(self._radius)
        down = self.corner[0] - self._turn * across
        sideways = self.corner[1] + across - self._radius + self._turn * self._height
        pixels = self._spline.at(np.array([down, sideways], np.float32), (1.0, 1.0)).astype(float)
        return (pixels - self._offset) / self._gain, np.minimum(np.abs(across) / np.maximum(np.abs(self._radius), 1), 1)

    def step_towards(self, template: Doubles, slopes: Doubles, weights: Doubles) -> None:
        """One step of Gauss-Newton on section = gain x template + offset. `slopes` is the template's gradient."""
        pixels, share = self.by_radius()
        along, outwards = slopes
        by_depth = -outwards * np.sign(self._radius) / (2 * np.maximum(np.abs(self._radius), 1))
        by_turn = share * (self._height * outwards - self._radius * along)
        columns = [along, share * outwards, by_depth, by_turn, template, np.ones_like(template)]
        design = np.reshape(columns, (len(columns), -1))
        weighted = design * (weights * share).ravel()
        *shift, depth, turn, gain, offset = np.linalg.pinv(weighted @ design.T) @ weighted @ (pixels - template).ravel()
        self.corner -= np.clip(shift, -1, 1)
        self.depth_squared -= np.clip(depth, -MAX_DEPTH_STEP, MAX_DEPTH_STEP)
        self._turn -= np.clip(turn, -MAX_TURN_STEP_RAD, MAX_TURN_STEP_RAD)
        self._offset += self._gain * offset
        self._gain *= 1 + np.clip(gain, -0.5, 0.5)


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
    correlation = product / np.sqrt(np.maximum(energy - total**2 / window.sum(), 1e-6))
    return np.array(np.unravel_index(correlation.argmax(), correlation.shape), np.float64)


def _inlier_weights(residuals: Doubles, window: Doubles) -> Doubles:
    """A weight from 0 to 1 for each pixel, which is low where the aligned frames still differ more than most do."""
    variance = ndimage.gaussian_filter(np.mean(residuals**2, axis=0), PATCH_MM / GRID_MM)
    median = max(float(np.median(variance[window == 1])), 1e-12)
    return np.asarray(1 / (1 + (variance / (OUTLIER_RATIO * median)) ** 2))
