"""Which moment of the tagging scan's beat matches a trigger delay at another heart rate.

With r the ratio of the two beats' lengths, systole lasts r^0.5 times as long, as by Bazett's rule. Diastole has
the rest. A faster heart loses its diastasis first, while early filling and the atrial kick shorten less. Those two
scale by d^0.7, where d is the ratio of the two diastoles, and the diastasis takes what they leave.
"""

from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Doubles

# All are empirical. People differ in both exponents, by about the standard deviation that is given beside each.
SYSTOLE_EXPONENT, SYSTOLE_EXPONENT_SD = 0.5, 0.08
FILLING_EXPONENT, FILLING_EXPONENT_SD = 0.7, 0.2  # at 1, all of diastole would shrink evenly
EARLY_FILLING_SHARE, ATRIAL_SHARE = 0.35, 0.2  # of diastole at rest
MAX_FILLING_SHARE = 0.99  # of diastole, at which the two have merged
MAX_SYSTOLE_SHARE = 0.8  # of the fastest beat


class Moments(NamedTuple):
    """Times after the R wave in the tagging scan.

    Attributes
    ----------
    best_ms
        The likeliest match.
    bounds_ms
        (cause, 2): for each independent source of uncertainty, the match at one standard deviation either way.
    """

    best_ms: float
    bounds_ms: Doubles


def same_moment(
    trigger_ms: float, beat_ms: float, beat_sd_ms: float, *, tagged_beat_ms: float, tagged_systole_ms: float
) -> Moments:
    """The match of `trigger_ms` in a beat of `beat_ms`, which varies by `beat_sd_ms` from one to the next.

    A delay beyond the end of the beat is matched to that end.
    """
    tagged_diastole_ms = tagged_beat_ms - tagged_systole_ms

    def match_ms(length_ms: float, systole_exponent: float, filling_exponent: float) -> float:
        systole_ms = tagged_systole_ms * (length_ms / tagged_beat_ms) ** systole_exponent
        systole_ms = min(systole_ms, MAX_SYSTOLE_SHARE * length_ms)
        ratio = (length_ms - systole_ms) / tagged_diastole_ms
        scale = min(ratio**filling_exponent, MAX_FILLING_SHARE * ratio / (EARLY_FILLING_SHARE + ATRIAL_SHARE))
        now, then = knots_ms(length_ms, systole_ms, scale), knots_ms(tagged_beat_ms, tagged_systole_ms, 1)
        return float(np.interp(trigger_ms, now, then))

    def knots_ms(length_ms: float, systole_ms: float, scale: float) -> list[float]:
        """The R wave, the ends of systole, of early filling and of the diastasis, and the next R wave."""
        early_ms, atrial_ms = (share * scale * tagged_diastole_ms for share in (EARLY_FILLING_SHARE, ATRIAL_SHARE))
        return [0, systole_ms, systole_ms + early_ms, length_ms - atrial_ms, length_ms]

    law = np.array([beat_ms, SYSTOLE_EXPONENT, FILLING_EXPONENT])
    deviations = np.diag([min(beat_sd_ms, beat_ms / 2), SYSTOLE_EXPONENT_SD, FILLING_EXPONENT_SD])
    bounds_ms = [[match_ms(*(law + sign * deviation).tolist()) for sign in (-1, 1)] for deviation in deviations]
    return Moments(match_ms(*law.tolist()), np.array(bounds_ms))
