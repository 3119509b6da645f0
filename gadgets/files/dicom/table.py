"""What the DICOM frames of a slice state, in each vendor's places."""

import re

import numpy as np

from stillheart.gadgets.files.classification import is_cine, is_even
from stillheart.gadgets.files.dicom.frames import DicomFrame, Private, Slice
from stillheart.gadgets.files.dicom.siemens import Protocol
from stillheart.gadgets.files.dicom.timing import times_s
from stillheart.gadgets.files.sequence_tags import SequenceTags
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, span_a_curve
from stillheart.gadgets.mrd.statements import commented_t2_ms
from stillheart.gadgets.mrd.table import UNSTATED, FrameTable
from stillheart.gadgets.mrd.timing import INVERSION, Preparation
from stillheart.models.core.arrays import Doubles

PRIVATE_INVERSION_TIMES = (
    Private(0x20051572, "Philips MR Imaging DD 006"),
    Private(0x00211189, "SIEMENS MR SDI 02"),
)
PHILIPS_PREPULSE_DELAY = Private(0x2001101B, "Philips Imaging DD 001")
PHILIPS_PREPULSE_TYPE = Private(0x2001101C, "Philips Imaging DD 001")
PHILIPS_TECHNIQUE = Private(0x20011020, "Philips Imaging DD 001")
# The values with which Siemens's protocol turns each on, in its selective and non-selective forms.
SIEMENS_SATURATIONS, SIEMENS_INVERSIONS = (2, 4, 8), (1, 2)
NAMES = ("SeriesDescription", "ProtocolName", "SequenceName")


def describe_frames(frames: Slice, timing: str | None = None) -> FrameTable:
    """The table of one slice. With the `timing` "trigger", its trigger delays are its inversion times."""
    first = frames[0]
    table = FrameTable(
        len(frames),
        stated_ms={
            INVERSION: list(np.array([inversion_times_ms(frame) for frame in frames]).T),
            T2_PREPARATION: [np.array([commented_t2_ms(_comment(frame)) for frame in frames], float)],
        },
        echo_ms=np.array([frame.echo_ms for frame in frames]),
        trigger_ms=np.array([frame.trigger_ms for frame in frames]),
        time_s=times_s(frames, None),
        names=tuple(str(first.get(key) or "") for key in NAMES),
        pulse=pulse_of(frames[-1]) or pulse_of(first),  # the first may show proton density, and the last be a reference
        delays_invert=timing == "trigger",
        tagged=True,
        contrast_agent=str(first.get("ContrastBolusAgent") or "").upper() not in ("", "NO", "NONE"),
        gradient_echo=tags_of(first).gradient_echo is not False,
        diffusion="DIFFUSION" in str(first.get("FrameType", "ImageType")) or frames[-1].number("DiffusionBValue") > 0,
        volume=first.get("MRAcquisitionType") == "3D",
    )
    if _delays_are_inversion_times(first, table):
        return table._replace(implied_ms={INVERSION: [table.trigger_ms], SATURATION: [table.trigger_ms]})
    if table.pulse is None:
        return table._replace(implied_ms={T2_PREPARATION: [_listed_t2_ms(frames)]})
    return table


def stated_ms(frame: DicomFrame) -> tuple[float, ...]:
    """What each place of a preparation time holds, with zero for none. Frames that were prepared alike agree in all."""
    return *inversion_times_ms(frame), commented_t2_ms(_comment(frame)) or 0.0


def inversion_times_ms(frame: DicomFrame) -> tuple[float, ...]:
    """What each place of an inversion or saturation time holds. Siemens's maps have "TIeff 1100 ms" as a comment."""
    has_prepulse = frame.private_text(PHILIPS_PREPULSE_TYPE) != "NO"
    commented = re.search(r"TIeff[\s=:]*(\d+(\.\d+)?)", _comment(frame), re.IGNORECASE)
    return (
        frame.number("InversionTimes"),
        frame.number("InversionTime"),
        *map(frame.private, PRIVATE_INVERSION_TIMES),
        frame.private(PHILIPS_PREPULSE_DELAY) * has_prepulse,
        float(commented[1]) if commented else 0.0,
    )


def _comment(frame: DicomFrame) -> str:
    return str(frame.get("FrameComments", "ImageComments"))


def tags_of(frame: DicomFrame) -> SequenceTags:
    """What a frame says of its sequence."""
    return SequenceTags(frame.get, frame.private_text(PHILIPS_TECHNIQUE) or Protocol(frame).sequence_name)


def pulse_of(frame: DicomFrame) -> Preparation | None:
    """The preparation that a frame states, in the standard's places or in its vendor's."""
    prepulse, protocol = frame.private_text(PHILIPS_PREPULSE_TYPE), Protocol(frame)
    if "SAT" in prepulse or protocol.number("sPrepPulses.ucSatRecovery") in SIEMENS_SATURATIONS:
        return SATURATION
    inverts = "INV" in prepulse or protocol.number("sPrepPulses.ucInversion") in SIEMENS_INVERSIONS
    return tags_of(frame).pulse or (INVERSION if inverts else None)


def _listed_t2_ms(frames: Slice) -> Doubles:
    """The T2 preparation times in Siemens's protocol, which some versions list without the unprepared first frame.

    Every protocol lists one, whether it prepares or not. The times go by the frames' order, so none may be missing.
    """
    listed_ms = Protocol(frames[0]).numbers("sPrepPulses.adT2PrepDuration")
    if len(set(listed_ms)) < 2:
        return UNSTATED
    if all(listed_ms) and len(listed_ms) == len(frames) - 1:
        return np.array([0.0, *listed_ms])
    steps = np.diff([frame.number("InstanceNumber") for frame in frames])
    return np.array(listed_ms) if len(listed_ms) == len(frames) and len(set(steps)) == 1 else UNSTATED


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
