"""Sampling an image at displaced positions: linearly while searching, and by cubic spline for the result."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import LAST_INDEX_GAP, Floats, PixelSize
from stillheart.models.core.compute import kernel
from stillheart.models.core.filters import Banded, separable
from stillheart.models.core.products import Four, plus_dot

MARGIN_PX = 12  # as SciPy pads before it fits a spline in "nearest" mode
RUN_PX = 16  # only for speed: one vector
f32, u32, u64 = np.float32, np.uint32, np.uint64


def warp_cubic(image: NDArray[Any], displacement_mm: Floats, pixel_mm: PixelSize) -> NDArray[Any]:
    """The image at x + displacement(x), by cubic B-spline interpolation.

    The same as `scipy.ndimage.map_coordinates(order=3, mode="nearest")`. `image` is (row, column), float32 or
    complex64, and `displacement_mm` is (2, row, column).
    """
    if np.iscomplexobj(image):
        real, imaginary = (warp_cubic(part.copy(), displacement_mm, pixel_mm) for part in (image.real, image.imag))
        return np.asarray(real + 1j * imaginary)
    return SplineImage(image).at(displacement_mm, pixel_mm)


class SplineImage:
    """The cubic B-spline through a real `image` (row, column), for sampling it more than once."""

    def __init__(self, image: Floats) -> None:
        self._coefficients = separable(_prefilter(image.shape[0]), image, _prefilter(image.shape[1]))

    def at(self, displacement_mm: Floats, pixel_mm: PixelSize) -> Floats:
        """Its values at x + displacement(x). The field (2, row, column) starts at its first pixel, and has any size."""
        return _sample_cubic(self._coefficients, displacement_mm, np.reciprocal(np.array(pixel_mm, f32)), RUN_PX)


@functools.lru_cache(32)
def _prefilter(count: int) -> Banded:
    """From samples to the coefficients of the spline through them, with a margin of repeated edge values."""
    padded = np.pad(np.eye(count), ((MARGIN_PX, MARGIN_PX), (0, 0)), mode="edge")
    return Banded.of(ndimage.spline_filter1d(padded, 3, axis=0, mode="nearest"))


@kernel
def _cubic_weights(t: np.float32) -> Four:
    """Those of four coefficients, for the cubic B-spline a fraction `t` of the way from the second to the third."""
    s, sixth = f32(1) - t, f32(1 / 6)
    second, third = f32(4) + t * t * (f32(3) * t - f32(6)), f32(4) + s * s * (f32(3) * s - f32(6))
    return sixth * s * s * s, sixth * second, sixth * third, sixth * t * t * t


@kernel
def _across(flat: Floats, first: np.int64, weights: Four) -> np.float32:
    taps = flat[u64(first)], flat[u64(first + 1)], flat[u64(first + 2)], flat[u64(first + 3)]
    return plus_dot(f32(0), weights, taps)


@kernel
def _cell(position: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """The whole and fractional parts of a position, held between two limits. NaN goes to the lower one."""
    position = position if position > low else low
    position = position if position < high else high
    whole = np.int32(position)
    return whole, position - f32(whole)


@kernel
def _sample_cubic(coefficients: Floats, displacement_mm: Floats, per_mm: Floats, run_px: int) -> Floats:
    """A smooth field moves long runs of pixels by the same whole number of pixels, so no tap has to be gathered.

    `run_px` pixels are sampled side by side as if all moved as the first does. Those that do not are sampled again.
    """
    height, width = coefficients.shape
    flat = coefficients.ravel()
    out: Floats = np.empty(displacement_mm.shape[1:], f32)
    n_columns = out.shape[1]
    corner = np.zeros(n_columns + 1, u32)
    ys, xs, line = (
        np.zeros(n_columns + run_px, f32),
        np.zeros(n_columns + run_px, f32),
        np.empty(n_columns + run_px, f32),
    )
    last_row, last_column = f32(height - 4), f32(width - 3)  # a run may read on into one more row
    for i in range(out.shape[0]):
        down, across = displacement_mm[0, i], displacement_mm[1, i]
        for j in range(n_columns):
            row, ys[j] = _cell(f32(i + MARGIN_PX) + down[j] * per_mm[0], f32(1), last_row)
            column, xs[j] = _cell(f32(j + MARGIN_PX) + across[j] * per_mm[1], f32(1), last_column)
            corner[j] = (row - 1) * width + column - 1
        start = 0
        while start < n_columns:
            first = np.int64(corner[start])
            for k in range(run_px):
                at, weights = first + k, _cubic_weights(xs[u64(start + k)])
                upper = _across(flat, at, weights), _across(flat, at + width, weights)
                lower = _across(flat, at + 2 * width, weights), _across(flat, at + 3 * width, weights)
                line[u64(start + k)] = plus_dot(f32(0), _cubic_weights(ys[u32(start + k)]), upper + lower)
            count = 1
            while count < run_px and corner[u64(start + count)] == first + count:
                count += 1
            start += count
        for j in range(n_columns):
            out[i, j] = line[j]
    return out


@kernel
def warp_linear(source: Floats, displacement_mm: Floats, extent_mm: PixelSize, out: Floats) -> None:
    """Fill `out` (row, column) with the `source` at x + displacement(x), by linear interpolation.

    Both images cover `extent_mm` (height, width), at any resolutions. `displacement_mm` is (2, row, column), on the
    pixels of `out`. Beyond the source's edges, its edge values repeat.
    """
    height, width = source.shape
    flat = source.ravel()
    row_step, column_step = f32(height / out.shape[0]), f32(width / out.shape[1])
    rows_per_mm, columns_per_mm = f32(height / extent_mm[0]), f32(width / extent_mm[1])
    last_row, last_column, half = f32(height - LAST_INDEX_GAP), f32(width - LAST_INDEX_GAP), f32(0.5)
    n_columns = out.shape[1]
    corner, ys, xs = np.empty(n_columns, u32), np.empty(n_columns, f32), np.empty(n_columns, f32)
    for i in range(out.shape[0]):
        down, across, line = displacement_mm[0, i], displacement_mm[1, i], out[i]
        # Two loops, because the first vectorises on every processor and the second, which gathers, does not.
        for j in range(n_columns):
            row, ys[j] = _cell((f32(i) + half) * row_step - half + down[j] * rows_per_mm, f32(0), last_row)
            column, xs[j] = _cell(
                (f32(j) + half) * column_step - half + across[j] * columns_per_mm, f32(0), last_column
            )
            corner[j] = row * width + column
        for j in range(n_columns):
            k, below = corner[j], u32(corner[j] + width)
            upper = flat[k] + xs[j] * (flat[u32(k + 1)] - flat[k])
            lower = flat[below] + xs[j] * (flat[u32(below + 1)] - flat[below])
            line[j] = upper + ys[j] * (lower - upper)
