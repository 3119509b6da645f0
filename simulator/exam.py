"""Simulated scans, by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

from stillheart.simulator.acquisition.interference import Interference
from stillheart.simulator.acquisition.molli import molli
from stillheart.simulator.acquisition.perfusion import perfusion
from stillheart.simulator.acquisition.protocol import Protocol
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.acquisition.tagging import tagging
from stillheart.simulator.phantom.patient import draw_patient
from stillheart.simulator.phantom.physiology import Subject

_SEQUENCES: dict[str, Callable[..., Protocol]] = {"molli": molli, "perfusion": perfusion, "tagging": tagging}


def simulate(
    sequence: str,
    seed: int = 0,
    subject: Subject | None = None,
    sampling: Sampling | None = None,
    *,
    field_t: float = 1.5,
    **options: Any,
) -> Scanner:
    """A scanner of 1.5 or 3 T, set up for `molli`, `perfusion` or `tagging`. `options` go to the sequence.

    The tagged cines are taken in a breath-hold with a steady pulse, as segmented imaging assumes.
    """
    subject, sampling = subject or Subject(), sampling or Sampling()
    patient = draw_patient(subject.steady() if sequence == "tagging" else subject, seed, field_t)
    return Scanner(
        _with_interference(_SEQUENCES[sequence](patient, **options), sampling, seed), patient, sampling, seed
    )


def simulate_from(sequence: str, seed: int, **options: Any) -> Scanner:
    """`simulate`, with the fields of `Subject` and `Sampling` among the other options."""

    def take(kind: type) -> dict[str, Any]:
        return {field.name: options.pop(field.name) for field in dataclasses.fields(kind) if field.name in options}

    subject, sampling = Subject(**take(Subject)), Sampling(**take(Sampling))
    return simulate(sequence, seed, subject, sampling, **options)


def _with_interference(protocol: Protocol, sampling: Sampling, seed: int) -> Protocol:
    shots = list(protocol.shots)
    for frame in (*sampling.spike_frames, *sampling.noise_frames):
        if not 0 <= frame < len(shots):
            raise ValueError(f"There is no frame {frame}; this scan has 0 to {len(shots) - 1}")
        interference = Interference(seed, frame, signal_lost=frame in sampling.noise_frames)
        shots[frame] = dataclasses.replace(shots[frame], interference=interference)
    return dataclasses.replace(protocol, shots=shots)
