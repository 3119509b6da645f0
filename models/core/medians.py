"""Medians: of many rows at once, and as a measure of noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAD_TO_SD = 1.4826  # the SD of normal noise, over the median of its absolute values


def row_medians(values: NDArray[Any]) -> NDArray[Any]:
    """The medians of finite `values` along their last axis. Sorting is several times as fast as `np.median`."""
    ordered, n = np.sort(values, axis=-1), values.shape[-1]
    return np.asarray((ordered[..., (n - 1) // 2] + ordered[..., n // 2]) / 2)
