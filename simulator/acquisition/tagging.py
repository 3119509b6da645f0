"""Tagged cines. They are taken in a steady state that makes all tissue alike, and their tags fade with T1."""

from collections.abc import Callable

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.simulator import anatomy
from stillheart.simulator.acquisition.protocol import Protocol, Shot, on_tick
from stillheart.simulator.phantom import thorax
from stillheart.simulator.phantom.patient import Patient
from stillheart.simulator.phantom.thorax import Section
from stillheart.simulator.phantom.tissues import BLOOD

TAG_PATTERNS = ("comb", "spamm", "grid", "diagonal")
N_PHASES, LINES_A_BEAT = 20, 8
COMB_HEIGHTS_MM, COMB_WIDTH_MM, SPAMM_PERIOD_MM = (27.0, 43.0, 59.0, 75.0), 1.8, 8.0
SPAMM_HEIGHTS_MM = (24.0, 32.0, 40.0, 48.0, 56.0, 64.0, 72.0, 80.0)  # those that cut the whole ring of the wall
BLOOD_WASHOUT_MS = 60.0
STEADY_SIGNAL = 0.5  # of every tissue, as a share of its relaxed signal


def tagging(patient: Patient, pattern: str = "comb") -> Protocol:
    """Segmented cines of the horizontal (slice 0) and vertical (slice 1) long axis, tagged across it at the R wave."""
    if pattern not in TAG_PATTERNS:
        raise ValueError(f"The tag pattern is {pattern!r}; it must be one of {', '.join(TAG_PATTERNS)}")
    physiology, tissues = patient.physiology, patient.tissues
    beat_s = on_tick(physiology.subject.beat_s)
    t1_ms = 1000 / tissues.relaxation(patient.agent_at_start_mmol_l()).r1_per_s
    fading_ms = t1_ms.copy()
    fading_ms[BLOOD] = BLOOD_WASHOUT_MS

    def tags_after(delay_ms: float, view: int) -> Callable[[Section], Doubles]:
        def tags(section: Section) -> Doubles:
            in_heart_mm = (section.material_mm - anatomy.APEX_MM) @ anatomy.HEART_AXES.T
            depth = _saturation(pattern, in_heart_mm[..., 2], in_heart_mm[..., view])
            return np.asarray(1 - depth * np.exp(-delay_ms / fading_ms)[section.tissue])

        return tags

    shots = []
    for view in range(2):
        for phase in range(N_PHASES):
            delay_s = on_tick((phase + 0.5) * 0.9 * beat_s / N_PHASES)
            time_s, trigger_ms = on_tick(physiology.beats_s[0]) + delay_s, 1000 * delay_s
            counters, signal = {"slice": view, "phase": phase}, np.full(len(fading_ms), STEADY_SIGNAL)
            shots.append(Shot(time_s, trigger_ms, counters, signal, tags=tags_after(trigger_ms, view)))
    heights_mm = COMB_HEIGHTS_MM if pattern == "comb" else SPAMM_HEIGHTS_MM
    return Protocol(
        "tagging",
        thorax.long_axes(),
        shots,
        t1_ms,
        t1_ms,
        tissues.flow_ml_min_g,
        beat_s=beat_s,
        tag_heights_mm=heights_mm,
    )


def _saturation(pattern: str, height_mm: Doubles, offset_mm: Doubles) -> Doubles:
    """The share of the magnetisation that tagging removes, at a height along the long axis and an offset from it."""
    if pattern == "comb":
        return np.asarray(sum(np.exp(-0.5 * ((height_mm - at_mm) / COMB_WIDTH_MM) ** 2) for at_mm in COMB_HEIGHTS_MM))
    across_mm = {
        "spamm": [height_mm],
        "grid": [height_mm, offset_mm],
        "diagonal": [(height_mm + offset_mm) / np.sqrt(2), (height_mm - offset_mm) / np.sqrt(2)],
    }[pattern]
    return np.asarray(1 - np.prod(np.sin(np.pi / SPAMM_PERIOD_MM * np.array(across_mm)) ** 2, axis=0))
