"""What kind of series a sample of its pixels shows. Each decision is made once, for the whole slice."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry.exponential import ExponentialFit, Polarity, signals
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES, Recovery, signed, without_inversion
from stillheart.models.relaxometry.rests import (
    Rests,
    believable,
    shmolli_times_s,
    stamped_ti_ms,
    timing_of,
    trains_of,
    uninverted,
)
from stillheart.models.relaxometry.steps import Timing

SATURATION = "this is saturation recovery, not inversion recovery; it needs the chain sasha"
# The thresholds below are empirical.
MIN_CONTRADICTION_MS, STAMPS_ALLOWANCE = 20.0, 1.02  # less moves T1 by under 1%; the stamps win a draw
SIGNED_DEPTH = 0.2  # this share of the body goes so far below zero in signed frames
MIN_PHASE_AGREEMENT = 0.7  # of the pixels that cross zero
SATURATED_RATIO = 0.7  # B / A is over this after a saturation pulse, and about 0 for noise
SATURATED_SHARE = 0.6  # of the body
MAX_UNDRIVEN_RATIO = 2.15  # B / A is at most 2 if no readout comes before the one that is measured


def recognise(
    body: NDArray[Any],
    plain: Recovery,
    time_s: Doubles | None,
    look_locker: bool | None,
    short_rests: bool,
) -> tuple[Recovery, Rests]:
    """The model for a series, and what it does about the rests.

    `body` (frame, pixel) holds some bright pixels, scaled to about 1. `plain` is the model of magnitudes without
    rests. The other arguments are those of `fit_t1`. Raises `ValueError` for saturation recovery.
    """
    if time_s is not None and body.size:
        plain = _by_the_stamps(body, plain, time_s)
    rests, ti_ms = Rests.TIMED, plain.timing.time_ms.astype(float)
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
    if _phase_holds_sign(body, plain, curves) if np.iscomplexobj(body) else _is_signed(body):
        plain = dataclasses.replace(plain, polarity=Polarity.LIKELY)

    if not (short_rests and plain.look_locker) or one_image_each:
        return plain, Rests.IGNORED
    if len(timing.rest_ms) == 1:
        return plain, Rests.UNKNOWN if time_s is None and len(trains_of(ti_ms)) > 1 else Rests.IGNORED
    return dataclasses.replace(plain, timing=timing), rests


def _by_the_stamps(samples: NDArray[Any], stated: Recovery, time_s: Doubles) -> Recovery:
    """The model with the inversion times that the frames' times give, unless the `stated` ones agree or fit better."""
    ti_ms = stamped_ti_ms(stated.timing.time_ms.astype(float), time_s)
    if np.abs(ti_ms - stated.timing.time_ms).max() < MIN_CONTRADICTION_MS:
        return stated
    stamped = dataclasses.replace(stated, timing=Timing.at_equilibrium(ti_ms))
    by_stamps, as_stated = (np.median(each.curves(samples, each.used).residual) for each in (stamped, stated))
    return stamped if by_stamps <= STAMPS_ALLOWANCE * as_stated else stated


def _is_signed(samples: NDArray[Any]) -> bool:
    """Resampled magnitudes dip below zero too, but never far."""
    return bool(np.mean(samples.min(axis=0) < -SIGNED_DEPTH * samples.max(axis=0)) > SIGNED_DEPTH)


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
