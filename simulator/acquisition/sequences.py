"""Pulse sequences: which frames are taken when, and how bright each tissue is in them.

A frame is taken at one instant, that of its centre line, and its readout does not disturb the magnetisation.
Inversions are perfect, so a correct fit returns the true T1.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stillheart.gadgets.mrd.timing import TICK_MS
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles
from stillheart.simulator import anatomy
from stillheart.simulator.phantom import thorax, tissues
from stillheart.simulator.phantom.physiology import Physiology
from stillheart.simulator.phantom.thorax import Section

MOLLI_SCHEMES = ("5(3)3", "3(3)3(3)5", "4(1)3(1)2")
FIRST_TI_MS, TI_STEP_MS = 100, 80
DIASTASIS = 0.72  # of the mean beat
SATURATION_MS, ARTERIAL_SATURATION_MS, N_PROTON_DENSITY = 110.0, 25.0, 2
FLIP_DEG, PROTON_DENSITY_FLIP_DEG = 17.0, 5.0
MAX_FRAMES_A_SLICE = 2000
TAG_PATTERNS = ("comb", "spamm", "grid", "diagonal")
N_PHASES, LINES_A_BEAT = 20, 8
COMB_HEIGHTS_MM, COMB_WIDTH_MM, SPAMM_PERIOD_MM = (27.0, 43.0, 59.0, 75.0), 1.8, 8.0
SPAMM_HEIGHTS_MM = (24.0, 32.0, 40.0, 48.0, 56.0, 64.0, 72.0, 80.0)  # those that cut the whole ring of the wall
BLOOD_WASHOUT_MS = 60.0


@dataclass(frozen=True)
class Shot:
    """One frame. `signal` is the magnetisation of each tissue, and `tags` multiplies it point by point.

    An `arterial` frame has a low resolution.
    """

    time_s: float
    trigger_ms: float
    counters: dict[str, int]
    signal: Doubles
    user_int: tuple[int, ...] = ()
    ti_ms: float | None = None
    tags: Callable[[Section], Doubles] | None = None
    arterial: bool = False


@dataclass(frozen=True)
class Protocol:
    """A scan. In a segmented one, each frame's lines are spread over beats that are `beat_s` apart.

    `stated` goes into the header as user parameters.
    """

    name: str
    planes: list[SlicePlane]
    shots: list[Shot]
    listed_ti_ms: list[float] = field(default_factory=list)
    t1_ms: Doubles = field(default_factory=lambda: tissues.NATIVE_T1_MS)
    n_proton_density: int = 0
    beat_s: float | None = None
    tag_heights_mm: tuple[float, ...] = ()
    flow_ml_min_g: Doubles = field(default_factory=lambda: tissues.FLOW_ML_MIN_G)
    stated: dict[str, float] = field(default_factory=dict)


def _on_tick(time_s: float) -> float:
    return round(1000 * time_s / TICK_MS) * TICK_MS / 1000


def molli(physiology: Physiology, scheme: str = "5(3)3", post_contrast: bool = False) -> Protocol:
    """One mid-ventricular slice. A `scheme` gives each inversion's frames and, in brackets, the beats of rest."""
    if scheme not in MOLLI_SCHEMES:
        raise ValueError(f"The scheme is {scheme!r}; it must be one of {', '.join(MOLLI_SCHEMES)}")
    t1_ms = tissues.POST_CONTRAST_T1_MS if post_contrast else tissues.NATIVE_T1_MS
    delay_s = _on_tick(DIASTASIS * 60 / physiology.subject.heart_rate_bpm)
    readouts_s = (_on_tick(trigger_s) + delay_s for trigger_s in physiology.triggers_s)
    shots: list[Shot] = []
    first_ti_ms = []
    inverted_s, after_inversion = 0.0, np.ones(len(t1_ms))

    def magnetisation(time_s: float) -> Doubles:
        return np.asarray(1 + (after_inversion - 1) * np.exp(-1000 * (time_s - inverted_s) / t1_ms))

    for inversion, (n_frames, n_rests) in enumerate(re.findall(r"(\d)(?:\((\d)\))?", scheme)):
        first_ti_ms.append(FIRST_TI_MS + TI_STEP_MS * inversion)
        for n in range(int(n_frames)):
            time_s = next(readouts_s)
            if n == 0:
                pulse_s = time_s - first_ti_ms[-1] / 1000
                inverted_s, after_inversion = pulse_s, -magnetisation(pulse_s)
            user_int, ti_ms = (0, 0, 0, 0, first_ti_ms[-1], inversion), round(1000 * (time_s - inverted_s), 1)
            shots.append(
                Shot(time_s, 1000 * delay_s, {"slice": 0, "set": len(shots)}, magnetisation(time_s), user_int, ti_ms)
            )
        for _ in range(int(n_rests or 0)):
            next(readouts_s)
    return Protocol("molli", [thorax.short_axis(0.55)], shots, list(map(float, first_ti_ms)), t1_ms)


def perfusion(
    physiology: Physiology,
    n_slices: int = 3,
    n_beats: int = 60,
    flow_ml_min_g: float = tissues.FLOW_ML_MIN_G[anatomy.Tissue.MYOCARDIUM],
    dual: bool = False,
    bolus: bool = True,
) -> Protocol:
    """A saturation-recovery first pass, base first. The first beats have no saturation and show proton density.

    `flow_ml_min_g` is that of normal muscle; the defects keep their share of it. In a `dual` sequence, slice 0 is an
    extra one for the arterial input, with a short saturation time.
    """
    if not (1 <= n_slices <= 5 and 1 <= n_beats <= MAX_FRAMES_A_SLICE):
        raise ValueError(
            f"A first pass has 1 to 5 slices and 1 to {MAX_FRAMES_A_SLICE} beats, not {n_slices} and {n_beats}"
        )
    if not 0 < flow_ml_min_g <= 6:
        raise ValueError(f"The flow is {flow_ml_min_g:g} mL/min/g; it must be above 0 and at most 6")
    flows = tissues.FLOW_ML_MIN_G.copy()
    flows[anatomy.Tissue.PAPILLARY :] *= flow_ml_min_g / flows[anatomy.Tissue.MYOCARDIUM]
    shares = [0.7] * dual + (np.linspace(0.7, 0.35, n_slices).tolist() if n_slices > 1 else [0.55])
    slot_s = min(0.2, 0.9 * 60 / physiology.subject.heart_rate_bpm / len(shares))
    shots = []
    for beat, trigger_s in enumerate(physiology.triggers_s[:n_beats]):
        for n in range(len(shares)):
            delay_s, arterial = _on_tick((n + 0.6) * slot_s), dual and n == 0
            time_s = _on_tick(trigger_s) + delay_s
            agent_mmol_l = bolus * tissues.concentration_mmol_l(time_s, flows)
            rate_per_s = 1000 / tissues.NATIVE_T1_MS + tissues.RELAXIVITY_L_MMOL_S * agent_mmol_l
            signal = 1 - np.exp(-(ARTERIAL_SATURATION_MS if arterial else SATURATION_MS) / 1000 * rate_per_s)
            if beat < N_PROTON_DENSITY:
                signal[:] = np.sin(np.radians(PROTON_DENSITY_FLIP_DEG)) / np.sin(np.radians(FLIP_DEG))
            shots.append(Shot(time_s, 1000 * delay_s, {"slice": n, "repetition": beat}, signal, arterial=arterial))
    stated = {"saturation_ms": SATURATION_MS, "flip_deg": FLIP_DEG, "pd_flip_deg": PROTON_DENSITY_FLIP_DEG}
    return Protocol(
        "perfusion",
        [thorax.short_axis(share) for share in shares],
        shots,
        [SATURATION_MS],
        n_proton_density=N_PROTON_DENSITY,
        flow_ml_min_g=flows,
        stated=stated | ({"arterial_saturation_ms": ARTERIAL_SATURATION_MS} if dual else {}),
    )


def tagging(physiology: Physiology, pattern: str = "comb") -> Protocol:
    """Segmented cines of the horizontal (slice 0) and vertical (slice 1) long axis, tagged across it at the R wave."""
    if pattern not in TAG_PATTERNS:
        raise ValueError(f"The tag pattern is {pattern!r}; it must be one of {', '.join(TAG_PATTERNS)}")
    beat_s = _on_tick(60 / physiology.subject.heart_rate_bpm)
    fading_ms = tissues.NATIVE_T1_MS.copy()
    fading_ms[tissues.BLOOD] = BLOOD_WASHOUT_MS

    def tags_after(delay_ms: float, view: int) -> Callable[[Section], Doubles]:
        def tags(section: Section) -> Doubles:
            in_heart_mm = (section.material_mm - anatomy.APEX_MM) @ anatomy.HEART_AXES.T
            depth = _saturation(pattern, in_heart_mm[..., 2], in_heart_mm[..., view])
            return np.asarray(1 - depth * np.exp(-delay_ms / fading_ms)[section.tissue])

        return tags

    shots = []
    for view in range(2):
        for phase in range(N_PHASES):
            delay_s = _on_tick((phase + 0.5) * 0.9 * beat_s / N_PHASES)
            time_s, signal = _on_tick(physiology.beats_s[0]) + delay_s, np.full(len(fading_ms), 0.5)
            shots.append(
                Shot(
                    time_s,
                    1000 * delay_s,
                    {"slice": view, "phase": phase},
                    signal,
                    tags=tags_after(1000 * delay_s, view),
                )
            )
    heights_mm = COMB_HEIGHTS_MM if pattern == "comb" else SPAMM_HEIGHTS_MM
    return Protocol("tagging", thorax.long_axes(), shots, beat_s=beat_s, tag_heights_mm=heights_mm)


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
