"""The first pass of a bolus, by saturation recovery."""

import dataclasses
import itertools

import numpy as np

from stillheart.simulator.acquisition.bloch import PulseTrain, Spins
from stillheart.simulator.acquisition.protocol import MID_VENTRICLE, Protocol, Shot, on_tick, plane_at
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.phantom.patient import Patient

SATURATION_MS, ARTERIAL_SATURATION_MS = 110.0, 25.0
N_PROTON_DENSITY, PROTON_DENSITY_FLIP_DEG = 2, 5.0
SPOILED = PulseTrain(flip_deg=14.0, tr_ms=2.4, te_ms=1.0, n_to_centre=22, n_pulses=50)
BALANCED = PulseTrain(flip_deg=50.0, tr_ms=2.5, te_ms=1.25, n_to_centre=22, n_pulses=50, balanced=True)
N_SKIPPED_IF_DUAL = 12  # early pulses, so that the rest fit into the arterial saturation time
BASAL_LEVEL, APICAL_LEVEL = 0.7, 0.35  # of the way from the apex to the base
MAX_SLOT_S, BUSY_SHARE = 0.2, 0.9  # the time for one slice, and the share of a beat for all of them
MAX_FRAMES_A_SLICE = 2000


def perfusion(
    patient: Patient,
    n_slices: int = 3,
    n_beats: int = 60,
    flow_ml_min_g: float | None = None,
    dual: bool = False,
    bolus: bool = True,
    balanced: bool = False,
    proton_density: bool = True,
    level: float | None = None,
    ideal: bool = False,
    ischaemic: bool = True,
) -> Protocol:
    """Short-axis slices, base first, or a single one at a `level` from apex (0) to base (1).

    `flow_ml_min_g` is that of normal muscle, in place of the patient's own under stress. In a `dual` sequence, slice 0
    is an extra one for the arterial input, with a short saturation time. With `proton_density`, the first beats have
    no saturation, and the same readout at a low flip angle. With `ideal`, saturation is perfect, readouts leave the
    magnetisation alone and do not decay, and tissue has a Fermi response. Unless the scan is `ischaemic`, the
    defects have normal flow, as they do at rest.
    """
    if not (1 <= n_slices <= 5 and 1 <= n_beats <= MAX_FRAMES_A_SLICE):
        raise ValueError(
            f"A first pass has 1 to 5 slices and 1 to {MAX_FRAMES_A_SLICE} beats, not {n_slices} and {n_beats}"
        )
    if flow_ml_min_g is not None and not 0 < flow_ml_min_g <= 6:
        raise ValueError(f"The flow is {flow_ml_min_g:g} mL/min/g; it must be above 0 and at most 6")
    physiology, tissues = patient.physiology, patient.tissues
    flows = tissues.flow_ml_min_g if flow_ml_min_g is None else tissues.flows_with(flow_ml_min_g)
    if not ischaemic:
        flows = flows.copy()
        flows[[Tissue.TRANSMURAL_DEFECT, Tissue.SUBENDOCARDIAL_DEFECT]] = flows[Tissue.MYOCARDIUM]
    levels, saturation_ms = _levels(n_slices, level), [SATURATION_MS] * n_slices
    train = BALANCED if balanced else SPOILED
    if dual:
        levels, saturation_ms = [BASAL_LEVEL, *levels], [ARTERIAL_SATURATION_MS, *saturation_ms]
        train = dataclasses.replace(
            train, n_to_centre=train.n_to_centre - N_SKIPPED_IF_DUAL, n_pulses=train.n_pulses - N_SKIPPED_IF_DUAL
        )
    n_proton_density = N_PROTON_DENSITY if proton_density else 0

    slot_s = min(MAX_SLOT_S, BUSY_SHARE * physiology.subject.beat_s / len(levels))
    delays_s = np.array([on_tick((n + 0.6) * slot_s) for n in range(len(levels))])
    triggers_s = itertools.islice(physiology.triggers(max(len(levels) * slot_s, MAX_SLOT_S)), n_beats)
    frames_s = np.array([on_tick(trigger_s) + delays_s for trigger_s in triggers_s])  # (beat, slice)
    pulses_s = frames_s - np.array(saturation_ms) / 1000
    saturations_s = np.sort(pulses_s[n_proton_density:], axis=None)

    before_mmol_l = patient.agent_at_start_mmol_l()
    agent_mmol_l = before_mmol_l + bolus * patient.agent.first_pass_mmol_l(frames_s, tissues, flows, ideal=ideal)
    baseline = tissues.relaxation(before_mmol_l)
    slices, shots = [Spins(baseline, ideal=ideal) for _ in levels], []
    for (beat, n), time_s in np.ndenumerate(frames_s):
        spins, saturated = slices[n], beat >= n_proton_density
        spins.relaxation = tissues.relaxation(agent_mmol_l[beat, n])
        if saturated:  # by its own pulse, and by those of the other slices since its last readout
            for pulse_s in saturations_s[(spins.time_s < saturations_s) & (saturations_s <= pulses_s[beat, n])]:
                spins.wait_until(pulse_s)
                spins.prepare(0.0 if ideal else tissues.saturation_residual)
        played = train if saturated else dataclasses.replace(train, flip_deg=PROTON_DENSITY_FLIP_DEG)
        signal, counters = spins.read(played, time_s) / train.full_signal, {"slice": n, "repetition": beat}
        shots.append(Shot(float(time_s), float(1000 * delays_s[n]), counters, signal, arterial=dual and n == 0))

    t1_ms = 1000 / baseline.r1_per_s
    return Protocol(
        "perfusion",
        [plane_at(share) for share in levels],
        shots,
        t1_ms,
        t1_ms,
        flows,
        [SATURATION_MS],
        n_proton_density,
        stated=_stated(train, dual=dual, proton_density=proton_density, ideal=ideal),
    )


def _levels(n_slices: int, level: float | None) -> list[float]:
    if n_slices == 1:
        return [MID_VENTRICLE if level is None else level]
    if level is not None:
        raise ValueError(f"A level places a single slice, but there are {n_slices}")
    return list(np.linspace(BASAL_LEVEL, APICAL_LEVEL, n_slices))


def _stated(train: PulseTrain, *, dual: bool, proton_density: bool, ideal: bool) -> dict[str, float]:
    """What a site would have its sequence write into the header. The flaws of its pulses are not among it."""
    stated = {"saturation_ms": SATURATION_MS, "flip_deg": train.flip_deg, "n_pulses": 1}
    if not ideal:
        stated |= {"tr_ms": train.tr_ms, "n_pulses": train.n_to_centre, "te_ms": train.te_ms}
    if train.balanced:
        stated["balanced"] = 1
    if proton_density:
        stated["pd_flip_deg"] = PROTON_DENSITY_FLIP_DEG
    if dual:
        stated["arterial_saturation_ms"] = ARTERIAL_SATURATION_MS
    return stated
