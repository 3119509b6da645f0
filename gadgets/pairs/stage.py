"""What ECV and the flow reserve share: finding a slice's partner, and reporting what the two give."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.partners import Partners, why_moved
from stillheart.gadgets.pairs.record import Facts, SliceRecord
from stillheart.gadgets.results import COMMENT_KEY, PART_KEY, Series, window
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding, Outcome, Verdict, findings_of
from stillheart.models import NoPairError, PairedMap

log = logging.getLogger(__name__)


class Paired(NamedTuple):
    """A pair's map, and what is said of it.

    `note` becomes a finding. A `label`, such as "synthetic", goes wherever the map or its numbers do.
    `condition` is that of this scan, if the pair has shown it.
    """

    map: PairedMap
    note: str
    figures: list[Figure]
    label: str = ""
    condition: str = ""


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
    reports_refusals
        Whether it says why there is no pair.
    """

    source: ClassVar[Series]
    series: ClassVar[Series]
    shown: ClassVar[tuple[float, float]]
    product: ClassVar[str]
    prefix: ClassVar[str] = ""
    reports_refusals: ClassVar[bool] = True

    def __init__(self, header: Header, store: Store | None, given: list[SliceRecord] | None) -> None:
        self._code = self.product.lower().replace(" ", "_")
        # The store finds records by how their names start, and "reserve_" must not find those of the reserve index.
        self._partners = Partners(header, store, given, self.prefix + self._code.replace("_", ""))
        self._header, self._given, self._store = header, given, self._partners.store

    @abstractmethod
    def facts(self, item: MappedSlice, quantity: Quantity) -> Facts:
        """What a partner must know of how this slice was made."""

    @abstractmethod
    def condition(self, own: SliceRecord) -> str:
        """The condition of this scan as far as it shows it alone, or an empty string."""

    @abstractmethod
    def waits(self, own: SliceRecord) -> bool:
        """Whether a later scan could be paired with this slice."""

    @abstractmethod
    def pair(self, earlier: SliceRecord, own: SliceRecord, key: SliceKey, why_apart: str) -> Paired:
        """The map of two slices. Raises `NoPairError`."""

    def quantity(self, item: MappedSlice) -> Quantity | None:
        """The map of `source`, if the slice has one."""
        return next((each for each in item.quantities if each.name == self.source.name), None)

    def seeks(self, own: SliceRecord) -> bool:
        """Whether this slice's partner may be in the store."""
        return True

    def why_alone(self, own: SliceRecord) -> str:
        """What to say of a slice that has no partner, if one was to be expected."""
        return ""

    def remarks(self, own: SliceRecord, key: SliceKey) -> list[Finding]:
        """What to say of this slice, whether or not it has a partner."""
        return []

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
        """The pair's findings go with its own quantity, so that this scan's own segments stay reliable."""
        try:
            own = self._record(item)
        except NoPairError as error:
            yield item
            if self._given is not None:
                yield from self._refusal(item, str(error))
            return
        item = dataclasses.replace(item, meta=own.meta(), condition=item.condition or self.condition(own))
        yield from self.remarks(own, item.refined.key)
        try:
            found = list(self._paired(item, own))
        except Exception as error:
            log.info("No %s", self.product, exc_info=not isinstance(error, NoPairError))
            found = [item, *self._refusal(item, describe(error))]
        yield from found
        if self._store and self.waits(own):
            try:
                self._partners.keep(own, item.refined.key)
            except OSError as error:
                message = f"the map could not be kept for a later {self.product}: {error.strerror}"
                yield item.refined.finding("map_not_stored", message)

    def _refusal(self, item: MappedSlice, reason: str) -> Iterator[Finding]:
        """The result is incomplete only if the user has asked for the pair."""
        severity = Outcome.OK if self._given is None else Outcome.INCOMPLETE
        if self.reports_refusals:
            yield item.refined.finding(f"no_{self._code}", f"no {self.product}: {reason}", severity)

    def _record(self, item: MappedSlice) -> SliceRecord:
        quantity = self.quantity(item)
        if quantity is None or not item.refined.usable.any():
            raise NoPairError(f"this slice has no {self.source.name} map")
        return self._partners.record(item, quantity, self.facts(item, quantity))

    def _paired(self, item: MappedSlice, own: SliceRecord) -> Iterator[object]:
        refusals = []
        partners = self._partners.of(own) if self._given is not None or self.seeks(own) else []
        for earlier in partners:
            try:
                paired = self.pair(earlier, own, item.refined.key, why_moved(earlier, own))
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
            of_pair=True,
        )
        yield from paired.figures
        yield dataclasses.replace(
            item, quantities=(*item.quantities, quantity), condition=paired.condition or item.condition
        )
        yield from verdict.findings
