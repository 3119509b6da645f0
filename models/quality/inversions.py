"""What an inversion recovery says about its own frames, and about its map."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask
from stillheart.models.quality.judgement import Fit
from stillheart.models.quality.outliers import Reasons, Signal
from stillheart.models.relaxometry.exponential import Polarity, signals
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES, Recovery
from stillheart.models.relaxometry.rests import uninverted
from stillheart.models.relaxometry.t1 import SAMPLE_PIXELS, T1Map, fit_t1

EXCHANGED = "it and another frame fit each other's inversion times"
OFF_THE_CURVE = "its signal does not fit its inversion time"

T1_TOLERANCE_MS = 45.0  # about two SDs of the native T1 of healthy people
FIRST_BEAT_MS = 400.0  # a heartbeat at 150 a minute; the first frames of all inversions lie closer together
# The rest are empirical. Without its uninverted frame, a real STONE series reads 100 ms lower at much the same SD.
MAX_EXTRAPOLATION = 2.0  # the longest inversion time, over the longest that remains
# A gain is the factor by which a change lowers the typical pixel's residual.
TRIAL_PIXELS, MAX_TRIED_FRAMES = 96, 12
EXCHANGE_GAIN, OMISSION_GAIN = 1.08, 2.0  # the clean series reach 1.01 and 1.4
RIVAL_GAIN = 0.85  # of the best; two frames of like inversion time may disagree, with nothing to say which is right
LEAST_RESIDUAL = 0.003  # of the brightest sample; no scanner's curves fit better, so a gain below it means nothing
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


class _Curves(Signal):
    def __init__(self, recovery: Recovery) -> None:
        self._recovery = recovery
        # Without any one frame, there is still a map.
        self._has_spare = len(np.unique(recovery.timing.time_ms)) > MIN_INVERSION_TIMES

    def signed(self, samples: Floats) -> Floats:
        return np.copysign(samples, _fitted(self._recovery, samples))

    def misplaced(self, samples: Floats) -> Reasons:
        """Try each pair of frames with their times exchanged. That must help more than leaving one out does."""
        trial, tried = self._trial(samples)
        pairs = list(itertools.combinations(tried, 2))
        exchanged = np.repeat(trial[:, None], len(pairs), axis=1)
        for n, (first, second) in enumerate(pairs):
            exchanged[[first, second], n] = trial[[second, first]]
        gains = self._misfits(trial) / self._misfits(exchanged.reshape(len(trial), -1))
        if gains.max() > EXCHANGE_GAIN and gains.max() > self._omission_gains(trial, tried).max():
            return dict.fromkeys(pairs[gains.argmax()], EXCHANGED)
        return {}

    def off_the_curve(self, samples: Floats) -> Reasons:
        trial, tried = self._trial(samples)
        gains = self._omission_gains(trial, tried)
        least_gain = max(OMISSION_GAIN, RIVAL_GAIN * gains.max())
        return {n: OFF_THE_CURVE for n, gain in zip(tried, gains) if gain > least_gain}

    def corroboration(self, samples: Floats) -> Doubles:
        """How much better the wall fits without each frame. Near a null the signs are unsure, and so is that."""
        trial, tried = self._trial(samples)
        gains = np.ones(len(samples))
        gains[tried] = self._omission_gains(trial, tried)
        levels = samples.mean(axis=1)
        near_null = levels < NULL_SHARE * np.median(levels)
        usual = np.where(uninverted(self._recovery.timing.time_ms.astype(float)), UNINVERTED_GAIN, USUAL_GAIN)
        return np.asarray((gains / usual) ** 2 / np.where(near_null, NULL_LEEWAY, 1))

    def _trial(self, samples: Floats) -> tuple[Floats, list[int]]:
        """Some of the pixels, and the frames that fit them worst."""
        trial = samples[:, np.linspace(0, samples.shape[1] - 1, TRIAL_PIXELS).astype(int)]
        errors = np.abs(self._recovery.fit(trial).residuals).mean(axis=1)
        return trial, [int(n) for n in np.argsort(-errors, kind="stable")[:MAX_TRIED_FRAMES]]

    def _omission_gains(self, trial: Floats, tried: list[int]) -> Doubles:
        if not self._has_spare:
            return np.ones(len(tried))
        return np.asarray(self._misfits(trial) / np.concatenate([self._misfits(trial, without=n) for n in tried]))

    def _misfits(self, trials: Floats, without: int | None = None) -> Doubles:
        """The geometric mean of the residual in each run of `TRIAL_PIXELS`."""
        residuals = self._recovery.curves(trials, np.arange(len(trials)) != without).residual
        return np.asarray(np.exp(np.log(residuals + LEAST_RESIDUAL).reshape(-1, TRIAL_PIXELS).mean(axis=1)))


def t1_fit(images: NDArray[Any], found: T1Map) -> Fit:
    """What `judge` needs of a map that `fit_t1` has `found` in these `images`."""
    recovery, loss = dataclasses.replace(found.recovery, polarity=Polarity.LOST), None
    if found.valid.any() and not recovery.used.all():
        samples = np.abs(images[:, found.valid])
        loss = np.full(found.valid.shape, np.nan, np.float32)
        loss[found.valid] = _loss(recovery, samples / samples[recovery.used].max())
    misfit = found.residual / np.float32(max(found.noise, TINY))
    return Fit(found.t1_ms, found.sd_ms, misfit, T1_TOLERANCE_MS, loss, _gap(recovery.timing.time_ms, recovery.used))


def _gap(ti_ms: Floats, used: Mask) -> str:
    if ti_ms[used].min() > ti_ms.min() + FIRST_BEAT_MS:
        return "every frame from soon after an inversion was left out"
    return (
        "the only frame near full recovery was left out" if ti_ms.max() > MAX_EXTRAPOLATION * ti_ms[used].max() else ""
    )


def _fitted(recovery: Recovery, samples: Floats) -> Floats:
    """The signed curves (frame, pixel) that the used frames give, at the times of all."""
    curves = recovery.curves(samples, recovery.used)
    return signals(curves.a, curves.b, curves.time_ms, recovery.timing)


def _loss(recovery: Recovery, samples: Floats) -> Floats:
    """For each pixel, the SD of T1 from the used frames over that from all, under the same noise."""
    exact = np.abs(_fitted(recovery, samples))

    def sd_ms(used: Mask) -> Floats:
        curves = recovery.curves(exact, used)
        return recovery.t1_and_sd_ms(curves._replace(robust_residual=np.ones_like(curves.residual)))[1]

    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(sd_ms(recovery.used) / sd_ms(np.ones_like(recovery.used)), nan=1)
