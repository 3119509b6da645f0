"""The rPCA paper's scheme (arXiv 2311.01916, section 2.1): the low-rank frames are registered, round after round.

Each round splits the frames as they now lie, M = L + S, by GoDec at half their number as rank. A whole groupwise
registration aligns the frames of L, and its fields are composed with those of the earlier rounds. Motion that L
lacked in one round can enter it in the next, as the motion that it held is removed.

The paper's backbone is a network with normalised mutual information as its loss. Here it is any `Backbone`.
"""

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.rpca import SPARSITY, converged_low_rank
from stillheart.models.registration.groupwise import Backbone, align
from stillheart.models.registration.pyramid import Pyramid

N_ROUNDS = 5  # the paper states no number; its method takes 5.6 times as long as its backbone alone
MIN_RANK = 2  # the frames of a matrix of rank one differ only in brightness, and show no motion


def align_low_rank(pyramid: Pyramid, images: Floats, backbone: Backbone) -> Floats:
    """The deformations that register magnitude `images` (frame, row, column), none blank, by their low-rank part.

    Each round resamples the originals once.
    """
    grid, rank = pyramid.grid, max(MIN_RANK, len(images) // 2)
    acquired = images / images.max()  # keeps sums of squares within single precision
    warped, control_mm = acquired, np.zeros((len(images), 2, *grid.shape), np.float32)
    for _ in range(N_ROUNDS):
        low_rank = converged_low_rank(warped.reshape(len(warped), -1), rank, SPARSITY).reshape(warped.shape)
        change_mm = align(pyramid, low_rank, None, backbone)
        control_mm = np.array([grid.unfolded(grid.composed(*pair)) for pair in zip(control_mm, change_mm)])
        warped = np.array([pyramid.apply(frame, control)[0] for frame, control in zip(acquired, control_mm)])
    return control_mm
