"""T1 maps from inversion-recovery frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.core.arrays import Floats, checked_frames, checked_times
from stillheart.models.relaxometry import validity
from stillheart.models.relaxometry.curve_model import RelaxationMap, frames_to_use
from stillheart.models.relaxometry.exponential import Polarity
from stillheart.models.relaxometry.recognition import recognise
from stillheart.models.relaxometry.recovery import INVERSIONS, Recovery, check_inversion_times
from stillheart.models.relaxometry.rests import Rests
from stillheart.models.relaxometry.steps import Timing

MIN_EFFICIENCY = 0.5  # far below any working pulse; it catches a percentage of loss given in its place


@dataclass(frozen=True)
class T1Map(RelaxationMap):
    """The maps of an inversion-recovery fit.

    Attributes
    ----------
    time_ms, sd_ms, valid, residual, noise, model
        As in `RelaxationMap`.
    brightness
        (row, column): the RMS magnitude of the frames that were used, in the images' units.
    rests
        What was done about the rests between inversions.
    """

    model: Recovery
    brightness: Floats
    rests: Rests

    @property
    def t1_ms(self) -> Floats:
        """(row, column): T1, or NaN."""
        return self.time_ms

    @property
    def recovery(self) -> Recovery:
        """The `model`. Its `look_locker` says what was done, and its `fit` fits chosen pixels again."""
        return self.model


def fit_t1(
    images: ArrayLike,
    ti_ms: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
    look_locker: bool | None = None,
    short_rests: bool = True,
    inversion_efficiency: float = 1.0,
    used: ArrayLike | None = None,
) -> T1Map:
    """Fit S = A - B exp(-TI / T1*) to every pixel, and report T1 = T1* (B / A - 1) / efficiency.

    The sign of each sample is restored from the phase where that fits the model, and by search otherwise.
    The SD follows Kellman et al., doi 10.1186/1532-429X-15-56.

    Parameters
    ----------
    images
        Aligned frames (frame, row, column): magnitude, signed or complex, in any order and at any scale.
    ti_ms
        (frame,): the inversion time of each frame.
    time_s
        (frame,): when each frame was taken, from any origin. Times that do not fit `ti_ms` are not believed.
    look_locker
        If false, report T1* itself, as a sequence with one image to an inversion needs (STONE). By default such a
        sequence is recognised: by `time_s`, or else by a frame without inversion and a B / A of at most about 2.
    short_rests
        Start each inversion from the magnetisation that the last one left, if the rests are known. If false, make
        the plain fit of a scanner, which reads a long T1 low at a high heart rate.
    inversion_efficiency
        The share of the magnetisation that the pulse inverts, from 0.5 to 1. Only Look-Locker T1 depends on it.
    used
        (frame,): True for the frames that enter the fit. The others still count as readouts in the timing of the
        rests. Blank frames are always left out.

    Returns
    -------
    T1Map
        T1 and its standard deviation in ms, where they are valid, and how well and by which model they were fitted.

    Raises
    ------
    ValueError
        If the images have another shape or are not finite; if `ti_ms`, `time_s` or `used` is not one value a frame;
        if fewer than four different inversion times have an image; if one is negative or all are under 50 ms; if
        the efficiency is out of range; or if the frames follow saturation recovery.
    """
    frames = checked_frames(images)
    shape, signal = (frames.shape[1], frames.shape[2]), frames.reshape(len(frames), -1)
    ti = checked_times(ti_ms, len(frames), "ti_ms")
    times_s = None if time_s is None else checked_times(time_s, len(frames), "time_s")
    check_efficiency(inversion_efficiency)
    magnitudes, chosen = np.abs(signal), frames_to_use(frames, used)
    check_inversion_times(ti[chosen])

    timing, corrects = Timing.at_equilibrium(ti), look_locker is not False
    plain = Recovery(timing, chosen, "inversion time", corrects, inversion_efficiency, Polarity.LOST)
    magnitudes = magnitudes[plain.in_order(chosen)]
    magnitudes /= (scale := magnitudes.max())
    brightness = np.sqrt(np.mean(magnitudes**2, axis=0))
    body = signal[:, validity.body_sample(magnitudes, brightness)] / scale
    recovery, rests = recognise(body, plain, ti, times_s, look_locker, short_rests)
    noise = validity.noise_level(recovery.curves(body, chosen), int(chosen.sum()) - INVERSIONS.n_parameters)

    fitted = np.flatnonzero(brightness > validity.MIN_SIGNAL_TO_NOISE * noise)
    magnitudes = magnitudes.take(fitted, axis=1)
    curves = recovery.curves(signal.take(fitted, axis=1) / scale, chosen)
    t1_ms, sd_ms = recovery.time_and_sd_ms(curves)
    good = validity.is_determined(curves, t1_ms, sd_ms, ti[chosen])
    good &= validity.is_inverted(curves, magnitudes, np.sort(ti[chosen]), noise)
    good &= validity.stands_out(curves, magnitudes, noise, fitted, shape)

    def as_map(values: Floats) -> Floats:
        whole = np.full(len(brightness), np.nan, np.float32)
        whole[fitted] = values
        return whole.reshape(shape)

    t1_map_ms, sd_map_ms = as_map(np.where(good, t1_ms, np.nan)), as_map(np.where(good, sd_ms, np.nan))
    residual, brightness = as_map(scale * curves.residual), scale * brightness.reshape(shape)
    return T1Map(
        t1_map_ms, sd_map_ms, ~np.isnan(t1_map_ms), residual, scale.item() * noise, recovery, brightness, rests
    )


def check_efficiency(inversion_efficiency: float) -> None:
    """Raise `ValueError` for an efficiency that no inversion pulse has."""
    if not MIN_EFFICIENCY <= inversion_efficiency <= 1:
        raise ValueError(
            f"inversion_efficiency is {inversion_efficiency:g}; it must be from {MIN_EFFICIENCY:g} to 1 "
            "(0.965 matches Gadgetron's factor of 1.0365)"
        )
