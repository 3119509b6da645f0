"""A TCP connection that carries MRD messages without delay and without deadlock."""

import contextlib
import io
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

from stillheart.gadgets.mrd import limits, wire
from stillheart.gadgets.mrd.errors import ScanError

LINGER_S, LAST_LINGER_S = 5.0, 1.0
POLL_S = 0.1
READ_BUFFER_BYTES = 2**16
MAX_URGENT = 2**14
STOPPING = "The server is shutting down"


class PromptReceiver(io.RawIOBase):
    """A socket's input, acknowledged at once. A read fails after `patience_s` of silence, or once a `stop` is set.

    Gadgetron writes each message in pieces with Nagle's algorithm on, so a delayed acknowledgement holds
    the rest of the message for 44 ms. Linux forgets TCP_QUICKACK, which is why it is set before each read.
    `drained` is set for as long as a read is waiting for the peer.
    """

    def __init__(
        self, sock: socket.socket, patience_s: float, *stop: threading.Event, drained: threading.Event | None = None
    ) -> None:
        self._socket, self.patience_s, self._stop = sock, patience_s, stop
        self._drained = drained or threading.Event()

    def readable(self) -> bool:
        """True, which lets a buffered reader wrap it."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Receive into `buffer`."""
        if hasattr(socket, "TCP_QUICKACK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        deadline = time.monotonic() + self.patience_s
        wait_s = 0.0
        while not any(event.is_set() for event in self._stop):
            if select.select([self._socket], [], [], wait_s)[0]:
                self._drained.clear()
                return self._socket.recv_into(buffer)
            self._drained.set()
            wait_s = POLL_S
            if time.monotonic() > deadline:
                raise ScanError(f"Nothing arrived for {self.patience_s:g} s")
        raise ScanError(STOPPING)


def open_reader(
    sock: socket.socket, *stop: threading.Event, unheard: bool = False, drained: threading.Event | None = None
) -> wire.Reader:
    """Set a socket up for low latency, and return its messages.

    A peer may be idle between messages, but not inside one, nor before its first if it has dialled us and is `unheard`.
    """
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    receiver = PromptReceiver(sock, limits.STALL_S if unheard else limits.IDLE_S, *stop, drained=drained)
    stream = io.BufferedReader(receiver, READ_BUFFER_BYTES)
    begun = False

    def await_message() -> None:
        nonlocal begun
        if begun:
            receiver.patience_s = limits.IDLE_S
        stream.peek(1)
        receiver.patience_s, begun = limits.STALL_S, True

    return wire.Reader(stream, await_message)


class Connection:
    """Reads messages in the thread that asks for them and writes them in a thread of its own.

    A peer may send its whole scan before it reads anything. Replies then wait in a bounded backlog.
    Setting `stop` makes the reading fail, and the closing brief. If the scan is already `opened`, because the host has
    read its header, the peer may rest before its next message as it may between any two.
    """

    def __init__(self, sock: socket.socket, stop: threading.Event, *, opened: bool = False) -> None:
        sock.settimeout(None)
        self._socket, self._stop = sock, stop
        self._writer = futures.ThreadPoolExecutor(1, "stillheart-writer")
        self._backlog: deque[tuple[futures.Future[None], int]] = deque()
        self._backlog_bytes = 0
        self._peer_closed = False
        self._urgent: deque[bytes] = deque()
        self._writing, self._done_reading = threading.Lock(), threading.Event()
        self.drained = threading.Event()
        reader = open_reader(sock, stop, self._done_reading, unheard=not opened, drained=self.drained)
        self.messages = self._read(reader)

    def stop_reading(self) -> None:
        """Make a read fail that another thread is waiting in."""
        self._done_reading.set()

    def send_first(self, messages: Iterable[wire.Message]) -> None:
        """Send small messages ahead of the backlog, from any one thread, which writes them if the line is free."""
        limits.check_limit(len(self._urgent) + 1, MAX_URGENT, "slice updates that the peer has not read")
        self._urgent.append(b"".join(map(wire.encode, messages)))
        if self._writing.acquire(blocking=False):
            try:
                if select.select([], [self._socket], [], 0)[1]:
                    self._send_all(self._urgent.popleft() if self._urgent else b"")
            finally:
                self._writing.release()
        if self._urgent:
            self._writer.submit(self._write, b"")

    def send(self, message: wire.Message) -> None:
        """Queue a message. Raises `OSError` if an earlier one could not be delivered."""
        self._queue(wire.encode(message))
        while self._backlog and (self._backlog[0][0].done() or self._backlog_bytes > limits.MAX_BACKLOG_BYTES):
            self._deliver_one()

    def close(self) -> None:
        """Deliver the backlog and the close message, then release the socket. Raises `OSError` if that fails."""
        try:
            self._queue(wire.CLOSE)
            self._writer.submit(self._socket.shutdown, socket.SHUT_WR)
            if not self._peer_closed:
                self._hear_out()
            while self._backlog:
                self._deliver_one()
        finally:
            self._writer.shutdown()
            self._socket.close()

    def _hear_out(self) -> None:
        """Closing a socket with unread input resets it, and the peer would lose the error that was just sent."""
        started = last_heard = time.monotonic()
        with contextlib.suppress(OSError):
            while (now := time.monotonic()) < min(
                last_heard + LINGER_S, started + (LAST_LINGER_S if self._stop.is_set() else limits.IDLE_S)
            ):
                if select.select([self._socket], [], [], POLL_S)[0]:
                    if not self._socket.recv(READ_BUFFER_BYTES):
                        return
                    last_heard = now

    def _queue(self, data: bytes) -> None:
        self._backlog.append((self._writer.submit(self._write, data), len(data)))
        self._backlog_bytes += len(data)

    def _deliver_one(self) -> None:
        written, size = self._backlog.popleft()
        self._backlog_bytes -= size
        started = time.monotonic()
        while not futures.wait([written], POLL_S).done:
            if (waited_s := time.monotonic() - started) > (LAST_LINGER_S if self._stop.is_set() else limits.STALL_S):
                self._hang_up()
                raise TimeoutError(f"The peer has read nothing for {waited_s:.0f} s")
        written.result()

    def _read(self, reader: wire.Reader) -> Iterator[wire.Message]:
        yield from reader
        self._peer_closed = True

    def _write(self, data: bytes) -> None:
        with self._writing:
            while self._urgent:
                self._send_all(self._urgent.popleft())
            self._send_all(data)

    def _send_all(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError:
            self._hang_up()  # half a message may have gone out, so nothing may follow it
            raise

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
