"""When the frames of a DICOM slice were taken, in each vendor's way of saying it."""

import numpy as np

from stillheart.gadgets.chain import Traits
from stillheart.gadgets.files.dicom.frames import DicomFrame
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.heartbeat import BEAT_RANGE_MS, is_beat
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES

Slice = list[DicomFrame]


def traits(frames: Slice, timing: str | None) -> Traits:
    """What the timing of a slice says about the kind of scan that it is."""
    triggers_ms = {frame.trigger_ms for frame in frames}
    return Traits(
        inverted=inversion_times_ms(frames, timing) is not None,
        cine=len(triggers_ms) == len(frames) and is_beat(max(triggers_ms) - min(triggers_ms)),
    )


def beat_ms(frame: DicomFrame) -> float:
    """The stated length of a beat, or zero. Scanners also put placeholders there."""
    stated_ms = frame.number("NominalInterval", "CardiacRRIntervalSpecified")
    return stated_ms if is_beat(stated_ms) else 0.0


def inversion_times_ms(frames: Slice, timing: str | None) -> list[float] | None:
    """Philips's enhanced files state an inversion time of zero, and give the real one as the trigger delay."""
    stated, delays, first = [frame.inversion_ms for frame in frames], [frame.trigger_ms for frame in frames], frames[0]
    if timing != "trigger" and len(set(stated)) >= MIN_INVERSION_TIMES:
        return stated
    zeroed = first.get("InversionTime", "InversionTimes") is not None and not any(stated)
    by_delay = timing == "trigger" or (zeroed and first.get("NominalCardiacTriggerDelayTime") is not None)
    return delays if by_delay and len(set(delays)) > 1 else None


def times_s(frames: Slice, timing: str | None) -> Doubles:
    """From `AcquisitionTime` or, where it counts up over the series as GE's does, from `TriggerTime`."""
    clock_s, counted_s = np.array([[frame.clock_s, frame.trigger_ms / 1000] for frame in frames]).T
    if timing == "trigger" or (timing is None and np.ptp(counted_s) > BEAT_RANGE_MS[1] / 1000):
        return np.asarray(clock_s.min() + counted_s)
    after_midnight = clock_s < clock_s.max() - 12 * 3600
    return np.asarray(clock_s + 24 * 3600 * after_midnight)
