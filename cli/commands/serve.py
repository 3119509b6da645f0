"""`stillheart serve`."""

import contextlib
import logging
import threading
from pathlib import Path

from stillheart.cli.arguments import CLIENT_PORT
from stillheart.gadgets.hosts.server import listening


def main(
    host: str, port: int | None, gadget_port: int | None, state: Path | None, changes: list[tuple[str, str]]
) -> None:
    """Serve until interrupted. Beside a Gadgetron, which owns the client port, only the gadget port opens."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if port is None and gadget_port is None:
        port = CLIENT_PORT
    with contextlib.ExitStack() as listeners:
        for peer, wanted in (("MRD clients", port), ("Gadgetron", gadget_port)):
            if wanted is not None:
                bound = listeners.enter_context(
                    listening(host, wanted, for_gadgetron=peer == "Gadgetron", state=state, defaults=dict(changes))
                )
                print(f"Listening for {peer} on {host}:{bound}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
