"""T2 maps from T2-prepared frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.core.arrays import Floats, Mask, checked_frames, checked_times
from stillheart.models.relaxometry.curve_model import RelaxationMap, frames_to_use
from stillheart.models.relaxometry.relaxation import Relaxation, fit_relaxation, rises
from stillheart.models.relaxometry.signal_models import t2_decay
from stillheart.models.relaxometry.steps import Timing

MIN_FRAMES = 3  # two parameters, and one residual for the SD
MIN_LONGEST_TE_MS = 25.0  # half the T2 of muscle. The gradient echoes of a T2* or Dixon scan of the heart end sooner
SATURATED_TE_MS = 1000.0  # a frame that states this or more is a saturated one
ENDLESS_MS = 20_000.0  # nothing is left of the longest T2 by then
DECAYS = t2_decay(constant=(0.0, 0.0))
# The constant is what recovers during the readout. It may be twice the part that decays, as in fat, or read a little
# below zero through noise.
DECAYS_TO_A_CONSTANT = t2_decay(constant=(-0.1, 2.0))


@dataclass(frozen=True)
class T2Map(RelaxationMap):
    """The maps of a T2 fit.

    Attributes
    ----------
    time_ms, sd_ms, valid, residual, noise, model
        As in `RelaxationMap`.
    """

    @property
    def t2_ms(self) -> Floats:
        """(row, column): T2, or NaN."""
        return self.time_ms


def fit_t2(images: ArrayLike, te_ms: ArrayLike, *, used: ArrayLike | None = None) -> T2Map:
    """Fit S = A exp(-TE / T2) to every pixel or, if there is a saturated frame, S = A exp(-TE / T2) + B.

    B is the signal that recovers between the preparation and the centre of k-space. Without it, T2 reads high by an
    amount that depends on the readout (Akcakaya et al., doi 10.1002/mrm.25377).

    Parameters
    ----------
    images
        Aligned frames (frame, row, column): magnitude or complex, in any order and at any scale.
    te_ms
        (frame,): the duration of each frame's T2 preparation: 0 for none, and 1000 or more for a saturated frame.
    used
        (frame,): True for the frames that enter the fit. Blank frames are always left out.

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
    model = t2_model(te_ms, chosen)
    if not rises(frames[chosen], -model.timing.time_ms[chosen]):
        raise ValueError("the signal does not fall with the T2 preparation time; check the times and their order")
    return T2Map(**vars(fit_relaxation(frames, model)))


def t2_model(te_ms: ArrayLike, used: Mask) -> Relaxation:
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
    return Relaxation(timing, used, "T2 preparation time", family)
