"""`stillheart run`."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stillheart.cli.results.collect import collect
from stillheart.cli.results.folder import IMAGES, REPORT, ResultFolder
from stillheart.cli.results.summary import Summary, announce
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.results import MOCO_ONLINE
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store


def main(
    chain: str,
    source: Path,
    changes: list[tuple[str, str]],
    output: Path,
    force: bool,
    formats: list[str],
    normals: Path | None,
    **choice: Any,
) -> None:
    """Process a file with the stages that the server uses."""
    settings = settings_of(chain, dict(changes))
    named = [path / IMAGES if path.is_dir() else path for path in settings.paths().values()]  # a folder is a result
    folder = ResultFolder(output, force, tuple(formats), (source, *named)).scored_by(normals)
    announce(run(settings, source, choice, folder), output / REPORT)


def run(
    settings: Settings,
    source: Path,
    choice: Mapping[str, Any],
    folder: ResultFolder,
    about: Summary | None = None,
) -> Summary:
    """One scan from its input to its folder. `choice` goes to `read_scan`. The result is the summary."""
    scan = read_scan(source, settings.pipeline, prepared_ms=settings.prepared_ms(), **choice)
    return run_scan(settings, scan, folder, about)


def run_scan(
    settings: Settings, scan: Scan, folder: ResultFolder, about: Summary | None = None, store: Store | None = None
) -> Summary:
    """The same for a scan that has been read. With a `store`, it meets the other scans of its exam."""
    latencies_ms = []

    def results() -> Iterator[Reply]:
        """A frame's latency is the time from its original to its correction."""
        last = time.perf_counter()
        for reply in replies(scan.items, scan.header, settings, store):
            if reply.name == MOCO_ONLINE.name:
                latencies_ms.append(1000 * (time.perf_counter() - last))
            yield reply
            last = time.perf_counter()

    return collect(results(), scan.header, settings.chain, settings.public(), folder, lambda: (latencies_ms, {}), about)
