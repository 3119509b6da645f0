"""The gadget that Gadgetron starts for an `<execute>` node: `python -m gadgetron PORT MODULE run`."""

import logging
import signal
import struct
from collections.abc import Iterator
from typing import Any

from stillheart.gadgets.hosts.startup import import_for_good
from stillheart.gadgets.mrd.errors import describe

GADGET_ERROR_ID = 8


def run(library_connection: Any) -> None:
    """Serve one scan on the socket that the `gadgetron` package opened.

    The package has read the configuration and the header. From there on we use the socket ourselves, because
    its reader spins on a dead peer, takes an unknown id for the end, and reports a crash as success.
    """
    logging.getLogger("numba").setLevel(logging.WARNING)  # the package logs everything at DEBUG
    sock = library_connection.socket.socket
    try:
        import_for_good("stillheart.gadgets.hosts.session")
    except Exception as error:  # a broken installation must not look like success either
        reason = describe(error).encode()
        sock.sendall(struct.pack("<HQ", GADGET_ERROR_ID, len(reason)) + reason)
        raise
    from stillheart.gadgets.hosts.session import Host, serve_scan
    from stillheart.gadgets.mrd import wire
    from stillheart.gadgets.mrd.header import Header

    def preamble() -> Iterator[wire.Message]:
        """Parsed inside the session, which sends the reason if they are refused."""
        yield wire.ChainXml(library_connection.raw_bytes.config)
        yield Header(library_connection.raw_bytes.header)

    library_connection.socket = sock  # so that the package does not send a second close on its way out
    host = Host(for_gadgetron=True)
    signal.signal(signal.SIGTERM, lambda *_: host.stop.set())
    serve_scan(sock, host, preamble())
    host.store.sweep()
