"""T1 maps from inversion-recovery frames."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import Doubles, Floats, Mask, checked_frames, checked_times, rms
from stillheart.models.core.storage import ceiling_of
from stillheart.models.relaxometry import validity
from stillheart.models.relaxometry.curve_model import RelaxationMap, frames_to_use
from stillheart.models.relaxometry.exponential import Polarity
from stillheart.models.relaxometry.pixels import fit_pixels
from stillheart.models.relaxometry.recognition import recognise
from stillheart.models.relaxometry.recovery import Recovery, check_inversion_times
from stillheart.models.relaxometry.rests import Rests
from stillheart.models.relaxometry.signs import overrule_lone_signs
from stillheart.models.relaxometry.steps import Timing

MIN_EFFICIENCY = 0.5  # far below any working pulse; it catches a percentage of loss given in its place


@dataclass(frozen=True)
class T1Map(RelaxationMap):
    """The maps of an inversion-recovery fit.

    Attributes
    ----------
    time_ms, sd_ms, valid, residual, noise, amplitude, model
        As in `RelaxationMap`.
    brightness
        (row, column): the RMS magnitude of the frames that were used, in the images' units.
    rests
        What was done about the rests between inversions.
    depth
        (row, column): B / A, which is about 2 after a whole inversion. It is NaN where not `valid`.
    retimed_ms
        The most by which the frames' times have corrected one of the stated inversion times.
    """

    model: Recovery
    brightness: Floats
    rests: Rests
    depth: Floats
    retimed_ms: float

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
    denoise: bool = True,
    ceiling: float | None = None,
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
        (frame,): when each frame was taken, from any origin. Where the times between the frames of one inversion
        contradict `ti_ms`, they overrule it, unless the pixels then fit worse.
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
    denoise
        Average each pixel's samples with those of the neighbours that follow the same curve. If false, each pixel is
        fitted alone, as by a scanner.
    ceiling
        The magnitude at which the frames were clipped before they were aligned. Samples that reach it stay out of the
        fit. By default it is sought in the `images`.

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
    ti = checked_times(ti_ms, len(frames), "ti_ms")
    times_s = None if time_s is None else checked_times(time_s, len(frames), "time_s")
    chosen, shape = frames_to_use(frames, used), (frames.shape[1], frames.shape[2])
    recovery, rests, body, brightness, scale = survey(
        frames, chosen, ti, times_s, look_locker, short_rests, inversion_efficiency
    )
    noise = validity.noise_level(recovery.curves(body, chosen), recovery.freedom)

    tissue = (brightness > validity.MIN_SIGNAL_TO_NOISE * noise).reshape(shape)
    found = fit_pixels(frames / scale, recovery, tissue, ceiling_of(frames, ceiling) / abs(float(scale)), denoise)
    curves, used_ms = found.curves, np.sort(recovery.timing.time_ms[chosen]).astype(float)
    if denoise and recovery.polarity is Polarity.LOST:
        overrule_lone_signs(curves, found.magnitudes, recovery.timing.of(recovery.in_order(chosen)), tissue)
    t1_ms, sd_ms = recovery.time_and_sd_ms(found.with_noise(recovery.freedom) if denoise else curves)
    good = found.fixed & validity.is_determined(curves, t1_ms, sd_ms, used_ms)
    good &= validity.is_inverted(curves, found.magnitudes, used_ms, noise)
    good &= validity.stands_out(curves, found.magnitudes, noise, np.flatnonzero(tissue), shape)
    return T1Map(
        **vars(found.map_of(t1_ms, sd_ms, good, abs(float(scale)), recovery)),
        brightness=abs(scale) * brightness.reshape(shape),
        rests=rests,
        depth=found.as_map(curves.b / np.where(good, curves.a, 1), good),
        retimed_ms=float(np.abs(recovery.timing.time_ms - ti.astype(np.float32)).max()),
    )


class Survey(NamedTuple):
    """What a sample of the pixels says: the model, and what it does about the rests.

    The sample is the `body` (frame, pixel). It and the `brightness` of every pixel have been divided by `scale`.
    """

    recovery: Recovery
    rests: Rests
    body: NDArray[Any]
    brightness: Floats
    scale: np.float32


def survey(
    frames: NDArray[Any],
    used: Mask,
    ti_ms: Doubles,
    time_s: Doubles | None,
    look_locker: bool | None,
    short_rests: bool,
    efficiency: float,
) -> Survey:
    """Choose the model for checked arguments of `fit_t1`. It raises as that does."""
    check_efficiency(efficiency)
    check_inversion_times(ti_ms[used])
    timing, signal = Timing.at_equilibrium(ti_ms), frames.reshape(len(frames), -1)
    plain = Recovery(timing, used, "inversion time", look_locker is not False, efficiency, Polarity.LOST)
    order = plain.in_order(used)
    magnitudes = np.abs(signal[order])
    magnitudes /= (scale := magnitudes.max())
    brightness = rms(magnitudes)
    body = signal[:, validity.body_sample(magnitudes, brightness)] / scale
    if not np.iscomplexobj(body) and body[order[-1]].sum() < body[order[0]].sum() and body.min() < -np.abs(body).mean():
        body, scale = -body, -scale  # signed frames may be stored upside down
    return Survey(*recognise(body, plain, time_s, look_locker, short_rests), body, brightness, scale)


def check_efficiency(inversion_efficiency: float) -> None:
    """Raise `ValueError` for an efficiency that no inversion pulse has."""
    if not MIN_EFFICIENCY <= inversion_efficiency <= 1:
        raise ValueError(
            f"inversion_efficiency is {inversion_efficiency:g}; it must be from {MIN_EFFICIENCY:g} to 1 "
            "(0.965 matches Gadgetron's factor of 1.0365)"
        )
