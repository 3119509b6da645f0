"""Averaging each pixel's samples with those of the neighbours that follow the same curve.

Two pixels p and q are compared by their fitted curves g, which hold less noise than their samples do. With the lengths
a = |g_p| and b = |g_q|, and the noise variances v, their unlikeness is

    d = 2 (a b - g_p . g_q) / (v_p + v_q)  +  (a - b)^2 / (v_p + v_q + GAIN_SD^2 a b)

The first term is for the shape and the second for the brightness. In one tissue, d is about the number of parameters.
A neighbour has the weight exp(-max(d - free, 0) / scale). A first pass over the next neighbours steadies the curves,
so that the second can tell finer differences (after Polzehl and Spokoiny, doi 10.1111/1467-9868.00235).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats, Mask
from stillheart.models.core.compute import in_parallel, kernel
from stillheart.models.relaxometry.steps import ONE, SMALL, TWO, ZERO, decay

# All are empirical.
GAIN_SD = np.float32(0.15)  # of the brightness of one tissue, from pixel to pixel
NEAR_FREE, NEAR_SCALE, FAR_FREE, FAR_SCALE = 4.0, 6.0, 2.5, 4.0
KEPT_VARIANCE = 0.4  # the least share of a curve's variance that the first pass is taken to leave
CHOICE_VARIANCE = 1.2  # neighbours are chosen for being alike, so their noise cancels so many times less well
REACH_PX = 5

_OFFSETS = np.argwhere(np.ones((2 * REACH_PX + 1,) * 2)) - REACH_PX
NEAR = _OFFSETS[np.abs(_OFFSETS).max(axis=1) <= 1]
# Further away, only every second pixel is used, as on a chessboard: those between share much of their noise. The colour
# changes from ring to ring, or the map would show the board.
_DISTANCES_PX, _BLACK = np.hypot(*_OFFSETS.T), _OFFSETS.sum(axis=1) % 2 == 0
FAR = _OFFSETS[
    np.select([_DISTANCES_PX < 1.5, _DISTANCES_PX < 3.7], [True, ~_BLACK], _BLACK & (_DISTANCES_PX < REACH_PX))
]


class Averaged(NamedTuple):
    """The `samples` (frame, row, column), and the share (row, column) of the noise's variance that is left in them."""

    samples: Floats
    variance_share: Floats


def average_alike(samples: Floats, curves: Floats, noise: Floats, correlation: float, taking_part: Mask) -> Averaged:
    """Average `samples` by the magnitudes of their fitted `curves`. Both are (frame, row, column).

    `noise` (row, column) is the SD in the samples, and `correlation` is that of the noise of diagonal neighbours.
    Pixels that are not `taking_part` are neither changed nor used.
    """
    variance = noise**2
    near = _average(curves, curves, variance, taking_part, NEAR, NEAR_FREE, NEAR_SCALE)
    variance = variance * (KEPT_VARIANCE + (1 - KEPT_VARIANCE) * near.variance_share)
    far = _average(samples, near.samples, variance, taking_part, FAR, FAR_FREE, FAR_SCALE)
    n_sharing = (1 + 2.5 * correlation) ** 2  # the neighbours that hold the same noise
    n_others = (1 / far.variance_share - 1) / np.float32(CHOICE_VARIANCE * n_sharing)
    return Averaged(far.samples, np.asarray(1 / (1 + n_others), np.float32))


def _average(
    samples: Floats, curves: Floats, variance: Floats, used: Mask, offsets: NDArray[np.intp], free: float, scale: float
) -> Averaged:
    out = Averaged(samples.copy(), np.ones_like(variance))
    lengths = np.sqrt(np.einsum("trc,trc->rc", curves, curves))
    pixels = np.array([lengths, variance, used], np.float32)

    def work(rows: slice) -> None:
        _average_rows(
            samples, curves, pixels, offsets, np.float32(free), np.float32(1 / scale), rows.start, rows.stop, *out
        )

    in_parallel(work, len(variance))
    return out


@kernel
def _average_rows(
    samples: Floats,
    curves: Floats,
    pixels: Floats,
    offsets: NDArray[np.intp],
    free: np.float32,
    per_scale: np.float32,
    start: int,
    stop: int,
    out: Floats,
    variance_share: Floats,
) -> None:
    """`pixels` (3, row, column) holds each curve's length and variance, and 1 where it takes part."""
    n_frames, n_rows, n_columns = samples.shape
    weights, sums = np.empty(n_columns, np.float32), np.empty((n_frames + 2, n_columns), np.float32)
    for row in range(start, stop):
        # `np.flatnonzero` would make every process import SciPy's BLAS.
        columns = [column for column in range(n_columns) if pixels[2, row, column]]
        if not len(columns):
            continue
        sums[:] = 0
        for k in range(len(offsets)):
            other, across = row + offsets[k, 0], offsets[k, 1]
            first, last = max(columns[0], -across), min(columns[-1] + 1, n_columns - across)
            if not 0 <= other < n_rows or first >= last:
                continue
            here, there, weight = slice(first, last), slice(first + across, last + across), weights[: last - first]
            weight[:] = 0
            for t in range(n_frames):
                _add_products(weight, curves[t, row, here], curves[t, other, there])
            a, b = pixels[0, row, here], pixels[0, other, there]
            own_variance, other_variance, used = pixels[1, row, here], pixels[1, other, there], pixels[2, other, there]
            total = sums[n_frames, here]
            for j in range(len(weight)):
                variance, product = own_variance[j] + other_variance[j] + SMALL, a[j] * b[j]
                unlikeness = TWO * (product - weight[j]) / variance
                unlikeness += (a[j] - b[j]) * (a[j] - b[j]) / (variance + GAIN_SD * GAIN_SD * product)
                # A pixel is like itself, whatever the rounding says.
                alike = ONE if other == row and across == 0 else decay(max(unlikeness - free, ZERO) * per_scale)
                weight[j] = used[j] * alike
                total[j] += weight[j]
            _add_products(sums[n_frames + 1, here], weight, weight)
            for t in range(n_frames):
                _add_products(sums[t, here], weight, samples[t, other, there])
        for column in columns:
            variance_share[row, column] = sums[n_frames + 1, column] / sums[n_frames, column] ** 2
        for t in range(n_frames):
            for column in columns:
                out[t, row, column] = sums[t, column] / sums[n_frames, column]


@kernel
def _add_products(into: Floats, first: Floats, second: Floats) -> None:
    for j in range(len(into)):
        into[j] += first[j] * second[j]
