"""Readouts and waveforms in MRD files, read and written in blocks."""

import ctypes
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import numpy as np
from ismrmrd import hdf5
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.gadgets.mrd.exam import of_measurement
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import NOISE
from stillheart.gadgets.mrd.records import Readout, Waveform
from stillheart.gadgets.mrd.timing import elapsed_ms
from stillheart.gadgets.recon.noise import coil_order

BLOCK = 64  # small enough that reading one does not hold up a paced replay


def structures(records: NDArray[Any], layout: np.dtype[Any], kind: Any) -> list[Any]:
    """HDF5 header records, however their writer padded them, as `ismrmrd` structures."""
    packed = np.zeros(len(records), layout)
    packed[...] = records
    data = packed.tobytes()
    return [kind.from_buffer_copy(data, start) for start in range(0, len(data), ctypes.sizeof(kind))]


def header_of(group: h5py.Group) -> Header:
    """The header of a scan's group, which is empty if it has none."""
    return Header(group["xml"][0]) if "xml" in group else Header()


def has_readouts(group: h5py.Group) -> bool:
    """Whether its table `data` is of readouts. A series of images has one of that name too, beside `header`."""
    return isinstance(group.get("data"), h5py.Dataset) and "header" not in group


def read_raw(path: Path, group_name: str) -> Iterator[Readout | Waveform]:
    """A scan's raw data, after the noise scan that its header names, if that is another group of the file."""
    yield from _noise_of_other_groups(path, group_name)
    yield from _in_order(path, group_name)


def _noise_of_other_groups(path: Path, group_name: str) -> Iterator[Readout]:
    """siemens_to_ismrmrd can write the measurements of one scan as groups side by side."""
    with reading(path), h5py.File(path, "r") as file:
        own = file[group_name]
        header = header_of(own)
        if not (wanted := of_measurement(header, header.noise_id).digest):
            return
        beside = [each for each in own.parent.values() if isinstance(each, h5py.Group) and each != own]
        headers = {group.name: header_of(group) for group in beside}
    for name, other in headers.items():
        if of_measurement(other, other.measurement_id).digest != wanted:
            continue
        for item in _in_order(path, name):
            if not (isinstance(item, Readout) and item.head.flags & NOISE):
                continue
            if order := coil_order(other.coil_names, header.coil_names, len(item.data)):
                yield Readout(item.head, item.data[order], item.trajectory)


def _in_order(path: Path, group_name: str) -> Iterator[Readout | Waveform]:
    """The readouts in file order, with each waveform ahead of the first readout that is not earlier."""
    waveforms = deque(_waveforms(_rows(path, f"{group_name}/waveforms", slice(None))))
    for start in itertools.count(0, BLOCK):
        if not (block := list(_readouts(_rows(path, f"{group_name}/data", slice(start, start + BLOCK))))):
            break
        for readout in block:
            stamp, timed = readout.head.acquisition_time_stamp, not readout.head.flags & NOISE
            while timed and waveforms and elapsed_ms(stamp, waveforms[0].head.time_stamp) >= 0:
                yield waveforms.popleft()
            yield readout
    yield from waveforms


def _rows(path: Path, table: str, rows: slice) -> NDArray[Any]:
    """The file is opened for each block.

    A reader that is abandoned would hold it until the garbage collector ran. If that happened during another read,
    HDF5 would crash.
    """
    with reading(path), h5py.File(path, "r") as file:
        return np.asarray(file[table][rows]) if table in file else np.zeros(0, hdf5.waveform_dtype)


def write_raw(group: h5py.Group, items: Iterable[Readout | Waveform]) -> None:
    """Append `items` to the group's `data` and `waveforms` tables."""
    remaining = iter(items)
    while block := list(itertools.islice(remaining, 16 * BLOCK)):
        readouts = [(r.head, r.trajectory, r.data.ravel().view(np.float32)) for r in block if isinstance(r, Readout)]
        waveforms = [(w.head, w.data.ravel()) for w in block if isinstance(w, Waveform)]
        _append(group, "data", hdf5.acquisition_dtype, readouts)
        _append(group, "waveforms", hdf5.waveform_dtype, waveforms)


def _append(group: h5py.Group, name: str, layout: np.dtype[Any], rows: list[Any]) -> None:
    if not rows:
        return
    records = np.zeros(len(rows), layout)
    records["head"] = np.frombuffer(b"".join(row[0] for row in rows), layout["head"])
    for column, field in enumerate((layout.names or ())[1:], start=1):
        for n, row in enumerate(rows):
            records[field][n] = row[column]
    if name not in group:
        group.create_dataset(name, (0,), layout, maxshape=(None,), chunks=(BLOCK,))
    group[name].resize(len(group[name]) + len(rows), axis=0)
    group[name][-len(rows) :] = records


def _readouts(records: NDArray[Any]) -> Iterator[Readout]:
    heads = structures(records["head"], hdf5.acquisition_header_dtype, ismrmrd.AcquisitionHeader)
    for head, trajectory, data in zip(heads, records["traj"], records["data"]):
        n_coils, n_samples = head.active_channels, head.number_of_samples
        if len(data) != 2 * n_coils * n_samples or len(trajectory) != head.trajectory_dimensions * n_samples:
            raise ScanError(f"Readout {head.scan_counter} does not hold the samples that its header counts")
        yield Readout(head, data.view(np.complex64).reshape(n_coils, n_samples), trajectory)


def _waveforms(records: NDArray[Any]) -> Iterator[Waveform]:
    heads = structures(records["head"], hdf5.waveform_header_dtype, ismrmrd.WaveformHeader)
    for head, data in zip(heads, records["data"]):
        yield Waveform(head, data.reshape(head.channels, head.number_of_samples))
