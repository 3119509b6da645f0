"""Free-breathing late enhancement: an inversion and a single shot in every second beat."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import optimize

from stillheart.models.core.arrays import Complexes, Doubles, Shape
from stillheart.simulator.acquisition.bloch import Spins
from stillheart.simulator.acquisition.protocol import MID_VENTRICLE, Protocol, Shot, on_tick, plane_at
from stillheart.simulator.acquisition.single_shot import DIASTASIS, balanced_readout
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.phantom.patient import Patient

READOUT, REFERENCE = balanced_readout(45.0), balanced_readout(8.0)
NULL_LIMITS_MS = (100.0, 700.0)
MAX_SHOTS = 64
# The background phase at 1.5 T: a fixed part, a part that follows the diaphragm, and a drift that follows nothing.
FIXED_RAD, BREATH_RAD_MM, DRIFT_RAD_S = 1.5, 0.06, 0.08


def late_enhancement(
    patient: Patient,
    n_shots: int = 12,
    references: str | None = None,
    counter: str = "repetition",
    ti_offset_ms: float = 0.0,
    systolic_shots: Sequence[int] = (),
    level: float = MID_VENTRICLE,
) -> Protocol:
    """One short-axis slice after contrast, whose shots are counted along `repetition` or `average`.

    With `references`, the beat after each shot gives a frame of low flip angle, which has 1 in that counter: `set` or
    `contrast`. The inversion time is `ti_offset_ms` beyond the null of normal muscle. The `systolic_shots` are
    triggered falsely, so that they fall at the end of systole while stating the usual delay.
    """
    if counter not in ("repetition", "average") or references not in (None, "set", "contrast"):
        raise ValueError("Shots are counted along repetition or average, and references along set or contrast")
    if not 1 <= n_shots <= MAX_SHOTS or not set(systolic_shots) <= set(range(n_shots)):
        raise ValueError(f"There must be 1 to {MAX_SHOTS} shots, and the systolic ones must be among them")
    physiology, tissues = patient.physiology, patient.tissues
    relaxation = tissues.relaxation(patient.agent_at_start_mmol_l(post_contrast=True))
    beat_s = physiology.subject.beat_s

    def shoot(spins: Spins, time_s: float, ti_ms: float) -> Doubles:
        spins.wait_until(max(time_s - ti_ms / 1000, spins.time_s))
        spins.prepare(-tissues.inversion_efficiency)
        return spins.read(READOUT, time_s) / READOUT.full_signal

    def settled_muscle(ti_ms: float) -> float:
        """The signal of normal muscle in the third shot."""
        spins = Spins(relaxation)
        signals = [shoot(spins, 2 * n * beat_s, ti_ms) for n in range(3)]
        return float(signals[-1][Tissue.MYOCARDIUM])

    ti_ms = float(round(optimize.brentq(settled_muscle, *NULL_LIMITS_MS) + ti_offset_ms))
    delay_s = on_tick(DIASTASIS * beat_s)
    triggers_s = map(on_tick, physiology.triggers(delay_s + READOUT.after_s))
    spins, shots = Spins(relaxation), list[Shot]()

    def add(time_s: float, counters: dict[str, int], signal: Doubles, ti_ms: float | None) -> None:
        breath_rad = BREATH_RAD_MM * physiology.pose(time_s).diaphragm_mm
        phase = functools.partial(_background, tissues.field_t / 1.5, breath_rad, DRIFT_RAD_S * time_s)
        shots.append(Shot(time_s, 1000 * delay_s, counters, signal, ti_ms=ti_ms, phase=phase, number=len(shots)))

    for n in range(n_shots):
        time_s = next(triggers_s) + (on_tick(physiology.traits.systole_s(beat_s)) if n in systolic_shots else delay_s)
        add(time_s, {"slice": 0, counter: n}, shoot(spins, time_s, ti_ms), ti_ms)
        time_s = next(triggers_s) + delay_s
        if references:
            signal = spins.read(REFERENCE, time_s) / READOUT.full_signal
            add(time_s, {"slice": 0, counter: n, references: 1}, signal, None)
    t1_ms = 1000 / relaxation.r1_per_s
    return Protocol("average", [plane_at(level)], shots, t1_ms, t1_ms, tissues.flow_ml_min_g, [ti_ms])


def _background(strength: float, breath_rad: float, drift_rad: float, shape: Shape) -> Complexes:
    """exp(i phase) as (row, column). The breath's part is steepest where the heart meets the lung."""
    down, across = np.meshgrid(*(np.linspace(-1, 1, count) for count in shape), indexing="ij")
    beside_the_lung = np.exp(-((down - 0.2) ** 2 + (across - 0.3) ** 2) / 0.1)
    fixed_rad = FIXED_RAD * (across - down**2)
    phase_rad = fixed_rad + breath_rad * (0.5 + down + beside_the_lung) + drift_rad * (1 + 0.5 * across)
    return np.asarray(np.exp(1j * strength * phase_rad), np.complex64)
