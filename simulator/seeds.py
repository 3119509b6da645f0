"""The random streams of a seed. They are independent, so an option changes only what it is about."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What a stream decides. Another number would change every simulated file."""

    PHYSIOLOGY = 0
    NOISE = 1
    TISSUES = 2
    AGENT = 3
    INTERFERENCE = 4
    COHORT = 5
    DISTURBANCE = 6
    TRAITS = 7
    NAVIGATOR = 8
    PAIR = 9


def generator(seed: int, stream: Stream, *parts: int) -> np.random.Generator:
    """The start of a stream, or of one of its independent `parts`."""
    return np.random.default_rng([seed, stream, *parts])
