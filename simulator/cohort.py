"""Ordinary patients and protocols, drawn from a seed, and the things that go wrong with them."""

import math
from typing import Any

import numpy as np

from stillheart.simulator.acquisition.molli import STONE
from stillheart.simulator.acquisition.protocol import Shot
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.phantom.tissues import REST_FLOW_ML_MIN_G
from stillheart.simulator.seeds import Stream, generator

DISTURBANCES = (
    "ectopic",
    "fibrillation",
    "cough",
    "lost_hold",
    "step",
    "deep_breaths",
    "spike",
    "noise",
    "earlier_dose",
    "slip",
    "bolus_breath",
)
BAD_FRAMES = ("ectopic", "cough", "spike", "noise")  # those that spoil one or two frames

HEART_RATE_BPM, BREATH_MM, LEVEL, NOISE = (45, 110), (6, 18), (0.45, 0.75), (0.003, 0.009)
STEP_MM, DEEP_BREATH_MM = (20, 30), (30, 40)
NATIVE_SCHEMES = ("5(3)3", "5(3)3", "3(3)3(3)5", STONE)
POST_CONTRAST_SCHEMES = ("4(1)3(1)2", "4(1)3(1)2", "5(3)3", "3(3)3(3)5")
FIRST_PASS_S = 50.0
BOLUS_S = 20.0  # from the bolus's arrival in the right ventricle, the part of a first pass that decides the flow

Options = dict[str, Any]  # those of `simulate_from`


def draw(sequence: str, seed: int, disturbance: str | None = None, **overrides: Any) -> Scanner:
    """One slice of `molli`, `t2`, `sasha` or `perfusion`, of a patient and a protocol that the seed alone decides.

    Parameters
    ----------
    disturbance
        One of `DISTURBANCES`. Without it, the result is the clean twin: the same tissues, protocol and noise.
        `ectopic`, `cough`, `spike` and `noise` spoil one or two frames, in a first pass during the bolus.
    overrides
        Fields of `Subject` or `Sampling`, `field_t`, or options of the sequence, in place of the drawn ones.

    Raises
    ------
    ValueError
        If the sequence or the disturbance is not known.
    """
    if sequence not in ("molli", "t2", "sasha", "perfusion"):
        raise ValueError(f"The cohort has molli, t2, sasha and perfusion scans, not {sequence!r}")
    if disturbance not in (None, *DISTURBANCES):
        raise ValueError(f"The disturbance is {disturbance!r}; it must be one of {', '.join(DISTURBANCES)}")
    options = _ordinary(sequence, generator(seed, Stream.COHORT), overrides)
    clean = simulate_from(sequence, seed, **options)
    if disturbance is None:
        return clean
    random = generator(seed, Stream.DISTURBANCE, DISTURBANCES.index(disturbance))
    return simulate_from(sequence, seed, **(options | _disturbed(disturbance, clean, random) | overrides))


def _ordinary(sequence: str, random: np.random.Generator, overrides: Options) -> Options:
    """What depends on another option, as the scheme does on contrast, follows that option's override."""
    options: Options = {
        "heart_rate_bpm": random.uniform(*HEART_RATE_BPM),
        "breath_mm": random.uniform(*BREATH_MM),
        "lesions": bool(random.random() < 0.6),
        "field_t": float(random.choice([1.5, 3.0])),
        "level": random.uniform(*LEVEL),
        "noise": random.uniform(*NOISE),
    }
    holds_breath = random.random() < 0.4
    if sequence == "molli":
        options["post_contrast"] = overrides.get("post_contrast", bool(random.random() < 0.35))
        schemes = POST_CONTRAST_SCHEMES if options["post_contrast"] else NATIVE_SCHEMES
        options["scheme"] = overrides.get("scheme", str(random.choice(schemes)))
        holds_breath &= options["scheme"] != STONE  # which takes over a minute
    elif sequence == "perfusion":
        at_rest, rest_flow_ml_min_g = random.random() < 0.4, random.uniform(*REST_FLOW_ML_MIN_G)
        options |= {
            "n_slices": 1,
            "n_beats": math.ceil(FIRST_PASS_S / 60 * (options | overrides)["heart_rate_bpm"]),
            "flow_ml_min_g": rest_flow_ml_min_g if at_rest else None,
            "balanced": bool(random.random() < 0.4),
        }
    if holds_breath:
        options["breath_mm"] = 0.0
    return options | overrides


def _disturbed(disturbance: str, clean: Scanner, random: np.random.Generator) -> Options:
    shots, frames = clean.protocol.shots, _frames_that_matter(clean)
    one_or_two = sorted(int(n) for n in random.choice(frames, random.integers(1, 3), replace=False))
    first = shots[int(random.choice(frames))]
    match disturbance:
        case "ectopic":  # a second one would move with the pause after the first, and might miss every frame
            return {"ectopic_s": (_beat_that_spoils(first, clean),)}
        case "fibrillation" | "earlier_dose":
            return {disturbance: True}
        case "cough":
            return {"cough_s": tuple(shots[n].time_s + random.uniform(-0.1, 0.1) for n in one_or_two)}
        case "slip":
            return {"slip_s": (first.time_s,)}
        case "bolus_breath":
            return {"hold_lost_s": clean.patient.agent.right_arrival_s}
        case "lost_hold":
            return {"hold_lost_s": shots[int(random.choice(frames[len(frames) // 3 : -2] or frames[:1]))].time_s}
        case "step":
            return {"step_s": _pause_s(clean, frames, random), "step_mm": random.uniform(*STEP_MM)}
        case "deep_breaths":
            return {"breath_mm": random.uniform(*DEEP_BREATH_MM)}
    return {f"{disturbance}_frames": tuple(one_or_two)}


def _frames_that_matter(scanner: Scanner) -> list[int]:
    """Every frame of a T1 map; of a first pass, the myocardial ones while the bolus passes, if there are enough."""
    shots, arrival_s = scanner.protocol.shots, scanner.patient.agent.right_arrival_s
    during_bolus = [n for n, shot in enumerate(shots) if not shot.arterial and 0 < shot.time_s - arrival_s < BOLUS_S]
    return during_bolus if scanner.protocol.name == "perfusion" and len(during_bolus) > 4 else list(range(len(shots)))


def _beat_that_spoils(shot: Shot, scanner: Scanner) -> float:
    """A time in the beat which, cut short, puts this frame in systole.

    A T1 frame waits for diastole, and the early beat overtakes it. A perfusion frame is triggered by the early beat.
    """
    trigger_s, beat_s = shot.time_s - shot.trigger_ms / 1000, scanner.physiology.subject.beat_s
    return trigger_s + beat_s / 2 * (-1 if scanner.protocol.name == "perfusion" else 1)


def _pause_s(scanner: Scanner, frames: list[int], random: np.random.Generator) -> float:
    """A time between two inversions, or between any two frames if there are none."""
    shots = scanner.protocol.shots
    n = random.choice([n for n in frames[1:] if shots[n].ti_ms is None or shots[n].user_int != shots[n - 1].user_int])
    return float(shots[n - 1].time_s + shots[n].time_s) / 2
