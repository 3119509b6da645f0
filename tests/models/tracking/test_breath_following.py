from dataclasses import replace

import numpy as np
import pytest
from breather import Beam, Breather

from stillheart.models import BreathFollower, UnsafePoseError, fit_breathing
from stillheart.models.core.geometry import angle_deg

PATIENT, DEEPER, BEAM = Breather(), Breather(depth_mm=20), Beam()
PERFUSION_S = 100 + (0.7 * np.arange(25)[:, None] + [0, 0.15, 0.3]).ravel()
MOLLI_S = 100.0 + np.array([0, 1, 2, 3, 4, 8, 9, 10, 30, 31, 32, 36, 37])


@pytest.fixture(scope="module")
def scout():
    return PATIENT.scout(BEAM)


@pytest.fixture(scope="module")
def model(scout):
    return fit_breathing(scout).model


def follow(model, beam=BEAM, times_s=PERFUSION_S):
    """The length of each error, and its stated SD."""
    follower, random = BreathFollower(model), np.random.default_rng(1)
    seen = [follower.see(beam.samples(DEEPER.diaphragm_mm(t - 0.02), random), t - 0.02) for t in times_s]
    origin_mm = np.mean([PATIENT.heart_mm(0.93 * beat) for beat in range(24)], axis=0)
    errors_mm = [each.shift_mm + origin_mm - DEEPER.heart_mm(t) for each, t in zip(seen, times_s)]
    return np.linalg.norm(errors_mm, axis=1), np.array([each.sd_mm for each in seen])


@pytest.mark.parametrize("times_s", [PERFUSION_S, MOLLI_S], ids=["perfusion", "molli"])
@pytest.mark.parametrize(
    "change",
    [{}, {"liver": 0.25, "lung": 0.02}, {"lung": 0.5}, {"ramp": 0.4, "n_coils": 20}, {"bands_mm": (30, 50)}],
    ids=["same", "inverted", "contrast", "coils", "bands"],
)
def test_deeper_breaths_are_followed_within_the_stated_error(model, change, times_s):
    errors_mm, sds_mm = follow(model, replace(BEAM, **change), times_s)
    assert errors_mm.mean() < 0.8
    assert np.mean(errors_mm < 2 * sds_mm) >= 0.9
    motion_mm = np.linalg.norm(np.std([DEEPER.heart_mm(t) for t in PERFUSION_S], axis=0))
    assert np.median(sds_mm) < motion_mm / 2  # or it would cover the error of not following at all


def test_the_planned_place_is_that_of_end_expiration():
    patient = Breather(drift_mm_s=0)
    model = fit_breathing(patient.scout(BEAM)).model
    exhaled = BreathFollower(model).see(BEAM.samples(0.0, np.random.default_rng(0)), 0.0)
    assert np.linalg.norm(model.planned.shift_mm) > 2
    assert np.linalg.norm(exhaled.shift_mm - model.planned.shift_mm) < 0.4


def test_a_heart_that_moves_through_a_view_keeps_its_direction():
    patient = Breather(ratio=(-0.2, 0.1, -0.7), depth_mm=20)
    assert angle_deg(fit_breathing(patient.scout(BEAM, 30)).model.response_mm[0], np.array(patient.ratio)) < 2


def test_hysteresis_is_learned(model):
    without = replace(model, response_mm=model.response_mm * [[1], [0]])
    assert follow(model)[0].mean() < 0.5 * follow(without)[0].mean()


def test_a_reversed_oversampled_beam_with_three_readouts_is_learned():
    beam = Beam(512, 1.0, n_coils=2, direction=-1, ramp=0.3)
    assert follow(fit_breathing(PATIENT.scout(beam, n_readouts=3)).model, beam)[0].mean() < 0.5


@pytest.mark.parametrize("band_mm", [2, 20])
def test_a_band_that_the_diaphragm_enters_is_in_the_stated_error(model, band_mm):
    errors_mm, sds_mm = follow(model, replace(BEAM, bands_mm=(band_mm,)))
    assert np.mean(errors_mm < 2 * sds_mm) >= 0.9


def test_a_misplaced_beat_is_left_out(scout):
    frames = list(scout)
    frames[6] = frames[6]._replace(image=np.roll(frames[6].image, 3, axis=1))
    fit = fit_breathing(frames)
    assert 6 not in fit.frames
    assert follow(fit.model)[0].mean() < 0.5


@pytest.mark.parametrize(
    ("change", "diaphragm_mm", "gain", "reason"),
    [
        ({"noise": 1.0}, 5, 1, "noisy"),
        ({}, 5, 0, "lost"),
        ({}, 5, np.nan, "lost"),
        ({}, 50, 1, "outside"),
        ({"n_samples": 64}, 5, 1, "64 samples"),
    ],
)
def test_a_bad_navigator_is_refused(model, change, diaphragm_mm, gain, reason):
    samples = gain * replace(BEAM, **change).samples(diaphragm_mm, np.random.default_rng(0))
    with pytest.raises(UnsafePoseError, match=reason):
        BreathFollower(model).see(samples, 0.0)


def with_navigators(frames, others):
    return [frame._replace(navigators=other.navigators) for frame, other in zip(frames, others)]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda frames: frames[:19], "19 beats"),
        (lambda frames: frames[::2] * 2, "one view"),
        (lambda frames: [frame._replace(navigators=[], time_s=[]) for frame in frames], "no navigators"),
        (lambda _: Breather(depth_mm=0, drift_mm_s=0.2).scout(BEAM), "no breathing"),
        (
            lambda frames: with_navigators(frames, np.random.default_rng(0).permutation(np.fromiter(frames, object))),
            "badly",
        ),
    ],
)
def test_a_bad_scout_gives_no_model(scout, spoil, reason):
    with pytest.raises(ValueError, match=reason):
        fit_breathing(spoil(scout))
