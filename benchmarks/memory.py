"""The memory that long scans take: in Python by `tracemalloc`, and through `serve` and `run` under a cap."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import show
from benchmarks.server import dial, memory_mb, opening
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.files.mrd import read_series, write_scan
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.output.reply import VERDICT_KEY
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.results import MOCO, SERIES_KEY
from stillheart.gadgets.store import STATE_VARIABLE
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SHAPE, CAP_BYTES = (256, 256), 4 * 10**9
N_WARMING, N_TRACED = 16, 160  # a first scan loads the kernels and the network, which are not the slice's
N_CAPPED = (1100, 1600)  # the second is over the limit of a slice
NOISE = 0.005  # added to each frame, so that no two are alike
PREPARATIONS = {"molli": INVERSION, "t2": T2_PREPARATION, "sasha": SATURATION}
N_LATE = 12  # the last frames of a first pass, in which the contrast hardly changes


@functools.cache
def simulated(sequence):
    options = {"n_slices": 1} if sequence == "perfusion" else {}
    scan = simulate(sequence, 7, sampling=Sampling(SHAPE), **options).scan(images=True)
    return scan.header, [image for image in scan.items if image.head.slice == 0]


def long_scan(chain, n_frames):
    """One slice, whose simulated frames come round again. A first pass goes on with its late frames."""
    sequence = chain if chain in PREPARATIONS else "perfusion"
    (header, originals), random = simulated(sequence), np.random.default_rng(0)
    images = originals
    if sequence == "perfusion":
        images = images * (chain != "average") + images[-N_LATE:] * n_frames
    images = (images * n_frames)[:n_frames]
    frames = np.empty((n_frames, *SHAPE), np.float32)
    for frame, image in zip(frames, images):
        frame[:] = np.abs(image.physical() + NOISE * random.standard_normal(SHAPE, np.float32))
    pixel_mm = images[0].pixel_mm(header)
    if chain in PREPARATIONS:
        preparation = PREPARATIONS[chain]
        prepared_ms = np.resize(preparation_times_ms(preparation, originals, header), n_frames)
        return scan_from_arrays(frames, pixel_mm, prepared_ms, preparation=preparation)
    return scan_from_arrays(frames, pixel_mm, time_s=np.arange(n_frames))


def peak_over_size(chain, n_frames, **settings):
    """The most that a chain holds, with the originals, over their size; and its verdict."""
    scan = long_scan(chain, n_frames)
    size = sum(image.data.nbytes for image in scan.items)
    tracemalloc.start()
    for reply in replies(scan.items, scan.header, settings_of(chain, settings)):
        verdict = reply.verdict
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / size, verdict.outcome.value


def capped(*words):
    """A command whose address space is capped."""
    return ["prlimit", f"--as={CAP_BYTES}", sys.executable, "-m", "stillheart.cli", *map(str, words)]


def watched_gb(process):
    """The peaks of a process's resident size and address space, once it has ended."""
    peaks = []
    with contextlib.suppress(OSError, TypeError):  # an ended process has no such figures
        while process.poll() is None:
            peaks = [memory_mb(process, field) * 2**20 / 1e9 for field in ("VmHWM", "VmPeak")]
            time.sleep(0.1)
    return peaks


def through_run(chain, scan):
    with tempfile.TemporaryDirectory() as name:
        source, output = Path(name) / "scan.h5", Path(name) / "result"
        write_scan(source, scan)
        with subprocess.Popen(capped("run", chain, source, "-o", output), stdout=subprocess.DEVNULL) as process:
            peaks_gb = watched_gb(process)
        refined = read_series(output / "images.h5", MOCO.index)
    return *peaks_gb, len(refined), refined[-1].meta[VERDICT_KEY]


def through_serve(chain, scan):
    """The client reads while it sends."""

    def send(sock):
        sock.sendall(opening(chain, scan))
        for image in scan.items:
            sock.sendall(wire.encode(image))
        sock.sendall(wire.CLOSE)

    with tempfile.TemporaryDirectory() as state, ThreadPoolExecutor(2) as threads:
        env = os.environ | {STATE_VARIABLE: state}
        with subprocess.Popen(capped("serve", "--port", 0), stdout=subprocess.PIPE, text=True, env=env) as server:
            try:
                peaks_gb = threads.submit(watched_gb, server)
                with dial(int(server.stdout.readline().rsplit(":", 1)[1])) as sock:
                    threads.submit(send, sock)
                    images = (reply for reply in open_reader(sock) if isinstance(reply, Image))
                    verdicts = [image.meta[VERDICT_KEY] for image in images if image.meta[SERIES_KEY] == MOCO.name]
            finally:
                server.terminate()
    return *peaks_gb.result(), len(verdicts), verdicts[-1]


def main():
    rows = []
    for chain in ("moco", "perfusion", "average", "molli", "t2", "sasha"):
        peak_over_size(chain, N_WARMING)
        rows.append([chain, *peak_over_size(chain, N_TRACED)])
    show(f"Peak over the size of {N_TRACED} frames, with the originals", ["chain", "times", "verdict"], rows)
    rows = []
    for n_frames in N_CAPPED:
        scan = long_scan("perfusion", n_frames)
        for host, through in (("serve", through_serve), ("run", through_run)):
            rows.append([n_frames, host, *through("perfusion", scan)])
    columns = ["frames sent", "host", "resident (GB)", "address space (GB)", "frames refined", "verdict"]
    show("One slice of perfusion, under a cap of 4 GB", columns, rows)
