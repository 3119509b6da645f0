"""What a page opens with: the verdict in words, the findings, the bull's-eyes and the tables of segments."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from stillheart.cli.results.report.maps import colour_scale
from stillheart.cli.results.summary import Summary, is_detail
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.maps import segments
from stillheart.gadgets.maps.bullseye import N_SEGMENTS, Bullseye, Wedge, label
from stillheart.gadgets.measurements import rounded
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import PART_KEY, window_of
from stillheart.gadgets.verdict import Outcome

MEANINGS = {
    Outcome.OK: "Nothing was found that speaks against this result.",
    Outcome.INCOMPLETE: "Something was missing or damaged. The result comes from what was left.",
    Outcome.UNRELIABLE: "There is a result, but it holds numbers that should not be used.",
    Outcome.WORSE: "Registration made frames agree less, so they are shown uncorrected.",
    Outcome.FAILED: "A step ended in an error. What came before it is shown.",
}


def meaning(summary: Summary) -> str:
    """The verdict as a sentence."""
    return MEANINGS[Outcome(summary["verdict"])]


def findings(found: Iterable[Summary], *, placed: bool, details: bool = False) -> list[dict[str, str]]:
    """Each of a summary's findings once, the worst first. If `placed`, each names the slices that it concerns.

    They are those that ask something of the reader or, with `details`, the others.
    """
    found = [each for each in found if is_detail(each) == details]
    slices: dict[tuple[str, str], set[int]] = defaultdict(set)
    for each in sorted(found, key=lambda each: -list(Outcome).index(Outcome(each["severity"]))):
        if each["code"] == "scan_failed" and each["message"].endswith(tuple(message for message, _ in slices)):
            continue  # the error that ended the scan only repeats a slice's
        slices[each["message"], each["severity"]] |= {each["slice"]} - {None}
    return [
        {"message": message, "severity": severity, "where": _slice_list(numbers) if placed and numbers else ""}
        for (message, severity), numbers in slices.items()
    ]


def _slice_list(numbers: set[int]) -> str:
    return f"{'slice' if len(numbers) == 1 else 'slices'} {', '.join(map(str, sorted(numbers)))}"


def bullseyes(images: Iterable[Image], chain: Chain[Any]) -> list[dict[str, Any]]:
    """Those among `images`, in the colours of their maps. A later one replaces an earlier."""
    palettes = {series.name: series.palette for series in chain.series}
    drawn = {}
    for image in images:
        if bullseye := Bullseye.read(image):
            centre, width = window_of(image) or (0.5, 1.0)
            name = str(image.meta[PART_KEY])
            drawn[bullseye.title, bullseye.repeat] = {
                "title": bullseye.title + (f", repeat {bullseye.repeat}" if bullseye.repeat else ""),
                "segments": [_wedge(number, bullseye) for number in range(1, N_SEGMENTS + 1)],
                **colour_scale(palettes.get(name, ""), centre - width / 2, centre + width / 2),
            }
    return list(drawn.values())


def _wedge(number: int, bullseye: Bullseye) -> dict[str, Any]:
    if number not in bullseye.segments:
        return {"wedge": Wedge.of(number), "value": None}
    value, reliable = bullseye.segments[number]
    text = label(rounded(value, segments.DIGITS), reliable)  # rounded as in the table, or a last digit could differ
    return {"wedge": Wedge.of(number), "value": value, "text": text}


def segment_tables(summary: Summary) -> list[dict[str, Any]]:
    """One table for each quantity and slice of a scan."""
    groups: dict[str, dict[SliceKey, list[Summary]]] = defaultdict(lambda: defaultdict(list))
    for entry in summary["slices"]:
        for row in entry.get(segments.TABLE, ()):
            groups[f"{row['quantity']} ({row['units']})"][SliceKey(entry["slice"], entry["repeat"])].append(row)
    return [_table(title, key, rows) for title, slices in groups.items() for key, rows in slices.items()]


def _table(title: str, key: SliceKey, rows: list[Summary]) -> dict[str, Any]:
    doubts: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row["doubt"]:
            doubts[row["doubt"]].append(row["name"])
    notes = list(dict.fromkeys(row["note"] for row in rows if row["note"]))
    for doubt, names in doubts.items():
        notes.append(f"? Do not use {'these values' if len(names) == len(rows) else ', '.join(names)}: {doubt}")
    where = ", ".join(filter(None, [str(key), rows[0]["level"]]))
    return {"title": title, "where": where, "rows": list(map(_row, rows)), "notes": notes}


def _row(row: Summary) -> Summary:
    return row | {
        "name": f"{row['segment']} {row['name']}" if isinstance(row["segment"], int) else row["name"],
        "median": "" if row["median"] is None else label(row["median"], row["reliable"]),
        "sd": "" if row["sd"] is None else label(row["sd"], reliable=True),
    }
