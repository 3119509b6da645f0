"""Whether frames show one contrast or two, judged by their histograms, which breathing hardly changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Mask
from stillheart.models.core.filters import block_sums

# All are empirical.
LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)  # a bolus in the heart shows only in the last few
MAX_DRIFT = 0.2  # of any level, as a share of the highest one
TYPICAL_PERCENTILES = (15, 85)  # of the frames, so that a spoiled one or a missed trigger does not count
N_BLOCKS, MAX_STRETCHES = 12, 4  # along each side, and in time
MIN_ENHANCEMENT = 0.5  # of the brightest blocks. Simulated breaths of 30 mm gave up to 0.33
MIN_SHARE = 1 / 3  # of the frames, for each of two contrasts
MIN_GAP = 0.1  # between two contrasts, as a share of the highest level
IN_TURN = 2 / 3  # contrasts come in turn if this share of the frames differs from the one before
GAP_IN_TURN, GAP_IN_RUNS = 3.0, 6.0  # times the median scatter within the contrasts, or else times the largest
BODY_SHARE = 0.3  # of the pixels: the brightest, which hold no air


def is_steady(frames: NDArray[Any]) -> bool:
    """Whether `frames` (frame, row, column) have one contrast, unlike those of a first pass or a recovery."""
    low, high = np.percentile(_levels(frames), TYPICAL_PERCENTILES, axis=0)
    return bool((high - low).max() < MAX_DRIFT)


def enhances(frames: NDArray[Any]) -> bool:
    """Whether some part of `frames` (frame, row, column) changes for good, as the heart does when a bolus passes.

    In a whole chest, that is too few pixels to show in the histogram. So the image is divided into blocks and the
    series into stretches, over which the median takes out the breathing.
    """
    n_stretches = min(MAX_STRETCHES, len(frames) // 3)
    rows, columns = np.array(frames.shape[1:]) // N_BLOCKS
    if n_stretches < 2 or rows == 0 or columns == 0:
        return False
    blocks = block_sums(np.abs(frames), rows, columns)[:, :N_BLOCKS, :N_BLOCKS]
    stretches = [np.median(each, axis=0) for each in np.array_split(blocks, n_stretches)]
    return bool(np.ptp(stretches, axis=0).max() > MIN_ENHANCEMENT * np.quantile(np.median(blocks, axis=0), 0.98))


def keeps_brightness(frames: NDArray[Any]) -> bool:
    """Whether all but one of `frames` (frame, row, column) have the same mean.

    An inversion in only a few frames of a series shows here, and not in `is_steady`.
    """
    means = np.abs(frames).mean(axis=(1, 2))
    if len(means) > 2:
        means = np.delete(means, np.abs(means - np.median(means)).argmax())
    return bool(np.ptp(means) <= MAX_DRIFT * means.mean())


def second_contrast(frames: NDArray[Any], *, expected: bool = False) -> Mask:
    """(frame,): one of two contrasts that `frames` (frame, row, column) have, as shots and their references do.

    None is marked unless each contrast has a good share of the frames. Unless two are `expected`, they must also lie
    far apart against the scatter within each, which two frames cannot show.
    """
    levels, none = _levels(frames), np.zeros(len(frames), bool)
    second = _second_group(levels)
    groups = levels[~second], levels[second]
    if min(map(len, groups)) < MIN_SHARE * len(frames) or not (expected or len(frames) > 2):
        return none
    centres = np.array([np.median(group, axis=0) for group in groups])
    scatter = _distance(levels, centres[second.astype(int)])
    if expected:
        least_gap = 0.0
    elif np.mean(second[1:] != second[:-1]) >= IN_TURN:
        least_gap = GAP_IN_TURN * np.median(scatter)
    else:  # a bolus also leads from one contrast to another, but by way of frames that have neither
        least_gap = GAP_IN_RUNS * scatter.max()
    return second if _distance(*centres) > max(MIN_GAP, least_gap) else none


def unevenness_ratio(frames: NDArray[Any], others: NDArray[Any]) -> float:
    """How many times more the body's signal varies in `frames` than in `others`, each as a share of its mean.

    Both are (frame, row, column), each at any scale. An inversion darkens some tissues and not others, while a frame
    without one shows little but the proton density and the coils' shading. So shots give more than 1 against their
    references.
    """
    first, second = (ndimage.uniform_filter(np.median(np.abs(each), axis=0), 3) for each in (frames, others))
    both = first / (first.mean() + TINY) + second / (second.mean() + TINY)
    body = both >= np.quantile(both, 1 - BODY_SHARE)
    first_spread, second_spread = (each[body].std() / (each[body].mean() + TINY) for each in (first, second))
    return float((first_spread + TINY) / (second_spread + TINY))


def _second_group(levels: Doubles) -> Mask:
    """(frame,): one of the two groups that `levels` (frame, level) fall into. A spoiled frame moves neither."""
    distances = _distance(levels[:, None], levels)
    from_first = distances[distances.sum(axis=1).argmin()]
    second = np.median(levels[from_first >= np.median(from_first)], axis=0)
    return np.asarray(_distance(levels, second) < from_first)


def _distance(levels: Doubles, others: Doubles) -> Doubles:
    """The largest difference in any level."""
    return np.asarray(np.abs(levels - others).max(axis=-1))


def _levels(frames: NDArray[Any]) -> Doubles:
    """(frame, level): quantiles of the magnitudes, as shares of the median frame's highest."""
    levels = np.quantile(np.abs(frames[:, ::2, ::2]), LEVELS, axis=(1, 2)).T
    return np.asarray(levels / (np.median(levels[:, -1]) + TINY), float)
