import dataclasses

import numpy as np
import pytest
from cone import TaggedHeart

from stillheart.models import Cine, MotionModel, UnsafePoseError, fit_planes, track_tags
from stillheart.models.core.geometry import angle_deg
from stillheart.simulator.truth.tracking import plane_errors_mm


@pytest.fixture(scope="module")
def heart():
    return TaggedHeart(11)


@pytest.fixture(scope="module")
def cines(heart):
    return heart.cines()


@pytest.fixture(scope="module")
def model(cines):
    return fit_planes(cines)


def distance_mm(ring, plane):
    return np.sqrt(np.mean(((ring - plane.position_mm) @ plane.normal) ** 2))


@pytest.mark.parametrize("pattern", ["comb", "spamm"])
@pytest.mark.parametrize(("seed", "descent_mm"), [(20, 5), (21, 17), (22, 11)])
def test_planes_follow_the_left_ventricle_at_an_snr_of_ten(pattern, seed, descent_mm):
    heart = TaggedHeart(seed, pattern, descent_mm, snr=10)
    model = fit_planes(heart.cines())
    errors = plane_errors_mm(model, heart.rings_mm(model.trigger_ms))
    assert errors.mean() < 0.25
    assert errors.max() < 1


def test_the_order_of_views_and_phases_and_the_scale_do_not_matter(cines, model):
    other = fit_planes([Cine(1e6 * c.images[::-1], c.trigger_ms[::-1], c.plane) for c in cines[::-1]])
    np.testing.assert_allclose(other.position_mm, model.position_mm, atol=0.1)
    np.testing.assert_allclose(other.normal, model.normal, atol=0.005)


def test_planes_run_from_apex_to_base_and_meet_the_long_axis(heart, model):
    x, y, height = ((model.position_mm[:, 0] - heart.apex) @ heart.axes.T).T
    np.testing.assert_allclose(height, heart.heights, atol=0.4)
    assert np.hypot(x, y).max() < 1e-6
    assert (model.normal @ heart.axes[2] > 0.99).all()


def test_views_with_different_phases_are_matched_by_trigger_time(heart):
    model = fit_planes(heart.cines(np.linspace(15, 760, 24), np.linspace(25, 750, 27)))
    assert len(model.trigger_ms) == 27
    assert plane_errors_mm(model, heart.rings_mm(model.trigger_ms)).max() < 0.6


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda a, b: [a], "only one"),
        (lambda a, b: [a, a], "parallel"),
        (lambda a, b: TaggedHeart(11, None).cines(), "no tags"),
        (lambda a, b: [a, dataclasses.replace(b, images=0 * b.images)], "no tags"),
        (lambda a, b: [a, dataclasses.replace(b, trigger_ms=0 * b.trigger_ms)], "trigger time"),
        (lambda a, b: [a, dataclasses.replace(b, images=b.images[:5], trigger_ms=b.trigger_ms[:5])], "5 phases"),
        (lambda a, b: TaggedHeart(2, "spamm", 17).cines(*[np.arange(20.0, 800, 75)] * 2), "gap of 75 ms"),
        (lambda a, b: [a, TaggedHeart(11, descent_mm=2).cines()[1]], "poor"),
    ],
)
def test_cines_that_cannot_give_planes_are_refused_with_the_cause(cines, spoil, cause):
    with pytest.raises(ValueError, match=cause):
        fit_planes(spoil(*cines))


@pytest.mark.parametrize("share", [0.25, 0.5, 0.93])
def test_any_slice_stays_on_its_tissue_within_its_stated_uncertainty(heart, model, share):
    planned = heart.short_axis(share * heart.length)
    for delay_ms in (100, 317, 480):
        plane, sd_mm = model.pose(planned, delay_ms)
        assert distance_mm(heart.rings_mm([delay_ms], [share * heart.length])[0, 0], plane) < min(3 * sd_mm, 0.6)


def test_a_tracked_slice_tilts_but_does_not_spin(heart, model):
    planned = heart.short_axis(0.8 * heart.length)
    plane = model.pose(planned, 320).plane
    assert angle_deg(plane.normal, planned.normal) > 2
    assert plane.read_dir @ planned.phase_dir == pytest.approx(plane.phase_dir @ planned.read_dir, abs=1e-3)
    np.testing.assert_allclose(plane.axes @ plane.axes.T, np.eye(2), atol=1e-9)


def test_a_faster_pulse_reaches_end_systole_sooner(heart, model):
    timed, planned = dataclasses.replace(model, beat_ms=900.0), heart.short_axis(60)
    same_rate, faster = timed.pose(planned, 200, 900), timed.pose(planned, 200 * np.sqrt(0.8), 720)
    np.testing.assert_allclose(faster.plane.position_mm, same_rate.plane.position_mm, atol=1e-6)
    assert faster.sd_mm > same_rate.sd_mm


def test_no_pose_is_given_beyond_what_the_model_supports(heart, model, cines):
    planned, start = heart.short_axis(60), model.position_mm[:, :1]
    aside = dataclasses.replace(planned, position_mm=planned.position_mm + 300 * planned.read_dir)
    tilted = model.normal + 0.4 * np.linspace(0, 1, 20)[:, None] * heart.axes[0]
    far = start + 30 * np.linspace(0, 1, 20)[:, None] * heart.axes[2]
    for changes, arguments, cause in [
        ({}, (cines[0].plane, 300), "degrees from"),
        ({}, (heart.short_axis(130), 300), "does not cut"),
        ({}, (aside, 300), "does not cut"),
        ({}, (planned, 800), "do not cover"),
        ({}, (planned, 300, 500), "heart rate"),
        ({"beat_ms": 900.0}, (planned, 300, 400), "from 67 to 150"),
        ({"position_mm": far}, (planned, 680), "bounds"),
        ({"normal": tilted / np.linalg.norm(tilted, axis=-1, keepdims=True)}, (planned, 680), "bounds"),
        ({"sd_mm": model.sd_mm + 3}, (planned, 300), "poor"),
    ]:
        with pytest.raises(UnsafePoseError, match=cause):
            dataclasses.replace(model, **changes).pose(*arguments)


def test_a_model_with_a_number_that_is_not_finite_cannot_be_made(model):
    with pytest.raises(ValueError, match="not finite"):
        MotionModel(model.trigger_ms, model.position_mm, model.normal, model.sd_mm * np.nan)


def test_the_tracker_follows_a_turning_grid_as_it_fades():
    rows, columns = np.indices((80, 100)) - np.array([40, 50])[:, None, None]
    at_mm, angles, trigger_ms = 1.2 * rows + 1.5j * columns, np.linspace(0, 0.3, 12), 20 + 40.0 * np.arange(12)
    rest_mm = at_mm * np.exp(-1j * angles)[:, None, None]
    grid = np.sin(np.pi * rest_mm.real / 8) ** 2 * np.sin(np.pi * rest_mm.imag / 8) ** 2
    frames = (1 - (1 - grid) * np.exp(-trigger_ms / 800)[:, None, None]) * (np.abs(at_mm) < 35)
    last = track_tags(frames, trigger_ms, (1.2, 1.5)).follow([[60, 50]])[-1, 0]
    assert abs(1.2 * (last[0] - 40) + 1.5j * (last[1] - 50) - 24 * np.exp(0.3j)) < 0.4
