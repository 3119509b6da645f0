"""The segmentation of a first pass, and the evidence of its bolus."""

import dataclasses

import disc
import numpy as np
import pytest

from stillheart.models import (
    WALL,
    FirstPass,
    NoBolusError,
    NoWallError,
    Segmentation,
    correct_perfusion,
    map_perfusion,
    segment_heart,
)
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom import thorax
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.frames import truth_of


def held_pass(plane):
    """The arguments of `FirstPass`, and the tissue in each pixel."""
    scanner = simulate("perfusion", 4, Subject(breath_mm=0), Sampling((96, 128)), n_slices=1, n_beats=36)
    scanner.protocol = dataclasses.replace(scanner.protocol, planes=[plane])
    truth = truth_of(scanner)
    frames = np.array([image.physical() for image in scanner.scan(images=True).items])
    return (frames, truth.time_s[0], truth.pixel_mm), truth.tissue[0, 0]


def by_timing_alone(frames, time_s, pixel_mm):
    nothing = Segmentation(np.zeros(frames.shape[1:], np.uint8), "not segmented")
    return FirstPass(frames, time_s, pixel_mm, segmentation=nothing)


def centre(mask):
    return np.argwhere(mask).mean(axis=0)


@pytest.fixture(scope="module")
def mid():
    return held_pass(thorax.short_axis(0.55))


@pytest.mark.parametrize(
    "plane", [*thorax.long_axes(), thorax.short_axis(1.1)], ids=["four chambers", "two chambers", "atria"]
)
def test_a_slice_without_a_wall_has_an_arterial_input_and_no_map(plane):
    arguments, tissue = held_pass(plane)
    first_pass = FirstPass(*arguments)
    assert (tissue[first_pass.heart.input] == Tissue.LEFT_BLOOD).all()
    assert first_pass.arterial_input().curve.max() > 0
    assert not first_pass.heart.wall.any()
    with pytest.raises(NoWallError, match=first_pass.segmentation.why_no_wall) as raised:
        map_perfusion(first_pass)
    assert isinstance(raised.value, NoBolusError)


def test_the_input_leaves_out_the_papillary_muscles(mid):
    arguments, tissue = mid
    heart = FirstPass(*arguments).heart
    assert heart.left[tissue == Tissue.PAPILLARY].mean() > 0.9
    assert (tissue[heart.input] == Tissue.LEFT_BLOOD).all()


def test_a_heart_whose_pools_fill_in_the_wrong_order_is_refused(mid):
    (frames, time_s, pixel_mm), tissue = mid
    late = frames.copy()
    right = tissue == Tissue.RIGHT_BLOOD
    late[12:, right], late[2:12, right] = frames[2:-10, right], frames[2, right]
    assert not segment_heart(late[2:], pixel_mm).why_no_wall
    assert "does not fill" in FirstPass(late, time_s, pixel_mm).segmentation.why_no_wall


def test_a_kidney_gets_no_map():
    time_s = np.arange(40.0)
    rows, columns = (np.indices((96, 96)) - 48) * 2.5
    radius = np.hypot(rows / 30, columns / 26)
    kidney, aorta = radius < 1, np.hypot(rows + 10, columns + 60) < 11

    def bolus(arrival_s, rise_s):
        since = np.maximum(time_s - arrival_s, 0)[:, None, None] / rise_s
        return since**2 * np.exp(2 - 2 * since) + 0.3 * (1 - np.exp(-since))

    tissue = np.where(radius > 0.7, 0.7 * bolus(11, 6), 0.4 * bolus(15, 18))
    frames = 0.1 + 0.2 * (np.abs(radius - 1.15) < 0.15) + kidney * tissue + aorta * bolus(8, 4)
    frames += np.random.default_rng(0).normal(0, 0.01, frames.shape)
    with pytest.raises(NoWallError):
        map_perfusion(FirstPass(frames, time_s, 2.5))


def test_a_users_segmentation_replaces_ours(mid):
    arguments, _ = mid
    labels = np.roll(FirstPass(*arguments).segmentation.labels, 1, axis=0)
    own = Segmentation.of_labels(labels, arguments[2])
    first_pass = FirstPass(*arguments, segmentation=own)
    assert first_pass.segmentation is own
    np.testing.assert_array_equal(first_pass.heart.wall, labels == WALL)
    with pytest.raises(ValueError, match="mask is shaped"):
        FirstPass(*arguments, segmentation=Segmentation(labels[1:]))


def test_a_breath_that_brightens_pixels_for_good_is_no_ventricle_and_no_scaling():
    series = disc.perfusion(36, breath_mm=0)
    frames = series.images.copy()
    # Bright fat lies beside the heart, and a breath moves it once both ventricles have filled.
    frames[:22, 20:60, 92:104] += 1.5
    frames[22:, 20:60, 80:92] += 1.5
    still, moved = (by_timing_alone(each, series.time_s, series.pixel_mm) for each in (series.images, frames))
    assert centre(moved.heart.left) == pytest.approx(centre(still.heart.left), abs=1)
    assert centre(moved.heart.right) == pytest.approx(centre(still.heart.right), abs=1)
    assert (moved.gains == 1).all()


def test_the_heart_is_found_through_a_breath_in_vivo(shared):
    with np.load(shared / "cases/invivo/perfusion_siemens_rest.npz") as archive:
        data = dict(archive)
    frames = correct_perfusion(data["images"], data["time_s"], pixel_mm=data["pixel_mm"]).images
    first_pass = FirstPass(frames, data["time_s"], data["pixel_mm"])
    assert (first_pass.segmentation.why_no_wall, set(first_pass.gains)) == ("", {1})
    for heart in (first_pass.heart, by_timing_alone(frames, data["time_s"], data["pixel_mm"]).heart):
        assert centre(heart.left) == pytest.approx(data["lv_centre_rc"], abs=4)
        assert centre(heart.right)[1] < centre(heart.left)[1] - 12


@pytest.mark.parametrize("step_s", [0.5, 1.0])
@pytest.mark.parametrize("pixel_mm", [4.0, 5.6])  # the source states neither
def test_the_ventricles_of_coarse_arterial_frames_are_told_apart(shared, step_s, pixel_mm):
    with np.load(shared / "cases/invivo/qperf_aif_1.npz") as data:
        heart, labels = FirstPass(data["images"], step_s * np.arange(99), pixel_mm).heart, data["labels"]
    assert (labels[heart.input] == 1).mean() > 0.7
    assert heart.right[labels == 2].mean() > 0.7
