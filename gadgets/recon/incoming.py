"""Which of a scan's incoming series hold the frames to correct.

A scanner may send its own corrected frames, its maps and further echoes beside them, all with the same counters. A
series is known by its index, image type and echo. Several may make up one slice, as where each inversion time has
an index of its own. One that repeats the frames of another is set aside.
"""

import contextlib
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import ROLE_KEY, WHOLE_SCAN, SliceKey
from stillheart.gadgets.mrd.minihead import MiniHead
from stillheart.gadgets.mrd.records import ROLE_KEYS, Image
from stillheart.gadgets.mrd.statements import ECHO_KEYS, texts
from stillheart.gadgets.mrd.timing import FIRST_TI_FIELD, INVERSION

# As Gadgetron's `mri_core_def.h` and MRD's page on image data name what is computed from frames. So is any "map".
MAP_ROLES = {"T1", "T1SD", "T2", "T2SD", "T2STAR", "T2STARSD", "R2STAR", "T1RHO", "MTT", "GFACTOR", "AIFMASK", "AHA"}
MAP_ROLES |= {"PHASE", "QUANTITATIVE"}
TYPE_KEYS = ("ImageType", "ImageTypeValue3", "ImageTypeValue4")
HISTORY_KEYS = ("ImageProcessingHistory", "GADGETRON_ImageProcessingHistory")
SUFFIX_KEYS = ("SeriesDescriptionAdditional", "SequenceDescriptionAdditional", "GADGETRON_SeqDescription")
SAME_SHOT_TICKS = 10  # the echoes of one line are a few milliseconds apart
SAME_PLACE_MM, SAME_DIRECTION = 1.0, 0.01


@dataclass(frozen=True)
class Aside:
    """An image that goes back as an original and is no frame. If it is a further echo, `echo_of` is of which series."""

    image: Image
    echo_of: SliceKey | None = None


def _labels(image: Image, *keys: str) -> set[str]:
    """What the meta or Siemens's record in it has under these names, in capitals."""
    return {text.upper() for text in texts(image, *keys)}


def echo_time_ms(image: Image) -> float:
    """The echo time that an image states, or zero."""
    with contextlib.suppress(ValueError):
        return next(filter(None, map(image.number, ECHO_KEYS)), 0.0) or float(MiniHead(image.meta).text("TE") or 0)
    return 0.0


def is_computed(image: Image) -> bool:
    """Whether the image says that it is a map or the like, or was set aside in the result that it comes from."""
    roles = _labels(image, *ROLE_KEYS)
    types = _labels(image, *TYPE_KEYS)
    if "ORIGINAL" in types and any(text.strip("0.") for key in INVERSION.keys for text in image.texts(key)):
        types = set()  # an inverted frame, which may be typed by the purpose of its scan
    mapped = any("MAP" in label for label in roles | types)
    set_aside = image.meta.get(ROLE_KEY) == WHOLE_SCAN and not image.head.contrast  # an echo is still one
    return mapped or bool(roles & MAP_ROLES) or set_aside


def is_corrected(image: Image) -> bool:
    """Whether the image says that it has been corrected for motion already."""
    return any("MOCO" in label for label in _labels(image, *ROLE_KEYS, *TYPE_KEYS, *HISTORY_KEYS, *SUFFIX_KEYS))


class _Series(NamedTuple):
    number: int
    image_type: int
    corrected: bool
    echo: tuple[int, float]  # its contrast and any echo time


class _Shot(NamedTuple):
    """What tells one frame from another. `prepared` is whatever it states of its preparation time."""

    series: _Series
    number: tuple[int, ...]
    stamp: int
    prepared: object
    shape: tuple[int, ...]
    pose: tuple[float, ...]


class Placed(NamedTuple):
    """The series of frames that an image joins, or else that of which it is a further echo. It may be neither."""

    key: SliceKey | None = None
    echo_of: SliceKey | None = None


class IncomingSeries:
    """Decides on each incoming series of a slice at its first image. The first that is not a map gives the frames."""

    def __init__(self, header: Header, frames: Frames) -> None:
        self._declared, repeats = frames.declared(header), frames.counters(header)[1]
        self._n_expected, self._n_repeats = math.prod(self._declared.values()), header.count(repeats) if repeats else 1
        self._preparation = frames.preparation
        # The header's list of times may be all that numbers the frames, along `contrast`.
        may_list_frames = frames.preparation is not None and self._n_expected == 1
        self._by_contrast = may_list_frames and len(header.ti_list) >= frames.fewest
        self._held: dict[SliceKey, list[_Shot]] = defaultdict(list)
        self._placed: dict[tuple[SliceKey, _Series], Placed] = {}

    def place(self, image: Image, key: SliceKey) -> Placed:
        """Where an image belongs, whose counters give it this `key`."""
        if is_computed(image):
            return Placed()
        shot = self._shot(image)
        if (key, shot.series) not in self._placed:
            self._placed[key, shot.series] = self._decide(shot, key)
        if (placed := self._placed[key, shot.series]).key:
            self._held[placed.key].append(shot)
        return placed

    def _shot(self, image: Image) -> _Shot:
        head = image.head
        prepared: object = None
        if self._preparation:
            stated = filter(None, map(image.texts, self._preparation.keys))
            prepared = next(stated, None) or head.user_int[FIRST_TI_FIELD] or None
        echo = (head.contrast, echo_time_ms(image))
        series = _Series(head.image_series_index, head.image_type, is_corrected(image), echo)
        counters = ["contrast"] if self._by_contrast and head.contrast else self._declared
        number = tuple(getattr(head, name) for name in counters)
        pose = (*head.position, *head.read_dir, *head.phase_dir)
        return _Shot(series, number, head.acquisition_time_stamp, prepared, image.data.shape, pose)

    def _decide(self, shot: _Shot, key: SliceKey) -> Placed:
        """A series that has the slice number of another, but lies in another place, becomes the next free repeat."""
        while (held := self._held[key]) and not self._continues(shot, held):
            if any(_same_place(shot, other) for other in held) or not any(shot.pose):
                return Placed(echo_of=key if _is_echo(shot, held[0]) else None)
            key = key._replace(repeat=key.repeat + self._n_repeats)
        return Placed(key)

    def _continues(self, shot: _Shot, held: list[_Shot]) -> bool:
        """Whether the first image of another series is a further frame of those that are `held`."""
        first, numbers = held[0], {other.number for other in held}
        alike = (shot.shape, shot.series.corrected) == (first.shape, first.series.corrected)
        if not alike or (first.prepared and not shot.prepared) or len(numbers) >= self._n_expected > 1:
            return False
        stamped = len({other.stamp for other in held}) > 1
        at_once = [other for other in held if abs(other.stamp - shot.stamp) <= SAME_SHOT_TICKS]
        if any(other.number == shot.number and other.prepared == shot.prepared for other in at_once):
            return False
        if shot.number not in numbers:
            return not (stamped and any(other.prepared == shot.prepared for other in at_once))
        # Its number is taken. That is no repeat if the sender numbers nothing, or if frames are still due.
        return len(numbers) == 1 or (self._n_expected > 1 and stamped and not at_once)


def _is_echo(shot: _Shot, first: _Shot) -> bool:
    """Whether it differs from a series' first frame in its echo, and in nothing else but its index."""
    alike = shot.series._replace(number=first.series.number, echo=first.series.echo) == first.series
    (contrast, te_ms), (first_contrast, first_te_ms) = shot.series.echo, first.series.echo
    other_time = te_ms != first_te_ms and min(te_ms, first_te_ms) > 0
    return alike and shot.shape == first.shape and (contrast != first_contrast or other_time)


def _same_place(first: _Shot, second: _Shot) -> bool:
    apart = np.abs(np.subtract(first.pose, second.pose))
    return not (np.linalg.norm(apart[:3]) > SAME_PLACE_MM or apart[3:].max() > SAME_DIRECTION)
