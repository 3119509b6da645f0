"""A search for displacements that are too far for Gauss-Newton steps, such as those of a cough.

Frames are compared by their edges. With the gradient written as a complex number g, the edge is

    z = g^2 / (|g|^2 + median of |g|^2)

Squaring drops its sign and the divisor its strength, so z hardly depends on the contrast. Each cell of a template
tries every shift within reach, and scores it by Re(z conj(z of the template)). The choices are then drawn toward those
of their neighbours, ever more firmly (the coupled search of Steinbruecker, Pock and Cremers, ICCV 2009).
"""

import math

import numpy as np

from stillheart.models.core.arrays import TINY, Doubles, Floats, PixelSize, Shape
from stillheart.models.core.compute import kernel
from stillheart.models.core.filters import WEIGHT_DECIMALS, centres_mm, gaussian
from stillheart.models.core.medians import row_medians
from stillheart.models.deformation.spline import Separable, SplineGrid

REACH_MM = 40.0  # the deepest breaths move the diaphragm about this far, and the heart half as far
POOL = 2  # edges are averaged over this many pixels each way, and scores over this many edges

# The rest are empirical. A score is 1 where two frames have the same edges, of their usual strength.
FAINTEST_EDGE = 1e-4  # a squared difference of normalised pixels; it keeps rounding errors from becoming edges
TREND_MM = 12.0  # the sigma of the local mean of z, which is removed: it matches at every shift
WINDOW_MM, NEIGHBOURS_MM = 16.0, 13.0  # the sigmas over which the scores, and then the choices, are averaged
COST_PER_MM = 0.0025  # of a shift, so that a cell without edges stays where it is
COUPLINGS_PER_MM2 = (5e-5, 1.5e-4, 5e-4, 1.5e-3)  # the cost of leaving the neighbours' choice, in each pass
LEAST_SAY = 0.01  # the weight among its neighbours of a cell that matches nowhere
f32 = np.float32


class WideSearch:
    """The search for frames of one `shape` and `pixel_mm`, whose sides are whole cells, with results on a `grid`."""

    def __init__(self, shape: Shape, pixel_mm: PixelSize, grid: SplineGrid) -> None:
        self._pixel_mm = pixel_mm
        edges_mm, cells_mm = (
            [centres_mm(n // pool, side) for n, side in zip(shape, grid.extent_mm)] for pool in (POOL, POOL**2)
        )
        self._trend, self._window = _blur(edges_mm, TREND_MM), _blur(cells_mm, WINDOW_MM)
        self._neighbours = _blur(cells_mm, NEIGHBOURS_MM)
        points_mm = [centres_mm(n, n * grid.spacing_mm) for n in grid.shape]
        self._to_grid = Separable(
            *(gaussian(to, at, grid.spacing_mm / 2).round(WEIGHT_DECIMALS + 2) for to, at in zip(points_mm, cells_mm))
        )
        self._reach = round(REACH_MM / (POOL * float(np.mean(pixel_mm))))
        steps = np.indices((2 * self._reach + 1,) * 2).reshape(2, -1).T - self._reach
        self._shifts_mm = np.ascontiguousarray(steps * POOL * np.array(pixel_mm), f32)
        self._costs = (COST_PER_MM * np.linalg.norm(self._shifts_mm, axis=1, keepdims=True)).astype(f32)

    def edges(self, frames: Floats) -> Floats:
        """The real and imaginary parts of z (frame, 2, row, column) for normalised `frames`, with an RMS of one."""
        gradients = _gradients(frames, math.sqrt(self._pixel_mm[1] / self._pixel_mm[0]))
        strengths = np.square(gradients[:, :, 1::3, 1::3]).sum(axis=1).reshape(len(frames), -1)
        pooled = _pooled_edges(gradients, row_medians(strengths) + f32(FAINTEST_EDGE))
        pooled -= self._trend(pooled)
        return np.asarray(pooled / np.sqrt(2 * np.mean(pooled**2, axis=(1, 2, 3), keepdims=True) + f32(TINY)))

    def find(self, edges: Floats, template: Floats) -> Floats:
        """The deformation (2, control row, control column) in mm that lays one frame's `edges` on a `template`."""
        windows = self._window(_scores(edges, template, self._reach))
        scores = windows.reshape(len(windows), -1) - self._costs
        say = np.maximum(scores.max(axis=0), 0).reshape(windows.shape[1:]) + f32(LEAST_SAY)
        total = self._neighbours(say)
        field_mm = np.zeros((2, *say.shape), f32)
        for coupling in (0.0, *COUPLINGS_PER_MM2):
            _choose(scores, self._shifts_mm, coupling, field_mm.reshape(2, -1))
            field_mm = self._neighbours(field_mm * say) / total
        return self._to_grid(field_mm)


def most_typical(edges: Floats) -> int:
    """The frame whose `edges` agree best with all the others'. It is in the commonest pose, and is not noise."""
    rows = edges.reshape(len(edges), -1)
    return int(np.argmax(rows @ rows.sum(axis=0) - np.einsum("ij,ij->i", rows, rows)))


def _blur(axes_mm: list[Doubles], sigma_mm: float) -> Separable:
    return Separable(*(gaussian(at_mm, at_mm, sigma_mm).round(WEIGHT_DECIMALS) for at_mm in axes_mm))


@kernel
def _gradients(frames: Floats, aspect: float) -> Floats:
    """(frame, 2, row, column), zero at the border. `aspect` is the root of a pixel's width over its height."""
    n_frames, height, width = frames.shape
    out = np.zeros((n_frames, 2, height, width), f32)
    for t in range(n_frames):
        for i in range(height - 2):
            for j in range(width - 2):
                out[t, 0, i + 1, j + 1] = (frames[t, i + 2, j + 1] - frames[t, i, j + 1]) * f32(aspect / 2)
                out[t, 1, i + 1, j + 1] = (frames[t, i + 1, j + 2] - frames[t, i + 1, j]) / f32(aspect * 2)
    return out


@kernel
def _pooled_edges(gradients: Floats, usual: Floats) -> Floats:
    """The two parts of z (frame, 2, row, column), summed over `POOL` pixels each way. Sides are multiples of it."""
    n_frames, _, height, width = gradients.shape
    out = np.zeros((n_frames, 2, height // POOL, width // POOL), f32)
    for t in range(n_frames):
        for i in range(height):
            for j in range(width):
                down, across = gradients[t, 0, i, j], gradients[t, 1, i, j]
                scale = f32(1) / (down * down + across * across + usual[t])
                out[t, 0, i // POOL, j // POOL] += (down * down - across * across) * scale
                out[t, 1, i // POOL, j // POOL] += f32(2) * down * across * scale
    return out


@kernel
def _scores(edges: Floats, template: Floats, reach: int) -> Floats:
    """(shift, cell row, cell column). Both images get rows of one length, so that a shift is an offset in memory."""
    _, height, width = edges.shape
    side, stride = 2 * reach + 1, width + 2 * reach
    moving, fixed = np.zeros((2, height + side, stride), f32), np.zeros((2, height, stride), f32)
    for part, i, j in np.ndindex(edges.shape):
        moving[part, reach + i, reach + j] = edges[part, i, j]
        fixed[part, i, j] = template[part, i, j] * f32(1 / POOL**2)
    real, imaginary = fixed[0].ravel(), fixed[1].ravel()
    out = np.empty((side * side, height // POOL, width // POOL), f32)
    products = np.empty((height, stride), f32)
    flat = products.ravel()
    for k in range(side * side):
        offset = (k // side) * stride + k % side
        shifted_real, shifted_imaginary = moving[0].ravel()[offset:], moving[1].ravel()[offset:]
        for j in range(len(flat)):
            flat[j] = real[j] * shifted_real[j] + imaginary[j] * shifted_imaginary[j]
        for i in range(height // POOL):
            for j in range(width // POOL):
                total = f32(0)
                for a in range(POOL):
                    for b in range(POOL):
                        total += products[np.uint32(POOL * i + a), np.uint32(POOL * j + b)]
                out[k, i, j] = total
    return out


@kernel
def _choose(scores: Floats, shifts_mm: Floats, coupling: float, field_mm: Floats) -> None:
    """Replace each cell's shift in `field_mm` (2, cell) by that with the best score, less its cost for the change."""
    n_cells, weight = scores.shape[1], f32(coupling)
    best, chosen = np.full(n_cells, -np.inf, f32), np.zeros(n_cells, np.int32)
    down, across = field_mm[0], field_mm[1]
    for k in range(len(scores)):
        row_mm, column_mm, line = shifts_mm[k, 0], shifts_mm[k, 1], scores[k]
        for j in range(n_cells):
            value = line[j] - weight * ((down[j] - row_mm) ** 2 + (across[j] - column_mm) ** 2)
            chosen[j] = np.int32(k) if value > best[j] else chosen[j]
            best[j] = max(value, best[j])
    for j in range(n_cells):
        down[j], across[j] = shifts_mm[chosen[j], 0], shifts_mm[chosen[j], 1]
