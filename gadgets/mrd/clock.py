"""What a tick of a scan's time stamps lasts.

MRD gives the stamps no unit. A tick is first presumed from the settings or the vendor. It is then held against whatever
else the scan states in milliseconds, and against the length of a heartbeat.
"""

import contextlib
from collections import defaultdict, deque
from dataclasses import dataclass

import ismrmrd
import numpy as np
from numpy.typing import ArrayLike

from stillheart.gadgets.mrd import readouts, statements
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import (
    FIRST_TI_FIELD,
    INTERVAL_KEY,
    INVERSION,
    INVERSION_FIELD,
    TICK_MS,
    TICK_PARAMETER,
    Tick,
)
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

COMMON_TICKS_MS = (TICK_MS, 1.0, 0.1, 0.001)
SAME_TICK = 0.08  # as a share. Frames that skip whole beats give 2.5 / 2 or 2.5 / 3, which this keeps apart from 1
MIN_READINGS, MAX_FRAMES = 3, 256
RUN_OF_LINES, MAX_LINE_READINGS = 24, 9  # a run is long enough that the stamps' rounding costs under 5%
LONGEST_LINE_MS = 20.0  # a longer TR is that of a whole shot
SHORTEST_FRAME_MS = 10.0
# Ticks of 1 ms that are read as 2.5 ms make a heart of 60 to 107 a minute seem to beat 24 to 43 times. So a tick that
# nothing vouches for is given up at 43 a minute, and that of a known vendor at 33.
SLOWEST_ASSUMED_MS, SLOWEST_KNOWN_MS = 1400.0, 1800.0


@dataclass(frozen=True)
class _Presumption:
    """The tick that the settings or the vendor suggest, before the scan measures it.

    Attributes
    ----------
    ms, why
        The tick and where it comes from or, if it is zero, why there is none.
    slowest_beat_ms
        With longer beats it is not believed.
    firm
        Somebody vouches for it, so another reading makes the tick unknown, and does not replace it.
    skips_beats
        It is so sure that a first pass with too long a beat is rather taken at every second beat.
    """

    ms: float
    why: str
    slowest_beat_ms: float = SLOWEST_KNOWN_MS
    firm: bool = False
    skips_beats: bool = False


def _presumed(header: Header, tick_ms: float | None) -> _Presumption:
    vendor = header.vendor
    if tick_ms:
        return _Presumption(tick_ms, f"the setting {TICK_PARAMETER}", BEAT_RANGE_MS[1], firm=True, skips_beats=True)
    if "siemens" in vendor:
        return _Presumption(TICK_MS, "Siemens's clock", firm=True, skips_beats=True)
    if "stillheart" in vendor:
        return _Presumption(TICK_MS, "the simulator's clock", firm=True)
    if not vendor:
        return _Presumption(TICK_MS, "Gadgetron's convention", SLOWEST_ASSUMED_MS)
    if vendor.split()[0] in ("ge", "gems", "gehc", "general"):
        return _Presumption(0, "GE's converter stamps the second of the conversion, and not the time of the scan")
    return _Presumption(0, "this vendor's is not on record, and nothing else in the scan measures it")


class Clock:
    """The evidence on one scan's tick so far.

    Parameters
    ----------
    header
        That of the scan. A tick that it states is final.
    tick_ms
        The setting, or None.
    first_pass, cine
        The frames of a slice are a beat apart; or they are the phases of one beat.
    """

    def __init__(self, header: Header, tick_ms: float | None, *, first_pass: bool, cine: bool) -> None:
        self._header, self._first_pass, self._cine = header, first_pass, cine
        self._stated_ms = header.user_number(TICK_PARAMETER)
        self._presumed = _presumed(header, tick_ms)
        self._measured: dict[str, float] = {}  # by what measured it
        self._frames: dict[object, deque[tuple[float, ...]]] = defaultdict(lambda: deque(maxlen=MAX_FRAMES))
        self._r_waves: deque[int] = deque(maxlen=MAX_FRAMES)
        self._run: list[int] = []
        self._line_readings: list[float] = []
        self._line_ms = self._nominal_ms = 0.0
        self._lists_inversions = False
        with contextlib.suppress(ScanError):  # a garbled field is no evidence, and no reason to end the scan
            self._nominal_ms = header.user_number(INTERVAL_KEY)
            spacing_ms = header.number("sequenceParameters/echo_spacing", 0)
            self._line_ms = spacing_ms or header.number("sequenceParameters/TR", 0)
            self._lists_inversions = header.lists_inversions

    def see(self, head: ismrmrd.AcquisitionHeader) -> None:
        """Hold a run of evenly spaced lines against the time from line to line that the header states."""
        if len(self._line_readings) >= MAX_LINE_READINGS or head.flags & readouts.NOT_A_LINE:
            return
        self._run.append(head.acquisition_time_stamp)
        if len(self._run) <= RUN_OF_LINES:
            return
        steps, self._run = np.diff(self._run), []
        even = np.ptp(steps) <= max(1, SAME_TICK * steps.mean())
        if even and steps.sum() > 0 and 0 < self._line_ms < LONGEST_LINE_MS:
            self._line_readings.append(self._line_ms / steps.mean())
            self._measure("the time from line to line", self._line_readings)

    def tick(self, image: Image) -> Tick:
        """The tick, by all that has come up to and including this frame."""
        if self._stated_ms > 0:
            return Tick(self._stated_ms)
        beat_ticks, several_trains = self._take(image)
        presumed, readings = self._presumed, set(self._measured.values())
        if readings:
            if len(readings) == 1 and (presumed.ms in readings or not presumed.firm):
                return Tick(readings.pop())
            claims = {presumed.why: presumed.ms} if presumed.firm else {}
            return _unknown(" but ".join(f"{ms:g} ms by {what}" for what, ms in (claims | self._measured).items()))
        if not presumed.ms:
            return _unknown(presumed.why)
        beat_ms = presumed.ms * beat_ticks
        if beat_ms and not self._is_plausible(beat_ms, several_trains):
            return _unknown(f"with {presumed.ms:g} ms, by {presumed.why}, a heartbeat would last {beat_ms:.0f} ms")
        assumed = f"the header names no vendor, so a tick of the time stamps is taken to last {TICK_MS:g} ms"
        return Tick(presumed.ms, "" if presumed.firm or not beat_ticks else assumed)

    def _is_plausible(self, beat_ms: float, several_trains: bool) -> bool:
        """One train may be a TI scout, whose frames come within one beat. A cine need not fill its beat."""
        shortest_ms = 0 if self._cine else BEAT_RANGE_MS[0] if several_trains else SHORTEST_FRAME_MS
        n_beats = 2 if self._first_pass and self._presumed.skips_beats else 1
        return shortest_ms < beat_ms < n_beats * self._presumed.slowest_beat_ms

    def _take(self, image: Image) -> tuple[float, bool]:
        """Add a frame. Returns a beat in ticks, or zero, and whether its series has several inversions."""
        head, ti_ms, nominal_ms = image.head, None, self._nominal_ms
        with contextlib.suppress(ScanError):
            ti_ms = _own_inversion_ms(image, self._header)
            nominal_ms = image.number(INTERVAL_KEY) or nominal_ms
        stamp, delay = head.acquisition_time_stamp, head.physiology_time_stamp[0]
        train = head.user_int[INVERSION_FIELD] if head.user_int[FIRST_TI_FIELD] > 0 else np.nan
        if np.isnan(train) and self._lists_inversions:
            train = 0  # the stamps will part them. Their rests are too few to count among the beats
        frames = self._frames[image.key]
        frames.append((stamp, delay, np.nan if ti_ms is None else ti_ms, train))
        table = np.array(frames, float)
        stamps, delays, times_ms, trains = table[np.argsort(table[:, 0])].T
        steps = np.diff(stamps)

        later = (np.diff(times_ms) > BEAT_RANGE_MS[0]) & (steps > 0)
        self._measure("the inversion times", np.diff(times_ms)[later] / steps[later])
        if self._first_pass and stamp and delay:
            self._r_waves.append(stamp - delay)
        beats = steps if self._first_pass else steps[np.diff(trains) == 0]
        beats = beats[beats > 0]
        if self._first_pass and len(beats):
            # Slices that take turns show the beats that each of them skips.
            between = np.diff(np.sort(self._r_waves))
            between = between[between > np.median(beats) / 5]
            beats = between if len(between) and np.median(between) < np.median(beats) else beats
        if nominal_ms:
            self._measure("the stated heart rate", nominal_ms / beats)
        if self._cine:
            return float(delays.max()), False
        # A missed trigger only ever lengthens a beat, and among the first few beats it may be half of them.
        beat_ticks = float(np.quantile(beats, 0.25, method="lower")) if len(beats) else 0.0
        return beat_ticks, bool(np.ptp(np.nan_to_num(trains)))

    def _measure(self, what: str, readings_ms: ArrayLike) -> None:
        """Readings count only if most agree on a common tick. Any other value comes from a sequence that is unusual."""
        readings = np.asarray(readings_ms)
        for tick_ms in filter(None, (self._presumed.ms, *COMMON_TICKS_MS)):
            n_agreeing = np.sum(np.abs(readings / tick_ms - 1) < SAME_TICK)
            if n_agreeing >= MIN_READINGS and n_agreeing > len(readings) / 2:
                self._measured[what] = tick_ms
                return


def _own_inversion_ms(image: Image, header: Header) -> float | None:
    """The inversion time that a frame states, or that the header lists for its number. No stamp goes into it."""
    if stated_ms := next(filter(None, map(image.number, INVERSION.keys)), None):
        return stated_ms
    listed_ms = statements.in_list([image], header, header.ti_list)
    return float(listed_ms[0]) if listed_ms.size else None


def _unknown(why: str) -> Tick:
    return Tick(0, f"the tick of the time stamps is not known ({why}); give it as the setting {TICK_PARAMETER}")
