"""An exam's own files: one summary, one table of segments and one page, beside the folders of its scans."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from stillheart.cli.results import pictures
from stillheart.cli.results.folder import IMAGES, REPORT, SUMMARY, write_csv
from stillheart.cli.results.report import page
from stillheart.cli.results.summary import Summary, notes, tables_of
from stillheart.gadgets import chain as chains
from stillheart.gadgets.files.mrd import read_series
from stillheart.gadgets.maps import segments
from stillheart.gadgets.maps.bullseye import label
from stillheart.gadgets.results import COMMENT_KEY, PART_KEY, window_of
from stillheart.gadgets.verdict import Outcome

COLUMNS = ("study", "scan", "slice", "repeat", *segments.COLUMNS)


def summarise_exam(scans: Sequence[Summary], passed_over: Sequence[Summary]) -> Summary:
    """An exam has the worst verdict of its scans, and of anything damaged that was passed over."""
    entries = [*scans, *passed_over]
    findings = [each | {"scan": scan["name"]} for scan in scans for each in scan["findings"]]
    faults = [f"{each.get('name', each['source'])}: {each['reason']}" for each in entries if each["verdict"] != "ok"]
    return {
        "version": version("stillheart"),
        "verdict": max((Outcome(each["verdict"]) for each in entries), key=list(Outcome).index).value,
        "reason": "; ".join(faults),
        "findings": findings,
        "studies": len({scan["study"] for scan in scans}),
        "scans": list(scans),
        "passed_over": list(passed_over),
    }


def write_exam(folder: Path, summary: Summary) -> None:
    """Write the exam's files into a `folder` that holds its scans' results. The summary gains their names."""
    rows = ([row.get(column) for column in COLUMNS] for name, row in tables_of(summary) if name == segments.TABLE)
    write_csv(folder / f"{segments.TABLE}.csv", COLUMNS, rows)
    cards = [_card(scan, folder) for scan in summary["scans"]]
    (folder / REPORT).write_text(page("exam.html", summary=summary, cards=cards), encoding="utf-8")
    summary["files"] = sorted(path.name for path in folder.iterdir())
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def _card(scan: Summary, folder: Path) -> dict[str, Any]:
    """What the page shows of one scan. Its table has a row for each quantity and slice, and a column a segment."""
    rows = [row for name, row in tables_of(scan) if name == segments.TABLE]
    lines: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        where = f"{row['slice']}" + f", repeat {row['repeat']}" * bool(row["repeat"])
        where += f" ({row['level']})" if row["level"] else ""
        text = "" if row["median"] is None else label(row["median"], row["reliable"])
        lines[", ".join(filter(None, [f"{row['quantity']} ({row['units']})", row["note"]]))][where][row["name"]] = {
            "text": text,
            "doubt": row["doubt"],
        }
    return {
        "scan": scan,
        "notes": notes(scan),
        "bullseyes": list(_bullseyes(scan["chain"], folder / scan["folder"])) if scan["folder"] else [],
        "columns": list(dict.fromkeys(row["name"] for row in sorted(rows, key=lambda row: _is_aha(row["segment"])))),
        "lines": lines,
    }


def _is_aha(segment: object) -> bool:
    return isinstance(segment, int)


def _bullseyes(chain: str, folder: Path) -> Iterator[dict[str, Any]]:
    """Those that the scanner would get, in the colours of their maps. A later one replaces an earlier."""
    palettes = {series.name: series.palette for series in chains.find(chain).series}
    images = read_series(folder / IMAGES, segments.BULLSEYE.index)
    for image in {(each.meta[COMMENT_KEY], each.head.repetition, each.head.set): each for each in images}.values():
        centre, width = window_of(image) or (0.5, 1.0)
        low, values = centre - width / 2, np.real(image.physical())
        # Dark text is written at the window's lower end. Like a segment without a value, it comes out black.
        above = np.where((values == 0) | np.isclose(values, low), 0, np.maximum(values - low, width / 1000))
        picture, bar = pictures.coloured(above, width, palettes.get(image.meta[PART_KEY]) or "gray")
        yield {"title": image.meta[COMMENT_KEY], "picture": picture, "bar": bar, "ends": (low, low + width)}
