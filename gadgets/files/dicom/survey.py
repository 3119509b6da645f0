"""Every scan of a DICOM export, and every series that is none."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stillheart.gadgets.chain import Chain
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.dicom.folder import Export
from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice, by_series
from stillheart.gadgets.files.dicom.reader import scan_from
from stillheart.gadgets.files.dicom.scans import KINDS, PAUSE_S, TOGETHER_S, DicomScan, scans_in
from stillheart.gadgets.files.dicom.slices import SAME_MOVING_SLICE, within
from stillheart.gadgets.files.dicom.table import stated_ms
from stillheart.gadgets.files.dicom.timing import seconds_between, slices_in_order
from stillheart.gadgets.files.found import Candidate, Origin, PassedOver, Study, without
from stillheart.gadgets.files.sequence_tags import COMPUTED, IMAGINARY, PHASE, REAL
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.placeholders import is_placeholder
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.verdict import Outcome

SECRETS = ("PatientName", "PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")
MADE_FROM_ANOTHER = "a copy, or a corrected or real form, of a scan whose originals are here"
NO_SCAN = {
    IMAGINARY: "imaginary parts, which serve only beside their real ones",
    COMPUTED: "a map or another computed image",
    PHASE: "phase images, which serve only beside their magnitudes, or a map that is typed as such",
}


def survey_dicom(export: Export, sources: Sequence[Path], timing: str | None) -> Iterator[Candidate | PassedOver]:
    """What is in each study of an `export`, which was read from `sources`."""
    studies: dict[Study, Slice] = defaultdict(list)
    for frame in export.frames:
        studies[_study(frame, sources)].append(frame)
    for study, frames in studies.items():
        yield from _survey(study, export._replace(frames=frames), timing)


def _study(frame: DicomFrame, sources: Sequence[Path]) -> Study:
    """Without a UID, a study is known by its frame of reference, or else by its date and the folder that was named."""
    patient, uid, name, date, reference = (
        str(frame.dataset.get(keyword) or "")
        for keyword in ("PatientID", "StudyInstanceUID", "PatientName", "StudyDate", "FrameOfReferenceUID")
    )
    if not is_placeholder(uid):
        return Study.of(patient, uid, name)
    source = next((source for source in sources if source in frame.path.parents), frame.path.parent)
    return Study.of(patient, reference, name, source, date, uid, reference)


def _survey(study: Study, export: Export, timing: str | None) -> Iterator[Candidate | PassedOver]:
    try:
        scans, broken = scans_in(export.frames, timing), {}
    except Exception:
        faults = {series: _fault(frames, timing) for series, frames in by_series(export.frames).items()}
        broken = {series: fault for series, fault in faults.items() if fault}
        scans = scans_in([frame for frame in export.frames if frame.series not in broken], timing)
    for scan in scans:
        frames = [frame for each in scan.slices for frame in each]
        origin = _origin(frames)
        description = without(origin.secrets, scan.name)
        if any(_is_made_from(scan, other) for other in scans):
            yield PassedOver(origin, MADE_FROM_ANOTHER, study, description)
        else:
            read = functools.partial(_read, scan, export)
            yield Candidate(origin, study, scan.traits, frames[0].rough_clock_s or None, description, read)

    taken = {id(frame) for scan in scans for frames in scan.slices for frame in frames}
    for series, frames in by_series(frame for frame in export.frames if id(frame) not in taken).items():
        origin = _origin(frames)
        description = without(origin.secrets, frames[0].description)
        if series in broken:
            yield PassedOver(origin, origin.redact(broken[series]), study, description, Outcome.FAILED)
        else:
            yield PassedOver(origin, NO_SCAN.get(frames[0].kind, "it has no place in the patient"), study, description)


def _fault(frames: Slice, timing: str | None) -> str:
    """Why one series cannot be sorted into scans, or an empty string."""
    try:
        if any(frame.is_placed for frame in frames):
            scans_in(frames, timing)
        elif frames[0].kind in KINDS:
            return "it lacks its position, orientation or pixel spacing"
    except Exception as error:
        return describe(error)
    return ""


def _origin(frames: Slice) -> Origin:
    numbers = sorted({int(number) for number, _ in {frame.series for frame in frames} if number.isdecimal()})
    label = f"series {', '.join(map(str, numbers))}" if numbers else "a series without a number"
    secrets = tuple(str(frames[0].dataset.get(keyword) or "") for keyword in SECRETS)
    return Origin(label, tuple(dict.fromkeys(frame.path for frame in frames)), secrets, tuple(numbers))


def _is_made_from(scan: DicomScan, other: DicomScan) -> bool:
    """Whether the `other` holds better frames of the same place and time."""
    own, first = scan.slices[0], scan.slices[0][0]
    if scan.kind == REAL and scan.traits.late_enhancement and not other.traits.late_enhancement:
        return False  # Philips's one magnitude and its reference are no repeats, so the phase-sensitive image serves

    def is_source(frames: Slice) -> bool:
        apart_s = abs(seconds_between(frames[0], first))
        if not within(first, frames[0], SAME_MOVING_SLICE):
            return False
        if first.is_corrected == frames[0].is_corrected and first.component == REAL:  # made from the same shots
            return apart_s <= TOGETHER_S and stated_ms(first) in map(stated_ms, frames) and len(frames) >= len(own)
        return len(frames) > 1 and apart_s < PAUSE_S

    return KINDS.index(other.kind) < KINDS.index(scan.kind) and any(map(is_source, other.slices))


def _read(scan: DicomScan, export: Export, chain: Chain[Any], choice: Choice) -> Scan:
    """The slices are numbered as `run` numbers them."""
    return scan_from(slices_in_order(scan.slices), export, chain.frames, choice)
