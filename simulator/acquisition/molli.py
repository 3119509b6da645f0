"""Inversion recovery with a balanced readout: MOLLI, and STONE."""

import re
from collections.abc import Iterator
from typing import NamedTuple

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
from stillheart.simulator.phantom.physiology import Physiology

STONE = "stone"
SCHEMES = ("5(3)3", "3(3)3(3)5", "4(1)3(1)2", STONE)
FIRST_TI_MS, TI_STEP_MS = 100, 80
STONE_TI_MS, N_STONE_SLICES, STONE_REST_S = (135, 350), 5, 3.0
NO_INVERSION_MS = 30000  # the inversion time that is stated for a frame without one
APPARENT_T1_LIMITS_MS = (20.0, 6000.0)


class _Inversion(NamedTuple):
    """The times of the frames that follow one inversion, and the inversion time of the first."""

    first_ti_ms: int
    frames_s: list[float]

    @property
    def time_s(self) -> float:
        return self.frames_s[0] - self.first_ti_ms / 1000


def molli(
    patient: Patient,
    scheme: str = "5(3)3",
    post_contrast: bool = False,
    level: float = MID_VENTRICLE,
    ideal: bool = False,
) -> Protocol:
    """One short-axis slice, a share `level` of the way from apex to base.

    A `scheme` gives each inversion's frames and, in brackets, the beats of rest; or it is `stone`. With `ideal`,
    inversions are perfect and readouts leave the magnetisation alone.
    """
    if scheme not in SCHEMES:
        raise ValueError(f"The scheme is {scheme!r}; it must be one of {', '.join(SCHEMES)}")
    physiology, tissues = patient.physiology, patient.tissues
    relaxation = tissues.relaxation(patient.agent_at_start_mmol_l(post_contrast=post_contrast))
    train = balanced_readout(FLIP_DEG_BY_FIELD[tissues.field_t])
    delay_s, beats_s = diastolic_timing(physiology, train)
    inversions = list(_stone(beats_s, physiology) if scheme == STONE else _look_locker(beats_s, scheme))

    def play(inversion: _Inversion, spins: Spins) -> list[Doubles]:
        if inversion.first_ti_ms != NO_INVERSION_MS:
            spins.wait_until(inversion.time_s)
            spins.prepare(-1.0 if ideal else -tissues.inversion_efficiency)
        return [spins.read(train, time_s) / train.full_signal for time_s in inversion.frames_s]

    shots: list[Shot] = []
    spins = Spins(relaxation, ideal=ideal)
    for number, inversion in enumerate(inversions):
        for time_s, signal in zip(inversion.frames_s, play(inversion, spins)):
            user_int, ti_ms = (0, 0, 0, 0, inversion.first_ti_ms, number), round(1000 * (time_s - inversion.time_s), 1)
            shots.append(Shot(time_s, 1000 * delay_s, {"slice": 0, "set": len(shots)}, signal, user_int, ti_ms))

    mapped_ms = true_ms = 1000 / relaxation.r1_per_s
    if scheme != STONE:  # whose curve, with no readout before a frame, recovers with the true T1
        rested = np.concatenate([play(inversion, Spins(relaxation, ideal=ideal)) for inversion in inversions])
        ti_of_shots_ms = np.array([shot.ti_ms for shot in shots])
        mapped_ms = np.array([look_locker_t1_ms(ti_of_shots_ms, curve) for curve in rested.T])
    listed_ti_ms = [float(inversion.first_ti_ms) for inversion in inversions]
    return Protocol("molli", [plane_at(level)], shots, mapped_ms, true_ms, tissues.flow_ml_min_g, listed_ti_ms)


def look_locker_t1_ms(ti_ms: Doubles, signal: Doubles) -> float:
    """T1 = T1* (B / A - 1), from the least-squares fit of A - B exp(-TI / T1*) to a signed curve without noise."""

    def terms(apparent_ms: float) -> list[Doubles]:
        return [np.ones(len(ti_ms)), -np.exp(-ti_ms / apparent_ms)]

    apparent_ms, (a, b) = fitted_curve(signal, terms, APPARENT_T1_LIMITS_MS)
    return float(apparent_ms * (b / a - 1))


def _look_locker(beats_s: Iterator[float], scheme: str) -> Iterator[_Inversion]:
    """`beats_s` holds the time in each beat at which a frame can be taken."""
    for number, (n_frames, n_rests) in enumerate(re.findall(r"(\d)(?:\((\d)\))?", scheme)):
        yield _Inversion(FIRST_TI_MS + TI_STEP_MS * number, [next(beats_s) for _ in range(int(n_frames))])
        for _ in range(int(n_rests or 0)):
            next(beats_s)


def _stone(beats_s: Iterator[float], physiology: Physiology) -> Iterator[_Inversion]:
    """Five slices share each inversion, a beat each, in an order that turns. Ours is the only one that is kept."""
    yield _Inversion(NO_INVERSION_MS, [next(beats_s)])
    for ti_ms in STONE_TI_MS:
        for turn in range(N_STONE_SLICES):
            for _ in range(int(np.ceil(STONE_REST_S / physiology.subject.beat_s))):
                next(beats_s)
            slices_s = [next(beats_s) for _ in range(N_STONE_SLICES)]
            yield _Inversion(round(ti_ms + 1000 * (slices_s[turn] - slices_s[0])), [slices_s[turn]])
