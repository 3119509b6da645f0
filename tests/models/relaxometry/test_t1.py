import numpy as np
import pytest

from stillheart.models import fit_t1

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
