"""What the sequences that take one frame in diastole share: their readout, their timing and their noise-free fit."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.acquisition.bloch import PulseTrain
from stillheart.simulator.acquisition.protocol import on_tick
from stillheart.simulator.phantom.physiology import Physiology

DIASTASIS = 0.72  # of the mean beat
FLIP_DEG_BY_FIELD = {1.5: 35.0, 3.0: 20.0}  # as in MOLLI


def balanced_readout(flip_deg: float) -> PulseTrain:
    """The readout of one frame."""
    return PulseTrain(flip_deg, tr_ms=2.6, te_ms=1.3, n_to_centre=30, n_pulses=66, balanced=True)


def diastolic_timing(physiology: Physiology, train: PulseTrain) -> tuple[float, Iterator[float]]:
    """The trigger delay in seconds, and the time in each beat at which the centre of k-space can be read."""
    delay_s = on_tick(DIASTASIS * physiology.subject.beat_s)
    return delay_s, (on_tick(trigger_s) + delay_s for trigger_s in physiology.triggers(delay_s + train.after_s))


def fitted_curve(
    signal: Doubles, terms: Callable[[float], list[Doubles]], bounds_ms: tuple[float, float]
) -> tuple[float, Doubles]:
    """The time constant in ms whose `terms` add up best to a `signal` without noise, and the weight of each term."""

    def fit(time_ms: float) -> tuple[Doubles, float]:
        matrix = np.column_stack(terms(time_ms))
        weights = np.linalg.lstsq(matrix, signal, rcond=None)[0]
        return np.asarray(weights, float), float(np.sum((matrix @ weights - signal) ** 2))

    best_ms = float(optimize.minimize_scalar(lambda ms: fit(ms)[1], bounds=bounds_ms, method="bounded").x)
    return best_ms, fit(best_ms)[0]
