"""What the scan in an MRD, NIfTI or `.npz` file shows of itself, without a chain to say how it is to be read."""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import nibabel
import numpy as np
from ismrmrd import hdf5
from numpy.typing import NDArray

from stillheart.gadgets.chain import Chain, Traits
from stillheart.gadgets.files.arrays import Choice, describe_archive, read_archive
from stillheart.gadgets.files.classification import classify
from stillheart.gadgets.files.dicom.converted import export_of
from stillheart.gadgets.files.dicom.survey import survey_dicom
from stillheart.gadgets.files.found import Candidate, Origin, PassedOver, Study, without
from stillheart.gadgets.files.mrd import frames_among, read_mrd, refuse_version_2, scan_groups, series_in
from stillheart.gadgets.files.nifti import as_frames, read_nifti, read_volume
from stillheart.gadgets.files.raw import has_readouts, header_of, structures
from stillheart.gadgets.files.sequence_tags import IMAGINARY, MAGNITUDE, REAL
from stillheart.gadgets.files.sidecar import Sidecar, describe_sidecars, holding_frames
from stillheart.gadgets.files.stream import contents_of, is_stream, read_stream
from stillheart.gadgets.mrd import readouts, statements
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.placeholders import is_placeholder
from stillheart.gadgets.mrd.preparations import PREPARATIONS, describe_images
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.mrd.timing import TICK_MS
from stillheart.gadgets.recon.dicom_meta import DicomMetaStage, is_converted
from stillheart.gadgets.stage import flow

IDS = ("PatientID", "StudyInstanceUID", "PatientName")  # in a sidecar
SECRETS = (
    *(f"subjectInformation/patient{field}" for field in ("Name", "ID", "Birthdate")),
    "studyInformation/accessionNumber",
)


def of_archive(origin: Origin) -> Candidate | PassedOver:
    """An `.npz` file states no patient and no time of day."""
    (path,) = origin.paths
    with np.load(path) as archive:
        if "images" not in archive:
            return PassedOver(origin, "it has no array called images")
        images = archive["images"]
        if images.ndim != 3:
            raise ScanError(f"images must be shaped (frame, row, column), not {images.shape}")
        traits = classify(describe_archive(archive, len(images)), lambda: images)
    study = Study.of("", "", "", path.parent)
    return Candidate(origin, study, traits, None, "", lambda chain, _: read_archive(path, chain.frames))


def nifti_groups(paths: list[Path]) -> list[list[Path]]:
    """Each file alone, but for those of one folder and place that are components of one image, or single frames.

    dcm2niix writes each frame of a map as a file.
    """
    groups: dict[object, list[Path]] = defaultdict(list)
    n_earlier: Counter[object] = Counter()  # two scans may state the same, and must stay apart
    for path in paths:
        place: object = path
        with contextlib.suppress(Exception):  # a damaged file stays alone, and its error is raised when it is read
            file: Any = nibabel.load(path)
            sidecar = Sidecar(path)
            scan = (path.parent, file.shape, file.affine.round(1).tobytes(), *map(sidecar.text, (*IDS, "ProtocolName")))
            if sidecar.values and sidecar.component in (MAGNITUDE, REAL, IMAGINARY):
                if np.prod(file.shape[3:]) == 1:
                    place = scan
                else:
                    image = (scan, sidecar.moment)
                    n_earlier[image, sidecar.component] += 1
                    place = image, n_earlier[image, sidecar.component]
        groups[place].append(path)
    return list(groups.values())


def of_nifti(origin: Origin, timing: str | None) -> Candidate | PassedOver:
    """One of the `nifti_groups`. A sidecar names the patient only if it was written without anonymising."""
    paths, sidecars = list(origin.paths), holding_frames(map(Sidecar, origin.paths))
    if not sidecars:
        return PassedOver(origin, "a map, or a phase or imaginary image, by its sidecar")
    first = sidecars[0]
    if len(sidecars) == 1:
        data = as_frames(read_volume(first.image)[0], first)
        data = data.reshape(*data.shape[:2], *(data.shape[2:3] or (1,)), -1)
        frames = data[:, :, data.shape[2] // 2].T
        traits = classify(describe_sidecars(sidecars, len(frames), PREPARATIONS), lambda: frames)
    else:
        traits = classify(describe_sidecars(sidecars, len(sidecars), PREPARATIONS, timing), lambda: None)
        if not traits.varied:  # only the frames of a map are joined
            traits = Traits(traits.varied, False, 1, other_kind=traits.other_kind)

    def read(chain: Chain[Any], choice: Choice) -> Scan:
        return read_nifti(paths, chain.frames, choice)

    patient, uid, name = map(first.text, IDS)
    numbers = {int(number) for each in sidecars if (number := each.text("SeriesNumber")).isdecimal()}
    origin = dataclasses.replace(origin, series=tuple(sorted(numbers)))
    return Candidate(origin, Study.of(patient, uid, name, paths[0].parent), traits, first.clock_s or None, "", read)


def of_mrd(origin: Origin, timing: str | None) -> Iterator[Candidate | PassedOver]:
    """Each group of an MRD file is a scan, unless it holds a DICOM export that was converted."""
    (path,) = origin.paths
    refuse_version_2(path)
    contents = _of_stream(path) if is_stream(path) else _of_hdf5(path)
    for number, (name, header, images) in enumerate(contents, start=1):
        label = f"{origin.label}, group {number}" if len(contents) > 1 else origin.label
        own = Origin(label, origin.paths, tuple(map(header.text, SECRETS)))
        if not images:
            yield PassedOver(own, "it holds neither the lines of an image nor frames")
        elif all(map(is_converted, images)):
            yield from survey_dicom(export_of(images, path), [], timing)
        else:
            yield _of_group(own, name, header, images)


def _of_hdf5(path: Path) -> list[tuple[str, Header, list[Image]]]:
    contents = []
    with h5py.File(path, "r") as file:
        for group in (file[name] for name in scan_groups(file)):
            lines = _first_lines(group["data"].fields("head")[:]) if has_readouts(group) else []
            contents.append((group.name, header_of(group), lines or frames_among(series_in(group))))
    return contents


def _of_stream(path: Path) -> list[tuple[str, Header, list[Image]]]:
    found = contents_of(path)
    heads = np.frombuffer(b"".join(found.line_heads), hdf5.acquisition_header_dtype)
    return [("", found.header, _first_lines(heads) or frames_among(found.series))]


def _of_group(origin: Origin, name: str, header: Header, images: list[Image]) -> Candidate | PassedOver:
    (path,), exam = origin.paths, Exam.named_by(header)
    patient, uid = header.text("subjectInformation/patientID"), header.text("studyInformation/studyInstanceUID")
    name_of_patient, place = header.text("subjectInformation/patientName"), (path.parent, exam.placeholder_digest)
    study = Study.of(patient, exam.digest if is_placeholder(uid) else uid, name_of_patient, *place)
    description = without(origin.secrets, next(filter(None, map(header.text, statements.NAME_PATHS)), ""))
    try:
        traits = _traits_of_images(header, images)
    except ScanError as error:
        return PassedOver(origin, origin.redact(describe(error)), study, description)
    # Another tick changes the scale, and not the order.
    start_s = images[0].head.acquisition_time_stamp * TICK_MS / 1000 or None

    def read(chain: Chain[Any], choice: Choice) -> Scan:
        return read_mrd(path, chain, choice, name) if name else read_stream(path, chain, choice)

    return Candidate(origin, study, traits, start_s, description, read)


def _first_lines(heads: NDArray[Any]) -> list[Image]:
    """For each frame of raw data, an image of one pixel with the header of its first line."""
    heads = heads[(heads["flags"] & np.uint64(readouts.NOT_A_LINE | readouts.CALIBRATION)) == 0]
    counters = np.column_stack([heads["idx"][name] for name in (*readouts.FRAME_COUNTERS, "average")])
    _, firsts = np.unique(counters, axis=0, return_index=True)
    return [
        Image.of(np.zeros((1, 1), np.float32), ismrmrd.ImageHeader.from_acquisition(head), {})
        for head in structures(heads[np.sort(firsts)], hdf5.acquisition_header_dtype, ismrmrd.AcquisitionHeader)
    ]


def _traits_of_images(header: Header, images: list[Image]) -> Traits:
    """Those of the slice with the most frames. Raw data, as `_first_lines` gives it, has no pixels to show."""
    slices = defaultdict(list)
    for image in flow(images, [DicomMetaStage()]):
        assert isinstance(image, Image)
        slices[image.head.slice, image.head.image_type, image.data.shape].append(image)
    frames = max(slices.values(), key=len)

    def pixels() -> NDArray[Any] | None:
        return np.array([image.data[0, 0] for image in frames]) if frames[0].data.size > 1 else None

    return classify(describe_images(frames, header, PREPARATIONS), pixels)
