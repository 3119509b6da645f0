"""`stillheart replay`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.markup import escape

from stillheart.cli.arguments import LOOPBACK
from stillheart.cli.progress import progress_bar
from stillheart.cli.results.collect import collect
from stillheart.cli.results.folder import REPORT, ResultFolder
from stillheart.cli.results.summary import announce
from stillheart.gadgets import chain as chains
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts.chain_xml import installed, load, settings_of, with_changes
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.settings import path_names
from stillheart.simulator.clients.replay import Replay


def main(
    source: Path,
    changes: list[tuple[str, str]],
    chain: str,
    host: str,
    port: int,
    gadget_port: int,
    realtime: bool,
    output: Path,
    force: bool,
    formats: list[str],
    **choice: Any,
) -> None:
    """Send a file to a server, and keep what it returns."""
    request = _request(chain, dict(changes), gadget_port)
    # Gadgetron's chains have names such as molli_connect.xml, and another server's may be anything.
    asked = chain if isinstance(request, wire.ChainName) else request.document.decode(errors="replace")
    known = [name for name in chains.names() if re.match(f"{name}(_|\\.|$)", asked) or f'"{name}"' in asked]
    pipeline = max(known, key=len, default="recon")
    shown = {name: "given" if name in path_names(pipeline) else value for name, value in changes}
    settings = {"pipeline": pipeline if known else Path(chain).stem, **shown, "realtime": realtime}
    folder = ResultFolder(output, force, tuple(formats), (source,))
    preparation = chains.find(pipeline).frames.preparation
    gives_times = preparation and preparation.array in dict(changes)  # any other setting is for the server to judge
    given_ms = settings_of(pipeline, dict(changes)).prepared_ms() if gives_times else ()
    scan = read_scan(source, pipeline, prepared_ms=given_ms, **choice)
    send(scan, request, (host, port), chains.find(pipeline), settings, folder, realtime=realtime)


def _request(chain: str, changes: dict[str, str], gadget_port: int) -> wire.ChainName | wire.ChainXml:
    """A server's chain takes no settings, so with `changes` it is sent whole, as `install-chains` writes it."""
    ours, file_name = installed((LOOPBACK, gadget_port)), chain.removesuffix(".xml") + ".xml"
    is_file = chain not in chains.names() and Path(chain).is_file()
    if changes:
        return wire.ChainXml(
            with_changes(ours[file_name] if file_name in ours and not is_file else load(chain), changes)
        )
    if is_file and chain.endswith(".xml"):
        return wire.ChainXml(load(chain))
    return wire.ChainName(file_name if file_name in ours else chain)  # Gadgetron takes the name as that of a file


def send(
    scan: Scan,
    request: wire.ChainName | wire.ChainXml,
    address: tuple[str, int],
    chain: chains.Chain[Any],
    settings: dict[str, Any],
    folder: ResultFolder,
    *,
    realtime: bool = False,
    on_reply: Callable[[Image], None] = lambda _: None,
) -> None:
    """Replay a scan behind a progress bar, write the result folder and print the latencies."""
    progress = progress_bar()
    task = progress.add_task(escape(settings["pipeline"]), total=scan.n_items)
    replay = Replay(scan, request, address, realtime=realtime, on_sent=lambda: progress.advance(task))

    def replies() -> Iterator[Reply]:
        with progress:
            for reply in replay:
                on_reply(reply)
                yield Reply.read(reply)

    def stopwatch() -> tuple[list[float], dict[str, float]]:
        return replay.latencies_ms, {"worst_send_lag_ms": replay.worst_lag_ms} if realtime else {}

    summary = collect(replies(), scan.header, chain, settings, folder, stopwatch)
    announce(summary, folder.path / REPORT)
    print("  " + ", ".join(f"{name} {value:.1f}" for name, value in summary["timings"].items()))
