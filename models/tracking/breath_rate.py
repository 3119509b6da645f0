"""How fast the diaphragm moves now, from sightings at any spacing in time.

The heart takes another path in than out, so its place depends on the diaphragm's velocity too. A difference of two
sightings would mean something else at three shots a beat than at one, or after a rest. The breath is therefore taken
as a Gaussian process, whose derivative has a mean and a variance for any times of observation.
"""

from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Doubles

# The covariance at a lag of u periods is the sum of share x exp(-u^2 / (2 memory^2)) x cos(2 pi harmonic u), over a
# slow drift, the breath and its second harmonic. The shares and memories are empirical.
SHARES = np.array([1.0, 0.85, 0.15])
HARMONICS = np.array([0.0, 1.0, 2.0])
MEMORIES = np.array([5.0, 0.6, 0.35])
ROUGHNESS = 0.03  # the part of a sighting that no smooth breath explains, in standard deviations of the breath
PERIODS_S = np.geomspace(2.2, 10, 24)


class Velocity(NamedTuple):
    """A velocity and its standard deviation, in the positions' unit per second."""

    mean: float
    sd: float


def latest_velocity(time_s: Doubles, positions: Doubles, sds: Doubles, period_s: float) -> Velocity:
    """The velocity at the last of some sightings (n,), in units in which the breath has a mean of 0 and an SD of 1."""
    lag = ((time_s[-1] - time_s) / period_s)[:, None]
    angle, decay = 2 * np.pi * HARMONICS * lag, np.exp(-0.5 * (lag / MEMORIES) ** 2)
    slope = -(decay * (lag / MEMORIES**2 * np.cos(angle) + 2 * np.pi * HARMONICS * np.sin(angle))) @ SHARES
    weights = np.linalg.solve(_covariance(time_s, sds, period_s), slope)
    variance = SHARES @ (1 / MEMORIES**2 + (2 * np.pi * HARMONICS) ** 2) - weights @ slope
    return Velocity(float(weights @ positions / period_s), float(np.sqrt(max(variance, 0)) / period_s))


def likeliest_period_s(time_s: Doubles, positions: Doubles, sds: Doubles) -> float:
    """The length of a breath under which the sightings, scaled as for `latest_velocity`, are most likely."""
    costs = []
    for period_s in PERIODS_S:
        covariance = _covariance(time_s, sds, period_s)
        costs.append(positions @ np.linalg.solve(covariance, positions) + np.linalg.slogdet(covariance)[1])
    return float(PERIODS_S[np.argmin(costs)])


def _covariance(time_s: Doubles, sds: Doubles, period_s: float) -> Doubles:
    lag = (np.subtract.outer(time_s, time_s) / period_s)[..., None]
    smooth = (np.exp(-0.5 * (lag / MEMORIES) ** 2) * np.cos(2 * np.pi * HARMONICS * lag)) @ SHARES
    return np.asarray(smooth + np.diag(sds**2 + ROUGHNESS**2))
