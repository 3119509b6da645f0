"""The heart rate, from the time stamps of a scan."""

import statistics
from collections import deque
from collections.abc import Iterator
from typing import Any

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.timing import INTERVAL_KEY, Tick, elapsed_ms
from stillheart.models.core.heartbeat import is_beat
from stillheart.models.tracking.rhythm import N_BEATS as N_INTERVALS

N_BEATS = 5
MAX_INTERVALS = 64  # that are kept, of which some may be no beats
JITTER_TICKS = 20  # within which two stamps mark the same R wave


class Pulse:
    """The length of a beat. As a stage it watches the readouts, which a segmented cine spreads over many beats.

    Where Gadgetron has reconstructed them, their headers come with the image.
    """

    def __init__(self) -> None:
        self._r_wave: int | None = None
        self._intervals: deque[tuple[int, int]] = deque(maxlen=MAX_INTERVALS)  # as stamps, the later first

    def see(self, head: Any) -> None:
        """Note the R wave before an image or readout."""
        if not (head.acquisition_time_stamp and head.physiology_time_stamp[0]):
            return
        r_wave = head.acquisition_time_stamp - head.physiology_time_stamp[0]
        if self._r_wave is not None and abs(r_wave - self._r_wave) > JITTER_TICKS:
            self._intervals.append((r_wave, self._r_wave))
        self._r_wave = r_wave

    def intervals_ms(self, tick_ms: float) -> list[float]:
        """The last times from one trigger to the next, whether or not they can be beats."""
        return [each for stamps in list(self._intervals)[-N_INTERVALS:] if (each := elapsed_ms(*stamps, tick_ms)) > 0]

    def beat_ms(self, image: Image) -> float | None:
        """The median of the last beats, so that a missed trigger does not count; else what the image states."""
        tick_ms = Tick.of(image).ms
        beats_ms = list(filter(is_beat, (elapsed_ms(*stamps, tick_ms) for stamps in self._intervals)))[-N_BEATS:]
        return statistics.median_low(beats_ms) if beats_ms else image.number(INTERVAL_KEY) or None

    def push(self, item: object) -> Iterator[object]:
        """Pass an item on."""
        if isinstance(item, Readout) and not item.head.flags & (readouts.NOISE | readouts.CALIBRATION):
            self.see(item.head)
        elif isinstance(item, Image):
            for head in sorted(item.readout_heads or (), key=lambda head: head.acquisition_time_stamp):
                self.see(head)
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()
