"""The one description of an input: what each frame of a slice states, whatever format it came in.

A reader fills the table and decides nothing. Three functions decide from it: `preparations.times_ms` gives the
preparation times, `condition.condition_of` the patient's condition, and `files.classification.classify` the kind of
scan.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.mrd.timing import Preparation
from stillheart.models.core.arrays import Doubles

UNSTATED: Doubles = np.zeros(0)
Columns = Mapping[Preparation, Sequence[Doubles]]


class FrameTable(NamedTuple):
    """A column has a value for each frame, or is empty if the input does not state it.

    Attributes
    ----------
    n_frames
        How many frames the slice has.
    stated_ms
        By kind of preparation, a column for each place in which a frame may state its own time. A frame that had no
        such preparation has zero, and one that does not say has NaN.
    implied_ms
        By kind of preparation, the columns that follow from the scan as a whole, as from a list in its header.
        The most trusted comes first. A frame whose time cannot be known has NaN.
    echo_ms, trigger_ms, time_s
        Columns of the echo time, the delay after the R wave, and the time on the scanner's clock.
        A table that has delays also has times.
    phase
        A column of the number of the heart's phase.
    contrast
        A column that numbers the differently prepared frames of one repeat, such as a shot and its reference.
    names
        What the scan is called, the most particular name first. They may hold the patient's.
    pulse
        The preparation that the scan says it has, apart from any times.
    protocol_ti_ms
        An inversion time of the whole scan, which need not hold for each frame; or zero.
    delays_invert
        The user says that the trigger delays are the inversion times.
    tagged
        The frames carry the scanner's own tags, so what they do not state is not so.
    contrast_agent, gradient_echo, diffusion, volume
        The scan says that an agent was given, or that it is of this kind. A `volume` is a 3D acquisition.
    """

    n_frames: int
    stated_ms: Columns = MappingProxyType({})
    implied_ms: Columns = MappingProxyType({})
    echo_ms: Doubles = UNSTATED
    trigger_ms: Doubles = UNSTATED
    time_s: Doubles = UNSTATED
    phase: Doubles = UNSTATED
    contrast: Doubles = UNSTATED
    names: tuple[str, ...] = ()
    pulse: Preparation | None = None
    protocol_ti_ms: float = 0.0
    delays_invert: bool = False
    tagged: bool = False
    contrast_agent: bool = False
    gradient_echo: bool = False
    diffusion: bool = False
    volume: bool = False

    def states(self, kind: Preparation) -> bool:
        """Whether any frame states a time of this kind."""
        return any((column > 0).any() for column in self.stated_ms.get(kind, ()))
