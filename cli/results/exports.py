"""A result in other forms: CSV, displacement fields, DICOM and NIfTI."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stillheart.cli.results.folder import write_csv
from stillheart.cli.results.slices import ScanResults
from stillheart.gadgets.measurements import Table
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import DISPLACEMENT
from stillheart.models import SlicePlane

FIELDS = "displacement.npz"


def write(folder: Path, header: Header, results: ScanResults, formats: Sequence[str]) -> None:
    """The tables and fields that the results have, and the `formats` that were asked for."""
    _write_tables(folder, results)
    fields: dict[str, Any] = {}
    for each in results.slices:
        if images := each.series.get(DISPLACEMENT.name):
            fields[f"displacement_mm_{each.label}"] = np.array([image.channels() for image in images])
            fields[f"pixel_mm_{each.label}"] = _plane(images[0], header).pixel_mm(images[0].data.shape[2:])
    if fields:
        np.savez(folder / FIELDS, **fields)

    pictures = [(each.label, _file_name(name), each.series[name]) for each in results.slices for name in each.pictures]
    if "nifti" in formats:
        from stillheart.gadgets.files.nifti import write_nifti

        (folder / "nifti").mkdir()
        for label, name, images in pictures:
            write_nifti(folder / "nifti" / f"{name}_slice{label}", images, _plane(images[0], header))
    if "dicom" in formats:
        from stillheart.gadgets.files.dicom.writer import DicomWriter

        writer = DicomWriter(header)
        series: dict[str, list[tuple[Image, SlicePlane]]] = defaultdict(list)
        for _, name, images in pictures:
            series[name] += [(image, _plane(image, header)) for image in images if len(image.data) == 1]
        for name, members in series.items():
            if members:
                writer.write(folder / "dicom" / name, name, members)


def _write_tables(folder: Path, results: ScanResults) -> None:
    """One file for each name. Each row starts with its slice and, if any slice was repeated, ends with its repeat."""
    keys = [each.key for each in results.slices]
    repeated = len({key.repeat for key in keys}) > 1
    tables = defaultdict(list)
    for key in (*keys, None):
        for table in results.measured(Table, key):
            tables[_file_name(table.name)].append(table)
    for name, members in tables.items():
        rows = [
            (table.key and table.key.slice, *row, *[table.key and table.key.repeat] * repeated)
            for table in members
            for row in table.rows
        ]
        write_csv(folder / f"{name}.csv", ("slice", *members[0].columns, *["repeat"] * repeated), rows)


def _file_name(name: str) -> str:
    """A server chooses these names."""
    return re.sub(r"\W+", "_", name)[:60]


def _plane(image: Image, header: Header) -> SlicePlane:
    return image.plane_or_transverse(image.pixel_mm(header))
