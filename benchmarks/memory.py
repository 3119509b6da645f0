"""The memory that long scans take: in Python by `tracemalloc`, and through `serve` and `run` under a cap."""

import functools
import tracemalloc

import numpy as np

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, saturation_times_ms, t2_preparation_times_ms
from stillheart.gadgets.mrd.timing import INVERSION, inversion_times_ms
from stillheart.gadgets.pipeline import replies
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SHAPE = (256, 256)
NOISE = 0.005  # added to each frame, so that no two are alike
PREPARATIONS = {
    "molli": (INVERSION, inversion_times_ms),
    "t2": (T2_PREPARATION, t2_preparation_times_ms),
    "sasha": (SATURATION, saturation_times_ms),
}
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
        preparation, times_ms = PREPARATIONS[chain]
        prepared_ms = np.resize(times_ms(originals, header), n_frames)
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
