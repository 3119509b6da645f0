"""A TCP connection that carries MRD messages without delay and without deadlock."""

import contextlib
import io
import socket
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from stillheart.gadgets import wire
from stillheart.gadgets.errors import ScanError

IDLE_LIMIT_S = 900.0
LINGER_S = 5.0
MAX_BACKLOG_BYTES = 2**30
READ_BUFFER_BYTES = 2**16


class PromptReceiver(io.RawIOBase):
    """A socket's input, acknowledged at once.

    Gadgetron writes each message in pieces with Nagle's algorithm on, so a delayed acknowledgement holds
    the rest of the message for 44 ms. Linux forgets TCP_QUICKACK, which is why it is set before each read.
    """

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    def readable(self) -> bool:
        """Always."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Receive into `buffer`."""
        if hasattr(socket, "TCP_QUICKACK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        try:
            return self._socket.recv_into(buffer)
        except TimeoutError:
            raise ScanError(f"Nothing arrived for {self._socket.gettimeout():g} s") from None


def open_reader(sock: socket.socket) -> wire.Reader:
    """Set a socket up for low latency, and return its messages."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.settimeout(IDLE_LIMIT_S)
    return wire.Reader(io.BufferedReader(PromptReceiver(sock), READ_BUFFER_BYTES))


class Connection:
    """Reads messages in the caller's thread and writes them in a thread of its own.

    A peer may send its whole scan before it reads anything. Replies then wait in a bounded backlog.
    """

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._writer = ThreadPoolExecutor(1, "stillheart-writer")
        self._backlog: deque[tuple[Future[None], int]] = deque()
        self._backlog_bytes = 0
        self._peer_closed = False
        self.messages = self._read(open_reader(sock))

    def send(self, message: wire.Message) -> None:
        """Queue a message. Raises `OSError` if an earlier one could not be delivered."""
        data = wire.encode(message)
        self._backlog.append((self._writer.submit(self._write, data), len(data)))
        self._backlog_bytes += len(data)
        while self._backlog and (self._backlog[0][0].done() or self._backlog_bytes > MAX_BACKLOG_BYTES):
            written, size = self._backlog.popleft()
            self._backlog_bytes -= size
            written.result()

    def close(self) -> None:
        """Deliver the backlog and the close message, then release the socket.

        Closing a socket with unread input resets it, and the peer would lose the error that was just sent.
        So a peer that has not closed is heard out, until it falls silent.
        """
        self._writer.submit(self._write, wire.CLOSE)
        self._writer.submit(self._socket.shutdown, socket.SHUT_WR)
        if not self._peer_closed:
            deadline = time.monotonic() + IDLE_LIMIT_S
            with contextlib.suppress(OSError), self._socket.dup() as rest:
                rest.settimeout(LINGER_S)
                while rest.recv(READ_BUFFER_BYTES) and time.monotonic() < deadline:
                    pass
        self._writer.shutdown()
        self._socket.close()

    def _read(self, reader: wire.Reader) -> Iterator[wire.Message]:
        yield from reader
        self._peer_closed = True

    def _write(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError:
            # Half a message may have gone out, so nothing may follow it.
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            raise
