"""Flow from curves of concentration, on the real time stamps.

One pixel is too noisy to show how its tissue holds the agent. So the pixels are sorted into a few classes by how
strongly they enhance, each class's curve gives a response (see `responses`), and each pixel is a multiple of those.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.core.arrays import TINY, Doubles, Mask, checked_times
from stillheart.models.core.compute import serial_blas
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.factors import DEFECT_BELOW, MIN_DEFECT_SHARE, NORMAL_QUANTILE
from stillheart.models.perfusion.noise import white_noise
from stillheart.models.perfusion.responses import ML_MIN_G, Response, ResponseFitter, whitening

MIN_PASS_S, MIN_PASS_FRAMES = 8.0, 4  # after the input's half rise; empirical, as the least that shows a flow
# The rest are empirical too.
BASELINE_S = 8.0  # before the input arrives; earlier frames add little, and a breath-hold may not have begun
MAX_CLASSES = 4
BLOOD_IN_PIXEL = 0.5  # of the input; blood mixes into a pixel as a signal, which saturates
SPILL_SD = 0.08  # the share of a pixel that may be blood
MAX_CLASS_SPILL = 0.04  # a pixel with so much more blood than is usual in the wall would distort its class
PIXEL_ERROR = 0.005  # of the wall's peak: the least noise that is assumed
PIXEL_SHIFTS_S, PIXEL_SHIFT_SD_S = np.arange(-2, 2.1, 0.25), 0.5  # a pixel's delay, after that of its class
PIXEL_LOG_SD = 0.3  # of a pixel's flow, from that of its class
WASHOUT_SD = 0.05  # how far the end of a pixel's curve may depart from its class's, as a share of the peak
MAX_PIXEL_ML_MIN_G, MAX_PIXEL_TO_NORMAL = 8.0, 2.5  # no muscle has more; such a pixel holds a vessel, or moving fat
NO_ENHANCEMENT = "the muscle does not enhance"


@dataclass(frozen=True)
class FlowFit:
    """The flow of each curve, in the shape of the curves without their first axis.

    Attributes
    ----------
    flow
        In mL/min/g or, if the input has a reason `why_relative`, as a share of the normal wall's. It is NaN where no
        muscle could have it: above 8 mL/min/g, or 2.5 times the normal wall's.
    sd
        Its standard deviation from the curve's own noise and misfit, in the same units.
    normal_ml_min_g
        The flow that 70% of the wall stays under. It is NaN if flow is relative.
    shared_sd
        The standard deviation of the normal wall's flow, as a share of it, because several responses fit its curve.
        Errors of the input are not in it.
    residuals
        (frame, ...): what the fit leaves of each curve, from 8 s before the first pass to its end.
    noise, peak
        The standard deviation of the wall's curves from one frame to the next, and the normal wall's highest
        enhancement, in the curves' units.
    """

    flow: Doubles
    sd: Doubles
    normal_ml_min_g: float
    shared_sd: float
    residuals: Doubles
    noise: float
    peak: float


@serial_blas()
def fit_flow(
    tissue: ArrayLike,
    time_s: ArrayLike,
    arterial: ArterialInput,
    *,
    wall: ArrayLike | None = None,
    blood: ArrayLike | None = None,
) -> FlowFit:
    """Deconvolve the curves of one heart with its arterial input.

    Parameters
    ----------
    tissue
        (frame, ...): one curve, a list of them or a series of images, in the units of the input. The input is the
        concentration in whole blood, so the result is the flow of blood.
    time_s
        (frame,): when each was measured, rising, on the input's clock. Frames may be missing.
    arterial
        The input, such as `ArterialInput(blood_mmol_l, time_s)`.
    wall
        (...), boolean: the curves that are pure muscle, from which the responses are found. By default all are.
    blood
        (frame,) or (frame, pool): what each blood pool would add to a pixel that it filled. By default, half
        the input.

    Returns
    -------
    FlowFit
        The flow of each curve, and how well it fits.

    Raises
    ------
    NoBolusError
        If the curves end within 8 s of the input's half rise, or the muscle does not enhance.
    ValueError
        If the shapes do not agree, a value is not finite, or the times do not rise.
    """
    given = np.atleast_1d(np.asarray(tissue, float))
    times_s, shape = checked_times(time_s, len(given), "time_s"), given.shape[1:]
    muscle = np.ones(shape, bool) if wall is None else np.asarray(wall, bool)
    pools = np.asarray(BLOOD_IN_PIXEL * arterial.at(times_s) if blood is None else blood, float)
    if muscle.shape != shape or not muscle.any() or pools.shape[:1] != times_s.shape:
        raise ValueError(
            f"for curves shaped {given.shape}, wall must mark some of {shape} and blood match their frames"
        )
    if not (np.isfinite(given).all() and np.isfinite(pools).all() and (np.diff(times_s) > 0).all()):
        raise ValueError("the curves must be finite, and time_s must rise")
    check_length(times_s, arterial)

    recent = times_s >= arterial.arrival_s - BASELINE_S
    curves, pools = (each.reshape(len(each), -1)[recent] for each in (given, pools))
    muscle, times_s = muscle.ravel(), times_s[recent]
    passing = times_s <= arterial.passed_s
    curves = curves - curves[times_s <= max(arterial.arrival_s, times_s[0])].mean(axis=0)
    noise = white_noise(curves[:, muscle])
    classes = _classes(curves[passing][:, muscle], pools[passing], noise)
    class_curves = [curves[:, muscle][:, members].mean(axis=1) for members in classes]
    responses = ResponseFitter(arterial, times_s, pools).fit(class_curves)
    # The later frames tell the responses apart. What they show of one pixel is its extracellular volume.
    flow, sd, residuals = _fit_pixels(curves[passing], times_s[passing], pools[passing], noise, responses)

    normal = float(np.quantile(flow[muscle], NORMAL_QUANTILE))
    if not normal > 0:
        raise NoBolusError(NO_ENHANCEMENT)
    unit = 1 / normal if arterial.why_relative else ML_MIN_G
    possible = flow * unit <= (MAX_PIXEL_TO_NORMAL if arterial.why_relative else MAX_PIXEL_ML_MIN_G)
    return FlowFit(
        np.where(possible, flow * unit, np.nan).reshape(shape),
        (sd * unit).reshape(shape),
        np.nan if arterial.why_relative else normal * unit,
        responses[0].log_sd,
        residuals.reshape(-1, *shape),
        noise,
        float(class_curves[0][passing].max()),
    )


def check_length(time_s: Doubles, arterial: ArterialInput) -> None:
    """Raise `NoBolusError` unless frames at these times show enough of the input's first pass."""
    if not arterial.curve.max() > 0:
        raise NoBolusError("the arterial input does not rise")
    during = (time_s >= arterial.risen_s) & (time_s <= arterial.passed_s)
    if min(time_s[-1], arterial.time_s[-1]) < arterial.risen_s + MIN_PASS_S or during.sum() < MIN_PASS_FRAMES:
        raise NoBolusError("the series ends before the bolus has passed through the muscle")


def _classes(curves: Doubles, pools: Doubles, noise: float) -> list[Mask]:
    """Masks of the wall's `curves` (frame, pixel), from the normal class down."""
    typical = np.median(curves, axis=1)
    if not typical.max() > 0:
        raise NoBolusError(NO_ENHANCEMENT)
    whiten = whitening(np.full(len(typical), max(noise, PIXEL_ERROR * typical.max())), SPILL_SD * pools)
    strength = (whiten @ typical) @ whiten @ curves

    classes: list[Mask] = []
    bloody = np.linalg.lstsq(np.column_stack([typical, pools]), curves, rcond=None)[0][1:].sum(axis=0)
    rest = (strength > 0) & (curves.max(axis=0) > 0) & (bloody <= np.median(bloody) + MAX_CLASS_SPILL)
    while rest.mean() >= MIN_DEFECT_SHARE and len(classes) < MAX_CLASSES:
        classes.append(rest & (strength >= DEFECT_BELOW * np.quantile(strength[rest], NORMAL_QUANTILE)))
        rest = rest & ~classes[-1]
    if not classes:
        raise NoBolusError(NO_ENHANCEMENT)
    return classes


def _fit_pixels(
    curves: Doubles, time_s: Doubles, pools: Doubles, noise: float, responses: list[Response]
) -> tuple[Doubles, Doubles, Doubles]:
    """F and its SD (pixel,) and the residuals (frame, pixel), averaged over the classes and over delays near theirs."""
    normal = responses[0].at(time_s).clip(0)
    late = np.cumsum(normal * np.gradient(time_s)) ** 2
    noise = max(noise, PIXEL_ERROR * normal.max(), TINY)
    washout = WASHOUT_SD * normal.max() * late / (late[-1] + TINY)
    whiten = whitening(np.full(len(time_s), noise), np.column_stack([SPILL_SD * pools, washout]))

    table = np.concatenate([each.at(time_s - PIXEL_SHIFTS_S[:, None]) for each in responses]) @ whiten.T
    seen, power = whiten @ curves, np.sum(table**2, axis=1, keepdims=True) + TINY
    shares = (table @ seen).clip(0) / power  # of the class's curve
    log_prior = -0.5 * (np.tile(PIXEL_SHIFTS_S, len(responses))[:, None] / PIXEL_SHIFT_SD_S) ** 2
    log_weight = 0.5 * shares**2 * power + log_prior - 0.5 * (np.log(shares + TINY) / PIXEL_LOG_SD) ** 2
    weight = np.exp(log_weight - log_weight.max(axis=0))
    weight /= weight.sum(axis=0)

    class_flows = np.repeat([each.flow_per_s for each in responses], len(PIXEL_SHIFTS_S))[:, None]
    flow, left = np.sum(weight * shares * class_flows, axis=0), seen - table.T @ (weight * shares)
    variances = (shares * class_flows - flow) ** 2 + class_flows**2 * np.mean(left**2, axis=0) / power
    residuals = noise**2 * whiten.T @ left  # without the spill and the washout that were allowed for
    return flow, np.sqrt(np.sum(weight * variances, axis=0)), residuals
