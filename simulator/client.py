"""A client that sends a scan to any MRD server."""

import contextlib
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from stillheart.gadgets import wire
from stillheart.gadgets.connection import open_reader
from stillheart.gadgets.errors import ScanError
from stillheart.gadgets.records import Image, Scan

CONNECT_LIMIT_S = 10.0


def stream(scan: Scan, chain: wire.ChainName | wire.ChainXml, address: tuple[str, int]) -> Iterator[Image]:
    """Send `scan`, and yield the server's images as they arrive. An error or a missing close raises."""
    with socket.create_connection(address, CONNECT_LIMIT_S) as sock, ThreadPoolExecutor(1) as sender:
        replies = open_reader(sock)

        def send() -> None:
            for message in (chain, scan.header, *scan.items):
                sock.sendall(wire.encode(message))
            sock.sendall(wire.CLOSE)

        sender.submit(send)
        try:
            for reply in replies:
                if isinstance(reply, Image):
                    yield reply
                elif isinstance(reply, wire.Text) and "ERROR" in reply.text:
                    raise ScanError(f"The server reports: {reply.text}")
        finally:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
