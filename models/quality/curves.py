"""What the fitted curves of a relaxation series say about its frames."""

import itertools

import numpy as np

from stillheart.models.checks import Rule
from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.quality.outliers import Outliers, Signal
from stillheart.models.relaxometry.curve_model import CurveModel

# All are empirical. A gain is the factor by which a change lowers the typical pixel's residual.
TRIAL_PIXELS, MAX_TRIED_FRAMES = 96, 12
EXCHANGE_GAIN = 1.08  # the clean series reach 1.01
USUAL_GAIN = 1.1  # from leaving out the worst frame of a clean series
LEAST_RESIDUAL = 0.003  # of the brightest sample; no scanner's curves fit better, so a gain below it means nothing
NULL_SHARE, NULL_LEEWAY = 0.45, 1.6  # a frame under this share of the median brightness may misfit so many times more


class Curves(Signal):
    """Frames that follow the curves of a `model`.

    `expected_gains` (frame,) says how much better the others may fit without a frame that is sound.
    """

    def __init__(self, model: CurveModel, expected_gains: Doubles) -> None:
        self._model, self._expected_gains = model, expected_gains
        self._all = np.ones(len(expected_gains), bool)

    def signed(self, samples: Floats) -> Floats:
        """Each sample takes the sign of its curve."""
        return np.copysign(samples, self._model.fitted(samples, self._all)) if self._model.inverts else samples

    def predicted(self, samples: Floats) -> Floats:
        """By the curves of the other frames, with the sign that they give each sample."""
        return np.abs(self._model.predicted(samples))

    def can_spare(self, samples: Floats, places: list[int]) -> bool:
        """Whether the rest still fix the curves of this tissue."""
        rest = ~np.isin(np.arange(len(samples)), places)
        trial = self._trial(samples)[0]
        return self._model.can_fit(rest) and self._model.precision_lost(trial, rest) <= Rule.PRECISION_LOST.limit

    def exchanged(self, samples: Floats) -> Outliers:
        """Try each pair of frames with their times exchanged. That must help more than leaving one out does."""
        trial, tried = self._trial(samples)
        pairs = list(itertools.combinations(tried, 2))
        exchanged = np.repeat(trial[:, None], len(pairs), axis=1)
        for n, (first, second) in enumerate(pairs):
            exchanged[[first, second], n] = trial[[second, first]]
        gains = self._misfits(trial) / self._misfits(exchanged.reshape(len(trial), -1))
        if gains.max() > EXCHANGE_GAIN and gains.max() > self._omission_gains(trial, tried).max():
            return dict.fromkeys(pairs[gains.argmax()], f"it and another frame fit each other's {self._model.name}s")
        return {}

    def corroboration(self, samples: Floats) -> Doubles:
        """How much better the wall fits without each frame. Near a null the signs are unsure, and so is that."""
        levels = samples.mean(axis=1)
        near_null = self._model.inverts & (levels < NULL_SHARE * np.median(levels))
        gains = self._omission_gains(*self._trial(samples))
        return np.asarray((gains / self._expected_gains) ** 2 / np.where(near_null, NULL_LEEWAY, 1))

    def _trial(self, samples: Floats) -> tuple[Floats, list[int]]:
        """Some of the pixels, and the frames that fit them worst."""
        trial = samples[:, np.linspace(0, samples.shape[1] - 1, TRIAL_PIXELS).astype(int)]
        errors = np.abs(trial - np.abs(self._model.fitted(trial, self._all))).mean(axis=1)
        return trial, [int(n) for n in np.argsort(-errors, kind="stable")[:MAX_TRIED_FRAMES]]

    def _omission_gains(self, trial: Floats, tried: list[int]) -> Doubles:
        """(frame,): how much better the others fit without it, or 1 if it was not tried or cannot be spared."""
        gains, misfit = np.ones(len(trial)), self._misfits(trial).item()
        for n in tried:
            if self._model.can_fit(np.arange(len(trial)) != n):
                gains[n] = misfit / self._misfits(trial, without=n).item()
        return gains

    def _misfits(self, trials: Floats, without: int | None = None) -> Doubles:
        """The geometric mean of the residual in each run of `TRIAL_PIXELS`."""
        residuals = self._model.closest_curves(trials, np.arange(len(trials)) != without).residual
        return np.asarray(np.exp(np.log(residuals + LEAST_RESIDUAL).reshape(-1, TRIAL_PIXELS).mean(axis=1)))
