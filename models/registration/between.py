"""Registration of one corrected series to another of the same slice, whose contrast is different.

Each series is reduced to a few key images. One deformation moves all those of the first, and each is compared with
all those of the second by the measure of `similarity`.
"""

import math

import numpy as np

from stillheart.models.core.arrays import TINY, Floats, PixelSize
from stillheart.models.core.compute import serial_blas
from stillheart.models.deformation.stiffness import restoring_force
from stillheart.models.registration.pyramid import normalised, pyramid_for
from stillheart.models.registration.similarity import Evidence

N_KEY_IMAGES = 3  # an inversion recovery has three parameters, and a first pass two blood pools and the muscle
MAX_KEY_FRAMES = 256  # of a longer series, an even spread; the cost grows with the cube of their number
# The rest are empirical.
ROUNDS, RELAXATION = (4, 6, 10), 0.8


@serial_blas()
def key_images(frames: Floats) -> Floats:
    """The first principal components (image, row, column) of magnitude `frames`, at the scale of a normalised frame."""
    frames = frames[:: math.ceil(len(frames) / MAX_KEY_FRAMES)]
    rows = normalised(frames).reshape(len(frames), -1)
    weights = np.linalg.eigh((rows @ rows.T).astype(float))[1][:, ::-1][:, :N_KEY_IMAGES].astype(np.float32)
    components = weights.T @ rows / np.sqrt(np.float32(len(frames)))
    return np.asarray(components.reshape(-1, *frames.shape[1:]))


def register_between(moving: Floats, fixed: Floats, pixel_mm: PixelSize, stiffness: float = 1.0) -> Floats:
    """The displacement (2, row, column) in mm at which the key images `moving` show what `fixed` do.

    Both are (image, row, column) on the same pixels. The `stiffness` is a factor on the penalty.
    """
    pyramid = pyramid_for((fixed.shape[1], fixed.shape[2]), pixel_mm)
    control_mm = np.zeros((1, 2, *pyramid.grid.shape), np.float32)
    for level, n_rounds in zip(pyramid.levels, ROUNDS):
        sources, stencil = level.sources(moving), np.float32(stiffness) * level.stiffness.uniform
        guide = level.warp(level.sources(fixed), np.zeros_like(control_mm).repeat(len(fixed), axis=0))
        guides = guide[None].repeat(len(moving), axis=0)
        for _ in range(n_rounds):
            found = level.compare(level.warp(sources, control_mm.repeat(len(moving), axis=0)), guides)
            together = Evidence(*(term.sum(axis=0, keepdims=True) for term in found))
            restoring = restoring_force(stencil, level.coarsen(control_mm))
            control_mm += np.float32(RELAXATION) * level.step(together, stencil, restoring)
    return pyramid.grid.at_pixels((fixed.shape[1], fixed.shape[2]))(control_mm[0])


def explained_share(moved: Floats, fixed: Floats) -> float:
    """The share of the variance of key images (image, pixel) that a quadratic in those of the other series explains."""
    terms = np.vstack([np.ones_like(fixed[:1]), fixed, *(row * fixed[n:] for n, row in enumerate(fixed))]).T
    residual = moved.T - terms @ np.linalg.lstsq(terms, moved.T, rcond=None)[0]
    return float(1 - residual.var(axis=0).sum() / (moved.var(axis=1).sum() + TINY))
