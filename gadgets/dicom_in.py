"""A DICOM export as a scan: which series to take, and how its frames are timed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.arrays import Picture, scan_of
from stillheart.gadgets.dicom_frames import DicomFrame, read_frames
from stillheart.gadgets.dicom_study import header_fields
from stillheart.gadgets.errors import ScanError, printable
from stillheart.gadgets.records import Scan
from stillheart.models.arrays import Doubles
from stillheart.models.t1 import MIN_INVERSION_TIMES

COUNTERS = {"molli": "set", "tracking": "phase"}
PREFERENCE = ("magnitude", "copy", "corrected")
# How far apart two frames may be, in millimetres and in the components of their directions.
SAME_PLACE, SAME_MOVING_SLICE, SAME_TRACKED_SLICE = (0.5, 0.01), (5.0, 0.05), (25.0, 0.3)
SAME_DELAY_MS = 20.0
LONGEST_BEAT_MS = 2500.0
PLAUSIBLE_BEAT_MS = 280.0
TOGETHER_S = 10.0
MIN_FRAMES = {"molli": MIN_INVERSION_TIMES, "perfusion": 2, "tracking": 2}

Slice = list[DicomFrame]


def read_dicom(source: Path, pipeline: str, series: str | None, timing: str | None) -> Scan:
    """The series that suit a `pipeline`, or those whose numbers `series` lists. `timing` names the clock to use."""
    frames = read_frames(source)
    if not frames:
        raise ScanError(f"{source} holds no DICOM MR images, and is not an MRD, NIfTI or .npz file")
    by_series: dict[str, list[DicomFrame]] = defaultdict(list)
    for frame in frames:
        if frame.kind in PREFERENCE:
            by_series[str(frame.get("SeriesInstanceUID"))].append(frame)
    if not by_series:
        raise ScanError(f"{source} holds only phase images and maps; the magnitude images are needed")
    candidates = [_slices(members, moving=pipeline == "perfusion") for members in by_series.values()]
    candidates.sort(key=lambda slices: slices[0][0].number("SeriesNumber"))
    chosen = _choose(candidates, pipeline, series, timing)
    slices = [each for members in chosen for each in members]
    phases = _slices(frame for frame in frames if frame.kind == "phase")
    pictures = [_pictures(each, phases, pipeline, timing) for each in slices]
    promise = len({max(map(len, members)) for members in chosen}) == 1
    return scan_of(pictures, COUNTERS.get(pipeline, "repetition"), header_fields(slices[0][0].dataset), promise=promise)


def _slices(frames: Iterable[DicomFrame], *, moving: bool = False) -> list[Slice]:
    """The frames of each place and matrix, in the order in which the scanner numbered them."""
    found: list[Slice] = []
    for frame in sorted(frames, key=lambda frame: (frame.number("InstanceNumber"), frame.index)):
        if (members := next((each for each in found if _same_slice(frame, each[0], moving=moving)), None)) is None:
            found.append(members := [])
        members.append(frame)
    return found


def _same_slice(first: DicomFrame, second: DicomFrame, *, moving: bool = False) -> bool:
    """A `moving` slice follows the breath or the beat. It is then known by its trigger delay, if it has gone far."""
    reach_mm, turn = SAME_PLACE
    if moving:
        delay_ms = first.trigger_ms
        same_delay = 0 < delay_ms < LONGEST_BEAT_MS and abs(delay_ms - second.trigger_ms) < SAME_DELAY_MS
        reach_mm, turn = SAME_TRACKED_SLICE if same_delay else SAME_MOVING_SLICE
    return bool(
        first.shape == second.shape
        and np.linalg.norm(first.plane.position_mm - second.plane.position_mm) < reach_mm
        and np.abs(first.plane.axes - second.plane.axes).max() < turn
    )


def _joined(candidates: list[list[Slice]]) -> list[list[Slice]]:
    """Some exports make a series of each inversion time. Those of one name are put together again."""
    whole = []
    split: dict[object, list[DicomFrame]] = defaultdict(list)
    for each in candidates:
        if max(map(len, each)) == 1 and (first := each[0][0]).inversion_ms:
            split[first.get("StudyInstanceUID"), first.get("SeriesDescription")] += [frame for (frame,) in each]
        else:
            whole.append(each)
    joined = [_slices(frames) for frames in split.values()]
    if any(len({frame.inversion_ms for frame in frames}) < len(frames) for each in joined for frames in each):
        raise ScanError(f"Several series repeat an inversion time, so pick with --series: {_listed(candidates)}")
    return whole + joined


def _choose(candidates: list[list[Slice]], pipeline: str, wanted: str | None, timing: str | None) -> list[list[Slice]]:
    """Series are taken together if they are different slices of one scan."""
    chosen = candidates
    if wanted is not None:
        names = {name.strip() for name in wanted.split(",")}
        chosen = [each for each in candidates if names & _names(each)]
        if missing := names.difference(*map(_names, chosen)):
            raise ScanError(
                f"There is no magnitude series {', '.join(sorted(missing))}; there are: {_listed(candidates)}"
            )
    if pipeline == "molli" and not any(_suits(max(each, key=len), pipeline, timing) for each in chosen):
        chosen = _joined(chosen)
    if wanted is None:
        chosen = [each for each in chosen if max(map(len, each)) >= MIN_FRAMES.get(pipeline, 1)]
        chosen = [each for each in chosen if _suits(max(each, key=len), pipeline, timing)] or chosen
        best = min((each[0][0].kind for each in chosen), key=PREFERENCE.index, default=None)
        chosen = [each for each in chosen if each[0][0].kind == best]
    if not chosen:
        raise ScanError(f"No series has the frames that {pipeline} needs; there are: {_listed(candidates)}")

    firsts = [each[0][0] for each in chosen]
    places = [members[0] for each in chosen for members in each]
    cause = ""
    if len({(frame.get("PatientID"), frame.get("StudyInstanceUID")) for frame in firsts}) > 1:
        cause = "are of different patients or studies, so give one study's folder or"
    elif any(_same_slice(*pair) for pair in itertools.combinations(places, 2)):
        cause = "show the same slice, so"
    elif pipeline == "perfusion" and np.ptp([frame.clock_s for frame in firsts]) > TOGETHER_S:
        cause = "are different first passes, so"
    elif pipeline == "tracking" and len(places) > 2 and len(chosen) > 1:
        cause = "are more than two cines, so"
    if cause:
        raise ScanError(f"Several series {cause} pick with --series: {_listed(chosen)}")
    return chosen


def _names(slices: list[Slice]) -> set[str]:
    return {str(slices[0][0].get(key)) for key in ("SeriesNumber", "SeriesInstanceUID")}


def _listed(candidates: list[list[Slice]]) -> str:
    """Each series by its number or, where two share one, by its UID."""
    firsts = [each[0][0] for each in candidates]
    key = "SeriesNumber" if len({frame.get("SeriesNumber") for frame in firsts}) == len(firsts) else "SeriesInstanceUID"
    described = (
        f"{first.get(key)} ({printable(str(first.get('SeriesDescription') or ''))}, {sum(map(len, each))} images)"
        for first, each in zip(firsts, candidates)
    )
    return "; ".join(described) or "none"


def _suits(frames: Slice, pipeline: str, timing: str | None) -> bool:
    inverted = _inversion_times_ms(frames, timing) is not None
    triggers_ms = [frame.trigger_ms for frame in frames]
    cine = (
        len(set(triggers_ms)) == len(frames)
        and PLAUSIBLE_BEAT_MS < max(triggers_ms) - min(triggers_ms) < LONGEST_BEAT_MS
    )
    return {"molli": inverted, "tracking": cine and not inverted, "perfusion": not (cine or inverted)}.get(
        pipeline, True
    )


def _inversion_times_ms(frames: Slice, timing: str | None) -> list[float] | None:
    """Philips's enhanced files state an inversion time of zero, and give the real one as the trigger delay."""
    stated, delays = [frame.inversion_ms for frame in frames], [frame.trigger_ms for frame in frames]
    if timing != "trigger" and len(set(stated)) >= MIN_INVERSION_TIMES:
        return stated
    enhanced = frames[0].get("InversionTime", "InversionTimes") is not None and frames[0].get(
        "NominalCardiacTriggerDelayTime"
    )
    return delays if (timing == "trigger" or (enhanced and not any(stated))) and len(set(delays)) > 1 else None


def _times_s(frames: Slice, timing: str | None) -> Doubles:
    """From `AcquisitionTime` or, where it counts up over the series as GE's does, from `TriggerTime`."""
    clock_s, counted_s = np.array([[frame.clock_s, frame.trigger_ms / 1000] for frame in frames]).T
    if timing == "trigger" or (timing is None and np.ptp(counted_s) > LONGEST_BEAT_MS / 1000):
        return np.asarray(clock_s.min() + counted_s)
    after_midnight = clock_s < clock_s.max() - 12 * 3600
    return np.asarray(clock_s + 24 * 3600 * after_midnight)


def _pictures(frames: Slice, phases: list[Slice], pipeline: str, timing: str | None) -> list[Picture]:
    ti_ms = _inversion_times_ms(frames, timing) if pipeline == "molli" else None
    if pipeline == "molli" and ti_ms is None:
        hint = "; if their trigger delays are the inversion times, add --timing trigger"
        raise ScanError(
            f"Series {frames[0].get('SeriesNumber')} has a slice without {MIN_INVERSION_TIMES} inversion times"
            + hint * (len({frame.trigger_ms for frame in frames}) > 1)
        )
    if ti_ms and len({frame.number("EchoTime", "EffectiveEchoTime") for frame in frames}) > 1:
        raise ScanError(f"Series {frames[0].get('SeriesNumber')} has several echo times, which one T1 fit cannot take")
    times_s = _times_s(frames, "acquisition" if ti_ms else timing)
    in_beat = not ti_ms and max(frame.trigger_ms for frame in frames) < LONGEST_BEAT_MS
    pictures = [
        Picture(
            pixels,
            frame.plane,
            ti_ms[n] if ti_ms else None,
            times_s[n],
            frame.trigger_ms * in_beat,
            beat_ms
            if (beat_ms := frame.number("NominalInterval", "CardiacRRIntervalSpecified")) > PLAUSIBLE_BEAT_MS
            else 0,
        )
        for n, (frame, pixels) in enumerate(zip(frames, _with_phase(frames, phases if ti_ms else [])))
    ]
    return sorted(pictures, key=lambda picture: picture.trigger_ms if pipeline == "tracking" else picture.time_s)


def _with_phase(frames: Slice, phases: list[Slice]) -> list[NDArray[Any]]:
    """Complex frames if each has one phase image of the same place and moment; else magnitudes."""

    def moment(frame: DicomFrame) -> tuple[object, ...]:
        return frame.get("StudyInstanceUID"), frame.clock_s, frame.inversion_ms, frame.trigger_ms

    there = [phase for each in phases if _same_slice(each[0], frames[0]) for phase in each]
    matches = [[phase for phase in there if moment(phase) == moment(frame)] for frame in frames]
    if any(len(found) != 1 for found in matches):
        return [frame.pixels() for frame in frames]
    return [
        (frame.pixels() * np.exp(1j * phase.radians())).astype(np.complex64) for frame, (phase,) in zip(frames, matches)
    ]
