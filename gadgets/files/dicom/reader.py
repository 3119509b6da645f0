"""A DICOM export as a scan."""

from collections import Counter
from pathlib import Path
from typing import Any

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.arrays import Choice, Picture, scan_of
from stillheart.gadgets.files.dicom.choice import choose
from stillheart.gadgets.files.dicom.components import joined_pixels
from stillheart.gadgets.files.dicom.folder import Export
from stillheart.gadgets.files.dicom.frames import Slice
from stillheart.gadgets.files.dicom.gaps import missing_counts
from stillheart.gadgets.files.dicom.provenance import provenance
from stillheart.gadgets.files.dicom.readout import first_pass_parameters
from stillheart.gadgets.files.dicom.scans import KINDS, name_of
from stillheart.gadgets.files.dicom.study import header_fields
from stillheart.gadgets.files.dicom.table import describe_frames
from stillheart.gadgets.files.dicom.timing import beat_ms, in_order, numbering, times_s
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.preparations import span_a_curve, times_ms
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.series import MISSING_FILES_KEY
from stillheart.models.core.heartbeat import BEAT_RANGE_MS


def read_dicom(source: Path, export: Export, chain: Chain[Any], choice: Choice) -> Scan:
    """The scan that suits a `chain`, or the series that the `choice` names, among those read from `source`."""
    if not export.frames:
        raise ScanError(f"{source} holds no DICOM MR images, and is not an MRD, NIfTI or .npz file")
    if not any(frame.kind in KINDS for frame in export.frames):
        raise ScanError(
            f"{source} holds only maps, or phase or imaginary images; the magnitude or real ones are needed"
        )
    return scan_from(choose(export.frames, chain, choice), export, chain.frames, choice)


def scan_from(slices: list[Slice], export: Export, layout: Frames, choice: Choice) -> Scan:
    """Slices of an export, such as those of a `DicomScan`, as the MRD images that a chain takes."""
    missing = missing_counts(slices, export, needs_first=layout.preparation is not None or layout.counter == "phase")
    pictures = [_pictures(frames, export, layout, choice, count) for frames, count in zip(slices, missing)]
    longest: Counter[tuple[str, str]] = Counter()  # the frames of each series' longest slice
    for frames, own in zip(slices, pictures):
        series = frames[0].series
        longest[series] = max(longest[series], sum(not picture.echo for picture in own))
    return scan_of(
        pictures,
        layout.counter,
        header_fields(slices[0][0].dataset, name_of(slices)),
        preparation=layout.preparation or INVERSION,
        equally_long=len(set(longest.values())) == 1,
        parameters=first_pass_parameters(slices) if layout.first_pass else {},
    )


def _pictures(frames: Slice, export: Export, layout: Frames, choice: Choice, n_missing: int) -> list[Picture]:
    timing = "acquisition" if layout.preparation else choice.timing
    frames = in_order(frames, timing)
    each_ms = _prepared_ms(frames, layout, choice)
    seconds = times_s(frames, timing)
    in_beat = not each_ms and max(frame.trigger_ms for frame in frames) < BEAT_RANGE_MS[1]
    uses_phase = bool(layout.preparation or (layout.pooled and not layout.any_series))
    pixels, n_unpaired = joined_pixels(frames, export.frames, uses_phase=uses_phase)
    n_missing = max(n_missing, n_unpaired)
    lacks = {MISSING_FILES_KEY: str(n_missing)} if n_missing else {}
    echoes_ms = _echoes_ms(frames) if layout.first_pass else []
    pictures = [
        Picture(
            pixels[n],
            frame.plane,
            each_ms[n] if each_ms else None,
            seconds[n],
            frame.trigger_ms if in_beat else 0.0,
            beat_ms(frame),
            provenance(frame) | lacks,
            echoes_ms.index(frame.echo_ms) if echoes_ms else 0,
        )
        for n, frame in enumerate(frames)
    ]

    def rank(n: int) -> tuple[object, ...]:
        """Where nothing else orders them, frames go by what they state of themselves, and never by their files."""
        frame, own_ms = frames[n], each_ms[n] if each_ms and not choice.prepared_ms else 0
        order = seconds[n], numbering(frame), own_ms, frame.echo_ms
        return (frame.trigger_ms, *order) if layout.counter == "phase" else order

    ranks = [rank(n) for n in range(len(frames))]
    if len(set(ranks)) < len(ranks):
        raise ScanError(
            f"The order of the frames of series {frames[0].series[0]} is not known: some share their acquisition time, "
            "TemporalPositionIdentifier and InstanceNumber, or lack them. Export it again with these kept"
        )
    return [pictures[n] for n in sorted(range(len(frames)), key=ranks.__getitem__)]


def _echoes_ms(frames: Slice) -> list[float]:
    """The echo times, if each frame has several. A few frames with a time of their own are no further echo."""
    counts = Counter(frame.echo_ms for frame in frames)
    return sorted(counts) if 2 * min(counts.values()) > max(counts.values()) > 1 else []


def _prepared_ms(frames: Slice, layout: Frames, choice: Choice) -> list[float] | None:
    preparation, number = layout.preparation, frames[0].series[0]
    if preparation is None:
        return None
    if preparation is INVERSION and len({frame.echo_ms for frame in frames}) > 1:
        raise ScanError(f"Series {number} has several echo times, which one T1 fit cannot take")
    if given_ms := choice.given_ms(preparation, len(frames)):
        return given_ms
    each_ms = times_ms(preparation, describe_frames(frames, choice.timing))
    if each_ms is None or not span_a_curve(preparation, each_ms):
        remedy = preparation.remedy
        if preparation is INVERSION and len({frame.trigger_ms for frame in frames}) > 1:
            remedy = f"if their trigger delays are the inversion times, add --timing trigger; or {remedy}"
        raise ScanError(f"Series {number} has a slice without {layout.fewest} {preparation.name}s; {remedy}")
    return [float(own_ms) for own_ms in each_ms]
