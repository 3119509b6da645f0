"""What a reader calls a scan and its maps, and the names of its exported files. All follow from its summary alone."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stillheart.gadgets.mrd.identity import Role, SliceKey

DICOM, NIFTI = "dicom", "nifti"
# In the order in which a reader goes through them.
QUANTITY_NAMES = {
    "T1": "T1",
    "T2": "T2",
    "FLOW": "flow",
    "RESERVE": "flow reserve",
    "RESERVE_INDEX": "reserve index",
    "AVERAGE": "late enhancement",
    "PSIR": "late enhancement, PSIR",
    "ECV": "ECV",
}
OF_PAIRS = ("RESERVE", "RESERVE_INDEX", "ECV")
CONDITIONS = {"T1": ("native", "post-contrast"), "T2": ("post-contrast",), "FLOW": ("stress", "rest")}  # those named
CHAIN_NAMES = {
    "molli": "T1",
    "sasha": "T1",
    "t2": "T2",
    "perfusion": "First pass",
    "average": "Late enhancement",
    "moco": "Motion correction",
    "recon": "Reconstruction",
    "tracking": "Tagged cines",
    "breathing": "Breathing scout",
}


def quantity_name(quantity: str, condition: str | None = None) -> str:
    """Such as "Native T1", from those two cells of a segment's row. Another package's map keeps its own name."""
    if quantity not in QUANTITY_NAMES:
        return quantity
    name = f"{condition} " * (condition in CONDITIONS.get(quantity, ())) + QUANTITY_NAMES[quantity]
    return name[0].upper() + name[1:]


def reading_order(quantity: str, condition: str | None = None) -> tuple[int, bool]:
    """A key that sorts maps as they are read: stress before rest, and T1 after contrast beside its ECV."""
    order = list(QUANTITY_NAMES)
    if (quantity, condition) == ("T1", "post-contrast"):
        return order.index("PSIR"), True
    return order.index(quantity) if quantity in order else len(order), condition == "rest"


def scan_name(summary: Mapping[str, Any]) -> str:
    """A scan is called after its own map or, if it has none, after its chain. It may be an entry of an exam."""
    chain = str(summary.get("chain") or summary.get("settings", {}).get("pipeline") or "Scan")
    rows = (row for entry in summary.get("slices", ()) for row in entry.get("segments", ()))
    own = next((row for row in rows if row["quantity"] not in OF_PAIRS), None)
    name = quantity_name(own["quantity"], own.get("condition")) if own else CHAIN_NAMES.get(chain, chain)
    return name + " (SASHA)" * (chain == "sasha")


def scan_suffix(name: str) -> str:
    """The end of a scan's name that tells it from its like, and that the names of its maps take too."""
    return "".join(re.findall(r" \(SASHA\)| #\d+$", name))


def scan_names(scans: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those of an exam's scans. Namesakes within a study are numbered in their order."""
    named = [(scan.get("study"), scan_name(scan)) for scan in scans]
    return [
        name + f" #{named[: n + 1].count((study, name))}" * (named.count((study, name)) > 1)
        for n, (study, name) in enumerate(named)
    ]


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


def exported_paths(summary: Mapping[str, Any]) -> list[Path]:
    """Every path that an export of this result can have written."""
    formats = [name for name in summary.get("files", ()) if name in (DICOM, NIFTI)]
    if not formats:
        return []
    paths: list[Path] = []
    entries, n_images = summary["slices"], Counter[str]()
    keys = [SliceKey(each["slice"], each.get("repeat", 0), Role(each.get("role", Role.MYOCARDIAL))) for each in entries]
    for key, entry in zip(keys, entries):
        n_images.update(entry["images"])
        for series in entry["images"]:
            paths += nifti_paths(series, slice_label(key, keys))
    for series, count in n_images.items():
        paths += dicom_paths(series, count)
    return [path for path in paths if path.parts[0] in formats]
