"""The semi-quantitative reserve, for scans whose flow is not known in mL/min/g."""

import dataclasses

from stillheart.gadgets.maps.perfusion import UPSLOPE, MappedPass
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.condition import REST, STRESS
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.record import SliceRecord
from stillheart.gadgets.pairs.reserve import ReserveStage
from stillheart.gadgets.pairs.stage import Paired
from stillheart.gadgets.results import Series
from stillheart.models import NoPairError, map_reserve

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
        """Both upslopes must be by the second."""
        if all(each.facts["absolute"] for each in (earlier, own)):
            raise NoPairError("the flows have a reserve")
        earlier, own = (_over_the_bloods(each) for each in (earlier, own))
        stress_first, evidence = self.order(earlier, own, stale=False)
        stress, rest = (earlier, own) if stress_first else (own, earlier)
        index = map_reserve(stress.map, rest.map, stress_first=stress_first, why_apart=why_apart)
        condition = REST if stress_first else STRESS
        note = (
            "the reserve index is a ratio of upslopes, and reads lower than one of flows; "
            f"it takes this as the {condition} scan, {evidence}"
        )
        return Paired(index, note, [Figure(key, ("reserve", "this_scan"), condition, "This scan")], condition=condition)


def _over_the_bloods(record: SliceRecord) -> SliceRecord:
    """In percent, which is of the order of a flow."""
    if not (blood := record.facts.get("blood_upslope")):
        raise NoPairError("the blood's upslope is not known")
    return dataclasses.replace(record, map=dataclasses.replace(record.map, values=100 * record.map.values / blood))
