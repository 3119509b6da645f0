"""The noise about each pixel, from the residuals of a fit that has few degrees of freedom.

One pixel's own residual will not do. With one degree of freedom it is under a quarter of the noise in every fifth
pixel, whose SD would then promise four times too much. And the residuals hold more than noise: the model's own error,
which is alike throughout a tissue, and the motion that is left, which shows at edges. So the noise is read from the
differences between the residuals of nearby pixels, and mostly where the image is flat.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from stillheart.models.core.arrays import TINY, Floats, Mask, rms
from stillheart.models.core.filters import box_mean
from stillheart.models.core.medians import MAD_TO_SD, row_medians

LAG_PX = 2  # next neighbours share their noise, after zero filling or resampling
CORRELATION_PIXELS = 4096  # they fix it to about 0.03
STEEPEST = 1000.0  # times the usual slope, which is zero in an image without noise
WINDOW_PX = 21  # empirical: the noise of parallel imaging changes little over this


class Noise(NamedTuple):
    """The `sd` (row, column) of the noise, and its `correlation` between diagonal neighbours."""

    sd: Floats
    correlation: float


def local_noise(errors: Floats, freedom: int, brightness: Floats, tissue: Mask) -> Noise:
    """The noise, from the signed `errors` (frame, row, column) of the fit in the `tissue`.

    `brightness` (row, column) shows where the edges are. Far from any tissue, the result is that of the whole image.
    """
    if min(tissue.shape) <= LAG_PX or not tissue.any():
        overall = np.sqrt(np.sum(errors[:, tissue] ** 2) / freedom / max(tissue.sum(), 1))
        return Noise(np.full(tissue.shape, overall, np.float32), 0.0)
    down, across = np.gradient(brightness)
    slope = np.sqrt(box_mean(np.asarray(down**2 + across**2), 3))
    usual = max(row_medians(slope[tissue]).item(), slope.max().item() / STEEPEST, TINY)
    flatness = tissue / (1 + np.square(np.square(slope / usual)))
    total, weight = np.zeros((2, *tissue.shape), np.float32)
    low, high = np.s_[:-LAG_PX], np.s_[LAG_PX:]
    for here, there in ((..., low, low), (..., high, high)), ((..., low, high), (..., high, low)):
        of_pair = flatness[here] * flatness[there]
        total[here] += of_pair * rms(errors[here] - errors[there]) * math.sqrt(len(errors) / 2)
        weight[here] += of_pair
    mean_of_chi = math.sqrt(2) * float(special.poch(freedom / 2, 1 / 2))
    # The whole image counts as one more pixel of each window.
    overall, one_pixel = total.sum() / (weight.sum() + TINY), 1 / WINDOW_PX**2
    total, weight = (box_mean(each, WINDOW_PX) for each in (total, weight))
    sd = np.asarray((total + one_pixel * overall) / (weight + one_pixel) / mean_of_chi, np.float32)
    return Noise(sd, _correlation(errors, flatness > 1 / 2))


def rough_noise(magnitudes: Floats, body: Mask) -> float:
    """The SD of the noise before any fit, from nearby pixels of the `body` in the frame that has least structure."""
    pairs = body[:-LAG_PX:2, :-LAG_PX:2] & body[LAG_PX::2, LAG_PX::2]
    differences = (magnitudes[:, :-LAG_PX:2, :-LAG_PX:2] - magnitudes[:, LAG_PX::2, LAG_PX::2])[:, pairs]
    return float(np.median(np.abs(differences), axis=1).min() * MAD_TO_SD / np.sqrt(2)) if pairs.any() else 0.0


def _correlation(errors: Floats, flat: Mask) -> float:
    """From second differences along diagonals, which leave out what changes smoothly.

    Over a distance of two pixels the noise shares nothing, and their variance is 6. Over one it is 6 - 8 correlation.
    """
    rows, columns = np.nonzero(flat[:-4, :-4] & flat[2:-2, 2:-2] & flat[4:, 4:])
    if not len(rows):
        return 0.0
    step, n_columns = 1 + len(rows) // CORRELATION_PIXELS, flat.shape[1]
    starts = rows[::step] * n_columns + columns[::step]
    line = [errors.reshape(len(errors), -1).take(starts + n * (n_columns + 1), axis=1) for n in range(5)]
    near, far = (row_medians(rms(line[2 - lag] - 2 * line[2] + line[2 + lag])) for lag in (1, 2))
    return 6 / 8 * max(1 - float(near / far) ** 2, 0) if far else 0.0
