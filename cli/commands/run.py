"""`stillheart run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stillheart.cli.results.collect import run_scan
from stillheart.cli.results.folder import IMAGES, REPORT, ResultFolder
from stillheart.cli.results.summary import Summary, announce
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.settings import Settings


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
