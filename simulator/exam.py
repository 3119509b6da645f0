"""Simulated scans, by name."""

import dataclasses
from typing import Any

import numpy as np

from stillheart.simulator.acquisition import sequences
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.phantom.physiology import Physiology, Subject

_SEQUENCES: dict[str, Any] = {"molli": sequences.molli, "perfusion": sequences.perfusion, "tagging": sequences.tagging}


def simulate(
    sequence: str, seed: int = 0, subject: Subject | None = None, sampling: Sampling | None = None, **options: Any
) -> Scanner:
    """A scanner set up for `molli`, `perfusion` or `tagging`. `options` go to the sequence.

    The tagged cines are taken in a breath-hold with a steady pulse, as segmented imaging assumes.
    """
    subject = subject or Subject()
    if sequence == "tagging":
        subject = dataclasses.replace(subject, breath_mm=0, rate_variation=0, missed_trigger_share=0)
    physiology = Physiology(subject, np.random.default_rng([seed, 0]))
    return Scanner(_SEQUENCES[sequence](physiology, **options), physiology, sampling or Sampling(), seed)
