"""Scans in MRD (HDF5) files."""

import dataclasses
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import numpy as np
from ismrmrd import hdf5

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.raw import has_readouts, header_of, read_raw, structures, write_raw
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import NAVIGATOR, NOT_A_LINE
from stillheart.gadgets.mrd.records import PIXEL_TYPES, Data, Image, Readout, Scan, Waveform, format_meta, parse_meta
from stillheart.gadgets.mrd.timing import elapsed_ms
from stillheart.gadgets.recon.dicom_meta import is_converted
from stillheart.gadgets.recon.identity import is_arterial
from stillheart.gadgets.recon.incoming import echo_time_ms, is_computed, is_corrected
from stillheart.gadgets.results import ORIG, SERIES_KEY

GROUP = "dataset"
# Version 2 is written by yardl: in binary, as lines of JSON, or in HDF5 with its schema as a dataset.
_VERSION_2_START, _VERSION_2_SCHEMA = re.compile(rb'yardl|\s*\{\s*"yardl"'), "$yardl_schema"


def read_mrd(path: Path, chain: Chain[Any], choice: Choice, group_name: str | None) -> Scan:
    """The raw data of an MRD file or, if it has no lines or a series is chosen, its images and any navigators."""
    with h5py.File(path, "r") as file:
        group = _scan_group(file, group_name)
        header = header_of(group)
        beside: list[Readout | Waveform] = []
        if choice.series is None and has_readouts(group):
            count = len(group["data"]) + len(group.get("waveforms", ()))
            if not any(isinstance(member, h5py.Group) for member in group.values()) or _has_lines(group["data"]):
                return Scan(header, read_raw(path, group.name), count)
            beside = list(read_raw(path, group.name))
        found = series_in(group)
    return scan_of_series(header, found, beside, chain, choice)


def scan_of_series(
    header: Header, found: dict[str, list[Image]], beside: list[Readout | Waveform], chain: Chain[Any], choice: Choice
) -> Scan:
    """The images that a chain takes of the series that were `found`, with the navigators among what lay `beside`."""
    if found and all(is_converted(images[0]) for images in found.values()):
        return _converted(found, chain, choice)
    images = _choose(found, choice.series, chain.frames)
    items = _with_navigators(images, beside)
    return Scan(header, items, len(items))


def read_images(path: Path) -> Scan:
    """Every image of an MRD file, such as a result."""
    with h5py.File(path, "r") as file:
        group = _scan_group(file, None)
        images = _joined(series_in(group))
        return Scan(header_of(group), images, len(images))


def read_header(path: Path) -> Header:
    """That of a result's file."""
    with h5py.File(path, "r") as file:
        return header_of(file[GROUP])


def _has_lines(readouts: h5py.Dataset) -> bool:
    """Whether any readout is a line of an image."""
    return not np.all(readouts.fields("head")[:]["flags"] & np.uint64(NOT_A_LINE))


def _with_navigators(images: list[Image], beside: list[Readout | Waveform]) -> list[Data]:
    """The file keeps navigators and images apart, but each navigator came before the frame with its counters."""
    waiting: dict[tuple[int, ...], list[Readout]] = defaultdict(list)
    for item in beside:
        if isinstance(item, Readout) and item.head.flags & NAVIGATOR:
            waiting[item.head.idx.slice, item.head.idx.repetition].append(item)
    if not waiting:
        return list(images)
    start = images[0].head.acquisition_time_stamp
    items: list[Data] = []
    for image in sorted(images, key=lambda image: elapsed_ms(image.head.acquisition_time_stamp, start)):
        # Frames that differ only in another counter, as MOLLI's may, share the queue and are told apart by time.
        queue, stamp = waiting[image.head.slice, image.head.repetition], image.head.acquisition_time_stamp
        while queue and (not stamp or elapsed_ms(stamp, queue[0].head.acquisition_time_stamp) >= 0):
            items.append(queue.pop(0))
        items.append(image)
    return items + [readout for queue in waiting.values() for readout in queue]


def _converted(found: dict[str, list[Image]], chain: Chain[Any], choice: Choice) -> Scan:
    """Images that were DICOM files. A series may be chosen by its name here, or by its DICOM number."""
    from stillheart.gadgets.files.dicom.converted import read_converted  # pydicom takes a while to import

    if choice.series in found:
        return read_converted(found[choice.series], chain, dataclasses.replace(choice, series=None))
    return read_converted(_joined(_originals(found) or found), chain, choice)


def refuse_version_2(path: Path) -> None:
    """Raise `ScanError` if this is a file of MRD version 2, in any of its three forms."""
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            found = any(f"{name}/{_VERSION_2_SCHEMA}" in file for name in file)
    elif path.is_file():
        with path.open("rb") as stream:
            found = bool(_VERSION_2_START.match(stream.read(64)))
    else:
        return
    if found:
        raise ScanError(f"{path} is an MRD version 2 file; convert it to version 1 (ISMRMRD) in HDF5")


def write_scan(path: Path, scan: Scan) -> None:
    """Write an MRD file, with one `image_N` group for each series index."""
    series: dict[tuple[object, ...], list[Image]] = defaultdict(list)

    def raw() -> Iterator[Readout | Waveform]:
        for item in scan.items:
            if isinstance(item, Image):
                series[item.head.image_series_index, item.data.shape, item.data.dtype].append(item)
            else:
                yield item

    with h5py.File(path, "w") as file:
        group = file.create_group(GROUP)
        group.create_dataset("xml", data=[scan.header.document], dtype=h5py.string_dtype("ascii"))
        write_raw(group, raw())
        for (index, *_), members in series.items():
            # The slices of a series may differ in their matrix, and a group holds only one.
            name = f"image_{index}"
            member = group.create_group(f"{name}_{len(group)}" if name in group else name)
            attributes = [format_meta(image.meta).encode() for image in members]
            heads = np.frombuffer(bytearray().join(image.head for image in members), hdf5.image_header_dtype)
            heads["attribute_string_len"] = [len(text) for text in attributes]
            member.create_dataset("header", data=heads)
            member.create_dataset("attributes", data=np.array(attributes, h5py.string_dtype("ascii")))
            shape, kind = (len(members), *members[0].data.shape), hdf5.get_hdf5type(members[0].head.data_type)
            stored = member.create_dataset("data", shape, kind)
            stored[:] = np.array([image.data for image in members]).view(kind)


def read_series(path: Path, index: int) -> list[Image]:
    """The images of one series of a result's file, from each group that `write_scan` gave it. There may be none."""
    with h5py.File(path, "r") as file:
        names = [name for name in file[GROUP] if re.fullmatch(rf"image_{index}(_\d+)?", name)]
        return [image for name in names for image in _images(file[GROUP][name])]


def frames_among(found: dict[str, list[Image]]) -> list[Image]:
    """The images of these series that are neither maps nor, beside their originals, corrected frames."""
    found = _originals(found) or found
    return _joined(found if all(map(is_converted, _joined(found))) else _only_frames(found))


def _only_frames(found: dict[str, list[Image]]) -> dict[str, list[Image]]:
    """A chain sets maps aside, and the scanner's corrected frames too if it has their originals."""
    frames = {name: [image for image in images if not is_computed(image)] for name, images in found.items()}
    uncorrected = {name: [image for image in images if not is_corrected(image)] for name, images in frames.items()}
    return uncorrected if any(uncorrected.values()) else frames


def _joined(found: dict[str, list[Image]]) -> list[Image]:
    return [image for images in found.values() for image in images]


def scan_groups(file: h5py.File) -> list[str]:
    """The groups with a header or, where there is none, those at the top. At any depth, and by any name."""
    everything: list[str] = []
    file.visit(everything.append)
    groups = [posixpath.dirname(path) or "/" for path in everything if posixpath.basename(path) == "xml"]
    return groups or [key for key, member in file.items() if isinstance(member, h5py.Group)]


def _scan_group(file: h5py.File, name: str | None) -> h5py.Group:
    groups = scan_groups(file)
    if name is None and (GROUP in groups or len(groups) == 1):
        name = GROUP if GROUP in groups else groups[0]
    if name is None or not isinstance(file.get(name), h5py.Group):
        raise ScanError(f"Pick the MRD scan in {file.filename} with --group; it has {', '.join(groups) or 'none'}")
    return file[name]


def series_in(group: h5py.Group) -> dict[str, list[Image]]:
    """The series of a scan's group that have images, by name. The group may itself be one."""
    members = {group.name.strip("/"): group, **group}
    return {
        name: images
        for name, member in members.items()
        if isinstance(member, h5py.Group)
        and {"header", "attributes", "data"} <= set(member)
        and (images := _images(member))
    }


def _images(group: h5py.Group) -> list[Image]:
    heads = structures(group["header"][:], hdf5.image_header_dtype, ismrmrd.ImageHeader)
    stored = group["data"][:]
    pixels = stored["real"] + 1j * stored["imag"] if stored.dtype.names else stored
    return [
        Image.of(data.astype(PIXEL_TYPES.get(head.data_type, data.dtype), copy=False), head, parse_meta(attributes))
        for head, data, attributes in zip(heads, pixels, group["attributes"][:])
    ]


def _originals(found: dict[str, list[Image]]) -> dict[str, list[Image]]:
    return {name: images for name, images in found.items() if images[0].meta.get(SERIES_KEY) == ORIG.name}


def _choose(found: dict[str, list[Image]], name: str | None, frames: Frames) -> list[Image]:
    """The images to process: the named series, the originals of an earlier result, or all that do not clash."""
    if name is not None:
        if name not in found:
            raise ScanError(f"There is no image series {name!r}; the file has {', '.join(found) or 'none'}")
        return found[name]
    originals = _originals(found)
    found = originals or found
    chosen = _joined(found)
    most_pixels = max((image.data.size for image in chosen if not is_computed(image)), default=0)

    def arterial(image: Image) -> bool:
        return (frames.first_pass or frames.any_series) and is_arterial(image, most_pixels)

    def shows(image: Image) -> tuple[object, ...]:
        head, echo = image.head, (image.head.contrast, echo_time_ms(image))
        return head.slice, head.image_type == ismrmrd.IMTYPE_PHASE, echo, arterial(image), frames.pooled and head.set

    shown = [each for images in _only_frames(found).values() for each in set(map(shows, images))]
    if len(set(shown)) < len(shown) and not originals:
        raise ScanError(f"Several image series show the same slice ({', '.join(found)}); pick one with --series")
    # The file keeps each matrix and echo apart, but the scanner took them in turn.
    if any(map(arterial, chosen)) or (frames.first_pass and any(image.head.contrast for image in chosen)):
        start = chosen[0].head.acquisition_time_stamp
        chosen.sort(key=lambda image: image.head.contrast)
        chosen.sort(key=lambda image: (elapsed_ms(image.head.acquisition_time_stamp, start), image.head.repetition))
    return sorted(chosen, key=is_corrected)
