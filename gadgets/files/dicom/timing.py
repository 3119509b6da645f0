"""When the frames of a DICOM slice were taken, in each vendor's way of saying it."""

from collections.abc import Iterable

import numpy as np

from stillheart.gadgets.files.dicom.frames import DicomFrame, Private, Slice
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.heartbeat import BEAT_RANGE_MS, is_beat

PHILIPS_DYNAMIC_START_S = Private(0x200510A0, "Philips MR Imaging DD 001")
DAY_S = 24 * 3600


def beat_ms(frame: DicomFrame) -> float:
    """The stated length of a beat, or zero. Scanners also put placeholders there."""
    stated_ms = frame.number("NominalInterval", "CardiacRRIntervalSpecified")
    return stated_ms if is_beat(stated_ms) else 0.0


def times_s(frames: Slice, timing: str | None) -> Doubles:
    """The time of day of each frame, which runs on past midnight. All are equal if it is not known.

    It comes from the clock, unless the series counts its own time: GE's in `TriggerTime`, and Philips's, whose clock
    stands still, in the start of each dynamic.
    """
    clock_s, counted_s = np.array([[frame.clock_s, frame.trigger_ms / 1000] for frame in frames]).T
    if np.count_nonzero(clock_s) < len(frames) - 1 or (not clock_s.all() and not _nears_midnight(clock_s)):
        clock_s[:] = 0  # some frames lack it
    clock_s += DAY_S * (clock_s < clock_s.max() - DAY_S / 2)
    if timing == "trigger" or (timing is None and np.ptp(counted_s) > BEAT_RANGE_MS[1] / 1000):
        return np.asarray(clock_s.min() + counted_s)
    if timing is None and not np.ptp(clock_s):
        return np.asarray(clock_s + [frame.private(PHILIPS_DYNAMIC_START_S) for frame in frames])
    return np.asarray(clock_s)


def _nears_midnight(clock_s: Doubles) -> bool:
    """Then a frame whose clock reads zero was really taken at that time."""
    return bool(clock_s.max() > DAY_S - 60)


def seconds_between(earlier: DicomFrame, later: DicomFrame) -> float:
    """By the clock, also across midnight. Zero if either lacks it."""
    if not (earlier.rough_clock_s and later.rough_clock_s):
        return 0.0
    return (later.rough_clock_s - earlier.rough_clock_s + DAY_S / 2) % DAY_S - DAY_S / 2


def numbering(frame: DicomFrame) -> tuple[float, ...]:
    """What orders frames that have the same time."""
    counters = (frame.number(key) for key in ("SeriesNumber", "AcquisitionNumber", "InstanceNumber"))
    return frame.temporal_position, *counters, frame.index


def in_order(frames: Slice, timing: str | None) -> Slice:
    """By time, and then as the scanner numbered them."""
    keys = [(time_s, numbering(frame)) for time_s, frame in zip(times_s(frames, timing), frames)]
    return [frames[n] for n in sorted(range(len(frames)), key=keys.__getitem__)]


def slices_in_order(slices: Iterable[Slice]) -> list[Slice]:
    """By the `numbering` of their first frames, without the temporal position. This gives slices their numbers."""
    return sorted(slices, key=lambda frames: numbering(frames[0])[1:])
