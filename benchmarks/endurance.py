"""A clinic's day: many scans, one very long scan, and scans that overlap."""

import threading
import time

import numpy as np

from benchmarks.common import cases, show, timed
from benchmarks.interfaces import LARGE, scan_for
from benchmarks.server import as_bytes, dial, memory_mb, round_trips_ms, server, whole_scan
from stillheart.gadgets.files.arrays import scan_from_arrays

N_SCANS, N_BEATS = 200, 400  # the second is ten times the first pass of `interfaces`
USUAL = (144, 192)


def many_scans(day):
    times_s, memory = [], []
    with server() as (process, port):
        for n in range(N_SCANS):
            times_s.append(timed(lambda n=n: whole_scan(dial(port), day[n % len(day)]))[1])
            memory.append(memory_mb(process))
    parts = zip(np.array_split(times_s, 5), np.array_split(memory, 5))
    rows = [[f"{40 * n + 1} to {40 * n + 40}", part.mean(), used.max()] for n, (part, used) in enumerate(parts)]
    show("Scans of four kinds in turn", ["scans", "mean seconds", "most memory (MB)"], rows)


def long_scan():
    scan, memory = scan_for("perfusion", {"n_slices": 1}, True, USUAL, True), []
    with server() as (process, port), dial(port) as sock:
        times_ms = round_trips_ms(sock, scan, 1, lambda: memory.append(memory_mb(process)))
        after = ["after refinement (peak)", "", f"{memory_mb(process):.0f} ({memory_mb(process, 'VmHWM'):.0f})"]
    rows = [[f"{n + 1} to {n + 100}", np.median(times_ms[n : n + 100]), memory[n + 98]] for n in range(0, N_BEATS, 100)]
    show(f"One scan of {N_BEATS} beats, 144 x 192", ["beats", "median round trip (ms)", "memory (MB)"], [*rows, after])


def overlapping(day):
    case = cases("perfusion_gasp")["perfusion_gasp"]
    inline = scan_from_arrays(case["images"], case["pixel_mm"], time_s=case["time_s"])
    large = as_bytes("perfusion", scan_for("perfusion", {"n_slices": 1}, True, LARGE, False))
    rows = []
    for title, others in (("none", []), ("one of 40 x 384 x 512", [large]), ("three, of each chain", day[:3])):
        with server() as (_, port), dial(port) as sock:
            done = threading.Event()

            def repeat(data, port=port, done=done):
                while not done.is_set():
                    whole_scan(dial(port), data)

            threads = [threading.Thread(target=repeat, args=(data,)) for data in others]
            for thread in threads:
                thread.start()
            times_ms = round_trips_ms(sock, inline, 3, lambda: time.sleep(0.05))
            done.set()
            for thread in threads:
                thread.join()
        rows.append([title, *np.percentile(times_ms, [50, 99, 100])])
    show("Online round trip (ms) while other scans run back to back", ["other scans", "median", "99%", "worst"], rows)


def main():
    day = [
        as_bytes("molli", scan_for("molli", {}, True, USUAL, False)),
        as_bytes("perfusion", scan_for("perfusion", {"n_slices": 1}, True, USUAL, False)),
        as_bytes("tracking", scan_for("tagging", {}, True, USUAL, False)),
        as_bytes("molli", scan_for("molli", {}, False, USUAL, False)),
    ]
    many_scans(day)
    long_scan()
    overlapping(day)
