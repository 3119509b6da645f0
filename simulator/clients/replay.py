"""Replay: a client that sends a scan to any MRD server, and times the replies."""

import contextlib
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.mrd import readouts, wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.exam import for_replay
from stillheart.gadgets.mrd.limits import IDLE_S
from stillheart.gadgets.mrd.records import Data, Image, Readout, Scan, Waveform
from stillheart.gadgets.mrd.timing import elapsed_ms
from stillheart.gadgets.results import MOCO_ONLINE, SERIES_KEY, SLICE_UPDATE

CONNECT_LIMIT_S = 10.0


def connect(address: tuple[str, int]) -> socket.socket:
    """A connection to a server, or an error that names it."""
    try:
        return socket.create_connection(address, CONNECT_LIMIT_S)
    except OSError as error:
        raise ScanError(f"Cannot reach a server at {address[0]}:{address[1]}: {error}") from None


def frame_of(item: Data) -> tuple[int, ...] | None:
    """The frame that an image is, or that a readout is part of."""
    if isinstance(item, Image):
        return readouts.frame_key(item.head)
    if isinstance(item, Waveform) or item.head.flags & (readouts.NOISE | readouts.NOT_FOR_IMAGING):
        return None
    return readouts.frame_key(item.head.idx)


class Replay:
    """One scan sent to one server. Iterating gives the server's images as they arrive.

    A server's error, or a connection that ends without a close, raises `ScanError`. The header gets a frame
    of reference of its own, so that nothing a replay sends can move a real slice.

    Parameters
    ----------
    realtime
        Send each image or readout at the time of its stamp, counted from the first.
    on_sent
        Called after each item, from the sending thread.
    """

    def __init__(
        self,
        scan: Scan,
        chain: wire.ChainName | wire.ChainXml,
        address: tuple[str, int],
        *,
        realtime: bool = False,
        on_sent: Callable[[], object] = lambda: None,
    ) -> None:
        self._scan, self._chain, self._address, self._realtime, self._on_sent = scan, chain, address, realtime, on_sent
        self._sent_at: dict[tuple[int, ...] | None, float] = {}
        self._latencies_ms: dict[object, list[float]] = defaultdict(list)
        self.worst_lag_ms = 0.0
        self._stop = threading.Event()

    def __iter__(self) -> Iterator[Image]:
        with connect(self._address) as sock, ThreadPoolExecutor(1) as sender:
            sock.settimeout(IDLE_S)
            replies = open_reader(sock)
            sending = sender.submit(self._send, sock)
            try:
                for reply in replies:
                    if isinstance(reply, Image):
                        self._note(reply)
                        yield reply
                    elif isinstance(reply, wire.GadgetError) or (
                        isinstance(reply, wire.Text) and "ERROR" in reply.text
                    ):
                        raise ScanError(f"The server reports: {reply.text}")
            finally:
                self._stop.set()
                _hang_up(sock)
                whole = sending.result()  # a fault in the input outranks the broken connection that it causes
            if not whole:
                raise ScanError("The server closed before the whole scan was sent")

    @property
    def latencies_ms(self) -> list[float]:
        """From each frame's last message to its online correction or, from other servers, to the first series."""
        return self._latencies_ms.get(MOCO_ONLINE.name) or next(iter(self._latencies_ms.values()), [])

    def _note(self, reply: Image) -> None:
        if reply.meta.get(SERIES_KEY) == SLICE_UPDATE.name:
            return
        if (sent_at := self._sent_at.get(frame_of(reply))) is not None:
            series = str(reply.meta.get(SERIES_KEY, reply.head.image_series_index))
            self._latencies_ms[series].append(1000 * (time.perf_counter() - sent_at))

    def _send(self, sock: socket.socket) -> bool:
        """Whether all of the scan went out."""
        try:
            sock.sendall(wire.encode(self._chain) + wire.encode(for_replay(self._scan.header)))
            for item in self._paced() if self._realtime else self._scan.items:
                if self._stop.is_set():
                    return False
                self._sent_at[frame_of(item)] = time.perf_counter()
                sock.sendall(wire.encode(self._readable(item)))
                self._on_sent()
            sock.sendall(wire.CLOSE)
        except (ConnectionError, TimeoutError):
            return False  # the server's own reason, if it gave one, is among the replies
        except Exception:
            _hang_up(sock)
            raise
        return True

    def _readable(self, item: Data) -> Data:
        """Gadgetron cannot read int16 pixels. They go as float32, which holds them exactly, if the chain may be its."""
        may_be_gadgetron = isinstance(self._chain, wire.ChainXml) or self._chain.name.endswith(".xml")
        if may_be_gadgetron and isinstance(item, Image) and item.data.dtype == np.int16:
            return Image.of(item.data.astype(np.float32), item.head, item.meta)
        return item

    def _paced(self) -> Iterator[Data]:
        """Waveforms and noise scans may be on other clocks, so they go at once."""
        start: tuple[float, int] | None = None
        due = 0.0
        for item in self._scan.items:
            if isinstance(item, Image | Readout) and frame_of(item) is not None:
                stamp = item.head.acquisition_time_stamp
                if start is None and stamp:
                    start = (time.perf_counter(), stamp)
                if start is not None:
                    due = max(due, start[0] + elapsed_ms(stamp, start[1]) / 1000)
                    self._stop.wait(due - time.perf_counter())
                    self.worst_lag_ms = max(self.worst_lag_ms, 1000 * (time.perf_counter() - due))
            yield item


def _hang_up(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
