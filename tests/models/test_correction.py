import dataclasses

import disc
import numpy as np
import pytest
from support import residual_mm, sample

from stillheart.models import OnlineRegistration, correct_molli, correct_perfusion, correct_series
from stillheart.models.registration import optimiser


@pytest.fixture(scope="module")
def series():
    return disc.molli()


@pytest.fixture(scope="module")
def corrected(series):
    return correct_series(series.images, series.pixel_mm)


def test_breathing_is_removed_across_an_inversion(series, corrected):
    assert residual_mm(series, 0 * corrected.displacement_mm).mean() > 2
    assert residual_mm(series, corrected.displacement_mm).mean() < 0.25
    assert not corrected.worse


def test_the_reference_is_the_mean_pose(corrected):
    assert np.abs(corrected.displacement_mm.mean(axis=0)).max() < 0.1


def test_plain_scipy_reproduces_the_corrected_images(series, corrected):
    for image, field, result in zip(series.images, corrected.displacement_mm, corrected.images):
        np.testing.assert_allclose(result, sample(image, field, series.pixel_mm, order=3), atol=2e-4)


def test_a_still_series_is_left_nearly_unchanged():
    still = disc.molli(breath_mm=0)
    assert residual_mm(still, correct_series(still.images, still.pixel_mm).displacement_mm).mean() < 0.1


@pytest.mark.parametrize("scale", [1e-12, 1e12, 1j])
def test_scale_and_phase_change_nothing(series, corrected, scale):
    scaled = correct_series(series.images * scale, series.pixel_mm)
    assert np.abs(scaled.displacement_mm - corrected.displacement_mm).mean() < 0.01


def test_frame_order_changes_nothing(series, corrected):
    order = np.random.default_rng(1).permutation(len(series.images))
    shuffled = correct_series(series.images[order], series.pixel_mm)
    assert np.abs(shuffled.displacement_mm - corrected.displacement_mm[order]).mean() < 0.02


def test_transposing_the_frames_transposes_the_field(series, corrected):
    turned = correct_series(series.images.transpose(0, 2, 1), series.pixel_mm[::-1])
    assert np.abs(turned.displacement_mm[:, ::-1].transpose(0, 1, 3, 2) - corrected.displacement_mm).mean() < 0.02


def test_a_second_run_gives_the_same_bits(series, corrected):
    np.testing.assert_array_equal(correct_series(series.images, series.pixel_mm).images, corrected.images)


def test_a_blank_frame_harms_neither_the_others_nor_the_map(series):
    images = series.images.copy()
    images[3] = 0
    result = correct_molli(images, disc.MOLLI_TI_MS, series.pixel_mm)
    assert not result.displacement_mm[3].any()
    wall = disc.myocardium(np.delete(series.material_mm, 3, axis=0).mean(axis=0))
    assert np.median(result.t1_ms[wall]) == pytest.approx(disc.T1_MS["muscle"], rel=0.02)


@pytest.mark.parametrize("n_frames", [2, 3])
def test_very_short_series_are_registered(n_frames):
    short = disc.perfusion(n_frames)
    field_mm = correct_series(short.images, short.pixel_mm).displacement_mm
    assert residual_mm(short, field_mm).mean() < 0.3 * residual_mm(short, 0 * field_mm).mean()


def test_a_registration_that_does_harm_is_undone(monkeypatch):
    still = disc.molli(breath_mm=0)
    noise = np.random.default_rng(0)
    monkeypatch.setattr(
        optimiser.Optimiser, "__call__", lambda _, now: noise.normal(0, 2, now.control_mm.shape).astype("f")
    )
    result = correct_series(still.images, still.pixel_mm)
    assert result.worse
    np.testing.assert_array_equal(result.images, still.images)


def test_a_frame_that_the_online_pass_made_worse_starts_from_the_others(monkeypatch):
    series, push = disc.perfusion(12), OnlineRegistration.push

    def spoiled(by_mm):
        def push_and_spoil(self, image, time_s):
            found = push(self, image, time_s)
            return dataclasses.replace(found, control_mm=found.control_mm + by_mm, worse=True) if time_s == 5 else found

        monkeypatch.setattr(OnlineRegistration, "push", push_and_spoil)
        return correct_perfusion(series.images, series.time_s, pixel_mm=series.pixel_mm).displacement_mm

    np.testing.assert_array_equal(spoiled(0), spoiled(40))


def test_perfusion_frames_may_come_in_any_order():
    series = disc.perfusion(20)
    order = np.random.default_rng(2).permutation(20)
    result = correct_perfusion(series.images[order], time_s=series.time_s[order], pixel_mm=series.pixel_mm)
    assert residual_mm(series, result.displacement_mm[np.argsort(order)]).mean() < 0.25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.ones((32, 32))}, r"\(frame, row, column\)"),
        ({"images": np.full((8, 32, 32), np.nan)}, "NaN"),
        ({"images": np.ones((8, 4, 32))}, "too small"),
        ({"pixel_mm": (0.002, 0.002)}, "millimetres"),
        ({"pixel_mm": (2, -2)}, "positive"),
        ({"ti_ms": [100, 200]}, "each of the 8 frames"),
        ({"ti_ms": np.array(disc.MOLLI_TI_MS) / 1000}, "milliseconds"),
        ({"ti_ms": [100, 200] * 4}, "at least 4"),
    ],
)
def test_bad_input_is_named(series, change, message):
    with pytest.raises(ValueError, match=message):
        correct_molli(**{"images": series.images, "ti_ms": disc.MOLLI_TI_MS, "pixel_mm": series.pixel_mm} | change)
