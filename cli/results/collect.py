"""Gathering a scan's results into its folder."""

import json
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from stillheart.cli.results import exports
from stillheart.cli.results.folder import IMAGES, REPORT, SUMMARY, ResultFolder
from stillheart.cli.results.normals import add_z, segment_rows
from stillheart.cli.results.protocol import describe_protocol
from stillheart.cli.results.report import scan_page
from stillheart.cli.results.slices import ScanResults
from stillheart.cli.results.summary import Summary, summarise
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.verdict import Finding, Outcome

PERCENTILES = (50, 90, 99, 100)

# The latency of each frame in ms, and any other timings. It is called when the scan has ended.
Stopwatch = Callable[[], tuple[Sequence[float], Mapping[str, float]]]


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
    summary = summarise(results, settings) | {"timings": {name: round(value, 3) for name, value in timings.items()}}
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
        summary["files"] = sorted(path.name for path in partial.iterdir())
        (partial / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    if failure:
        raise failure
    return summary
