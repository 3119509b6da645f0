"""The names of a result's exported files. They follow from its summary alone, so a rerun can find them all."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stillheart.cli.results.summary import Summary, slice_key
from stillheart.gadgets.mrd.identity import SliceKey

DICOM, NIFTI = "dicom", "nifti"


def file_name(name: str) -> str:
    """A series' or table's name as part of a path. A server chooses these names."""
    return re.sub(r"\W+", "_", name)[:60]


def slice_label(key: SliceKey, keys: Iterable[SliceKey]) -> str:
    """A slice's number, and its repeat and role where the number alone would not tell it from the other `keys`."""
    namesakes = [other for other in keys if other.slice == key.slice]
    repeat = f"_repeat{key.repeat}" if key.repeat > min(other.repeat for other in namesakes) else ""
    role = "_arterial" if key.arterial and not all(other.arterial for other in namesakes) else ""
    return f"{key.slice}{repeat}{role}"


def nifti_paths(series: str, label: str) -> tuple[Path, Path]:
    """The image and the sidecar of one series of one slice."""
    stem = f"{file_name(series)}_slice{label}"
    return Path(NIFTI, f"{stem}.nii.gz"), Path(NIFTI, f"{stem}.json")


def dicom_paths(series: str, n_images: int) -> list[Path]:
    """The files of one series, over all slices."""
    return [Path(DICOM, file_name(series), f"{number:05d}.dcm") for number in range(1, n_images + 1)]


def exported_paths(summary: Summary) -> list[Path]:
    """Every path that an export of this result can have written."""
    formats = [name for name in summary.get("files", ()) if name in (DICOM, NIFTI)]
    if not formats:
        return []
    paths: list[Path] = []
    entries, n_images = summary["slices"], Counter[str]()
    keys = list(map(slice_key, entries))
    for key, entry in zip(keys, entries):
        n_images.update(entry["images"])
        for series in entry["images"]:
            paths += nifti_paths(series, slice_label(key, keys))
    for series, count in n_images.items():
        paths += dicom_paths(series, count)
    return [path for path in paths if path.parts[0] in formats]
