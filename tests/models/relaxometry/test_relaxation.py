"""The fits of T2 and of saturation recovery."""

import numpy as np
import pytest

from stillheart.models import correct_t2, fit_sasha, fit_t2

TE_MS, TS_MS = np.array([0.0, 25, 55]), np.array([10000.0, *range(130, 700, 70)])
DECAY, RECOVERY = np.exp(-TE_MS / 48), np.where(TS_MS < 10000, 1 - np.exp(-TS_MS / 1200), 1)


def frames(curve, noise=0.002, side=48):
    parts = np.random.default_rng(0).normal(size=(2, len(curve), side, side)) * noise
    return np.hypot(np.asarray(curve)[:, None, None] + parts[0], parts[1])


@pytest.mark.parametrize("scale", [1e-9, 4000])
def test_t2_is_right_at_any_scale_and_in_any_order(scale):
    fit = fit_t2(scale * frames(DECAY)[::-1], TE_MS[::-1])
    assert fit.valid.all()
    assert np.median(fit.t2_ms) == pytest.approx(48, rel=0.002)


@pytest.mark.parametrize("endless_ms", [2000, np.inf])
def test_a_saturated_frame_removes_the_bias_of_a_constant(endless_ms):
    images = frames(0.1 + np.append(DECAY, 0))
    assert np.median(fit_t2(images, [*TE_MS, endless_ms]).t2_ms) == pytest.approx(48, rel=0.005)
    assert np.median(fit_t2(images[:3], TE_MS).t2_ms) > 55


def test_sasha_allows_for_a_weak_saturation_unless_it_has_two_parameters():
    images = frames(0.1 + 0.9 * RECOVERY)
    assert np.median(fit_sasha(images, TS_MS).t1_ms) == pytest.approx(1200, rel=0.003)
    assert np.median(fit_sasha(images, TS_MS, n_parameters=2).t1_ms) < 1050


def test_one_saturation_time_is_enough_for_two_parameters():
    chosen = [0, 8, 8, 8, 8]
    fit = fit_sasha(frames(RECOVERY[chosen], 0.02), TS_MS[chosen], n_parameters=2)
    assert np.median(fit.t1_ms) == pytest.approx(1200, rel=0.005)
    assert fit.sd_ms.mean() == pytest.approx(fit.t1_ms.std(), rel=0.1)
    np.testing.assert_array_equal(fit_sasha(frames(RECOVERY[chosen], 0.02), TS_MS[chosen]).t1_ms, fit.t1_ms)


@pytest.mark.parametrize(
    ("fit", "curve", "times_ms"),
    [(fit_t2, DECAY, TE_MS), (fit_t2, np.add(DECAY, [0, 0.02, 0]), TE_MS), (fit_sasha, RECOVERY, TS_MS)],
    ids=["T2", "T2 off its curve", "SASHA"],
)
def test_nearly_every_pixel_states_the_spread_of_the_map(fit, curve, times_ms):
    found = fit(frames(curve, 0.02), times_ms, denoise=False)
    assert np.quantile(found.sd_ms, [0.1, 0.9]) == pytest.approx(found.time_ms.std(), rel=0.2)


@pytest.mark.parametrize(("fit", "curve", "times_ms"), [(fit_t2, DECAY, TE_MS), (fit_sasha, RECOVERY, TS_MS)])
def test_a_curve_within_the_noise_floor_has_no_value(fit, curve, times_ms):
    images = frames(curve, 0.01)
    images[:, :12], images[:, 12:24] = frames(0.02 * curve, 0.01)[:, :12], frames(0.15 * curve, 0.01)[:, 12:24]
    valid = fit(images, times_ms).valid
    assert valid[:12].mean() < 0.05
    assert valid[12:24].mean() > 0.9


@pytest.mark.parametrize(("noise", "doubted"), [(0.02, False), (0.09, True)])
def test_a_map_whose_sd_is_a_large_share_of_its_value_is_in_doubt(noise, doubted):
    body = np.pad(frames(DECAY, noise), ((0, 0), (12, 12), (12, 12)))
    found = correct_t2(body, TE_MS, 2.0, denoise=False)
    assert ("too large an SD" in found.doubt) == doubted


def test_air_has_no_value_and_a_pixel_that_misfits_has_a_large_sd():
    images = frames(DECAY, 0.01)
    images[:, :16] = frames(0 * DECAY, 0.01)[:, :16]
    images[1, 30, 30] += 0.3
    fit = fit_t2(images, TE_MS)
    assert fit.valid[:16].mean() < 0.02
    assert fit.sd_ms[30, 30] > 4 * np.nanmedian(fit.sd_ms)


@pytest.mark.parametrize(
    ("fit", "curve", "times_ms", "message"),
    [
        (fit_t2, DECAY, TE_MS / 1000, "seconds"),
        (fit_t2, DECAY, [2.3, 4.6, 6.9], "Dixon"),
        (fit_t2, DECAY, TE_MS[::-1], "does not fall"),
        (fit_t2, DECAY, [25, 0, 55], "does not fall"),
        (fit_t2, DECAY[1:], TE_MS[1:], "needs 3 frames"),
        (fit_sasha, RECOVERY, TS_MS / 1000, "seconds"),
        (fit_sasha, RECOVERY, TS_MS[::-1], "does not rise"),
        (fit_sasha, np.abs(1 - 2 * np.exp(-TS_MS / 600)), TS_MS, "chain molli"),
    ],
)
def test_what_cannot_give_a_map_is_refused_with_its_cause(fit, curve, times_ms, message):
    with pytest.raises(ValueError, match=message):
        fit(frames(curve), times_ms)
