"""The parts of an image on which a map is judged."""

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Floats, Mask, PixelSize

USUAL_WALL_MM = 8.0
MARGIN_MM = 4.0  # on both sides of the wall, so that its edges are inside


def wall_of(labels: Labels, pixel_mm: PixelSize) -> Mask:
    """The wall or, if it does not close, a band of the usual thickness round the left cavity. It may be empty."""
    wall, cavity = labels == WALL, labels == LEFT_CAVITY
    return np.asarray(wall if wall.any() else _grown(cavity, pixel_mm, USUAL_WALL_MM) & ~cavity)


def near_the_wall(labels: Labels, pixel_mm: PixelSize) -> Mask:
    """`wall_of` with a margin."""
    return _grown(wall_of(labels, pixel_mm), pixel_mm, MARGIN_MM)


def bright_pixels(frames: Floats) -> Mask:
    """The body, roughly: where magnitude `frames` (frame, row, column) reach their mean. It is never empty."""
    brightness = frames.mean(axis=0)
    return np.asarray(brightness >= min(brightness.mean(), brightness.max()))


def box_of(region: Mask, pixel_mm: PixelSize, margin_mm: float) -> tuple[slice, slice]:
    """The rows and columns of a `region` that is not empty, with a margin."""
    (box,) = ndimage.find_objects(region.astype(np.uint8))
    margins_px = np.ceil(np.divide(margin_mm, pixel_mm)).astype(int)
    rows, columns = (slice(max(span.start - n, 0), span.stop + n) for span, n in zip(box, margins_px))
    return rows, columns


def _grown(region: Mask, pixel_mm: PixelSize, by_mm: float) -> Mask:
    grown = region.copy()
    if region.any():
        box = box_of(region, pixel_mm, by_mm)
        grown[box] = ndimage.distance_transform_edt(~region[box], pixel_mm) <= by_mm
    return grown
