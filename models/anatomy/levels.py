"""Which short-axis slices are basal, mid-ventricular and apical."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Doubles, PixelSize
from stillheart.models.core.geometry import SlicePlane, angle_deg, unit

Level = Literal["base", "mid", "apex"]
LEVELS: tuple[Level, ...] = ("base", "mid", "apex")

TOWARD_APEX = unit(np.array([1.0, -1.0, -0.8]))  # in LPS: to the patient's left, front and feet
PARALLEL_DEG = 20.0  # empirical; slices that are planned one by one differ by a few degrees
MIN_SPAN_MM = 12.0  # slices that are closer than half of a ventricle's third are at one level
THIRDS_APART_MM = 35.0  # two slices this far apart have a whole third between them
APICAL_RADIUS_MM = 22.0  # empirical: an adult's epicardium has a radius of 28 to 40 mm at the mid-ventricle
APICAL_SHARE = 0.85  # empirical, of the radius of another slice; base and mid-ventricle differ by less


def outer_radius_mm(labels: Labels, pixel_mm: PixelSize) -> float:
    """That of a disc with the area of the left cavity and its wall."""
    return float(np.sqrt(np.isin(labels, (LEFT_CAVITY, WALL)).sum() * np.prod(pixel_mm) / np.pi))


def slice_levels(planes: Sequence[SlicePlane | None], radii_mm: Sequence[float | None]) -> list[tuple[Level, bool]]:
    """The level of each slice of a scan.

    Three or more parallel slices are split into thirds along the long axis. Of two, the sizes and the gap say which
    level is missing. A lone slice is apical if it is small, and is otherwise taken for mid-ventricular.

    Parameters
    ----------
    planes
        Where each slice lies, or None.
    radii_mm
        The radius of each slice's epicardium, or None where no wall was found. Such a slice still counts as an end
        of the stack.

    Returns
    -------
    list
        For each slice, "base", "mid" or "apex", and whether that rests on its place in a stack and not on size alone.
    """
    levels: list[tuple[Level, bool]] = [
        ("apex" if radius and radius < APICAL_RADIUS_MM else "mid", False) for radius in radii_mm
    ]
    placed = {n: plane for n, plane in enumerate(planes) if plane is not None and is_placed(plane)}
    normal = next((plane.normal for n, plane in placed.items() if radii_mm[n]), None)
    if normal is None:
        return levels
    stack = [n for n, plane in placed.items() if angle_deg(plane.normal, normal) < PARALLEL_DEG]
    heights_mm = np.array([placed[n].position_mm @ normal for n in stack]) * np.sign(normal @ TOWARD_APEX)
    if np.ptp(heights_mm) >= MIN_SPAN_MM:
        for n, third in zip(stack, _thirds(heights_mm, np.array([radii_mm[n] or np.nan for n in stack]))):
            levels[n] = LEVELS[third], True
    return levels


def _thirds(heights_mm: Doubles, radii_mm: Doubles) -> list[int]:
    """0 for the base and 2 for the apex. Heights rise toward where the apex usually lies."""
    walled = np.flatnonzero(np.isfinite(radii_mm))
    first, last = radii_mm[walled[[heights_mm[walled].argmin(), heights_mm[walled].argmax()]]]
    if first < APICAL_SHARE**2 * last:  # this heart points the other way
        heights_mm, first, last = -heights_mm, last, first
    span_mm, along = np.ptp(heights_mm), (heights_mm - heights_mm.min()) / np.ptp(heights_mm)
    n_places = len(np.unique(heights_mm.round()))
    if n_places > 2:  # each slice stands for the gap around it
        return [int(third) for third in 3 * (along * (n_places - 1) + 0.5) / n_places]
    reaches_apex = last < max(APICAL_SHARE * first, APICAL_RADIUS_MM)
    ends = (0, 2) if span_mm > THIRDS_APART_MM else (1, 2) if reaches_apex else (0, 1)
    return [ends[round(share)] for share in along]
