"""Whether a flow map can be used: how well its curves fit, how noisy they are, and what frames its bolus lacks."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import TINY, Doubles, Mask, PixelSize
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.deconvolution import BASELINE_S, FlowFit
from stillheart.models.perfusion.factors import NORMAL_QUANTILE
from stillheart.models.perfusion.first_pass import FirstPass
from stillheart.models.perfusion.noise import above_floor, blurred, white_noises
from stillheart.models.perfusion.outliers import lasting_steps
from stillheart.models.perfusion.responses import AFTER_S

# All are empirical: about where the flow of a simulated segment comes to be 20% off that of its undisturbed twin.
PATCH_MM, NOISE_PATCH_MM = 3.0, 10.0  # residuals are averaged over the one, and their noise over the other
RUN_FRAMES = 3  # and over these frames, since it is a lasting misfit that moves the flow
NOISE_ALLOWANCE = 1.1  # the RMS residual, over the noise, that chance gives in a few dozen frames
MAX_MISFIT = 0.04  # what a patch's RMS residual has beyond that, over the normal wall's enhancement
MAX_STEP = 0.12  # of that enhancement too; the fit would take much of a step for flow
MAX_SHARED_STEP = 0.15  # the same for the whole wall, whose real curve has bends that pass for steps of 0.1
LEAST_SHARED_POWER = 0.08  # as the bolus arrives, a step of the whole wall cannot be told from its rise
MAX_SUSPECT_SHARE = 0.1  # of the mid-wall, which is most of one segment
MAX_GAP_S, MAX_GAP_TO_STEP = 3.9, 1.6  # a longer pause hides the shape of the bolus, unless the frames are all as slow
BOLUS_S = 7.0  # after its half rise, during which the input and the wall change fastest
VOID_SHARE, VOID_RIM_MM = 0.4, 6.0  # of the wall's usual signal, which no coil's shading goes under; and its rim
CERTAIN_RISK = 2.0  # of a pixel whose flow no muscle has


def flow_checks(
    fit: FlowFit, signal: Doubles, region: Mask, first_pass: FirstPass, arterial: ArterialInput
) -> Iterator[Check]:
    """The checks on the `fit` in a `region` (row, column), whose `signal` (frame, pixel) is free of shading."""
    midwall = first_pass.heart.midwall
    inside = midwall[region]
    misfit = _misfit(fit.residuals[:, inside], midwall, first_pass.pixel_mm) / fit.peak
    by_pixel = np.maximum(misfit / MAX_MISFIT, _steps(signal[:, inside], first_pass, arterial))
    by_pixel[np.isnan(fit.flow[inside])] = CERTAIN_RISK
    normal = np.quantile(np.nan_to_num(fit.flow[inside]), NORMAL_QUANTILE)
    void = _void(first_pass)
    yield Rule.NO_SIGNAL.check(void[midwall].mean(), pixels=void)
    by_pixel[void[midwall]] = 0  # it costs its own segments
    suspect = midwall.copy()
    suspect[midwall] = by_pixel > 1
    yield Rule.FLOW_MISFIT.check(np.quantile(by_pixel, 1 - MAX_SUSPECT_SHARE), pixels=suspect)
    yield Rule.FLOW_NOISY.check(np.median(fit.sd[inside]) / (normal + TINY))
    yield Rule.BOLUS_GAP.check(max(_gap(time_s, arterial) for time_s in (first_pass.time_s, arterial.time_s)))
    if not arterial.why_relative:  # the loss is common to the whole wall
        yield Rule.ENDS_EARLY.check(min(first_pass.time_s[-1], arterial.time_s[-1]) - arterial.risen_s)


def _void(first_pass: FirstPass) -> Mask:
    """The wall that is dark before the bolus too. What it lacks is signal, and not flow."""
    midwall, before = (
        first_pass.heart.midwall,
        first_pass.baseline if first_pass.proton_density is None else first_pass.proton_density,
    )
    levels = above_floor(blurred(before[midwall][None], midwall, first_pass.pixel_mm, PATCH_MM)[0], first_pass.floor)
    void = midwall.copy()
    void[midwall] = levels < VOID_SHARE * np.median(levels)
    return np.asarray(ndimage.distance_transform_edt(~void, first_pass.pixel_mm) <= VOID_RIM_MM if void.any() else void)


def _steps(signal: Doubles, first_pass: FirstPass, arterial: ArterialInput) -> Doubles:
    """Each patch's lasting step in the frames that were fitted, or that of the whole wall, over its limit."""
    fitted = (first_pass.time_s >= arterial.arrival_s - BASELINE_S) & (first_pass.time_s <= arterial.risen_s + AFTER_S)
    time_s, pools = first_pass.time_s[fitted], first_pass.pools[fitted]
    patches = blurred(signal[fitted], first_pass.heart.midwall, first_pass.pixel_mm, PATCH_MM)
    wall = np.median(patches, axis=1, keepdims=True)
    own = lasting_steps(patches, np.column_stack([pools, wall]), time_s) / MAX_STEP
    shared = lasting_steps(wall, pools, time_s, LEAST_SHARED_POWER) / MAX_SHARED_STEP
    return np.asarray(np.maximum(own, shared) / (np.ptp(np.quantile(patches, NORMAL_QUANTILE, axis=1)) + TINY))


def _misfit(residuals: Doubles, midwall: Mask, pixel_mm: PixelSize) -> Doubles:
    """The part of each patch's RMS residual that its noise does not explain, for `residuals` (frame, pixel)."""
    patches = blurred(residuals, midwall, pixel_mm, PATCH_MM)
    noise = blurred(white_noises(patches)[None], midwall, pixel_mm, NOISE_PATCH_MM)[0]
    power = np.mean(ndimage.uniform_filter1d(patches, RUN_FRAMES, axis=0, mode="constant") ** 2, axis=0)
    return np.asarray(np.sqrt(np.maximum(power - (NOISE_ALLOWANCE * noise) ** 2 / RUN_FRAMES, 0)))


def _gap(time_s: Doubles, arterial: ArterialInput) -> float:
    """The longest pause between frames while the bolus passes, over the longest that does no harm."""
    steps_s = np.diff(time_s)
    during = (time_s[1:] > arterial.arrival_s) & (time_s[:-1] < arterial.risen_s + BOLUS_S)
    return float(steps_s[during].max(initial=0) / max(MAX_GAP_S, MAX_GAP_TO_STEP * np.median(steps_s)))
