"""The embedded MRD server."""

import contextlib
import ctypes
import platform
import socket
import socketserver
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.hosts.session import Host, serve_scan
from stillheart.gadgets.hosts.warmup import warm_up
from stillheart.gadgets.mrd import limits, wire
from stillheart.gadgets.store import Store
from stillheart.models.core.compute import serial_blas

POLL_S = 0.05
SWEEP_S = 2.0  # how often the store is cleared of what has expired


def _return_memory() -> None:
    """With glibc, each thread keeps what it has freed, and a server would creep up to the sum of their peaks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class _Listener(socketserver.ThreadingTCPServer):
    """Closing it waits for the scans that are under way."""

    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], host: Host) -> None:
        super().__init__(address, socketserver.BaseRequestHandler)
        self._host = host
        self._places, self._refusals = (threading.Semaphore(limits.MAX_CONNECTIONS) for _ in range(2))

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        for room, refusal in ((self._places, ""), (self._refusals, self._busy())):
            if room.acquire(blocking=False):
                try:
                    return serve_scan(request, self._host, refusal=refusal)
                finally:
                    room.release()
                    _return_memory()
        # Even the refusals are too many to hear out.
        with contextlib.suppress(OSError):
            request.sendall(wire.encode(self._host.error(self._busy())) + wire.CLOSE)
        return None

    @staticmethod
    def _busy() -> str:
        return f"The server is busy: its limit is {limits.MAX_CONNECTIONS} connections"


def _sweep(host: Host) -> None:
    """The store holds images of patients, which must go even if no further scan comes."""
    host.store.sweep()
    while not host.stop.wait(SWEEP_S):
        host.store.sweep()


@contextlib.contextmanager
def listening(
    host: str,
    port: int,
    *,
    for_gadgetron: bool = False,
    state: Path | None = None,
    defaults: Mapping[str, str] | None = None,
) -> Iterator[int]:
    """Serve scans in the background, each in its own thread, and yield the port (0 picks a free one).

    The kernels are compiled before the port opens. Gadgetron and MRD clients cannot take each other's error
    messages, so a listener serves one kind of peer. `state` is the folder of the exams' store, if not the default,
    and `defaults` are as `Defaults` takes them. On leaving, unfinished scans get their results and an error.
    """
    serving = Host(for_gadgetron, Store(state), Defaults.of_server(defaults))
    warm_up()
    with serial_blas(), _Listener((host, port), serving) as listener:
        threading.Thread(target=listener.serve_forever, args=(POLL_S,), daemon=True).start()
        threading.Thread(target=_sweep, args=(serving,), daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            serving.stop.set()
            listener.shutdown()
