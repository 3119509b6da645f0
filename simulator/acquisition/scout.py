"""The free-breathing scout, from which the heart's travel with the breath is learned."""

import itertools

from stillheart.simulator.acquisition.bloch import Spins
from stillheart.simulator.acquisition.protocol import Protocol, Shot
from stillheart.simulator.acquisition.single_shot import (
    FLIP_DEG_BY_FIELD,
    balanced_readout,
    diastolic_timing,
)
from stillheart.simulator.phantom.patient import Patient
from stillheart.simulator.phantom.thorax import long_axes

MAX_BEATS = 2000


def scout(patient: Patient, n_beats: int = 40) -> Protocol:
    """One balanced frame a beat in diastole: the horizontal (slice 0) and the vertical (slice 1) long axis in turn."""
    if n_beats % 2 or not 2 <= n_beats <= MAX_BEATS:
        raise ValueError(f"A scout has an even number of beats from 2 to {MAX_BEATS}, not {n_beats}")
    tissues = patient.tissues
    relaxation = tissues.relaxation(patient.agent_at_start_mmol_l())
    train = balanced_readout(FLIP_DEG_BY_FIELD[tissues.field_t])
    delay_s, beats_s = diastolic_timing(patient.physiology, train)
    views, shots = [Spins(relaxation) for _ in range(2)], []
    for beat, time_s in enumerate(itertools.islice(beats_s, n_beats)):
        repetition, view = divmod(beat, 2)
        signal = views[view].read(train, time_s) / train.full_signal
        shots.append(Shot(time_s, 1000 * delay_s, {"slice": view, "repetition": repetition}, signal))
    t1_ms = 1000 / relaxation.r1_per_s
    return Protocol("breathing", long_axes(), shots, t1_ms, t1_ms, tissues.flow_ml_min_g)
