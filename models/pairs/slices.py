"""One scan's part in a pair, and how far apart two such slices lie."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.anatomy.aha import Segment, measure_segments
from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.anatomy.levels import Level
from stillheart.models.anatomy.segmentation import Segmentation
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import (
    Doubles,
    Floats,
    Mask,
    PixelSize,
    Shape,
    checked_frames,
    checked_pixel_size,
    magnitude,
)
from stillheart.models.core.geometry import SlicePlane, angle_deg
from stillheart.models.registration.between import key_images

SAME_PLACE_MM = 4.0  # half of a usual slice's thickness, so the two share most of their muscle
SAME_TILT_DEG = 7.0  # it takes a wall 33 mm from the centre as far out of the plane
SAME_LEVEL_MM, SAME_VIEW_DEG = 25.0, 25.0  # under a third of a ventricle's length; still a short-axis view


class NoPairError(ValueError):
    """Two scans give no map together. The message says why."""


@dataclass(frozen=True)
class SliceMap:
    """A map of one slice, with what is needed to pair it with that of another scan. `of` makes one.

    Attributes
    ----------
    values
        (row, column), with NaN where there is none.
    key_images
        (image, row, column): the principal components of the corrected frames, by which the slice is registered.
    labels
        (row, column): those of its `Segmentation`.
    suspect
        (row, column): the pixels whose value cannot be trusted.
    pixel_mm
        The (row, column) pixel size.
    plane
        Where it lies in the patient, if that is known.
    """

    values: Floats
    key_images: Floats
    labels: Labels
    suspect: Mask
    pixel_mm: PixelSize
    plane: SlicePlane | None

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        images: ArrayLike,
        segmentation: Segmentation,
        pixel_mm: ArrayLike,
        plane: SlicePlane | None = None,
        suspect: Mask | None = None,
    ) -> "SliceMap":
        """A map with the frames that it was made from.

        Parameters
        ----------
        values
            (row, column): T1 in ms or flow in mL/min/g. NaN and zero are no value.
        images
            (frame, row, column): the corrected frames, real or complex, without those that were left out.
        segmentation
            The heart on those pixels.
        pixel_mm
            The (row, column) pixel size, or one number for both.
        plane
            Where the slice lies. Without it, only the images can show whether two slices coincide.
        suspect
            (row, column): the pixels whose value cannot be trusted.

        Returns
        -------
        SliceMap
            An argument for `map_ecv` or `map_reserve`.

        Raises
        ------
        ValueError
            If the shapes differ, the images are not finite, or the pixel size is not positive.
        """
        frames, given = magnitude(checked_frames(images)), np.asarray(values, np.float32)
        suspect = np.zeros(given.shape, bool) if suspect is None else suspect
        if not given.shape == frames.shape[1:] == segmentation.labels.shape == suspect.shape:
            raise ValueError(f"the map, its labels and its suspect pixels must all be {frames.shape[1:]}, as a frame")
        known = np.where(np.isfinite(given) & (given > 0), given, np.float32(np.nan))
        suspect = segmentation.with_doubtful(suspect)
        return cls(known, key_images(frames), segmentation.labels, suspect, checked_pixel_size(pixel_mm), plane)

    @property
    def shape(self) -> Shape:
        """The (rows, columns)."""
        return self.values.shape[0], self.values.shape[1]

    @property
    def centre_px(self) -> Doubles | None:
        """The (row, column) of the left ventricle's centre, or None if the slice has no wall."""
        if not (self.labels == WALL).any():
            return None
        return np.asarray(np.argwhere(np.isin(self.labels, (LEFT_CAVITY, WALL))).mean(axis=0))

    def segments(self, level: Level = "mid", toward_septum: Doubles | None = None) -> list[Segment]:
        """The map's values by segment.

        Parameters
        ----------
        level, toward_septum
            As in `measure_segments`.

        Returns
        -------
        list of Segment
            Those of `measure_segments`.
        """
        return measure_segments(
            self.values,
            self.labels,
            self.pixel_mm,
            self.plane,
            level,
            suspect=self.suspect,
            toward_septum=toward_septum,
        )

    def region(self, name: str) -> Segment | None:
        """One of the `segments` that need no geometry.

        Parameters
        ----------
        name
            "wall" or "blood".

        Returns
        -------
        Segment or None
            None if the slice has no such region.
        """
        return next((each for each in self.segments() if each.segment == name), None)


class Gap(NamedTuple):
    """The distance between two slices at the heart, and the angle between their planes."""

    distance_mm: float
    tilt_deg: float

    @property
    def coincide(self) -> bool:
        """Whether the slices were planned on the same muscle."""
        return self.distance_mm <= SAME_PLACE_MM and self.tilt_deg <= SAME_TILT_DEG

    @property
    def near(self) -> bool:
        """Whether they can show the same segments."""
        return self.distance_mm <= SAME_LEVEL_MM and self.tilt_deg <= SAME_VIEW_DEG

    def __str__(self) -> str:
        return f"{self.distance_mm:.0f} mm and {self.tilt_deg:.0f} degrees apart"


def both_placed(first: SliceMap, second: SliceMap) -> bool:
    """Whether both slices have real patient geometry."""
    return is_placed(first.plane) and is_placed(second.plane)


def shared_planes(first: SliceMap, second: SliceMap) -> tuple[SlicePlane, SlicePlane] | None:
    """The planes of two slices, unless one has none or only one has real patient geometry."""
    if first.plane is None or second.plane is None or is_placed(first.plane) != is_placed(second.plane):
        return None
    return first.plane, second.plane


def gap_between(earlier: SliceMap, later: SliceMap) -> Gap:
    """It is zero for slices whose planes cannot be compared."""
    if not (planes := shared_planes(earlier, later)):
        return Gap(0.0, 0.0)
    first, second = planes
    heart_mm = second.position_mm if later.centre_px is None else second.to_patient(later.centre_px, later.shape)
    return Gap(float(abs((heart_mm - first.position_mm) @ first.normal)), angle_deg(first.normal, second.normal))
