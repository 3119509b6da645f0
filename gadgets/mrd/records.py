"""The records that travel through a stream. Their fixed headers are the `ismrmrd` package's structures."""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import ismrmrd
import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header, parse_xml
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.models.core.arrays import PixelSize
from stillheart.models.core.geometry import SlicePlane, unit

Meta = dict[str, Any]
ROLE_KEYS = ("DataRole", "GADGETRON_DataRole")

# The MRD pixel types. The table in `ismrmrd` gives code 4 as a 64-bit integer, which corrupts a stream.
PIXEL_TYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name) for code, name in enumerate(["u2", "i2", "u4", "i4", "f4", "f8", "c8", "c16"], start=1)
}
_PIXEL_CODES = {dtype: code for code, dtype in PIXEL_TYPES.items()}


@dataclass(frozen=True)
class Image:
    """An MRD image.

    Attributes
    ----------
    head
        Its counters, geometry and time stamps.
    data
        The stored pixels, as (channel, z, row, column). `physical` gives them in their units.
    meta
        Its attributes by name. A value that has crossed the wire is text, or a list of texts.
    key
        The series that it belongs to, from the moment that `IdentityStage` has seen it.
    readout_heads
        The headers of the readouts that it was made from, if they came with it in an ImageArray.
    again
        Reconstructs its pixels (row, column) anew, if its calibration improves with later frames.
    """

    head: ismrmrd.ImageHeader
    data: NDArray[Any]
    meta: Meta = field(default_factory=dict)
    key: SliceKey | None = None
    readout_heads: tuple[ismrmrd.AcquisitionHeader, ...] | None = None
    again: Callable[[], NDArray[Any]] | None = None

    @classmethod
    def of(cls, pixels: NDArray[Any], like: ismrmrd.ImageHeader, meta: Meta, **fields: Any) -> "Image":
        """An image whose header is a copy of another.

        Parameters
        ----------
        pixels
            (row, column), or (channel, z, row, column), of one of the `PIXEL_TYPES`. They set the sizes and the type.
        like
            The header to copy.
        meta
            The new image's attributes.
        **fields
            Header fields to change, such as `slice=2`.
        """
        data = np.ascontiguousarray(pixels).reshape((1,) * (4 - pixels.ndim) + pixels.shape)
        head = ismrmrd.ImageHeader.from_buffer_copy(like)
        head.version, head.data_type = 1, _PIXEL_CODES[data.dtype]
        head.channels, head.matrix_size = data.shape[0], data.shape[:0:-1]
        for name, value in fields.items():
            setattr(head, name, value)
        return cls(head, data, meta)

    def at_best(self) -> "Image":
        """The image with the best calibration that there is by now."""
        return replace(self, data=self.again().reshape(self.data.shape)) if self.again else self

    def number(self, key: str) -> float | None:
        """The meta attribute `key` as a number, or None where it is absent. Raises `ScanError` if it is other text."""
        value = self.meta.get(key)
        if value in (None, ""):
            return None
        try:
            return float(value[0] if isinstance(value, list) else value)
        except (IndexError, TypeError, ValueError):
            raise ScanError(f"The image attribute {key} is {value!r}, not a number") from None

    def texts(self, key: str) -> list[str]:
        """Every value of the meta attribute `key`, as text. The list is empty where it is absent."""
        value = self.meta.get(key, [])
        return [str(each) for each in value] if isinstance(value, list) else [str(value)]

    def has_role(self, role: str) -> bool:
        """Whether the sender has marked the image with a `DataRole`, such as AIF or PD."""
        return any(role in self.texts(key) for key in ROLE_KEYS)

    def plane(self) -> SlicePlane:
        """Where the image lies in the patient. Raises `ScanError` if its header does not say."""
        head = self.head
        position_mm, *directions = (np.array(vector[:]) for vector in (head.position, head.read_dir, head.phase_dir))
        width_mm, height_mm, thickness_mm = head.field_of_view
        square = np.abs(np.inner(directions, directions) - np.eye(2)).max() <= 1e-2
        if not (square and np.isfinite(position_mm).all() and 0 < width_mm * height_mm < np.inf):
            raise ScanError(f"an image of slice {head.slice} lacks its position, directions or field of view")
        return SlicePlane(position_mm, unit(directions[0]), unit(directions[1]), (height_mm, width_mm), thickness_mm)

    def plane_or_transverse(self, pixel_mm: PixelSize) -> SlicePlane:
        """Its `plane` or, if it does not say where it lies, a transverse one at the isocentre with such pixels."""
        try:
            return self.plane()
        except ScanError:
            height_mm, width_mm = np.multiply(pixel_mm, self.data.shape[2:])
            return SlicePlane(np.zeros(3), np.eye(3)[0], np.eye(3)[1], (height_mm, width_mm), 0.0)

    def pixel_mm(self, header: Header) -> PixelSize:
        """The (row, column) pixel size, from the image's field of view or else the header's, or `ScanError`."""
        width, height = (
            own or header.number(f"encoding[1]/reconSpace/fieldOfView_mm/{axis}", 0)
            for own, axis in zip(self.head.field_of_view, "xy")
        )
        if not (0 < width < np.inf and 0 < height < np.inf and self.data.size):
            raise ScanError(f"Slice {self.head.slice} has no field of view or no matrix, so its pixel size is unknown")
        return height / self.data.shape[2], width / self.data.shape[3]

    def physical(self) -> NDArray[Any]:
        """The pixels (row, column) in physical units. Raises `ScanError` unless it is one coil-combined 2D image."""
        channels, partitions = self.data.shape[:2]
        if (channels, partitions) != (1, 1):
            raise ScanError(
                f"An image of slice {self.head.slice} has {channels} channels and {partitions} partitions; "
                "send coil-combined 2D images"
            )
        pixels: NDArray[Any] = self.channels()[0]
        return pixels

    def channels(self) -> NDArray[Any]:
        """The pixels of the first partition in physical units, as (channel, row, column)."""
        slope, intercept = self.number("RescaleSlope") or 1.0, self.number("RescaleIntercept") or 0.0
        pixels = self.data[:, 0]
        return pixels if (slope, intercept) == (1.0, 0.0) else pixels * slope + intercept


@dataclass(frozen=True)
class Readout:
    """An MRD acquisition. `data` is (coil, sample), and `trajectory` is (sample, dimension), flattened."""

    head: ismrmrd.AcquisitionHeader
    data: NDArray[np.complex64]
    trajectory: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(frozen=True)
class Waveform:
    """An MRD waveform, such as an ECG. `data` is (channel, sample)."""

    head: ismrmrd.WaveformHeader
    data: NDArray[np.uint32]


Data = Image | Readout | Waveform


@dataclass(frozen=True)
class Scan:
    """A header, and the data that follows it in the order of acquisition. `n_items` is their count, if known."""

    header: Header
    items: Iterable[Data]
    n_items: int | None = None


def pose_fields(plane: SlicePlane) -> dict[str, tuple[float, ...]]:
    """The fields of an image's or a readout's header that say where it lies."""
    return {
        "position": tuple(plane.position_mm),
        "read_dir": tuple(plane.read_dir),
        "phase_dir": tuple(plane.phase_dir),
        "slice_dir": tuple(plane.normal),
    }


def field_of_view(plane: SlicePlane) -> tuple[float, float, float]:
    """The width, height and thickness in mm, as an image's header has them."""
    return plane.size_mm[1], plane.size_mm[0], plane.thickness_mm


def parse_meta(document: bytes) -> Meta:
    """The attributes in an MRD meta document, which may end in a NUL."""
    if not (document := document.rstrip(b"\0")):
        return {}
    meta: Meta = {}
    for entry in parse_xml(document, "meta of an image").findall("meta"):
        values = [value.text or "" for value in entry.findall("value")]
        if values and (name := entry.findtext("name")):
            meta[name] = values[0] if len(values) == 1 else values
    return meta


def format_meta(meta: Meta) -> str:
    """The MRD meta document that holds `meta`. The `ismrmrd` package writes the same, but slowly."""
    entries = ""
    for name, value in meta.items():
        entries += f"<meta><name>{html.escape(name, quote=False)}</name>"
        for each in value if isinstance(value, list) else [value]:
            entries += f"<value>{html.escape(str(each), quote=False)}</value>"
        entries += "</meta>"
    return entries and f"<?xml version='1.0' encoding='UTF-8'?>\n<ismrmrdMeta>{entries}</ismrmrdMeta>"
