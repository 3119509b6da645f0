"""T2 maps from T2-prepared frames."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import Doubles, Floats, Mask, checked_frames, checked_times
from stillheart.models.core.heartbeat import BEAT_RANGE_MS
from stillheart.models.relaxometry.curve_model import RelaxationMap, frames_to_use
from stillheart.models.relaxometry.relaxation import Relaxation, fit_relaxation, rises
from stillheart.models.relaxometry.signal_models import t2_decay
from stillheart.models.relaxometry.steps import Timing

MIN_FRAMES = 3  # two parameters, and one residual for the SD
MIN_LONGEST_TE_MS = 25.0  # half the T2 of muscle. The gradient echoes of a T2* or Dixon scan of the heart end sooner
SATURATED_TE_MS = 1000.0  # a frame that states this or more is a saturated one
ENDLESS_MS = 20_000.0  # nothing is left of the longest T2 by then
# Normal ranges include the bias of three beats of rest. What shorter rests add to it is allowed for as in muscle.
USUAL_REST_S, MUSCLE_T1_MS, MUSCLE_T2_MS, KEPT_BY_READOUT = 3.6, 1100.0, 48.0, 0.65
DECAYS = t2_decay(constant=(0.0, 0.0))
# The constant is what recovers during the readout. It may be twice the part that decays, as in fat, or read a little
# below zero through noise.
DECAYS_TO_A_CONSTANT = t2_decay(constant=(-0.1, 2.0))


@dataclass(frozen=True)
class T2Map(RelaxationMap):
    """The maps of a T2 fit.

    Attributes
    ----------
    time_ms, sd_ms, valid, residual, noise, amplitude, model
        As in `RelaxationMap`.
    """

    @property
    def t2_ms(self) -> Floats:
        """(row, column): T2, or NaN."""
        return self.time_ms


def fit_t2(
    images: ArrayLike,
    te_ms: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
    used: ArrayLike | None = None,
    denoise: bool = True,
    ceiling: float | None = None,
) -> T2Map:
    """Fit S = A exp(-TE / T2) to every pixel or, if there is a saturated frame, S = A exp(-TE / T2) + B.

    B is the signal that recovers between the preparation and the centre of k-space. Without it, T2 reads high by an
    amount that depends on the readout (Akcakaya et al., doi 10.1002/mrm.25377).

    Parameters
    ----------
    images
        Aligned frames (frame, row, column): magnitude or complex, in any order and at any scale.
    te_ms
        (frame,): the duration of each frame's T2 preparation: 0 for none, and 1000 or more for a saturated frame.
    time_s
        (frame,): when each frame was taken, from any origin. With it, the fit allows for short rests.
    used
        (frame,): True for the frames that enter the fit. Blank frames are always left out, and so is a low first
        echo of a spin-echo train.
    denoise
        Average each pixel's samples with those of the neighbours that follow the same curve. If false, each pixel is
        fitted alone, as by a scanner.
    ceiling
        The magnitude at which the frames were clipped before they were aligned. Samples that reach it stay out of the
        fit. By default it is sought in the `images`.

    Returns
    -------
    T2Map
        T2 and its standard deviation in ms, where they are valid, and how well they were fitted.

    Raises
    ------
    ValueError
        If the images have another shape or are not finite; if `te_ms` or `used` is not one value a frame; if a time is
        negative or all are under 25 ms; if no more frames remain than parameters; or if the signal does not fall.
    """
    frames = checked_frames(images)
    chosen = frames_to_use(frames, used)
    model = t2_model(te_ms, chosen, None if time_s is None else checked_times(time_s, len(frames), "time_s"))
    model = without_low_first_echo(frames, model)
    if not rises(frames[model.used], -model.timing.time_ms[model.used]):
        raise ValueError("the signal does not fall with the T2 preparation time; check the times and their order")
    return T2Map(**vars(fit_relaxation(frames, model, ceiling, denoise)))


def t2_model(te_ms: ArrayLike, used: Mask, time_s: Doubles | None = None) -> Relaxation:
    """The curves for the frames that are `used`. Raises `ValueError` for times that cannot give a map."""
    times_ms = checked_times(np.minimum(np.asarray(te_ms, float), ENDLESS_MS), len(used), "te_ms")
    saturated = times_ms >= SATURATED_TE_MS
    if times_ms.min() < 0:
        raise ValueError("a T2 preparation time is negative")
    if (longest_ms := times_ms[~saturated].max(initial=0)) < MIN_LONGEST_TE_MS:
        raise ValueError(
            f"the longest T2 preparation time is {longest_ms:g} ms, and must be {MIN_LONGEST_TE_MS:g} ms or more; "
            "these may be seconds, or the echo times of a T2* or Dixon scan"
        )
    family = DECAYS_TO_A_CONSTANT if (saturated & used).any() else DECAYS
    timing = Timing.at_equilibrium(np.where(saturated, ENDLESS_MS, times_ms))
    gains = np.ones(len(used))
    if time_s is not None and np.diff(np.sort(time_s)).min() > BEAT_RANGE_MS[0] / 1000:
        gains = _recovered(times_ms, time_s, 0.0) / _recovered(times_ms, time_s, USUAL_REST_S)
    return Relaxation(timing, used, "T2 preparation time", family, gains.astype(np.float32))


def _recovered(te_ms: Doubles, time_s: Doubles, least_rest_s: float) -> Doubles:
    """(frame,): the magnetisation M of muscle that each preparation finds. The first finds it whole.

    A frame leaves M exp(-TE / T2) times `KEPT_BY_READOUT`, which recovers with T1. A saturation forgets its rest.
    """
    found, left, before_s = np.ones(len(te_ms)), 1.0, -np.inf
    for frame in np.argsort(time_s):
        rest_ms = 1000 * max(time_s[frame] - before_s, least_rest_s) - te_ms[frame]
        if te_ms[frame] < SATURATED_TE_MS:
            found[frame] = 1 - (1 - left) * np.exp(-max(rest_ms, 0) / MUSCLE_T1_MS)
        left, before_s = KEPT_BY_READOUT * found[frame] * np.exp(-te_ms[frame] / MUSCLE_T2_MS), time_s[frame]
    return found


def without_low_first_echo(frames: NDArray[Any], model: Relaxation) -> Relaxation:
    """All echoes of a spin-echo train but the first hold stimulated echoes too, so that one lies below their curve."""
    first, second, *later = model.in_order(model.used)
    if len(later) < MIN_FRAMES or not model.timing.time_ms[first]:
        return model
    low = np.abs(frames[first]).mean() < np.abs(frames[second]).mean()
    return dataclasses.replace(model, used=model.used & (np.arange(len(frames)) != first)) if low else model
