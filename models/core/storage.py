"""What storing has done to a series: samples that stop at a ceiling, and frames that each have a scale of their own.

Both show exactly in frames (frame, row, column) as they were acquired. Resampling blurs them.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_PLATEAU_PX = 8  # empirical: the brightest pixels that equal their next neighbour


def ceiling_of(frames: NDArray[Any], known: float | None = None) -> float:
    """The magnitude at which the samples were clipped, or infinity. It is sought only if it is not `known`."""
    if known is not None:
        return known
    magnitudes = np.abs(frames)
    top = magnitudes.max()
    at_top = magnitudes == top
    if np.count_nonzero(at_top[..., 1:] & at_top[..., :-1]) < MIN_PLATEAU_PX:
        return math.inf
    # Images without noise are flat all over, and their plateau is no ceiling.
    below = ((magnitudes > top / 8) & ~at_top)[..., 1:]
    flat = magnitudes[..., 1:] == magnitudes[..., :-1]
    return float(top) if 2 * np.count_nonzero(flat & below) < np.count_nonzero(below) else math.inf


def same_peak(frames: NDArray[Any], tolerance: float = 0.0) -> bool:
    """Whether the brightest pixel of every frame has one value, to within a share `tolerance` of it."""
    peaks = np.abs(frames).max(axis=(1, 2))
    return bool(peaks.min() >= (1 - tolerance) * peaks.max())


def scaled_one_by_one(frames: NDArray[Any]) -> bool:
    """Whether each frame was stretched to the full scale. A clipped frame has a plateau there, and these have not."""
    shown = frames[frames.any(axis=(1, 2))]
    return len(shown) > 1 and same_peak(shown, 1e-6) and math.isinf(ceiling_of(shown))
