"""What the order of a first pass says about its frames."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.quality.outliers import Signal

# Blood is uneven while the bolus fills it, and the other frames predict that less well. Both are empirical.
FILLING_STEP, FILLING_LEEWAY = 3.0, 1.3  # a change of this many times the usual one allows so many times the misfit
LONGEST_RUN, N_NEIGHBOURS = 192, 15  # frames; empirical
MAX_UNSATURATED = 3  # the frames of proton density with which a sequence may start


@dataclass(frozen=True)
class GradualChange:
    """A `SignalModel` for frames whose contrast changes gradually with their `time_s`."""

    time_s: Doubles

    def __call__(self, images: NDArray[Any], numbers: NDArray[np.intp]) -> Signal:
        """The order of the frames with these `numbers`. Those of equal times are in the order of their numbers."""
        return _Order(np.lexsort((numbers, self.time_s[numbers])))


class _Order(Signal):
    def __init__(self, in_time: NDArray[np.intp]) -> None:
        self._in_time = in_time

    def runs(self, n_frames: int) -> list[NDArray[np.intp]]:
        """A long series is cut in time. Among hundreds of late frames, the few of the bolus would all look odd."""
        return [np.sort(run) for run in np.array_split(self._in_time, math.ceil(n_frames / LONGEST_RUN))]

    def usual(self, misfits: Doubles) -> Doubles:
        """A frame must stand out from its neighbours in time too. In a long series, the whole bolus is rare."""
        nearby = np.empty_like(misfits)
        nearby[self._in_time] = ndimage.median_filter(misfits[self._in_time], N_NEIGHBOURS, mode="mirror")
        return np.maximum(super().usual(misfits), nearby)

    def corroboration(self, samples: Floats) -> Doubles:
        """The first frames are above suspicion: their contrast may be their own, and there is no bolus in them yet."""
        path = samples[self._in_time]
        shortcuts = np.linalg.norm(path[2:] - path[:-2], axis=1)
        factors = np.ones(len(samples))
        factors[self._in_time[1:-1][shortcuts > FILLING_STEP * np.median(shortcuts)]] = 1 / FILLING_LEEWAY
        factors[self._in_time[:MAX_UNSATURATED]] = 0
        return factors
