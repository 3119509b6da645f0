"""From the signal of a saturation-recovery sequence to the concentration of the agent."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles

# A usual r1 of a gadolinium agent, in L / (mmol s). It cancels in the flow, which is a ratio of concentrations.
RELAXIVITY_L_MMOL_S = 4.5
R2_TO_R1 = 1.2  # what the usual agents add to R2, over what they add to R1
# The same for R2*. Blood's T2* is about 10 ms at a peak of 4.4 to 5.2 mmol/L (doi 10.1186/s12968-017-0355-5).
R2_STAR_TO_R1 = 4.2
# Usual round values, which only a balanced readout needs. An error of 20% moves its signal by about 5% at most.
WALL_T2_MS, BLOOD_T2_MS = 48.0, 200.0
USUAL_RAMP_PULSES = 5  # single-shot readouts commonly start with a ramp of 5 to 10
MAX_FLIP_DEG = 90
MAX_PULSES = 512  # no single shot has as many
# These are wide, yet a time in seconds or microseconds falls outside.
SATURATION_RANGE_MS, T1_RANGE_MS, TE_RANGE_MS = (5, 1000), (50, 5000), (0.1, 10)
TOO_NOISY = "the frames before the bolus are too noisy to set the scale"
_RATES_PER_S = np.concatenate([[0], np.geomspace(0.05, 500, 400)])  # the table of R1: T1 from 20 s down to 2 ms


@dataclass(frozen=True)
class SaturationRecovery:
    """A readout after a saturation pulse, and what is known of the tissue before the bolus.

    The magnetisation recovers from zero for TD = `saturation_ms` - (n - 1) TR, and is then followed through the n
    pulses up to the centre of k-space. For a spoiled readout, with E = exp(-TR R1) and a = E cos(flip), the signal is

        M sin(flip) [ (1 - exp(-TD R1)) a^(n-1) + (1 - E) (1 - a^(n-1)) / (1 - a) ]

    A balanced readout keeps its transverse magnetisation, alternates the sign of its pulses and is on resonance.
    A proton-density frame has no saturation, and its own flip angle.

    Flow in mL/min/g needs M, from proton-density frames with `pd_flip_deg` or else from `baseline_t1_ms`.

    Attributes
    ----------
    saturation_ms
        From the saturation pulse to the centre of k-space.
    flip_deg, tr_ms, n_pulses
        The readout: its flip angle, the time between its pulses, and their number up to the centre of k-space.
        With one pulse, it does not disturb the recovery.
    pd_flip_deg
        The flip angle of the proton-density frames.
    baseline_t1_ms
        The T1 of the wall and of the left ventricle's blood when this scan starts, with any earlier dose in them.
    balanced
        The readout is balanced SSFP, and not spoiled.
    n_ramp_pulses
        The first pulses of a balanced readout, over which its angle rises evenly. They count among `n_pulses`. A ramp
        of one pulse is the start with half the angle.
    pd_spoiled
        The proton-density frames are spoiled, although the others are balanced.
    te_ms
        The echo time of a spoiled readout. With it, the T2* decay that is usual for the concentration is allowed for.

    Raises
    ------
    ValueError
        If a time or a count is out of range; if an angle is not above 0 and at most 90; if `pd_flip_deg` comes without
        `flip_deg`; if several pulses come without `flip_deg` and `tr_ms`, or outlast `saturation_ms`; or if
        `baseline_t1_ms` is not two times.
    """

    saturation_ms: float
    flip_deg: float | None = None
    tr_ms: float | None = None
    n_pulses: float = 1
    pd_flip_deg: float | None = None
    _: KW_ONLY
    baseline_t1_ms: tuple[float, float] | None = None
    balanced: bool = False
    n_ramp_pulses: float = USUAL_RAMP_PULSES
    pd_spoiled: bool = False
    te_ms: float | None = None

    def __post_init__(self) -> None:
        check_time("saturation_ms", self.saturation_ms, SATURATION_RANGE_MS)
        if self.te_ms is not None:
            check_time("te_ms", self.te_ms, TE_RANGE_MS)
        if self.baseline_t1_ms is not None:
            check_baseline_t1(self.baseline_t1_ms)
        if not all(0 < angle <= MAX_FLIP_DEG for angle in (self.flip_deg, self.pd_flip_deg) if angle is not None):
            raise ValueError("flip_deg and pd_flip_deg must be above 0 and at most 90")
        if self.pd_flip_deg and not self.flip_deg:
            raise ValueError("pd_flip_deg needs flip_deg")
        if not all(1 <= count <= MAX_PULSES for count in (self.n_pulses, self.n_ramp_pulses)):
            raise ValueError(f"n_pulses and n_ramp_pulses must be from 1 to {MAX_PULSES}")
        readout_ms = (self.n_pulses - 1) * (self.tr_ms or 0)
        if self.n_pulses != 1 and not (self.flip_deg and 0 < readout_ms <= self.saturation_ms):
            raise ValueError("n_pulses needs flip_deg and tr_ms, and the pulses must fit into saturation_ms")

    def signal(
        self,
        rate_per_s: Doubles | float,
        *,
        proton_density: bool = False,
        blood: bool = False,
        added_per_s: Doubles | float = 0.0,
    ) -> Doubles:
        """The signal for M = 1. Without a flip angle, one of 90 degrees is assumed.

        Parameters
        ----------
        rate_per_s
            The relaxation rate R1 = 1 / T1, of any shape.
        proton_density
            Give the signal of a proton-density frame.
        blood
            The tissue is blood, whose T2 is longer than the wall's.
        added_per_s
            The part of R1 that the bolus has added. It shortens T2 and T2* too.

        Returns
        -------
        numpy.ndarray
            From 0 to 1, in the shape of `rate_per_s`.
        """
        flip = math.radians((self.pd_flip_deg if proton_density else self.flip_deg) or MAX_FLIP_DEG)
        tr_s, n_pulses = (self.tr_ms or 0) / 1000, round(self.n_pulses)
        if self.balanced and not (proton_density and self.pd_spoiled):
            shares = np.minimum((np.arange(n_pulses) + 0.5) / min(self.n_ramp_pulses, n_pulses), 1)
            flips = flip * shares * (-1) ** np.arange(n_pulses)
            kept = np.exp(-tr_s * (1000 / (BLOOD_T2_MS if blood else WALL_T2_MS) + R2_TO_R1 * added_per_s))
            echo = np.sqrt(kept)
        else:
            flips, kept = np.full(n_pulses, flip), np.zeros(())
            echo = np.exp(-(self.te_ms or 0) / 1000 * R2_STAR_TO_R1 * added_per_s)

        delay_s = self.saturation_ms / 1000 - (n_pulses - 1) * tr_s
        along = np.ones_like(rate_per_s) if proton_density else 1 - np.exp(-delay_s * rate_per_s)
        across, unrecovered = np.zeros_like(along), np.exp(-tr_s * rate_per_s)
        for cos, sin in zip(np.cos(flips), np.sin(flips)):
            tipped = across * cos + along * sin
            across, along = kept * tipped, 1 + (along * cos - across * sin - 1) * unrecovered
        return np.asarray(np.abs(tipped) * echo)


class UnknownScaleError(ValueError):
    """A signal cannot be turned into a concentration. The message says why not."""


class Conversion:
    """Turns the signal of one tissue into the concentration of the agent.

    `baseline` is its signal before the bolus, and `proton_density` that in the proton-density frames, if there are
    any. Their ratio gives the baseline's R1, and so M. Raises `UnknownScaleError` if nothing gives it.
    """

    def __init__(
        self, sequence: SaturationRecovery, baseline: float, proton_density: float | None, *, blood: bool
    ) -> None:
        self.by_proton_density = bool(proton_density is not None and sequence.pd_flip_deg)
        if proton_density is not None and self.by_proton_density:
            densities = sequence.signal(_RATES_PER_S, proton_density=True, blood=blood)
            ratios = sequence.signal(_RATES_PER_S, blood=blood) / densities
            self.rate_per_s = float(np.interp(baseline, proton_density * ratios, _RATES_PER_S))
            magnetisation = proton_density / sequence.signal(self.rate_per_s, proton_density=True, blood=blood)
        elif sequence.baseline_t1_ms is not None:
            self.rate_per_s = 1000 / sequence.baseline_t1_ms[blood]
            magnetisation = baseline / sequence.signal(self.rate_per_s, blood=blood)
        elif proton_density is None:
            raise UnknownScaleError("there are no proton-density frames, and baseline_t1_ms is not known")
        else:
            raise UnknownScaleError("neither pd_flip_deg nor baseline_t1_ms is known")
        if not magnetisation > 0:
            raise UnknownScaleError(TOO_NOISY)
        signals = magnetisation * sequence.signal(_RATES_PER_S, blood=blood, added_per_s=_RATES_PER_S - self.rate_per_s)
        self._signals = signals[: signals.argmax() + 1]  # beyond its top, T2* takes more than T1 gives

    def concentration_mmol_l(self, signal: NDArray[Any], n_baseline: int) -> Doubles:
        """(R1 - R1 before the bolus) / r1 for a `signal` (frame, ...) whose first frames are its baseline.

        Values beyond the table are held at its ends.
        """
        rates_per_s = _RATES_PER_S[: len(self._signals)]
        before_per_s = np.interp(signal[:n_baseline].mean(axis=0), self._signals, rates_per_s)
        return np.asarray((np.interp(signal, self._signals, rates_per_s) - before_per_s) / RELAXIVITY_L_MMOL_S)

    def recovery(self, signal: float) -> float:
        """A signal as a share of the highest that any concentration gives."""
        return float(signal / self._signals[-1])


def check_time(name: str, time_ms: float, range_ms: tuple[float, float]) -> None:
    """Raise `ValueError`, which gives its `name`, for a time outside its range."""
    if not range_ms[0] <= time_ms <= range_ms[1]:
        raise ValueError(f"{name} is {time_ms:g}; it must be from {range_ms[0]:g} to {range_ms[1]:g}")


def check_baseline_t1(t1_ms: tuple[float, ...]) -> None:
    """Raise `ValueError` unless these are the T1 of a wall and of its blood."""
    if np.shape(t1_ms) != (2,):
        raise ValueError("baseline_t1_ms must be two times: the T1 of the wall, and that of the blood")
    for each_ms in t1_ms:
        check_time("baseline_t1_ms", each_ms, T1_RANGE_MS)
