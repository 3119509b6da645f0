"""Flow from curves of concentration, on the real time stamps.

One pixel is too noisy to show how its tissue holds the agent. So the pixels are sorted into a few classes by how
strongly they enhance, and the classes together give the heart's `Response`. That says what curve each flow would have,
and each pixel takes the flows whose curves fit it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.core.arrays import TINY, Doubles, Mask, checked_times
from stillheart.models.core.compute import serial_blas
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.factors import MIN_DEFECT_SHARE, NORMAL_QUANTILE
from stillheart.models.perfusion.noise import white_noise
from stillheart.models.perfusion.responses import Response, whitening
from stillheart.models.perfusion.tissues import FLOW_MODELS

MIN_PASS_S, MIN_PASS_FRAMES = 8.0, 4  # after the input's half rise; empirical, as the least that shows a flow
# The rest are empirical too.
BASELINE_S = 8.0  # before the input arrives; earlier frames add little, and a breath-hold may not have begun
CLASS_LIMITS = (0.92, 0.75, 0.45, 0.1)  # the least enhancement of each, as a share of the normal wall's
CHANCE_SDS = 1.5  # a pixel is in a weaker class only if it lies further below the normal wall than noise would put it
BLOOD_IN_PIXEL = 0.5  # of the input; blood mixes into a pixel as a signal, which saturates
SPILL_SD = 0.08  # the share of a pixel that may be blood
MAX_CLASS_SPILL = 0.04  # a pixel with so much more blood than is usual in the wall would distort its class
PIXEL_ERROR = 0.005  # of the wall's peak: the least noise that is assumed
PIXEL_SHIFTS_S, PIXEL_SHIFT_SD_S = np.arange(-1, 2.1, 0.5), 0.5  # a pixel's delay, after the normal wall's
# The table of a pixel's flows, as ln of their share of the normal wall's. It is finest where most pixels lie.
PIXEL_LOG_SHARES = np.r_[-3.2:-1.5:0.16, -1.5:-0.4:0.08, -0.36:0.3:0.06, 0.36:0.9:0.12]
PIXEL_LOG_SD, DEFECT_ODDS = 0.15, 0.5  # of a normal pixel's flow; and the prior's level for any lower one
N_ROUNDS, UNSEEN_SHARE = 2, 0.1  # in which the prior is learned from the wall; and the share that stays as it was
GAIN_SD = 0.02  # of a pixel's height at a given flow, from the coils' shading and other tissue in it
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
    model
        The model of tissue that had most weight.
    """

    flow: Doubles
    sd: Doubles
    normal_ml_min_g: float
    shared_sd: float
    residuals: Doubles
    noise: float
    peak: float
    model: str


@serial_blas()
def fit_flow(
    tissue: ArrayLike,
    time_s: ArrayLike,
    arterial: ArterialInput,
    *,
    wall: ArrayLike | None = None,
    blood: ArrayLike | None = None,
    flow_model: str = "auto",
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
    flow_model
        "exchange" for two compartments, "distributed" for the model of Gadgetron's published flows, or "fermi". "auto"
        weighs them by their evidence. Under stress, curves seldom tell the first two apart, and the second reads lower.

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
    check_flow_model(flow_model)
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
    class_curves = np.array([curves[:, muscle][:, members].mean(axis=1) for members in classes])
    response = Response(arterial, times_s, class_curves, pools, flow_model)
    # The later frames tell the responses apart. What they show of one pixel is its extracellular volume.
    flow, sd, residuals = _fit_pixels(curves[passing], times_s[passing], pools[passing], noise, response, muscle)

    normal = float(np.quantile(flow[muscle], NORMAL_QUANTILE))
    if not normal > 0:
        raise NoBolusError(NO_ENHANCEMENT)
    unit = 1 / normal if arterial.why_relative else 1.0
    possible = flow * unit <= (MAX_PIXEL_TO_NORMAL if arterial.why_relative else MAX_PIXEL_ML_MIN_G)
    return FlowFit(
        np.where(possible, flow * unit, np.nan).reshape(shape),
        (sd * unit).reshape(shape),
        np.nan if arterial.why_relative else normal * unit,
        response.log_sd,
        residuals.reshape(-1, *shape),
        noise,
        float(class_curves[0][passing].max()),
        response.model,
    )


def check_flow_model(flow_model: str) -> None:
    """Raise `ValueError` for an unknown one."""
    if flow_model not in FLOW_MODELS:
        raise ValueError(f"flow_model is {flow_model!r}; it must be one of {', '.join(FLOW_MODELS)}")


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
    if not typical.max() > -typical.min():
        raise NoBolusError(NO_ENHANCEMENT)
    whiten = whitening(np.full(len(typical), max(noise, PIXEL_ERROR * typical.max())), SPILL_SD * pools)
    strength = (whiten @ typical) @ whiten @ curves

    bloody = np.linalg.lstsq(np.column_stack([typical, pools]), curves, rcond=None)[0][1:].sum(axis=0)
    rest = (strength > 0) & (curves.max(axis=0) > 0) & (bloody <= np.median(bloody) + MAX_CLASS_SPILL)
    if not rest.any():
        raise NoBolusError(NO_ENHANCEMENT)
    usual, chance = np.quantile(strength[rest], NORMAL_QUANTILE), CHANCE_SDS * np.linalg.norm(whiten @ typical)
    ranks = np.digitize(strength / usual, np.minimum(CLASS_LIMITS, 1 - chance / usual))
    normal, *weaker = (rest & (ranks == n) for n in range(len(CLASS_LIMITS)))
    return [normal, *(each for each in weaker if each.mean() >= MIN_DEFECT_SHARE)]


def _usual_flows(likelihood: Doubles) -> Doubles:
    """The share of this wall that has each flow, from the `likelihood` (flow, pixel), by expectation-maximisation.

    A fixed prior that allowed for defects would pull every noisy pixel of a healthy wall down.
    """
    anywhere = np.maximum(np.exp(-0.5 * (PIXEL_LOG_SHARES / PIXEL_LOG_SD) ** 2), DEFECT_ODDS * (PIXEL_LOG_SHARES < 0))
    shares = anywhere = anywhere / anywhere.sum()
    for _ in range(N_ROUNDS):
        found = shares * np.mean(likelihood / (shares @ likelihood), axis=1)
        shares = (1 - UNSEEN_SHARE) * found + UNSEEN_SHARE * anywhere
    return np.asarray(shares)


def _fit_pixels(
    curves: Doubles, time_s: Doubles, pools: Doubles, noise: float, response: Response, muscle: Mask
) -> tuple[Doubles, Doubles, Doubles]:
    """F and its SD (pixel,) and the residuals (frame, pixel), as means over a table of flows and delays."""
    log_shares, shifts_s = (each.ravel() for each in np.meshgrid(PIXEL_LOG_SHARES, PIXEL_SHIFTS_S))
    # Above the normal wall's flow a curve would hardly grow, and a pixel that is merely bright would read far too high.
    table = response.curves(time_s, log_shares.clip(max=0), shifts_s) * np.exp(log_shares.clip(min=0))[:, None]
    normal = table[np.argmin(np.abs(log_shares) + np.abs(shifts_s))].clip(0)
    late = np.cumsum(normal * np.gradient(time_s)) ** 2
    noise = max(noise, PIXEL_ERROR * normal.max(), TINY)
    washout = WASHOUT_SD * normal.max() * late / (late[-1] + TINY)
    whiten = whitening(np.full(len(time_s), noise), np.column_stack([SPILL_SD * pools, washout]))
    table, seen = table @ whiten.T, whiten @ curves

    # Each entry may be scaled by a gain near 1, which is integrated out.
    power, along = np.sum(table**2, axis=1, keepdims=True) + 1 / GAIN_SD**2, table @ seen + 1 / GAIN_SD**2
    log_fit = 0.5 * (along**2 / power - np.log(power) - (shifts_s[:, None] / PIXEL_SHIFT_SD_S) ** 2)
    likelihood = np.exp(log_fit - log_fit.max(axis=0))
    by_flow = likelihood[:, muscle].reshape(len(PIXEL_SHIFTS_S), len(PIXEL_LOG_SHARES), -1).sum(axis=0)
    weight = likelihood * np.tile(_usual_flows(by_flow), len(PIXEL_SHIFTS_S))[:, None]
    weight /= weight.sum(axis=0)

    # Between the table's entries and beyond its ends, a pixel's flow goes with its height.
    gains = along / power
    flows = np.exp(response.log_flow + log_shares)[:, None] * gains.clip(0)
    flow, left = np.sum(weight * flows, axis=0), seen - table.T @ (weight * gains)
    variance = np.sum(weight * (flows - flow) ** 2, axis=0) * np.maximum(np.mean(left**2, axis=0), 1)
    residuals = noise**2 * whiten.T @ left  # without the spill and the washout that were allowed for
    return flow, np.sqrt(variance), residuals
