"""Sorting the frames of a DICOM series into slices, which may follow the breath or the beat."""

import itertools
from collections.abc import Iterable

import numpy as np
import scipy

from stillheart.gadgets.files.classification import SHORTEST_BEAT_S
from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice
from stillheart.gadgets.files.dicom.timing import in_order, times_s
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

# How far apart two frames may be, in millimetres and in the components of their directions.
SAME_PLACE, SAME_MOVING_SLICE, SAME_TRACKED_SLICE = (0.5, 0.01), (5.0, 0.05), (25.0, 0.3)
SAME_DELAY_MS = 20.0
DRIFT_MS = 80.0  # from one beat to the next; the readout of another slice takes longer
STACK_STEP = 0.75  # of the thickness: the slices of a stack overlap by no more than the rest
OTHER_DELAY_MM2, OUT_OF_REACH_MM2 = 1e4, 1e8  # costs that outweigh any distance within reach


def places_of(frames: Iterable[DicomFrame]) -> list[Slice]:
    """The frames of each place and matrix."""
    found: list[Slice] = []
    for frame in frames:
        if (members := next((each for each in found if within(frame, each[0])), None)) is None:
            found.append(members := [])
        members.append(frame)
    return found


def within(first: DicomFrame, second: DicomFrame, reach: tuple[float, float] = SAME_PLACE) -> bool:
    """Whether two frames have one matrix and lie this close."""
    return bool(
        first.shape == second.shape
        and distance_mm(first, second) < reach[0]
        and np.abs(first.plane.axes - second.plane.axes).max() < reach[1]
    )


def distance_mm(first: DicomFrame, second: DicomFrame) -> float:
    """Between the centres."""
    return float(np.linalg.norm(first.plane.position_mm - second.plane.position_mm))


def delays_differ(first: DicomFrame, second: DicomFrame) -> bool:
    """Whether they were taken at different moments of the beat. A delay that counts up over the series says nothing."""
    delays_ms = first.trigger_ms, second.trigger_ms
    return max(delays_ms) < BEAT_RANGE_MS[1] and abs(delays_ms[0] - delays_ms[1]) >= SAME_DELAY_MS


def followed(places: list[Slice]) -> list[Slice]:
    """The slices of a series that takes one frame of each in a beat.

    Places that are close may be one slice that moved. They are not if they were imaged in the same beat, or at
    different delays. Where a slice does move, the frames of each beat go to the slices of the beats before so that the
    sum of the squared distances is least. That keeps their order when all move together.
    """
    frames = in_order([frame for place in places for frame in place], None)
    time_s = dict(zip(map(id, frames), times_s(frames, None)))
    numbered = len({frame.temporal_position for frame in frames}) > 1
    timed = numbered or len(set(time_s.values())) > 1

    def same_beat(first: DicomFrame, second: DicomFrame) -> bool:
        if numbered:
            return first.temporal_position == second.temporal_position
        return timed and bool(abs(time_s[id(first)] - time_s[id(second)]) < SHORTEST_BEAT_S)

    def apart(first: Slice, second: Slice) -> bool:
        a, b = first[len(first) // 2], second[len(second) // 2]
        if not _in_reach(a, b) or delays_differ(a, b):
            return True
        if len(first) == len(second) == 1:
            return same_beat(a, b) or distance_mm(a, b) >= STACK_STEP * a.plane.thickness_mm
        if not timed:  # then only a place that keeps coming back can be told from a passing one
            return 2 * min(len(first), len(second)) > max(map(len, places))
        return any(itertools.starmap(same_beat, itertools.product(first, second)))

    if all(itertools.starmap(apart, itertools.combinations(places, 2))):
        return places
    beats: list[Slice] = []
    for frame in sorted(frames, key=lambda frame: frame.temporal_position):
        if not beats or not same_beat(beats[-1][0], frame):
            beats.append([])
        beats[-1].append(frame)
    slices: list[Slice] = []
    for beat in beats:
        costs = np.array([[_cost_mm2(frame, each) for each in slices] for frame in beat])
        pairs = zip(*scipy.optimize.linear_sum_assignment(costs))
        taken = {n: m for n, m in pairs if costs[n, m] < OUT_OF_REACH_MM2}
        for n, frame in enumerate(beat):
            if n in taken:
                slices[taken[n]].append(frame)
            else:
                slices.append([frame])
    return slices


def _in_reach(first: DicomFrame, second: DicomFrame) -> bool:
    """A slice that has gone far is known by its trigger delay."""
    same_delay = 0 < first.trigger_ms < BEAT_RANGE_MS[1] and not delays_differ(first, second)
    return within(first, second, SAME_TRACKED_SLICE if same_delay else SAME_MOVING_SLICE)


def _cost_mm2(frame: DicomFrame, members: Slice) -> float:
    """Of giving a frame to a slice, whose delay may drift with the heart rate."""
    last = members[-1]
    if not (_in_reach(frame, last) or _in_reach(frame, members[0])):
        return OUT_OF_REACH_MM2
    if not delays_differ(frame, last):
        return distance_mm(frame, last) ** 2
    drifted = abs(frame.trigger_ms - last.trigger_ms) < DRIFT_MS
    return distance_mm(frame, last) ** 2 + OTHER_DELAY_MM2 if drifted else OUT_OF_REACH_MM2
