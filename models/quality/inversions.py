"""What an inversion recovery says about its own frames, and about its map."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask
from stillheart.models.quality.curves import Curves, precision_lost
from stillheart.models.quality.judgement import Fit
from stillheart.models.quality.outliers import Signal
from stillheart.models.relaxometry.exponential import Polarity
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES, Recovery
from stillheart.models.relaxometry.rests import uninverted
from stillheart.models.relaxometry.t1 import T1Map, fit_t1
from stillheart.models.relaxometry.validity import SAMPLE_PIXELS

T1_TOLERANCE_MS = 45.0  # about two SDs of the native T1 of healthy people
FIRST_BEAT_MS = 400.0  # a heartbeat at 150 a minute; the first frames of all inversions lie closer together
# The rest are empirical. Without its uninverted frame, a real STONE series reads 100 ms lower at much the same SD.
MAX_EXTRAPOLATION = 2.0  # the longest inversion time, over the longest that remains
USUAL_GAIN, UNINVERTED_GAIN = 1.1, 1.25  # from leaving out the worst frame of a clean series, or its uninverted one
NULL_SHARE, NULL_LEEWAY = 0.45, 1.6  # a frame under this share of the median brightness may misfit so many times more


@dataclass(frozen=True)
class Inversions:
    """A `SignalModel`, from each frame's `ti_ms` and `time_s` as `fit_t1` takes them."""

    ti_ms: ArrayLike
    time_s: ArrayLike | None = None

    def __call__(self, images: NDArray[Any], numbers: NDArray[np.intp]) -> Signal:
        """The curves of the frames with these `numbers`."""
        step = max(1, int(np.sqrt(images[0].size / SAMPLE_PIXELS)))
        used = np.isin(np.arange(len(images)), numbers)
        try:
            recovery = fit_t1(np.abs(images[:, ::step, ::step]), self.ti_ms, time_s=self.time_s, used=used).recovery
        except ValueError:  # these frames allow no map, which the map's own fit will report
            return Signal()
        return _Curves(dataclasses.replace(recovery, timing=recovery.timing.of(numbers), used=used[numbers]))


class _Curves(Curves):
    def __init__(self, recovery: Recovery) -> None:
        has_spare = len(np.unique(recovery.timing.time_ms)) > MIN_INVERSION_TIMES
        super().__init__(recovery.curves, recovery.timing, "inversion time", has_spare=has_spare)

    def signed(self, samples: Floats) -> Floats:
        return np.copysign(samples, self._fitted(samples))

    def corroboration(self, samples: Floats) -> Doubles:
        """How much better the wall fits without each frame. Near a null the signs are unsure, and so is that."""
        gains, levels = self._gains(samples), samples.mean(axis=1)
        near_null = levels < NULL_SHARE * np.median(levels)
        usual = np.where(uninverted(self._timing.time_ms.astype(float)), UNINVERTED_GAIN, USUAL_GAIN)
        return np.asarray((gains / usual) ** 2 / np.where(near_null, NULL_LEEWAY, 1))


def t1_fit(images: NDArray[Any], found: T1Map) -> Fit:
    """What `judge` needs of a map that `fit_t1` has `found` in these `images`."""
    recovery = dataclasses.replace(found.recovery, polarity=Polarity.LOST)
    loss = precision_lost(
        images, found.valid, recovery.used, recovery.curves, recovery.timing, lambda fit: recovery.t1_and_sd_ms(fit)[1]
    )
    misfit = found.residual / np.float32(max(found.noise, TINY))
    return Fit(found.t1_ms, found.sd_ms, misfit, T1_TOLERANCE_MS, loss, _gap(recovery.timing.time_ms, recovery.used))


def _gap(ti_ms: Floats, used: Mask) -> str:
    if ti_ms[used].min() > ti_ms.min() + FIRST_BEAT_MS:
        return "every frame from soon after an inversion was left out"
    return (
        "the only frame near full recovery was left out" if ti_ms.max() > MAX_EXTRAPOLATION * ti_ms[used].max() else ""
    )
