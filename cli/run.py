"""`stillheart run`."""

from pathlib import Path

from stillheart.cli.output import collect, refuse_overwrite
from stillheart.gadgets.chain import load, properties
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings


def main(
    chain: str, source: Path, series: str | None, changes: list[tuple[str, str]], output: Path, force: bool
) -> None:
    """Process a file with the stages that the server uses."""
    settings = Settings.parse(properties(load(chain)) | dict(changes))
    refuse_overwrite(output, source, force)
    scan = read_scan(source, series)
    collect(process(scan.items, scan.header, settings), scan.header, vars(settings), output)
