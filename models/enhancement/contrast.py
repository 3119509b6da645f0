"""Whether frames show one contrast, judged by their histograms, which breathing hardly changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import TINY, Doubles

# All are empirical.
LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)  # a bolus in the heart shows only in the last few
MAX_DRIFT = 0.2  # of any level, as a share of the highest one
USUAL_PERCENTILES = (15, 85)  # of the frames, so that a spoiled one or a missed trigger does not count
N_BLOCKS, MOST_STRETCHES = 12, 4  # along each side, and in time
MIN_ENHANCEMENT = 0.5  # of the brightest blocks. Simulated breaths of 30 mm gave up to 0.33
MIN_ALTERNATION, ALTERNATION_RATIO = 0.1, 3.0  # of the highest level; and times the step to the next frame but one


def is_steady(frames: NDArray[Any]) -> bool:
    """Whether `frames` (frame, row, column) have one contrast, unlike those of a first pass or a recovery."""
    low, high = np.percentile(_levels(frames), USUAL_PERCENTILES, axis=0)
    return bool((high - low).max() < MAX_DRIFT)


def enhances(frames: NDArray[Any]) -> bool:
    """Whether some part of `frames` (frame, row, column) changes for good, as the heart does when a bolus passes.

    In a whole chest, that is too few pixels to show in the histogram. So the image is divided into blocks and the
    series into stretches, over which the median takes out the breathing.
    """
    n_stretches, (rows, columns) = min(MOST_STRETCHES, len(frames) // 3), np.array(frames.shape[1:]) // N_BLOCKS
    if n_stretches < 2 or not rows * columns:
        return False
    whole_blocks = np.abs(frames[:, : N_BLOCKS * rows, : N_BLOCKS * columns])
    blocks = whole_blocks.reshape(-1, N_BLOCKS, rows, N_BLOCKS, columns).mean(axis=(2, 4))
    stretches = [np.median(each, axis=0) for each in np.array_split(blocks, n_stretches)]
    return bool(np.ptp(stretches, axis=0).max() > MIN_ENHANCEMENT * np.quantile(np.median(blocks, axis=0), 0.98))


def alternates(frames: NDArray[Any]) -> bool:
    """Whether `frames` (frame, row, column) have two contrasts in turn, as shots and their references do."""
    if len(frames) < 4:
        return False
    levels = _levels(frames)
    next_one, next_but_one = (np.median(np.abs(levels[n:] - levels[:-n]).max(axis=1)) for n in (1, 2))
    return bool(next_one > max(MIN_ALTERNATION, ALTERNATION_RATIO * next_but_one))


def _levels(frames: NDArray[Any]) -> Doubles:
    """(frame, level): quantiles of the magnitudes, as shares of the usual frame's highest."""
    levels = np.quantile(np.abs(frames[:, ::2, ::2]), LEVELS, axis=(1, 2)).T
    return np.asarray(levels / (np.median(levels[:, -1]) + TINY), float)
