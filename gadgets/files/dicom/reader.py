"""A DICOM export as a scan."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.arrays import Picture, scan_of
from stillheart.gadgets.files.dicom.frames import DicomFrame, read_frames
from stillheart.gadgets.files.dicom.provenance import provenance
from stillheart.gadgets.files.dicom.series import PREFERENCE, choose, same_slice, slices_of
from stillheart.gadgets.files.dicom.study import header_fields
from stillheart.gadgets.files.dicom.timing import Slice, beat_ms, inversion_times_ms, times_s
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Scan
from stillheart.models.core.heartbeat import BEAT_RANGE_MS


def read_dicom(source: Path, chain: Chain[Any], series: str | None, timing: str | None) -> Scan:
    """The series that suit a `chain`, or those whose numbers `series` lists. `timing` names the clock to use."""
    frames = read_frames(source)
    if not frames:
        raise ScanError(f"{source} holds no DICOM MR images, and is not an MRD, NIfTI or .npz file")
    by_series: dict[str, list[DicomFrame]] = defaultdict(list)
    for frame in frames:
        if frame.kind in PREFERENCE:
            by_series[str(frame.get("SeriesInstanceUID"))].append(frame)
    if not by_series:
        raise ScanError(f"{source} holds only phase images and maps; the magnitude images are needed")
    candidates = [slices_of(members, moving=chain.frames.first_pass) for members in by_series.values()]
    candidates.sort(key=lambda slices: slices[0][0].number("SeriesNumber"))
    chosen = choose(candidates, chain, series, timing)
    slices = [each for members in chosen for each in members]
    phases = slices_of(frame for frame in frames if frame.kind == "phase")
    pictures = [_pictures(each, phases, chain.frames, timing) for each in slices]
    equally_long = len({max(map(len, members)) for members in chosen}) == 1
    return scan_of(pictures, chain.frames.counter, header_fields(slices[0][0].dataset), equally_long=equally_long)


def _pictures(frames: Slice, phases: list[Slice], layout: Frames, timing: str | None) -> list[Picture]:
    ti_ms = inversion_times_ms(frames, timing) if layout.preparation else None
    if layout.preparation and ti_ms is None:
        hint = "; if their trigger delays are the inversion times, add --timing trigger"
        raise ScanError(
            f"Series {frames[0].get('SeriesNumber')} has a slice without {layout.fewest} inversion times"
            + hint * (len({frame.trigger_ms for frame in frames}) > 1)
        )
    if ti_ms and len({frame.number("EchoTime", "EffectiveEchoTime") for frame in frames}) > 1:
        raise ScanError(f"Series {frames[0].get('SeriesNumber')} has several echo times, which one T1 fit cannot take")
    seconds = times_s(frames, "acquisition" if ti_ms else timing)
    in_beat = not ti_ms and max(frame.trigger_ms for frame in frames) < BEAT_RANGE_MS[1]
    pictures = [
        Picture(
            pixels,
            frame.plane,
            ti_ms[n] if ti_ms else None,
            seconds[n],
            frame.trigger_ms * in_beat,
            beat_ms(frame),
            provenance(frame),
        )
        for n, (frame, pixels) in enumerate(zip(frames, _with_phase(frames, phases if ti_ms else [])))
    ]
    return sorted(pictures, key=lambda picture: picture.trigger_ms if layout.counter == "phase" else picture.time_s)


def _with_phase(frames: Slice, phases: list[Slice]) -> list[NDArray[Any]]:
    """Complex frames if each has one phase image of the same place and moment; else magnitudes."""

    def moment(frame: DicomFrame) -> tuple[object, ...]:
        return frame.get("StudyInstanceUID"), frame.clock_s, frame.inversion_ms, frame.trigger_ms

    there = [phase for each in phases if same_slice(each[0], frames[0]) for phase in each]
    matches = [[phase for phase in there if moment(phase) == moment(frame)] for frame in frames]
    if any(len(found) != 1 for found in matches):
        return [frame.pixels() for frame in frames]
    return [
        (frame.pixels() * np.exp(1j * phase.radians())).astype(np.complex64) for frame, (phase,) in zip(frames, matches)
    ]
