"""What a fitted curve says about the frames of a series, whatever prepared them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.models.quality.outliers import Reasons, Signal
from stillheart.models.relaxometry.exponential import ExponentialFit, signals
from stillheart.models.relaxometry.steps import Timing

# All are empirical. A gain is the factor by which a change lowers the typical pixel's residual.
TRIAL_PIXELS, MAX_TRIED_FRAMES = 96, 12
EXCHANGE_GAIN, OMISSION_GAIN = 1.08, 2.0  # the clean series reach 1.01 and 1.4
RIVAL_GAIN = 0.85  # of the best; two frames of like time may disagree, with nothing to say which is right
LEAST_RESIDUAL = 0.003  # of the brightest sample; no scanner's curves fit better, so a gain below it means nothing

Fitter = Callable[[Floats, Mask], ExponentialFit]  # of samples (frame, pixel), from the marked frames


class Curves(Signal):
    """Frames that follow the curves of `fit` at this `timing`. A user calls each frame's time its `name`.

    With `has_spare`, there is still a map without any one frame.
    """

    def __init__(self, fit: Fitter, timing: Timing, name: str, *, has_spare: bool) -> None:
        self._fit, self._timing, self._name, self._has_spare = fit, timing, name, has_spare

    def misplaced(self, samples: Floats) -> Reasons:
        """Try each pair of frames with their times exchanged. That must help more than leaving one out does."""
        trial, tried = self._trial(samples)
        pairs = list(itertools.combinations(tried, 2))
        exchanged = np.repeat(trial[:, None], len(pairs), axis=1)
        for n, (first, second) in enumerate(pairs):
            exchanged[[first, second], n] = trial[[second, first]]
        gains = self._misfits(trial) / self._misfits(exchanged.reshape(len(trial), -1))
        if gains.max() > EXCHANGE_GAIN and gains.max() > self._omission_gains(trial, tried).max():
            return dict.fromkeys(pairs[gains.argmax()], f"it and another frame fit each other's {self._name}s")
        return {}

    def off_the_curve(self, samples: Floats) -> Reasons:
        """The frames without which the others fit far better."""
        trial, tried = self._trial(samples)
        gains = self._omission_gains(trial, tried)
        least_gain = max(OMISSION_GAIN, RIVAL_GAIN * gains.max())
        return {n: f"its signal does not fit its {self._name}" for n, gain in zip(tried, gains) if gain > least_gain}

    def _gains(self, samples: Floats) -> Doubles:
        """(frame,): how much better the others fit without it."""
        trial, tried = self._trial(samples)
        gains = np.ones(len(samples))
        gains[tried] = self._omission_gains(trial, tried)
        return gains

    def _fitted(self, samples: Floats) -> Floats:
        return fitted(self._fit, self._timing, samples, np.ones(len(samples), bool))

    def _trial(self, samples: Floats) -> tuple[Floats, list[int]]:
        """Some of the pixels, and the frames that fit them worst."""
        trial = samples[:, np.linspace(0, samples.shape[1] - 1, TRIAL_PIXELS).astype(int)]
        errors = np.abs(trial - np.abs(self._fitted(trial))).mean(axis=1)
        return trial, [int(n) for n in np.argsort(-errors, kind="stable")[:MAX_TRIED_FRAMES]]

    def _omission_gains(self, trial: Floats, tried: list[int]) -> Doubles:
        if not self._has_spare:
            return np.ones(len(tried))
        return np.asarray(self._misfits(trial) / np.concatenate([self._misfits(trial, without=n) for n in tried]))

    def _misfits(self, trials: Floats, without: int | None = None) -> Doubles:
        """The geometric mean of the residual in each run of `TRIAL_PIXELS`."""
        residuals = self._fit(trials, np.arange(len(trials)) != without).residual
        return np.asarray(np.exp(np.log(residuals + LEAST_RESIDUAL).reshape(-1, TRIAL_PIXELS).mean(axis=1)))


def fitted(fit: Fitter, timing: Timing, samples: Floats, used: Mask) -> Floats:
    """The signed curves (frame, pixel) that the `used` frames give, at the times of all."""
    curves = fit(samples, used)
    return signals(curves.a, curves.b, curves.time_ms, timing)


def precision_lost(
    images: NDArray[Any],
    valid: Mask,
    used: Mask,
    fit: Fitter,
    timing: Timing,
    sd_of: Callable[[ExponentialFit], Floats],
) -> Floats | None:
    """The `loss` of a `Fit`: each pixel's SD from the `used` frames over that from all, under the same noise."""
    if used.all() or not valid.any():
        return None
    samples = np.abs(images[:, valid])
    exact = np.abs(fitted(fit, timing, samples / samples[used].max(), used))

    def sd(frames: Mask) -> Floats:
        curves = fit(exact, frames)
        return sd_of(curves._replace(robust_residual=np.ones_like(curves.residual)))

    loss = np.full(valid.shape, np.nan, np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        loss[valid] = np.nan_to_num(sd(used) / sd(np.ones_like(used)), nan=1)
    return loss
