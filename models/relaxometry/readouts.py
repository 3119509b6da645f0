"""The error that is left after short rests because the Look-Locker curve is smooth and the readouts are not.

The curve lets the readouts drive the magnetisation from the moment of a perfect inversion. In truth they come one by
one, after an imperfect one. With long rests that is the known bias of MOLLI, which normal ranges include. With short
ones it also distorts what is carried over, by up to 5% of T1. So both scans are simulated for a grid of tissues and
fitted, and the ratio of the two results takes that second error out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.relaxometry.steps import Timing

# A short T2 costs magnetisation during the inversion pulse as it does during a readout. Muscle loses about a fifth in a
# readout and 4% in the pulse (Gadgetron allows for 3.5%); blood and most phantoms lose little in either.
PULSE_LOSS_SHARE = 0.2
# The tissues, by T1* and B / A. Outside this grid the nearest one stands in.
APPARENT_T1_MS, RATIOS = np.geomspace(200, 3000, 16), np.linspace(1.8, 3.0, 7)


@dataclass(frozen=True)
class RestFactors:
    """The `factors` (T1*, B / A) that turn the T1 of a scan with short rests into what long rests would give."""

    factors: Floats

    @staticmethod
    def simulate(timing: Timing, efficiency: float, t1_of: Callable[[Floats, Timing], Floats]) -> "RestFactors":
        """The factors for a `timing`. `t1_of` fits signed samples (frame, pixel) that were taken with a timing."""
        apparent_ms, ratio = (values.ravel() for values in np.meshgrid(APPARENT_T1_MS, RATIOS, indexing="ij"))
        beat_ms = _beat_ms(timing)
        readout_loss = 1 - np.exp(-beat_ms / apparent_ms * np.maximum(ratio - 2, 0) / (ratio - 1))
        inverted = np.minimum(efficiency, 1 - PULSE_LOSS_SHARE * readout_loss)
        t1_ms = apparent_ms * (ratio - 1) / inverted
        kept = np.exp(-beat_ms * (1 / apparent_ms - 1 / t1_ms))
        long_rests = timing._replace(rest_ms=np.full_like(timing.rest_ms, np.inf))
        wanted_ms = t1_of(_samples(long_rests, t1_ms, inverted, kept), Timing.at_equilibrium(timing.time_ms))
        found_ms = t1_of(_samples(timing, t1_ms, inverted, kept), timing)
        return RestFactors((wanted_ms / found_ms).reshape(len(APPARENT_T1_MS), len(RATIOS)))

    def at(self, apparent_ms: Floats, ratio: Floats) -> Floats:
        """The factor of each fitted curve (pixel,), from its T1* and B / A."""
        rows = np.log(apparent_ms / APPARENT_T1_MS[0]) / np.log(APPARENT_T1_MS[1] / APPARENT_T1_MS[0])
        columns = (ratio - RATIOS[0]) / (RATIOS[1] - RATIOS[0])
        return np.asarray(
            ndimage.map_coordinates(self.factors, np.nan_to_num([rows, columns]), order=1, mode="nearest")
        )


def _beat_ms(timing: Timing) -> float:
    order = np.lexsort((timing.time_ms, timing.preparation))
    return float(np.median(np.diff(timing.time_ms[order])[np.diff(timing.preparation[order]) == 0]))


def _samples(timing: Timing, t1_ms: Doubles, inverted: Doubles, kept: Doubles) -> Floats:
    """The magnetisation (frame, tissue) just before each readout, which keeps only a share `kept` of it."""

    def recovered(start: Doubles, time_ms: float) -> Doubles:
        return np.asarray(1 + (start - 1) * np.exp(-time_ms / t1_ms))

    samples, magnetisation, now_ms = np.empty((len(timing.time_ms), len(t1_ms)), np.float32), np.ones(len(t1_ms)), 0.0
    order = np.argsort(timing.time_ms)
    for number, since_last_ms in enumerate(timing.driven_ms + timing.rest_ms):
        magnetisation, now_ms = -inverted * recovered(magnetisation, max(since_last_ms - now_ms, 0)), 0.0
        for frame in order[timing.preparation[order] == number]:
            samples[frame] = magnetisation = recovered(magnetisation, timing.time_ms[frame] - now_ms)
            magnetisation, now_ms = kept * magnetisation, timing.time_ms[frame]
    return samples
