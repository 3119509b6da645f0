"""The contour of one scan, carried to a later scan of the same slice."""

import dataclasses

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.anatomy.segmentation import Segmentation
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, midwall
from stillheart.models.core.compute import serial_blas
from stillheart.models.pairs.overlay import laid_on, why_other_anatomy
from stillheart.models.pairs.slices import SliceMap, gap_between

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
    if moved.centre_px is None or why_other_anatomy(moved, later, is_placed(earlier.plane) and is_placed(later.plane)):
        return None
    wall = moved.labels == WALL
    if own.why_no_wall:
        return Segmentation(moved.labels, certainty=own.certainty, doubtful=wall & moved.suspect)
    middles = [midwall(labels, later.pixel_mm) for labels in (moved.labels, own.labels)]
    outside = [
        ndimage.distance_transform_edt(labels != WALL, later.pixel_mm) > LEEWAY_MM
        for labels in (own.labels, moved.labels)
    ]
    lost, added = (middle & beyond for middle, beyond in zip(middles, outside))
    if np.sum(lost | added) <= MOST_APART * middles[0].sum():
        return dataclasses.replace(own, labels=np.where(wall & (own.labels == LEFT_CAVITY), moved.labels, own.labels))
    # A wall that is too thin has its middle within the other, and lacks the other's. So the whole thickness counts.
    nearest = ndimage.distance_transform_edt(~(lost | added), later.pixel_mm)
    across_mm = 2 * ndimage.distance_transform_edt(wall, later.pixel_mm)[middles[0]].mean()
    return Segmentation(
        moved.labels, certainty=own.certainty, doubtful=wall & (moved.suspect | (nearest < across_mm / 2))
    )
