"""Scans in files: MRD (HDF5 or a stream), NumPy, DICOM and NIfTI. An input is only ever opened for reading."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import h5py

from stillheart.gadgets import chain
from stillheart.gadgets.files.arrays import Choice, read_archive
from stillheart.gadgets.files.mrd import read_mrd, refuse_version_2
from stillheart.gadgets.files.sidecar import is_nifti
from stillheart.gadgets.files.stream import is_stream, read_stream
from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.gadgets.mrd.records import Scan


def read_scan(
    path: Path,
    pipeline: str = "recon",
    *,
    series: str | None = None,
    group_name: str | None = None,
    timing: str | None = None,
    prepared_ms: Sequence[float] = (),
) -> Scan:
    """The scan in a file or a DICOM folder.

    Parameters
    ----------
    path
        An MRD, NIfTI or `.npz` file, a folder of DICOM files, or a folder with a NIfTI file for each frame.
    pipeline
        The chain that the scan is for. Where the input holds several series, it takes those that the chain knows.
    series
        DICOM series numbers such as "12,15", or an MRD image series such as "image_1", in place of that choice.
    group_name
        The group of an MRD file that holds several scans.
    timing
        The DICOM clock that times the frames: "acquisition" or "trigger".
    prepared_ms
        The preparation time of each frame of a slice, such as the setting `ti_ms`, for DICOM or NIfTI that lacks them.

    Raises
    ------
    ScanError
        If the input cannot be read or is ambiguous. The message names the cause.
    """
    if not path.exists():
        raise ScanError(f"{path} is not a file or folder")
    wanted, choice = chain.find(pipeline), Choice(series, timing, prepared_ms)
    with reading(path):
        refuse_version_2(path)
        if h5py.is_hdf5(path):
            return read_mrd(path, wanted, choice, group_name)
        if is_stream(path):
            return read_stream(path, wanted, choice)
        if zipfile.is_zipfile(path):
            return read_archive(path, wanted.frames)
        volumes = list(filter(is_nifti, sorted(path.glob("[!.]*")) if path.is_dir() else [path]))
        # The readers below are imported only here, since pydicom and nibabel take a while to load.
        if path.is_dir() or not volumes:
            from stillheart.gadgets.files.dicom.folder import read_export
            from stillheart.gadgets.files.dicom.reader import read_dicom

            export = read_export(path)
            if export.frames or not volumes:
                return read_dicom(path, export, wanted, choice)
        from stillheart.gadgets.files.nifti import read_nifti

        return read_nifti(volumes, wanted.frames, choice)
