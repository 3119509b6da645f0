"""Where a pixel lies across the wall. Labels are (row, column): 0 nothing, 1 left cavity, 2 wall, 3 right cavity."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Floats, Mask, PixelSize

NOTHING, LEFT_CAVITY, WALL, RIGHT_CAVITY = range(4)
BORDER_SHARE = 0.25  # of the thickness, at each border; readers usually leave out 10 to 25%

Labels = NDArray[np.uint8]


def depth(labels: Labels, pixel_mm: PixelSize) -> Floats:
    """Each wall pixel's depth, from 0 at the cavity to 1 at the outer border, and NaN elsewhere.

    It is d_in / (d_in + d_out), where each d is the distance from the pixel's centre to that border.
    """
    out, wall = np.full(labels.shape, np.nan, np.float32), labels == WALL
    if not (wall.any() and (labels == LEFT_CAVITY).any()):
        return out
    (box,) = ndimage.find_objects((wall | (labels == LEFT_CAVITY)).astype(np.uint8))
    padded = np.pad(labels[box], 1)
    inward_mm, outward_mm = (
        ndimage.distance_transform_edt(beyond, pixel_mm)[1:-1, 1:-1][wall[box]] - min(pixel_mm) / 2
        for beyond in (padded != LEFT_CAVITY, (padded == LEFT_CAVITY) | (padded == WALL))
    )
    out[wall] = inward_mm / (inward_mm + outward_mm)
    return out


def midwall(labels: Labels, pixel_mm: PixelSize) -> Mask:
    """The middle half of the wall, which is free of the blood and fat at its borders."""
    return in_midwall(depth(labels, pixel_mm))


def in_midwall(depths: Floats) -> Mask:
    """The same, from the wall's `depth`. A wall that is two pixels thick keeps both."""
    return np.asarray(np.abs(depths - 0.5) <= 0.5 - BORDER_SHARE)
