"""Whether the frames show the heart in one phase and one plane, by the size of its cavity.

This needs no spare frame. With three frames and two parameters, a fit absorbs much of an odd frame, and cannot tell
which of the three it is.
"""

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.inference import largest
from stillheart.models.anatomy.wall import LEFT_CAVITY, Labels, midwall
from stillheart.models.core.arrays import TINY, Floats, Mask, PixelSize
from stillheart.models.quality.regions import box_of

# All are empirical.
MIN_CONTRAST = 0.25  # of the brighter of blood and wall; below it, coil shading and noise decide the size
CORE_SHARE = 0.5  # of the cavity's radius, which is blood in systole too
MIN_CORE_PIXELS = 9


def cavity_ratio(frames: Floats, displacement_mm: Floats, apart: Mask, labels: Labels, pixel_mm: PixelSize) -> float:
    """The largest area of blood in any of the corrected `frames` (frame, row, column) over the smallest, as acquired.

    The frames marked `apart` (frame,) are measured one by one, and the others as their mean. Blood is whatever looks
    more like the cavity's core than like the mid-wall, and all that it encloses: flow darkens it unevenly. Frames in
    which the two look alike have no say. The result is 1 if nothing can be compared.
    """
    if not apart.all():
        frames, displacement_mm = (
            np.concatenate([each[apart], each[~apart].mean(axis=0, keepdims=True)])
            for each in (frames, displacement_mm)
        )
    middle = midwall(labels, pixel_mm)
    if not middle.any():
        return 1.0
    rows, columns = box_of(middle, pixel_mm, 0.0)
    near, middle, cavity = frames[:, rows, columns], middle[rows, columns], labels[rows, columns] == LEFT_CAVITY
    depth_mm = ndimage.distance_transform_edt(cavity, pixel_mm)
    core = depth_mm > (1 - CORE_SHARE) * depth_mm.max()
    if core.sum() < MIN_CORE_PIXELS:
        return 1.0
    wall, blood = (np.asarray(np.median(near[:, region], axis=1)) for region in (middle, core))
    clear = np.abs(blood - wall) > MIN_CONTRAST * np.maximum(blood, wall)
    if clear.sum() < 2:
        return 1.0
    inside = ndimage.binary_dilation(cavity, iterations=2) & ~middle
    shares = (near[clear] - wall[clear, None, None]) / (blood - wall)[clear, None, None]
    pools = [largest(inside & (ndimage.gaussian_filter(share, 1) > 1 / 2)) for share in shares]
    areas = np.sum(pools * _stretch(displacement_mm[clear][:, :, rows, columns], pixel_mm), axis=(1, 2))
    return float(areas.max() / max(areas.min(), TINY))


def _stretch(displacement_mm: Floats, pixel_mm: PixelSize) -> Floats:
    """(frame, row, column): the area in the original that each corrected pixel stands for, in pixels."""
    by_row, by_column = np.array(np.gradient(displacement_mm, *pixel_mm, axis=(2, 3)))
    return np.asarray((1 + by_row[:, 0]) * (1 + by_column[:, 1]) - by_row[:, 1] * by_column[:, 0])
