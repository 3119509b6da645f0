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
from stillheart.models.relaxometry.layout import laid_out
from stillheart.models.relaxometry.steps import ONE, SMALL, TWO, ZERO, decay

# All are empirical.
GAIN_SD = np.float32(0.15)  # of the brightness of one tissue, from pixel to pixel
NEAR_FREE, NEAR_SCALE, FAR_FREE, FAR_SCALE = 4.0, 6.0, 2.5, 4.0
KEPT_VARIANCE = 0.4  # the least share of a curve's variance that the first pass is taken to leave
CHOICE_VARIANCE = 1.2  # neighbours are chosen for being alike, so their noise cancels so many times less well
REACH_PX = 5
RUN_PX = 64  # only for speed: the pixels that are averaged side by side

_SQUARE = np.argwhere(np.ones((2 * REACH_PX + 1,) * 2)) - REACH_PX
_OFFSETS = _SQUARE[_SQUARE.any(axis=1)]
NEAR = _OFFSETS[np.abs(_OFFSETS).max(axis=1) <= 1]
# Further away, only every second pixel is used, as on a chessboard: those between share much of their noise. The colour
# changes from ring to ring, or the map would show the board.
_DISTANCES_PX, _BLACK = np.hypot(*_OFFSETS.T), _OFFSETS.sum(axis=1) % 2 == 0
FAR = _OFFSETS[
    np.select([_DISTANCES_PX < 1.5, _DISTANCES_PX < 3.7], [True, ~_BLACK], _BLACK & (_DISTANCES_PX < REACH_PX))
]


class Averaged(NamedTuple):
    """The `samples` (frame, pixel), and the share (pixel,) of the noise's variance that is left in them."""

    samples: Floats
    variance_share: Floats


def average_alike(
    samples: Floats, curves: Floats, noise: Floats, correlation: float, tissue: Mask, taking_part: Mask
) -> Averaged:
    """Average `samples` by the magnitudes of their fitted `curves`. Both are (frame, pixel).

    The pixels are those of the `tissue` (row, column). `noise` (pixel,) is the SD in the samples, and `correlation` is
    that of the noise of diagonal neighbours. Pixels that are not `taking_part` are neither changed nor used.
    """
    # In a flattened image with empty margins, each neighbour lies a fixed number of places away.
    rows, columns = np.nonzero(tissue)
    row_length = tissue.shape[1] + REACH_PX
    margin = REACH_PX * (row_length + 1)
    places, size = margin + rows * row_length + columns, len(tissue) * row_length + 2 * margin + RUN_PX

    def average(
        values: Floats, by: Floats, variance: Floats, offsets: NDArray[np.intp], free: float, scale: float
    ) -> Averaged:
        pixels = np.array([np.sqrt(np.einsum("tp,tp->p", by, by)), variance, taking_part])
        flat_by, flat_pixels = laid_out(by, places, size), laid_out(pixels, places, size)
        flat_values = flat_by if values is by else laid_out(values, places, size)
        steps, weighting = offsets @ (row_length, 1), (np.float32(free), np.float32(1 / scale))
        out = Averaged(np.empty_like(values), np.empty_like(variance))

        def work(run: slice) -> None:
            _average(flat_values, flat_by, flat_pixels, places, steps, *weighting, run.start, run.stop, *out)

        in_parallel(work, len(places))
        return out

    if not len(places):
        return Averaged(samples, np.ones_like(noise))
    near = average(curves, curves, noise**2, NEAR, NEAR_FREE, NEAR_SCALE)
    variance = noise**2 * (KEPT_VARIANCE + (1 - KEPT_VARIANCE) * near.variance_share)
    far = average(samples, near.samples, variance, FAR, FAR_FREE, FAR_SCALE)
    n_sharing = (1 + 2.5 * correlation) ** 2  # the neighbours that hold the same noise
    n_others = (1 / far.variance_share - 1) / np.float32(CHOICE_VARIANCE * n_sharing)
    return Averaged(far.samples, np.asarray(1 / (1 + n_others), np.float32))


@kernel
def _average(
    samples: Floats,
    curves: Floats,
    pixels: Floats,
    places: NDArray[np.intp],
    steps: NDArray[np.intp],
    free: np.float32,
    per_scale: np.float32,
    start: int,
    stop: int,
    out: Floats,
    variance_share: Floats,
) -> None:
    """Average the pixels `start` to `stop` with the neighbours that lie these `steps` from their `places`.

    The first three arguments are flattened images. `pixels` (3, place) holds each curve's length and variance, and 1
    where it takes part.
    """
    n_frames = len(samples)
    weights, sums = np.empty(RUN_PX, np.float32), np.empty((n_frames, RUN_PX), np.float32)
    totals, squares = np.empty(RUN_PX, np.float32), np.empty(RUN_PX, np.float32)
    while start < stop:
        # Unsigned indices spare Numba the test for negative ones, which would keep the loops from being vectorised.
        here = np.uint32(places[start])
        for j in range(RUN_PX):
            totals[j] = squares[j] = ONE  # a pixel is like itself
        for t in range(n_frames):
            for j in range(RUN_PX):
                sums[t, j] = samples[t, here + j]
        for step in steps:
            there = np.uint32(here + step)
            weights[:] = 0
            for t in range(n_frames):
                for j in range(RUN_PX):
                    weights[j] += curves[t, here + j] * curves[t, there + j]
            for j in range(RUN_PX):
                a, b = pixels[0, here + j], pixels[0, there + j]
                variance = pixels[1, here + j] + pixels[1, there + j] + SMALL
                unlikeness = TWO * (a * b - weights[j]) / variance
                unlikeness += (a - b) * (a - b) / (variance + GAIN_SD * GAIN_SD * a * b)
                alike = decay(max(unlikeness - free, ZERO) * per_scale)
                weights[j] = pixels[2, here + j] * pixels[2, there + j] * alike
            for j in range(RUN_PX):
                totals[j] += weights[j]
                squares[j] += weights[j] * weights[j]
            for t in range(n_frames):
                for j in range(RUN_PX):
                    sums[t, j] += weights[j] * samples[t, there + j]
        while start < stop and places[start] < here + RUN_PX:
            j = places[start] - here
            variance_share[start] = squares[j] / (totals[j] * totals[j])
            for t in range(n_frames):
                out[t, start] = sums[t, j] / totals[j]
            start += 1
