"""Segments and levels, on labels that are drawn here."""

import numpy as np
import pytest

from stillheart.models import SlicePlane, measure_segments, slice_levels
from stillheart.models.anatomy.aha import RING_NAMES
from stillheart.models.core.geometry import unit

TO_BASE = unit(np.array([-0.55, 0.65, 0.5]))
TO_SEPTUM = unit(np.cross(TO_BASE, [0.1, -0.3, 1.0]) * -1)
TO_ANTERIOR = np.cross(TO_BASE, TO_SEPTUM)
SHAPE, SIZE_MM = (110, 140), (176.0, 182.0)


def view(turn_deg=0.0, mirrored=False, height_mm=0.0):
    cos, sin = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
    read, phase = cos * TO_SEPTUM + sin * TO_ANTERIOR, cos * TO_ANTERIOR - sin * TO_SEPTUM
    return SlicePlane(height_mm * TO_BASE + 9 * read, read, -phase if mirrored else phase, SIZE_MM, 8.0)


def heart(plane, right=True):
    """Labels, each pixel's angle from the septum toward the anterior wall, and its radius."""
    septal, anterior = (plane.points_mm(SHAPE) @ axis for axis in (TO_SEPTUM, TO_ANTERIOR))
    radius = np.hypot(septal, anterior)
    cavity = right & (np.hypot((septal - 30) / 28, anterior / 31) < 1)
    return np.select([radius < 22, radius < 33, cavity], [1, 2, 3]), np.degrees(np.arctan2(anterior, septal)), radius


def by_segment(values, labels, plane, *more, **options):
    pixel_mm = view().pixel_mm(SHAPE)
    return {each.segment: each for each in measure_segments(values, labels, pixel_mm, plane, *more, **options)}


def test_the_test_hearts_axes_are_a_patients():
    assert TO_SEPTUM[0] < 0 > TO_SEPTUM[1]
    assert TO_ANTERIOR[2] > 0.7


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turn_deg", [0, 67, 180, 295])
def test_each_wall_keeps_its_name_however_the_image_is_turned(turn_deg, mirrored):
    labels, angle_deg, _ = heart(plane := view(turn_deg, mirrored))
    found = by_segment(angle_deg, labels, plane, "base")
    assert [found[n].name for n in range(1, 7)] == list(RING_NAMES)
    middles_deg = [88, 28.5, -28.5, -88, -149, 149]  # the insertions are at 57 degrees
    assert [found[n].median for n in range(1, 7)] == pytest.approx(middles_deg, abs=7)
    apical = by_segment(np.abs(angle_deg + 20), labels, plane, "apex")
    assert [apical[n].median for n in (13, 15)] == pytest.approx([110, 70], abs=5)


def test_values_are_read_away_from_the_borders_and_holes_do_not_count_as_zeros():
    labels, angle_deg, radius = heart(plane := view())
    values = np.select([radius < 8, radius < 24, radius < 31], [1000.0, 1600.0, 1000.0], 300.0)  # a muscle in the blood
    values[(angle_deg > 85) & (angle_deg < 170) & (labels == 2)] = np.nan
    found = by_segment(values, labels, plane)
    assert (found["wall"].median, found["wall"].sd, found["blood"].median, found["blood"].sd) == (1000, 0, 1600, 0)
    assert [number for number, each in found.items() if each.doubt] == [7, 12]
    assert found[12].median == 1000


def test_the_halves_show_a_subendocardial_defect():
    labels, angle_deg, radius = heart(plane := view())
    found = by_segment(np.where((radius < 27.5) & (np.abs(angle_deg + 90) < 30), 1.0, 3.0), labels, plane)
    assert [(found[n].inner_median, found[n].outer_median) for n in (10, 7)] == [(1, 3), (3, 3)]


def test_only_what_can_be_known_is_named():
    labels, angle_deg, _ = heart(plane := view())
    alone, transverse = heart(plane, right=False)[0], SlicePlane(np.zeros(3), *np.eye(3)[:2], SIZE_MM, 8.0)
    assert list(by_segment(angle_deg, labels, None)) == list(by_segment(angle_deg, labels, transverse))
    assert list(by_segment(angle_deg, labels, None)) == ["wall", "septum", "blood"]
    assert list(by_segment(angle_deg, alone, None)) == ["wall", "blood"]
    assert "geometry alone" in by_segment(angle_deg, alone, plane)[7].doubt
    helped = by_segment(angle_deg, alone, plane, toward_septum=TO_SEPTUM)[7]
    assert (helped.median, helped.doubt) == (pytest.approx(90, abs=3), "")
    assert not by_segment(angle_deg, labels * (labels != 2), plane)


@pytest.mark.parametrize(
    ("heights_mm", "radii_mm", "expected"),
    [
        ([0, 18, -18], [32, 33, 26], "mid base apex"),
        ([-18, 0, 18], [26, 32, None], "apex mid base"),
        ([25, 15, 5, -5, -15, -25], [33, 33, 32, 30, 26, 20], "base base mid mid apex apex"),
        ([0, 18], [32, 33], "mid base"),
        ([0, -18], [32, 25], "mid apex"),
        ([20, -20], [33, 30], "base apex"),
        ([0, 4], [32, 32], "mid mid"),
        ([18, 0, -18], [18, 28, 33], "apex mid base"),
        ([0], [18], "apex"),
    ],
)
def test_levels_follow_from_the_slices_places_and_sizes(heights_mm, radii_mm, expected):
    planes = [view(40 * n, n % 2, height) for n, height in enumerate(heights_mm)]
    assert [level for level, _ in slice_levels(planes, radii_mm)] == expected.split()
