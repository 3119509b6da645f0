"""The length of a beat, and whether the beats are even enough to foretell the next."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# All are empirical.
N_BEATS = 8  # that are looked back on
TOLERANCE = 0.16  # of a beat. Sinus arrhythmia mostly stays inside it, and half the beats of fibrillation do not
FOLLOWING = 0.25  # the weight of each even beat in the running RR interval, so that it follows a rising rate
MAX_MISSED_TRIGGERS = 2  # in a row
MAX_IRREGULARITIES = 1


class Rhythm(NamedTuple):
    """What the last beats were like.

    Attributes
    ----------
    beat_ms, sd_ms
        The mean length of the even beats, and their standard deviation.
    regular
        They have at most one irregularity, such as an ectopic beat with its pause. Missed triggers do not count.
    """

    beat_ms: float
    sd_ms: float
    regular: bool


def rhythm_of(intervals_ms: Sequence[float], longest_ms: float = math.inf) -> Rhythm:
    """The rhythm of the last eight of some intervals between triggers, which are positive and in order of time.

    Each interval is tried as the RR interval. That which needs the fewest irregularities and missed triggers to explain
    the others is taken. In a tie it is one that finds the rhythm regular, and then the oldest. An interval beyond
    `longest_ms` is tried only if all are, since it more likely spans missed triggers.
    """
    recent_ms = list(intervals_ms)[-N_BEATS:]
    candidates_ms = [ms for ms in recent_ms if ms <= longest_ms] or recent_ms
    readings = [_read(recent_ms, rr_ms) for rr_ms in candidates_ms]
    best = min(readings, key=lambda each: (each.n_irregular + each.n_missed, each.n_irregular > MAX_IRREGULARITIES))
    even_ms = best.even_ms or recent_ms
    beat_ms = statistics.fmean(even_ms)
    sd_ms = statistics.fmean((each - beat_ms) ** 2 for each in even_ms) ** 0.5
    return Rhythm(beat_ms, sd_ms, best.n_irregular <= MAX_IRREGULARITIES)


class _Reading(NamedTuple):
    even_ms: list[float]
    n_irregular: int
    n_missed: int


def _read(intervals_ms: list[float], rr_ms: float) -> _Reading:
    """The intervals as beats of about `rr_ms`, which follows the rate."""
    even_ms: list[float] = []
    n_irregular, n_missed, premature = 0, 0, 0.0
    for interval_ms in intervals_ms:
        share = interval_ms / rr_ms
        n_beats = min(max(round(share), 1), 1 + MAX_MISSED_TRIGGERS)
        if premature and premature + share >= 1 - TOLERANCE:  # the pause that belongs to an ectopic beat
            premature = 0.0
        elif abs(share - n_beats) <= TOLERANCE * n_beats**0.5:
            even_ms.append(interval_ms / n_beats)
            n_missed += n_beats - 1
            rr_ms += FOLLOWING * (even_ms[-1] - rr_ms)
        else:
            n_irregular += 1
            premature = share if share < 1 else 0.0
    return _Reading(even_ms, n_irregular, n_missed)
