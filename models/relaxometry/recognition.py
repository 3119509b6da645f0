"""What kind of series a sample of its pixels shows. Each decision is made once, for the whole slice."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import TINY, Doubles
from stillheart.models.relaxometry.exponential import MAD_TO_SD, ExponentialFit, Polarity, signals
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES, Recovery, signed, without_inversion
from stillheart.models.relaxometry.rests import Rests, believable, shmolli_times_s, timing_of, trains_of, uninverted

SATURATION = "this is saturation recovery, not inversion recovery; it needs the chain sasha"
# The thresholds below are empirical.
MIN_PHASE_AGREEMENT = 0.7  # of the pixels that cross zero
SATURATED_RATIO = 0.7  # B / A is over this after a saturation pulse, and about 0 for noise
SATURATED_SHARE = 0.6  # of the body
MAX_UNDRIVEN_RATIO = 2.15  # B / A is at most 2 if no readout comes before the one that is measured
TELLING_SHARE = 0.05  # of the body: about its share of blood
MAX_TELLING_MISFIT = 2.0  # times the median residual
MIN_TRACE = 0.005  # of B; a smaller one changes T1 by under 1%, so it is not worth doubting the times for
BLOOD_LIKE_MS = 1300.0  # of T1*; that of muscle is shorter, even at 3 T
HIDDEN_TRACE_FACTOR = 2.0  # the trace must be this many times what the drive can hide
POOR_EFFICIENCY = 0.9  # so that a weak inversion is not taken for a lack of drive
FIRST_TI_STEP_MS = 80.0  # between the first frames of two inversions, in the usual schemes
MEDIAN_ERROR = np.sqrt(np.pi / 2)  # the standard error of a median over that of a mean


def recognise(
    body: NDArray[Any],
    plain: Recovery,
    ti_ms: Doubles,
    time_s: Doubles | None,
    look_locker: bool | None,
    short_rests: bool,
) -> tuple[Recovery, Rests]:
    """The model for a series, and what it does about the rests.

    `body` (frame, pixel) holds some bright pixels, scaled to about 1. `plain` is the model of magnitudes without
    rests. The other arguments are those of `fit_t1`. Raises `ValueError` for saturation recovery.
    """
    rests = Rests.TIMED
    if time_s is None or not believable(ti_ms, time_s):
        time_s = shmolli_times_s(ti_ms)
        rests = Rests.UNKNOWN if time_s is None else Rests.SHMOLLI
    timing = plain.timing if time_s is None else timing_of(ti_ms, time_s)
    one_image_each = len(timing.rest_ms) == len(ti_ms)
    if not body.size:
        return plain, Rests.IGNORED

    curves = plain.curves(body, plain.used)
    if _is_saturation(body, plain, curves):
        raise ValueError(f"B / A is near 1 across the body, so {SATURATION}")
    if look_locker is None and (one_image_each or (time_s is None and uninverted(ti_ms).any())):
        plain = dataclasses.replace(plain, look_locker=not _is_undriven(body, plain, ti_ms))
    if (np.iscomplexobj(body) or body.min() < 0) and _phase_holds_sign(body, plain, curves):
        plain = dataclasses.replace(plain, polarity=Polarity.LIKELY)

    if not (short_rests and plain.look_locker) or one_image_each:
        return plain, Rests.IGNORED
    if len(timing.rest_ms) == 1:
        return plain, Rests.UNKNOWN if time_s is None and len(trains_of(ti_ms)) > 1 else Rests.IGNORED
    carried = dataclasses.replace(plain, timing=timing)
    if _recovered_fully(body, plain, carried):
        return plain, Rests.RECOVERED
    return carried, rests


def _phase_holds_sign(samples: NDArray[Any], recovery: Recovery, searched: ExponentialFit) -> bool:
    """Whether the phase gives the signs that the search found, to one sample, in most pixels that cross zero.

    A reconstruction that calibrates each frame anew erases the sign.
    """
    frames = recovery.in_order(recovery.used)
    n_by_phase = (signed(samples[frames]) < 0).sum(axis=0)
    n_by_search = (signals(searched.a, searched.b, searched.time_ms, recovery.timing.of(frames)) < 0).sum(axis=0)
    agrees = ((n_by_phase > 0) & (np.abs(n_by_phase - n_by_search) <= 1))[n_by_search > 0]
    return bool(agrees.sum() > MIN_PHASE_AGREEMENT * len(agrees))


def _is_saturation(samples: NDArray[Any], recovery: Recovery, inverted: ExponentialFit) -> bool:
    """Whether most pixels have B / A near 1, and fit that better than they do the `inverted` curves."""
    frames = recovery.in_order(recovery.used)
    other = without_inversion(np.abs(samples[frames]), recovery.timing.time_ms[frames])
    saturated = (other.b > SATURATED_RATIO * other.a) & (other.residual < inverted.residual)
    return bool(saturated.mean() > SATURATED_SHARE)


def _is_undriven(samples: NDArray[Any], recovery: Recovery, ti_ms: Doubles) -> bool:
    """Whether most pixels recover to equilibrium, as they do when no train of readouts holds them below it.

    A frame without inversion is at equilibrium in any sequence, so it has no say if the others are enough.
    """
    inverted = recovery.used & ~uninverted(ti_ms)
    curves = recovery.curves(samples, inverted if inverted.sum() >= MIN_INVERSION_TIMES else recovery.used)
    return bool(np.mean(curves.b < MAX_UNDRIVEN_RATIO * curves.a) > 1 / 2)


def _recovered_fully(samples: NDArray[Any], plain: Recovery, carried: Recovery) -> bool:
    """Whether the `samples` (frame, pixel) clearly lack the trace that the rests of `carried` would leave.

    Only the pixels with the largest trace are asked, and only if their readouts drive them little, as in blood. In
    muscle, the Look-Locker curve is too steep between the first frames of two inversions, which hides a small trace.
    A pixel that neither model fits has no say: where breathing carries the liver through it, its curve is arbitrary.
    """
    misfit = np.minimum(*(each.curves(samples, plain.used).residual for each in (plain, carried)))
    samples = samples[:, misfit <= MAX_TELLING_MISFIT * np.median(misfit)]
    curves, frames = plain.curves(samples, plain.used), plain.in_order(plain.used)
    as_plain, as_carried = (
        signals(curves.a, curves.b, curves.time_ms, each.timing.of(frames)) for each in (plain, carried)
    )
    trace = np.abs(as_carried - as_plain).max(axis=0) / np.maximum(curves.b, TINY)
    telling = np.flatnonzero(trace >= np.quantile(trace, 1 - TELLING_SHARE))
    # 1 / T1* - 1 / T1 is the rate at which the readouts drive the magnetisation.
    a, b, apparent_ms = curves.a[telling], curves.b[telling], curves.time_ms[telling]
    drive_per_ms = np.median((1 - POOR_EFFICIENCY * a / np.maximum(b - a, TINY)) / apparent_ms)
    hidden = HIDDEN_TRACE_FACTOR * FIRST_TI_STEP_MS * drive_per_ms
    if np.median(apparent_ms) < BLOOD_LIKE_MS or np.median(trace[telling]) < max(MIN_TRACE, hidden):
        return False

    left_by_plain, left_by_carried = (each.fit(samples[:, telling]).residuals[frames] for each in (plain, carried))
    expected = left_by_plain - left_by_carried
    found_share = np.sum(left_by_plain * expected, axis=0) / np.maximum(np.sum(expected**2, axis=0), TINY)
    middle = np.median(found_share)
    standard_error = MEDIAN_ERROR * MAD_TO_SD * np.median(np.abs(found_share - middle)) / np.sqrt(len(telling))
    return bool(middle + 2 * standard_error < 1 / 2)
