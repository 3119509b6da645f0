"""NIfTI files, with their timing in a JSON sidecar. Their axes are (column, row, slice, frame), and RAS."""

import json
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.files.arrays import pictures, scan_of
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.geometry import unit

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
LONGEST_INVERSION_S = 50.0  # BIDS has seconds; a longer time can only be in milliseconds


def read_volume(path: Path) -> tuple[NDArray[Any], Doubles]:
    """A file's array, and the matrix (3, 4) from its first three indices to LPS millimetres."""
    file: Any = nibabel.load(path)
    return np.asarray(file.dataobj), (RAS_TO_LPS @ file.affine)[:3] * MM_PER_UNIT.get(
        file.header.get_xyzt_units()[0], 1
    )


def read_nifti(path: Path, layout: Frames) -> Scan:
    """The scan in a NIfTI file. The sidecar gives `InversionTime` or `VolumeTiming`, with one number a frame."""
    data, affine = read_volume(path)
    sidecar = path.with_name(f"{path.name.removesuffix('.gz')[:-4]}.json")
    preparation = layout.preparation or INVERSION
    key = preparation.keys[0]
    ti, time_s = _timing(sidecar, key) if sidecar.exists() else (None, None)
    if layout.preparation and ti is None:
        raise ScanError(f"{sidecar.name} must lie beside the image, with its {key} in seconds for each frame")
    if data.ndim == 3 and data.shape[2] in [len(values) for values in (ti, time_s) if values is not None]:
        data = data[:, :, None]
    if data.ndim != 4 or data.dtype.kind not in "uifc" or not data.size:
        raise ScanError(
            f"{path.name} is {data.dtype} {data.shape}; it must be numbers shaped (column, row, slice, frame), "
            "or have a time in its sidecar for each step along its third axis"
        )
    for name, values in ((key, ti), ("VolumeTiming", time_s)):
        if values is not None and len(values) != data.shape[3]:
            raise ScanError(f"{sidecar.name} has {len(values)} values of {name} for {data.shape[3]} frames")

    (columns, rows), spacing_mm = data.shape[:2], np.linalg.norm(affine[:, :3], axis=0)
    ti_ms = ti if ti is None or ti.max() > LONGEST_INVERSION_S else 1000 * ti
    slices = []
    for number, frames in enumerate(data.transpose(2, 3, 1, 0)):
        centre_mm, size_mm = (
            affine @ [columns // 2, rows // 2, number, 1],
            (rows * spacing_mm[1], columns * spacing_mm[0]),
        )
        plane = SlicePlane(centre_mm, unit(affine[:, 0]), unit(affine[:, 1]), size_mm, spacing_mm[2])
        slices.append(pictures(frames, plane, ti_ms, time_s, preparation))
    return scan_of(slices, "repetition" if ti is None else "set", preparation=preparation)


def _timing(sidecar: Path, key: str) -> tuple[Any, Any]:
    """A single number is a sequence parameter, and no frame's own time."""
    try:
        document = json.loads(sidecar.read_bytes())
        found = (document.get(key), document.get("VolumeTiming", document.get("FrameTimesStart")))
        ti, time_s = (np.array(values, float).ravel() if isinstance(values, list) else None for values in found)
    except (AttributeError, TypeError, ValueError) as error:
        raise ScanError(f"{sidecar.name} is not a JSON object with lists of numbers: {describe(error)}") from None
    return ti, time_s
