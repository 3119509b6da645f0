"""The gadget that Gadgetron starts for an `<execute>` node: `python -m gadgetron PORT MODULE run`."""

import logging
import signal
from collections.abc import Iterator
from typing import Any

from stillheart.gadgets import wire
from stillheart.gadgets.header import Header
from stillheart.gadgets.session import Host, serve_scan


def run(library_connection: Any) -> None:
    """Serve one scan on the socket that the `gadgetron` package opened.

    The package has read the configuration and the header. From there on we use the socket ourselves, because
    its reader spins on a dead peer, takes an unknown id for the end, and reports a crash as success.
    """
    logging.getLogger("numba").setLevel(logging.WARNING)  # the package logs everything at DEBUG
    sock = library_connection.socket.socket
    library_connection.socket = sock  # so that the package does not send a second close on its way out
    opening = library_connection.raw_bytes

    def preamble() -> Iterator[wire.Message]:
        """Parsed inside the session, which sends the reason if they are refused."""
        yield wire.ChainXml(opening.config)
        yield Header(opening.header)

    host = Host(for_gadgetron=True)
    signal.signal(signal.SIGTERM, lambda *_: host.stop.set())
    serve_scan(sock, host, preamble())
