"""The scans of a DICOM export. A series may hold several scans, and a scan may be spread over many series.

Each series is cut into parts of one place and time. Parts that continue each other are joined into slices, and slices
that were taken together make a scan.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.chain import Traits
from stillheart.gadgets.files.classification import SHORTEST_BEAT_S, classify, is_cine, is_prepared, varied_times
from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice
from stillheart.gadgets.files.dicom.slices import (
    SAME_MOVING_SLICE,
    delays_differ,
    distance_mm,
    followed,
    places_of,
    within,
)
from stillheart.gadgets.files.dicom.table import describe_frames, stated_ms
from stillheart.gadgets.files.dicom.timing import in_order, numbering, seconds_between
from stillheart.gadgets.files.sequence_tags import MAGNITUDE, REAL
from stillheart.gadgets.mrd.condition import POST_CONTRAST, STRESS, condition_of
from stillheart.gadgets.mrd.errors import ScanError, printable
from stillheart.gadgets.mrd.table import FrameTable
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES

KINDS = (MAGNITUDE, REAL, "copy", "corrected", "corrected real")  # of frames that can be processed, the best first
TOGETHER_S = 10.0  # longer than the rest between two inversions, and shorter than that between two breath-holds
PAUSE_S = 240.0  # longer than the rest between two breath-holds, and shorter than the wait after an injection
PAUSE_STEPS = 10  # a phantom's frames may be minutes apart, so a pause is also this many of the median steps
LONGEST_NAME = 64  # as DICOM allows


@dataclass(frozen=True)
class DicomScan:
    """Slices that were taken together, in the order of their starts, and the traits of the longest."""

    slices: list[Slice]
    traits: Traits

    @property
    def kind(self) -> str:
        """One of `KINDS`."""
        return self.slices[0][0].kind

    @property
    def name(self) -> str:
        """What its series are called."""
        return name_of(self.slices)


@dataclass(frozen=True)
class _Part:
    """Frames of one slice in the order of their times. `timing` names the clock that was asked for."""

    frames: Slice
    timing: str | None

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def first(self) -> DicomFrame:
        return self.frames[0]

    @property
    def last(self) -> DicomFrame:
        return self.frames[-1]

    @functools.cached_property
    def table(self) -> FrameTable:
        return describe_frames(self.frames, self.timing)

    @functools.cached_property
    def traits(self) -> Traits:
        return classify(self.table, self._pixels)

    @functools.cached_property
    def preparations(self) -> list[tuple[float, ...]]:
        """What each frame states of its preparation."""
        return [(frame.trigger_ms,) if self.timing == "trigger" else stated_ms(frame) for frame in self.frames]

    def _pixels(self) -> NDArray[Any] | None:
        try:
            return np.array([frame.pixels() for frame in self.frames], np.float32)
        except ScanError:  # the chain will say that they cannot be read
            return None


def name_of(slices: list[Slice]) -> str:
    """The words that the names of the series start with or, if they share none, all of the names."""
    names = list(dict.fromkeys(name for each in slices for frame in each if (name := frame.description)))
    words = zip(*(re.findall(r"[\W_]*[^\W_]+", name) for name in names))
    shared = "".join(each[0] for each in itertools.takewhile(lambda each: len(set(each)) == 1, words))
    return printable(shared if shared and len(names) > 1 else " + ".join(names))[:LONGEST_NAME]


def scans_in(frames: Iterable[DicomFrame], timing: str | None = None) -> list[DicomScan]:
    """Every scan among the frames, whatever chain it is for. Other `KINDS` and unplaced series are in none."""
    by_series: dict[object, Slice] = defaultdict(list)
    for frame in frames:
        if frame.kind in KINDS:
            by_series[frame.study, frame.series, frame.kind].append(frame)
    placed = [members for members in by_series.values() if any(frame.is_placed for frame in members)]
    parts = [_Part(each, timing) for members in placed or by_series.values() for each in _cut(members)]
    scans: list[list[_Part]] = []
    for whole in _joined(_by_start(parts)):
        found = next((scan for scan in reversed(scans) if _belongs(whole, scan)), None)
        if found is None:
            scans.append(found := [])
        found.append(whole)
    return [DicomScan([each.frames for each in scan], max(scan, key=len).traits) for scan in scans]


def _cut(series: Slice) -> Iterator[Slice]:
    """The slices of one series, each cut where it pauses."""
    slices = places_of(sorted(series, key=numbering))
    longest = describe_frames(max(slices, key=len))
    if len(slices) > 1 and not (is_cine(longest) or is_prepared(longest)):
        slices = followed(slices)
    for frames in (in_order(each, "acquisition") for each in slices):
        pauses = np.flatnonzero(_steps_s(frames) > _pause_s(frames)) + 1
        yield from (frames[start:end] for start, end in itertools.pairwise([0, *pauses, len(frames)]))


def _steps_s(frames: Slice) -> NDArray[np.float64]:
    return np.array([seconds_between(earlier, later) for earlier, later in itertools.pairwise(frames)])


def _pause_s(frames: Slice) -> float:
    """The longest wait after which these frames may still go on."""
    return max(PAUSE_S, PAUSE_STEPS * float(np.median(_steps_s(frames)))) if len(frames) > 1 else np.inf


def _by_start(parts: list[_Part]) -> list[_Part]:
    timed = next((part.first for part in parts if part.first.rough_clock_s), None)

    def start(part: _Part) -> tuple[object, ...]:
        first = part.first
        time_s = seconds_between(timed, first) if timed else 0.0
        return time_s, numbering(first), first.trigger_ms, stated_ms(first), *first.plane.position_mm

    return sorted(parts, key=start)


def _joined(parts: list[_Part]) -> list[_Part]:
    """Some exports make a series of each frame, or of each inversion. A part goes on the slice that it continues."""
    slices: list[_Part] = []
    for part in parts:
        near = [n for n in reversed(range(len(slices))) if within(slices[n].last, part.first, SAME_MOVING_SLICE)]
        near.sort(key=lambda n: round(distance_mm(slices[n].last, part.first)))
        found = next((n for n in near if _continues(slices[n], part)), None)
        if found is None:
            slices.append(part)
        else:
            slices[found] = _Part(slices[found].frames + part.frames, part.timing)
    return slices


def _continues(earlier: _Part, later: _Part) -> bool:
    """Whether two parts are of one slice. Names are no guide: an export may put a time or a counter in them."""
    if earlier.last.series == later.first.series or not _of_one_sequence(earlier, later):
        return False
    before, after = earlier.preparations[-1], later.preparations[0]
    if any(before) and any(after) and before != after:
        return _continues_map(earlier, later)
    return not (is_prepared(earlier.table) or is_prepared(later.table)) and _continues_in_time(earlier.last, later)


def _of_one_sequence(earlier: _Part, later: _Part) -> bool:
    """Whether one sequence can have made both. A cine is spread only a frame or two at a time."""
    sequences = {
        (frame.study, frame.kind, str(frame.get("ImageType")), frame.echo_ms) for frame in (earlier.last, later.first)
    }
    if len(sequences) > 1 or (len(later) > 2 and (is_cine(earlier.table) or is_cine(later.table))):
        return False
    kinds_of_map = {kinds for part in (earlier, later) if (kinds := varied_times(part.table))}
    return len(kinds_of_map) <= 1


def _continues_map(earlier: _Part, later: _Part) -> bool:
    """Whether the later part holds further frames of a map, where it starts with another preparation."""
    last, first = earlier.last, later.first
    if not within(last, first):
        return False
    step_s = seconds_between(last, first)
    at_once = 0 < step_s <= TOGETHER_S
    if set(earlier.preparations) & set(later.preparations):  # two whole scans in a row repeat their times
        return at_once and len(later) == 1
    # Far apart in time, one of the two must be too short to be a scan.
    too_short = min(len(earlier), len(later)) < MIN_INVERSION_TIMES
    alike = last.number("FlipAngle") == first.number("FlipAngle") and _same_condition(earlier, later)
    return at_once or (too_short and alike and 0 <= step_s <= _pause_s(earlier.frames))


def _continues_in_time(last: DicomFrame, later: _Part) -> bool:
    """Whether a part holds the next beats of a dynamic series, or the next phase of a cine."""
    first = later.first
    step_s = seconds_between(last, first)
    if not within(last, first) and (delays_differ(last, first) or step_s < SHORTEST_BEAT_S):
        return False  # it is a neighbouring slice, and not one that has moved
    if step_s:
        return 0 < step_s <= TOGETHER_S
    # The clock stands still or is missing, so something else must count on.
    delay_step_ms = first.trigger_ms - last.trigger_ms
    next_frame = len(later) == 1 and (not first.clock_s or delay_step_ms > 0)
    return next_frame or first.temporal_position > last.temporal_position or delay_step_ms > 1000 * SHORTEST_BEAT_S


def _same_condition(one: _Part, other: _Part) -> bool:
    """A scan that does not say is taken to be native and at rest."""
    conditions = (condition_of(part.table) for part in (one, other))
    return len({(each.contrast == POST_CONTRAST, each.load == STRESS) for each in conditions}) == 1


def _belongs(part: _Part, scan: list[_Part]) -> bool:
    """Whether a slice is a further one of a scan."""
    first, lead = part.first, scan[0].first
    if (first.study, first.kind) != (lead.study, lead.kind):
        return False
    soon = min(seconds_between(each.last, first) for each in scan) < PAUSE_S
    if not soon or any(within(first, each.first) for each in scan):
        return False
    if any(first.series == each.first.series for each in scan):
        return True
    longest = max(scan, key=len)
    kind, its_kind = ((is_prepared(each.table), each.traits.cine, each.traits.varied) for each in (part, longest))
    if kind != its_kind or not _same_condition(part, scan[0]):
        return False
    # Maps, cines and late enhancement take a slice at a time, but a first pass takes all of its own at once.
    in_turn = any(kind) or (part.traits.late_enhancement and longest.traits.late_enhancement)
    at_once = abs(seconds_between(lead, first)) <= TOGETHER_S and (len(part) == 1) == (len(longest) == 1)
    return in_turn or at_once
