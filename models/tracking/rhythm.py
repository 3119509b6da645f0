"""The length of a beat, and whether the beats are even enough to foretell the next."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

# All are empirical.
N_BEATS = 8  # that are looked back on
TOLERANCE = 0.15  # of a beat. Sinus arrhythmia stays inside it, and half the beats of fibrillation do not
MAX_MISSED_TRIGGERS = 2  # in a row
MAX_UPSETS = 1


class Rhythm(NamedTuple):
    """What the last beats were like.

    Attributes
    ----------
    beat_ms, sd_ms
        The mean length of the even beats, and their standard deviation.
    regular
        At most one thing upset them, such as an ectopic beat with its pause. Missed triggers are no upset.
    """

    beat_ms: float
    sd_ms: float
    regular: bool


def rhythm_of(intervals_ms: Sequence[float]) -> Rhythm:
    """The rhythm of the last eight of some intervals between triggers, which are positive and in order of time.

    The usual beat is the interval that most others resemble, and the oldest such where there is a tie.
    """
    recent_ms = list(intervals_ms)[-N_BEATS:]
    alike = ([other for other in recent_ms if abs(other / one - 1) <= TOLERANCE] for one in recent_ms)
    most_alike_ms = max(alike, key=len)
    usual_ms = statistics.median(most_alike_ms)
    even_ms: list[float] = []
    n_upsets, premature = 0, 0.0
    for interval_ms in recent_ms:
        share = interval_ms / usual_ms
        n_beats = min(max(round(share), 1), 1 + MAX_MISSED_TRIGGERS)
        if premature and premature + share >= 1 - TOLERANCE:  # the pause that belongs to an ectopic beat
            premature = 0.0
        elif abs(share - n_beats) <= TOLERANCE * n_beats**0.5:
            even_ms.append(interval_ms / n_beats)
        else:
            n_upsets, premature = n_upsets + 1, share * (share < 1)
    even_ms = even_ms or [usual_ms]
    beat_ms = statistics.fmean(even_ms)
    sd_ms = statistics.fmean((each - beat_ms) ** 2 for each in even_ms) ** 0.5
    return Rhythm(beat_ms, sd_ms, n_upsets <= MAX_UPSETS)
