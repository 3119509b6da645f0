"""The semi-quantitative reserve, for scans whose flow is not known in mL/min/g."""

import dataclasses

from stillheart.gadgets.maps.perfusion import UPSLOPE, MappedPass
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.record import SliceRecord
from stillheart.gadgets.pairs.reserve import ReserveStage, this_scan
from stillheart.gadgets.pairs.stage import Paired
from stillheart.gadgets.results import Series
from stillheart.models import NoPairError

RESERVE_INDEX = Series("RESERVE_INDEX", 21, "Reserve index (upslopes)", "ratio", "bids:inferno")


class ReserveIndexStage(ReserveStage):
    """The wall's upslope over the blood's, under stress over at rest (Al-Saadi et al., Circulation 2000;101:1379).

    It reads lower than the reserve of flow, and is given only in its place. `ReserveStage` says why there is neither.
    """

    source, series, shown, product = UPSLOPE, RESERVE_INDEX, (0, 4), "reserve index"
    reports_refusals = False

    def quantity(self, item: MappedSlice) -> Quantity | None:
        """The upslope is no row of the segments, and travels beside them."""
        if not (isinstance(item, MappedPass) and item.upslope is not None):
            return None
        return dataclasses.replace(item.quantities[0], values=item.upslope)

    def waits(self, own: SliceRecord) -> bool:
        """The other scan's flow may turn out to be relative."""
        return True

    def pair(self, earlier: SliceRecord, own: SliceRecord, key: SliceKey, why_apart: str) -> Paired:
        """Both scans must have frame times, so that their upslopes are per second."""
        if all(each.facts["absolute"] for each in (earlier, own)):
            raise NoPairError("the flows have a reserve")
        index, condition, evidence = self._ratio(_relative(earlier), _relative(own), why_apart, stale=False)
        note = (
            "the reserve index is a ratio of upslopes, and reads lower than one of flows; "
            f"it takes this as the {condition} scan, {evidence}"
        )
        return Paired(index, note, [this_scan(key, condition)], condition=condition)


def _relative(record: SliceRecord) -> SliceRecord:
    """Its upslope in percent of the blood's, which is of the order of a flow, as `map_reserve` expects."""
    if not (blood := record.facts.get("blood_upslope")):
        raise NoPairError("the blood's upslope is not known")
    return dataclasses.replace(record, map=dataclasses.replace(record.map, values=100 * record.map.values / blood))
