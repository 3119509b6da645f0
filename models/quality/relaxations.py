"""What a T2 decay or a saturation recovery says about its own frames, and about its map."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask
from stillheart.models.quality.curves import Curves, precision_lost
from stillheart.models.quality.inversions import T1_TOLERANCE_MS, USUAL_GAIN
from stillheart.models.quality.judgement import Fit
from stillheart.models.quality.outliers import MIN_FRAMES, Signal
from stillheart.models.relaxometry import sasha, t2
from stillheart.models.relaxometry.relaxation import Relaxation, RelaxationMap
from stillheart.models.relaxometry.steps import Timing

T2_TOLERANCE_MS = 5.0  # about two SDs of the T2 of healthy people


@dataclass(frozen=True)
class Relaxations:
    """A `SignalModel`, from the curves that all frames of a series follow."""

    model: Relaxation

    def __call__(self, images: NDArray[Any], numbers: NDArray[np.intp]) -> Signal:
        """The curves of the frames with these `numbers`."""
        model = dataclasses.replace(self.model, time_ms=self.model.time_ms[numbers])
        if not all(map(model.can_fit, ~np.eye(len(numbers), dtype=bool))):
            return Signal()
        return _Curves(model.curves, Timing.at_equilibrium(model.time_ms), model.name, has_spare=True)


class _Curves(Curves):
    def corroboration(self, samples: Floats) -> Doubles:
        """How much better the wall fits without each frame.

        A lone frame at the end of the curve has a contrast that no other shows, so it stands out without fault.
        """
        return np.where(_lone_last(self._timing.time_ms), 0, (self._gains(samples) / USUAL_GAIN) ** 2)


def _lone_last(time_ms: NDArray[Any]) -> Mask:
    """(frame,): that of the longest time, unless there are several."""
    last = time_ms == time_ms.max()
    return np.asarray(last & (last.sum() == 1))


def t2_fit(images: NDArray[Any], found: RelaxationMap) -> Fit:
    """What `judge` needs of a map that `fit_t2` has `found` in these `images`."""
    return _fit(images, found, T2_TOLERANCE_MS, t2.ENDLESS_MS, "the saturated frame was left out")


def sasha_fit(images: NDArray[Any], found: RelaxationMap) -> Fit:
    """What `judge` needs of a map that `fit_sasha` has `found` in these `images`."""
    return _fit(images, found, T1_TOLERANCE_MS, sasha.ENDLESS_MS, "the frame without saturation was left out")


def _fit(images: NDArray[Any], found: RelaxationMap, tolerance_ms: float, endless_ms: float, gap: str) -> Fit:
    """The `gap` is there if the scan has frames at the end of the curve, `endless_ms`, and none was used."""
    model, timing = found.model, Timing.at_equilibrium(found.model.time_ms)
    loss = precision_lost(images, found.valid, found.used, model.curves, timing, lambda fit: fit.sd(0, 0, fit.time_ms))
    at_the_end = model.time_ms == endless_ms
    lost = at_the_end.any() and not found.used[at_the_end].any()
    misfit = found.residual / (found.noise + np.float32(TINY))
    unchecked = _lone_last(model.time_ms) | (len(found.used) < MIN_FRAMES)
    return Fit(found.time_ms, found.sd_ms, misfit, tolerance_ms, loss, gap if lost else "", unchecked)
