"""Separable linear filters whose matrices are banded, so that the cost grows only with the pixel count."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.core.compute import kernel
from stillheart.models.core.products import add_weighted_rows

NEGLIGIBLE_WEIGHT = 1e-5  # of a row's largest, and far below the noise of any image
MAX_SQUARED_SIGMAS = 60  # the least weight is then exp(-30), which single precision still holds as a normal number
GAUSSIAN_REACH = 3.0  # in SDs
WEIGHT_DECIMALS = 4  # empirical; rounding a dense Gaussian matrix to these makes its far tails zero
STRIP_ROWS = 8  # only for speed


class Banded(NamedTuple):
    """A matrix whose row i holds `weights[i]` from column `first[i]` on."""

    first: NDArray[np.intp]
    weights: Floats

    @classmethod
    def of(cls, matrix: Doubles) -> "Banded":
        """The band of `matrix`, with each row scaled to sum to one."""
        kept = np.abs(matrix) > NEGLIGIBLE_WEIGHT * np.abs(matrix).max(axis=1, keepdims=True)
        width = int(kept.sum(axis=1).max())
        first = np.minimum(kept.argmax(axis=1), matrix.shape[1] - width)
        weights = np.take_along_axis(matrix * kept, first[:, None] + np.arange(width), axis=1)
        return cls(first, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))

    def trimmed(self) -> tuple[slice, "Banded"]:
        """The samples that the band reads, and the same band for those alone."""
        return slice(self.first[0], self.first[-1] + self.weights.shape[1]), Banded(
            self.first - self.first[0], self.weights
        )


def centres_mm(count: int, extent_mm: float) -> Doubles:
    """The centres (count,) of equal parts of an interval `extent_mm` long, measured from its middle."""
    return (np.arange(count) + 0.5) * extent_mm / count - extent_mm / 2


def gaussian(to_mm: Doubles, from_mm: Doubles, sigma_mm: float) -> Doubles:
    """The matrix (to, from) that takes Gaussian-weighted means of samples at `from_mm`, around each of `to_mm`."""
    squared_sigmas = ((to_mm[:, None] - from_mm) / sigma_mm) ** 2
    beyond_nearest = squared_sigmas - squared_sigmas.min(axis=1, keepdims=True)
    weights = np.exp(-0.5 * np.minimum(beyond_nearest, MAX_SQUARED_SIGMAS))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def block_sums(frames: NDArray[Any], down: int, across: int) -> NDArray[Any]:
    """The sums of `frames` (frame, row, column) in blocks of so many pixels. What fills no whole block is dropped."""
    n_rows, n_columns = frames.shape[1] // down, frames.shape[2] // across
    blocks = np.zeros((len(frames), n_rows, n_columns), np.result_type(frames, np.float32))
    for frame, out in zip(frames, blocks):
        rows = frame[: n_rows * down].reshape(n_rows, down, -1).sum(axis=1)
        for first in range(across):  # NumPy is slow to sum along a short last axis
            out += rows[:, first : n_columns * across : across]
    return blocks


def box_mean(image: Floats, side_px: int) -> Floats:
    """SciPy's `uniform_filter` of an image (row, column), several times as fast."""
    return separable(_box(image.shape[0], side_px), image, _box(image.shape[1], side_px))


@functools.lru_cache(32)
def _box(count: int, side_px: int) -> Banded:
    return Banded.of(ndimage.uniform_filter1d(np.eye(count), side_px, axis=0))


@kernel
def filter_rows(band: Banded, image: Floats, out: Floats) -> None:
    """Set `out` (new row, column) to band @ image, where `image` is (row, column)."""
    width = band.weights.shape[1]
    for i in range(len(out)):
        line, first = out[i], band.first[i]
        for j in range(len(line)):
            line[j] = 0
        add_weighted_rows(band.weights[i], image[first : first + width], line)


@kernel
def _filter_and_transpose(band: Banded, image: Floats) -> Floats:
    """The rows are filtered a strip at a time, and each strip is written out as columns while it is in the cache."""
    n_out, n_columns = len(band.first), image.shape[1]
    strip, transposed = np.empty((STRIP_ROWS, n_columns), np.float32), np.empty((n_columns, n_out), np.float32)
    for top in range(0, n_out, STRIP_ROWS):
        count = min(STRIP_ROWS, n_out - top)
        filter_rows(Banded(band.first[top:], band.weights[top:]), image, strip[:count])
        if count == STRIP_ROWS:  # with a constant count, the compiler turns whole blocks at once
            _write_as_columns(strip, STRIP_ROWS, transposed, top)
        else:
            _write_as_columns(strip, count, transposed, top)
    return transposed


@kernel
def _write_as_columns(rows: Floats, count: int, out: Floats, first: int) -> None:
    for j in range(len(out)):
        for k in range(count):
            out[j, np.uint32(first + k)] = rows[k, j]


@kernel
def separable(rows: Banded, image: Floats, columns: Banded) -> Floats:
    """An image (row, column) filtered along both axes: the product rows @ image @ columns.T."""
    return _filter_and_transpose(columns, _filter_and_transpose(rows, image))


@kernel
def gaussian_means(image: Floats, rows: Doubles, columns: Doubles, sigmas: tuple[float, float]) -> Floats:
    """The means (row, column) of an `image` around rising places, all in its pixels. Beyond its edges, those repeat."""
    down, across = _around(rows, sigmas[0], image.shape[0]), _around(columns, sigmas[1], image.shape[1])
    top, left = down.first[0], across.first[0]
    part = image[top : down.first[-1] + down.weights.shape[1], left : across.first[-1] + across.weights.shape[1]]
    return separable(Banded(down.first - top, down.weights), part.copy(), Banded(across.first - left, across.weights))


@kernel
def _around(places: Doubles, sigma: float, count: int) -> Banded:
    width = min(count, 2 * math.ceil(GAUSSIAN_REACH * sigma))
    first, weights = np.empty(len(places), np.intp), np.empty((len(places), width), np.float32)
    for i in range(len(places)):
        place, total = min(max(places[i], 0.0), count - 1.0), np.float32(0)
        first[i] = min(max(math.ceil(place - width / 2), 0), count - width)
        for k in range(width):
            weights[i, k] = math.exp(-0.5 * ((first[i] + k - place) / sigma) ** 2)
            total += weights[i, k]
        for k in range(width):
            weights[i, k] /= total
    return Banded(first, weights)
