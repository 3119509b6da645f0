"""A cohort's tables: `batch.csv`, and each of the results' own, joined. They cover every result in the folder."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stillheart.cli.results.folder import ResultFolder, refuse_foreign
from stillheart.cli.results.summary import (
    Summary,
    failure,
    frames_left_out,
    notes,
    scans_of,
    segment_rows,
    several_studies,
    tables_of,
    worst_quality,
)
from stillheart.cli.spreadsheet import csv_cell, write_csv
from stillheart.gadgets.verdict import Outcome

TABLE = "batch.csv"
# The figures of a slice's quality that are comparable between chains.
FIGURES = (
    "motion_found_mm",
    "motion_left_mm",
    "worst_frame_mm",
    "wall_valid_share",
    "misfit",
    "flow_shared_sd_percent",
)
COLUMNS = (
    *("verdict", "reason", "slices", "flow", "seconds", "source", "findings", "notes"),
    *(*FIGURES, "wall_sd", "n_frames_left_out", "reliable_share"),
)


class Subject(NamedTuple):
    """One scan or exam of a cohort. Its `source` is empty if that is not known. `remark` joins its notes."""

    summary: Summary
    source: str
    remark: str = ""


def check_table(output: Path, unit: str, force: bool) -> None:
    """Fail before any work is done if `batch.csv` is there and is not a table of this `unit`."""
    _check_heading(output / TABLE, (unit, *COLUMNS[:2]), force)


def earlier_subjects(output: Path, unit: str) -> dict[str, Subject]:
    """Every result in the folder, and each input that failed without one and is still there.

    No summary holds a path, so the sources come from the earlier table.
    """
    listed = {}
    if (output / TABLE).is_file():
        with (output / TABLE).open(newline="", encoding="utf-8", errors="replace") as file:
            listed = {row[unit]: row for row in csv.DictReader(file, restval="") if unit in row and "source" in row}
    subjects = {}
    for folder in sorted(output.glob("[!.]*/")):
        if {"verdict", "timings"} <= (summary := ResultFolder(folder).summary()).keys():
            row = listed.pop(str(csv_cell(folder.name)), {})
            subjects[folder.name] = Subject({"findings": []} | summary, row.get("source", ""))
    for cell, row in listed.items():
        if row.get("verdict") == Outcome.FAILED.value and row["source"] and Path(row["source"]).exists():
            name = cell[1:] if csv_cell(cell[1:]) == cell else cell
            subjects[name] = Subject(failure(row.get("reason", "")), row["source"])
    return dict(sorted(subjects.items()))


def write_tables(partial: Path, output: Path, unit: str, subjects: Mapping[str, Subject], force: bool) -> None:
    """Write into `partial` the tables that are to replace those in `output`. `unit` heads their first column."""
    write_csv(partial / TABLE, (unit, *COLUMNS), ((name, *_row(each)) for name, each in subjects.items()))
    joined = defaultdict(list)
    for name, each in subjects.items():
        for kind, row in tables_of(each.summary):
            joined[f"{kind}.csv"].append({unit: name, **{key: row[key] for key in row if key != unit}})
    for file, rows in joined.items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        _check_heading(output / file, columns[:2], force)
        write_csv(partial / file, columns, ([row.get(column) for column in columns] for row in rows))


def _check_heading(table: Path, first_columns: Sequence[str], force: bool) -> None:
    """A table is ours if it starts with these columns."""
    refuse_foreign(table, lambda content: content.startswith(",".join(first_columns).encode()), force)


def _row(subject: Subject) -> tuple[object, ...]:
    summary = subject.summary
    scans = scans_of(summary)
    slices = [entry for scan in scans for entry in scan["slices"]]
    is_judged = any("quality" in entry for entry in slices)
    reliable = [row["reliable"] for scan in scans for _, row in segment_rows(scan)]
    return (
        summary["verdict"],
        summary["reason"],
        len(slices),
        "; ".join(dict.fromkeys(entry["flow"] for entry in slices if "flow" in entry)),
        summary["timings"].get("scan_s"),
        subject.source,
        " ".join(dict.fromkeys(finding["code"] for finding in summary["findings"])),
        "; ".join(filter(None, [subject.remark, *several_studies(summary), *notes(summary)])),
        *(worst_quality(slices, name) for name in FIGURES),
        worst_quality(slices, "wall_sd") if len(scans) == 1 else None,  # it has the units of the scan's map
        sum(len(frames_left_out(entry)) for entry in slices) if is_judged else None,
        round(sum(reliable) / len(reliable), 3) if reliable else None,
    )
