"""A result in other forms: CSV, displacement fields, DICOM and NIfTI."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stillheart.cli.results.folder import CURVES, FIELDS, write_csv
from stillheart.cli.results.slices import SliceResults
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import Series
from stillheart.models import SlicePlane


def write(folder: Path, header: Header, slices: list[SliceResults], formats: Sequence[str]) -> None:
    """The curves and fields that the results have, and the `formats` that were asked for."""
    if rows := list(_curve_rows(slices)):
        write_csv(folder / CURVES, ("slice", "sector", "time_s", "before", "after"), rows)
    fields: dict[str, Any] = {}
    for results in slices:
        if images := results.series.get(Series.DISPLACEMENT.name):
            fields[f"displacement_mm_{results.number}"] = np.array([image.channels() for image in images])
            fields[f"pixel_mm_{results.number}"] = _plane(images[0], header).pixel_mm(images[0].data.shape[2:])
    if fields:
        np.savez(folder / FIELDS, **fields)

    pictures = [
        (results.number, re.sub(r"\W+", "_", name)[:60], images)
        for results in slices
        for name, images in results.series.items()
        if name != Series.SLICE_UPDATE.name and images[0].data.shape[1] == 1 and images[0].data.size
    ]
    if "nifti" in formats:
        from stillheart.gadgets.files.nifti import write_nifti

        (folder / "nifti").mkdir()
        for number, name, images in pictures:
            write_nifti(folder / "nifti" / f"{name}_slice{number}", images, _plane(images[0], header))
    if "dicom" in formats:
        from stillheart.gadgets.files.dicom.writer import DicomWriter

        writer = DicomWriter(header)
        series: dict[str, list[tuple[Image, SlicePlane]]] = defaultdict(list)
        for _, name, images in pictures:
            series[name] += [(image, _plane(image, header)) for image in images if len(image.data) == 1]
        for name, members in series.items():
            if members:
                writer.write(folder / "dicom" / name, name, members)


def _curve_rows(slices: list[SliceResults]) -> Iterator[tuple[object, ...]]:
    for results in slices:
        curves = results.curves() or {"sectors": {}}
        for name, sector in curves["sectors"].items():
            for values in zip(curves["time_s"], sector["before"], sector["after"]):
                yield results.number, name, *values


def _plane(image: Image, header: Header) -> SlicePlane:
    """An image that does not say where it lies is transverse, at the isocentre."""
    try:
        return image.plane()
    except ScanError:
        size_mm = np.multiply(image.pixel_mm(header), image.data.shape[2:])
        return SlicePlane(np.zeros(3), np.eye(3)[0], np.eye(3)[1], (size_mm[0], size_mm[1]), 0.0)
