"""Compile every kernel before a patient is waiting for it."""

import functools

import numpy as np

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings, all_kinds
from stillheart.models.registration.heart_search import Disc, DiscFit, patches


@functools.cache
def warm_up() -> None:
    """Run a tiny scan. Numba keeps the machine code on disk, where a later `<execute>` process finds it."""
    all_kinds()  # imports every chain
    ti_ms = np.linspace(100, 4000, 8)
    texture = np.random.default_rng(0).uniform(300, 1500, (32, 32))
    scan = scan_from_arrays(1 - 2 * np.exp(-ti_ms[:, None, None] / texture), (4.0, 4.0), ti_ms)
    for _ in process(scan.items, scan.header, Settings("molli")):
        pass
    # That scan shows no heart.
    heart = Disc((64.0, 64.0), 30.0)
    near = patches(np.array([texture, texture.T], np.float32), (4.0, 4.0), heart, np.zeros((2, 2)))
    DiscFit.of_others(near, heart)[0].best_shift_mm(near[0])
