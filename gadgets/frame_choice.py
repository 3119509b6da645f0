"""The frames that are left out of the maps before registration: faulty ones, off-plane ones and a reader's choice."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import NO_NAVIGATOR, OFF_PLANE_KEY, PARTIAL_KEY, TRACKING_KEY
from stillheart.gadgets.settings import OF_ONE_PATIENT, Settings
from stillheart.gadgets.verdict import Finding, Outcome, counted, frame_numbers
from stillheart.models.core.arrays import Mask
from stillheart.models.correction import BLANK, Correction

LEFT_OUT_BY_READER = "the reader's choice"
NOT_FINITE = "it has NaN or infinite pixels"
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


class FrameChoice:
    """The choice in one series, whose `images` (frame, row, column) still hold any NaN and infinite pixels.

    Attributes
    ----------
    why_left_out
        For each frame, the reason or an empty string.
    kept
        (frame,): those that the reader wants in the maps.
    """

    def __init__(
        self, settings: FrameChoiceSettings, key: SliceKey, sources: list[Image], images: NDArray[Any]
    ) -> None:
        unwanted, self.kept = settings.chosen_frames(key, len(sources))
        # The reader knows of the frames that they leave out, so the scan is not incomplete for a fault in those.
        self._key, self._faults = key, np.where(unwanted, "", _faults(sources, images))
        self.why_left_out: list[str] = np.select(
            [unwanted, self._faults != "", ~self.kept], [LEFT_OUT_BY_READER, self._faults, _why_off_plane(sources)], ""
        ).tolist()

    def fault_findings(self) -> Iterator[Finding]:
        """One for each kind of fault, which makes the series incomplete."""
        for code, marked, noun in (
            ("frames_partial", ~np.isin(self._faults, ("", BLANK, NOT_FINITE)), "partial frame"),
            ("frames_blank", self._faults == BLANK, "blank frame"),
            ("frames_not_finite", self._faults == NOT_FINITE, "NaN or infinite frame"),
        ):
            if frames := frame_numbers(marked):
                yield Finding(code, f"{counted(len(frames), noun)} left out", Outcome.INCOMPLETE, frames, self._key)

    def notes(self, corrected: Correction) -> Iterator[Finding]:
        """Which frames without a fault the correction has left out, and which the reader has kept in."""
        reasons, left_out = np.array(corrected.why_left_out), corrected.left_out & (self._faults == "")
        if frames := frame_numbers(left_out):
            by_reason = [f"{_listed(left_out & (reasons == why))} ({why})" for why in dict.fromkeys(reasons[left_out])]
            message = f"{counted(len(frames), 'frame')} left out: {', '.join(by_reason)}"
            yield Finding("frames_left_out", message, Outcome.OK, frames, self._key)
        kept = self.kept & ~corrected.left_out
        if frames := frame_numbers(kept):
            message = f"{counted(len(frames), 'frame')} kept by the reader: {_listed(kept)}"
            yield Finding("frames_kept", message, Outcome.OK, frames, self._key)


def _faults(sources: list[Image], images: NDArray[Any]) -> NDArray[np.str_]:
    """(frame,): why it holds no image that can be used, or an empty string."""
    why_partial = np.array([str(source.meta.get(PARTIAL_KEY, "")) for source in sources])
    faulty = [why_partial != "", ~images.any(axis=(1, 2)), ~np.isfinite(images).all(axis=(1, 2))]
    return np.select(faulty, [why_partial, BLANK, NOT_FINITE], "")


def _why_off_plane(sources: list[Image]) -> NDArray[np.str_]:
    """A frame that was not steered is only worse than its neighbours if they were.

    One without a note on tracking came before the scan's first navigator.
    """
    steered = len({tuple(source.head.position) for source in sources}) > 1
    if not (steered and any(TRACKING_KEY in source.meta for source in sources)):
        return np.full(len(sources), "")
    reasons = [
        source.meta.get(OFF_PLANE_KEY, "") if TRACKING_KEY in source.meta else NO_NAVIGATOR for source in sources
    ]
    return np.array(reasons, str)


def _listed(marked: Mask) -> str:
    return ", ".join(map(str, frame_numbers(marked)))
