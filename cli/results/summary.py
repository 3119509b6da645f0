"""Reading the summary of a scan or an exam, and stating a verdict in one."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from stillheart.gadgets.mrd.errors import describe, one_line
from stillheart.gadgets.mrd.identity import Role, SliceKey
from stillheart.gadgets.verdict import Finding, Outcome, Verdict

Summary = dict[str, Any]  # as JSON has it
# The findings that only record how a result was made.
DETAILS = (
    "rests_unknown",
    "no_look_locker",
    "three_parameters",
    "two_echoes",
    "own_mask",
    "contour_carried",
    "no_hysteresis",
)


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


def severity_rank(verdict: str) -> int:
    """The place of a verdict or a severity among the outcomes: zero for `ok`, and higher for worse."""
    return list(Outcome).index(Outcome(verdict))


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


def tables_of(summary: Summary) -> Iterator[tuple[str, Summary]]:
    """The name of each table in a summary with each of its rows, which start with their slice and repeat.

    Those of an exam have their study and scan before that.
    """
    for scan in summary.get("scans", ()):
        yield from ((name, {"study": scan["study"], "scan": scan["name"]} | row) for name, row in tables_of(scan))
    for entry in summary.get("slices", ()):
        for name, rows in entry.items():
            if name != "findings" and isinstance(rows, list):
                place = {"slice": entry["slice"], "repeat": slice_key(entry).repeat}
                yield from ((name, place | row) for row in rows if isinstance(row, dict))


def scans_of(summary: Summary) -> list[Summary]:
    """The scans of an exam, or the one scan of any other result."""
    return list(summary.get("scans", [summary]))


def slice_key(entry: Summary) -> SliceKey:
    """That of a slice's entry. The first release stated neither repeat nor role."""
    return SliceKey(entry["slice"], entry.get("repeat", 0), Role(entry.get("role", Role.MYOCARDIAL)))


def worst_quality(entries: Iterable[Summary], name: str) -> float | None:
    """The worst value of one figure of quality in these slices' entries, or None if none of them has it."""
    values: list[float | None] = [entry.get("quality", {}).get(name) for entry in entries]
    known = [value for value in values if value is not None]
    return min(known, default=None) if name == "wall_valid_share" else max(known, default=None)


def frames_left_out(entry: Summary) -> list[int]:
    """The frames of a slice that no map has used."""
    return list(entry.get("quality", {}).get("frames_left_out") or ())


def segment_rows(scan: Summary) -> Iterator[tuple[Summary, Summary]]:
    """Each row of segments in a scan's summary, after the entry of its slice."""
    return ((entry, row) for entry in scan.get("slices", ()) for row in entry.get("segments", ()))


def is_usable(row: Summary) -> bool:
    """Whether a row of segments has a value that can be trusted."""
    return bool(row["reliable"]) and row["median"] is not None
