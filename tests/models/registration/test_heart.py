"""The heart is registered by itself, whatever its surroundings do."""

import functools

import numpy as np
import pytest

from benchmarks import real
from stillheart.models import OnlineRegistration, correct_molli, correct_perfusion
from stillheart.models.anatomy.wall import midwall
from stillheart.models.checks import Rule
from stillheart.models.quality.judgement import judge
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.cohort import draw
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.wall import wall_t1_error_ms


@pytest.fixture(scope="module")
def series(shared):
    return functools.cache(lambda name: real.Series(next(shared.glob(f"cases/*/{name}.npz"))))


def simulated(*arguments, **options):
    scanner = draw(*arguments, shape=(128, 160), **options)
    return np.array([image.physical() for image in scanner.scan(images=True).items]), truth_of(scanner)


@pytest.mark.parametrize("name", ["molli_philips_post_0", "molli_philips_post_1"])
def test_a_real_post_contrast_slice_keeps_its_frames_and_has_no_false_lesion(series, name):
    each = series(name)
    assert (each.failed(), each.result.left_out.any()) == ([], False)
    assert np.mean(each.result.t1_ms[midwall(each.heart.labels, each.pixel_mm)] < 420) > 0.95
    assert np.mean(np.abs(each.result.t1_ms[each.blood()] / 160 - 1) < 0.2) > 0.85


@pytest.mark.parametrize("name", ["molli_philips_post_0", "molli_philips_native_1", "t2_multimapping_21"])
def test_a_real_heart_that_is_moved_in_one_frame_comes_back(series, name):
    assert max(series(name).move_errors_mm()) < 0.5


@pytest.mark.parametrize("name", ["molli_philips_post_0", "molli_philips_native_1"])
def test_the_result_does_not_depend_on_the_view(series, name):
    assert max(series(name).views().values()) < 1


def test_online_frames_stay_near_the_refined_ones_after_a_real_breath(series):
    assert np.nanmean(series("perfusion_siemens_rest").online_mm()) < 2


def test_the_verdict_sees_one_frame_that_is_5_mm_off(series):
    each = series("molli_philips_native_1")
    images = each.result.images.copy()
    images[3] = np.roll(images[3], round(5 / each.pixel_mm[0]), axis=0)
    quality = judge(images, each.result.displacement_mm, each.used, tuple(each.pixel_mm), each.heart)
    assert (quality.worst_frame, quality.worst_frame_mm) == (3, pytest.approx(5, abs=0.7))
    assert quality.motion_left_mm > 1.5 > each.result.quality.motion_left_mm
    assert [check.frames for check in quality.checks if check.failed and check.rule is Rule.FRAME_OFF] == [(3,)]


@pytest.mark.parametrize("seed", range(3))
def test_a_heart_that_slips_while_wall_and_blood_have_opposite_signs_loses_no_frame(seed):
    options = {"post_contrast": True, "contrast_blood_t1_ms": 160, "scheme": "4(1)3(1)2", "breath_mm": 0}
    signals = draw("molli", seed, **options).protocol.shots
    opposite = next(shot for shot in signals if shot.signal[Tissue.MYOCARDIUM] < 0 < shot.signal[Tissue.LEFT_BLOOD])
    frames, truth = simulated("molli", seed, slip_s=(opposite.time_s,), **options)
    result = correct_molli(frames, truth.ti_ms[0], truth.pixel_mm, time_s=truth.time_s[0])
    assert (result.doubt, result.left_out.any()) == ("", False)
    assert result.quality.motion_found_mm == pytest.approx(7, abs=1.5)
    assert wall_t1_error_ms(result.t1_ms, result.displacement_mm, truth) < 15


def test_the_online_stage_recovers_within_two_frames_from_a_jump_of_the_patient():
    frames, truth = simulated("perfusion", 100, "bolus_breath")
    wall = truth.still_tissue[0, 0] == Tissue.MYOCARDIUM
    refined_mm = correct_perfusion(frames, pixel_mm=truth.pixel_mm).displacement_mm[:, :, wall].mean(axis=2)
    online, change = OnlineRegistration(truth.pixel_mm), len(frames) - 12
    for frame in frames[:change]:
        online.push(frame)
    # From here on the whole patient lies 6 pixels away.
    later = [online.push(np.roll(frame, 6, axis=0)) for frame in frames[change:]]
    found_mm = np.array([each.displacement_mm[:, wall].mean(axis=1) for each in later[2:]])
    errors_mm = found_mm - (refined_mm[change + 2 :] - refined_mm[0]) - [6 * truth.pixel_mm[0], 0]
    assert np.linalg.norm(errors_mm, axis=1).max() < 1.5
    assert not any(each.worse for each in later[2:])
