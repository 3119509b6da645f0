"""An earlier slice on the pixels of a later one, and the map that the two make together."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.anatomy.aha import Segment
from stillheart.models.anatomy.levels import Level
from stillheart.models.anatomy.wall import WALL, midwall
from stillheart.models.checks import Checked, Rule
from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask
from stillheart.models.pairs.slices import NoPairError, SliceMap, both_placed, gap_between, shared_planes
from stillheart.models.registration.between import explained_share, register_between

# All are empirical.
AROUND_HEART_MM = 25.0  # beyond the wall, where the two slices must look alike
# Of the variance there. More is asked where no geometry vouches for the pair: real slices 8 mm apart reached 0.64.
MIN_EXPLAINED_SHARE, MIN_EXPLAINED_UNPLACED = 0.5, 0.7
MIN_WALL_ON_WALL = 0.8  # of the later slice's mid-wall, which the earlier wall must cover

Formula = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]  # of the earlier and the later values


@dataclass(frozen=True)
class PairedMap(Checked):
    """What two scans of one slice give together.

    Attributes
    ----------
    values
        (row, column), on the pixels of the later scan, with NaN where either has no value. All are NaN if there is a
        reason `why_no_map`.
    suspect
        (row, column): the pixels that are suspect in either scan.
    why_no_map
        Why the slices cannot be paired pixel by pixel, or an empty string. `segments` serves all the same.
    checks
        Those on the pair, which give `doubt`. The verdicts on the two scans themselves are the caller's.
    earlier, later
        The two slices. If there is a map, the earlier one has been laid on the pixels of the later.
    formula
        The result from an earlier and a later value.
    """

    values: Floats
    suspect: Mask
    why_no_map: str
    earlier: SliceMap
    later: SliceMap
    formula: Formula

    def segments(self, level: Level = "mid", toward_septum: Doubles | None = None) -> list[Segment]:
        """The values by segment: those of the map or, without one, the formula of each slice's own medians.

        Parameters
        ----------
        level, toward_septum
            As in `measure_segments`.

        Returns
        -------
        list of Segment
            Without a map they have no `sd`.
        """
        if not self.why_no_map:
            paired = dataclasses.replace(self.later, values=self.values, suspect=self.suspect)
            return paired.segments(level, toward_septum)
        earlier = {each.segment: each for each in self.earlier.segments(level, toward_septum)}
        later = self.later.segments(level, toward_septum)
        return [self._joined(earlier[each.segment], each) for each in later if each.segment in earlier]

    def _joined(self, earlier: Segment, later: Segment) -> Segment:
        medians = [[each.median, each.inner_median, each.outer_median] for each in (earlier, later)]
        median, inner, outer = (
            float(value) if np.isfinite(value) else None for value in self.formula(*np.array(medians, float))
        )
        n_pixels = min(earlier.n_pixels, later.n_pixels)
        return Segment(
            later.segment, later.name, median, None, n_pixels, inner, outer, checks=later.checks + earlier.checks
        )


@dataclass(frozen=True)
class Overlay(Checked):
    """Two slices. The `earlier` lies on the pixels of the `later`, unless there is a reason `why_apart`."""

    earlier: SliceMap
    later: SliceMap
    why_apart: str = ""

    def mapped(self, formula: Formula) -> PairedMap:
        """Apply a formula to each pair of pixels."""
        values, suspect = np.full(self.later.shape, np.nan, np.float32), self.later.suspect
        if not self.why_apart:
            values = formula(self.earlier.values, self.later.values).astype(np.float32)
            suspect = suspect | self.earlier.suspect
        return PairedMap(values, suspect, self.why_apart, self.earlier, self.later, formula, checks=self.checks)


def overlay(earlier: SliceMap, later: SliceMap, why_apart: str = "") -> Overlay:
    """Register two slices if they coincide. Raises `NoPairError` if they cannot share even their segments.

    `why_apart` is a reason that the caller has against comparing their pixels.
    """
    gap, placed = gap_between(earlier, later), both_placed(earlier, later)
    if not gap.near:
        raise NoPairError(f"the nearest slices of the two scans are {gap}")
    if not gap.coincide:
        why_apart = f"the slices are {gap}"
    if not why_apart:
        moved = laid_on(earlier, later)
        if not (why_apart := why_other_anatomy(moved, later, placed) or _why_walls_apart(moved, later)):
            return Overlay(moved, later)
    if earlier.centre_px is None or later.centre_px is None:
        raise NoPairError(f"{why_apart}, and one of them shows no wall to read by segment")
    checks = (Rule.OTHER_MUSCLE.check(gap.distance_mm), Rule.LEVEL_UNKNOWN.check(not placed))
    return Overlay(earlier, later, why_apart, checks=checks)


def laid_on(earlier: SliceMap, later: SliceMap, stiffness: float = 1.0) -> SliceMap:
    """The earlier slice on the pixels of the later.

    The planes undo any other matrix, field of view or rotation. The images then show the breath, to a
    registration of this `stiffness`.
    """
    pixels = np.indices(later.shape, float)
    pixel_mm = np.array(later.pixel_mm)
    start_mm = np.zeros(2)
    if earlier.centre_px is not None and later.centre_px is not None:
        start_mm = (_carried(earlier.centre_px, earlier, later) - later.centre_px) * pixel_mm
    # The hearts are brought together first, so that one which the later field of view would cut off is kept.
    pixels += (start_mm / pixel_mm)[:, None, None]
    planned = _sampled(earlier, later, pixels)
    displacement_mm = register_between(planned.key_images, later.key_images, later.pixel_mm, stiffness)
    return _sampled(earlier, later, pixels + displacement_mm / pixel_mm[:, None, None])


def _carried(pixels: Doubles, source: SliceMap, target: SliceMap) -> Doubles:
    """Pixel indices (..., 2) of one slice as those of another. Without planes, their centres and axes are the same."""
    if planes := shared_planes(source, target):
        return planes[1].to_pixels(planes[0].to_patient(pixels, source.shape), target.shape)
    from_centre_mm = (pixels - np.floor_divide(source.shape, 2)) * source.pixel_mm
    return np.asarray(from_centre_mm / target.pixel_mm + np.floor_divide(target.shape, 2))


def _sampled(earlier: SliceMap, later: SliceMap, pixels: Doubles) -> SliceMap:
    """The earlier slice at `pixels` (2, row, column) of the later. A pixel without a value lends none to others."""
    at = np.moveaxis(_carried(np.moveaxis(pixels, 0, -1), later, earlier), -1, 0)

    def read(image: NDArray[Any], order: int = 1, mode: str = "grid-constant") -> NDArray[Any]:
        return np.asarray(ndimage.map_coordinates(image, at, order=order, mode=mode))

    weight = read(np.isfinite(earlier.values).astype(np.float32))
    values = np.where(weight > 0.5, read(np.nan_to_num(earlier.values)) / (weight + np.float32(TINY)), np.nan)
    images = np.array([read(image, mode="nearest") for image in earlier.key_images])
    labels, suspect = read(earlier.labels, order=0), read(earlier.suspect, order=0)
    return SliceMap(values.astype(np.float32), images, labels, suspect, later.pixel_mm, later.plane)


def why_other_anatomy(moved: SliceMap, later: SliceMap, placed: bool) -> str:
    """Why two registered slices do not show the same muscle, or an empty string.

    Less likeness is asked if both are `placed` by their patient geometry.
    """
    walls = [each.labels == WALL for each in (later, moved) if each.centre_px is not None]
    if not walls:
        return "neither slice shows a wall"
    around = ndimage.distance_transform_edt(~walls[0], later.pixel_mm) <= AROUND_HEART_MM
    share = explained_share(moved.key_images[:, around], later.key_images[:, around])
    if share < (MIN_EXPLAINED_SHARE if placed else MIN_EXPLAINED_UNPLACED):
        return "the slices do not show the same anatomy"
    return ""


def _why_walls_apart(moved: SliceMap, later: SliceMap) -> str:
    if moved.centre_px is None or later.centre_px is None:
        return ""
    on_wall = (moved.labels == WALL)[midwall(later.labels, later.pixel_mm)].mean()
    return "the walls of the two slices cannot be laid on each other" if on_wall < MIN_WALL_ON_WALL else ""
