"""The magnetisation of each tissue in one slice, followed through every pulse, rest and readout.

A sequence is a list of calls in time order. Saturation recovery, for one, is

    spins.wait_until(pulse_s)
    spins.prepare(residual)
    signal = spins.read(train, centre_s)

All spins are on resonance, and every pulse of a readout has its nominal angle across the whole slice.
"""

import math
from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.models.core.compute import kernel
from stillheart.simulator.phantom.tissues import BLOOD, Relaxation

N_RAMP_PULSES = 5  # at the start of a balanced readout, so that its signal does not oscillate


@dataclass(frozen=True)
class PulseTrain:
    """A single-shot readout of `n_pulses`, of which `n_to_centre` lead up to the centre of k-space.

    A spoiled readout destroys the transverse magnetisation after each echo, and the echo decays with T2*. A
    `balanced` one keeps it and alternates the sign of its pulses; the echo is refocused and decays with T2.
    """

    flip_deg: float
    tr_ms: float
    te_ms: float
    n_to_centre: int
    n_pulses: int
    balanced: bool = False

    @property
    def before_s(self) -> float:
        """From the first pulse to the one at the centre of k-space."""
        return (self.n_to_centre - 1) * self.tr_ms / 1000

    @property
    def after_s(self) -> float:
        """From the pulse at the centre of k-space to the end."""
        return (self.n_pulses - self.n_to_centre + 1) * self.tr_ms / 1000

    @property
    def full_signal(self) -> float:
        """The echo of fully relaxed magnetisation, if the readout itself took none of it away."""
        return math.sin(math.radians(self.flip_deg) / (2 if self.balanced else 1))

    def flips_rad(self) -> Doubles:
        """The signed angle of each pulse. Pulse k of the ramp has (2 k - 1) / (2 N) of the full angle."""
        k = np.arange(1, self.n_pulses + 1)
        shares = np.minimum((2 * k - 1) / (2 * N_RAMP_PULSES), 1) * (-1.0) ** (k - self.n_to_centre)
        return np.asarray(np.radians(self.flip_deg) * (shares if self.balanced else np.ones(self.n_pulses)))


class Spins:
    """The longitudinal magnetisation by tissue, as a share of equilibrium. It starts fully relaxed.

    `relaxation` may be replaced at any time, as when contrast arrives. Blood leaves the slice between two readouts.
    What flows in has felt the preparations, which are not selective, but no readout.

    With `ideal`, a readout takes no time and leaves the magnetisation as it was, and its echo does not decay.
    """

    def __init__(self, relaxation: Relaxation, *, ideal: bool = False) -> None:
        self.relaxation, self._ideal = relaxation, ideal
        self.time_s = -math.inf
        self._in_slice, self._upstream = np.ones((2, len(relaxation.r1_per_s)))

    def wait_until(self, time_s: float) -> None:
        """Recover freely, M = 1 + (M - 1) exp(-R1 t). Raises `ValueError` if that time has passed."""
        if time_s < self.time_s:
            raise ValueError(f"A pulse at {time_s:.3f} s would overlap the one that ends at {self.time_s:.3f} s")
        self._in_slice, self._upstream = (self._recovered(each, time_s) for each in (self._in_slice, self._upstream))
        self.time_s = time_s

    def prepare(self, factor: Doubles | float) -> None:
        """Multiply by `factor`: about -1 for an inversion, about 0 for a saturation, exp(-TE R2) for a T2 weighting."""
        self._in_slice, self._upstream = factor * self._in_slice, factor * self._upstream

    def read(self, train: PulseTrain, centre_s: float) -> Doubles:
        """Play a readout whose centre of k-space is at `centre_s`. The result is the signed echo there, by tissue."""
        if self._ideal:
            self.wait_until(centre_s)
            return train.full_signal * self._in_slice
        self.wait_until(centre_s - train.before_s)
        self._in_slice[BLOOD] = self._upstream[BLOOD]
        r1_per_s, r2_per_s, r2_star_per_s = self.relaxation
        tr_s, end_s = train.tr_ms / 1000, centre_s + train.after_s
        transverse_kept = train.balanced * np.exp(-tr_s * r2_per_s)
        tipped = _play(self._in_slice, train.flips_rad(), np.exp(-tr_s * r1_per_s), transverse_kept)
        self._upstream, self.time_s = self._recovered(self._upstream, end_s), end_s
        decay = np.exp(-train.te_ms / 1000 * (r2_per_s if train.balanced else r2_star_per_s))
        return np.asarray(tipped[train.n_to_centre - 1] * decay)

    def _recovered(self, longitudinal: Doubles, time_s: float) -> Doubles:
        return np.asarray(1 + (longitudinal - 1) * np.exp(-(time_s - self.time_s) * self.relaxation.r1_per_s))


@kernel
def _play(longitudinal: Doubles, flips_rad: Doubles, e1: Doubles, e2: Doubles) -> Doubles:
    """The transverse magnetisation (pulse, tissue) just after each pulse. `longitudinal` is updated in place.

    `e1` and `e2` are the shares of the departure from equilibrium that last from one pulse to the next.
    """
    tipped = np.empty((len(flips_rad), len(longitudinal)))
    for tissue in range(len(longitudinal)):
        y, z = 0.0, longitudinal[tissue]
        for pulse, flip in enumerate(flips_rad):
            y, z = y * math.cos(flip) + z * math.sin(flip), z * math.cos(flip) - y * math.sin(flip)
            tipped[pulse, tissue] = y
            y, z = y * e2[tissue], 1 + (z - 1) * e1[tissue]
        longitudinal[tissue] = z
    return tipped
