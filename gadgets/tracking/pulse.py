"""The heart rate, from the time stamps of a scan."""

import statistics
from collections import deque
from collections.abc import Iterator
from typing import Any

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.timing import elapsed_ms
from stillheart.models.core.heartbeat import is_beat

N_BEATS = 5
INTERVAL_KEY = "NominalInterval"  # in ms, as in DICOM


class Pulse:
    """The length of a beat. As a stage it watches the readouts, which a segmented cine spreads over many beats."""

    def __init__(self) -> None:
        self._r_wave: int | None = None
        self._intervals_ms: deque[float] = deque(maxlen=N_BEATS)

    def see(self, head: Any) -> None:
        """Note the R wave before an image or readout."""
        if not (head.acquisition_time_stamp and head.physiology_time_stamp[0]):
            return
        r_wave = head.acquisition_time_stamp - head.physiology_time_stamp[0]
        if self._r_wave is not None and is_beat(ms := elapsed_ms(r_wave, self._r_wave)):
            self._intervals_ms.append(ms)
        self._r_wave = r_wave

    def beat_ms(self, image: Image) -> float | None:
        """The median of the last beats, so that a missed trigger does not count; else what the image states."""
        return statistics.median_low(self._intervals_ms) if self._intervals_ms else image.number(INTERVAL_KEY) or None

    def push(self, item: object) -> Iterator[object]:
        """Pass an item on."""
        if isinstance(item, Readout) and not item.head.flags & (readouts.NOISE | readouts.CALIBRATION):
            self.see(item.head)
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()
