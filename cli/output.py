"""The folder of results: images.h5, summary.json, report.html and, where they apply, planes.json and curves.csv."""

import contextlib
import csv
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stillheart.cli import report
from stillheart.cli.slices import by_slice
from stillheart.gadgets.errors import describe
from stillheart.gadgets.exam import Exam
from stillheart.gadgets.files import write_scan
from stillheart.gadgets.header import Header
from stillheart.gadgets.records import Image, Scan
from stillheart.gadgets.results import Outcome, Verdict
from stillheart.gadgets.store import Tagging
from stillheart.gadgets.updates import scheduled_model
from stillheart.models.sectors import SECTOR_NAMES

IMAGES, SUMMARY, REPORT = "images.h5", "summary.json", "report.html"
PLANES, CURVES = "planes.json", "curves.csv"
OPTIONAL = {PLANES, CURVES}


def refuse_existing(paths: Iterable[Path], force: bool) -> None:
    """Fail before any work is done if an earlier result would be replaced unasked."""
    for path in paths:
        if path.exists() and not force:
            raise FileExistsError(f"{path} exists; --force replaces it")


def refuse_overwrite(folder: Path, source: Path | None, force: bool) -> None:
    """As `refuse_existing` for a result folder, whose files may never be the input."""
    paths = [folder / name for name in (IMAGES, SUMMARY, REPORT)]
    if source and source.resolve() in [path.resolve() for path in paths]:
        raise FileExistsError(f"{source} is the input; choose another output folder")
    refuse_existing(paths, force)


@contextlib.contextmanager
def all_at_once(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only when all of them are whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield Path(name)
        for path in sorted(Path(name).iterdir()):
            path.replace(folder / path.name)


def collect(
    results: Iterable[Image],
    header: Header,
    settings: Mapping[str, Any],
    folder: Path,
    more_timings: Callable[[], dict[str, float]] = dict,
) -> None:
    """Gather a scan's results and write them. If the scan fails, what came before the error is still kept."""
    images: list[Image] = []
    started, failure = time.perf_counter(), None
    try:
        images.extend(results)
    except Exception as error:
        failure = error
    timings = {"scan_s": round(time.perf_counter() - started, 4)} | more_timings()
    if images or not failure:
        summary = _summary(images, settings, timings, failure)
        _write(folder, header, images, summary)
        print(f"{summary['verdict']}: {folder / REPORT}")
    if failure:
        raise failure


def _summary(
    images: list[Image], settings: Mapping[str, Any], timings: Mapping[str, Any], failure: Exception | None
) -> dict[str, Any]:
    overall = Verdict(Outcome.FAILED, describe(failure)) if failure else Verdict()
    slices = []
    for results in by_slice(images):
        verdict = results.verdict()
        overall |= verdict
        counts = {name: len(members) for name, members in results.series.items()}
        slices.append(
            {
                "slice": results.number,
                "verdict": verdict.outcome.value,
                "reason": verdict.reason,
                "images": counts,
                **({"tracking": tracking} if (tracking := results.tracking()) else {}),
                **({"flow": note} if (note := results.flow_note()) else {}),
                **({"curves": curves} if (curves := results.curves()) else {}),
            }
        )
    return {
        "version": version("stillheart"),
        "settings": dict(settings),
        "verdict": overall.outcome.value,
        "reason": overall.reason,
        "slices": slices,
        "timings": dict(timings),
    }


def _write(folder: Path, header: Header, images: list[Image], summary: dict[str, Any]) -> None:
    with all_at_once(folder) as partial:
        write_scan(partial / IMAGES, Scan(header, images))
        (partial / REPORT).write_text(report.render(images, summary), encoding="utf-8")
        if model := scheduled_model(images):
            (partial / PLANES).write_text(Tagging(Exam.of(header, images[0]), model).to_json(), encoding="utf-8")
        if rows := list(_curve_rows(summary)):
            with (partial / CURVES).open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("slice", "sector", "time_s", "before", "after"), *rows])
        (partial / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        written = {path.name for path in partial.iterdir()}
    for name in OPTIONAL - written:  # an earlier result's files must not pass for this one's
        if (folder / name).resolve() != Path(summary["settings"].get("planes") or "").resolve():
            (folder / name).unlink(missing_ok=True)


def _curve_rows(summary: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    for entry in summary["slices"]:
        curves = entry.get("curves", {})
        for name in SECTOR_NAMES:
            if sector := curves.get("sectors", {}).get(name):
                for values in zip(curves["time_s"], sector["before"], sector["after"]):
                    yield entry["slice"], name, *map(float, values)
