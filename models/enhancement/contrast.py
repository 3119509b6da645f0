"""Whether frames show one contrast, judged by their histograms, which breathing hardly changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import TINY, Doubles

# All are empirical.
LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)  # a bolus in the heart shows only in the last few
MAX_DRIFT = 0.2  # of any level, as a share of the highest one
USUAL_PERCENTILES = (15, 85)  # of the frames, so that a spoiled one or a missed trigger does not count
MIN_ALTERNATION, ALTERNATION_RATIO = 0.1, 3.0  # of the highest level; and times the step to the next frame but one


def is_steady(frames: NDArray[Any]) -> bool:
    """Whether `frames` (frame, row, column) have one contrast, unlike those of a first pass or a recovery."""
    low, high = np.percentile(_levels(frames), USUAL_PERCENTILES, axis=0)
    return bool((high - low).max() < MAX_DRIFT)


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
