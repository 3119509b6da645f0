"""The memory that long scans take: in Python by `tracemalloc`, and through `serve` and `run` under a cap."""

import functools
import tracemalloc

import numpy as np

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.pipeline import replies
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SHAPE = (256, 256)
NOISE = 0.005  # added to each frame, so that no two are alike
PREPARATIONS = {"molli": INVERSION, "t2": T2_PREPARATION, "sasha": SATURATION}
N_LATE = 12  # the last frames of a first pass, in which the contrast hardly changes


@functools.cache
def simulated(sequence):
    options = {"n_slices": 1} if sequence == "perfusion" else {}
    items = simulate(sequence, 7, sampling=Sampling(SHAPE), **options).scan(images=True).items
    return [image for image in items if image.head.slice == 0 and image.data.shape[2:] == SHAPE]


def long_scan(chain, n_frames):
    """One slice, whose simulated frames come round again. A first pass goes on with its late frames."""
    sequence = chain if chain in PREPARATIONS else "perfusion"
    images, random = simulated(sequence), np.random.default_rng(0)
    if sequence == "perfusion":
        images = images * (chain != "average") + images[-N_LATE:] * n_frames
    images = (images * n_frames)[:n_frames]
    frames = np.empty((n_frames, *SHAPE), np.float32)
    for frame, image in zip(frames, images):
        frame[:] = np.abs(image.physical() + NOISE * random.standard_normal(SHAPE, np.float32))
    pixel_mm = images[0].pixel_mm(Header())
    if preparation := PREPARATIONS.get(chain):
        prepared_ms = [image.number(preparation.keys[0]) or 0 for image in images]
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
