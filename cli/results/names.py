"""What a reader calls a scan and its maps."""

import re
from collections.abc import Hashable, Sequence

from stillheart.cli.results.summary import Summary, segment_rows

# In the order in which a reader goes through them.
QUANTITY_NAMES = {
    "T1": "T1",
    "T2": "T2",
    "FLOW": "flow",
    "RESERVE": "flow reserve",
    "RESERVE_INDEX": "reserve index",
    "AVERAGE": "late enhancement",
    "PSIR": "late enhancement, PSIR",
    "ECV": "ECV",
}
OF_PAIRS = ("RESERVE", "RESERVE_INDEX", "ECV")
# The conditions that a map's name states. A quantity with two is of no use to a range until one is known.
CONDITIONS = {"T1": ("native", "post-contrast"), "T2": ("post-contrast",), "FLOW": ("stress", "rest")}
CHAIN_NAMES = {
    "molli": "T1",
    "sasha": "T1",
    "t2": "T2",
    "perfusion": "First pass",
    "average": "Late enhancement",
    "moco": "Motion correction",
    "recon": "Reconstruction",
    "tracking": "Tagged cines",
    "breathing": "Breathing scout",
}


def quantity_name(quantity: str, condition: str | None = None) -> str:
    """Such as "Native T1", from those two cells of a segment's row. Another package's map keeps its own name."""
    if quantity not in QUANTITY_NAMES:
        return quantity
    name = QUANTITY_NAMES[quantity]
    if condition in CONDITIONS.get(quantity, ()):
        name = f"{condition} {name}"
    return name[0].upper() + name[1:]


def reading_order(quantity: str, condition: str | None = None) -> tuple[int, bool]:
    """A key that sorts maps as they are read: stress before rest, and T1 after contrast beside its ECV."""
    order = list(QUANTITY_NAMES)
    if (quantity, condition) == ("T1", "post-contrast"):
        return order.index("PSIR"), True
    return order.index(quantity) if quantity in order else len(order), condition == "rest"


def scan_name(summary: Summary) -> str:
    """A scan is called after its own map or, if it has none, after its chain. It may be an entry of an exam."""
    chain = str(summary.get("chain") or summary.get("settings", {}).get("pipeline") or "Scan")
    own = next((row for _, row in segment_rows(summary) if row["quantity"] not in OF_PAIRS), None)
    name = quantity_name(own["quantity"], own.get("condition")) if own else CHAIN_NAMES.get(chain, chain)
    return name + chain_suffix(chain)


def chain_suffix(chain: str) -> str:
    """What a map's name must say of its chain. SASHA's values are not MOLLI's."""
    return " (SASHA)" if chain == "sasha" else ""


def repeat_suffix(repeat: int) -> str:
    """What a map's name must say of its repeat."""
    return f", repeat {repeat}" if repeat else ""


def scan_suffix(name: str) -> str:
    """The end of a scan's name that tells it from its like, and that the names of its maps take too."""
    return "".join(re.findall(r" \(SASHA\)| #\d+$", name))


def scan_names(scans: Sequence[Summary]) -> list[str]:
    """Those of an exam's scans. Namesakes within a study are numbered in their order."""
    named = [(scan.get("study"), scan_name(scan)) for scan in scans]
    return [name + number for (_, name), number in zip(named, namesake_numbers(named))]


def namesake_numbers(names: Sequence[Hashable]) -> list[str]:
    """For each name, " #1", " #2" and so on if it occurs more than once, or else an empty string."""
    return [f" #{names[: n + 1].count(name)}" if names.count(name) > 1 else "" for n, name in enumerate(names)]
