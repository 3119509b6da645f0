"""T1 maps from saturation-recovery frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.core.arrays import Floats, Mask, checked_frames, checked_times
from stillheart.models.relaxometry.curve_model import RelaxationMap, frames_to_use
from stillheart.models.relaxometry.exponential import Polarity
from stillheart.models.relaxometry.recovery import INVERSIONS, MIN_INVERSION_TIMES
from stillheart.models.relaxometry.relaxation import Relaxation, fit_relaxation, rises
from stillheart.models.relaxometry.signal_models import saturation_recovery
from stillheart.models.relaxometry.steps import Timing
from stillheart.models.relaxometry.validity import body_sample

MIN_FRAMES = 3  # two parameters, and one residual for the SD
MIN_LONGEST_TS_MS = 50.0
UNPREPARED_TS_MS = 10_000.0  # Gadgetron's; a frame that states this or more had no saturation
ENDLESS_MS = 80_000.0  # the longest T1 has recovered by then
# By the number of parameters. The readout moves the apparent efficiency B / A far more than the pulse itself does.
RECOVERIES = {2: saturation_recovery(efficiency=(1.0, 1.0)), 3: saturation_recovery(efficiency=(0.5, 1.5))}
INVERTED_GAIN, INVERTED_SHARE = 2.0, 0.4  # empirical: this share of the body fits an inversion so many times better


@dataclass(frozen=True)
class SashaMap(RelaxationMap):
    """The maps of a saturation-recovery fit.

    Attributes
    ----------
    time_ms, sd_ms, valid, residual, noise, amplitude, model
        As in `RelaxationMap`.
    """

    @property
    def t1_ms(self) -> Floats:
        """(row, column): T1, or NaN."""
        return self.time_ms


def fit_sasha(
    images: ArrayLike,
    ts_ms: ArrayLike,
    *,
    n_parameters: int = 3,
    used: ArrayLike | None = None,
    denoise: bool = True,
    ceiling: float | None = None,
) -> SashaMap:
    """Fit S = A (1 - eta exp(-TS / T1)) to every pixel (Chow et al., MRM 2014;71:2082).

    Parameters
    ----------
    images
        Aligned frames (frame, row, column): magnitude or complex, in any order and at any scale.
    ts_ms
        (frame,): the saturation time of each frame, with 10000 or more for one without a saturation.
    n_parameters
        With 2, eta is held at 1. That is more precise, but biased unless the readout leaves the recovery alone.
        It is 2 in any case if all saturated frames have one time.
    used
        (frame,): True for the frames that enter the fit. Blank frames are always left out.
    denoise
        Average each pixel's samples with those of the neighbours that follow the same curve. If false, each pixel is
        fitted alone, as by a scanner.
    ceiling
        The magnitude at which the frames were clipped before they were aligned. Samples that reach it stay out of the
        fit. By default it is sought in the `images`.

    Returns
    -------
    SashaMap
        T1 and its standard deviation in ms, where they are valid, and how well they were fitted.

    Raises
    ------
    ValueError
        If the images have another shape or are not finite; if `ts_ms` or `used` is not one value a frame; if a time is
        not positive or all are under 50 ms; if no more frames remain than parameters, or fewer different times; or
        if the frames do not follow saturation recovery.
    """
    frames = checked_frames(images)
    chosen = frames_to_use(frames, used)
    model = sasha_model(ts_ms, chosen, n_parameters)
    _check_recovery(np.abs(frames[chosen]), model.timing.time_ms[chosen])
    return SashaMap(**vars(fit_relaxation(frames, model, ceiling, denoise)))


def check_parameters(n_parameters: int) -> None:
    """Raise `ValueError` unless it is 2 or 3."""
    if n_parameters not in RECOVERIES:
        raise ValueError(f"n_parameters is {n_parameters}; it must be 2 or 3")


def sasha_model(ts_ms: ArrayLike, used: Mask, n_parameters: int = 3) -> Relaxation:
    """The curves for the frames that are `used`. Raises `ValueError` for times that cannot give a map."""
    check_parameters(n_parameters)
    times_ms = checked_times(np.minimum(np.asarray(ts_ms, float), ENDLESS_MS), len(used), "ts_ms")
    unprepared = times_ms >= UNPREPARED_TS_MS
    if times_ms.min() <= 0:
        raise ValueError(f"a saturation time is not positive; give {UNPREPARED_TS_MS:g} for a frame without saturation")
    if np.median(times_ms) < MIN_LONGEST_TS_MS:
        raise ValueError(f"most saturation times are under {MIN_LONGEST_TS_MS:g} ms; they may be in seconds")
    if n_parameters == 3 and len(np.unique(times_ms)) == 2:
        n_parameters = 2
    timing = Timing.at_equilibrium(np.where(unprepared, ENDLESS_MS, times_ms))
    return Relaxation(timing, used, "saturation time", RECOVERIES[n_parameters], np.ones(len(used), np.float32))


def _check_recovery(magnitudes: Floats, ts_ms: Floats) -> None:
    """Refuse `magnitudes` (frame, row, column) of another kind of scan, or with their times in another order."""
    if len(np.unique(ts_ms)) >= MIN_INVERSION_TIMES:
        samples = magnitudes.reshape(len(ts_ms), -1) / magnitudes.max()
        body, timing = samples[:, body_sample(samples, samples.mean(axis=0))], Timing.at_equilibrium(ts_ms)
        inverted = INVERSIONS.fit(body, timing, Polarity.LOST).residual
        saturated = RECOVERIES[3].fit(body, timing, Polarity.KNOWN).residual
        if np.sum(INVERTED_GAIN * inverted < saturated) > INVERTED_SHARE * len(inverted):
            raise ValueError(
                "the signal passes through a null, so this is inversion recovery; it needs the chain molli"
            )
    if not rises(magnitudes, ts_ms):
        raise ValueError("the signal does not rise with the saturation time; check the times and their order")
