"""One frame of a DICOM file, classic or enhanced, with what it says about itself."""

import functools
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.tag import Tag
from pydicom.valuerep import TM

from stillheart.gadgets.files.arrays import NOMINAL_THICKNESS_MM
from stillheart.gadgets.files.sequence_tags import COMPUTED, MAGNITUDE, PHASE, REAL, component_of
from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.models import SlicePlane
from stillheart.models.core.geometry import unit

_FORMAT_OF_SIZE = {2: "<h", 4: "<f", 8: "<d"}
_tag = functools.cache(Tag)  # looking a keyword up takes longer than finding its value
_GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")


class Private(NamedTuple):
    """A vendor's own attribute: the tag that the scanner gives it, and the creator of its block."""

    tag: int
    creator: str


PHILIPS_SCALE_SLOPE = Private(0x2005100E, "Philips MR Imaging DD 001")
XA_IMAGE_TYPE = Private(0x00211175, "SIEMENS MR SDI 02")  # what follows the standard's own values, such as MOCO
GE_COMPONENT = Private(0x0043102F, "GEMS_PARM_01")  # 0 magnitude, 1 phase, 2 real, 3 imaginary


@dataclass(frozen=True)
class DicomFrame:
    """One frame of a file. `layers` hold its attributes, the most particular first."""

    path: Path
    dataset: pydicom.Dataset
    index: int
    layers: list[pydicom.Dataset]
    _known: dict[object, Any] = field(default_factory=dict, compare=False)  # sorting asks for each value many times

    def get(self, *keys: str | int) -> Any:
        """The first of these attributes that has a value."""
        if keys not in self._known:
            found = (layer[tag] for tag in map(_tag, keys) for layer in self.layers if tag in layer)
            with reading(self.path.name):
                self._known[keys] = next((element.value for element in found if not element.is_empty), None)
        return self._known[keys]

    def number(self, *keys: str | int) -> float:
        """The first of these attributes as a number, or zero."""
        return _number(self.get(*keys))

    def private(self, attribute: Private) -> float:
        """A vendor's attribute as a number, or zero."""
        return _number(self.private_value(attribute))

    def private_text(self, attribute: Private) -> str:
        """A vendor's attribute as text, or an empty string."""
        value = self.private_value(attribute) or ""
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip(" \0")

    def private_value(self, attribute: Private) -> Any:
        """A vendor's attribute, or None. An archive may move its block; an anonymiser may drop the name."""
        if attribute not in self._known:
            self._known[attribute] = self._private(attribute) if attribute.tag >> 16 in self._groups else None
        return self._known[attribute]

    @functools.cached_property
    def _groups(self) -> set[int]:
        return {tag >> 16 for layer in self.layers for tag in layer.keys()}  # noqa: SIM118 (iterating decodes them)

    def _private(self, attribute: Private) -> Any:
        group, creator = attribute.tag >> 16, attribute.creator
        owner_tag = Tag(group, (attribute.tag >> 8) & 0xFF)  # (gggg,00xx) names the creator of the block (gggg,xx00)
        vendor = creator.upper().replace("GEMS_", "GE ").split()[0]
        for layer in self.layers:
            tag = attribute.tag
            if creator in layer.private_creators(group):
                tag = layer.private_block(group, creator).get_tag(tag & 0xFF)
            elif tag in layer:
                owner = layer[owner_tag].value if owner_tag in layer else self.get("Manufacturer")
                if not str(owner or vendor).upper().startswith(vendor):
                    continue
            if tag in layer and not layer[tag].is_empty:
                return layer[tag].value
        return None

    @functools.cached_property
    def series(self) -> tuple[str, str]:
        """The number and the UID of its series."""
        return str(self.get("SeriesNumber")), str(self.get("SeriesInstanceUID"))

    @functools.cached_property
    def study(self) -> tuple[str, str]:
        """The patient's id and the study's UID."""
        return str(self.get("PatientID")), str(self.get("StudyInstanceUID"))

    @property
    def description(self) -> str:
        """The name of its series, or an empty string."""
        return str(self.get("SeriesDescription") or "")

    @functools.cached_property
    def _types(self) -> set[str]:
        types = {str(each).upper() for each in np.ravel(self.get("FrameType", "ImageType") or [])}
        ge_type = "MPRI"[int(self.private(GE_COMPONENT)) % 4]
        return types | {str(self.get("ComplexImageComponent")), ge_type}

    @functools.cached_property
    def component(self) -> str:
        """Which part of the complex signal it shows, or that it is computed, as a map is."""
        return component_of(self._types) if self.get("PhotometricInterpretation") == "MONOCHROME2" else COMPUTED

    @functools.cached_property
    def is_corrected(self) -> bool:
        """Whether the scanner, or we, have corrected it for motion."""
        description = self.description.upper()
        if "STILLHEART " in description:
            return not description.endswith(" ORIG")
        return "MOCO" in self._types or "_MOCO" in description or "MOCO" in self.private_text(XA_IMAGE_TYPE)

    @functools.cached_property
    def kind(self) -> str:
        """Its `component`; or else `corrected`, `corrected real`, or our own `copy` of an original."""
        if self.component not in (MAGNITUDE, REAL):
            return self.component
        if self.is_corrected:
            return "corrected real" if self.component == REAL else "corrected"
        return "copy" if "STILLHEART " in self.description.upper() else self.component

    @functools.cached_property
    def echo_ms(self) -> float:
        """Zero if it is not stated."""
        return self.number("EchoTime", "EffectiveEchoTime")

    @functools.cached_property
    def temporal_position(self) -> float:
        """Its place in a dynamic series, counted from one, or zero."""
        return self.number("TemporalPositionIndex", "TemporalPositionIdentifier")

    @functools.cached_property
    def trigger_ms(self) -> float:
        """The delay after the R wave. GE counts it up over the whole series."""
        return self.number("NominalCardiacTriggerDelayTime", "TriggerTime")

    @functools.cached_property
    def clock_s(self) -> float:
        """The time of day, or zero."""
        stamp = str(self.get("FrameAcquisitionDateTime", "AcquisitionDateTime") or "")
        time = re.split("[+-]", stamp[8:])[0]  # between the date and any time zone
        return _time_of_day_s(time or self.get("AcquisitionTime"))

    @functools.cached_property
    def rough_clock_s(self) -> float:
        """The time of day of the frame or else of its series, which is enough to tell scans apart; or zero."""
        return self.clock_s or _time_of_day_s(self.get("SeriesTime"))

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return int(self.dataset.Rows), int(self.dataset.Columns)

    @property
    def is_placed(self) -> bool:
        """Whether it states its position, orientation and pixel spacing."""
        return [np.size(self.get(key)) for key in _GEOMETRY] == [3, 6, 2]

    @functools.cached_property
    def plane(self) -> SlicePlane:
        """Where the frame lies in the patient."""
        if not self.is_placed:
            raise ScanError(f"{self.path.name} lacks its position, orientation or pixel spacing")
        corner_mm, directions, spacing_mm = (np.array(self.get(key), float) for key in _GEOMETRY)
        thickness_mm = self.number("SliceThickness") or NOMINAL_THICKNESS_MM
        return SlicePlane.from_corner(corner_mm, unit(directions.reshape(2, 3)), spacing_mm, self.shape, thickness_mm)

    def pixels(self) -> NDArray[Any]:
        """The frame in real units. Philips scales each frame for display, and says by how much."""
        with reading(self.path.name):
            stored = self.dataset.pixel_array.reshape(-1, *self.shape)[self.index]
        slope, intercept = self.number("RescaleSlope") or 1.0, self.number("RescaleIntercept")
        if self.component != PHASE and (scale := self.private(PHILIPS_SCALE_SLOPE)):
            slope, intercept = 1 / scale, intercept / (slope * scale)
        return stored if (slope, intercept) == (1, 0) else np.asarray(stored * slope + intercept, np.float32)

    def radians(self) -> NDArray[np.float32]:
        """A phase image. Its range is what the rescaling says, or milliradians if signed, or else all of its bits."""
        unscaled = 1000 * np.pi if self.number("PixelRepresentation") else 2 ** (self.number("BitsStored") - 1)
        return np.asarray(self.pixels() * (np.pi / (abs(self.number("RescaleIntercept")) or unscaled)), np.float32)


Slice = list[DicomFrame]


def by_series(frames: Iterable[DicomFrame]) -> dict[tuple[str, str], Slice]:
    """The frames of each series, by its number and UID."""
    found = defaultdict(list)
    for frame in frames:
        found[frame.series].append(frame)
    return dict(found)


def _time_of_day_s(value: object) -> float:
    time = TM(str(value).replace(":", "")) if value else None
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6 if time else 0.0


def _number(value: Any) -> float:
    if isinstance(value, bytes):  # a private tag in a file that does not state its types
        return float(struct.unpack(_FORMAT_OF_SIZE[len(value)], value)[0]) if len(value) in _FORMAT_OF_SIZE else 0.0
    return float(np.ravel(value)[0]) if value is not None else 0.0
