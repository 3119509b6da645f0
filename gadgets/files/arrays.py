"""Plain arrays as a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import ismrmrd
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.mrd.errors import ScanError, printable
from stillheart.gadgets.mrd.header import NAMESPACE, Header
from stillheart.gadgets.mrd.limits import MAX_FRAMES_A_SLICE, MAX_SLICES, check_limit
from stillheart.gadgets.mrd.preparations import PREPARATIONS
from stillheart.gadgets.mrd.records import PIXEL_TYPES, Image, Meta, Scan, field_of_view, pose_fields
from stillheart.gadgets.mrd.table import UNSTATED, FrameTable
from stillheart.gadgets.mrd.timing import INTERVAL_KEY, INVERSION, TICK_MS, TICK_PARAMETER, Preparation, ticks
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles, checked_pixel_size, checked_times
from stillheart.models.relaxometry.recognition import SATURATION

NOMINAL_THICKNESS_MM = 8.0
GAUSS_PER_T = 10_000
FIELD_PATH = "acquisitionSystemInformation/systemFieldStrength_T"


@dataclass(frozen=True)
class Choice:
    """What the user says of an input. `read_scan` describes the attributes."""

    series: str | None = None
    timing: str | None = None
    prepared_ms: Sequence[float] = ()

    def given_ms(self, preparation: Preparation, n_frames: int) -> list[float] | None:
        """The user's preparation times for a slice of so many frames, if there are any."""
        if self.prepared_ms:
            preparation.check_count(len(self.prepared_ms), n_frames)
        return list(self.prepared_ms) or None


@dataclass(frozen=True)
class Picture:
    """One frame (row, column) from a file that is not MRD.

    `prepared_ms` is its preparation time, such as its inversion time. As in MRD, a clock that reads zero is unset.
    The further echoes of a frame are pictures of their own, whose `echo` counts up from the shortest.
    """

    pixels: NDArray[Any]
    plane: SlicePlane
    prepared_ms: float | None = None
    time_s: float = 0.0
    trigger_ms: float = 0.0
    beat_ms: float = 0.0
    meta: Meta = field(default_factory=dict)
    echo: int = 0


def read_archive(path: Path, frames: Frames) -> Scan:
    """The slice in an `.npz` file, with the preparation time that its chain takes, or else its inversion times."""
    preparation = frames.preparation or INVERSION
    with np.load(path) as archive:
        for name in ("images", "pixel_mm"):
            if name not in archive:
                raise ScanError(f"{path} has no array called {name}; if it is a zipped export, unpack it first")
        if frames.preparation is INVERSION and INVERSION.array not in archive:
            if "ts_ms" in archive:
                raise ScanError(f"{path} has saturation times, so {SATURATION}")
            if "te_ms" in archive:
                raise ScanError(f"{path} has T2 preparation times, so it needs the chain t2")
        images, prepared_ms = archive["images"], archive.get(preparation.array)
        if not frames.preparation and np.size(prepared_ms) == 1 and len(images) > 1:
            prepared_ms = None  # a single number is a sequence parameter
        return scan_from_arrays(images, archive["pixel_mm"], prepared_ms, archive.get("time_s"), preparation)


def describe_archive(archive: Mapping[str, Any], n_frames: int) -> FrameTable:
    """The table of the arrays in an `.npz` file. A single number is a sequence parameter, and no column."""

    def column(name: str) -> Doubles:
        return checked_times(archive[name], n_frames, name) if np.size(archive.get(name, ())) > 1 else UNSTATED

    return FrameTable(n_frames, {kind: [column(kind.array)] for kind in PREPARATIONS}, time_s=column("time_s"))


def scan_from_arrays(
    images: NDArray[Any],
    pixel_mm: ArrayLike,
    prepared_ms: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    preparation: Preparation = INVERSION,
) -> Scan:
    """One transverse slice at the isocentre. Frames count along `set` if they have preparation times."""
    if images.ndim != 3 or images.dtype.kind not in "uifc" or not images.size:
        raise ScanError(f"images must be numbers shaped (frame, row, column), not {images.dtype} {images.shape}")
    row_mm, column_mm = checked_pixel_size(pixel_mm)
    size_mm = (images.shape[1] * row_mm, images.shape[2] * column_mm)
    plane = SlicePlane(np.zeros(3), np.eye(3)[0], np.eye(3)[1], size_mm, NOMINAL_THICKNESS_MM)
    frames = pictures(images, plane, prepared_ms, time_s, preparation)
    return scan_of([frames], "repetition" if prepared_ms is None else "set", preparation=preparation)


def pictures(
    images: NDArray[Any],
    plane: SlicePlane,
    prepared_ms: ArrayLike | None,
    time_s: ArrayLike | None,
    preparation: Preparation,
) -> list[Picture]:
    """The frames (frame, row, column) of one slice."""
    times_s = np.zeros(len(images)) if time_s is None else checked_times(time_s, len(images), "time_s")
    each_ms = [None] * len(images)
    if prepared_ms is not None:
        each_ms = checked_times(prepared_ms, len(images), preparation.array).tolist()
    return [Picture(pixels, plane, ms, time) for pixels, ms, time in zip(images, each_ms, times_s.tolist())]


def field_strength(stated: float) -> dict[str, str]:
    """The header's field for a strength in tesla or, as older GE scanners state it, in gauss; none for zero."""
    return {FIELD_PATH: str(stated / GAUSS_PER_T if stated > 100 else stated)} if stated else {}


def scan_of(
    slices: Sequence[Sequence[Picture]],
    counter: str,
    about: Mapping[str, str] | None = None,
    *,
    preparation: Preparation = INVERSION,
    equally_long: bool = True,
    parameters: Mapping[str, float] | None = None,
) -> Scan:
    """The slices' frames, numbered along `counter` and interleaved.

    `about` holds header fields by path, in the schema's order, and `parameters` its user parameters. If the slices
    should be `equally_long`, one that has fewer frames than another is incomplete.
    """
    echoes = [
        (number, [picture for picture in frames if picture.echo == echo])
        for number, frames in enumerate(slices)
        for echo in sorted({picture.echo for picture in frames})
    ]
    n_frames = max(len(frames) for _, frames in echoes)
    check_limit(n_frames, MAX_FRAMES_A_SLICE, "frames of a slice")
    check_limit(len(slices), MAX_SLICES, "slices")
    items = [
        _image(frames[n], preparation, slice=number, **{"contrast": frames[n].echo, counter: n})
        for n in range(n_frames)
        for number, frames in echoes
        if n < len(frames)
    ]
    largest = max(items, key=lambda image: image.data.size).head
    fields = {**(about or {}), "experimentalConditions/H1resonanceFrequency_Hz": "0"}
    for space in ("encodedSpace", "reconSpace"):
        for name, values in (("matrixSize", largest.matrix_size), ("fieldOfView_mm", largest.field_of_view)):
            fields |= {f"encoding/{space}/{name}/{axis}": str(value) for axis, value in zip("xyz", values)}
    for name, count in (("slice", len(slices)), (counter, n_frames if equally_long else 1)):
        limits = {"minimum": 0, "maximum": count - 1, "center": 0}
        fields |= {f"encoding/encodingLimits/{name}/{key}": str(value) for key, value in limits.items()}
    fields["encoding/trajectory"] = "cartesian"
    return Scan(_header(fields, parameters or {}), items, len(items))


def _image(picture: Picture, preparation: Preparation, **counters: int) -> Image:
    pixels, plane = picture.pixels, picture.plane
    if pixels.dtype not in PIXEL_TYPES.values():
        pixels = pixels.astype(np.complex64 if np.iscomplexobj(pixels) else np.float32)
    head = ismrmrd.ImageHeader(
        field_of_view=field_of_view(plane),
        **pose_fields(plane),
        acquisition_time_stamp=ticks(1000 * picture.time_s),
        physiology_time_stamp=(ticks(picture.trigger_ms), 0, 0),
        **counters,
    )
    meta = {preparation.keys[0]: picture.prepared_ms, INTERVAL_KEY: picture.beat_ms or None}
    return Image.of(pixels, head, picture.meta | {key: str(value) for key, value in meta.items() if value is not None})


def _header(fields: Mapping[str, str], numbers: Mapping[str, float]) -> Header:
    root = ElementTree.Element("ismrmrdHeader", xmlns=NAMESPACE)
    for path in sorted(fields, key=lambda path: path.startswith("userParameters")):  # they come last
        _element(root, path).text = printable(fields[path])
    # The stamps are our own, whoever made the scanner.
    parameters = _element(root, "userParameters")
    for place, (name, value) in enumerate({TICK_PARAMETER: TICK_MS, **numbers}.items()):
        parameters.insert(place, parameter := ElementTree.Element("userParameterDouble"))
        ElementTree.SubElement(parameter, "name").text = name
        ElementTree.SubElement(parameter, "value").text = str(value)
    return Header(ElementTree.tostring(root, encoding="utf-8"))


def _element(node: ElementTree.Element, path: str) -> ElementTree.Element:
    """The element at a path under `node`. It is made if it is not there."""
    for name in path.split("/"):
        found = node.find(name)
        node = ElementTree.SubElement(node, name) if found is None else found
    return node
