"""`stillheart replay`."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.markup import escape

from stillheart.cli.output import collect, refuse_overwrite
from stillheart.cli.progress import progress_bar
from stillheart.gadgets import wire
from stillheart.gadgets.chain import load, with_changes
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.records import Image, Scan
from stillheart.simulator.client import Replay


def main(
    source: Path,
    series: str | None,
    changes: list[tuple[str, str]],
    chain: str,
    host: str,
    port: int,
    realtime: bool,
    output: Path,
    force: bool,
) -> None:
    """Send a file to a server, and keep what it returns."""
    request: wire.ChainName | wire.ChainXml = wire.ChainName(chain)
    if changes:
        request = wire.ChainXml(with_changes(load(chain), dict(changes)))
    elif chain.endswith(".xml") and Path(chain).is_file():
        request = wire.ChainXml(load(chain))
    refuse_overwrite(output, source, force)
    settings = {"pipeline": Path(chain).stem, **dict(changes), "realtime": realtime}
    send(read_scan(source, series), request, (host, port), settings, output, realtime=realtime)


def send(
    scan: Scan,
    chain: wire.ChainName | wire.ChainXml,
    address: tuple[str, int],
    settings: Mapping[str, Any],
    output: Path,
    *,
    realtime: bool = False,
    on_reply: Callable[[Image], None] = lambda _: None,
) -> None:
    """Replay a scan behind a progress bar, write the result folder and print the latencies."""
    progress = progress_bar()
    task = progress.add_task(escape(settings["pipeline"]), total=scan.n_items)
    replay = Replay(scan, chain, address, realtime=realtime, on_sent=lambda: progress.advance(task))

    def replies() -> Iterator[Image]:
        with progress:
            for reply in replay:
                on_reply(reply)
                yield reply

    collect(replies(), scan.header, settings, output, replay.timings)
    if timings := replay.timings():
        print(", ".join(f"{name} {value:g}" for name, value in timings.items()))
