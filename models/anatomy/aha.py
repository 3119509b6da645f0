"""A map's values by segment of the AHA model (Cerqueira et al., Circulation 2002;105:539).

At the base and the mid-ventricle, the septum lies between the two insertions and is halved. The rest of the wall is
cut into four equal arcs. At the apex there are four arcs of 90 degrees, one of them centred on the septum.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from stillheart.models.anatomy.bearings import Bearings, find_bearings
from stillheart.models.anatomy.levels import LEVELS, Level
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels, depth, in_midwall
from stillheart.models.checks import Check, Checked, Rule
from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize, checked_pixel_size
from stillheart.models.core.geometry import SlicePlane
from stillheart.models.core.medians import row_medians

RING_NAMES = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
APICAL_NAMES = ("anterior", "septal", "inferior", "lateral")
FIRST_NUMBER = {"base": 1, "mid": 7, "apex": 13}
LAYER_MARGIN = 0.1  # of the thickness, which the inner and the outer half leave out at their border
BLOOD_MARGIN = 0.25  # of the cavity's radius
MIN_PIXELS = 4  # empirical; fewer count as none


@dataclass(frozen=True)
class Segment(Checked):
    """A map's value in one region. A value that is not known is None.

    Attributes
    ----------
    segment
        The AHA number from 1 to 16, or "wall", "septum" or "blood".
    name
        Such as "anteroseptal".
    median, sd
        Of the region's valid pixels, in the map's units. In the wall they are those of the middle half.
    n_pixels
        How many those are.
    inner_median, outer_median
        Of the wall's inner and outer half.
    checks
        Those on this region alone. They give `doubt`.
    """

    segment: int | str
    name: str
    median: float | None
    sd: float | None
    n_pixels: int
    inner_median: float | None
    outer_median: float | None


def measure_segments(
    values: ArrayLike,
    labels: ArrayLike,
    pixel_mm: ArrayLike,
    plane: SlicePlane | None = None,
    level: Level = "mid",
    *,
    suspect: Mask | None = None,
    toward_septum: Doubles | None = None,
) -> list[Segment]:
    """A map's values in the AHA segments of one short-axis slice, and in its whole wall, septum and blood.

    Only what can be known is named. Without a `plane` there are no AHA segments, and without a right ventricle as
    well there is no septum.

    Parameters
    ----------
    values
        The map (row, column), with NaN where it has no value.
    labels
        The `labels` of its `Segmentation`. Without a wall, the result is empty.
    pixel_mm
        The (row, column) pixel size.
    plane
        Where the slice lies in the patient.
    level
        "base", "mid" or "apex"; see `slice_levels`.
    suspect
        (row, column): pixels that have a value which cannot be trusted.
    toward_septum
        (3,): the septum's patient direction in a neighbouring slice, in case this one shows no right ventricle.

    Returns
    -------
    list of Segment
        The AHA segments in order, then the wall, the septum and, if it has any values, the blood.

    Raises
    ------
    ValueError
        If the shapes differ, or the level or the pixel size is wrong.
    """
    image, parts, pixel = np.asarray(values, np.float32), np.asarray(labels, np.uint8), checked_pixel_size(pixel_mm)
    if image.ndim != 2 or image.shape != parts.shape:
        raise ValueError(f"the map is {image.shape} and its labels are {parts.shape}; both must be (row, column)")
    if level not in LEVELS:
        raise ValueError(f"the level is {level!r}; it must be one of {', '.join(LEVELS)}")
    if not ((parts == WALL).any() and (parts == LEFT_CAVITY).any()):
        return []
    box = ndimage.find_objects((parts > 0).astype(np.uint8))[0]
    image, parts = image[box], parts[box]
    suspects, depths = np.zeros(image.shape, bool) if suspect is None else suspect[box], depth(parts, pixel)
    middle = in_midwall(depths)
    halves = ((depths > LAYER_MARGIN) & (depths <= 0.5), (depths >= 0.5) & (depths < 1 - LAYER_MARGIN))

    def in_wall(segment: int | str, name: str, arc: Mask, *more: Check) -> Segment:
        inner, outer = (median_of(image[arc & half]) for half in halves)
        return _segment(segment, name, image[arc & middle], suspects[arc & middle], inner, outer, more)

    found, whole = [], in_wall("wall", "wall", parts == WALL)
    bearings = find_bearings(parts, pixel, plane, toward_septum)
    if bearings is None:
        found = [whole]
    else:
        angles_deg = bearings.angles_deg((image.shape[0], image.shape[1]), pixel)
        placed = Rule.SEPTUM_UNSEEN.check(not bearings.seen)
        if bearings.oriented:
            arcs = segment_arcs(angles_deg, bearings, level).items()
            found = [in_wall(FIRST_NUMBER[level] + n, name, arc, placed) for n, (name, arc) in enumerate(arcs)]
        septum = np.abs(angles_deg) < (45 if level == "apex" else bearings.half_septum_deg)
        found += [whole, in_wall("septum", "septum", septum, placed)]
    blood = blood_pool(image, parts, pixel, whole.median)
    if np.isfinite(image[blood]).any():
        found.append(_segment("blood", "blood", image[blood], suspects[blood], None, None, ()))
    return found


def quarters(angles_deg: Doubles) -> dict[str, Mask]:
    """Arcs of 90 degrees, by `APICAL_NAMES`, from the angles of `Bearings`."""
    number = ((135 - angles_deg) % 360) // 90
    return {name: number == n for n, name in enumerate(APICAL_NAMES)}


def cavity_core(labels: Labels, pixel_mm: PixelSize) -> Mask:
    """The left cavity without its rim. It must not be empty."""
    core, (box,) = np.zeros(labels.shape, bool), ndimage.find_objects((labels == LEFT_CAVITY).astype(np.uint8))
    inward_mm = ndimage.distance_transform_edt(np.pad(labels[box] == LEFT_CAVITY, 1), pixel_mm)[1:-1, 1:-1]
    core[box] = inward_mm > BLOOD_MARGIN * inward_mm.max()
    return core


def blood_pool(image: Floats, labels: Labels, pixel_mm: PixelSize, wall_value: float | None) -> Mask:
    """The cavity without its rim, and without papillary muscles: pixels that are more like the wall than the blood."""
    pool = cavity_core(labels, pixel_mm)
    valid = image[pool & np.isfinite(image)]
    if wall_value is None or not valid.size:
        return pool
    blood_value = max(np.quantile(valid, [0.25, 0.75]), key=lambda quartile: abs(quartile - wall_value))
    return np.asarray(pool & ~(np.abs(image - wall_value) < np.abs(image - blood_value)))


def segment_arcs(angles_deg: Doubles, bearings: Bearings, level: Level) -> dict[str, Mask]:
    """The arc of each AHA segment at one level, by name, from the angles of `bearings`."""
    if level == "apex":
        return quarters(angles_deg)
    insertion_deg = bearings.half_septum_deg
    between_deg = (insertion_deg + 180) / 2  # the border of the anterior or inferior segment with a lateral one
    borders_deg = np.array([-between_deg, -insertion_deg, 0, insertion_deg, between_deg])
    by_rising_angle = ("inferolateral", "inferior", "inferoseptal", "anteroseptal", "anterior", "anterolateral")
    number = np.searchsorted(borders_deg, angles_deg)
    return {name: number == by_rising_angle.index(name) for name in RING_NAMES}


def _segment(
    segment: int | str,
    name: str,
    values: Floats,
    suspect: Mask,
    inner: float | None,
    outer: float | None,
    more: tuple[Check, ...],
) -> Segment:
    valid = values[np.isfinite(values)]
    coverage = len(valid) / len(values) if len(valid) >= MIN_PIXELS else 0.0
    checks = (
        Rule.SEGMENT_COVERAGE.check(coverage, n_valid=len(valid), n_pixels=len(values)),
        Rule.SEGMENT_SUSPECT.check(suspect.sum() / max(len(suspect), 1)),
        *more,
    )
    sd = float(valid.std(ddof=1)) if len(valid) > 1 else None
    return Segment(segment, name, median_of(valid), sd, len(valid), inner, outer, checks=checks)


def median_of(values: Floats) -> float | None:
    """That of the finite `values`, if there are any."""
    valid = values[np.isfinite(values)]
    return float(row_medians(valid)) if len(valid) else None
