"""An exam's own files: one summary, one table of segments and one page, beside the folders of its scans."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from stillheart.cli.results.folder import REPORT, write_summary
from stillheart.cli.results.report import exam_page
from stillheart.cli.results.summary import Summary, severity_rank, tables_of
from stillheart.cli.spreadsheet import write_csv
from stillheart.gadgets.maps import segments

COLUMNS = ("study", "scan", "slice", "repeat", *segments.COLUMNS)


def summarise_exam(scans: Sequence[Summary], passed_over: Sequence[Summary]) -> Summary:
    """An exam has the worst verdict of its scans, and of anything damaged that was passed over."""
    entries = [*scans, *passed_over]
    findings = [each | {"scan": scan["name"]} for scan in scans for each in scan["findings"]]
    faults = [f"{each.get('name', each['source'])}: {each['reason']}" for each in entries if each["verdict"] != "ok"]
    return {
        "version": version("stillheart"),
        "verdict": max((each["verdict"] for each in entries), key=severity_rank),
        "reason": "; ".join(faults),
        "findings": findings,
        "studies": len({scan["study"] for scan in scans}),
        "scans": list(scans),
        "passed_over": list(passed_over),
    }


def write_exam(folder: Path, summary: Summary) -> None:
    """Write the exam's files into a `folder` that holds its scans' results. The summary gains their names."""
    rows = [row for name, row in tables_of(summary) if name == segments.TABLE]
    columns = (*COLUMNS, "z") if any("z" in row for row in rows) else COLUMNS
    write_csv(folder / f"{segments.TABLE}.csv", columns, ([row.get(column) for column in columns] for row in rows))
    (folder / REPORT).write_text(exam_page.render(summary, folder), encoding="utf-8")
    exam_page.link_scans(summary, folder)
    write_summary(folder, summary)
