"""Latency and memory of a freshly started server, and whole-process times."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, cases, command_s, show, timed
from benchmarks.exam import images_of
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.maps.relaxation import T1
from stillheart.gadgets.maps.segments import BULLSEYE
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.results import SERIES_KEY
from stillheart.gadgets.store import STATE_VARIABLE
from tests import hosts

N_SLICES, REPEATS = 3, 7
LAST_FRAME_TARGET_S, IMPORTS_TARGET = 0.1, 2.0
IMPORTS = "import numba, h5py, scipy.ndimage"


@contextlib.contextmanager
def _fresh(host):
    """One of `tests.hosts`, with an empty folder of tracking models."""
    with tempfile.TemporaryDirectory() as state, host(os.environ | {STATE_VARIABLE: state}) as running:
        yield running


def server():
    return _fresh(hosts.server_process)


def executed():
    return _fresh(hosts.executed)


def dial(port):
    return socket.create_connection(("127.0.0.1", port))


def opening(pipeline, scan, **settings):
    """The first two messages, as Gadgetron would send them."""
    nodes = "".join(
        f'<property name="{name}" value="{value}"/>' for name, value in {"pipeline": pipeline, **settings}.items()
    )
    return wire.encode(wire.ChainXml(f"<configuration>{nodes}</configuration>".encode())) + wire.encode(scan.header)


def as_bytes(pipeline, scan, **settings):
    return b"".join([opening(pipeline, scan, **settings), *map(wire.encode, scan.items), wire.CLOSE])


def whole_scan(sock, data):
    """Send a scan's bytes while reading its replies, none of which may be an error."""
    with sock, ThreadPoolExecutor(1) as sender:
        sender.submit(sock.sendall, data)
        for reply in open_reader(sock):
            if isinstance(reply, wire.Text) and reply.text.startswith("WARNING"):
                print(reply.text)
            elif not isinstance(reply, Image):
                raise RuntimeError(reply)


def round_trips_ms(sock, scan, n_slices, after_each=lambda: None):
    """Send each frame when the one before has come back corrected."""
    replies, times = iter(open_reader(sock)), []
    sock.sendall(opening("perfusion", scan))
    for image in scan.items:
        for image.head.slice in range(n_slices):
            started = time.perf_counter()
            sock.sendall(wire.encode(image))
            next(reply for reply in replies if reply.meta[SERIES_KEY] == "MOCO_ONLINE")
            times.append(1000 * (time.perf_counter() - started))
            after_each()
    sock.sendall(wire.CLOSE)
    list(replies)
    return np.array(times)


def last_frame_to_end_s(sock, scan):
    """From sending a MOLLI slice's last frame to its last reply. As on a scanner, the earlier ones are done by then."""
    replies = iter(open_reader(sock))
    sock.sendall(opening("molli", scan))
    for image in scan.items[:-1]:
        sock.sendall(wire.encode(image))
        next(reply for reply in replies if reply.meta[SERIES_KEY] == "MOCO_ONLINE")
    last, started = wire.encode(scan.items[-1]), time.perf_counter()
    sock.sendall(last + wire.CLOSE)
    arrivals_s = {reply.meta[SERIES_KEY]: time.perf_counter() for reply in replies if isinstance(reply, Image)}
    if missing := {T1.name, BULLSEYE.name} - set(arrivals_s):
        raise RuntimeError(f"the slice came back without {missing}")
    return max(arrivals_s.values()) - started


def whole_process_row():
    """`run molli` and the bare imports take turns, so that both meet the same load."""
    source = SHARED / "data" / "known_motion" / "molli_free.npz"
    with tempfile.TemporaryDirectory() as out:
        in_turn = [
            [
                command_s("run", "molli", source, "-o", Path(out, str(n))),
                timed(lambda: subprocess.run([sys.executable, "-c", IMPORTS], check=True))[1],
            ]
            for n in range(REPEATS)
        ]
    run_s, imports_s = np.median(in_turn, axis=0)
    return [command_s("--help", repeats=3), run_s, imports_s, run_s / imports_s, IMPORTS_TARGET]


def memory_mb(process, field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def main():
    case = cases("perfusion_gasp")["perfusion_gasp"]
    scan = scan_from_arrays(case["images"], case["pixel_mm"], time_s=case["time_s"])
    with server() as (process, port), dial(port) as sock:
        times = round_trips_ms(sock, scan, N_SLICES)
        rows = [["serve", times[0], np.median(times), times.max(), memory_mb(process, "VmHWM")]]
    with executed() as (_, sock):
        times = round_trips_ms(sock, scan, N_SLICES)
        rows.append(["<execute>", times[0], np.median(times), times.max(), ""])
    show(
        f"Round trip of a 144 x 192 frame, {N_SLICES} slices x 60",
        ["host", "first (ms)", "median", "worst", "peak memory (MB)"],
        rows,
    )
    molli, times_s = Scan(*images_of("molli")), []
    with server() as (_, port):
        for _ in range(REPEATS):
            with dial(port) as sock:
                times_s.append(last_frame_to_end_s(sock, molli))
    show(
        "From the last frame of a 192 x 256 MOLLI slice to its maps, segments and verdict (s)",
        ["the server's first scan", "median", "worst", "target"],
        [[times_s[0], np.median(times_s), max(times_s), LAST_FRAME_TARGET_S]],
    )
    show("Whole processes (s)", ["--help", "run molli", IMPORTS, "ratio", "target"], [whole_process_row()])
