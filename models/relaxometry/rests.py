"""Which frames share an inversion, and how long the magnetisation had to recover before each."""

import enum
import itertools

import numpy as np

from stillheart.models.core.arrays import Doubles, Mask
from stillheart.models.core.heartbeat import BEAT_RANGE_MS, is_beat
from stillheart.models.relaxometry.steps import Timing

SAME_INVERSION_MS = 150.0  # half the shortest beat: inversions that seem closer than this are one
FIRST_FRAMES_APART_MS = 200.0  # the schemes in use step their first inversion times by 80 to 160 ms
MAX_BEATS_APART = 3.5  # two triggers may be missed in a row; frames further apart have inversions of their own
SHMOLLI_BEATS = np.array([0, 6, 8, 1, 2, 3, 4])  # of the frames of 5(1)1(1)1, sorted by inversion time
# A frame without inversion is filed under a token time, such as 30000 ms. No train of readouts is this long, or
# has a gap of two of the longest beats.
UNINVERTED_TI_MS, UNINVERTED_GAP_MS = 10_000.0, 2 * BEAT_RANGE_MS[1]


class Rests(enum.Enum):
    """What a fit did about the rests between inversions."""

    TIMED = "timed"
    """It carried the magnetisation over them, by the frames' times."""
    SHMOLLI = "shmolli"
    """It did so by the fixed scheme of ShMOLLI, which the inversion times gave away."""
    UNKNOWN = "unknown"
    """Nothing: the frames have no times, or none that fit their inversion times."""
    IGNORED = "ignored"
    """Nothing: it was told not to, or no inversion follows a train of readouts."""


def believable(ti_ms: Doubles, time_s: Doubles) -> bool:
    """Whether a scanner can have taken frames at these times: each inversion comes after the last one's readouts."""
    time_ms, inverted_ms, fresh = _in_time_order(ti_ms, time_s)
    follows = inverted_ms[1:] >= time_ms[:-1]
    return bool(np.diff(time_ms).all() and follows[fresh[1:]].all())


def stamped_ti_ms(ti_ms: Doubles, time_s: Doubles) -> Doubles:
    """The inversion times if each inversion's first frame has its stated one, and the others follow by their times.

    A scanner may state the times of an even pulse, which a missed trigger or fibrillation makes wrong.
    """
    stamped_ms, order = ti_ms.copy(), np.argsort(time_s, kind="stable")
    for earlier, frame in itertools.pairwise(order):
        stated_step_ms, step_ms = ti_ms[frame] - ti_ms[earlier], 1000 * (time_s[frame] - time_s[earlier])
        if is_beat(stated_step_ms) and BEAT_RANGE_MS[0] <= step_ms <= MAX_BEATS_APART * stated_step_ms:
            stamped_ms[frame] = stamped_ms[earlier] + step_ms
    return stamped_ms


def _in_time_order(ti_ms: Doubles, time_s: Doubles) -> tuple[Doubles, Doubles, Mask]:
    """For each frame in turn: its time, that of its inversion, and whether that is a new one."""
    order = np.argsort(time_s)
    time_ms = 1000 * time_s[order]
    inverted_ms = time_ms - ti_ms[order]
    # A token inversion time would reach back past the frames before it.
    earliest_ms = np.where(uninverted(ti_ms)[order], np.append(-np.inf, time_ms[:-1]), -np.inf)
    fresh = np.append(True, np.abs(np.diff(inverted_ms)) > SAME_INVERSION_MS)
    return time_ms, np.maximum(inverted_ms, earliest_ms), fresh


def uninverted(ti_ms: Doubles) -> Mask:
    """(frame,): the frames whose inversion time is only a token for a frame without inversion."""
    longest_ms = ti_ms.max()
    gap_ms = longest_ms - ti_ms[ti_ms < longest_ms].max()
    return np.asarray((ti_ms == longest_ms) & (longest_ms >= UNINVERTED_TI_MS) & (gap_ms > UNINVERTED_GAP_MS))


def timing_of(ti_ms: Doubles, time_s: Doubles) -> Timing:
    """The inversions and rests of frames whose times are `believable`.

    The Look-Locker curve runs through the samples, so it spreads the loss from each readout over the beat that follows.
    The last readout therefore drives the magnetisation for one more beat, and the rest begins there.
    """
    time_ms, inverted_ms, fresh = _in_time_order(ti_ms, time_s)
    beats_ms = np.diff(time_ms)[~fresh[1:]]
    beat_ms = np.median(beats_ms) if len(beats_ms) else 0.0
    starts_ms = inverted_ms[fresh]
    ends_ms = np.minimum(time_ms[:-1][fresh[1:]] + beat_ms, starts_ms[1:])
    return Timing(
        ti_ms.astype(np.float32),
        (np.cumsum(fresh) - 1)[np.argsort(np.argsort(time_s))],
        np.append(0, ends_ms - starts_ms[:-1]).astype(np.float32),
        np.append(0, starts_ms[1:] - ends_ms).astype(np.float32),
    )


def shmolli_times_s(ti_ms: Doubles) -> Doubles | None:
    """The frames' times if their inversion times have the pattern of ShMOLLI, whose rests are always one beat."""
    ordered = np.sort(ti_ms)
    if len(ordered) != len(SHMOLLI_BEATS):
        return None
    first_inversion = ordered[[0, 3, 4, 5, 6]]
    beat_ms = np.diff(first_inversion).mean()
    if ordered[2] - ordered[0] > beat_ms / 2 or np.abs(np.diff(first_inversion) - beat_ms).max() > beat_ms / 3:
        return None
    times_ms = ordered[0] + SHMOLLI_BEATS * beat_ms
    times_ms[3:] = ordered[3:]
    return np.asarray(times_ms[np.argsort(np.argsort(ti_ms))] / 1000) if is_beat(beat_ms) else None


def trains_of(ti_ms: Doubles) -> list[list[int]]:
    """The frames of each inversion in turn, from the inversion times alone.

    The first frames of all inversions lie close together. Frames that are still in the order of the scan then show
    their trains. Otherwise the shortest first time is taken to have come first, as in the usual schemes, and each later
    frame joins the train that ends a beat before it; an uneven pulse can misplace it. Times that show no beats, as in a
    TI scout, give one train.
    """
    order = np.argsort(ti_ms, kind="stable").tolist()
    n_inversions = 1 + int(np.argmax(np.diff(ti_ms[order]) > FIRST_FRAMES_APART_MS))
    beat_ms = ti_ms[order[n_inversions]] - ti_ms[order[0]]
    if not is_beat(beat_ms):
        return [order]
    starts = np.flatnonzero(np.diff(ti_ms, prepend=np.inf) < 0)
    if set(starts.tolist()) == set(order[:n_inversions]):
        return [train.tolist() for train in np.split(np.arange(len(ti_ms)), starts[1:])]
    trains = [[frame] for frame in order[:n_inversions]]
    for frame in order[n_inversions:]:
        misses_ms = [abs(ti_ms[train[-1]] + beat_ms - ti_ms[frame]) for train in trains]
        trains[int(np.argmin(misses_ms))].append(frame)
    return trains
