"""Two scans of one patient of the cohort, for ECV or the flow reserve."""

from typing import Any, NamedTuple

from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.cohort import draw
from stillheart.simulator.phantom.tissues import REST_FLOW_ML_MIN_G
from stillheart.simulator.seeds import Stream, generator

BETWEEN_S = 900.0
PULSE_CHANGE_BPM = (-6, 6)  # from before contrast to after it
REST_BPM, STRESS_RISE_BPM = (52, 80), (12, 30)


class Pair(NamedTuple):
    """Two scans of one exam, a quarter of an hour apart. Each has its own breaths, beats and noise."""

    earlier: Scanner
    later: Scanner


def ecv_pair(seed: int, apart_mm: float = 9.0, **overrides: Any) -> Pair:
    """A native MOLLI and one after contrast, in breath-holds whose diaphragms lie `apart_mm` from each other.

    The heart follows in three dimensions, so the second slice also cuts it elsewhere. `overrides` are those of `draw`.
    """
    both = {"individual": True, "breath_mm": 0.0} | overrides
    native = draw("molli", seed, None, **{"post_contrast": False, "scheme": "5(3)3", "start_s": 0.0} | both)
    rate_bpm = native.physiology.subject.heart_rate_bpm + generator(seed, Stream.PAIR).uniform(*PULSE_CHANGE_BPM)
    later = {"heart_rate_bpm": rate_bpm, "step_s": 0.0, "step_mm": apart_mm, "start_s": BETWEEN_S, "repeat": 1}
    return Pair(native, draw("molli", seed, None, **{"post_contrast": True} | later | both))


def reserve_pair(seed: int, *, stress_first: bool = True, responds: bool = True, **overrides: Any) -> Pair:
    """First passes under stress and at rest. The later starts with the contrast that the earlier has left.

    The defects show only under stress. In a patient who does not respond, the drug changes neither flow nor pulse.
    `overrides` are those of `draw`.
    """
    random = generator(seed, Stream.PAIR)
    rest_bpm = random.uniform(*REST_BPM)
    rest = {"heart_rate_bpm": rest_bpm, "flow_ml_min_g": random.uniform(*REST_FLOW_ML_MIN_G), "ischaemic": False}
    stress = (
        {"heart_rate_bpm": rest_bpm + random.uniform(*STRESS_RISE_BPM), "flow_ml_min_g": None} if responds else rest
    )
    first, second = (stress, rest) if stress_first else (rest, stress)
    both = {"individual": True} | overrides
    return Pair(
        draw("perfusion", seed, None, **{"start_s": 0.0, **first, **both}),
        draw("perfusion", seed, None, **{"start_s": BETWEEN_S, "repeat": 1, "earlier_dose": True, **second, **both}),
    )
