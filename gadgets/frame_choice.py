"""The frames that a reader leaves out of the maps, or keeps in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.settings import OF_ONE_PATIENT, Settings
from stillheart.models.core.arrays import Mask

LEFT_OUT_BY_READER = "the reader's choice"
# A spreadsheet would take 1:20 for a time and 1/20 for a date.
_FRAME = re.compile(r"(?P<frame>\d+)(@(?P<slice>\d+))?")


class _Place(NamedTuple):
    """A frame of one slice or, with None, of each."""

    frame: int
    slice: int | None

    def is_in(self, key: SliceKey, n_frames: int) -> bool:
        """An arterial series may share its number with a slice, and only that slice is meant."""
        return self.frame < n_frames and (self.slice is None or (self.slice == key.slice and not key.arterial))


@dataclass(frozen=True, kw_only=True)
class FrameChoiceSettings(Settings):
    """Frames count from zero in the order of a slice's MOCO series. `3` is that of each slice, and "3@1" of slice 1.

    Attributes
    ----------
    leave_out
        The frames that no map may use.
    keep
        The frames that are never taken for outliers. One that holds no whole image is left out all the same.
    """

    leave_out: tuple[int | str, ...] = field(default=(), metadata=OF_ONE_PATIENT)
    keep: tuple[int | str, ...] = field(default=(), metadata=OF_ONE_PATIENT)

    def __post_init__(self) -> None:
        super().__post_init__()
        kept = self._places("keep")
        for place in self._places("leave_out"):
            for other in kept:
                if other.frame == place.frame and (other.slice == place.slice or None in (other.slice, place.slice)):
                    raise ScanError(f"The settings leave_out and keep both name frame {place.frame}")

    def chosen_frames(self, key: SliceKey, n_frames: int) -> tuple[Mask, Mask]:
        """The frames of one series that are to be left out, and those that are to be kept."""
        unwanted, kept = (
            np.isin(np.arange(n_frames), [place.frame for place in self._places(name) if place.is_in(key, n_frames)])
            for name in ("leave_out", "keep")
        )
        return unwanted, kept

    def check_frames(self, n_frames: Mapping[SliceKey, int]) -> None:
        """Raise `ScanError` if a frame is named that no series of the scan has."""
        for name in ("leave_out", "keep"):
            for word, place in zip(getattr(self, name), self._places(name)):
                if not any(place.is_in(key, count) for key, count in n_frames.items()):
                    slices = ", ".join(map(str, sorted({key.slice for key in n_frames})))
                    raise ScanError(
                        f"The setting {name} names frame {word}, but the scan has the frames 0 to "
                        f"{max(n_frames.values()) - 1}, in slice {slices}"
                    )

    def _places(self, name: str) -> list[_Place]:
        places = []
        for word in getattr(self, name):
            if not (found := _FRAME.fullmatch(str(word))):
                raise ScanError(
                    f"The setting {name} has {word!r}; it takes frame numbers such as 3, or 3@1 for slice 1 alone"
                )
            places.append(_Place(int(found["frame"]), int(found["slice"]) if found["slice"] else None))
        return places
