"""One heart within an exam: the scans that show the wall best lend their contour to those after contrast."""

import contextlib
import dataclasses
from collections.abc import Iterator

from stillheart.gadgets.maps.segments import MappedSlice
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.pairs.partners import Partners, why_moved
from stillheart.gadgets.pairs.record import SliceRecord
from stillheart.gadgets.store import Store
from stillheart.models import NoPairError
from stillheart.models.pairs.contour import carried_contour
from stillheart.models.pairs.ecv import is_native

# The maps that lend their contour, the best first. After contrast, scar looks like blood.
LENDERS = {"T1": "native T1 map", "T2": "T2 map", "FLOW": "first pass"}


class ContourStage:
    """Keeps the contour of each `MappedSlice` that can lend one, and gives it to the others at the same place.

    `given` holds the slices of a native T1 map that the user has named. A user's own mask is never replaced.
    """

    def __init__(self, header: Header, store: Store | None, given: list[SliceRecord] | None = None) -> None:
        self._partners = Partners(header, store, given, "contour")

    def push(self, item: object) -> Iterator[object]:
        """Take one item."""
        partners = self._partners
        if not (isinstance(item, MappedSlice) and item.quantities and (partners.store or partners.given)):
            yield item
            return
        quantity = item.quantities[0]
        # A contour takes its own uncertain pixels to the later scan, but not those that are suspect for their values.
        own = partners.record(item, dataclasses.replace(quantity, suspect=None), {"series": quantity.name})
        after_contrast = quantity.name == "T1" and not is_native(own.map.values, own.map.labels, own.map.pixel_mm)
        if after_contrast or quantity.name not in LENDERS:
            yield from self._borrowed(item, own)
            return
        yield item
        if own.usable and not item.segmentation.why_no_wall:
            with contextlib.suppress(OSError):  # the later scans then keep their own contours
                partners.keep(own, item.refined.key)

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _borrowed(self, item: MappedSlice, own: SliceRecord) -> Iterator[object]:
        lenders = []
        if not item.refined.segmentation:
            with contextlib.suppress(NoPairError):
                lenders = [each for each in self._partners.of(own) if each.usable and not why_moved(each, own)]
        for lender in sorted(lenders, key=lambda each: list(LENDERS).index(_series_of(each))):
            if heart := carried_contour(lender.map, own.map, item.segmentation):
                lent_by = LENDERS[_series_of(lender)]
                yield item.refined.finding("contour_carried", f"the contour follows that of the {lent_by}")
                yield dataclasses.replace(item, segmentation=heart)
                return
        yield item


def _series_of(record: SliceRecord) -> str:
    """The slices that the user has named do not state their series. They are of a native T1 map."""
    return str(record.facts.get("series", "T1"))
