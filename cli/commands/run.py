"""`stillheart run`."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stillheart.cli.results.collect import announce, collect
from stillheart.cli.results.folder import ResultFolder
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import SERIES_KEY, Series
from stillheart.gadgets.settings import Settings


def main(
    chain: str,
    source: Path,
    changes: list[tuple[str, str]],
    output: Path,
    force: bool,
    formats: list[str],
    **choice: Any,
) -> None:
    """Process a file with the stages that the server uses."""
    settings = settings_of(chain, dict(changes))
    folder = ResultFolder(output, force, tuple(formats), (source, *settings.paths()))
    announce(run(settings, source, choice, folder), folder)


def run(
    settings: Settings,
    source: Path,
    choice: Mapping[str, Any],
    folder: ResultFolder,
    about: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """One scan from its input to its folder. `choice` goes to `read_scan`. The result is the summary."""
    scan, latencies_ms = read_scan(source, settings.pipeline, **choice), []

    def results() -> Iterator[Image]:
        """A frame's latency is the time from its original to its correction."""
        last = time.perf_counter()
        for image in process(scan.items, scan.header, settings):
            if image.meta[SERIES_KEY] == Series.MOCO_ONLINE.name:
                latencies_ms.append(1000 * (time.perf_counter() - last))
            yield image
            last = time.perf_counter()

    return collect(results(), scan.header, vars(settings), folder, lambda: (latencies_ms, {}), about)
