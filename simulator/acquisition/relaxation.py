"""Single shots after a T2 preparation or a saturation, with the balanced readout of MOLLI.

Neither follows the curve that is fitted to it. The magnetisation recovers during the readout and not fully between
two frames, and the pulses are imperfect.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.acquisition.bloch import Spins
from stillheart.simulator.acquisition.protocol import MID_VENTRICLE, Protocol, Shot, plane_at
from stillheart.simulator.acquisition.single_shot import (
    FLIP_DEG_BY_FIELD,
    balanced_readout,
    diastolic_timing,
    fitted_curve,
)
from stillheart.simulator.phantom.patient import Patient

T2_PREPARATIONS_MS, T2_REST_BEATS = (0.0, 25.0, 55.0), 3
TIPPED_BACK = 0.98  # the share of the magnetisation that the pulses of a T2 preparation return
SPOILER_S = 0.005  # from the end of a preparation to the first pulse of the readout
ENDLESS_MS = 10_000.0  # the time that is stated for a saturated T2 frame, and for SASHA's unprepared one
N_SATURATED, SHORTEST_TS_MS, AFTER_TRIGGER_MS = 9, 120.0, 20.0
SASHA_FLIP_DEG = {1.5: 70.0, 3.0: 45.0}
T2_LIMITS_MS, T1_LIMITS_MS = (5.0, 1000.0), (30.0, 6000.0)  # of the fits


def t2(patient: Patient, saturated: bool = False, level: float = MID_VENTRICLE, ideal: bool = False) -> Protocol:
    """Three frames with three beats of rest between them and, if asked for, a `saturated` one in the next beat.

    With `ideal`, pulses are perfect, readouts leave the magnetisation alone, and it recovers fully between frames.
    """
    tissues = patient.tissues
    relaxation = tissues.relaxation(patient.agent_at_start_mmol_l())
    train = balanced_readout(FLIP_DEG_BY_FIELD[tissues.field_t])
    delay_s, beats_s = diastolic_timing(patient.physiology, train)
    times_ms = [*T2_PREPARATIONS_MS, ENDLESS_MS] if saturated else list(T2_PREPARATIONS_MS)
    spins, shots = Spins(relaxation, ideal=ideal), list[Shot]()
    for te_ms in times_ms:
        if 0 < te_ms < ENDLESS_MS:
            for _ in range(T2_REST_BEATS):
                next(beats_s)
        time_s = next(beats_s)
        ready_s = time_s if ideal else time_s - train.before_s - SPOILER_S
        spins = Spins(relaxation, ideal=True) if ideal else spins
        if te_ms == ENDLESS_MS:
            spins.wait_until(ready_s)
            spins.prepare(0.0 if ideal else tissues.saturation_residual)
        elif te_ms:
            spins.wait_until(ready_s - te_ms / 1000)
            spins.prepare((1.0 if ideal else TIPPED_BACK) * np.exp(-te_ms / 1000 * relaxation.r2_per_s))
            spins.time_s = ready_s  # nothing recovers along the field while the magnetisation is tipped
        shots.append(_shot(len(shots), time_s, delay_s, spins.read(train, time_s) / train.full_signal, te_ms))

    def terms(t2_ms: float) -> list[Doubles]:
        decay = np.exp(-np.array(times_ms) / t2_ms)
        return [decay, np.ones(len(times_ms))] if saturated else [decay]

    t1_ms = 1000 / relaxation.r1_per_s
    protocol = Protocol("t2", [plane_at(level)], shots, t1_ms, t1_ms, tissues.flow_ml_min_g)
    stated = {f"T2PrepDuration_{n}": te_ms for n, te_ms in enumerate(times_ms)}
    true_t2_ms = 1000 / relaxation.r2_per_s
    return dataclasses.replace(
        protocol, stated=stated, t2_ms=_mapped_ms(shots, terms, T2_LIMITS_MS), true_t2_ms=true_t2_ms
    )


def sasha(patient: Patient, post_contrast: bool = False, level: float = MID_VENTRICLE, ideal: bool = False) -> Protocol:
    """An unprepared frame, and nine in the next beats whose saturation times span the time before the readout.

    With `ideal`, saturations are perfect and readouts leave the magnetisation alone.
    """
    tissues = patient.tissues
    relaxation = tissues.relaxation(patient.agent_at_start_mmol_l(post_contrast=post_contrast))
    train = balanced_readout(SASHA_FLIP_DEG[tissues.field_t])
    delay_s, beats_s = diastolic_timing(patient.physiology, train)
    saturated_ms = np.linspace(SHORTEST_TS_MS, 1000 * delay_s - AFTER_TRIGGER_MS, N_SATURATED).round()
    times_ms = [ENDLESS_MS, *saturated_ms.tolist()]
    spins, shots = Spins(relaxation, ideal=ideal), list[Shot]()
    for ts_ms, time_s in zip(times_ms, beats_s):
        if ts_ms < ENDLESS_MS:
            spins.wait_until(time_s - ts_ms / 1000)
            spins.prepare(0.0 if ideal else tissues.saturation_residual)
        shots.append(_shot(len(shots), time_s, delay_s, spins.read(train, time_s) / train.full_signal, ts_ms))

    def terms(t1_ms: float) -> list[Doubles]:
        return [np.ones(len(times_ms)), np.append(0, np.exp(-saturated_ms / t1_ms))]

    mapped_ms, true_ms = _mapped_ms(shots, terms, T1_LIMITS_MS), 1000 / relaxation.r1_per_s
    listed_s = [ts_ms / 1000 for ts_ms in times_ms]  # as Gadgetron's SASHA chain expects them
    return Protocol("sasha", [plane_at(level)], shots, mapped_ms, true_ms, tissues.flow_ml_min_g, listed_s)


def _shot(number: int, time_s: float, delay_s: float, signal: Doubles, prepared_ms: float) -> Shot:
    return Shot(time_s, 1000 * delay_s, {"slice": 0, "set": number}, signal, prepared_ms=prepared_ms)


def _mapped_ms(
    shots: Sequence[Shot], terms: Callable[[float], list[Doubles]], bounds_ms: tuple[float, float]
) -> Doubles:
    """By tissue, the time constant whose `terms` add up best to the signal without noise."""
    curves = np.transpose([shot.signal for shot in shots])
    return np.array([fitted_curve(curve, terms, bounds_ms)[0] for curve in curves])
