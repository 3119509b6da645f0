"""The heart in a corrected first pass: the segmentation, held against the timing of the bolus."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy import bolus
from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.anatomy.inference import Search
from stillheart.models.anatomy.location import Location
from stillheart.models.anatomy.segmentation import Segmentation, possible_hearts
from stillheart.models.anatomy.wall import LEFT_CAVITY, NOTHING, RIGHT_CAVITY, WALL, midwall
from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize
from stillheart.models.core.compute import serial_blas

# All are empirical.
INPUT_MARGIN_MM, INPUT_SHARE = 4.5, 0.9  # to pick only the brightest pixels would be to pick the ringing
BLOOD_QUANTILE = 0.75  # of a cavity's pixels, the rest of which may be papillary muscle
MIN_CAVITY_TO_WALL = 1.3  # the ratio of their steepest rises; a kidney's cortex rises faster than what it encloses
MIN_RIGHT_TO_LEFT = 0.25  # the same for the two cavities; the right one of an apical slice is mostly trabeculae
SPREAD_MM = 10.0  # coils vary little over this distance
FAR_WEIGHT = 1e-4  # of the whole mask's mean, which takes over from the local one about four times as far away
NOT_A_VENTRICLE = "what looks like the left ventricle does not fill with the bolus as one does"


class NoWallError(NoBolusError):
    """The series shows a bolus, but no wall that closes round the left cavity. The message says why not."""


@dataclass(frozen=True)
class Heart:
    """Masks (row, column), and the number of frames before the agent reaches the slice.

    `left` and `right` are the cavities; `right` may be empty. `input` is the part of `left` that is pure blood.
    `wall` is the left ventricle's myocardium, and `midwall` leaves out its edges. Both are empty if there is no wall.
    """

    left: Mask
    right: Mask
    input: Mask
    wall: Mask
    midwall: Mask
    n_baseline: int


@serial_blas()
def find_heart(
    frames: Floats,
    time_s: Doubles,
    pixel_mm: PixelSize,
    given: Segmentation | None = None,
    location: Location | None = None,
) -> tuple[Heart, Segmentation]:
    """The heart in aligned `frames` (frame, row, column) with rising times. Raises `NoBolusError`.

    A `given` segmentation is taken as it is. Where there is no wall, the blood pools are found by their timing alone.
    """
    filling = bolus.filling_of(frames, time_s, pixel_mm)
    rise = filling.rise
    found = given or _segmented(frames, filling, pixel_mm, location)
    left, right, wall = (found.labels == label for label in (LEFT_CAVITY, RIGHT_CAVITY, WALL))
    if found.why_no_wall and not (given and left.any()):
        right, left = bolus.ventricles(filling, pixel_mm)
    pure = _purest(left, rise, pixel_mm)
    earliest = _blood(right, rise) if _typical(rise, right, rise) > MIN_RIGHT_TO_LEFT * np.median(rise[pure]) else pure
    n_baseline = bolus.baseline_frames(frames[:, pure].mean(axis=1), frames[:, earliest].mean(axis=1))
    return Heart(left, right, pure, wall, midwall(found.labels, pixel_mm), n_baseline), found


def _segmented(frames: Floats, filling: bolus.Filling, pixel_mm: PixelSize, location: Location | None) -> Segmentation:
    """The likeliest heart whose cavity fills as a left ventricle does: faster than its wall, and after the right."""
    hearts = possible_hearts(Search(frames, None, pixel_mm, None), location)
    best = next(hearts)
    if best.why_no_wall:
        return best
    rise, arrival_s = filling.rise, filling.arrival_s
    for found in itertools.chain([best], hearts):
        left, wall, right = (found.labels == label for label in (LEFT_CAVITY, WALL, RIGHT_CAVITY))
        if found.why_no_wall or not _typical(rise, left, rise) > MIN_CAVITY_TO_WALL * np.median(rise[wall]):
            continue
        if not _typical(rise, right, rise) > MIN_RIGHT_TO_LEFT * _typical(rise, left, rise):
            return replace(found, labels=np.where(right, np.uint8(NOTHING), found.labels))  # that was no blood
        if _typical(arrival_s, right, rise) < _typical(arrival_s, left, rise) + bolus.SAME_ARRIVAL_S:
            return found
    return Segmentation(np.zeros_like(best.labels), NOT_A_VENTRICLE, 0.0)


def _typical(values: Floats, cavity: Mask, rise: Floats) -> float:
    """The median over a cavity's blood, or zero if there is no cavity."""
    return float(np.median(values[_blood(cavity, rise)])) if cavity.any() else 0.0


def _blood(cavity: Mask, rise: Floats) -> Mask:
    """A cavity without the muscle that stands in it. It is never empty, even where nothing rises."""
    level = np.quantile(rise[cavity], BLOOD_QUANTILE)
    return np.asarray(cavity & (rise >= min(level, level / 2)))


def _purest(cavity: Mask, rise: Floats, pixel_mm: PixelSize) -> Mask:
    """The blood that is furthest from any muscle."""
    depth_mm = ndimage.distance_transform_edt(_blood(cavity, rise), pixel_mm)
    inner = depth_mm >= min(INPUT_MARGIN_MM, depth_mm.max())
    usual = np.median(rise[inner])
    return np.asarray(inner & (rise >= min(usual, INPUT_SHARE * usual)))


def spread(image: Floats, mask: Mask, pixel_mm: PixelSize, sigma_mm: float = SPREAD_MM) -> Floats:
    """The local mean of an image inside a mask, carried on beyond it."""
    total, count = ndimage.gaussian_filter(
        np.array([image * mask, mask], np.float32), (0, *np.divide(sigma_mm, pixel_mm))
    )
    return np.asarray((total + FAR_WEIGHT * image[mask].mean()) / (count + FAR_WEIGHT), np.float32)
