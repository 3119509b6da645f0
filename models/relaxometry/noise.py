"""The noise about each pixel, from the residuals of a fit that has few degrees of freedom.

One pixel's own residual will not do. With one degree of freedom it is under a quarter of the noise in every fifth
pixel, whose SD would then promise four times too much. And the residuals hold more than noise: the model's own error,
which is alike throughout a tissue, and the motion that is left, which shows at edges. So the noise is read from the
differences between the residuals of nearby pixels, and mostly where the image is flat.
"""

import numpy as np
from scipy import ndimage, special

from stillheart.models.core.arrays import TINY, Floats, Mask

LAG_PX = 2  # next neighbours share their noise, after zero filling or resampling
WINDOW_PX = 21  # empirical: the noise of parallel imaging changes little over this


def local_noise(errors: Floats, freedom: int, brightness: Floats, tissue: Mask) -> Floats:
    """The SD of the noise (row, column), from the signed `errors` (frame, row, column) of the fit in the `tissue`.

    `brightness` (row, column) shows where the edges are. Far from any tissue, the result is that of the whole image.
    """
    if min(tissue.shape) <= LAG_PX or not tissue.any():
        return np.full(tissue.shape, np.sqrt(np.sum(errors**2) / freedom / max(tissue.sum(), 1)), np.float32)
    slope = np.hypot(*np.gradient(brightness))
    flatness = tissue / (1 + (slope / (np.median(slope[tissue]) + TINY)) ** 4)
    total, weight = np.zeros((2, *tissue.shape), np.float32)
    down = np.s_[..., :-LAG_PX, :], np.s_[..., LAG_PX:, :]
    across = np.s_[..., :-LAG_PX], np.s_[..., LAG_PX:]
    for here, there in (down, across):
        differences = errors[here] - errors[there]
        of_pair = flatness[here] * flatness[there]
        total[here] += of_pair * np.sqrt(np.sum(differences**2, axis=0) / 2)
        weight[here] += of_pair
    mean_of_chi = np.sqrt(2) * special.poch(freedom / 2, 1 / 2)
    # The whole image counts as one more pixel of each window.
    overall, one_pixel = total.sum() / (weight.sum() + TINY), 1 / WINDOW_PX**2
    total, weight = (ndimage.uniform_filter(each, WINDOW_PX) for each in (total, weight))
    return np.asarray((total + one_pixel * overall) / (weight + one_pixel) / mean_of_chi, np.float32)
