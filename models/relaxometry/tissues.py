"""What is known of the T1 and T2 of any heart, sick or sound, at any field."""

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Floats, Mask, PixelSize

MIN_NATIVE_BLOOD_MS = 900.0  # it is about 1100 ms at 0.55 T, and under 800 ms after a small dose at 3 T
BLOOD_QUANTILE = 0.95  # of a whole map, which stands in for the blood where no cavity is known
# The wall's T1 over the blood's. Iron and oedema set the native limits; scar and a closed vessel those after contrast.
NATIVE_T1_RATIOS, POST_CONTRAST_T1_RATIOS = (0.25, 1.05), (0.4, 6.0)
WALL_T2_MS = (8.0, 150.0)
SMOOTH_MM = 5.0  # empirical


def impossible_t1(t1_ms: Floats, blood_ms: float) -> Mask:
    """Where no muscle could have this T1 beside that of the blood."""
    low, high = NATIVE_T1_RATIOS if blood_ms >= MIN_NATIVE_BLOOD_MS else POST_CONTRAST_T1_RATIOS
    return np.asarray((t1_ms < low * blood_ms) | (t1_ms > high * blood_ms))


def inversion_loss(t1_ms: Floats, depth: Floats, tissue: Mask, best_depth: float, pixel_mm: PixelSize) -> Floats:
    """The share of the inversion that was lost in one `tissue` of a native Look-Locker map. T1 reads low by as much.

    The `depth` is B / A = 1 + efficiency / (1 - k T1*), where k is the rate at which the readouts drive that tissue.
    It is held against `best_depth`, that of a whole inversion. A shorter T1* lowers it too, so a pixel is excused as
    far as its T1* explains it. The result is smoothed, and zero outside the `tissue`, which must have values.
    """
    excess, best = depth[tissue] - 1, best_depth - 1
    apparent_ms = t1_ms[tissue] / excess
    driven = max(1 - 1 / best, 0) * np.minimum(apparent_ms / np.median(apparent_ms), 1)
    loss = np.zeros(t1_ms.shape, np.float32)
    loss[tissue] = 1 - excess * (1 - driven) / min(best, 1)
    (box,) = ndimage.find_objects(tissue.astype(np.uint8))
    total, weight = (
        ndimage.gaussian_filter(each[box], np.divide(SMOOTH_MM, pixel_mm)) for each in (loss, 1.0 * tissue)
    )
    loss[box] = tissue[box] * total / (weight + TINY)
    return loss
