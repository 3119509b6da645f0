"""Simulated scans, by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

from stillheart.simulator.acquisition.enhancement import late_enhancement
from stillheart.simulator.acquisition.interference import Interference
from stillheart.simulator.acquisition.molli import molli
from stillheart.simulator.acquisition.perfusion import perfusion
from stillheart.simulator.acquisition.protocol import Protocol
from stillheart.simulator.acquisition.relaxation import sasha, t2
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.acquisition.scout import scout
from stillheart.simulator.acquisition.tagging import tagging
from stillheart.simulator.phantom.patient import draw_patient
from stillheart.simulator.phantom.physiology import Subject

# In the order of an exam.
_SEQUENCES: dict[str, Callable[..., Protocol]] = {
    "tagging": tagging,
    "breathing": scout,
    "molli": molli,
    "perfusion": perfusion,
    "average": late_enhancement,
    "t2": t2,
    "sasha": sasha,
}
BETWEEN_SCANS_S = 120.0
MAX_NAVIGATORS = 8
REPEAT_STRIDE = 100  # in the numbers of the scans, well beyond the kinds of sequence


def simulate(
    sequence: str,
    seed: int = 0,
    subject: Subject | None = None,
    sampling: Sampling | None = None,
    *,
    field_t: float = 1.5,
    navigators: int | None = None,
    start_s: float | None = None,
    repeat: int = 0,
    **options: Any,
) -> Scanner:
    """A scanner of 1.5 or 3 T, set up for `tagging`, `breathing`, `molli`, `perfusion`, `average`, `t2` or `sasha`.

    The tagged cines are taken in a breath-hold with a steady pulse, as segmented imaging assumes.

    Parameters
    ----------
    navigators
        How many come before each shot. Unless it is stated, the breathing scout has one and other scans have none.
    start_s
        The time since the exam began. Unless it is stated, an individual subject's scans start two minutes apart in
        the order above, and the standard subject's all start at 0.
    repeat
        How many scans of this kind came before. Each has its own noise and, in an individual, breaths and beats.
    options
        They go to the sequence.
    """
    if sequence not in _SEQUENCES:
        raise ValueError(f"The sequence is {sequence!r}; it must be one of {', '.join(_SEQUENCES)}")
    subject, sampling = subject or Subject(), sampling or Sampling()
    navigators = int(sequence == "breathing") if navigators is None else navigators
    if not 0 <= navigators <= (0 if sequence == "tagging" else MAX_NAVIGATORS):
        raise ValueError(f"A single shot has 0 to {MAX_NAVIGATORS} navigators and a cine has none, not {navigators}")
    if subject.individual is None:
        subject = dataclasses.replace(subject, individual=navigators > 0)
    place = list(_SEQUENCES).index(sequence)
    if start_s is None:
        start_s = place * BETWEEN_SCANS_S if subject.individual else 0.0
    scan_number = place + 1 + repeat * REPEAT_STRIDE
    patient = draw_patient(subject.steady() if sequence == "tagging" else subject, seed, field_t, scan_number)
    protocol = dataclasses.replace(_SEQUENCES[sequence](patient, **options), n_navigators=navigators, start_s=start_s)
    return Scanner(_with_interference(protocol, sampling, seed), patient, sampling, seed, repeat)


def simulate_from(sequence: str, seed: int, **options: Any) -> Scanner:
    """`simulate`, with the fields of `Subject` and `Sampling` among the other options."""

    def take(kind: type) -> dict[str, Any]:
        return {field.name: options.pop(field.name) for field in dataclasses.fields(kind) if field.name in options}

    subject, sampling = Subject(**take(Subject)), Sampling(**take(Sampling))
    return simulate(sequence, seed, subject, sampling, **options)


def _with_interference(protocol: Protocol, sampling: Sampling, seed: int) -> Protocol:
    shots = list(protocol.shots)
    spoiled = (*sampling.spike_frames, *sampling.noise_frames)
    with_bad_navigators = (
        *sampling.noisy_navigators,
        *sampling.lost_navigators,
        *sampling.stray_navigators,
        *sampling.missing_navigators,
    )
    if with_bad_navigators and not protocol.n_navigators:
        raise ValueError("This scan has no navigators to spoil")
    for frame in (*spoiled, *with_bad_navigators):
        if not 0 <= frame < len(shots):
            raise ValueError(f"There is no frame {frame}; this scan has 0 to {len(shots) - 1}")
    for frame in spoiled:
        interference = Interference(seed, frame, signal_lost=frame in sampling.noise_frames)
        shots[frame] = dataclasses.replace(shots[frame], interference=interference)
    return dataclasses.replace(protocol, shots=shots)
