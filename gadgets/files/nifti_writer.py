"""Results as NIfTI files, each with a JSON sidecar."""

import json
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from stillheart.gadgets.files.nifti import RAS_TO_LPS
from stillheart.gadgets.mrd.preparations import PREPARATIONS
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.results import PART_KEY, UNITS_KEY
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import magnitude


def write_nifti(path: Path, sidecar_path: Path, images: list[Image], plane: SlicePlane) -> None:
    """One series of one slice, and its sidecar. A displacement's two components lie along the fifth axis."""
    first, shape = images[0], (images[0].data.shape[2], images[0].data.shape[3])
    frames = np.array([[magnitude(channel) for channel in image.channels()] for image in images])
    row_mm, column_mm = plane.pixel_mm(shape)
    axes = np.column_stack([plane.read_dir, plane.phase_dir, plane.normal])
    steps_mm = axes * [column_mm, row_mm, plane.thickness_mm or 1]
    affine = RAS_TO_LPS @ nibabel.affines.from_matvec(steps_mm, plane.to_patient(np.zeros(2), shape))  # type: ignore[no-untyped-call]
    data = frames.transpose(3, 2, 0, 1)[:, :, None]
    file: Any = nibabel.Nifti1Image(data if data.shape[4] > 1 else data[..., 0], affine)  # type: ignore[no-untyped-call]
    file.set_qform(affine, "scanner")
    file.set_sform(affine, "scanner")
    file.header.set_xyzt_units("mm", "sec")
    file.to_filename(path)

    sidecar: dict[str, object] = {"Units": first.meta[UNITS_KEY]} if UNITS_KEY in first.meta else {}
    if all(PART_KEY in image.meta for image in images):
        sidecar["VolumeNames"] = [image.meta[PART_KEY] for image in images]
    for key in (kind.keys[0] for kind in PREPARATIONS):
        if None not in (prepared_ms := [image.number(key) for image in images]):
            sidecar[key] = (np.array(prepared_ms) / 1000).tolist()
    if (seconds := times_s(images, first.head.acquisition_time_stamp)).any():
        sidecar["VolumeTiming"] = seconds.tolist()
    sidecar_path.write_text(json.dumps(sidecar, indent=1) + "\n", encoding="utf-8")
