"""Where a slice finds the same slice of the exam's earlier scans, and is left for the later ones."""

import logging
import uuid

import numpy as np

from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.record import Facts, SliceRecord
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Outcome
from stillheart.models import NoPairError, SliceMap
from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.pairs.slices import gap_between

log = logging.getLogger(__name__)


class Partners:
    """The records of one `kind` in the exam's `store` or, if the user has named an earlier result, those `given`.

    Attributes
    ----------
    store
        None if there is none, or if the header does not say which exam this is.
    """

    def __init__(self, header: Header, store: Store | None, given: list[SliceRecord] | None, kind: str) -> None:
        self._header, self.given, self._exam = header, given, Exam.named_by(header)
        self.store = store if store and (self._exam.digest or store.of_one_exam) else None
        self._kind, self._own_name = kind, f"{kind}_{uuid.uuid4().hex}"

    def record(self, item: MappedSlice, quantity: Quantity, facts: Facts) -> SliceRecord:
        """A slice of this scan, with one of its maps."""
        refined = item.refined
        frames = refined.images[refined.usable]
        found = SliceMap.of(
            quantity.values, frames, item.segmentation, refined.pixel_mm, refined.plane, quantity.suspect
        )
        verdict, exam = refined.verdict, Exam.of(self._header, refined.source)
        return SliceRecord(found, refined.key.slice, exam, verdict.outcome, verdict.reason, facts)

    def keep(self, own: SliceRecord, key: SliceKey) -> None:
        """Leave a slice for the later scans. Raises `OSError`."""
        if self.store:
            self.store.save(self._exam, f"{self._own_name}_{key.slice}_{key.repeat}.npz", own.to_bytes())

    def of(self, own: SliceRecord) -> list[SliceRecord]:
        """The slices that coincide with this one or, failing that, those at the nearest place.

        The usable ones come first, and of those the latest. Slices without patient geometry go by their numbers,
        and so does one that lies halfway between two.
        Raises `NoPairError` if the store holds nothing but records that cannot be read.
        """
        earlier = self._stored(own) if self.given is None else self.given
        candidates = [each for each in reversed(earlier) if each.outcome is not Outcome.FAILED]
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

        def preference(each: SliceRecord) -> tuple[bool, bool, bool]:
            other_number = each.number != own.number
            return other_number and not placed, not each.usable, other_number and not nearest.coincide

        return sorted(alike, key=preference)

    def _stored(self, own: SliceRecord) -> list[SliceRecord]:
        """The slices of the exam's other scans, oldest first."""
        if not self.store:
            return []
        found, damaged = [], False
        for name in self.store.names(self._exam, f"{self._kind}_"):
            try:
                if not name.startswith(self._own_name):
                    found.append(SliceRecord.from_bytes(self.store.load(self._exam, name)))
            except Exception:
                damaged = True
                log.warning("A stored map cannot be read", exc_info=True)
        if not self.store.of_one_exam:
            found = [each for each in found if each.exam.digest == own.exam.digest and not own.exam.is_stale(each.exam)]
        if damaged and not any(gap_between(each.map, own.map).coincide for each in found):
            raise NoPairError("an earlier map in the exam's store is damaged; pair the two scans offline")
        return found


def why_moved(earlier: SliceRecord, own: SliceRecord) -> str:
    """Why the two planes cannot be compared. A file that does not state the patient's position shows no change."""
    stated = earlier.exam.patient_position and own.exam.patient_position
    return own.exam.why_moved(earlier.exam, "earlier scan") if stated else ""
