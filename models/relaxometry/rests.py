"""How long the magnetisation had to recover before each inversion."""

import numpy as np

from stillheart.models.core.arrays import Doubles

SAME_INVERSION_MS = 150.0
READOUT_LENIENCE = 2.0  # a readout disturbs the magnetisation too, but less than an inversion
SHMOLLI_BEATS = np.array([0, 6, 8, 1, 2, 3, 4])  # of the frames of 5(1)1(1)1, sorted by inversion time


def rests_ms(ti_ms: Doubles, time_s: Doubles | None) -> Doubles:
    """For each frame, the time from the inversion before its own to its own; infinite if unknown or the first.

    Times that do not fit the inversion times are not believed. ShMOLLI is then still known by its pattern.
    """
    for times_ms in (None if time_s is None else 1000 * time_s, _shmolli_times_ms(ti_ms)):
        if times_ms is not None and (found := _from_times(ti_ms, times_ms)) is not None:
            return found
    return np.full(len(ti_ms), np.inf)


def _from_times(ti_ms: Doubles, times_ms: Doubles) -> Doubles | None:
    order = np.argsort(times_ms)
    times_ms, inverted_ms = times_ms[order], (times_ms - ti_ms)[order]
    fresh = np.append(True, np.abs(np.diff(inverted_ms)) > SAME_INVERSION_MS)
    follows = (inverted_ms[1:] > times_ms[:-1])[fresh[1:]]
    if fresh.all() or not follows.all() or not np.diff(times_ms).all():
        return None
    undisturbed_ms = (inverted_ms - np.append(-np.inf, times_ms[:-1]))[fresh]
    rests = np.minimum(np.diff(inverted_ms[fresh], prepend=-np.inf), READOUT_LENIENCE * undisturbed_ms)
    return np.asarray(rests[np.cumsum(fresh) - 1][np.argsort(order)])


def _shmolli_times_ms(ti_ms: Doubles) -> Doubles | None:
    ordered = np.sort(ti_ms)
    if len(ordered) != len(SHMOLLI_BEATS):
        return None
    first_inversion = ordered[[0, 3, 4, 5, 6]]
    beat_ms = np.diff(first_inversion).mean()
    if ordered[2] - ordered[0] > beat_ms / 2 or np.abs(np.diff(first_inversion) - beat_ms).max() > beat_ms / 3:
        return None
    times_ms = ordered[0] + SHMOLLI_BEATS * beat_ms
    times_ms[3:] = ordered[3:]
    return np.asarray(times_ms[np.argsort(np.argsort(ti_ms))])
