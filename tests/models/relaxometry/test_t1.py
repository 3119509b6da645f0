import magnetisation
import numpy as np
import pytest

from stillheart.models import LEFT_CAVITY, WALL, correct_molli, fit_t1, segment_heart

TI_MS = np.array([100, 1100, 2100, 3100, 4100, 180, 1180, 2180.0])


def recovery(t1_ms, inversion=1.9, shape=(40, 50), noise=0.0, ti_ms=TI_MS):
    """Complex frames whose Look-Locker corrected T1 is `t1_ms`."""
    random = np.random.default_rng(0)
    signal = 1 - inversion * np.exp(-ti_ms[:, None, None] * (inversion - 1) / (t1_ms * np.ones(shape)))
    signal = signal * np.exp(1j * random.uniform(0, 6, shape))
    return signal + noise * (random.normal(size=signal.shape) + 1j * random.normal(size=signal.shape))


@pytest.mark.parametrize("form", [np.abs, np.asarray, lambda z: np.abs(z) + 0j], ids=["magnitude", "complex", "erased"])
def test_t1_is_recovered_over_its_whole_range(form):
    t1_ms = np.linspace(200, 2500, 50)
    fit = fit_t1(form(recovery(t1_ms, noise=1e-4)), TI_MS)
    np.testing.assert_allclose(fit.t1_ms, t1_ms * np.ones((40, 1)), rtol=0.005)


def test_without_look_locker_the_apparent_t1_is_reported():
    assert np.median(fit_t1(recovery(900, noise=1e-3), TI_MS, look_locker=False).t1_ms) == pytest.approx(
        1000, rel=0.002
    )


def test_phase_settles_the_polarity_near_the_null():
    frames = recovery(1700, inversion=2.0, noise=0.04)
    with_phase, without = (np.nanstd(fit_t1(form, TI_MS).t1_ms) for form in (frames, np.abs(frames)))
    assert with_phase < 0.95 * without


@pytest.mark.parametrize("look_locker", [True, False])
@pytest.mark.parametrize("t1_ms", [450, 1000, 1400])
@pytest.mark.parametrize("noise", [0.01, 0.03])
def test_the_sd_map_matches_the_spread_of_repeated_fits(t1_ms, noise, look_locker):
    fit = fit_t1(recovery(t1_ms, shape=(100, 100), noise=noise), TI_MS, look_locker=look_locker)
    assert fit.valid.mean() > 0.99
    assert np.nanmean(fit.sd_ms) == pytest.approx(np.nanstd(fit.t1_ms), rel=0.15)


def test_a_failed_pixel_is_never_a_number():
    frames = np.abs(recovery(1000, noise=0.01))
    frames[:, 0], frames[:, 1] = 0.7, 0
    frames[:, 2] = np.abs(recovery(1000, noise=0.01) - recovery(1000))[:, 2]
    frames[:, 3] += (1 - 0.5 * np.exp(-TI_MS / 800))[:, None] - np.abs(recovery(1000))[:, 3]
    fit = fit_t1(frames, TI_MS)
    assert not fit.valid[:4].any()
    assert fit.valid[4:].all()
    np.testing.assert_array_equal(np.isnan(fit.t1_ms), ~fit.valid)
    np.testing.assert_array_equal(np.isnan(fit.sd_ms), ~fit.valid)


def test_pure_noise_has_almost_no_valid_pixel():
    noise = recovery(1000, shape=(200, 200), noise=1.0) - recovery(1000, shape=(200, 200))
    assert fit_t1(np.abs(noise), TI_MS).valid.mean() < 0.001


@pytest.mark.parametrize("n_coils", [4, 16])
def test_nor_has_the_noise_floor_of_many_coils(n_coils):
    channels = np.random.default_rng(0).normal(size=(2 * n_coils, len(TI_MS), 100, 100))
    assert fit_t1(np.linalg.norm(channels, axis=0), TI_MS).valid.mean() < 0.001


def test_a_noisy_pixel_keeps_its_value_and_its_large_sd_and_air_has_none():
    frames = recovery(1000, shape=(60, 60), noise=0.14)
    frames[:, 30:] -= recovery(1000, shape=(60, 60))[:, 30:]
    fit = fit_t1(np.abs(frames), TI_MS, denoise=False)
    assert fit.valid[:30].mean() > 0.97
    assert fit.valid[30:].mean() < 0.002
    assert np.nanmedian(fit.t1_ms) == pytest.approx(1000, rel=0.03)
    assert np.nanmax(fit.sd_ms / fit.t1_ms) > 0.3


@pytest.mark.parametrize(
    ("scheme", "t1_ms", "t2_ms"), [("5(3)3", 1100, 45), ("3(3)3(3)5", 1900, 200), ("4(1)3(1)2", 450, 45)]
)
def test_the_sd_map_matches_the_spread_after_short_rests_too(scheme, t1_ms, t2_ms):
    curves = magnetisation.molli(scheme, 100, t1_ms, t2_ms, flip_deg=20)
    fit = fit_t1(np.abs(curves.frames(0.03, 70, 70)), curves.ti_ms, time_s=curves.time_s)
    assert fit.sd_ms.mean() == pytest.approx(fit.t1_ms.std(), rel=0.15)


def test_blood_that_is_past_its_null_in_every_frame_is_still_measured():
    ti_ms = np.array([183, 1100, 2000, 2900, 267, 1200, 2100, 350, 1250.0])
    fit = fit_t1(np.abs(recovery(170, inversion=2.0, noise=0.02, ti_ms=ti_ms)), ti_ms)
    low_ms, middle_ms, high_ms = np.quantile(fit.t1_ms, [0.16, 0.5, 0.84])
    assert middle_ms == pytest.approx(170, rel=0.01)
    assert high_ms - low_ms < 12  # with B / A free it is over 40
    assert np.median(fit.sd_ms) == pytest.approx((high_ms - low_ms) / 2, rel=0.15)


def test_clean_samples_of_such_blood_keep_their_own_depth():
    ti_ms = np.array([183, 1100, 2000, 2900, 267, 1200, 2100, 350, 1250.0])
    fit = fit_t1(np.abs(recovery(150, inversion=1.7, noise=1e-4, ti_ms=ti_ms)), ti_ms)
    np.testing.assert_allclose(fit.t1_ms, 150, rtol=0.005)


def test_the_efficiency_divides_look_locker_t1_and_its_sd():
    frames = recovery(1000, noise=0.01)
    plain, allowed = fit_t1(frames, TI_MS), fit_t1(frames, TI_MS, inversion_efficiency=1 / 1.0365)
    np.testing.assert_allclose([allowed.t1_ms, allowed.sd_ms], 1.0365 * np.array([plain.t1_ms, plain.sd_ms]), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inversion_efficiency": 1.0365}, "from 0.5 to 1"),
        ({"inversion_efficiency": np.nan}, "from 0.5 to 1"),
        ({"used": [0, 1, 2, 3, 4, 5, 6, 7]}, "True or False for each of the 8"),
        ({"used": np.arange(8) < 3}, "3 different inversion times"),
    ],
)
def test_wrong_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        fit_t1(recovery(1000), TI_MS, **options)


def test_the_misfit_and_the_noise_are_in_the_images_units():
    frames = 700 * np.abs(recovery(1000, noise=0.02))
    frames[2, :5] += 200
    fit = fit_t1(frames, TI_MS, denoise=False)
    assert np.median(fit.noise) == pytest.approx(14, rel=0.1)
    assert np.sqrt(np.mean(fit.residual[5:] ** 2)) == pytest.approx(14, rel=0.05)
    assert np.median(fit.residual[:5]) > 4 * 14
    np.testing.assert_allclose(fit.brightness, np.sqrt(np.mean(frames**2, axis=0)), rtol=1e-5)


def test_chosen_pixels_can_be_fitted_again_without_a_frame():
    frames = 700 * np.abs(recovery(1000, noise=0.005))
    frames[2] += 200
    fit, samples = fit_t1(frames, TI_MS, denoise=False), frames[:, 0]
    np.testing.assert_allclose(fit.recovery.fit(samples).t1_ms, fit.t1_ms[0], rtol=1e-3)
    again = fit.recovery.fit(samples, used=np.arange(8) != 2)
    assert np.median(again.t1_ms) == pytest.approx(1000, rel=0.005)
    np.testing.assert_allclose(np.median(again.residuals, axis=1), 200 * (np.arange(8) == 2), atol=3)


@pytest.mark.parametrize("name", ["stone_noisy", "molli_philips_post_0", "molli_philips_post_2"])
def test_a_real_heart_has_no_holes(shared, name):
    data = np.load(shared / "cases" / "invivo" / f"{name}.npz")
    result = correct_molli(data["images"], data["ti_ms"], data["pixel_mm"])
    labels = segment_heart(result.images, data["pixel_mm"], t1_ms=result.t1_ms).labels
    assert result.valid[labels == WALL].mean() > 0.97
    assert result.valid[labels == LEFT_CAVITY].mean() > 0.9
    if "vendor_t1_ms" in data:
        # The lower quartile, because the scanner reads a part of this blood at 250 to 500 ms.
        ours_ms, theirs_ms = (
            np.nanquantile(t1_ms[labels == LEFT_CAVITY], 0.25) for t1_ms in (result.t1_ms, data["vendor_t1_ms"])
        )
        assert ours_ms == pytest.approx(theirs_ms, rel=0.03)
        assert result.valid[data["images"].max(axis=0) < 0.01 * data["images"].max()].mean() < 0.01
