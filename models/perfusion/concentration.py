"""From the signal of a saturation-recovery sequence to the concentration of the agent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles

RELAXIVITY_PER_MM_S = 4.5  # it cancels in the flow, which is a ratio of concentrations
FIELDS_T, MYOCARDIUM_T1_MS, BLOOD_T1_MS = (1.5, 3.0), (996.0, 1184.0), (1550.0, 1850.0)
MAX_RECOVERY = 0.95  # beyond this share of the full signal, noise and T2* decide the concentration
_RATES_PER_S = np.concatenate([[0], np.geomspace(0.05, 500, 400)])


@dataclass(frozen=True)
class SaturationRecovery:
    """A spoiled gradient-echo readout after a saturation pulse.

    With E = exp(-TR R1), a = E cos(flip) and n pulses up to the centre of k-space, the signal is

        M sin(flip) [ (1 - exp(-TD R1)) a^(n-1) + (1 - E) (1 - a^(n-1)) / (1 - a) ]

    where TD = `saturation_ms` - (n - 1) TR. A proton-density frame has no saturation, and its own flip angle.

    Attributes
    ----------
    saturation_ms
        From the saturation pulse to the centre of k-space.
    flip_deg, tr_ms, n_pulses
        The readout. With one pulse, it does not disturb the recovery.
    pd_flip_deg
        The flip angle of the proton-density frames. Without it, the usual native T1 sets the scale.
    """

    saturation_ms: float
    flip_deg: float | None = None
    tr_ms: float | None = None
    n_pulses: float = 1
    pd_flip_deg: float | None = None
    field_t: float = 1.5

    def __post_init__(self) -> None:
        if not 5 <= self.saturation_ms <= 1000:
            raise ValueError(f"saturation_ms is {self.saturation_ms:g}; it must be from 5 to 1000")
        if not all(0 < angle <= 90 for angle in (self.flip_deg, self.pd_flip_deg) if angle is not None):
            raise ValueError("flip_deg and pd_flip_deg must be above 0 and at most 90")
        if self.pd_flip_deg and not self.flip_deg:
            raise ValueError("pd_flip_deg needs flip_deg")
        if self.n_pulses != 1 and not (
            self.flip_deg and 0 < (self.n_pulses - 1) * (self.tr_ms or 0) <= self.saturation_ms
        ):
            raise ValueError("n_pulses needs flip_deg and tr_ms, and the pulses must fit into saturation_ms")

    def signal(self, rate_per_s: Doubles | float, *, proton_density: bool = False) -> Doubles:
        """The signal at the relaxation rate R1, for M = 1."""
        flip = math.radians((self.pd_flip_deg if proton_density else self.flip_deg) or 90)
        tr_s, n_before = (self.tr_ms or 1) / 1000, self.n_pulses - 1
        start = 1 if proton_density else 1 - np.exp(-(self.saturation_ms / 1000 - n_before * tr_s) * rate_per_s)
        e = np.exp(-tr_s * rate_per_s)
        a = e * math.cos(flip)
        return np.asarray(math.sin(flip) * (start * a**n_before + (1 - e) * (1 - a**n_before) / (1 - a)))

    def magnetisation(self, baseline: NDArray[Any], proton_density: NDArray[Any] | None, *, blood: bool) -> Doubles:
        """M, from the proton-density signal if its flip angle is known, else from the signal before contrast."""
        rate_per_s = float(1000 / np.interp(self.field_t, FIELDS_T, BLOOD_T1_MS if blood else MYOCARDIUM_T1_MS))
        if proton_density is not None and self.pd_flip_deg:
            return np.asarray(proton_density / self.signal(rate_per_s, proton_density=True))
        return np.asarray(baseline / self.signal(rate_per_s))

    def saturated(self, scaled: NDArray[Any]) -> bool:
        """Whether a signal over M comes too close to full recovery to be converted."""
        return bool(scaled.max() > MAX_RECOVERY * self.signal(_RATES_PER_S[-1]))

    def concentration_mm(self, scaled: NDArray[Any], n_baseline: int) -> Doubles:
        """The concentration (frame, ...) from the signal over M, by table."""
        rate_per_s = np.interp(scaled, self.signal(_RATES_PER_S), _RATES_PER_S)
        return np.asarray((rate_per_s - rate_per_s[:n_baseline].mean(axis=0)) / RELAXIVITY_PER_MM_S)
