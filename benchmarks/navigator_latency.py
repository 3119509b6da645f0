"""From a navigator's last byte to its update at the client, while frames are reconstructed, corrected and refined.

Raw data goes out at the pace of its own time stamps, to a server in another process that has both models. The later
slices of the MOLLI scan arrive while the earlier ones are refined and mapped.
"""

import os
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import show
from benchmarks.server import dial, opening
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.mrd import readouts, wire
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.timing import TICK_MS
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import STATE_VARIABLE, Store
from stillheart.gadgets.tracking import updates
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject
from tests import hosts

TARGET_MS = 3.0
LONGEST_WAIT_S = 0.4  # a rest between inversions or slices is cut to this, so that the server is never idle for long
SUBJECT = Subject(heart_rate_bpm=90, breath_mm=15, individual=True)
SCANS = {"perfusion": {"n_slices": 3, "n_beats": 60}, "molli": {}}
N_MOLLI_SLICES = 10


def store_models(folder):
    for chain, sequence in (("tracking", "tagging"), ("breathing", "breathing")):
        scan = simulate(sequence, 1, SUBJECT).scan(images=True)
        list(process(scan.items, scan.header, Settings(chain), Store(folder)))


def timetable(lines, n_copies=1):
    """For each readout: the wait before it in seconds, its bytes, and its counters if it is a navigator.

    Each copy of the scan is sent as a further slice, with no rest between.
    """
    stamps = [line.head.acquisition_time_stamp for line in lines]
    waits_s = np.clip(np.diff(stamps, prepend=stamps[0]) * TICK_MS / 1000, 0, LONGEST_WAIT_S)
    table = []
    for copy in range(n_copies):
        for wait_s, line in zip(waits_s, lines):
            line.head.idx.slice += copy > 0
            shot = readouts.frame_key(line.head.idx) if line.head.flags & readouts.NAVIGATOR else None
            table.append((wait_s, wire.encode(line), shot))
    return table


def arrivals_s(sock):
    arrived = {}
    for reply in open_reader(sock):
        if isinstance(reply, Image) and reply.meta.get(updates.KIND_KEY) == updates.APPLY:
            arrived[readouts.frame_key(reply.head)] = time.perf_counter()
        elif isinstance(reply, wire.Text) and reply.text.startswith("ERROR"):
            raise RuntimeError(reply.text)
    return arrived


def latencies_ms(port, first_bytes, table):
    """The clock starts just before each navigator is written, so the client's own writing counts too."""
    sent = {}
    with dial(port) as sock, ThreadPoolExecutor(1) as listener:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        arrived = listener.submit(arrivals_s, sock)
        sock.sendall(first_bytes)
        due_s = time.perf_counter()
        for wait_s, data, shot in table:
            due_s += wait_s
            time.sleep(max(due_s - time.perf_counter(), 0))
            if shot:
                sent[shot] = time.perf_counter()
            sock.sendall(data)
        sock.sendall(wire.CLOSE)
        return np.array([1000 * (at_s - sent[shot]) for shot, at_s in arrived.result().items()]), len(sent)


def main():
    rows, usual_s = [], sys.getswitchinterval()
    with tempfile.TemporaryDirectory() as state:
        store_models(Path(state))
        with hosts.server_process(os.environ | {STATE_VARIABLE: state}) as (_, port):
            for chain, options in SCANS.items():
                scan = simulate(chain, 1, SUBJECT, navigators=1, **options).scan()
                lines = [item for item in scan.items if isinstance(item, Readout)]
                table = timetable(lines, N_MOLLI_SLICES if chain == "molli" else 1)
                sys.setswitchinterval(1e-4)  # or this client's own two threads would be what is measured
                times_ms, n_sent = latencies_ms(port, opening(chain, scan), table)
                sys.setswitchinterval(usual_s)
                rows.append([chain, f"{len(times_ms)} of {n_sent}", *np.percentile(times_ms, [50, 90, 99, 100])])
    columns = ["chain", "navigators with an update", "median", "90%", "99%", "worst"]
    show(f"Navigator to update over TCP (ms; the target is {TARGET_MS:g} at 99%)", columns, rows)
