"""What stages give back: the kinds of result, and their verdicts."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.records import Image, Meta

SERIES_KEY, COMMENT_KEY = "SeriesDescriptionAdditional", "ImageComments"
VERDICT_KEY, REASON_KEY, REVISION_KEY = "StillheartVerdict", "StillheartReason", "StillheartRevision"


class Series(IntEnum):
    """The kinds of result. The value is the series index."""

    ORIG = 1
    MOCO_ONLINE = 2
    MOCO = 3
    T1 = 4
    T1SD = 5
    FACTOR = 6
    FLOW = 7
    DISPLACEMENT = 8
    SLICE_UPDATE = 9
    UPSLOPE = 10
    PEAK = 11
    TTP = 12


class Outcome(Enum):
    """How correction went, from best to worst."""

    OK = "ok"
    INCOMPLETE = "incomplete"
    WORSE = "worse"
    FAILED = "failed"


@dataclass(frozen=True)
class Verdict:
    """An outcome and, unless all went well, its reason."""

    outcome: Outcome = Outcome.OK
    reason: str = ""

    @classmethod
    def read(cls, meta: Meta) -> "Verdict":
        """The verdict that a result image carries."""
        return cls(Outcome(meta.get(VERDICT_KEY, Outcome.OK.value)), meta.get(REASON_KEY) or "")

    def __or__(self, other: "Verdict") -> "Verdict":
        """The worse outcome, with both reasons."""
        worse = max(self.outcome, other.outcome, key=list(Outcome).index)
        reasons = dict.fromkeys(f"{self.reason}; {other.reason}".split("; "))
        return Verdict(worse, "; ".join(filter(None, reasons)))


@dataclass(frozen=True)
class Result:
    """Pixels on their way out, with the image that gives them their geometry and counters.

    A result with a higher `revision` replaces those that were sent for the same slice before.
    """

    series: Series
    pixels: NDArray[Any]
    source: Image
    verdict: Verdict = Verdict()
    meta: Meta = field(default_factory=dict)
    revision: int = 0


def has_role(image: Image, role: str) -> bool:
    """Whether an image's sender has marked it with a role, such as AIF or PD."""
    return any(role in np.atleast_1d(image.meta.get(key, "")).tolist() for key in ("DataRole", "GADGETRON_DataRole"))
