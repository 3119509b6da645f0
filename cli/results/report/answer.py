"""What a page opens with: the verdict in words, the motion, the findings and the tables of segments."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from stillheart.cli.results.names import quantity_name
from stillheart.cli.results.summary import (
    Summary,
    frames_left_out,
    is_detail,
    segment_rows,
    severity_rank,
    slice_key,
    worst_quality,
)
from stillheart.gadgets.maps import segments
from stillheart.gadgets.maps.bullseye import label
from stillheart.gadgets.verdict import Outcome, counted

MEANINGS = {
    Outcome.OK: "No technical fault speaks against this result.",
    Outcome.INCOMPLETE: "Something was missing or damaged. The result comes from what was left.",
    Outcome.UNRELIABLE: "There is a result, but it holds numbers that should not be used.",
    Outcome.WORSE: "Registration made frames agree less, so they are shown uncorrected.",
    Outcome.FAILED: "A step ended in an error. What came before it is shown.",
}


def meaning(summary: Summary) -> str:
    """The verdict as a sentence."""
    return MEANINGS[Outcome(summary["verdict"])]


def motion(entries: Sequence[Summary]) -> dict[str, str]:
    """The most that was `found` and `left` in any of these slices, in mm. Without both, it is empty."""
    found_mm, left_mm = worst_quality(entries, "motion_found_mm"), worst_quality(entries, "motion_left_mm")
    if found_mm is None or left_mm is None:
        return {}
    where = ", at most in any slice" if len(entries) > 1 else ""
    return {"found": f"{found_mm:.1f}", "left": f"{left_mm:.1f}", "where": where}


def left_out(summary: Summary) -> list[dict[str, Any]]:
    """For each slice of a scan with frames that no map has used: its place on the scan's page, its name and those."""
    return [
        {"index": index, "name": str(slice_key(entry)), "frames": frames}
        for index, entry in enumerate(summary["slices"])
        if (frames := frames_left_out(entry))
    ]


def findings(found: Iterable[Summary], *, placed: bool, details: bool = False) -> list[dict[str, str]]:
    """Each of a summary's findings once, the worst first. If `placed`, each names the slices that it concerns.

    They are those that ask something of the reader or, with `details`, the others.
    """
    found = [each for each in found if is_detail(each) == details]
    slices: dict[tuple[str, str], set[int]] = defaultdict(set)
    for each in sorted(found, key=lambda each: -severity_rank(each["severity"])):
        if each["code"] == "scan_failed" and each["message"].endswith(tuple(message for message, _ in slices)):
            continue  # the error that ended the scan only repeats a slice's
        slices[each["message"], each["severity"]] |= {each["slice"]} - {None}
    return [
        {"message": message, "severity": severity, "where": _slice_list(numbers) if placed and numbers else ""}
        for (message, severity), numbers in slices.items()
    ]


def _slice_list(numbers: set[int]) -> str:
    return f"{'slice' if len(numbers) == 1 else 'slices'} {', '.join(map(str, sorted(numbers)))}"


def quantities(entry: Summary) -> list[str]:
    """The maps of a slice that have segments, by the names of their series."""
    return list(dict.fromkeys(row["quantity"] for row in entry.get(segments.TABLE, ())))


def rows_of(entry: Summary, quantity: str) -> list[Summary]:
    """The segments of one map of a slice."""
    return [row for row in entry.get(segments.TABLE, ()) if row["quantity"] == quantity]


def segment_warning(summary: Summary) -> str:
    """How many segments of a scan should not be used, where its verdict does not already warn of them."""
    count = sum(isinstance(row["segment"], int) and not row["reliable"] for _, row in segment_rows(summary))
    if not count or not Outcome(summary["verdict"]).usable:
        return ""
    return f"{counted(count, 'segment')} with a question mark should not be used"


def remarks(entries: Sequence[Summary], quantity: str) -> list[str]:
    """What must stand beside a map's numbers in these slices: its notes and, for a flow, the SD of its level."""
    notes = [row["note"] for entry in entries for row in rows_of(entry, quantity) if row["note"]]
    if quantity == "FLOW" and (sd_percent := worst_quality(entries, "flow_shared_sd_percent")):
        notes.append(f"All values ±{sd_percent}% (SD of the flow's level)")
    return list(dict.fromkeys(notes))


def z_label(z: float, reliable: bool) -> str:
    """A z-score as it is written."""
    return f"{z:+.1f}" if reliable else f"{z:+.1f}?"


def segment_tables(summary: Summary) -> list[dict[str, Any]]:
    """One table for each quantity and slice of a scan."""
    names = dict.fromkeys(name for entry in summary["slices"] for name in quantities(entry))
    return [_table(entry, name) for name in names for entry in summary["slices"] if name in quantities(entry)]


def _table(entry: Summary, quantity: str) -> dict[str, Any]:
    rows, notes = rows_of(entry, quantity), remarks([entry], quantity)
    doubts: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row["doubt"]:
            doubts[row["doubt"]].append(row["name"])
    for doubt, names in doubts.items():
        notes.append(f"? Do not use {'these values' if len(names) == len(rows) else ', '.join(names)}: {doubt}")
    return {
        "title": f"{quantity_name(quantity, rows[0].get('condition'))} ({rows[0]['units']})",
        "where": ", ".join(filter(None, [str(slice_key(entry)), rows[0]["level"]])),
        "quantity": quantity,
        "has_z": any(row.get("z") is not None for row in rows),
        "rows": list(map(_row, rows)),
        "notes": notes,
    }


def _row(row: Summary) -> Summary:
    medians = ("median", "inner_median", "outer_median")
    return row | {
        **{name: "" if row[name] is None else label(row[name], row["reliable"]) for name in medians},
        "name": f"{row['segment']} {row['name']}" if isinstance(row["segment"], int) else row["name"],
        "sd": "" if row["sd"] is None else label(row["sd"], reliable=True),
        "z": "" if row.get("z") is None else z_label(row["z"], row["reliable"]),
    }
