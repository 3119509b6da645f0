"""Every feature through every interface, small and large, and with ten times the usual frames."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import command_s, show, timed
from benchmarks.server import as_bytes, dial, executed, server, whole_scan
from stillheart.gadgets.files.arrays import Picture, scan_of
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.mrd.timing import INVERSION, trigger_delay_ms
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SMALL, LARGE = (96, 128), (384, 512)
FIRST_PASS = {"n_slices": 1, "n_beats": 40}
# The pipeline, its settings, the sequence and its options, and whether images are sent in place of raw data.
SIZES = {"small": (SMALL, False), "large": (LARGE, False), "long": (SMALL, True)}
FEATURES = {
    "recon": ("recon", {}, "perfusion", FIRST_PASS, False),
    "molli": ("molli", {}, "molli", {}, True),
    "molli, cnn": ("molli", {"backbone": "cnn"}, "molli", {}, True),
    "perfusion": ("perfusion", {}, "perfusion", FIRST_PASS, True),
    "perfusion, paper": ("perfusion", {"method": "paper"}, "perfusion", FIRST_PASS, True),
    "tracking": ("tracking", {}, "tagging", {}, True),
    "t2": ("t2", {}, "t2", {}, True),
    "sasha": ("sasha", {}, "sasha", {}, True),
    "average": ("average", {}, "average", {"n_shots": 6}, True),
    "moco": ("moco", {}, "molli", {}, True),
    "breathing": ("breathing", {}, "breathing", {"n_beats": 30}, True),
}
# Ten times the frames: these sequences run for longer, and the others' frames are repeated by `denser`.
LONGER = {"perfusion": {"n_beats": 400}, "breathing": {"n_beats": 300}, "average": {"n_shots": 60}}
# The preparation of each of those that have one, and how its times are read.
PREPARED = {
    "molli": (INVERSION, lambda images, _: [image.number("InversionTime") for image in images]),
    "t2": (T2_PREPARATION, functools.partial(preparation_times_ms, T2_PREPARATION)),
    "sasha": (SATURATION, functools.partial(preparation_times_ms, SATURATION)),
}


def scan_for(sequence, options, images, shape, tenfold):
    if tenfold and sequence in LONGER:
        options, tenfold = options | LONGER[sequence], False
    scan = simulated(sequence, tuple(options.items()), images, shape)
    return denser(scan, sequence) if tenfold else scan


@functools.lru_cache(3)  # neighbouring features share their scans, which take longer to make than to process
def simulated(sequence, options, images, shape):
    scan = simulate(sequence, 7, sampling=Sampling(shape), **dict(options)).scan(images=images)
    return Scan(scan.header, list(scan.items))


def denser(scan, sequence):
    """Ten frames for each, with noise of their own. Those of a cine lie 2.5 ms apart, and prepared ones 0.1 ms."""
    preparation, times_ms = PREPARED.get(sequence, (INVERSION, lambda images, _: [None] * len(images)))
    random, slices = np.random.default_rng(0), {}
    for image, prepared_ms in zip(scan.items, times_ms(scan.items, scan.header)):
        for n in range(10):
            pixels = np.abs(image.physical() + random.normal(0, 0.005, image.data.shape[2:])).astype(np.float32)
            picture = Picture(
                pixels,
                image.plane(),
                prepared_ms and prepared_ms + 0.1 * n,
                trigger_ms=trigger_delay_ms(image) + 2.5 * n,
            )
            slices.setdefault(image.head.slice, []).append(picture)
    return scan_of(list(slices.values()), "set" if sequence in PREPARED else "phase", preparation=preparation)


def warm_s(work):
    """The better of two tries, since the first may import libraries and load kernels."""
    return min(timed(work)[1] for _ in range(2))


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
        warm_s(in_python),
        warm_s(lambda: whole_scan(dial(port), data)),
        timed(through_execute)[1],
        command_s("run", pipeline, folder / "scan.h5", "-o", folder / "out", "--force", *changes),
    ]


def main():
    rows = []
    with server() as (_, port), tempfile.TemporaryDirectory() as folder:
        for name, (pipeline, settings, *simulation) in FEATURES.items():
            for size, scan in SIZES.items():
                rows.append(
                    [name, size, *times_s(pipeline, settings, scan_for(*simulation, *scan), port, Path(folder))]
                )
    columns = ["feature", "size", "Python", "socket", "<execute>, cold", "run, with report"]
    show("Seconds for a whole scan", columns, rows)
