"""Where a scan's slices were planned, and whether the scanner takes them where it was told to."""

import dataclasses
import math
from collections import deque
from dataclasses import dataclass, field

import ismrmrd
import numpy as np

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.tracking.plan import stated_plan
from stillheart.models import SlicePlane, UnsafePoseError

SAME_PLACE_MM, SAME_DIRECTION = 0.2, 0.005  # a scanner may round a pose
N_OFFERS = 4  # that are remembered, since a sequence may act on an update late
RESUMED = "the stream does not begin with the scan's first beat, so the planned pose is not known"


@dataclass
class Track:
    """One slice.

    Attributes
    ----------
    planned
        Its pose as the header states it, or else in its first frame.
    last
        Its latest frame. Before the first, an empty one without a key stands in.
    offered
        The last poses that were sent for it.
    steered
        Whether a frame has been taken at one of those, away from the plan.
    """

    planned: SlicePlane
    last: Image
    offered: deque[SlicePlane] = field(default_factory=lambda: deque(maxlen=N_OFFERS))
    steered: bool = False


class Course:
    """The tracks of a scan. A pose is only ever derived from the plan, so once that is uncertain, none is given."""

    def __init__(self, header: Header, frames: Frames) -> None:
        self._header, self._counter = header, frames.counters(header)[0]
        # A sender that declares no limits may count from one.
        self._first_number = header.number(f"encoding[1]/encodingLimits/{self._counter}/minimum", 1)
        self.tracks: dict[SliceKey | None, Track] = {}
        self._ahead: dict[int, Track | None] = {}  # by slice number
        self._refusal = ""

    def ahead(self, head: ismrmrd.ImageHeader) -> Track | None:
        """A slice before its first frame, if its plan is stated. Raises `ScanError` if that is no pose."""
        if head.slice not in self._ahead:
            frame = stated_plan(self._header, head)
            self._ahead[head.slice] = Track(frame.plane(), frame) if frame else None
        return self._ahead[head.slice]

    def take(self, image: Image) -> Track:
        """Note a frame. Raises `UnsafePoseError` if the plan is uncertain, and `ScanError` if it has no pose."""
        plane = image.plane()
        track = self.tracks.get(image.key) or self._begin(image, plane)
        track.last = image
        if not same_pose(plane, track.planned):
            if any(same_pose(plane, offered) for offered in track.offered):
                track.steered = True
            elif not (image.key and image.key.arterial):  # that may move with the slice whose number it shares
                when = "from the pose that the header states" if self.ahead(image.head) else "during the scan"
                self._refusal = self._refusal or f"slice {image.head.slice} was moved {when}"
        self.check()
        return track

    def _begin(self, image: Image, plane: SlicePlane) -> Track:
        track = Track(plane, image)
        if stated := self.ahead(image.head):
            track.planned = dataclasses.replace(stated.planned, size_mm=plane.size_mm, thickness_mm=plane.thickness_mm)
            track.offered.extend(stated.offered)
        elif not self.tracks and getattr(image.head, self._counter) > self._first_number:
            self._refusal = RESUMED
        self.tracks[image.key] = track
        return track

    def check(self) -> None:
        """Raise `UnsafePoseError` if the plan is uncertain."""
        if self._refusal:
            raise UnsafePoseError(self._refusal)


def same_pose(first: SlicePlane, second: SlicePlane) -> bool:
    """Whether two slices lie alike."""
    near = math.dist(first.position_mm, second.position_mm) <= SAME_PLACE_MM
    return bool(near and np.abs(first.axes - second.axes).max() <= SAME_DIRECTION)
