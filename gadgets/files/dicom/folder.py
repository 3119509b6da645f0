"""The MR frames in a folder of files."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import uid
from pydicom.values import convert_SQ

from stillheart.gadgets.files.dicom.frames import DicomFrame
from stillheart.gadgets.mrd.errors import ScanError, reading

MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)
READ_LATER_BYTES = 4096
PREAMBLE_BYTES, MAGIC = 128, b"DICM"
FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # of a bare data set: file meta, or group 8 in either order
ITEM = b"\xfe\xff\x00\xe0"  # how a sequence starts
SIEMENS_GROUPS = (0x002111FE, 0x002110FE)  # classic files from XA scanners may keep these of the enhanced file
_SYNTAXES = {  # by whether types are implicit, and whether numbers are little-endian
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class Export(NamedTuple):
    """Every MR frame of a folder, once, and the files that are empty or damaged, as a failed copy leaves them."""

    frames: list[DicomFrame]
    empty_files: list[Path]


def read_export(source: Path) -> Export:
    """What lies in or under `source`. Other files are passed over, but a damaged MR file is an error."""
    export, others = read_files(sorted(source.rglob("*")) if source.is_dir() else [source])
    for error in filter(None, others.values()):
        raise error
    return export


def read_files(paths: Iterable[Path]) -> tuple[Export, dict[Path, ScanError | None]]:
    """The frames in these files, and each file that gave none, with its error if it is damaged."""
    frames: dict[object, DicomFrame] = {}
    others: dict[Path, ScanError | None] = {}
    empty_files = []
    for path in filter(Path.is_file, paths):
        try:
            with reading(path.name):
                with path.open("rb") as file:
                    start = file.read(PREAMBLE_BYTES + len(MAGIC))
                empty = not any(start[:PREAMBLE_BYTES]) and not start.endswith(MAGIC)
                dataset = None if empty else _dataset(path, start)
                for frame in () if dataset is None else frames_in(path, dataset):
                    frames.setdefault(_identity(frame), frame)
        except ScanError as error:
            others[path], empty = error, True
        else:
            if dataset is None:
                others[path] = None
        if empty:
            empty_files.append(path)
    return Export(list(frames.values()), empty_files), others


def _identity(frame: DicomFrame) -> tuple[object, ...]:
    """What a copy shares with its original. Some anonymisers give every file the same UID."""
    numbers = frame.number("InstanceNumber"), frame.temporal_position, frame.clock_s, frame.number("InversionTime")
    return frame.get("SOPInstanceUID") or frame.path, frame.series, frame.index, numbers


def _dataset(path: Path, start: bytes) -> pydicom.Dataset | None:
    """An MR data set, with or without a preamble and file meta information; None for any other file."""
    if start[PREAMBLE_BYTES:] == MAGIC:
        dataset = pydicom.dcmread(path, READ_LATER_BYTES)
    elif start.startswith(MAGIC):
        dataset = pydicom.dcmread(io.BytesIO(bytes(PREAMBLE_BYTES) + path.read_bytes()))
    elif start.startswith(FIRST_GROUPS) and _names_an_mr_class(path):
        dataset = pydicom.dcmread(path, READ_LATER_BYTES, force=True)
    else:
        return None
    if dataset.get("SOPClassUID", dataset.file_meta.get("MediaStorageSOPClassUID", MR_CLASSES[0])) not in MR_CLASSES:
        return None
    if not all(key in dataset for key in ("Rows", "Columns", "PixelData")):
        raise ScanError(f"{path.name} is damaged: it is an MR image without pixels")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES[bool(implicit), bool(little_endian)]
    return dataset


def _names_an_mr_class(path: Path) -> bool:
    """Two bytes are too weak a sign of DICOM. The class is among the first attributes."""
    with path.open("rb") as file:
        return uid.MRImageStorage.encode() in file.read(READ_LATER_BYTES)  # the enhanced classes start alike


def frames_in(path: Path, dataset: pydicom.Dataset) -> Iterator[DicomFrame]:
    """The frames of one data set."""
    shared, each = (dataset.get(f"{key}FunctionalGroupsSequence", []) for key in ("Shared", "PerFrame"))
    kept = [dataset[tag] for tag in SIEMENS_GROUPS if tag in dataset]
    for index, own in enumerate(each or [pydicom.Dataset()]):
        macros = [element for group in (own, *shared) for element in group] + kept
        standard, private = (
            [item for macro in macros if macro.is_private == kind for item in _items(macro)] for kind in (False, True)
        )
        yield DicomFrame(path, dataset, index, [*standard, dataset, *private])


def _items(element: pydicom.DataElement) -> list[pydicom.Dataset]:
    """Those of a sequence. A file that does not state its types gives a private one as bytes."""
    if isinstance(element.value, bytes) and element.value.startswith(ITEM):
        return list(convert_SQ(element.value, is_implicit_VR=True, is_little_endian=True))
    return list(element.value) if element.VR == "SQ" else []
