"""What the scan in an MRD, NIfTI or `.npz` file shows of itself, without a chain to say how it is to be read."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import numpy as np
from ismrmrd import hdf5
from numpy.typing import ArrayLike, NDArray

from stillheart.gadgets.chain import Chain, Traits
from stillheart.gadgets.files.arrays import Choice, read_archive
from stillheart.gadgets.files.dicom.enhancement import SHORTEST_NULL_MS
from stillheart.gadgets.files.dicom.preparation import (
    FEWEST_TIMES,
    LEAST_RATIO,
    LONGEST_INVERSION_MS,
    MOST_SATURATED_FRAMES,
    names_saturation,
)
from stillheart.gadgets.files.dicom.slices import SHORTEST_BEAT_S
from stillheart.gadgets.files.dicom.survey import survey_dicom
from stillheart.gadgets.files.found import Candidate, Origin, PassedOver, Study, without
from stillheart.gadgets.files.mrd import frames_of, read_mrd, refuse_version_2, scan_groups
from stillheart.gadgets.files.raw import structures
from stillheart.gadgets.files.sidecar import Sidecar
from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.placeholders import is_placeholder
from stillheart.gadgets.mrd.preparations import (
    SATURATION,
    T2_PREPARATION,
    as_ms,
    saturation_times_ms,
    t2_preparation_times_ms,
)
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.mrd.timing import (
    FIRST_TI_FIELD,
    INVERSION,
    TICK_MS,
    Preparation,
    inversion_times_ms,
    own_inversion_ms,
)
from stillheart.gadgets.recon.dicom_meta import DicomMetaStage, is_converted
from stillheart.gadgets.stage import flow
from stillheart.models.core.arrays import Doubles
from stillheart.models.enhancement.contrast import enhances, is_steady
from stillheart.models.relaxometry.t2 import MIN_LONGEST_TE_MS

MOST_SHOTS = 32  # of late enhancement. Raw data shows no contrast yet, and a first pass has more beats
MAX_CHANGE_OF_MEAN = 0.2  # empirical
IDS = ("PatientID", "StudyInstanceUID", "PatientName")  # in a sidecar
SECRETS = (
    *(f"subjectInformation/patient{field}" for field in ("Name", "ID", "Birthdate")),
    "studyInformation/accessionNumber",
)


def of_archive(origin: Origin) -> Candidate | PassedOver:
    """An `.npz` file states no patient and no time of day. Frames of one contrast, beats apart, are averaged."""
    (path,) = origin.paths
    with np.load(path) as archive:
        if "images" not in archive:
            return PassedOver(origin, "it has no array called images")
        images, steps_s = archive["images"], np.diff(np.sort(archive.get("time_s", []), axis=None))
        varied = _varied({kind: archive[kind.array] for kind in FEWEST_TIMES if kind.array in archive})
    if images.ndim != 3:
        raise ScanError(f"images must be shaped (frame, row, column), not {images.shape}")
    step_s = float(np.median(steps_s)) if steps_s.size else 0.0
    cine = 0 < step_s < SHORTEST_BEAT_S and not varied
    late = step_s >= SHORTEST_BEAT_S and not varied and _are_shots(images)
    traits = Traits(varied, cine, len(images), late_enhancement=late)
    study = Study.of("", "", "", path.parent)
    return Candidate(origin, study, traits, None, "", lambda chain, _: read_archive(path, chain.frames))


def nifti_groups(paths: list[Path]) -> list[list[Path]]:
    """Each file alone, but for single frames of one folder and place whose times differ, as dcm2niix writes a map's."""
    import nibabel

    groups: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        place: object = path
        with contextlib.suppress(Exception):  # a damaged file stays alone, and its error is raised when it is read
            file: Any = nibabel.load(path)
            if np.prod(file.shape[3:]) == 1 and (sidecar := Sidecar(path)).is_magnitude and sidecar.values:
                place = (
                    path.parent,
                    file.shape,
                    file.affine.round(1).tobytes(),
                    _stated_by(sidecar, *IDS, "ProtocolName"),
                )
        groups[place].append(path)
    return list(groups.values())


def of_nifti(origin: Origin, timing: str | None) -> Candidate | PassedOver:
    """One of the `nifti_groups`. A sidecar names the patient only if it was written without anonymising."""
    from stillheart.gadgets.files.nifti import read_nifti, read_volume

    paths, sidecars = list(origin.paths), [Sidecar(path) for path in origin.paths]
    first = sidecars[0]
    if not first.is_magnitude:
        return PassedOver(origin, "a phase image or a map, by its sidecar")
    times_ms = {kind: as_ms(_listed(sidecars, kind, timing)) for kind in FEWEST_TIMES}
    varied = _varied(times_ms, " ".join(_stated_by(first, "SeriesDescription", "ProtocolName")))
    if varied or len(paths) > 1:
        traits = Traits(varied, False, max((len(times_ms[kind]) for kind in varied), default=1))
    else:
        data = read_volume(paths[0])[0]
        data = data.reshape(*data.shape[:2], *(data.shape[2:3] or (1,)), -1)
        if (timed := first.each("VolumeTiming", "FrameTimesStart")) is not None and data.shape[2:] == (len(timed), 1):
            data = data.swapaxes(2, 3)
        frames = data[:, :, data.shape[2] // 2].T
        inverted = as_ms(first.numbers(INVERSION.keys[0])).max(initial=0) >= SHORTEST_NULL_MS
        traits = Traits(varied, False, len(frames), late_enhancement=bool(inverted) and _are_shots(frames))
        if not inverted and _are_shots(frames):
            return PassedOver(origin, "its frames show one contrast and state no inversion, as a cine's do")

    def read(chain: Chain[Any], choice: Choice) -> Scan:
        return read_nifti(paths, chain.frames, choice)

    patient, uid, name = _stated_by(first, *IDS)
    return Candidate(origin, Study.of(patient, uid, name, paths[0].parent), traits, first.clock_s or None, "", read)


def _stated_by(sidecar: Sidecar, *keys: str) -> tuple[str, ...]:
    return tuple(str(sidecar.values.get(key) or "") for key in keys)


def _listed(sidecars: list[Sidecar], kind: Preparation, timing: str | None) -> Doubles:
    """The times of one kind, from one sidecar's list or from a sidecar for each frame."""
    keys = (kind.keys[0], *(kind.borrowed_keys if kind is not SATURATION else ()))
    keys = ("TriggerDelayTime",) if timing == "trigger" and kind is INVERSION and len(sidecars) > 1 else keys
    return max(
        (np.concatenate([sidecar.numbers(key) for sidecar in sidecars]) for key in keys),
        key=lambda times: len(set(times)),
    )


def of_mrd(origin: Origin, timing: str | None) -> Iterator[Candidate | PassedOver]:
    """Each group of an MRD file is a scan, unless it holds a DICOM export that was converted."""
    (path,) = origin.paths
    refuse_version_2(path)
    with h5py.File(path, "r") as file:
        groups = [file[name] for name in scan_groups(file)]
        contents = [
            (group.name, Header(group["xml"][0]) if "xml" in group else Header(), _lines(group) or frames_of(group))
            for group in groups
        ]
    for number, (name, header, images) in enumerate(contents, start=1):
        label = origin.label + f", group {number}" * (len(contents) > 1)
        own = Origin(label, origin.paths, tuple(map(header.text, SECRETS)))
        if not images:
            yield PassedOver(own, "it holds neither the lines of an image nor frames")
        elif all(map(is_converted, images)):
            from stillheart.gadgets.files.dicom.converted import export_of

            yield from survey_dicom(export_of(images, path), [], timing)
        else:
            yield _of_group(own, name, header, images)


def _of_group(origin: Origin, name: str, header: Header, images: list[Image]) -> Candidate | PassedOver:
    (path,), exam = origin.paths, Exam.named_by(header)
    patient, uid = header.text("subjectInformation/patientID"), header.text("studyInformation/studyInstanceUID")
    name_of_patient, place = header.text(SECRETS[0]), (path.parent, exam.placeholder_digest)
    study = Study.of(patient, exam.digest if is_placeholder(uid) else uid, name_of_patient, *place)
    protocol = header.text("measurementInformation/seriesDescription") or header.text(
        "measurementInformation/protocolName"
    )
    description = without(origin.secrets, protocol)
    try:
        traits = _traits_of_images(header, images, protocol)
    except ScanError as error:
        return PassedOver(origin, origin.redact(describe(error)), study, description)
    stamps = [image.head.acquisition_time_stamp for image in images]
    start_s = stamps[0] * TICK_MS / 1000 or None  # another tick changes the scale, and not the order

    def read(chain: Chain[Any], choice: Choice) -> Scan:
        return read_mrd(path, chain, choice, name)

    return Candidate(origin, study, traits, start_s, description, read)


def _lines(group: h5py.Group) -> list[Image]:
    """For each frame of raw data, an image of one pixel with the header of its first line."""
    if not isinstance(group.get("data"), h5py.Dataset) or "header" in group:
        return []
    heads = group["data"].fields("head")[:]
    heads = heads[heads["flags"] & np.uint64(readouts.NOISE | readouts.NOT_FOR_IMAGING | readouts.CALIBRATION) == 0]
    counters = np.column_stack([heads["idx"][name] for name in (*readouts.FRAME_COUNTERS, "average")])
    _, firsts = np.unique(counters, axis=0, return_index=True)
    return [
        Image.of(np.zeros((1, 1), np.float32), ismrmrd.ImageHeader.from_acquisition(head), {})
        for head in structures(heads[np.sort(firsts)], hdf5.acquisition_header_dtype, ismrmrd.AcquisitionHeader)
    ]


def _traits_of_images(header: Header, images: list[Image], description: str) -> Traits:
    """Those of the slice with the most frames. Only Gadgetron's SASHA has the header's list of times in seconds."""
    slices = defaultdict(list)
    for image in flow(images, [DicomMetaStage()]):
        assert isinstance(image, Image)
        slices[image.head.slice, image.head.image_type, image.data.shape].append(image)
    frames = max(slices.values(), key=len)
    listed = np.array(header.numbers("sequenceParameters/TI"))
    saturated = any(frames[-1].number(key) for key in SATURATION.keys) or (
        len(listed) > 1 and as_ms(listed)[1] > listed[1]
    )
    readers = {SATURATION: saturation_times_ms} if saturated else {INVERSION: inversion_times_ms}
    times_ms = {}
    for kind, reader in (readers | {T2_PREPARATION: t2_preparation_times_ms}).items():
        with contextlib.suppress(ScanError):
            times_ms[kind] = reader(frames, header)
    varied, cine = _varied(times_ms, description), len({image.head.phase for image in frames}) > 1
    first = frames[0].head
    shots = [image for image in frames if (image.head.set, image.head.contrast) == (first.set, first.contrast)]
    ti_ms = own_inversion_ms(frames[0], header) or listed.max(initial=0) or first.user_int[FIRST_TI_FIELD]
    repeated = not (varied or cine) and ti_ms >= SHORTEST_NULL_MS
    late = bool(repeated) and _are_shots(np.array([image.data[0, 0] for image in shots]))
    return Traits(varied, cine, len(frames), late_enhancement=late)


def _varied(times_ms: Mapping[Preparation, ArrayLike], name: str = "") -> frozenset[Preparation]:
    """The kinds of time of which there are enough for a map. The protocol's `name` may say that it saturates."""
    found = set()
    for kind, stated in times_ms.items():
        each_ms = np.unique(np.asarray(stated, float))
        each_ms = each_ms[np.isfinite(each_ms)]
        if len(each_ms) < FEWEST_TIMES[kind] or each_ms[-1] < LEAST_RATIO * each_ms[0]:
            continue
        if kind is T2_PREPARATION and each_ms[-1] < MIN_LONGEST_TE_MS:  # the gradient echoes of a T2* scan
            continue
        if kind is SATURATION and np.size(stated) > MOST_SATURATED_FRAMES:
            continue
        if kind is INVERSION and np.median(each_ms) > LONGEST_INVERSION_MS / 2:  # they count the time of a dynamic scan
            continue
        found.add(SATURATION if kind is INVERSION and names_saturation(name) else kind)
    return frozenset(found)


def _are_shots(frames: NDArray[Any]) -> bool:
    """Whether `frames` (frame, row, column) repeat one shot. Every other one may be a reference."""
    if not 2 <= len(frames) <= MOST_SHOTS:
        return False
    shots = np.abs(np.nan_to_num(frames[::2] if len(frames) > 3 else frames))
    means = shots.mean(axis=(1, 2))  # an inversion in a few of the frames shows in these alone
    return is_steady(shots) and not enhances(shots) and bool(np.ptp(means) <= MAX_CHANGE_OF_MEAN * means.mean())
