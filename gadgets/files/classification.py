"""What kind of scan a slice is, by what its frames state and, where that is not enough, by what they show."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.chain import Traits
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, is_spread, span_a_curve, times_ms
from stillheart.gadgets.mrd.table import FrameTable
from stillheart.gadgets.mrd.timing import INVERSION, Preparation
from stillheart.models.core.arrays import Doubles, Mask
from stillheart.models.core.heartbeat import BEAT_RANGE_MS
from stillheart.models.enhancement.contrast import MIN_SHARE, enhances, is_steady, keeps_brightness, second_contrast
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES

FEWEST_TIMES = {INVERSION: MIN_INVERSION_TIMES, T2_PREPARATION: 3, SATURATION: 2}
MOST_SATURATED_FRAMES = 29  # a longer series is a first pass, whose frames of proton density state no time
SHORTEST_NULL_MS = 150.0  # empirical; a first pass states its saturation time in the same tag, and that is shorter
LONGEST_NULL_MS = 700.0  # as the dark blood of late enhancement needs; a localiser that inverts waits longer
FIRST_PASS_FRAMES = 15  # a bolus takes longer to pass; beside a series of this length, a shorter one is something else
MOST_SHOTS = 32  # of late enhancement; a first pass has more beats
SHORTEST_BEAT_S = BEAT_RANGE_MS[0] / 1000
EVEN_STEPS = 1.5  # the longest step over the shortest
SHORTEST_PHASE_MS = 4.0  # delays that differ by less are one delay, with jitter
FEWEST_PHASES = 8
_SATURATION_RECOVERY = re.compile("sasha|smart1", re.IGNORECASE)
_FIRST_PASS = re.compile(r"perf|first.?pass", re.IGNORECASE)
_LATE = re.compile("(?<![a-z])(lge|mde|late|delayed|psir|ir_tfe)(?![a-z])", re.IGNORECASE)
_LOOK_LOCKER = re.compile("look.?locker|(?<![a-z])(ti.?scout|cine.?ir|ll)(?![a-z])", re.IGNORECASE)
_LOCALISER_OR_MAP = re.compile("locali[sz]|survey|scout|map|molli", re.IGNORECASE)
LOOK_LOCKER = "a Look-Locker scan or TI scout, whose frames follow one inversion through the phases of the heartbeat"
TO_CHOOSE = "choose with `stillheart run {}`, and --series if it is DICOM"

Pixels = Callable[[], NDArray[Any] | None]


class _Kind(NamedTuple):
    """The attributes of `Traits` that are left once a slice's times and phases are known."""

    late_enhancement: bool = False
    other_kind: str = ""
    warning: str = ""


def classify(table: FrameTable, pixels: Pixels) -> Traits:
    """The traits of one slice.

    `pixels` gives its frames (frame, row, column), or None if they cannot be had, as from raw data. It is called only
    if the table leaves the answer open.
    """
    varied, cine = varied_times(table), is_cine(table)
    if table.volume:
        kind = _Kind(other_kind="a 3D acquisition")
    elif cine and (table.pulse is INVERSION or INVERSION in varied or _is_named(table, _LOOK_LOCKER)):
        kind = _Kind(other_kind=LOOK_LOCKER)
    elif varied or cine:
        kind = _Kind()
    elif table.n_frames == 1:
        kind = _Kind(late_enhancement=_is_one_late_image(table))
    else:
        kind = _of_one_preparation(table, pixels)
    return Traits(varied, cine, table.n_frames, *kind)


def _of_one_preparation(table: FrameTable, pixels: Pixels) -> _Kind:
    """Tell late enhancement from a first pass. What has neither's marks is left for a first pass."""
    other_kind = _other_kind(table)
    if table.pulse is SATURATION:
        too_few = f"it saturates, but has only {table.n_frames} frames a slice; {TO_CHOOSE.format('perfusion')}"
        return _Kind(other_kind=other_kind, warning=too_few if table.n_frames < FIRST_PASS_FRAMES else "")
    if _is_inverted(table):
        return _of_one_inversion_time(table, pixels())._replace(other_kind=other_kind)
    if other_kind or table.tagged or table.phase.size or not (n_contrasts := _n_contrasts(table, pixels())):
        return _Kind(other_kind=other_kind)
    # Plain arrays may have lost an inversion time or the phases of a beat. Their pace or references tell which.
    steps_s = np.diff(np.sort(table.time_s))
    late = bool(np.median(steps_s) >= SHORTEST_BEAT_S) if steps_s.any() else n_contrasts == 2
    return _Kind(late, "" if late else "its frames keep their contrast and state no inversion, as a cine's do")


def _of_one_inversion_time(table: FrameTable, frames: NDArray[Any] | None) -> _Kind:
    """A first pass may state its saturation time in that place, and a few first passes do invert."""
    n_contrasts = _n_contrasts(table, frames)
    if table.pulse is INVERSION:
        return _Kind(True) if n_contrasts else _of_changing_contrast(table, frames)
    has_references = n_contrasts == 2 or np.mean(~_unmarked(table)) >= MIN_SHARE
    if not n_contrasts or has_references or table.n_frames < FIRST_PASS_FRAMES:
        return _Kind(n_contrasts > 0)
    if _is_named(table, _LATE):
        return _Kind(True)
    if _is_named(table, _FIRST_PASS):
        return _Kind()
    guess = "it does not state whether it inverts or saturates; as no bolus was seen, it was taken for late enhancement"
    return _Kind(True, warning=f"{guess}; {TO_CHOOSE.format('perfusion')}")


def _of_changing_contrast(table: FrameTable, frames: NDArray[Any] | None) -> _Kind:
    """The tags say that each frame had the same inversion, and the pixels disagree."""
    disagreement = "it states an inversion without a time for each frame, but its contrast changes"
    if table.n_frames < FIRST_PASS_FRAMES:
        return _Kind(warning=f"{disagreement}; for a T1 map, {INVERSION.remedy}; or {TO_CHOOSE.format('average')}")
    if frames is None or enhances(np.nan_to_num(frames, posinf=0, neginf=0)):
        return _Kind(warning=f"{disagreement}, so it was taken for a first pass; {TO_CHOOSE.format('average')}")
    return _Kind(True, warning=f"{disagreement}; it was taken for late enhancement; {TO_CHOOSE.format('perfusion')}")


def _is_one_late_image(table: FrameTable) -> bool:
    """A breath-hold gives one image of each slice. Spin echoes invert too, to darken blood or fat."""
    if not (table.tagged and table.gradient_echo) or table.pulse is SATURATION or _is_named(table, _LOCALISER_OR_MAP):
        return False
    if not table.states(INVERSION):
        return _inverts_untimed(table)
    return bool(SHORTEST_NULL_MS <= np.max(table.stated_ms[INVERSION]) <= LONGEST_NULL_MS)


def _inverts_untimed(table: FrameTable) -> bool:
    """An anonymiser may have taken the inversion time with the vendor's tags, and left only the scan's name."""
    says_so = table.pulse is INVERSION or _is_named(table, _LATE)
    return says_so and table.gradient_echo and table.n_frames <= MOST_SHOTS


def _is_named(table: FrameTable, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, table.names))


def varied_times(table: FrameTable) -> frozenset[Preparation]:
    """The kinds of time of which the frames have enough for a map."""
    named = _is_named(table, _SATURATION_RECOVERY)
    saturates = named or table.pulse is SATURATION or table.states(SATURATION)
    counts = {kind: _n_times(kind, table) for kind in (SATURATION if saturates else INVERSION, T2_PREPARATION)}
    # A short first pass also saturates, and has one inversion time beside that of its frames of proton density.
    borrowed = table.states(INVERSION) and not table.states(SATURATION)
    if table.n_frames > MOST_SATURATED_FRAMES or (counts.get(SATURATION) == 2 and borrowed and not named):
        counts.pop(SATURATION, None)
    return frozenset(kind for kind, count in counts.items() if count >= FEWEST_TIMES[kind])


def is_prepared(table: FrameTable) -> bool:
    """Whether the frames are prepared differently, as those of a map or of a part of one are."""
    return any(_n_times(kind, table) for kind in (INVERSION, T2_PREPARATION))


def is_cine(table: FrameTable) -> bool:
    """Whether the frames are the phases of one heartbeat, by their numbers or their trigger delays."""
    return len(set(table.phase)) > 1 or _are_phases(table.trigger_ms, table.time_s)


def is_even(steps: Doubles) -> bool:
    """Whether steps are alike."""
    return bool(steps.max() <= EVEN_STEPS * steps.min())


def _n_times(kind: Preparation, table: FrameTable) -> int:
    """How many different times of this kind the frames have, if those span a curve."""
    each_ms = times_ms(kind, table)
    if each_ms is None or not span_a_curve(kind, each_ms):
        return 0
    return len(set(each_ms[np.isfinite(each_ms)]))


def _are_phases(trigger_ms: Doubles, time_s: Doubles) -> bool:
    """Each phase has a delay of its own, soon after the last.

    Frames of different beats, whose delay jitters, have uneven steps and a clock that runs on. Even steps may go on
    for several beats, as those of a Look-Locker scan do.
    """
    steps_ms = np.diff(np.sort(trigger_ms))
    if not steps_ms.size or steps_ms.min() <= SHORTEST_PHASE_MS or steps_ms.max() >= BEAT_RANGE_MS[0]:
        return False
    one_beat = 1000 * np.ptp(time_s) < BEAT_RANGE_MS[1]
    return bool(is_even(steps_ms) or (one_beat and np.ptp(trigger_ms) < BEAT_RANGE_MS[1]))


def _other_kind(table: FrameTable) -> str:
    """What a scan is that might otherwise pass for a first pass, or an empty string."""
    if table.diffusion:
        return "a diffusion scan"
    if len(set(table.echo_ms)) == table.n_frames:
        return "the echoes of one shot, as a T2* or Dixon scan has"
    delays_ms, firsts = np.unique(table.trigger_ms, return_index=True)
    if len(delays_ms) >= FEWEST_PHASES and _are_phases(delays_ms, table.time_s[firsts]):
        return "several images for each phase of a heartbeat, as a flow scan has"
    moments_s = np.unique(table.time_s)
    if len(moments_s) >= FEWEST_PHASES and np.diff(moments_s).mean() < SHORTEST_BEAT_S / 2:
        return "several frames a beat, as a real-time cine has"
    return ""


def _is_inverted(table: FrameTable) -> bool:
    """Whether the scan states one inversion time, and not the saturation time of a first pass in its place."""
    if not table.states(INVERSION):
        return _inverts_untimed(table) or table.protocol_ti_ms >= SHORTEST_NULL_MS
    stated_ms = np.concatenate(table.stated_ms[INVERSION])
    few_shots = table.pulse is INVERSION and table.n_frames <= MOST_SHOTS
    long_enough = stated_ms[stated_ms > 0].min() >= SHORTEST_NULL_MS or few_shots
    return long_enough and not is_spread(stated_ms)


def _n_contrasts(table: FrameTable, frames: NDArray[Any] | None) -> int:
    """1 if the frames repeat one shot, 2 if unmarked references repeat too, and 0 if they are no repeats.

    A first pass may state what shots do, and a faint bolus does not show. So only the scanner's own tags, or
    references, vouch for a series that is long or whose brightness changes.
    """
    shots = _unmarked(table)
    if shots.sum() < max(2, MIN_SHARE * table.n_frames):
        return 0
    short = bool(shots.sum() <= MOST_SHOTS)
    if frames is None:
        return int(short or table.tagged)
    frames = np.nan_to_num(frames[shots], posinf=0, neginf=0)
    second = second_contrast(frames)
    if _are_repeats(frames[second]) and _are_repeats(frames[~second]):
        return 2
    return int(_are_repeats(frames) and (table.tagged or (short and keeps_brightness(frames))))


def _are_repeats(frames: NDArray[Any]) -> bool:
    return len(frames) > 1 and is_steady(frames) and not enhances(frames)


def _unmarked(table: FrameTable) -> Mask:
    """(frame,): those that neither their number nor their lack of an inversion time marks as references."""
    if table.contrast.any():
        return np.asarray(table.contrast == 0)
    if table.states(INVERSION):
        return np.asarray(np.any(np.array(table.stated_ms[INVERSION]) > 0, axis=0))
    return np.ones(table.n_frames, bool)
