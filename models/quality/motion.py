"""How far the heart moved, and how far it still does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize
from stillheart.models.registration.heart_search import STEP_MM, Disc, DiscFit, patches


def motion_found_mm(displacement_mm: Floats) -> float:
    """The greatest distance between two frames' mean `displacement_mm` (frame, 2, pixel)."""
    poses_mm = displacement_mm.mean(axis=2)
    return float(max(np.linalg.norm(poses_mm - pose_mm, axis=1).max() for pose_mm in poses_mm))


def motion_left_mm(images: NDArray[Any], used: Mask, heart: Disc, pixel_mm: PixelSize) -> Doubles:
    """(frame,): how far the `heart` in each of the corrected `images` lies from that of the others which are `used`.

    It is the shift at which the others explain its whole heart best. That is not the measure which the last rounds of
    the registration minimised, and which would therefore find nothing left. A distant shift counts only if it fits
    clearly better, since a frame without contrast fits about as well anywhere.
    """
    aligned = patches(map(np.abs, images), pixel_mm, heart, np.zeros((len(images), 2)))[used]
    left_mm = np.zeros(len(images))
    for t, patch, fit in zip(np.flatnonzero(used), aligned, DiscFit.of_others(aligned, heart)):
        shift_mm, clear = fit.best_shift_mm(patch)
        if (distance_mm := np.hypot(*shift_mm)) < STEP_MM or clear:
            left_mm[t] = distance_mm
    return left_mm
