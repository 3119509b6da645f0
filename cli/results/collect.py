"""Gathering a scan's results into its folder."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from stillheart.cli.results import exports, report
from stillheart.cli.results.folder import IMAGES, PLANES, REPORT, SUMMARY, ResultFolder, all_at_once
from stillheart.cli.results.slices import SliceResults, by_slice
from stillheart.gadgets.files import write_scan
from stillheart.gadgets.mrd.errors import describe, one_line
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.results import Outcome, Verdict
from stillheart.gadgets.settings import PATHS
from stillheart.gadgets.tracking.store import Tagging
from stillheart.gadgets.tracking.updates import scheduled_model

PERCENTILES = (50, 90, 99, 100)

# The latency of each frame in ms, and any other timings. It is called when the scan has ended.
Stopwatch = Callable[[], tuple[Sequence[float], Mapping[str, float]]]


def collect(
    results: Iterable[Image],
    header: Header,
    settings: dict[str, Any],
    folder: ResultFolder,
    stopwatch: Stopwatch,
    about: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a scan's results, and return their summary, to which `about` is added.

    If the scan fails, what came before the error is still kept, and then the error is raised.
    """
    folder.replaced(settings)
    images: list[Image] = []
    started, failure = time.perf_counter(), None
    try:
        images.extend(results)
    except Exception as error:
        if not images:
            raise
        failure = error
    latencies_ms, more = stopwatch()
    timings = {"scan_s": time.perf_counter() - started, **more}
    timings |= {f"latency_p{p}_ms": float(np.percentile(latencies_ms, p)) for p in PERCENTILES if latencies_ms}
    slices, model = by_slice(images), scheduled_model(images)
    summary = _summary(slices, settings, failure) | {
        "timings": {k: round(v, 3) for k, v in timings.items()},
        **(about or {}),
    }

    with all_at_once(folder.path, folder.replaced(settings)) as partial:
        write_scan(partial / IMAGES, Scan(header, images))
        (partial / REPORT).write_text(report.render(slices, summary, model, latencies_ms), encoding="utf-8")
        if model:
            (partial / PLANES).write_text(Tagging(Exam.of(header, images[0]), model).to_json(), encoding="utf-8")
        exports.write(partial, header, slices, folder.formats)
        summary["files"] = sorted(path.name for path in partial.iterdir())
        (partial / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    if failure:
        raise failure
    return summary


def announce(summary: Mapping[str, Any], folder: ResultFolder) -> None:
    """Print the verdict, and where to look."""
    print(f"{summary['verdict']}: {folder.path / REPORT}")
    for note in dict.fromkeys([summary["reason"], *(entry.get("flow") for entry in summary["slices"])]):
        if note:
            print(f"  {one_line(note)}")


def _summary(slices: list[SliceResults], settings: Mapping[str, Any], failure: Exception | None) -> dict[str, Any]:
    overall = Verdict(Outcome.FAILED, describe(failure)) if failure else Verdict()
    entries = []
    for results in slices:
        overall |= (verdict := results.verdict())
        optional = {"tracking": results.tracking(), "flow": results.flow_note(), "curves": results.curves()}
        entries.append(
            {
                "slice": results.number,
                "verdict": verdict.outcome.value,
                "reason": verdict.reason,
                "images": {name: len(members) for name, members in results.series.items()},
                **{key: value for key, value in optional.items() if value},
            }
        )
    return {
        "version": version("stillheart"),
        "settings": {name: "given" if name in PATHS and value else value for name, value in settings.items()},
        "verdict": overall.outcome.value,
        "reason": overall.reason,
        "slices": entries,
    }
