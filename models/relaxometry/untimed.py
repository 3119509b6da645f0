"""What the rests of a series without frame times can have done to its T1.

The inversion times give the heart rate and the frames of each inversion, but not the rests. Native blood shows them,
because it has not recovered when the next inversion comes. That bounds the plain fit's error, and corrects nothing.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry.recovery import Recovery
from stillheart.models.relaxometry.rests import timing_of, trains_of

REST_BEATS = (1, 2, 3, 4, 5, 6, 8)  # the schemes in use rest for 1 to 3 beats, or for as many seconds
RULED_OUT_SHARE = 0.6  # empirical: of the blood's pixels, if they fit another rest better. Chance gives a half


@dataclass(frozen=True)
class RestBias:
    """The shortest rests that the frames allow, and what they would have done to the plain fit.

    Attributes
    ----------
    beats_a_minute
        The heart rate, from the inversion times.
    rest_beats
        The beats without an image before each later inversion.
    wall_ms, blood_ms
        How much too low the median T1 would then read.
    """

    beats_a_minute: float
    rest_beats: int
    wall_ms: float
    blood_ms: float


def rest_bias(plain: Recovery, wall: NDArray[Any], blood: NDArray[Any]) -> RestBias | None:
    """The worst case for a `plain` fit of several inversions, or None if the blood rules out all short rests.

    `wall` and `blood` are samples (frame, pixel) of the two tissues.
    """
    ti_ms = plain.timing.time_ms.astype(float)
    trains = trains_of(ti_ms)
    beat_ms = float(np.median(np.concatenate([np.diff(ti_ms[train]) for train in trains])))
    models = [
        dataclasses.replace(plain, timing=timing_of(ti_ms, _times_s(ti_ms, trains, beats, beat_ms)))
        for beats in REST_BEATS
    ]
    fits = [model.fit(blood) for model in (*models, plain)]
    errors = np.array([np.sum(fit.residuals[plain.used] ** 2, axis=0) for fit in fits])
    best = errors[np.median(errors, axis=1).argmin()]
    for beats, model, fit, error in zip(REST_BEATS, models, fits, errors):
        if np.mean(best < error) <= RULED_OUT_SHARE:
            wall_ms = np.nanmedian(model.fit(wall).t1_ms) - np.nanmedian(plain.fit(wall).t1_ms)
            blood_ms = np.nanmedian(fit.t1_ms) - np.nanmedian(fits[-1].t1_ms)
            return RestBias(60_000 / beat_ms, beats, max(float(wall_ms), 0.0), max(float(blood_ms), 0.0))
    return None


def _times_s(ti_ms: Doubles, trains: list[list[int]], rest_beats: int, beat_ms: float) -> Doubles:
    """The frames' times if the `trains` follow one another with this rest."""
    time_ms, start_ms = np.zeros(len(ti_ms)), 0.0
    for train in trains:
        time_ms[train] = start_ms + ti_ms[train] - ti_ms[train[0]]
        start_ms = time_ms[train[-1]] + (rest_beats + 1) * beat_ms
    return time_ms / 1000
