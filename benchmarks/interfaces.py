"""Every feature through every interface, small and large, and with ten times the usual frames."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import command_s, show, timed
from benchmarks.server import as_bytes, dial, executed, server, whole_scan
from stillheart.gadgets.files.arrays import Picture, scan_of
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.mrd.timing import trigger_delay_ms
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SMALL, LARGE = (96, 128), (384, 512)
# The pipeline, its settings, the sequence and its options, and whether images are sent in place of raw data.
FEATURES = {
    "recon": ("recon", {}, "perfusion", {"n_slices": 1}, False),
    "molli": ("molli", {}, "molli", {}, True),
    "molli, cnn": ("molli", {"backbone": "cnn"}, "molli", {}, True),
    "perfusion": ("perfusion", {}, "perfusion", {"n_slices": 1}, True),
    "perfusion, paper": ("perfusion", {"method": "paper"}, "perfusion", {"n_slices": 1}, True),
    "tracking": ("tracking", {}, "tagging", {}, True),
}


def scan_for(sequence, options, images, shape, tenfold):
    if tenfold and sequence == "perfusion":
        options, tenfold = options | {"n_beats": 600}, False
    scan = simulate(sequence, 7, sampling=Sampling(shape), **options).scan(images=images)
    scan = Scan(scan.header, list(scan.items))
    return denser(scan, "set" if sequence == "molli" else "phase") if tenfold else scan


def denser(scan, counter):
    """Ten frames for each, 2.5 ms apart, each with noise of its own."""
    random, slices = np.random.default_rng(0), {}
    for image in scan.items:
        for step_ms in 2.5 * np.arange(10):
            pixels = np.abs(image.physical() + random.normal(0, 0.005, image.data.shape[2:])).astype(np.float32)
            ti_ms = image.number("InversionTime")
            picture = Picture(
                pixels, image.plane(), ti_ms and ti_ms + step_ms, trigger_ms=trigger_delay_ms(image) + step_ms
            )
            slices.setdefault(image.head.slice, []).append(picture)
    return scan_of(list(slices.values()), counter)


def times_s(pipeline, settings, scan, port, folder):
    def in_python():
        for _ in process(scan.items, scan.header, Settings(pipeline, **settings)):
            pass

    def through_execute():
        with executed() as (_, sock):
            whole_scan(sock, data)

    data = as_bytes(pipeline, scan, **settings)
    write_scan(folder / "scan.h5", scan)
    changes = [word for item in settings.items() for word in ("--set", "=".join(item))]
    return [
        min(timed(in_python)[1] for _ in range(2)),
        min(timed(lambda: whole_scan(dial(port), data))[1] for _ in range(2)),
        timed(through_execute)[1],
        command_s("run", pipeline, folder / "scan.h5", "-o", folder / "out", "--force", *changes),
    ]


def main():
    rows = []
    with server() as (_, port), tempfile.TemporaryDirectory() as folder:
        for name, (pipeline, settings, *simulation) in FEATURES.items():
            sizes = ((SMALL, False), (LARGE, False), (SMALL, True))
            found = [times_s(pipeline, settings, scan_for(*simulation, *size), port, Path(folder)) for size in sizes]
            rows.append([name, *("; ".join(f"{seconds:.2f}" for seconds in column) for column in zip(*found))])
    title = "Seconds for a whole scan: 96 x 128; 384 x 512; 96 x 128 with ten times the frames"
    show(title, ["feature", "Python", "socket", "<execute>, cold", "run, with report"], rows)
