"""Latency and memory of a freshly started server, and whole-process times."""

import contextlib
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, STILLHEART, cases, command_s, show
from stillheart.gadgets import wire
from stillheart.gadgets.arrays import scan_from_arrays
from stillheart.gadgets.connection import open_reader
from stillheart.gadgets.results import SERIES_KEY

N_SLICES = 3


@contextlib.contextmanager
def server():
    """A server process, and its port."""
    with (
        tempfile.TemporaryDirectory() as state,
        subprocess.Popen(
            [*STILLHEART, "serve", "--port", "0", "--state", state],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as process,
    ):
        try:
            yield process, int(re.search(r":(\d+)$", process.stdout.readline())[1])
        finally:
            process.terminate()


def round_trips_ms(sock, scan, n_slices):
    """Send each frame when the one before has come back corrected."""
    replies, times = iter(open_reader(sock)), []
    configuration = b'<configuration><property name="pipeline" value="perfusion"/></configuration>'
    sock.sendall(wire.encode(wire.ChainXml(configuration)) + wire.encode(scan.header))
    for image in scan.items:
        for image.head.slice in range(n_slices):
            started = time.perf_counter()
            sock.sendall(wire.encode(image))
            next(reply for reply in replies if reply.meta[SERIES_KEY] == "MOCO_ONLINE")
            times.append(1000 * (time.perf_counter() - started))
    sock.sendall(wire.CLOSE)
    list(replies)
    return np.array(times)


def peak_memory_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def main():
    case = cases("perfusion_gasp")["perfusion_gasp"]
    scan = scan_from_arrays(case["images"], case["pixel_mm"], time_s=case["time_s"])
    with server() as (process, port), socket.create_connection(("127.0.0.1", port)) as sock:
        times = round_trips_ms(sock, scan, N_SLICES)
        rows = [["serve", times[0], np.median(times), times.max(), peak_memory_mb(process)]]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "gadgetron",
            str(listener.getsockname()[1]),
            "stillheart.gadgets.execute",
            "run",
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL), listener.accept()[0] as sock:
            times = round_trips_ms(sock, scan, N_SLICES)
        rows.append(["<execute>", times[0], np.median(times), times.max(), ""])
    show(
        "Round trip of a 144 x 192 frame, 3 slices x 60",
        ["host", "first (ms)", "median", "worst", "peak memory (MB)"],
        rows,
    )

    with tempfile.TemporaryDirectory() as folder:
        commands = {"--help": ["--help"]} | {
            f"run {name}": [
                "run",
                name.split("_")[0],
                SHARED / f"data/known_motion/{name}.npz",
                "-o",
                folder,
                "--force",
            ]
            for name in ("molli_free", "perfusion_gasp")
        }
        rows = [[name, command_s(*words, repeats=3)] for name, words in commands.items()]
    show("Whole process", ["command", "seconds"], rows)
