"""What ECV and the flow reserve share: finding a slice's partner, and reporting what the two give."""

import dataclasses
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.record import Facts, SliceRecord
from stillheart.gadgets.results import COMMENT_KEY, PART_KEY, Series, window
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding, Outcome, Verdict, findings_of
from stillheart.models import NoPairError, PairedMap, SliceMap
from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.pairs.slices import gap_between

log = logging.getLogger(__name__)


class Paired(NamedTuple):
    """A pair's map, and what is said of it.

    `note` becomes a finding. A `label`, such as "synthetic", goes wherever the map or its numbers do.
    """

    map: PairedMap
    note: str
    figures: list[Figure]
    label: str = ""


class PairStage(ABC):
    """Adds a pair's map to each `MappedSlice` that has a partner, and stores those that may become one.

    Parameters
    ----------
    header
        That of the scan.
    store
        Where partners are sought, and slices are left for later scans.
    given
        The slices of the earlier result that the user has named. With them, the store is not searched.

    Attributes
    ----------
    source, series, shown
        The series that is paired, the one that results, and its window.
    product
        What messages call the result. In lower case, it starts the codes of the findings and the names in the store.
    prefix
        Goes before those names, to keep apart maps that must never be paired with each other.
    """

    source: ClassVar[Series]
    series: ClassVar[Series]
    shown: ClassVar[tuple[float, float]]
    product: ClassVar[str]
    prefix: ClassVar[str] = ""

    def __init__(self, header: Header, store: Store | None, given: list[SliceRecord] | None) -> None:
        self._header, self._given, self._exam = header, given, Exam.named_by(header)
        self._store = store if store and (self._exam.digest or store.of_one_exam) else None
        self._code = self.product.lower()
        self._own_name = f"{self.prefix}{self._code}_{uuid.uuid4().hex}"

    @abstractmethod
    def facts(self, item: MappedSlice, quantity: Quantity) -> Facts:
        """What a partner must know of how this slice was made."""

    @abstractmethod
    def waits(self, own: SliceRecord) -> bool:
        """Whether a later scan could be paired with this slice."""

    @abstractmethod
    def pair(self, earlier: SliceRecord, own: SliceRecord, key: SliceKey, why_apart: str) -> Paired:
        """The map of two slices. Raises `NoPairError`."""

    def seeks(self, own: SliceRecord) -> bool:
        """Whether this slice's partner may be in the store."""
        return True

    def why_alone(self, own: SliceRecord) -> str:
        """What to say of a slice that has no partner, if one was to be expected."""
        return ""

    def push(self, item: object) -> Iterator[object]:
        """Take one item."""
        if isinstance(item, MappedSlice):
            yield from self._take(item)
        else:
            yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _take(self, item: MappedSlice) -> Iterator[object]:
        """The pair's findings go with its own quantity, so that they cast no doubt on this scan's own segments."""
        try:
            own = self._record(item)
        except NoPairError as error:
            yield item
            if self._given is not None:
                yield self._refusal(item, str(error))
            return
        item = dataclasses.replace(item, meta=own.meta())
        try:
            found = list(self._paired(item, own))
        except Exception as error:
            log.info("No %s", self.product, exc_info=not isinstance(error, NoPairError))
            found = [item, self._refusal(item, describe(error))]
        yield from found
        if self._store and self.waits(own):
            key = item.refined.key
            try:
                self._store.save(self._exam, f"{self._own_name}_{key.slice}_{key.repeat}.npz", own.to_bytes())
            except OSError as error:
                message = f"the map could not be kept for a later {self.product}: {error.strerror}"
                yield item.refined.finding("map_not_stored", message)

    def _refusal(self, item: MappedSlice, reason: str) -> Finding:
        """The result is incomplete only if the user has asked for the pair."""
        severity = Outcome.OK if self._given is None else Outcome.INCOMPLETE
        return item.refined.finding(f"no_{self._code}", f"no {self.product}: {reason}", severity)

    def _record(self, item: MappedSlice) -> SliceRecord:
        refined = item.refined
        quantity = next((each for each in item.quantities if each.name == self.source.name), None)
        if quantity is None or not refined.usable.any():
            raise NoPairError(f"this slice has no {self.source.name} map")
        frames = refined.images[refined.usable]
        found = SliceMap.of(
            quantity.values, frames, item.segmentation, refined.pixel_mm, refined.plane, quantity.suspect
        )
        verdict, exam = refined.verdict, Exam.of(self._header, refined.source)
        return SliceRecord(found, refined.key.slice, exam, verdict.outcome, verdict.reason, self.facts(item, quantity))

    def _paired(self, item: MappedSlice, own: SliceRecord) -> Iterator[object]:
        candidates = self._stored(own) if self._given is None else self._given
        refusals = []
        for earlier in _partners(candidates, own):
            try:
                paired = self.pair(earlier, own, item.refined.key, _why_moved(earlier, own))
            except NoPairError as error:
                refusals.append(error)
            else:
                yield from self._reported(item, earlier, paired)
                return
        if refusals:
            raise refusals[0]
        if reason := self.why_alone(own):
            raise NoPairError(reason)
        yield item

    def _stored(self, own: SliceRecord) -> list[SliceRecord]:
        """The slices of the exam's other scans, oldest first."""
        if not (self._store and self.seeks(own)):
            return []
        found = []
        for name in self._store.names(self._exam, f"{self.prefix}{self._code}_"):
            try:
                if not name.startswith(self._own_name):
                    found.append(SliceRecord.from_bytes(self._store.load(self._exam, name)))
            except Exception:
                log.warning("A stored map cannot be read", exc_info=True)
        if self._store.of_one_exam:
            return found
        return [each for each in found if each.exam.digest == own.exam.digest and not own.exam.is_stale(each.exam)]

    def _reported(self, item: MappedSlice, earlier: SliceRecord, paired: Paired) -> Iterator[object]:
        refined, result, series = item.refined, paired.map, self.series
        verdict = Verdict((refined.finding(self._code, paired.note),))
        if earlier.outcome is not Outcome.OK:
            message = f"the {self.product} rests on an earlier scan that is {earlier.outcome.value}: {earlier.reason}"
            verdict |= refined.finding("earlier_scan", message, earlier.outcome)
        for finding in findings_of(result.checks, refined.key):
            verdict |= dataclasses.replace(finding, message=f"the {self.product} should not be used: {finding.message}")
        notes = [paired.label]
        if result.why_no_map:
            notes.append(f"by segment only: {result.why_no_map}")
            message = f"there is no pixel map of {self.product}, only segment values: {result.why_no_map}"
            verdict |= refined.finding("slices_apart", message, Outcome.INCOMPLETE)
        else:
            label = {PART_KEY: paired.label, COMMENT_KEY: f"{series.name} {paired.label}"} if paired.label else {}
            yield refined.result(series, result.values, window(*self.shown) | label)
        quantity = Quantity(
            series.name,
            series.units,
            result.values,
            self.shown,
            note="; ".join(filter(None, notes)),
            verdict=verdict,
            segments=result.segments,
        )
        yield from paired.figures
        yield dataclasses.replace(item, quantities=(*item.quantities, quantity))
        yield from verdict.findings


def _why_moved(earlier: SliceRecord, own: SliceRecord) -> str:
    """Why the two planes cannot be compared. A file that does not state the patient's position shows no change."""
    stated = earlier.exam.patient_position and own.exam.patient_position
    return own.exam.why_moved(earlier.exam, "earlier scan") if stated else ""


def _partners(candidates: list[SliceRecord], own: SliceRecord) -> list[SliceRecord]:
    """The slices that coincide with this one or, failing that, those at the nearest place.

    The usable ones come first, and of those the latest. Slices without patient geometry go by their numbers.
    """
    candidates = [each for each in reversed(candidates) if each.outcome is not Outcome.FAILED]
    if not candidates:
        return []
    gaps = [gap_between(each.map, own.map) for each in candidates]
    nearest = min(gaps, key=lambda gap: (not gap.coincide, not gap.near, gap.distance_mm))
    alike = [
        each
        for each, gap in zip(candidates, gaps)
        if (gap.coincide if nearest.coincide else np.allclose(gap, nearest, atol=1))
    ]
    placed = is_placed(own.map.plane)
    return sorted(alike, key=lambda each: (not placed and each.number != own.number, not each.usable))
