"""What the DICOM frames of a slice state, in each vendor's places."""

import re

import numpy as np

from stillheart.gadgets.files.classification import is_cine, is_even
from stillheart.gadgets.files.dicom.frames import DicomFrame, Private, Slice
from stillheart.gadgets.files.dicom.timing import times_s
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, span_a_curve
from stillheart.gadgets.mrd.statements import commented_t2_ms
from stillheart.gadgets.mrd.table import FrameTable
from stillheart.gadgets.mrd.timing import INVERSION, Preparation

PRIVATE_INVERSION_TIMES = (
    Private(0x20051572, "Philips MR Imaging DD 006"),
    Private(0x00211189, "SIEMENS MR SDI 02"),
    Private(0x2001101B, "Philips Imaging DD 001"),  # the delay of the prepulse
)
PHILIPS_PREPULSE_TYPE = 0x2001101C
NAMES = ("SeriesDescription", "ProtocolName", "SequenceName")


def describe_frames(frames: Slice, timing: str | None = None) -> FrameTable:
    """The table of one slice. With the `timing` "trigger", its trigger delays are its inversion times."""
    first = frames[0]
    sequence = set(np.ravel(first.get("ScanningSequence", "EchoPulseSequence") or []))
    table = FrameTable(
        len(frames),
        stated_ms={
            INVERSION: list(np.array([_inversion_times_ms(frame) for frame in frames]).T),
            T2_PREPARATION: [np.array([commented_t2_ms(_comment(frame)) for frame in frames], float)],
        },
        echo_ms=np.array([frame.echo_ms for frame in frames]),
        trigger_ms=np.array([frame.trigger_ms for frame in frames]),
        time_s=times_s(frames, None),
        names=tuple(str(first.get(key) or "") for key in NAMES),
        pulse=_pulse(first),
        delays_invert=timing == "trigger",
        tagged=True,
        contrast_agent=str(first.get("ContrastBolusAgent") or "").upper() not in ("", "NO", "NONE"),
        gradient_echo=sequence.isdisjoint({"SE", "SPIN", "BOTH"}),
        diffusion="DIFFUSION" in str(first.get("FrameType", "ImageType")) or frames[-1].number("DiffusionBValue") > 0,
        volume=first.get("MRAcquisitionType") == "3D",
    )
    if _delays_are_inversion_times(first, table):
        return table._replace(implied_ms={INVERSION: [table.trigger_ms], SATURATION: [table.trigger_ms]})
    return table


def stated_ms(frame: DicomFrame) -> tuple[float, ...]:
    """What each place of a preparation time holds, with zero for none. Frames that were prepared alike agree in all."""
    return *_inversion_times_ms(frame), commented_t2_ms(_comment(frame)) or 0.0


def _inversion_times_ms(frame: DicomFrame) -> tuple[float, ...]:
    """Siemens's mapping sequences write "TIeff 1100 ms" as a comment."""
    commented = re.search(r"TIeff[\s=:]*(\d+(\.\d+)?)", _comment(frame), re.IGNORECASE)
    return (
        frame.number("InversionTimes"),
        frame.number("InversionTime"),
        *map(frame.private, PRIVATE_INVERSION_TIMES),
        float(commented[1]) if commented else 0.0,
    )


def _comment(frame: DicomFrame) -> str:
    return str(frame.get("FrameComments", "ImageComments"))


def _pulse(frame: DicomFrame) -> Preparation | None:
    prepulse = str(frame.get(PHILIPS_PREPULSE_TYPE))
    if frame.get("SaturationRecovery") == "YES" or "SAT" in prepulse:
        return SATURATION
    return INVERSION if frame.get("InversionRecovery") == "YES" or "INV" in prepulse else None


def _delays_are_inversion_times(first: DicomFrame, table: FrameTable) -> bool:
    """Philips's enhanced files all state an inversion time of zero, and a MOLLI has its own as the trigger delays.

    A cine has delays too, and a dynamic series counts its time in them. Theirs come in even steps, as those of several
    inversions do not. So even steps are taken only from a file that says that it inverts.
    """
    zeroed = first.get("InversionTime", "InversionTimes") is not None and not any(stated_ms(first))
    if not zeroed or first.get("NominalCardiacTriggerDelayTime") is None or is_cine(table):
        return False
    if table.trigger_ms.min() <= 0 or not span_a_curve(INVERSION, table.trigger_ms):
        return False
    return table.pulse is INVERSION or not is_even(np.diff(np.unique(table.trigger_ms)))
