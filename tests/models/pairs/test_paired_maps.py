import dataclasses

import numpy as np
import pytest
from scipy import ndimage

from stillheart.models import NoPairError, Segmentation, SliceMap, SlicePlane, map_ecv, map_reserve

READ, PHASE = np.array([0.6, 0.8, 0.0]), np.array([0.48, -0.36, -0.8])
NATIVE_MS, POST_MS = (0, 1600, 1000, 1600, 1100), (0, 320, 471.5, 320, 305.1)  # by label; 4 is scar
WALL_ECV, SCAR_ECV = 26.0, 55.0  # at a haematocrit of 0.42


def drawn(by_label, shape=(64, 72), pixel_mm=2.0, turn_deg=0.0, moved_mm=(0, 0), off_mm=0.0, radius_mm=22):
    """A ring with a scar and a right cavity, and where that scar is."""
    cos, sin = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
    size_mm = tuple(np.multiply(shape, pixel_mm))
    plane = SlicePlane(off_mm * np.cross(READ, PHASE), cos * READ + sin * PHASE, cos * PHASE - sin * READ, size_mm, 8.0)
    y, x = np.moveaxis(plane.points_mm(shape) @ np.transpose([PHASE, READ]) - moved_mm, -1, 0)
    radius = np.hypot(y, x)
    labels = np.select([radius < radius_mm, radius < radius_mm + 11, np.hypot(y, x + 28) < 24], [1, 2, 3])
    scar = (labels == 2) & (x > 0) & (abs(y) < 10)
    values = np.array(by_label, float)[np.where(scar, 4, labels)]
    frames = [
        ndimage.gaussian_filter((values > 0) * abs(1 - 2 * np.exp(-t / (values + 1))), 0.6) for t in (150, 900, 3e3)
    ]
    return SliceMap.of(values, frames, Segmentation(labels.astype(np.uint8)), pixel_mm, plane), scar


NATIVE, (POST, SCAR) = drawn(NATIVE_MS)[0], drawn(POST_MS)


@pytest.mark.parametrize(
    "other", [{"moved_mm": (8, -4)}, {"shape": (100, 80), "pixel_mm": 1.5, "turn_deg": 70, "moved_mm": (-6, 6)}]
)
def test_ecv_lies_on_the_later_pixels_whatever_the_breath_matrix_and_rotation(other):
    ecv = map_ecv(drawn(NATIVE_MS, **other)[0], POST, 0.42)
    assert (ecv.why_no_map, ecv.doubt, ecv.synthetic) == ("", "", False)
    assert np.abs(ecv.values[ndimage.binary_erosion((POST.labels == 2) & ~SCAR)] - WALL_ECV).mean() < 0.3
    assert ecv.values[ndimage.binary_erosion(SCAR)].mean() == pytest.approx(SCAR_ECV, abs=0.5)


def test_slices_apart_give_only_segments_and_those_far_apart_nothing():
    ecv = map_ecv(drawn(NATIVE_MS, off_mm=8)[0], POST, 42)
    assert "8 mm" in ecv.why_no_map
    assert np.isnan(ecv.values).all()
    assert {each.name: each.median for each in ecv.segments()}["septum"] == pytest.approx(WALL_ECV, abs=0.1)
    assert map_ecv(drawn(NATIVE_MS, off_mm=18)[0], POST, 0.42).doubt
    with pytest.raises(NoPairError, match="40 mm"):
        map_ecv(drawn(NATIVE_MS, off_mm=40)[0], POST, 0.42)


def test_another_heart_at_the_same_place_gets_no_pixel_map():
    assert map_ecv(drawn(NATIVE_MS, radius_mm=8)[0], POST, 0.42).why_no_map


def test_a_swapped_pair_comes_out_right_and_two_of_a_kind_are_refused():
    ecv = map_ecv(POST, NATIVE, field_t=1.494)
    assert (ecv.swapped, ecv.synthetic, ecv.haematocrit) == (True, True, pytest.approx(0.418, abs=1e-3))
    assert np.nanmedian(ecv.values[POST.labels == 2]) == pytest.approx(WALL_ECV, abs=0.2)
    for both, words in ((NATIVE, "native"), (POST, "after contrast")):
        with pytest.raises(NoPairError, match=words):
            map_ecv(both, both, 0.42)


@pytest.mark.parametrize("field_t", [None, 0.55])
def test_no_haematocrit_is_made_up_without_a_formula_for_the_field(field_t):
    with pytest.raises(NoPairError, match="give the setting haematocrit"):
        map_ecv(NATIVE, POST, field_t=field_t)


def test_pixels_that_are_suspect_in_the_earlier_scan_spoil_their_segment():
    ecv = map_ecv(dataclasses.replace(NATIVE, suspect=SCAR | (POST.labels == 2) & (np.arange(72) > 40)), POST, 0.42)
    doubts = {each.name: each.doubt for each in ecv.segments()}
    assert not doubts["septum"]
    assert "cannot be trusted" in doubts["inferolateral"]


@pytest.mark.parametrize("stress_first", [True, False])
def test_the_reserve_is_stress_over_rest_and_is_never_turned_over(stress_first):
    def flow(of, ml_min_g):
        return dataclasses.replace(of, values=np.where(of.labels == 2, ml_min_g, np.nan).astype(np.float32))

    moved = drawn(NATIVE_MS, moved_mm=(5, 5))[0]
    for stress, doubted in ((3.0, False), (0.9, False), (0.4, True)):
        reserve = map_reserve(flow(moved, stress), flow(POST, 1.0), stress_first=stress_first)
        later = POST if stress_first else moved
        assert reserve.values[ndimage.binary_erosion(later.labels == 2)] == pytest.approx(stress, rel=0.01)
        assert bool(reserve.doubt) == doubted
