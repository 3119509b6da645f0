"""Plain arrays as a scan."""

from typing import Any

import ismrmrd
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.gadgets.errors import ScanError
from stillheart.gadgets.header import Header
from stillheart.gadgets.records import PIXEL_TYPES, Image, Scan
from stillheart.gadgets.timing import ticks
from stillheart.models.arrays import checked_pixel_size, checked_times

_HEADER = """<?xml version="1.0"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
  <experimentalConditions><H1resonanceFrequency_Hz>0</H1resonanceFrequency_Hz></experimentalConditions>
  <encoding>
    <encodedSpace>{space}</encodedSpace>
    <reconSpace>{space}</reconSpace>
    <encodingLimits><{counter}><minimum>0</minimum><maximum>{last}</maximum><center>0</center></{counter}></encodingLimits>
    <trajectory>cartesian</trajectory>
  </encoding>
</ismrmrdHeader>"""
_SPACE = (
    "<matrixSize><x>{}</x><y>{}</y><z>1</z></matrixSize><fieldOfView_mm><x>{}</x><y>{}</y><z>{}</z></fieldOfView_mm>"
)
NOMINAL_THICKNESS_MM = 8.0


def scan_from_arrays(
    images: NDArray[Any],
    pixel_mm: ArrayLike,
    *,
    ti_ms: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
) -> Scan:
    """One transverse slice at the isocentre. Frames count along `set` if they have inversion times."""
    if images.ndim != 3 or images.dtype.kind not in "uifc":
        raise ScanError(f"images must be numbers shaped (frame, row, column), not {images.dtype} {images.shape}")
    if images.dtype not in PIXEL_TYPES.values():
        images = images.astype(np.complex64 if np.iscomplexobj(images) else np.float32)
    n_frames, rows, columns = images.shape
    row_mm, column_mm = checked_pixel_size(pixel_mm)
    times_s = np.zeros(n_frames) if time_s is None else checked_times(time_s, n_frames, "time_s")
    inversions_ms = None if ti_ms is None else checked_times(ti_ms, n_frames, "ti_ms")

    field_of_view = (columns * column_mm, rows * row_mm, NOMINAL_THICKNESS_MM)
    like = ismrmrd.ImageHeader(
        field_of_view=field_of_view, read_dir=(1, 0, 0), phase_dir=(0, 1, 0), slice_dir=(0, 0, 1)
    )
    counter = "repetition" if inversions_ms is None else "set"
    items = [
        Image.of(
            images[n],
            like,
            {} if inversions_ms is None else {"InversionTime": str(inversions_ms[n])},
            acquisition_time_stamp=ticks(1000 * times_s[n]),
            **{counter: n},
        )
        for n in range(n_frames)
    ]
    space = _SPACE.format(columns, rows, *field_of_view)
    return Scan(Header(_HEADER.format(space=space, counter=counter, last=n_frames - 1).encode()), items)
