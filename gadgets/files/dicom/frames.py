"""The frames in a folder of DICOM files, classic or enhanced, with what each says about itself."""

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.errors import InvalidDicomError
from pydicom.valuerep import TM

from stillheart.gadgets.files.arrays import NOMINAL_THICKNESS_MM
from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.models import SlicePlane
from stillheart.models.core.geometry import unit

MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)
# Private tags, each with the start of its owner's name.
PHILIPS_INVERSION_TIME, PHILIPS_SCALE_SLOPE = (0x20051572, "PHILIPS"), (0x2005100E, "PHILIPS")
GE_COMPONENT = (0x0043102F, "GE")  # 0 magnitude, 1 phase, 2 real, 3 imaginary
READ_LATER_BYTES = 4096


@dataclass(frozen=True)
class DicomFrame:
    """One frame of a file. `layers` hold its attributes, the most particular first."""

    path: Path
    dataset: pydicom.Dataset
    index: int
    layers: list[pydicom.Dataset]

    def get(self, *keys: str | int) -> Any:
        """The first of these attributes that has a value."""
        found = (layer[key] for key in keys for layer in self.layers if key in layer)
        with reading(self.path.name):
            return next((element.value for element in found if not element.is_empty), None)

    def number(self, *keys: str | int) -> float:
        """The first of these attributes as a number, or zero."""
        value = self.get(*keys)
        if isinstance(value, bytes):  # a private tag in a file that does not state its types
            return float(struct.unpack("<f" if len(value) == 4 else "<h", value)[0])
        return float(np.ravel(value)[0]) if value is not None else 0.0

    def _private(self, tag: int, owner: str) -> float:
        """Anonymisers may keep a private tag and drop the name of its owner."""
        stated = str(self.get(tag & 0xFFFF0000 | tag >> 8 & 0xFF) or self.get("Manufacturer") or owner)
        return self.number(tag) if stated.upper().startswith(owner) else 0.0

    @functools.cached_property
    def kind(self) -> str:
        """`magnitude`, `phase`, `corrected`, our own `copy` of an original, or `other`, such as a map."""
        words = {str(word).upper() for word in np.ravel(self.get("FrameType", "ImageType") or [])}
        words |= {str(self.get("ComplexImageComponent"))}
        words |= {("M", "P", "R", "I")[int(self._private(*GE_COMPONENT)) % 4]}
        description = str(self.get("SeriesDescription")).upper()
        is_map = any("MAP" in word for word in words - {"PHASE MAP"})
        if is_map or words & {"R", "I", "REAL", "IMAGINARY"} or self.get("PhotometricInterpretation") != "MONOCHROME2":
            return "other"
        if words & {"P", "PHASE"}:
            return "phase"
        if "STILLHEART " in description:
            return "copy" if description.endswith(" ORIG") else "corrected"
        return "corrected" if "MOCO" in words or "_MOCO" in description else "magnitude"

    @property
    def inversion_ms(self) -> float:
        """Zero if it is not stated."""
        return self.number("InversionTimes") or self.number("InversionTime") or self._private(*PHILIPS_INVERSION_TIME)

    @property
    def trigger_ms(self) -> float:
        """The delay after the R wave. GE counts it up over the whole series."""
        return self.number("NominalCardiacTriggerDelayTime", "TriggerTime")

    @property
    def clock_s(self) -> float:
        """The time of day, or zero."""
        stamp = self.get("FrameAcquisitionDateTime", "AcquisitionDateTime")
        text = str(stamp or "")[8:].replace("-", "+").partition("+")[0] or str(self.get("AcquisitionTime") or "")
        time = TM(text.replace(":", "")) if text else None
        return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6 if time else 0.0

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return int(self.dataset.Rows), int(self.dataset.Columns)

    @functools.cached_property
    def plane(self) -> SlicePlane:
        """Where the frame lies in the patient."""
        corner_mm, directions, spacing_mm = (
            np.array(self.get(key) or [], float)
            for key in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
        )
        if (corner_mm.size, directions.size, spacing_mm.size) != (3, 6, 2):
            raise ScanError(f"{self.path.name} lacks its position, orientation or pixel spacing")
        thickness_mm = self.number("SliceThickness") or NOMINAL_THICKNESS_MM
        return SlicePlane.from_corner(corner_mm, unit(directions.reshape(2, 3)), spacing_mm, self.shape, thickness_mm)

    def pixels(self) -> NDArray[Any]:
        """The frame in real units. Philips scales each frame for display, and says by how much."""
        with reading(self.path.name):
            stored = self.dataset.pixel_array.reshape(-1, *self.shape)[self.index]
        slope, intercept = self.number("RescaleSlope") or 1.0, self.number("RescaleIntercept")
        if self.kind != "phase" and (scale := self._private(*PHILIPS_SCALE_SLOPE)):
            slope, intercept = 1 / scale, intercept / (slope * scale)
        return stored if (slope, intercept) == (1, 0) else np.asarray(stored * slope + intercept, np.float32)

    def radians(self) -> NDArray[np.float32]:
        """A phase image. Its range is what the rescaling says, or milliradians if signed, or else all of its bits."""
        unscaled = 1000 * np.pi if self.number("PixelRepresentation") else 2 ** (self.number("BitsStored") - 1)
        return np.asarray(self.pixels() * (np.pi / (abs(self.number("RescaleIntercept")) or unscaled)), np.float32)


def read_frames(source: Path) -> list[DicomFrame]:
    """Every MR frame in or under `source`, once. Other files are passed over, but a damaged MR file is an error."""
    frames: dict[object, DicomFrame] = {}
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.is_file():
            with reading(path.name):
                for frame in _frames_in(path):
                    frames.setdefault((frame.get("SOPInstanceUID") or path, frame.index), frame)
    return list(frames.values())


def _frames_in(path: Path) -> Iterator[DicomFrame]:
    try:
        dataset = pydicom.dcmread(path, READ_LATER_BYTES)
    except InvalidDicomError:
        return
    if dataset.get("SOPClassUID", dataset.file_meta.get("MediaStorageSOPClassUID", MR_CLASSES[0])) not in MR_CLASSES:
        return
    if not all(key in dataset for key in ("Rows", "Columns", "PixelData")):
        raise ScanError(f"{path.name} is damaged: it is an MR image without pixels")
    shared, each = (dataset.get(f"{key}FunctionalGroupsSequence", []) for key in ("Shared", "PerFrame"))
    for index, own in enumerate(each or [pydicom.Dataset()]):
        macros = [element for group in (own, *shared) for element in group if element.VR == "SQ"]
        standard, private = (
            [item for macro in macros if macro.is_private == kind for item in macro.value] for kind in (False, True)
        )
        yield DicomFrame(path, dataset, index, [*standard, dataset, *private])
