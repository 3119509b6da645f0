"""The page of a cohort: a row for each subject, with its verdict, key numbers and maps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from stillheart.cli.results import names
from stillheart.cli.results.folder import IMAGES, REPORT, refuse_foreign
from stillheart.cli.results.normals import LIMIT_SD
from stillheart.cli.results.report.templating import page
from stillheart.cli.results.report.thumbnails import Thumbnail, thumbnails
from stillheart.cli.results.summary import (
    Summary,
    frames_left_out,
    is_usable,
    notes,
    scans_of,
    segment_rows,
    several_studies,
    severity_rank,
    slice_key,
    worst_quality,
)
from stillheart.gadgets import chain as chains
from stillheart.gadgets.maps.bullseye import label
from stillheart.gadgets.mrd.errors import ScanError, printable, reading
from stillheart.gadgets.verdict import Outcome

MARK = '<meta name="generator" content="Stillheart, the page of a cohort">'
MOTION = {"motion_found_mm": "Motion found", "motion_left_mm": "Motion left"}


class Column(NamedTuple):
    """One kind of map. Values in other units, or from another chain, never share a column."""

    order: tuple[int, bool]
    name: str
    units: str
    chain: str

    @property
    def title(self) -> str:
        """Its heading."""
        return self.name + names.chain_suffix(self.chain)


class _Map(NamedTuple):
    """One map of one slice: its rows of segments, of which there may be none, and the address of its scan's page."""

    rows: list[Summary]
    picture: Thumbnail | None
    where: str
    link: str


def check_page(folder: Path, force: bool) -> None:
    """Fail before any work is done if the folder has a page that is not a cohort's, such as a scan's."""
    refuse_foreign(folder / REPORT, lambda content: MARK.encode() in content, force)


def render(summaries: Mapping[str, Summary], folder: Path, unit: str) -> str:
    """The page of the results in `folder`, by their subfolders' names. `unit` is what each is: a scan or an exam."""
    subjects = sorted((_subject(name, each, folder) for name, each in summaries.items()), key=_worst_first)
    verdicts = Counter(subject["verdict"] for subject in subjects)
    return page(
        "cohort.html",
        mark=MARK,
        version=version("stillheart"),
        unit=unit,
        verdicts=verdicts,
        subjects=subjects,
        columns=sorted({column for subject in subjects for column in subject["cells"]}),
        motion=MOTION,
        with_z=any(subject["largest_z"] is not None for subject in subjects),
        limit_sd=LIMIT_SD,
        with_segments=any(subject["n_rows"] for subject in subjects),
    )


def _worst_first(subject: dict[str, Any]) -> tuple[int, int, float, str]:
    severity = severity_rank(subject["verdict"])
    unreliable_share = subject["n_unreliable"] / (subject["n_rows"] or 1)
    return -severity, -len(subject["faults"]), -unreliable_share, subject["name"]


def _subject(name: str, summary: Summary, folder: Path) -> dict[str, Any]:
    scans = scans_of(summary)
    found: dict[Column, list[_Map]] = defaultdict(list)
    faults = several_studies(summary)
    for scan in scans:
        place = Path(name, scan.get("folder") or "")
        try:
            pictures = _pictures(scan, folder / place / IMAGES)
        except ScanError:
            pictures = []
            faults.append(f"{names.scan_name(scan)}: its {IMAGES} cannot be read")
        for column, each in _maps(scan, pictures, _link(place)):
            found[column].append(each)
    faults += [
        f"{column.title}: no wall was found" for column, maps in found.items() if not all(each.rows for each in maps)
    ]
    rows = [row for scan in scans for _, row in segment_rows(scan)]
    entries = [entry for scan in scans for entry in scan["slices"]]
    return {
        "name": printable(name),
        "link": _link(Path(name)) if "files" in summary else None,
        "verdict": summary["verdict"],
        "reason": _reason(summary),
        "faults": faults,
        "notes": notes(summary),
        "n_rows": len(rows),
        "n_unreliable": sum(not is_usable(row) for row in rows),
        "n_left_out": sum(len(frames_left_out(entry)) for entry in entries),
        "motion": {key: worst_quality(entries, key) for key in MOTION},
        "largest_z": _largest_z(rows),
        "cells": {column: _cell(maps) for column, maps in found.items()},
    }


def _link(place: Path) -> str:
    return quote((place / REPORT).as_posix(), errors="surrogateescape")


def _reason(summary: Summary) -> str:
    """An exam's names its scans as a reader does."""
    if "scans" not in summary:
        return str(summary["reason"])
    entries = [*zip(names.scan_names(summary["scans"]), summary["scans"])]
    entries += [(each["source"], each) for each in summary["passed_over"]]
    return "; ".join(f"{name}: {each['reason']}" for name, each in entries if each["verdict"] != Outcome.OK.value)


def _pictures(scan: Summary, path: Path) -> list[Thumbnail]:
    """Those of the maps that a reader knows by name, or that have numbers. Raises `ScanError`."""
    sent = {name for entry in scan["slices"] for name in entry["images"]}
    wanted = sent & {*names.QUANTITY_NAMES, *(row["quantity"] for _, row in segment_rows(scan))}
    if not wanted:
        return []
    with reading(path.name):
        kinds = [each for each in chains.find(scan["settings"]["pipeline"]).series if each.name in wanted]
        return list(thumbnails(path, kinds))


def _maps(scan: Summary, pictures: list[Thumbnail], link: str) -> Iterator[tuple[Column, _Map]]:
    """A slice without a wall has pictures and no rows. A pair of slices that lie apart has rows and no picture."""
    for entry in scan["slices"]:
        key = slice_key(entry)
        drawn = {each.series.name: each for each in pictures if each.key == key}
        rows, where = entry.get("segments", []), ", ".join(filter(None, [str(key), entry.get("level")]))
        units = {name: each.units for name, each in drawn.items()} | {row["quantity"]: row["units"] for row in rows}
        for quantity in units:
            named = entry.get("condition") in names.CONDITIONS.get(quantity, ())
            kind = quantity, entry["condition"] if named else None
            column = Column(
                names.reading_order(*kind), names.quantity_name(*kind), units[quantity], scan["settings"]["pipeline"]
            )
            own = [row for row in rows if row["quantity"] == quantity]
            yield column, _Map(own, drawn.get(quantity), where, link)


def _cell(maps: list[_Map]) -> dict[str, Any]:
    """It sorts by the mean of its reliable walls."""
    slices = list(map(_slice, maps))
    values = [each["value"] for each in slices if each["value"] is not None]
    return {"slices": slices, "value": sum(values) / len(values) if values else None}


def _slice(one: _Map) -> dict[str, Any]:
    wall = next((row for row in one.rows if row["segment"] == "wall" and row["median"] is not None), None)
    numbered = [row for row in one.rows if isinstance(row["segment"], int)]
    medians = [row["median"] for row in numbered if is_usable(row)]
    doubts = dict.fromkeys(row["doubt"] for row in one.rows if row["doubt"])
    window = " to ".join(f"{each:.4g}" for each in one.picture.shown) if one.picture else ""
    return {
        "picture": one.picture and one.picture.address,
        "link": one.link,
        "about": "; ".join(filter(None, [one.where, window and f"window {window}", *doubts])),
        "text": label(wall["median"], wall["reliable"]) if wall else "no value",
        "value": wall["median"] if wall and wall["reliable"] else None,
        "z": wall and wall.get("z"),
        "note": wall["note"].partition(":")[0] if wall else "",
        "extremes": [label(each, reliable=True) for each in (min(medians), max(medians))] if medians else None,
        "unreliable": [row["segment"] for row in numbered if not is_usable(row)],
        "outside": [row["segment"] for row in numbered if abs(row.get("z") or 0) > LIMIT_SD],
    }


def _largest_z(rows: list[Summary]) -> float | None:
    """That of the muscle which is furthest from zero."""
    scores: list[float] = [row["z"] for row in rows if row.get("z") is not None and row["segment"] != "blood"]
    return max(scores, key=abs, default=None)
