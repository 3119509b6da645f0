"""Gathering a scan's results into its folder."""

import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from stillheart.cli.results import exports
from stillheart.cli.results.folder import IMAGES, REPORT, ResultFolder, write_summary
from stillheart.cli.results.normals import add_z
from stillheart.cli.results.protocol import describe_protocol
from stillheart.cli.results.report import scan_page
from stillheart.cli.results.slices import ScanResults
from stillheart.cli.results.summary import Summary, segment_rows, verdict_entries
from stillheart.gadgets import pipeline
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.measurements import Figure, Table
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.results import MOCO_ONLINE
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding, Outcome

PERCENTILES = (50, 90, 99, 100)

# The latency of each frame in ms, and any other timings. It is called when the scan has ended.
Stopwatch = Callable[[], tuple[Sequence[float], Mapping[str, float]]]


def run_scan(
    settings: Settings, scan: Scan, folder: ResultFolder, about: Summary | None = None, store: Store | None = None
) -> Summary:
    """Run a scan's chain here, and collect its results. With a `store`, it meets the other scans of its exam."""
    latencies_ms = []

    def results() -> Iterator[Reply]:
        """A frame's latency is the time from its original to its correction."""
        last = time.perf_counter()
        for reply in pipeline.replies(scan.items, scan.header, settings, store):
            if reply.name == MOCO_ONLINE.name:
                latencies_ms.append(1000 * (time.perf_counter() - last))
            yield reply
            last = time.perf_counter()

    return collect(results(), scan.header, settings.chain, settings.public(), folder, lambda: (latencies_ms, {}), about)


def collect(
    replies: Iterable[Reply],
    header: Header,
    chain: Chain[Any],
    settings: Mapping[str, object],
    folder: ResultFolder,
    stopwatch: Stopwatch,
    about: Summary | None = None,
) -> Summary:
    """Write a scan's results, and return their summary, to which `about` is added.

    If the scan fails, what came before the error is still kept, and then the error is raised.
    """
    folder.check()
    received: list[Reply] = []
    started, failure = time.perf_counter(), None
    try:
        received.extend(replies)
    except Exception as error:
        if not received:
            raise
        failure = error
        traceback.clear_frames(error.__traceback__)  # or the stages and their frames would stay in memory
    latencies_ms, more = stopwatch()
    timings = {"scan_s": time.perf_counter() - started, **more}
    timings |= {f"latency_p{p}_ms": float(np.percentile(latencies_ms, p)) for p in PERCENTILES if latencies_ms}

    results = ScanResults(received)
    if failure:
        results.tally.fail(Finding("scan_failed", describe(failure), Outcome.FAILED))
    summary = _summarise(results, settings) | {"timings": {name: round(value, 3) for name, value in timings.items()}}
    summary |= about or {}
    folder.spare_earlier(summary)
    if any(segment_rows(summary)):
        summary["protocol"] = describe_protocol(results, header, chain, summary)
    if folder.normals is not None:
        add_z(summary, folder.normals)
    with folder.writing() as partial:
        write_scan(partial / IMAGES, Scan(header, results.images))
        page = scan_page.render(results, header, chain, summary, latencies_ms)
        (partial / REPORT).write_text(page, encoding="utf-8")
        for name, make in chain.documents.items():
            if text := make(header, results.images):
                (partial / name).write_text(text, encoding="utf-8")
        exports.write(partial, header, results, folder.formats, summary)
        write_summary(partial, summary)
    if failure:
        raise failure
    return summary


def _summarise(results: ScanResults, settings: Mapping[str, object]) -> Summary:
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


def _listed(tables: Iterable[Table]) -> Summary:
    return {table.name: [dict(zip(table.columns, row)) for row in table.rows] for table in tables if table.title}


def _nested(figures: Iterable[Figure]) -> Summary:
    root: Summary = {}
    for figure in figures:
        node = root
        for name in figure.name[:-1]:
            node = node.setdefault(name, {})
        node[figure.name[-1]] = figure.value
    return root
