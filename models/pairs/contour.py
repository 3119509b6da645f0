"""The contour of one scan, carried to a later scan of the same slice."""

import dataclasses

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.segmentation import Segmentation
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, midwall
from stillheart.models.core.arrays import Doubles, Mask, PixelSize
from stillheart.models.core.compute import serial_blas
from stillheart.models.pairs.overlay import laid_on, why_other_anatomy
from stillheart.models.pairs.slices import SliceMap, both_placed, gap_between

# All are empirical.
STIFFNESS = 20.0  # or the registration itself would bend the wall round a scar
LEEWAY_MM = 1.5  # of the registration, and of the pixels
MOST_APART = 0.03  # of the mid-wall, if two contours agree


@serial_blas()
def carried_contour(earlier: SliceMap, later: SliceMap, own: Segmentation) -> Segmentation | None:
    """The heart in the `later` slice, or None if the `earlier` one does not show the same wall.

    If the two agree, it is the later scan's `own`, with any rim of its cavity that the earlier knows as wall: a thin
    scar looks like blood. Otherwise it is the earlier one, and is doubtful where they differ.
    """
    if earlier.centre_px is None or not gap_between(earlier, later).coincide:
        return None
    moved = laid_on(earlier, later, STIFFNESS)
    if moved.centre_px is None or why_other_anatomy(moved, later, both_placed(earlier, later)):
        return None
    wall = moved.labels == WALL
    if own.why_no_wall:
        return Segmentation(moved.labels, certainty=own.certainty, doubtful=wall & moved.suspect)
    midwall_earlier = midwall(moved.labels, later.pixel_mm)
    lost = midwall_earlier & (_distance_mm(own.labels == WALL, later.pixel_mm) > LEEWAY_MM)
    added = midwall(own.labels, later.pixel_mm) & (_distance_mm(wall, later.pixel_mm) > LEEWAY_MM)
    if np.sum(lost | added) <= MOST_APART * midwall_earlier.sum():
        return dataclasses.replace(own, labels=np.where(wall & (own.labels == LEFT_CAVITY), moved.labels, own.labels))
    # Where the mid-walls differ, the wall is doubtful through its whole thickness.
    half_thickness_mm = _distance_mm(~wall, later.pixel_mm)[midwall_earlier].mean()
    differs = _distance_mm(lost | added, later.pixel_mm) < half_thickness_mm
    return Segmentation(moved.labels, certainty=own.certainty, doubtful=wall & (moved.suspect | differs))


def _distance_mm(region: Mask, pixel_mm: PixelSize) -> Doubles:
    """From each pixel to the nearest one of the region."""
    return np.asarray(ndimage.distance_transform_edt(~region, pixel_mm))
