"""The flow reserve's stage, and how it knows which scan was under stress."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from stillheart.gadgets.maps.perfusion import ABSOLUTE_UNITS, FLOW, MappedPass
from stillheart.gadgets.maps.segments import MappedSlice, Quantity, SegmentSettings
from stillheart.gadgets.measurements import Figure, rounded
from stillheart.gadgets.mrd.condition import REST, STRESS, stress_or_rest
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.record import Facts, SliceRecord
from stillheart.gadgets.pairs.stage import Paired, PairStage
from stillheart.gadgets.results import Series
from stillheart.gadgets.settings import OF_ONE_PATIENT
from stillheart.gadgets.store import Store
from stillheart.models import Check, NoPairError, PairedMap, Rule, map_reserve
from stillheart.models.pairs.reserve import wall_flow

RESERVE = Series("RESERVE", 18, "Flow reserve", "ratio", "bids:inferno")
SLOWER_PULSE = 1.1  # empirical: a beat that is longer by this factor speaks against stress


@dataclass(frozen=True, kw_only=True)
class ReserveSettings(SegmentSettings):
    """The settings of `ReserveStage`.

    Attributes
    ----------
    stress, rest
        The result folder of the other scan, by its condition. Without either, the exam's store is searched.
    condition
        Whether this scan is under `stress` or at `rest`, in place of what its name says.
    """

    stress: Path | None = field(default=None, metadata=OF_ONE_PATIENT)
    rest: Path | None = field(default=None, metadata=OF_ONE_PATIENT)
    condition: Literal["stress", "rest"] | None = field(default=None, metadata=OF_ONE_PATIENT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stress and self.rest:
            raise ScanError("Give the setting stress or rest, not both: it names the other scan's result")
        if self.condition and getattr(self, self.condition):
            raise ScanError(f"The settings condition and {self.condition} make both scans {self.condition}")

    def stated_condition(self) -> str:
        """The `condition`, or the opposite of that of the other scan."""
        return self.condition or (REST if self.stress else STRESS if self.rest else "")


class ReserveStage(PairStage):
    """Keeps each flow map in mL/min/g, and gives the second of a stress and a rest scan their ratio."""

    source, series, shown, product = FLOW, RESERVE, (0, 6), "reserve"

    def __init__(
        self, header: Header, settings: ReserveSettings, store: Store | None, given: list[SliceRecord] | None
    ) -> None:
        super().__init__(header, store, given)
        self._stated = settings.stated_condition()

    def facts(self, item: MappedSlice, quantity: Quantity) -> Facts:
        """The scan's name may hold the patient's, so only the condition that it states is kept."""
        assert isinstance(item, MappedPass)
        named = stress_or_rest(self._header, item.refined.source)
        return {
            "named": named,
            "absolute": quantity.units == ABSOLUTE_UNITS,
            "condition": self._stated or named,
            "beat_s": float(np.median(np.diff(np.sort(item.refined.time_s)))),
            "baseline_t1_ms": list(item.baseline_t1_ms),
            "blood_to_wall": item.blood_to_wall,
            "blood_upslope": item.blood_upslope,
        }

    def condition(self, own: SliceRecord) -> str:
        """By the settings, or else by its name."""
        return str(own.facts["condition"])

    def waits(self, own: SliceRecord) -> bool:
        """Either condition may come first."""
        return bool(own.facts["absolute"])

    def why_alone(self, own: SliceRecord) -> str:
        """Inline, only a stated condition shows that a reserve is wanted, and its second scan may yet come."""
        if self._given is not None:
            return "the other scan could not be corrected"
        wanted = self._store and own.facts["condition"]
        return f"the flow is not in {ABSOLUTE_UNITS}" if wanted and not own.facts["absolute"] else ""

    def pair(self, earlier: SliceRecord, own: SliceRecord, key: SliceKey, why_apart: str) -> Paired:
        """Only flows in mL/min/g have a ratio."""
        for each, scan in ((own, "this"), (earlier, "the other")):
            if not each.facts["absolute"]:
                raise NoPairError(f"the flow of {scan} scan is relative, and both must be in {ABSOLUTE_UNITS}")
        baseline = _stale_baseline(earlier.facts, own.facts)
        reserve, condition, evidence = self._ratio(earlier, own, why_apart, stale=baseline.failed)
        stress, rest = (own, earlier) if condition == STRESS else (earlier, own)
        figures = [
            this_scan(key, condition),
            Figure(key, ("reserve", "stress_flow"), rounded(wall_flow(stress.map), 3), "Stress flow", ABSOLUTE_UNITS),
            Figure(key, ("reserve", "rest_flow"), rounded(wall_flow(rest.map), 3), "Rest flow", ABSOLUTE_UNITS),
        ]
        note = f"the reserve takes this as the {condition} scan, {evidence}"
        return Paired(replace(reserve, checks=(*reserve.checks, baseline)), note, figures, condition=condition)

    def _ratio(
        self, earlier: SliceRecord, own: SliceRecord, why_apart: str, *, stale: bool
    ) -> tuple[PairedMap, str, str]:
        """The map under stress over that at rest, the condition of this scan, and how that is known."""
        stress_first, evidence = self._order(earlier, own, stale)
        stress, rest = (earlier, own) if stress_first else (own, earlier)
        ratio = map_reserve(stress.map, rest.map, stress_first=stress_first, why_apart=why_apart)
        return ratio, REST if stress_first else STRESS, evidence

    def _order(self, earlier: SliceRecord, own: SliceRecord, stale: bool) -> tuple[bool, str]:
        """Whether the earlier scan is the one under stress, and how that is known."""
        if self._given is not None:
            # One name may have been left over from a copied protocol, but hardly both.
            if earlier.facts["condition"] == self._stated and own.facts["named"] not in ("", self._stated):
                raise NoPairError(f"the settings make this the {self._stated} scan, but both scans say the opposite")
            return self._stated == REST, "as the settings say"
        theirs, ours = earlier.facts["condition"], own.facts["condition"]
        if theirs and theirs == ours:
            raise NoPairError(f"this scan and the earlier one both say that they are {ours} scans")
        if theirs and ours:
            return theirs == STRESS, "as the scans say"
        # One name is not enough, because the scan without one may be a repeat.
        ratio = wall_flow(earlier.map) / wall_flow(own.map)
        higher, lower = (earlier, own) if ratio > 1 else (own, earlier)
        clear = max(ratio, 1 / ratio) >= Rule.FLOW_FALLS.limit and earlier.usable and own.usable and not stale
        named_otherwise = higher.facts["condition"] == REST or lower.facts["condition"] == STRESS
        if not clear or named_otherwise or higher.facts["beat_s"] > SLOWER_PULSE * lower.facts["beat_s"]:
            raise NoPairError(
                "nothing shows clearly which scan was under stress; put stress and rest in their names, or give each"
                " the setting condition"
            )
        return ratio > 1, f"which is inferred: the flows differ by a factor of {max(ratio, 1 / ratio):.1f}"


def this_scan(key: SliceKey, condition: str) -> Figure:
    """The figure that says which of the pair this scan was taken for."""
    return Figure(key, ("reserve", "this_scan"), condition, "This scan")


def _stale_baseline(earlier: Facts, later: Facts) -> Check:
    """One `baseline_t1_ms` cannot scale both scans if the blood's signal over the wall's differs before the bolus."""
    low, high = sorted(each["blood_to_wall"] for each in (earlier, later))
    shared = later["baseline_t1_ms"] and later["baseline_t1_ms"] == earlier["baseline_t1_ms"]
    return Rule.STALE_BASELINE.check(high / low if shared else 1.0)
