"""The saturation and the readout of a first pass, as far as its DICOM files state them."""

import math
import statistics
from typing import NamedTuple

from stillheart.gadgets.files.dicom.frames import DicomFrame, Private, Slice
from stillheart.gadgets.files.dicom.siemens import Protocol, image_number
from stillheart.gadgets.files.dicom.table import inversion_times_ms, pulse_of, tags_of
from stillheart.gadgets.files.first_pass import Parameters, possible, public_parameters
from stillheart.gadgets.maps.saturation import ARTERIAL
from stillheart.gadgets.mrd.preparations import SATURATION
from stillheart.gadgets.recon.identity import ARTERIAL_PIXEL_SHARE

SIEMENS_DURATION_MS = Private(0x0019100B, "SIEMENS MR HEADER")
# The values of Siemens's protocol.
CARTESIAN, LINEAR, CENTRIC, INTEGRATED_REFERENCE = 1, 1, 2, 2
SAMPLED_SHARES = {1: 4 / 8, 2: 5 / 8, 4: 6 / 8, 8: 7 / 8, 16: 1.0}
LONGEST_LINE_MS = 10.0  # of a single shot; a longer one means that the duration is that of something else
SHOT_END_MS = 25.0  # empirical: how much the rest of a shot may outlast its last line
SAME_SHARE = 0.03  # durations are whole ticks, so those of two slices differ a little


class _Lines(NamedTuple):
    """How many lines a shot acquires before the centre of k-space, and in all. Zero if that is not known."""

    before: float
    total: float


def first_pass_parameters(slices: list[Slice]) -> Parameters:
    """What the slices of each role agree on.

    What the arterial frames do not state is taken from the others, so they give all of their readout or nothing.
    """
    most_arterial_pixels = ARTERIAL_PIXEL_SHARE * max(math.prod(frames[0].shape) for frames in slices)
    myocardial = [frames for frames in slices if math.prod(frames[0].shape) > most_arterial_pixels]
    arterial = [frames for frames in slices if math.prod(frames[0].shape) <= most_arterial_pixels]
    found, of_input = _shared(myocardial), _shared(arterial)
    if found.keys() - of_input.keys() <= {"pd_flip_deg", "pd_spoiled"}:
        found |= {ARTERIAL + name: value for name, value in of_input.items()}
    return found


def _shared(slices: list[Slice]) -> Parameters:
    each = [_of_slice(frames) for frames in slices]
    shared = {
        name: value
        for name, value in (each[0] if each else {}).items()
        if all(math.isclose(value, other.get(name, math.nan), rel_tol=SAME_SHARE) for other in each)
    }
    return possible(shared)


def _of_slice(frames: Slice) -> Parameters:
    """Frames of proton density come first, so the last one speaks for the others."""
    first, last = frames[0], frames[-1]
    if pulse_of(last) is not SATURATION:
        return {}
    found = public_parameters(
        tags_of(last),
        ti_ms=next(filter(None, inversion_times_ms(last)), Protocol(last).number("alTI") / 1000),
        flip_deg=last.number("FlipAngle"),
        te_ms=min(frame.echo_ms for frame in frames),
        tr_ms=last.number("RepetitionTime"),
    )
    if "balanced" not in found:  # a flow must not rest on a guess between the two
        return found
    if 0 < first.number("FlipAngle") < last.number("FlipAngle") and tags_of(first).balanced is False:
        found |= {"pd_flip_deg": first.number("FlipAngle"), "pd_spoiled": 1.0}
    return found | _siemens_readout(frames, found)


def _siemens_readout(frames: Slice, known: Parameters) -> Parameters:
    """The time between the pulses, and their number up to the centre of k-space."""
    last, protocol = frames[-1], Protocol(frames[-1])
    if protocol.number("sFastImaging.lEPIFactor") > 1 or protocol.number("sKSpace.ucTrajectory") > CARTESIAN:
        return {}
    lines = _lines(last, protocol)
    tr_ms = protocol.number("sFastImaging.lEchoSpacing") / 1000
    if not tr_ms and lines.total:
        durations_ms = list(filter(None, map(_duration_ms, frames)))  # each is a whole number of ticks
        tr_ms = statistics.fmean(durations_ms or [0]) / lines.total
    if not known.get("te_ms", 0) < tr_ms < LONGEST_LINE_MS:
        return {}
    order = protocol.number("sKSpace.unReordering")
    # Without the protocol, the order shows in how much of the shot is left after its centre.
    left_ms = last.number("RepetitionTime") - known.get("saturation_ms", math.nan)
    ends_as_linear = abs(left_ms - (lines.total - lines.before) * tr_ms) < SHOT_END_MS
    if lines.before and (order == LINEAR or (not order and ends_as_linear)):
        return {"tr_ms": tr_ms, "n_pulses": round(lines.before)}
    if order == CENTRIC and not known["balanced"]:  # a balanced one starts with pulses whose number is not stated
        return {"tr_ms": tr_ms, "n_pulses": 1}
    return {"tr_ms": tr_ms}


def _duration_ms(frame: DicomFrame) -> float:
    return image_number(frame, "SliceMeasurementDuration") or frame.private(SIEMENS_DURATION_MS)


def _lines(frame: DicomFrame, protocol: Protocol) -> _Lines:
    """Partial Fourier leaves out the first lines, and parallel imaging all but every Rth outside its reference."""
    centre, n_measured = image_number(frame, "EchoLinePosition"), image_number(frame, "MeasuredFourierLines")
    n_grid = protocol.number("sKSpace.lPhaseEncodingLines")
    share = SAMPLED_SHARES.get(round(protocol.number("sKSpace.ucPhasePartialFourier")))
    acceleration = protocol.number("sPat.lAccelFactPE")
    if n_grid and share:
        before = min(centre or math.inf, n_grid * (share - 0.5))
        total = before + n_grid / 2
    elif centre and n_measured > centre and (acceleration or n_measured >= 2 * centre):
        before, total = centre, n_measured
    else:
        return _Lines(0, 0)
    acceleration = acceleration or 1
    integrated = protocol.number("sPat.ucRefScanMode") == INTEGRATED_REFERENCE
    n_added = protocol.number("sPat.lRefLinesPE") * (1 - 1 / acceleration) if integrated else 0
    return _Lines(before / acceleration + n_added / 2, total / acceleration + n_added)
