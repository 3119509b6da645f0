"""The scans of a DICOM export. A series may hold several scans, and a scan may be spread over many series."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.chain import Traits
from stillheart.gadgets.files.dicom.enhancement import is_late_enhancement
from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice
from stillheart.gadgets.files.dicom.preparation import PLACES, prepared_ms, stated_ms, varied
from stillheart.gadgets.files.dicom.slices import (
    SAME_MOVING_SLICE,
    SHORTEST_BEAT_S,
    delays_differ,
    distance_mm,
    followed,
    places_of,
    within,
)
from stillheart.gadgets.files.dicom.timing import in_order, is_cine, numbering, seconds_between
from stillheart.gadgets.mrd.errors import printable
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES

KINDS = ("magnitude", "copy", "corrected")  # of frames that can be processed, the best first
TOGETHER_S = 10.0  # longer than the rest between two inversions, and shorter than that between two breath-holds
PAUSE_S = 240.0  # longer than the rest between two breath-holds, and shorter than the wait after an injection
PAUSE_STEPS = 10  # a phantom's frames may be minutes apart, so a pause is also this many of the usual steps
LONGEST_NAME = 64  # as DICOM allows
_BEFORE_CONTRAST = re.compile(r"(?<![a-z])(pre(?!p)|nativ|non?[ _-]?(contrast|gd))")
_AFTER_CONTRAST = re.compile(r"post(?!er)|(?<![a-z])(gd|gad)")


@dataclass(frozen=True)
class DicomScan:
    """Slices that were taken together, in the order of their starts. `timing` names the clock that was asked for."""

    slices: list[Slice]
    timing: str | None

    @property
    def kind(self) -> str:
        """One of `KINDS`."""
        return self.slices[0][0].kind

    @property
    def name(self) -> str:
        """What its series are called."""
        return name_of(self.slices)

    @functools.cached_property
    def traits(self) -> Traits:
        """Those of its longest slice."""
        frames = max(self.slices, key=len)
        return Traits(
            varied(frames, self.timing), is_cine(frames), len(frames), late_enhancement=is_late_enhancement(frames)
        )


def name_of(slices: list[Slice]) -> str:
    """The words that the names of the series start with or, if they share none, all of the names."""
    names = list(dict.fromkeys(name for each in slices for frame in each if (name := frame.description)))
    words = zip(*(re.findall(r"[\W_]*[^\W_]+", name) for name in names))
    shared = "".join(each[0] for each in itertools.takewhile(lambda each: len(set(each)) == 1, words))
    return printable(shared if shared and len(names) > 1 else " + ".join(names))[:LONGEST_NAME]


def scans_in(frames: Iterable[DicomFrame], timing: str | None = None) -> list[DicomScan]:
    """Every scan among the frames, whatever chain it is for. Phase images, maps and unplaced series are in none."""
    by_series: dict[object, Slice] = defaultdict(list)
    for frame in frames:
        if frame.kind in KINDS:
            by_series[frame.study, frame.series, frame.kind].append(frame)
    placed = [members for members in by_series.values() if any(frame.is_placed for frame in members)]
    pieces = [piece for members in placed or by_series.values() for piece in _pieces(members)]
    scans: list[list[Slice]] = []
    for frames_of_slice in _joined(_by_start(pieces), timing):
        found = next((scan for scan in reversed(scans) if _belongs(frames_of_slice, scan, timing)), None)
        if found is None:
            scans.append(found := [])
        found.append(frames_of_slice)
    return [DicomScan(slices, timing) for slices in scans]


def _is_prepared(frames: Slice, timing: str | None) -> bool:
    return any(prepared_ms(frames, kind, timing) for kind in PLACES)


def _pieces(series: Slice) -> Iterator[Slice]:
    """The slices of one series, each cut where it pauses."""
    slices = places_of(sorted(series, key=numbering))
    longest = max(slices, key=len)
    if len(slices) > 1 and not (is_cine(longest) or _is_prepared(longest, None)):
        slices = followed(slices)
    for frames in (in_order(each, "acquisition") for each in slices):
        steps_s = _steps_s(frames)
        pauses = np.flatnonzero(np.array(steps_s) > _pause_s(steps_s)) + 1
        yield from (frames[start:end] for start, end in itertools.pairwise([0, *pauses, len(frames)]))


def _steps_s(frames: Slice) -> list[float]:
    return list(itertools.starmap(seconds_between, itertools.pairwise(frames)))


def _pause_s(steps_s: list[float]) -> float:
    return max(PAUSE_S, PAUSE_STEPS * float(np.median(steps_s))) if steps_s else np.inf


def _by_start(pieces: list[Slice]) -> list[Slice]:
    timed = next((piece[0] for piece in pieces if piece[0].rough_clock_s), None)

    def start(piece: Slice) -> tuple[object, ...]:
        first = piece[0]
        time_s = seconds_between(timed, first) if timed else 0.0
        return time_s, numbering(first), first.trigger_ms, stated_ms(first), *first.plane.position_mm

    return sorted(pieces, key=start)


def _joined(pieces: list[Slice], timing: str | None) -> list[Slice]:
    """Some exports make a series of each frame, or of each inversion. A piece goes on the slice that it continues."""
    slices: list[Slice] = []
    for piece in pieces:
        near = [each for each in reversed(slices) if within(each[-1], piece[0], SAME_MOVING_SLICE)]
        near.sort(key=lambda each: round(distance_mm(each[-1], piece[0])))
        found = next((each for each in near if _continues(each, piece, timing)), None)
        if found is None:
            slices.append(found := [])
        found.extend(piece)
    return slices


def _continues(frames: Slice, piece: Slice, timing: str | None) -> bool:
    """Names are no guide: an export may put the inversion time or a counter in them."""
    last, first = frames[-1], piece[0]

    def sequence(frame: DicomFrame) -> tuple[object, ...]:
        return frame.study, frame.kind, str(frame.get("ImageType")), frame.echo_ms

    def preparation(frame: DicomFrame) -> tuple[float, ...]:
        return (frame.trigger_ms,) if timing == "trigger" else stated_ms(frame)

    if last.series == first.series or sequence(last) != sequence(first):
        return False
    if len(piece) > 2 and (is_cine(frames) or is_cine(piece)):
        return False
    if len({varied(frames, timing), varied(piece, timing)} - {frozenset()}) > 1:
        return False
    step_s = seconds_between(last, first)
    at_once = 0 < step_s <= TOGETHER_S
    if any(preparation(last)) and any(preparation(first)) and preparation(last) != preparation(first):
        # Two whole scans in a row repeat their times. Far apart in time, one of the two must be too short to be a scan.
        if not within(last, first) or set(map(preparation, frames)) & set(map(preparation, piece)):
            return at_once and len(piece) == 1 and within(last, first)
        short = min(len(frames), len(piece)) < MIN_INVERSION_TIMES
        alike = last.number("FlipAngle") == first.number("FlipAngle") and _condition(last) == _condition(first)
        return at_once or (short and alike and 0 <= step_s <= _pause_s(_steps_s(frames)))
    if _is_prepared(frames, timing) or _is_prepared(piece, timing):
        return False
    if not within(last, first) and (delays_differ(last, first) or step_s < SHORTEST_BEAT_S):
        return False
    next_frame = len(piece) == 1 and (not first.clock_s or first.trigger_ms > last.trigger_ms)
    counts_on = next_frame or first.temporal_position > last.temporal_position
    return at_once or (step_s == 0 and (counts_on or first.trigger_ms > last.trigger_ms + 1000 * SHORTEST_BEAT_S))


def _condition(frame: DicomFrame) -> tuple[bool, bool]:
    """Whether it follows contrast, and whether it is under stress, as far as it says."""
    name = frame.description.lower()
    agent = str(frame.get("ContrastBolusAgent") or "").upper() not in ("", "NO", "NONE")
    return (agent or bool(_AFTER_CONTRAST.search(name))) and not _BEFORE_CONTRAST.search(name), "stress" in name


def _belongs(frames: Slice, scan: list[Slice], timing: str | None) -> bool:
    """Whether a slice is a further one of a scan."""
    first, lead = frames[0], scan[0][0]
    if (first.study, first.kind) != (lead.study, lead.kind):
        return False
    soon = min(seconds_between(each[-1], first) for each in scan) < PAUSE_S
    if not soon or any(within(first, each[0]) for each in scan):
        return False
    if any(first.series == each[0].series for each in scan):
        return True
    longest = max(scan, key=len)
    kind, its_kind = ((_is_prepared(each, timing), is_cine(each), varied(each, timing)) for each in (frames, longest))
    if (kind, _condition(first)) != (its_kind, _condition(lead)):
        return False
    at_once = abs(seconds_between(lead, first)) <= TOGETHER_S and (len(frames) == 1) == (len(longest) == 1)
    return any(kind) or at_once or (is_late_enhancement(frames) and is_late_enhancement(longest))
