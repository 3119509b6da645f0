"""What does not fit a first pass, although registration has kept it: outliers, and lasting steps.

Whatever its flow, a pixel's curve is close to a mixture of the blood pools' curves and of the left one's running means.
So each frame is predicted from all the others. A systolic beat, a cough or a stripe misses its prediction by far more
than its neighbours do. A change of plane is no one frame's fault, and shows as a step that the mixture lacks.
"""

import numpy as np
import scipy
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Mask

# All are empirical.
# A running mean weighs the past by age^power exp(-age / time). These are (power, time in seconds).
MEANS = ((0, 2.0), (0, 6.0), (0, 40.0))
STEP_MEANS = ((2, 0.3), (2, 0.7), (2, 1.5), (0, 6.0), (0, 15.0), (0, 60.0))  # so that no late wall passes for a step
FINE_S = 0.2  # the spacing at which they are taken
MIN_FREE_FRAMES = 4  # beyond one for each regressor; with fewer, the noise is not known
MIN_STEP_FRAMES, STEP_SDS = 2, 3.0  # on either side of a step; and the SDs of its height that chance may give
OUTLIER_TO_USUAL = 2.5  # an outlier's RMS miss, over the usual one of the frames around it
MIN_MISS = 0.08  # of the usual pixel's enhancement; less does the flow no harm
MAX_OUTLIER_SHARE = 0.15  # with more, the series as a whole is in doubt, and its misfit says so
MAX_LEVERAGE = 0.9  # a frame that alone shows some part of the bolus cannot be predicted
N_NEIGHBOURS = 9  # how many those are
REACH_S = 60.0  # from the left ventricle's peak; no map uses frames that are further off


def find_outliers(curves: Doubles, pools: Doubles, time_s: Doubles) -> Mask:
    """Mark the outliers of `curves` (frame, pixel). `pools` (frame, pool) has the left ventricle first."""
    near, outlier = np.abs(time_s - time_s[pools[:, 0].argmax()]) <= REACH_S, np.zeros(len(curves), bool)
    if near.sum() >= N_NEIGHBOURS:
        outlier[near] = _outliers(curves[near], pools[near], time_s[near])
    return outlier


def _outliers(curves: Doubles, pools: Doubles, time_s: Doubles) -> Mask:
    products = curves @ curves.T / curves.shape[1]
    least = max(MIN_MISS * np.ptp(np.median(curves, axis=1)), TINY)

    def oddness(left_out: Mask) -> Doubles:
        """Each kept frame's miss if that is over both limits, and otherwise zero."""
        kept, odd = np.flatnonzero(~left_out), np.zeros(len(curves))
        basis = np.linalg.qr(_regressors(pools[kept], time_s[kept], MEANS))[0]
        remainder = np.eye(len(kept)) - basis @ basis.T
        freedom = np.maximum(np.diag(remainder), 1 - MAX_LEVERAGE)
        miss = np.sqrt(np.sum(remainder @ products[np.ix_(kept, kept)] * remainder, axis=1).clip(0) / freedom)
        usual = np.maximum(ndimage.median_filter(miss, N_NEIGHBOURS, mode="mirror"), np.median(miss))
        odd[kept] = miss * (miss > np.maximum(least, OUTLIER_TO_USUAL * usual))
        return odd

    outlier = np.zeros(len(curves), bool)
    while outlier.sum() + 1 <= MAX_OUTLIER_SHARE * len(curves) and (odd := oddness(outlier)).any():
        outlier[odd.argmax()] = True
    # An outlier spoils the prediction of its neighbours, which may have gone before it.
    for frame in np.flatnonzero(outlier):
        outlier[frame] = False
        outlier[frame] = oddness(outlier)[frame] > 0
    return outlier


def lasting_steps(curves: Doubles, pools: Doubles, time_s: Doubles, least_power: float = 0.0) -> Doubles:
    """The height (pixel,) of the greatest step in each of `curves` (frame, pixel), less what chance could give.

    `pools` (frame, pool) has the left ventricle first, and may have other curves that the pixels are mixtures of.
    A unit step is not tried if the mixture leaves a sum of squares of it that is under `least_power`.
    """
    basis = np.linalg.qr(_regressors(pools, time_s, STEP_MEANS))[0]
    n_free = len(time_s) - basis.shape[1] - 1
    if n_free < MIN_FREE_FRAMES:
        return np.zeros(curves.shape[1])
    remainder = np.eye(len(time_s)) - basis @ basis.T
    steps = remainder @ np.tri(len(time_s))[:, MIN_STEP_FRAMES : 1 - MIN_STEP_FRAMES]
    residuals, power = remainder @ curves, np.sum(steps**2, axis=0)[:, None] + TINY
    heights = steps.T @ residuals / power
    variances = (np.sum(residuals**2, axis=0) - heights**2 * power).clip(0) / n_free / power
    beyond_chance = np.abs(heights) - STEP_SDS * np.sqrt(variances)
    return np.asarray(np.max(beyond_chance, axis=0, initial=0, where=power > least_power))


def _regressors(pools: Doubles, time_s: Doubles, means: tuple[tuple[int, float], ...]) -> Doubles:
    """The curves (frame, regressor) that are mixed. The running means bridge any gap on a spline."""
    fine_s = np.arange(time_s[0], time_s[-1] + FINE_S, FINE_S)
    enhancement = scipy.interpolate.CubicSpline(time_s, pools[:, 0] - pools[0, 0])(fine_s)
    age_s = fine_s - fine_s[0]
    running = (
        np.convolve(enhancement, age_s**power * np.exp(-age_s / span_s))[: len(age_s)] for power, span_s in means
    )
    return np.column_stack([np.ones_like(time_s), pools, *(np.interp(time_s, fine_s, each) for each in running)])
