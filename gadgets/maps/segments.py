"""The segment stage: the heart's labels, each map's numbers by AHA segment, and a bull's-eye of them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from stillheart.gadgets.maps.bullseye import Bullseye, draw_bullseye, pooled
from stillheart.gadgets.measurements import Cell, Figure, Table, rounded
from stillheart.gadgets.mrd.condition import NATIVE, POST_CONTRAST, native_or_post
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Meta
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import COMMENT_KEY, PART_KEY, UNITS_KEY, Result, Series, SliceEnd, window
from stillheart.gadgets.settings import OF_ONE_PATIENT, Settings
from stillheart.gadgets.verdict import Finding, Verdict
from stillheart.models import Segment, Segmentation, SlicePlane, measure_segments, slice_levels
from stillheart.models.anatomy.bearings import find_bearings, is_placed
from stillheart.models.anatomy.levels import Level, outer_radius_mm
from stillheart.models.anatomy.wall import RIGHT_CAVITY
from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize

SEGMENTATION = Series("SEGMENTATION", 13, "Segmentation", palette="bids:viridis")
BULLSEYE = Series("BULLSEYE", 14, "Bull's-eye", role="AHA", live=True)
SEGMENT_SERIES = (SEGMENTATION, BULLSEYE)
TABLE = "segments"
DIGITS = 4  # significant ones, in the table
COLUMNS = (
    *("segment", "name", "level", "quantity", "units", "median", "sd", "n_pixels", "reliable"),
    *("inner_median", "outer_median", "doubt", "note", "condition", "level_assumed"),
)
BY_STACK, BY_SIZE, BY_SETTING = "its place in the stack", "its size alone", "the setting"  # how a level is known
LEVEL_NAMES = {"base": "basal", "mid": "mid-ventricular", "apex": "apical"}


@dataclass(frozen=True, kw_only=True)
class SegmentSettings(Settings):
    """The settings of `SegmentStage`.

    Attributes
    ----------
    levels
        `base`, `mid` or `apex` for each slice, in the order of their numbers. One stands for all.
    mask
        A NIfTI file, or a folder of them, whose labels replace ours on the slices that it covers.
    condition
        That of this scan, in place of what its name or its map shows. Only a first pass takes `stress` and `rest`.
    protocol
        A name for the scanner and sequence, by which normal ranges are matched in place of what the scan states.
    """

    levels: tuple[Level, ...] | None = None
    protocol: str | None = None
    mask: Path | None = dataclasses.field(default=None, metadata=OF_ONE_PATIENT)
    condition: Literal["native", "post-contrast", "stress", "rest"] | None = dataclasses.field(
        default=None, metadata=OF_ONE_PATIENT
    )

    def stated_condition(self) -> str:
        """The `condition` if this chain takes it, or else an empty string. A scanner's dialog sends it to all."""
        return str(self.condition) if self.condition in (NATIVE, POST_CONTRAST) else ""


@dataclass(frozen=True)
class Quantity:
    """A map whose numbers are wanted by segment.

    Attributes
    ----------
    name, units
        Those of its series.
    values
        (row, column), with NaN where there is no value.
    shown
        The lowest and highest value of its window.
    suspect
        (row, column): the pixels whose value cannot be trusted.
    note
        What a reader of its numbers must know, such as "synthetic".
    verdict
        What is known of it beyond its slice's verdict. It may say that none of its values can be used.
    segments
        Its own way to its numbers, from the slice's level and the septum's direction.
    of_pair
        It is made from two scans, so it has the condition of neither.
    """

    name: str
    units: str
    values: Floats
    shown: tuple[float, float]
    suspect: Mask | None = None
    note: str = ""
    verdict: Verdict = Verdict()
    segments: Callable[[Level, Doubles | None], list[Segment]] | None = None
    of_pair: bool = False


@dataclass(frozen=True)
class MappedSlice:
    """A `MapStage` yields this to have a slice's maps read by segment. SEGMENTATION gets the `meta`.

    A stage that knows how to tell the scan's `condition` sets it. Otherwise the setting or the scan's name gives it.
    """

    refined: RefinedSlice
    segmentation: Segmentation
    quantities: tuple[Quantity, ...] = ()
    meta: Meta = dataclasses.field(default_factory=dict)
    condition: str | None = dataclasses.field(default=None, kw_only=True)


@dataclass
class _Slice:
    """What is kept of a slice: its maps, and not its frames. `result` is its SEGMENTATION."""

    result: Result
    plane: SlicePlane
    pixel_mm: PixelSize
    segmentation: Segmentation
    quantities: tuple[Quantity, ...]
    condition: str
    placing: object = None  # the level and the septum's direction that `segments` were read with
    assumed_level: Level | None = None  # its level, if nothing but its size shows that
    segments: list[list[Segment]] = dataclasses.field(default_factory=list)  # for each quantity

    def radius_mm(self) -> float | None:
        return None if self.segmentation.why_no_wall else outer_radius_mm(self.segmentation.labels, self.pixel_mm)

    def toward_septum(self) -> Doubles | None:
        """In patient coordinates, if this slice shows it."""
        if self.segmentation.why_no_wall or not is_placed(self.plane):
            return None
        bearings = find_bearings(self.segmentation.labels, self.pixel_mm, self.plane)
        return bearings.septal @ self.plane.axes if bearings and bearings.seen else None

    def measured(self, quantity: Quantity, level: Level, toward_septum: Doubles | None) -> list[Segment]:
        if quantity.segments:
            return quantity.segments(level, toward_septum)
        labels, suspect = self.segmentation.labels, self.segmentation.with_doubtful(quantity.suspect)
        return measure_segments(
            quantity.values, labels, self.pixel_mm, self.plane, level, suspect=suspect, toward_septum=toward_septum
        )


class SegmentStage:
    """`MappedSlice` in; a SEGMENTATION result and the table `segments` out.

    A later slice may change the level of an earlier one, whose table is then sent again. A `RefinedSlice` without a
    map still takes its place in the stack. The bull's-eyes follow the last slice that the header declares, or else
    the end of the scan.
    """

    def __init__(self, header: Header, settings: SegmentSettings) -> None:
        self._levels, self._n_declared = settings.levels, header.count("slice")
        self._header, self._condition = header, settings.stated_condition()
        self._slices: dict[SliceKey, _Slice] = {}
        self._planes: dict[SliceKey, SlicePlane] = {}  # of those too that have no map
        self._ended: set[int] = set()
        self._undrawn: set[int] = set()  # repeats

    def push(self, item: object) -> Iterator[object]:
        """Take one item."""
        if isinstance(item, MappedSlice):
            yield from self._take(item)
            return
        yield item
        if isinstance(item, RefinedSlice) and not item.key.arterial and item.key not in self._planes:
            self._planes[item.key] = item.plane
            yield from self._measure(item.key.repeat)
        elif isinstance(item, SliceEnd):
            self._ended.add(item.key.slice)
            if item.last and len(self._ended) >= self._n_declared:
                yield from self._bullseyes()

    def close(self) -> Iterator[object]:
        """Draw what has not been."""
        yield from self._bullseyes()

    def _take(self, item: MappedSlice) -> Iterator[object]:
        refined, segmentation, key = item.refined, item.segmentation, item.refined.key
        result = refined.result(
            SEGMENTATION, segmentation.labels.astype(np.uint16), window(0, RIGHT_CAVITY) | item.meta
        )
        condition = item.condition
        if condition is None:
            condition = self._condition or native_or_post(self._header, refined.source)
        self._slices[key] = _Slice(result, refined.plane, refined.pixel_mm, segmentation, item.quantities, condition)
        self._planes[key] = refined.plane
        self._undrawn.add(key.repeat)
        yield Figure(key, ("condition",), condition or None)
        yield result
        if segmentation.why_no_wall:
            yield refined.finding("no_wall", f"no segments: {segmentation.why_no_wall}")
        elif not is_placed(refined.plane):
            message = "no AHA segments: the input has no patient geometry to tell anterior from inferior"
            yield refined.finding("not_oriented", message)
        yield from self._measure(key.repeat)

    def _of_repeat(self, repeat: int) -> dict[SliceKey, _Slice]:
        return {key: self._slices[key] for key in sorted(self._slices) if key.repeat == repeat}

    def _levels_of(self, repeat: int) -> dict[SliceKey, tuple[Level, str]]:
        """The level of each slice of a repeat, and how it is known."""
        keys = sorted(key for key in self._planes if key.repeat == repeat)
        radii_mm = [self._slices[key].radius_mm() if key in self._slices else None for key in keys]
        found = slice_levels([self._planes[key] for key in keys], radii_mm)
        levels = {key: (level, BY_STACK if stacked else BY_SIZE) for key, (level, stacked) in zip(keys, found)}
        stated = self._levels or ()
        if len(stated) == 1:
            stated *= len(keys)
        elif max(len(keys), self._n_declared) == 1:  # a list does not say which level is that of a lone slice
            stated = ()
        return levels | {key: (level, BY_SETTING) for key, level in zip(keys, stated)}

    def _measure(self, repeat: int) -> Iterator[object]:
        """The table of each slice that is new, or whose level or septum has changed."""
        stack, levels = self._of_repeat(repeat), self._levels_of(repeat)
        septum = next((seen for each in stack.values() if (seen := each.toward_septum()) is not None), None)
        for key, each in stack.items():
            level, source = levels[key]
            placing = (level, source, septum is None)
            if each.segmentation.why_no_wall or not each.quantities or each.placing == placing:
                continue
            each.placing = placing
            self._undrawn.add(repeat)
            each.segments = [each.measured(quantity, level, septum) for quantity in each.quantities]
            known = level if is_placed(each.plane) or source == BY_SETTING else None
            each.assumed_level = known if source == BY_SIZE else None
            yield Figure(key, ("level",), known, f"Level, from {source}" if known else "")
            yield Table(key, TABLE, COLUMNS, tuple(_rows(each, known)), "Segments")

    def _bullseyes(self) -> Iterator[Result]:
        for repeat in sorted(self._undrawn):
            rings: dict[tuple[str, str], list[tuple[_Slice, Quantity, list[Segment]]]] = defaultdict(list)
            for each in self._of_repeat(repeat).values():
                for quantity, segments in zip(each.quantities, each.segments):
                    if segments and isinstance(segments[0].segment, int):
                        rings[quantity.name, quantity.units].append((each, quantity, segments))
            yield from map(_bullseye, rings.values())
        self._undrawn.clear()


def withheld(table: Table, verdict: Verdict) -> Table:
    """A table of segments under a `verdict` on the whole scan, which may be known only after the table was made."""
    if table.name != TABLE or verdict.outcome.usable:
        return table
    changes: dict[str, Cell] = {"reliable": False, "doubt": f"the scan is {verdict.outcome.value}"}
    rows = (tuple(changes.get(column, cell) for column, cell in zip(table.columns, row)) for row in table.rows)
    return dataclasses.replace(table, rows=tuple(rows))


def _doubt(each: _Slice, quantity: Quantity, segment: Segment) -> str:
    if not (outcome := each.result.verdict.outcome).usable:
        return f"the slice is {outcome.value}"
    against = Verdict(tuple(finding for finding in quantity.verdict.findings if not finding.severity.usable))
    return against.reason or segment.doubt


def _rows(each: _Slice, level: Level | None) -> Iterator[tuple[Cell, ...]]:
    for quantity, segments in zip(each.quantities, each.segments):
        for one in segments:
            median, sd, inner, outer = (
                None if value is None else rounded(value, DIGITS)
                for value in (one.median, one.sd, one.inner_median, one.outer_median)
            )
            doubt = _doubt(each, quantity, one)
            place = (one.segment, one.name, level, quantity.name, quantity.units)
            condition = "" if quantity.of_pair else each.condition
            remarks = (doubt, quantity.note, condition, bool(each.assumed_level) if level else None)
            yield *place, median, sd, one.n_pixels, not doubt, inner, outer, *remarks


def _level_assumed(level: Level, key: SliceKey | None) -> Finding:
    message = (
        f"the slice is assumed to be {LEVEL_NAMES[level]}, by its size alone; if it is not, give the setting levels"
    )
    return Finding("level_assumed", message, key=key)


def _bullseye(rings: list[tuple[_Slice, Quantity, list[Segment]]]) -> Result:
    values: dict[int, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    verdict = Verdict()
    for each, quantity, segments in rings:
        verdict |= each.result.verdict | quantity.verdict
        if each.assumed_level:  # only now is it known that no further slice will place it
            verdict |= _level_assumed(each.assumed_level, each.result.source.key)
        for one in segments:
            if isinstance(one.segment, int) and one.median is not None:
                values[one.segment][not _doubt(each, quantity, one)].append(one.median)
    first, quantity, _ = rings[0]
    shown = {number: pooled(found) for number, found in values.items()}
    notes = dict.fromkeys(note.partition(":")[0] for _, one, _ in rings for note in one.note.split("; ") if note)
    if any(each.assumed_level for each, _, _ in rings):
        notes["level assumed"] = None
    title = ", ".join([f"{quantity.name} ({quantity.units})", *notes])
    meta = window(*quantity.shown) | {UNITS_KEY: quantity.units, PART_KEY: quantity.name, COMMENT_KEY: title}
    key = first.result.source.key
    meta |= Bullseye(title, key.repeat if key else 0, shown).meta()
    source = dataclasses.replace(first.result.source, key=None)
    return Result(BULLSEYE, draw_bullseye(shown, quantity.shown, title), source, verdict, meta)
