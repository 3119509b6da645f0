"""From the signal of a saturation-recovery sequence to the concentration of the agent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles

# A usual r1 of a gadolinium agent, in L / (mmol s). It cancels in the flow, which is a ratio of concentrations.
RELAXIVITY_L_MMOL_S = 4.5
FIELDS_T = (1.5, 3.0)
MYOCARDIUM_T1_MS = (996.0, 1184.0)  # at those fields, by MOLLI (doi 10.1007/s00508-018-1411-3)
BLOOD_T1_MS = (1550.0, 1850.0)  # usual round values, from no one study
MAX_RECOVERY = 0.95  # empirical; beyond this share of the full signal, noise and T2* decide the concentration
SATURATION_RANGE_MS = (5, 1000)  # wide, yet a time in seconds or microseconds falls outside
_RATES_PER_S = np.concatenate([[0], np.geomspace(0.05, 500, 400)])  # the table of R1: T1 from 20 s down to 2 ms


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
        The readout: its flip angle, the time between its pulses, and their number up to the centre of k-space.
        With one pulse, it does not disturb the recovery.
    pd_flip_deg
        The flip angle of the proton-density frames. Without it, the usual native T1 sets the scale.
    field_t
        The field strength in tesla, which sets that usual T1. It is held between 1.5 and 3.

    Raises
    ------
    ValueError
        If `saturation_ms` is outside 5 to 1000; if an angle is not above 0 and at most 90; if `pd_flip_deg` comes
        without `flip_deg`; or if several pulses come without `flip_deg` and `tr_ms`, or outlast `saturation_ms`.
    """

    saturation_ms: float
    flip_deg: float | None = None
    tr_ms: float | None = None
    n_pulses: float = 1
    pd_flip_deg: float | None = None
    field_t: float = 1.5

    def __post_init__(self) -> None:
        low, high = SATURATION_RANGE_MS
        if not low <= self.saturation_ms <= high:
            raise ValueError(f"saturation_ms is {self.saturation_ms:g}; it must be from {low} to {high}")
        if not all(0 < angle <= 90 for angle in (self.flip_deg, self.pd_flip_deg) if angle is not None):
            raise ValueError("flip_deg and pd_flip_deg must be above 0 and at most 90")
        if self.pd_flip_deg and not self.flip_deg:
            raise ValueError("pd_flip_deg needs flip_deg")
        readout_ms = (self.n_pulses - 1) * (self.tr_ms or 0)
        if self.n_pulses != 1 and not (self.flip_deg and 0 < readout_ms <= self.saturation_ms):
            raise ValueError("n_pulses needs flip_deg and tr_ms, and the pulses must fit into saturation_ms")

    def signal(self, rate_per_s: Doubles | float, *, proton_density: bool = False) -> Doubles:
        """The signal for M = 1. Without a flip angle, one of 90 degrees is assumed.

        Parameters
        ----------
        rate_per_s
            The relaxation rate R1 = 1 / T1, of any shape.
        proton_density
            Give the signal of a proton-density frame.

        Returns
        -------
        numpy.ndarray
            From 0 to 1, in the shape of `rate_per_s`.
        """
        flip = math.radians((self.pd_flip_deg if proton_density else self.flip_deg) or 90)
        tr_s, n_before = (self.tr_ms or 1) / 1000, self.n_pulses - 1
        start = 1 if proton_density else 1 - np.exp(-(self.saturation_ms / 1000 - n_before * tr_s) * rate_per_s)
        e = np.exp(-tr_s * rate_per_s)
        a = e * math.cos(flip)
        return np.asarray(math.sin(flip) * (start * a**n_before + (1 - e) * (1 - a**n_before) / (1 - a)))

    def magnetisation(self, baseline: NDArray[Any], proton_density: NDArray[Any] | None, *, blood: bool) -> Doubles:
        """The equilibrium signal M of a tissue that has its usual native T1.

        Parameters
        ----------
        baseline
            The tissue's signal before contrast, of any shape.
        proton_density
            Its signal in the proton-density frames, or None. If `pd_flip_deg` is known, it is used instead.
        blood
            Whether the tissue is blood, and not myocardium.

        Returns
        -------
        numpy.ndarray
            M, in the shape and units of the signal that was used.
        """
        rate_per_s = float(1000 / np.interp(self.field_t, FIELDS_T, BLOOD_T1_MS if blood else MYOCARDIUM_T1_MS))
        if proton_density is not None and self.pd_flip_deg:
            return np.asarray(proton_density / self.signal(rate_per_s, proton_density=True))
        return np.asarray(baseline / self.signal(rate_per_s))

    def saturated(self, scaled: NDArray[Any]) -> bool:
        """Whether a signal comes too close to full recovery to be converted to a concentration.

        Parameters
        ----------
        scaled
            The signal over M, of any shape.

        Returns
        -------
        bool
            True if any value exceeds 95% of the fully recovered signal.
        """
        return bool(scaled.max() > MAX_RECOVERY * self.signal(_RATES_PER_S[-1]))

    def concentration_mmol_l(self, scaled: NDArray[Any], n_baseline: int) -> Doubles:
        """The concentration of the agent, (R1 - R1 before contrast) / r1, with R1 from a table of `signal`.

        Parameters
        ----------
        scaled
            (frame, ...): the signal over M, in time order. Values beyond the table are held at its ends.
        n_baseline
            How many of the first frames come before the contrast: one or more.

        Returns
        -------
        numpy.ndarray
            (frame, ...), in mmol/L, for a relaxivity r1 of 4.5 L / (mmol s).
        """
        rate_per_s = np.interp(scaled, self.signal(_RATES_PER_S), _RATES_PER_S)
        return np.asarray((rate_per_s - rate_per_s[:n_baseline].mean(axis=0)) / RELAXIVITY_L_MMOL_S)
