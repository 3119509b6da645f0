"""The engine of the fit, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import optimize

from stillheart.models.relaxometry.exponential import Exponentials, Polarity, signals
from stillheart.models.relaxometry.rests import timing_of
from stillheart.models.relaxometry.steps import Timing

TI_MS = np.array([100, 700, 1300, 180, 780, 260, 860, 1460.0])
TIME_S = np.array([0, 1, 2, 4, 5, 7, 8, 9]) * 0.6
TIMINGS = {"plain": Timing.at_equilibrium(TI_MS), "carried": timing_of(TI_MS, TIME_S)}
INVERSIONS = Exponentials((1.0, 1.3), (1.0, 3.5), (30.0, 6000.0))


def curve(a, b, log_rate, timing):
    """The curve as docs/relaxation.md gives it, in double precision."""
    time_ms, depths = np.exp(-log_rate), [b]
    for driven_ms, rest_ms in zip(timing.driven_ms[1:].tolist(), timing.rest_ms[1:].tolist()):
        left = a - depths[-1] * np.exp(-driven_ms / time_ms)
        depths.append(b - (b - a - left) * np.exp(-rest_ms / (time_ms * (b / a - 1))))
    return a - np.array(depths)[timing.preparation] * np.exp(-timing.time_ms.astype(float) / time_ms)


@pytest.mark.parametrize("timing", TIMINGS.values(), ids=TIMINGS)
@pytest.mark.parametrize("time_ms", [300, 900, 1700])
def test_the_fit_and_its_covariance_are_those_of_least_squares(time_ms, timing):
    truth = (0.8, 1.8, -np.log(time_ms))
    samples = curve(*truth, timing) + np.random.default_rng(0).normal(0, 0.01, len(TI_MS))
    exact = optimize.least_squares(lambda p: curve(*p, timing) - samples, truth, jac="3-point")
    fit = INVERSIONS.fit(samples[:, None].astype(np.float32), timing, Polarity.KNOWN)
    np.testing.assert_allclose([fit.a[0], fit.b[0], -np.log(fit.time_ms[0])], exact.x, atol=2e-4)
    np.testing.assert_allclose(signals(*fit[:3], timing)[:, 0], samples + exact.fun, atol=1e-4)
    covariance = np.linalg.inv(exact.jac.T @ exact.jac)
    np.testing.assert_allclose(fit.covariance[:, 0], covariance[np.triu_indices(3)], rtol=0.01, atol=0.005)


def test_a_curve_beyond_the_limits_gets_the_best_one_at_them():
    timing = TIMINGS["plain"]
    samples = curve(0.4, 1.8, -np.log(900), timing)
    fit = INVERSIONS.fit(samples[:, None].astype(np.float32), timing, Polarity.KNOWN)
    exact = optimize.least_squares(lambda p: curve(p[0], 3.5 * p[0], p[1], timing) - samples, (0.5, -7))
    np.testing.assert_allclose([fit.a[0], fit.b[0] / 3.5, -np.log(fit.time_ms[0])], exact.x[[0, 0, 1]], atol=2e-3)


@pytest.mark.parametrize("shape", [(1.0, 2.0), (1.0, 1.0), (0.0, -1.0)], ids=["inversion", "saturation", "decay"])
def test_equal_limits_leave_two_parameters_with_their_own_sd(shape):
    timing = TIMINGS["plain"]
    samples = curve(*shape, -np.log(700), timing)[:, None] + np.random.default_rng(0).normal(0, 0.02, (8, 3000))
    fit = Exponentials(shape, shape, (30.0, 6000.0)).fit(samples.astype(np.float32), timing, Polarity.KNOWN)
    assert np.median(fit.time_ms) == pytest.approx(700, rel=0.005)
    assert np.mean(fit.residual**2) == pytest.approx(0.02**2, rel=0.05)
    assert fit.sd(0.0, 0.0, fit.time_ms).mean() == pytest.approx(fit.time_ms.std(), rel=0.15)


@pytest.mark.parametrize("timing", TIMINGS.values(), ids=TIMINGS)
def test_the_signs_are_found_wherever_the_curve_crosses_zero(timing):
    time_ms = np.geomspace(150, 2000, 1000)
    magnitudes = np.abs([curve(1, 2.1, -np.log(each), timing) for each in time_ms]).T.astype(np.float32)
    np.testing.assert_allclose(INVERSIONS.fit(magnitudes, timing, Polarity.LOST).time_ms, time_ms, rtol=0.01)
