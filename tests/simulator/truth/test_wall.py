import numpy as np
import pytest

from stillheart.models import fit_t1
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.wall import healthy_flow, wall_t1_error_ms

STILL = np.zeros((8, 2, 144, 192), np.float32)


@pytest.fixture(scope="module")
def truth():
    return truth_of(simulate_from("molli", 0, heart_rate_bpm=45, breath_mm=0, rate_variation=0))


def test_the_t1_error_is_that_of_the_map_and_a_hole_counts(truth):
    right_ms = truth.t1_ms_by_tissue[truth.tissue[0, 3]]
    errors_ms = [wall_t1_error_ms(t1_ms, STILL, truth) for t1_ms in (right_ms, right_ms - 30, np.nan * right_ms)]
    assert errors_ms == pytest.approx([0, 30, 500])


def test_a_map_is_judged_where_its_displacement_has_put_the_wall(truth):
    moved_ms = np.roll(truth.t1_ms_by_tissue[truth.tissue[0, 3]], -4, axis=0)
    displacement_mm = STILL + np.array([4 * truth.pixel_mm[0], 0])[:, None, None]
    assert wall_t1_error_ms(moved_ms, displacement_mm, truth) == 0
    assert wall_t1_error_ms(moved_ms, STILL, truth) > 100


def test_ringing_leaves_room_to_tell_a_good_map_from_a_bad_one(truth):
    assert wall_t1_error_ms(fit_t1(truth.still_images[0], truth.ti_ms[0]).t1_ms, STILL, truth) < 20


def test_healthy_flow_leaves_out_the_defects_and_pixels_without_a_value(truth):
    flow = truth.flow_ml_min_g_by_tissue[truth.tissue[0, 3]]
    flow[::2] = 0
    assert healthy_flow(flow, STILL, truth) == pytest.approx(truth.flow_ml_min_g_by_tissue[Tissue.MYOCARDIUM])
    assert np.isnan(healthy_flow(0 * flow, STILL, truth))
