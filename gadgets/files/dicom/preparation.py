"""The time that prepares each DICOM frame of a slice, from whichever of its known places varies."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from stillheart.gadgets.files.dicom.frames import DicomFrame, Private, Slice
from stillheart.gadgets.files.dicom.slices import SHORTEST_BEAT_S
from stillheart.gadgets.files.dicom.timing import is_cine, is_even
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, commented_t2_ms
from stillheart.gadgets.mrd.timing import INVERSION, Preparation
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES
from stillheart.models.relaxometry.t2 import MIN_LONGEST_TE_MS

PHILIPS_INVERSION_TIME = Private(0x20051572, "Philips MR Imaging DD 006")
PHILIPS_PREPULSE_DELAY = Private(0x2001101B, "Philips Imaging DD 001")
PHILIPS_PREPULSE_TYPE = 0x2001101C
SIEMENS_INVERSION_TIME = Private(0x00211189, "SIEMENS MR SDI 02")
FEWEST_TIMES = {INVERSION: MIN_INVERSION_TIMES, T2_PREPARATION: 3, SATURATION: 2}
MOST_SATURATED_FRAMES = 29  # a longer series is a first pass, whose frames of proton density state no time
LEAST_RATIO = 2.0  # of the longest time to the shortest. Less is jitter, or late enhancement that follows its null
LONGEST_INVERSION_MS = 12_000.0  # a delay beyond this counts the time of a dynamic series


def _comment(frame: DicomFrame) -> str:
    return str(frame.get("FrameComments", "ImageComments"))


def _commented_ms(frame: DicomFrame) -> float:
    """Siemens's mapping sequences write "TIeff 1100 ms"."""
    found = re.search(r"TIeff[\s=:]*(\d+(\.\d+)?)", _comment(frame), re.IGNORECASE)
    return float(found[1]) if found else 0.0


# Where a frame may state each kind of time, in ms, with zero for none. The earlier place wins a tie.
PLACES: dict[Preparation, tuple[Callable[[DicomFrame], float], ...]] = {
    INVERSION: (
        lambda frame: frame.number("InversionTimes"),
        lambda frame: frame.number("InversionTime"),
        lambda frame: frame.private(PHILIPS_INVERSION_TIME),
        lambda frame: frame.private(SIEMENS_INVERSION_TIME),
        lambda frame: frame.private(PHILIPS_PREPULSE_DELAY),
        _commented_ms,
    ),
    T2_PREPARATION: (lambda frame: commented_t2_ms(_comment(frame)) or 0.0,),
}


def stated_ms(frame: DicomFrame) -> tuple[float, ...]:
    """What each place of each preparation holds. Frames that were prepared alike agree in all."""
    return tuple(place(frame) for places in PLACES.values() for place in places)


def varied(frames: Slice, timing: str | None) -> frozenset[Preparation]:
    """The kinds of time of which the frames of a slice have enough for a map."""
    recovery = SATURATION if _says_saturated(frames[0]) else INVERSION
    counts = {kind: len(set(prepared_ms(frames, kind, timing) or ())) for kind in (recovery, T2_PREPARATION)}
    # A short first pass also saturates, and has one time beside that of its frames of proton density.
    unnamed_pair = counts.get(SATURATION) == 2 and not names_saturation(_names(frames[0]))
    if len(frames) > MOST_SATURATED_FRAMES or unnamed_pair:
        counts.pop(SATURATION, None)
    return frozenset(kind for kind, count in counts.items() if count >= FEWEST_TIMES[kind])


def prepared_ms(frames: Slice, preparation: Preparation, timing: str | None) -> list[float] | None:
    """Each frame's time, from the place with the most different values; None if it varies nowhere.

    A scanner may repeat the protocol's first time in the public tag, and keep each frame's own elsewhere.
    With the `timing` "trigger", the trigger delays are the inversion times. Saturation times have no place of their
    own, and stand where inversion times do.
    """
    if preparation is T2_PREPARATION:
        return _t2_preparations_ms(frames)
    if preparation is SATURATION:
        return _saturations_ms(frames, timing)
    delays_ms = [frame.trigger_ms for frame in frames]
    if preparation is INVERSION and timing == "trigger":
        return delays_ms if len(set(delays_ms)) > 1 else None
    stated = ([place(frame) for frame in frames] for place in PLACES.get(preparation, ()))
    if varying := [times_ms for times_ms in stated if _varies(times_ms)]:
        return max(varying, key=lambda times_ms: len(set(times_ms)))
    return delays_ms if preparation is INVERSION and _delays_are_inversion_times(frames) else None


def _t2_preparations_ms(frames: Slice) -> list[float] | None:
    """From the comments, or else the echo times, unless those are the gradient echoes of a T2* or Dixon scan.

    Such echoes follow one pulse, and so share their time of day. Spin echoes do too, but they decay with T2.
    """
    commented_ms = [time_ms for frame in frames if (time_ms := commented_t2_ms(_comment(frame))) is not None]
    if len(commented_ms) == len(frames) and len(set(commented_ms)) > 1:
        return commented_ms
    echoes_ms = [frame.echo_ms for frame in frames]
    if len(set(echoes_ms)) < FEWEST_TIMES[T2_PREPARATION] or max(echoes_ms) < MIN_LONGEST_TE_MS:
        return None
    spin_echo = bool(
        {"SE", "SPIN", "BOTH"} & set(np.ravel(frames[0].get("ScanningSequence", "EchoPulseSequence") or []))
    )
    one_a_beat = np.diff(sorted(frame.clock_s for frame in frames)).min() >= SHORTEST_BEAT_S
    return echoes_ms if spin_echo or one_a_beat else None


def _saturations_ms(frames: Slice, timing: str | None) -> list[float] | None:
    """A protocol may have one saturation time, and frames without a saturation that state none."""
    stated = ([place(frame) for frame in frames] for place in PLACES[INVERSION])
    return prepared_ms(frames, INVERSION, timing) or next((each for each in stated if len(set(each)) > 1), None)


def _says_saturated(frame: DicomFrame) -> bool:
    """A classic file has no attribute for it, so the names of the sequences count too."""
    marked = frame.get("SaturationRecovery") == "YES" or "SAT" in str(frame.get(PHILIPS_PREPULSE_TYPE))
    return marked or names_saturation(_names(frame))


def _names(frame: DicomFrame) -> str:
    return " ".join(str(frame.get(key)) for key in ("SeriesDescription", "ProtocolName", "SequenceName"))


def names_saturation(name: str) -> bool:
    """Whether a protocol's name is that of a saturation recovery."""
    return bool(re.search("sasha|smart1", name, re.IGNORECASE))


def _varies(times_ms: Sequence[float]) -> bool:
    positive = [time_ms for time_ms in times_ms if time_ms > 0]
    return bool(positive) and max(positive) >= LEAST_RATIO * min(positive)


def _delays_are_inversion_times(frames: Slice) -> bool:
    """Philips's enhanced files all state an inversion time of zero, and a MOLLI has its own as the trigger delays.

    A cine has delays too, and a dynamic series counts its time in them. Theirs come in even steps, as those of several
    inversions do not. So even steps are taken only from a file that says that it inverts.
    """
    first, delays_ms = frames[0], sorted(frame.trigger_ms for frame in frames)
    zeroed = first.get("InversionTime", "InversionTimes") is not None and not any(stated_ms(first))
    if not zeroed or first.get("NominalCardiacTriggerDelayTime") is None or is_cine(frames):
        return False
    if not _varies(delays_ms) or delays_ms[0] <= 0 or delays_ms[-1] > LONGEST_INVERSION_MS:
        return False
    inverts = first.get("InversionRecovery") == "YES" or "INV" in str(first.get(PHILIPS_PREPULSE_TYPE))
    return inverts or not is_even(np.diff(np.unique(delays_ms)))
