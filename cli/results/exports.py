"""A result in other forms: CSV, displacement fields, DICOM and NIfTI."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stillheart.cli.results.file_names import DICOM, NIFTI, dicom_paths, file_name, nifti_paths
from stillheart.cli.results.slices import ScanResults
from stillheart.cli.results.summary import Summary
from stillheart.cli.spreadsheet import write_csv
from stillheart.gadgets.measurements import Table
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import DISPLACEMENT, FRAME_SERIES, ORIG
from stillheart.models import SlicePlane

FIELDS = "displacement.npz"


def write(folder: Path, header: Header, results: ScanResults, formats: Sequence[str], summary: Summary) -> None:
    """The tables and fields that the results have, and the `formats` that were asked for."""
    _write_tables(folder, results, summary)
    fields: dict[str, Any] = {}
    for each in results.slices:
        if images := each.series.get(DISPLACEMENT.name):
            fields[f"displacement_mm_{each.label}"] = np.array([image.channels() for image in images])
            fields[f"pixel_mm_{each.label}"] = _plane(images[0], header).pixel_mm(images[0].data.shape[2:])
    if fields:
        np.savez(folder / FIELDS, **fields)

    if NIFTI in formats:
        _write_nifti(folder, header, results)
    if DICOM in formats:
        _write_dicom(folder, header, results, summary["settings"])


def _write_nifti(folder: Path, header: Header, results: ScanResults) -> None:
    from stillheart.gadgets.files.nifti_writer import write_nifti

    (folder / NIFTI).mkdir()
    for each in results.slices:
        for name in each.pictures:
            path, sidecar = nifti_paths(name, each.label)
            write_nifti(folder / path, folder / sidecar, each.series[name], _plane(each.series[name][0], header))


def _write_dicom(folder: Path, header: Header, results: ScanResults, settings: Mapping[str, object]) -> None:
    from stillheart.gadgets.files.dicom.writer import DicomWriter, Exported

    writer, frame_names = DicomWriter(header, settings), [series.name for series in FRAME_SERIES]
    series = defaultdict(list)
    for each in results.slices:
        for name in each.pictures:
            for image in each.series[name]:
                sources = [image] if name in frame_names else each.series.get(ORIG.name, [])
                if len(image.data) == 1:
                    series[name].append(Exported(image, _plane(image, header), sources))
    for name, members in series.items():
        paths = [folder / path for path in dicom_paths(name, len(members))]
        paths[0].parent.mkdir(parents=True)
        writer.write(paths, file_name(name), members)


def _write_tables(folder: Path, results: ScanResults, summary: Summary) -> None:
    """One file for each name. Each row starts with its slice and, if any slice was repeated, ends with its repeat."""
    keys = [each.key for each in results.slices]
    repeated = len({key.repeat for key in keys}) > 1
    tables = defaultdict(list)
    entries: dict[object, Summary] = dict(zip(keys, summary["slices"]))
    for key in (*keys, None):
        for table in results.measured(Table, key):
            tables[file_name(table.name)].append(_as_listed(table, entries.get(key, {})))
    for name, members in tables.items():
        rows = [
            (table.key and table.key.slice, *row, *[table.key and table.key.repeat] * repeated)
            for table in members
            for row in table.rows
        ]
        write_csv(folder / f"{name}.csv", ("slice", *members[0].columns, *["repeat"] * repeated), rows)


def _as_listed(table: Table, entry: Summary) -> Table:
    """A table as the summary's `entry` for its slice has it, where it may have gained a column such as `z`."""
    if not (table.title and (rows := entry.get(table.name))):
        return table
    return dataclasses.replace(table, columns=tuple(rows[0]), rows=tuple(tuple(row.values()) for row in rows))


def _plane(image: Image, header: Header) -> SlicePlane:
    return image.plane_or_transverse(image.pixel_mm(header))
