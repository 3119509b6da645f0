"""NIfTI files, with their timing in a JSON sidecar. Their axes are (column, row, slice, frame), and RAS."""

from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.files.arrays import Choice, field_strength, pictures, scan_of
from stillheart.gadgets.files.sequence_tags import IMAGINARY, REAL
from stillheart.gadgets.files.sidecar import Sidecar, describe_sidecars, holding_frames
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.preparations import T2_PREPARATION, as_ms, times_ms
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.mrd.table import FrameTable
from stillheart.gadgets.mrd.timing import INVERSION, Preparation
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.geometry import unit

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
S_PER_UNIT = {"sec": 1.0, "msec": 0.001, "usec": 1e-6}
SAME_AFFINE_MM = 0.5

Volume = tuple[NDArray[Any], Doubles]


class _Series(NamedTuple):
    """Pixels (column, row, slice, frame), and the times of the frames where they are known."""

    data: NDArray[Any]
    affine: Doubles
    prepared_ms: Doubles | None
    time_s: Doubles | None


def read_volume(path: Path) -> Volume:
    """A file's array, and the matrix (3, 4) from its first three indices to LPS millimetres."""
    file: Any = nibabel.load(path)
    mm_per_unit = MM_PER_UNIT.get(file.header.get_xyzt_units()[0], 1)
    return np.asarray(file.dataobj), mm_per_unit * (RAS_TO_LPS @ file.affine)[:3]


def read_nifti(paths: list[Path], layout: Frames, choice: Choice) -> Scan:
    """The scan in one NIfTI file, or in a file for each frame. Phase images and maps among them are passed over."""
    everything = [Sidecar(path) for path in paths]
    if not (sidecars := holding_frames(everything)):
        raise ScanError(
            f"{paths[0].name} is a map, or a phase or imaginary image; the magnitude or real images are needed"
        )
    sidecar, volumes = sidecars[0], [_signal(each, everything) for each in sidecars]
    if len(sidecars) == 1:
        data, affine, prepared_ms, time_s = _whole(volumes[0], sidecar, layout, choice)
    else:
        data, affine, prepared_ms, time_s = _joined(volumes, sidecars, layout, choice)
    preparation = layout.preparation or INVERSION
    (columns, rows), spacing_mm = data.shape[:2], np.linalg.norm(affine[:, :3], axis=0)
    size_mm = (rows * spacing_mm[1], columns * spacing_mm[0])
    slices = []
    for number, frames in enumerate(data.transpose(2, 3, 1, 0)):
        centre_mm = affine @ [columns // 2, rows // 2, number, 1]
        plane = SlicePlane(centre_mm, unit(affine[:, 0]), unit(affine[:, 1]), size_mm, spacing_mm[2])
        each_ms = choice.given_ms(preparation, len(frames)) or prepared_ms
        slices.append(pictures(frames, plane, each_ms, time_s, preparation))
    counter = "repetition" if slices[0][0].prepared_ms is None else "set"
    about = field_strength(sidecar.number("MagneticFieldStrength"))
    parameters = sidecar.first_pass_parameters() if layout.first_pass else {}
    return scan_of(slices, counter, about, preparation=preparation, parameters=parameters)


def _signal(sidecar: Sidecar, everything: list[Sidecar]) -> Volume:
    """A file's pixels without Philips's scale for display, and with their imaginary part if that is there."""
    data, affine = read_volume(sidecar.image)
    if sidecar.display_gain != 1:
        data = data / sidecar.display_gain
    imaginary = [each for each in everything if each.component == IMAGINARY]
    if sidecar.component != REAL or not imaginary:
        return data, affine
    parts = [_signal(each, [])[0] for each in imaginary if each.moment == sidecar.moment]
    if [part.shape for part in parts] != [data.shape]:
        raise ScanError(f"{sidecar.image.name} is a real part, and not just one of the imaginary parts matches it")
    return data + 1j * parts[0], affine


def as_frames(data: NDArray[Any], sidecar: Sidecar, n_given: int = 0) -> NDArray[Any]:
    """A file's array with any frames along the fourth axis. `n_given` is how many times the user gives.

    They may lie along the third, if there is a time for each step of it.
    """
    if data.ndim > 4 and sum(length > 1 for length in data.shape[3:]) <= 1:  # ITK puts a series along the fifth axis
        data = data.reshape(*data.shape[:3], -1)
    if data.ndim > 2 and data.shape[3:] in ((), (1,)) and data.shape[2] in (n_given, *sidecar.list_lengths):
        data = data.reshape(*data.shape[:2], 1, -1)
    return data


def _whole(volume: Volume, sidecar: Sidecar, layout: Frames, choice: Choice) -> _Series:
    path, data, affine = sidecar.image, as_frames(volume[0], sidecar, len(choice.prepared_ms)), volume[1]
    n_frames = data.shape[-1] if data.ndim > 2 else 1
    needed = [layout.preparation] if layout.preparation and not choice.prepared_ms else []
    table, prepared_ms = describe_sidecars([sidecar], n_frames, needed), None
    if needed:
        prepared_ms = times_ms(needed[0], table)
        if prepared_ms is None:
            _refuse_gradient_echoes(table, needed[0])
            raise ScanError(_lost_times(sidecar, needed[0], data.shape))
    elif not layout.preparation and (listed := sidecar.each(n_frames, INVERSION.keys[0])).size:
        prepared_ms = as_ms(listed)  # the results carry them on
    if data.ndim != 4 or data.dtype.kind not in "uifc" or not data.size:
        raise ScanError(
            f"{path.name} is {data.dtype} {data.shape}; it must be numbers shaped (column, row, slice, frame), "
            "or have a time in its sidecar for each step along its third axis"
        )
    time_s = table.time_s if table.time_s.size else None
    # A prepared series rests between its inversions, so an even step would be only a mean.
    if time_s is None and not layout.preparation and (step_s := sidecar.even_step_s(n_frames, _header_step_s(path))):
        time_s = step_s * np.arange(n_frames, dtype=float)
    return _Series(data, affine, prepared_ms, time_s)


def _header_step_s(path: Path) -> float:
    """Zero if it has no unit, or is exactly 1, which is what writers put where they were given none."""
    file: Any = nibabel.load(path)
    step = float(file.header["pixdim"][4])
    return 0.0 if step == 1 else step * S_PER_UNIT.get(file.header.get_xyzt_units()[1], 0.0)


def _lost_times(sidecar: Sidecar, preparation: Preparation, shape: tuple[int, ...]) -> str:
    name, key = sidecar.path.name, preparation.keys[0]
    if np.prod(shape[2:]) == 1:
        return "The NIfTI file holds one frame; if each frame has a file of its own, give their folder"
    if not sidecar.path.exists():
        return f"{name} must lie beside the image, with its {key} in seconds for each frame; or {preparation.remedy}"
    kept = f"only one {key}" if key in sidecar.values else f"no {key}"
    return (
        f"The {preparation.name}s were lost in the conversion to NIfTI: {name} has {kept}, and dcm2niix keeps no more "
        f"than one. Use the DICOM files, or {preparation.remedy}"
    )


def _refuse_gradient_echoes(table: FrameTable, preparation: Preparation) -> None:
    if preparation is T2_PREPARATION and table.gradient_echo and len(set(table.echo_ms)) > 1:
        raise ScanError("By their sidecar, the frames are the gradient echoes of a T2* or Dixon scan, which give no T2")


def _joined(volumes: list[Volume], each: list[Sidecar], layout: Frames, choice: Choice) -> _Series:
    """dcm2niix writes a file for each series, and for each of Philips's trigger delays."""
    refusal = f"The folder holds several NIfTI files ({', '.join(sidecar.image.name for sidecar in each)})"
    first, affine = volumes[0]
    numbers = {sidecar.number("SeriesNumber") for sidecar in each}
    alike = all(
        data.shape == first.shape and np.allclose(own, affine, rtol=0, atol=SAME_AFFINE_MM) for data, own in volumes
    )
    if not (layout.preparation and alike and np.prod(first.shape[3:]) == 1 and len(numbers) in (1, len(each))):
        raise ScanError(f"Give one file, or use batch. {refusal} that are not the frames of one scan")
    table = describe_sidecars(each, len(each), [layout.preparation], choice.timing)
    prepared_ms = times_ms(layout.preparation, table)
    if prepared_ms is None or len(set(prepared_ms)) < len(each):
        _refuse_gradient_echoes(table, layout.preparation)
        delays_differ = len(set(table.trigger_ms)) == len(each)
        hint = "If their trigger delays are the inversion times, add --timing trigger. " if delays_differ else ""
        raise ScanError(f"{hint}{refusal} without a different {layout.preparation.keys[0]} for each")
    order = np.lexsort((prepared_ms, table.time_s))
    data = np.stack([volumes[n][0].reshape(*first.shape[:2], -1) for n in order], axis=3)
    return _Series(data, affine, prepared_ms[order], table.time_s[order] if table.time_s.all() else None)
