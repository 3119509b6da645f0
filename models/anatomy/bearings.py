"""Which way round the wall lies in a short-axis image: from the right ventricle's insertions and patient geometry.

An angle is measured at the centre of the left cavity. It is zero in the middle of the septum, and rises toward the
anterior wall.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.wall import LEFT_CAVITY, RIGHT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Doubles, PixelSize, Shape
from stillheart.models.core.geometry import SlicePlane, unit

# In LPS. The anterior wall faces the head and a little forward, and the septum the patient's right and front.
TOWARD_ANTERIOR, TOWARD_SEPTUM = unit(np.array([0.0, -0.4, 1.0])), unit(np.array([-1.0, -1.0, 0.0]))
MIN_ANTERIOR_COSINE = 0.15  # below it, the two sides of the septum are about equally near the head
TRANSVERSE_COSINE = 0.9999  # within 0.8 degrees
CONTACT_MM = 5.0  # empirical: the right cavity within this of the wall lies against the septum
# The AHA's septum spans 120 degrees. Beyond this range, the insertions have more likely been found wrongly.
USUAL_HALF_SEPTUM_DEG, HALF_SEPTUM_RANGE_DEG = 60.0, (45.0, 75.0)
MIN_RIGHT_CAVITY_MM2 = 30.0  # empirical


@dataclass(frozen=True)
class Bearings:
    """The wall's directions in one image, as (row, column) vectors in mm.

    Attributes
    ----------
    centre_mm
        That of the left cavity, from pixel (0, 0).
    septal
        The unit vector to the middle of the septum.
    anterior
        The unit vector square to it on the anterior side or, unless `oriented`, on either side.
    half_septum_deg
        The angle from there to each insertion.
    oriented
        Patient geometry has told anterior from inferior.
    seen
        The septum was placed by a right ventricle, and not by patient geometry alone.
    """

    centre_mm: Doubles
    septal: Doubles
    anterior: Doubles
    half_septum_deg: float
    oriented: bool
    seen: bool

    def angles_deg(self, shape: Shape, pixel_mm: PixelSize) -> Doubles:
        """The angle of each pixel (row, column), from -180 to 180."""
        at_mm = np.moveaxis(np.indices(shape), 0, -1) * np.asarray(pixel_mm) - self.centre_mm
        return np.asarray(np.degrees(np.arctan2(at_mm @ self.anterior, at_mm @ self.septal)))


def is_placed(plane: SlicePlane | None) -> bool:
    """Whether a short-axis slice has real geometry. None is exactly transverse, so such a plane only fills the gap."""
    return plane is not None and abs(float(plane.normal[2])) < TRANSVERSE_COSINE


def find_bearings(
    labels: Labels, pixel_mm: PixelSize, plane: SlicePlane | None, toward_septum: Doubles | None = None
) -> Bearings | None:
    """The bearings of a segmented slice, or None if it shows no right ventricle and has no geometry.

    `toward_septum` (3,) is the septum's patient direction in a neighbouring slice. It serves where this one, near the
    apex, shows no right ventricle.
    """
    centre_mm = np.argwhere(labels == LEFT_CAVITY).mean(axis=0) * pixel_mm
    axes = plane.axes if plane is not None and is_placed(plane) else None
    if (septum := _septum(labels, pixel_mm, centre_mm)) is not None:
        septal, half_deg = septum
    elif axes is not None:
        septal, half_deg = (
            unit(axes @ (TOWARD_SEPTUM if toward_septum is None else toward_septum)),
            USUAL_HALF_SEPTUM_DEG,
        )
    else:
        return None
    side = _square_to(septal)
    cosine = 0.0 if axes is None else float(side @ axes @ TOWARD_ANTERIOR)
    oriented, seen = abs(cosine) >= MIN_ANTERIOR_COSINE, septum is not None or toward_septum is not None
    return Bearings(centre_mm, septal, -side if cosine < 0 else side, half_deg, oriented, seen)


def _septum(labels: Labels, pixel_mm: PixelSize, centre_mm: Doubles) -> tuple[Doubles, float] | None:
    """The direction midway between the insertions, and half the angle between them."""
    if np.sum(labels == RIGHT_CAVITY) * np.prod(pixel_mm) < MIN_RIGHT_CAVITY_MM2:
        return None
    (box,) = ndimage.find_objects((labels > 0).astype(np.uint8))
    right = labels[box] == RIGHT_CAVITY
    gaps_mm = ndimage.distance_transform_edt(labels[box] != WALL, pixel_mm)[right]
    touching = np.argwhere(right)[gaps_mm <= gaps_mm.min() + CONTACT_MM] + [box[0].start, box[1].start]
    contact_mm = touching * np.asarray(pixel_mm) - centre_mm
    toward = unit(contact_mm.mean(axis=0))
    side = _square_to(toward)
    first, last = np.quantile(np.arctan2(contact_mm @ side, contact_mm @ toward), [0.01, 0.99])
    middle = (first + last) / 2
    half_deg = float(np.clip(np.degrees(last - first) / 2, *HALF_SEPTUM_RANGE_DEG))
    return np.cos(middle) * toward + np.sin(middle) * side, half_deg


def _square_to(direction: Doubles) -> Doubles:
    return np.array([-direction[1], direction[0]])
