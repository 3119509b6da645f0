"""summary.json, and the lines that a command prints from it."""

from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stillheart.cli.results.slices import ScanResults
from stillheart.gadgets.measurements import Figure, Table
from stillheart.gadgets.mrd.errors import describe, one_line
from stillheart.gadgets.verdict import Finding, Outcome, Verdict

Summary = dict[str, Any]  # as JSON has it
DETAILS = (
    "rests_unknown",
    "no_look_locker",
    "three_parameters",
    "two_echoes",
    "own_mask",
    "contour_carried",
    "no_hysteresis",
)


def summarise(results: ScanResults, settings: Mapping[str, object]) -> Summary:
    """The verdict and the figures of a scan, and of each of its slices."""
    slices = [
        {
            "slice": each.key.slice,
            "repeat": each.key.repeat,
            "role": each.key.role.value,
            **verdict_entries(results.tally.of(each.key)),
            "images": {name: len(members) for name, members in each.series.items()},
            **_nested(results.measured(Figure, each.key)),
            **_listed(results.measured(Table, each.key)),
        }
        for each in results.slices
    ]
    return {
        "version": version("stillheart"),
        "settings": dict(settings),
        **verdict_entries(results.tally.whole()),
        **_nested(results.measured(Figure, None)),
        "slices": slices,
    }


def verdict_entries(verdict: Verdict) -> Summary:
    """A verdict as the summary states it."""
    findings = [
        {
            "code": finding.code,
            "message": finding.message,
            "severity": finding.severity.value,
            "frames": list(finding.frames),
            "slice": finding.key and finding.key.slice,
        }
        for finding in verdict.findings
    ]
    return {"verdict": verdict.outcome.value, "reason": verdict.reason, "findings": findings}


def failure(error: BaseException | str) -> Summary:
    """The summary of a scan that gave nothing."""
    finding = Finding("scan_failed", error if isinstance(error, str) else describe(error), Outcome.FAILED)
    return verdict_entries(Verdict() | finding) | {"slices": [], "timings": {}}


def is_detail(finding: Summary) -> bool:
    """Whether a finding asks nothing of the reader, and so belongs with the details of a page."""
    return bool(finding["severity"] == Outcome.OK.value and finding["code"] in DETAILS)


def notes(summary: Summary) -> list[str]:
    """The messages of the findings that leave the verdict as it is but ask something of the reader, each once."""
    found = [each for each in summary["findings"] if not is_detail(each)]
    return list(dict.fromkeys(each["message"] for each in found if each["severity"] == Outcome.OK.value))


def several_studies(summary: Summary) -> list[str]:
    """The warning, if any, that what a cohort takes for one subject may be several."""
    n_studies = summary.get("studies", 1)
    return [f"the input holds {n_studies} studies, perhaps of different patients"] if n_studies > 1 else []


def announce(summary: Summary, report: Path) -> None:
    """Print the verdict, and where to look. Raises `ValueError` with the reason if it is `failed`."""
    if summary["verdict"] == Outcome.FAILED.value:
        raise ValueError(summary["reason"])
    print(f"{summary['verdict']}: {report}")
    for line in filter(None, [summary["reason"], *notes(summary)]):
        print(f"  {one_line(line)}")


def _listed(tables: Iterable[Table]) -> Summary:
    return {table.name: [dict(zip(table.columns, row)) for row in table.rows] for table in tables if table.title}


def tables_of(summary: Summary) -> Iterator[tuple[str, Summary]]:
    """The name of each table in a summary with each of its rows, which start with their slice and repeat.

    Those of an exam have their study and scan before that.
    """
    for scan in summary.get("scans", ()):
        yield from ((name, {"study": scan["study"], "scan": scan["name"]} | row) for name, row in tables_of(scan))
    for entry in summary.get("slices", ()):
        for name, rows in entry.items():
            if name != "findings" and isinstance(rows, list):
                place = {"slice": entry["slice"], "repeat": entry.get("repeat", 0)}
                yield from ((name, place | row) for row in rows if isinstance(row, dict))


def _nested(figures: Iterable[Figure]) -> Summary:
    root: Summary = {}
    for figure in figures:
        node = root
        for name in figure.name[:-1]:
            node = node.setdefault(name, {})
        node[figure.name[-1]] = figure.value
    return root
