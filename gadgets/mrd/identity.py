"""Which series of a scan an image belongs to."""

from enum import Enum
from typing import NamedTuple

ROLE_KEY = "StillheartRole"
WHOLE_SCAN = "scan"  # in place of a role


class Role(str, Enum):
    """What a series is for. A dual sequence takes coarse frames for the arterial input beside its slices."""

    MYOCARDIAL = "myocardial"
    ARTERIAL = "arterial"


class SliceKey(NamedTuple):
    """The identity of one series of frames, which every result, finding and measurement of it carries.

    Attributes
    ----------
    slice
        The MRD counter of that name.
    repeat
        Which of several series of the same slice it is, by the counter that the chain names for repeats.
    role
        An arterial series may have the slice number of a myocardial one.
    """

    slice: int
    repeat: int = 0
    role: Role = Role.MYOCARDIAL

    @property
    def arterial(self) -> bool:
        """Whether the frames are for the arterial input."""
        return self.role is Role.ARTERIAL

    def __str__(self) -> str:
        details = [f"repeat {self.repeat}"] if self.repeat else []
        if self.arterial:
            details.append("arterial")
        return f"Slice {self.slice}" + (f" ({', '.join(details)})" if details else "")
