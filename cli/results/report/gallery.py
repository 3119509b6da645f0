"""The maps of an exam, slice by slice: those of all its scans side by side, centred and turned as the bull's-eye is."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillheart.cli.results.folder import REPORT
from stillheart.cli.results.names import QUANTITY_NAMES, namesake_numbers, quantity_name, reading_order, repeat_suffix
from stillheart.cli.results.report import answer, heart, maps, overlays, unreliable
from stillheart.cli.results.report.layout import Layout
from stillheart.cli.results.slices import ScanResults
from stillheart.cli.results.summary import Summary, slice_key
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.maps.segments import SEGMENTATION, TABLE
from stillheart.gadgets.mrd.records import Image
from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.anatomy.levels import LEVELS
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.geometry import angle_deg, unit
from stillheart.models.pairs.slices import Gap

SIDE_MM = 160.0  # of the square round the heart that the page holds of each map
OTHER_LEVEL_MM = 1.0  # added to the distance from a slice of another level, so that it loses a tie
MARGIN_MM = 4.0  # round the wall, when the page opens


@dataclass(frozen=True)
class Member:
    """One slice of one scan. `images` are its maps that have segments, and `suffix` tells them from namesakes."""

    scan: Summary
    entry: Summary
    suffix: str
    images: dict[str, Image]
    palettes: dict[str, str]
    segmentation: Image
    wall: overlays.Wall

    @property
    def layout(self) -> Layout:
        """That of all its maps."""
        return self.wall.layout

    @property
    def level(self) -> str:
        """Base, mid or apex, or an empty string."""
        return self.entry.get("level") or ""

    @property
    def centre_px(self) -> Doubles:
        """The (row, column) of its left cavity."""
        return np.asarray(np.argwhere(self.wall.labels == LEFT_CAVITY).mean(axis=0))

    def gap(self, other: "Member") -> Gap | None:
        """At the heart. Slices without geometry go by their numbers, and cannot be compared with any that has it."""
        own, others = self.layout.plane, other.layout.plane
        if not (is_placed(own) and is_placed(others)):
            is_same = is_placed(own) == is_placed(others) and self.entry["slice"] == other.entry["slice"]
            return Gap(0.0, 0.0) if is_same else None
        offset_mm = own.to_patient(self.centre_px, self.layout.shape) - others.position_mm
        return Gap(abs(float(offset_mm @ others.normal)), angle_deg(own.normal, others.normal))


def members(scan: Summary, suffix: str, results: ScanResults, chain: Chain[Any]) -> Iterator[Member]:
    """The slices of a scan that have a wall and a map."""
    found = {each.key: each.series for each in results.slices if SEGMENTATION.name in each.series}
    labelled = {key: overlays.labelled(series[SEGMENTATION.name][-1]) for key, series in found.items()}
    palettes = {series.name: series.palette for series in chain.series}
    for entry in scan["slices"]:
        key = slice_key(entry)
        images = {name: found[key][name][-1] for name in answer.quantities(entry) if name in found.get(key, ())}
        if images:
            wall = overlays.Wall.of(*labelled[key], entry, overlays.septum_of(labelled, key.repeat))
            segmentation = found[key][SEGMENTATION.name][-1]
            yield Member(scan, entry, suffix + repeat_suffix(key.repeat), images, palettes, segmentation, wall)


def without_contour(name: str, scan: Summary, results: ScanResults, chain: Chain[Any]) -> list[dict[str, Any]]:
    """A section for the maps of a scan's slices that have no wall, if there are any. They are shown as acquired."""
    entries = {slice_key(entry): entry for entry in scan["slices"] if not answer.quantities(entry)}
    figures = []
    for each in (each for each in results.slices if each.key in entries):
        for series in (one for one in chain.series if one.name in QUANTITY_NAMES and one.name in each.series):
            marked = unreliable.pixels_by_reason(series.name, entries[each.key], None, None)
            title = f"{quantity_name(series.name)}, {str(each.key).lower()}"
            figures += maps.figures(each.series[series.name][-1:], title, series.palette, marked)
    middle = {"x": 0.5, "y": 0.5}
    state = {"heart": {"found": False, "centre": middle, "probe": middle, "zoom": 1}}
    return [{"name": f"{name} without a contour", "maps": figures, "switches": {}, "state": state}] if figures else []


def sections(scans: Iterable[Sequence[Member]]) -> list[dict[str, Any]]:
    """One for each place in the heart, from the base to the apex. The `scans` are those of one study."""
    groups: list[list[Member]] = []
    for scan in scans:
        by_repeat = defaultdict(list)
        for member in scan:
            by_repeat[member.entry["repeat"]].append(member)
        for stack in by_repeat.values():
            _join(groups, stack)
    groups.sort(key=lambda group: LEVELS.index(group[0].level or "mid"))
    names = [f"{group[0].level} slice".strip().capitalize() for group in groups]
    return [_section(group, name + number) for group, name, number in zip(groups, names, namesake_numbers(names))]


def _join(groups: list[list[Member]], stack: list[Member]) -> None:
    """Each group takes at most one slice of a stack, the nearest first. Any that is left starts a group."""
    gaps = {(m, n): member.gap(group[0]) for m, member in enumerate(stack) for n, group in enumerate(groups)}
    near = sorted(
        (gap.distance_mm + OTHER_LEVEL_MM * (stack[m].level != groups[n][0].level), m, n)
        for (m, n), gap in gaps.items()
        if gap and gap.near
    )
    joined: dict[int, int] = {}
    for _, m, n in near:
        if m not in joined and n not in joined.values():
            joined[m] = n
            groups[n].append(stack[m])
    groups += [[member] for m, member in enumerate(stack) if m not in joined]


def _section(group: list[Member], name: str) -> dict[str, Any]:
    first = group[0]
    guide = next((each.wall for each in group if each.wall.bearings and each.wall.bearings.oriented), None)
    figures = [figure for member in group for figure in _figures(member, first, guide)]
    offsets_mm = [(np.argwhere(each.wall.labels == WALL) - each.centre_px) * each.layout.pixel for each in group]
    radius_mm = max(float(np.linalg.norm(each, axis=1).max()) for each in offsets_mm)
    probe = _placement(first, guide) @ [*(heart.in_wall(first.wall.labels)[::-1] + 0.5), 1]
    opening = {"centre": {"x": 0.5, "y": 0.5}, "probe": dict(zip("xy", probe.tolist()))}
    return {
        "name": name,
        "assumed": any(row.get("level_assumed") for each in group for row in each.entry[TABLE]),
        "turned": guide is not None,
        "maps": sorted(figures, key=lambda each: each["order"]),
        "switches": {"contours": "Contours"} | ({"names": "Segment numbers"} if guide else {}),
        "state": {"heart": opening | {"found": True, "zoom": SIDE_MM / (2 * (radius_mm + MARGIN_MM))}},
    }


def _placement(member: Member, guide: overlays.Wall | None) -> Doubles:
    """The matrix (2, 3) from (x, y, 1), in pixels from the corner, to shares of a square round the cavity.

    All maps of a slice are turned by the patient directions of one `guide`: the septum left, the anterior wall up.
    """
    turn = np.array([[0.0, 1.0], [1.0, 0.0]])  # (x, y) from (row, column)
    if guide and guide.bearings:
        directions = np.array([guide.bearings.septal, guide.bearings.anterior]) @ guide.layout.plane.axes
        turn = -unit(directions @ member.layout.plane.axes.T)
    linear = turn * member.layout.pixel / SIDE_MM
    return np.column_stack([linear[:, ::-1], 0.5 - linear @ (member.centre_px + 0.5)])


def _figures(member: Member, first: Member, guide: overlays.Wall | None) -> Iterator[dict[str, Any]]:
    placement, entry, (n_rows, n_columns) = _placement(member, guide), member.entry, member.layout.shape
    rows, columns = np.indices(member.layout.shape) + 0.5
    shares = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ placement.T
    in_square = (np.abs(shares - 0.5) <= 0.5).all(axis=-1)
    overlay = overlays.overlay(member.layout, member.wall)
    overlay["orientation"] = {}
    for mark in overlay["names"]:
        x, y = placement @ [mark["x"] * n_columns, mark["y"] * n_rows, 1]
        mark.update(text=mark["text"].split()[0], x=x, y=y, across=0, down=0)
    gap = member.gap(first)
    apart = [f"This slice and that of the first scan lie {gap}"] if gap and not gap.coincide else []
    if member.level not in ("", first.level):
        apart.append(f"Its segments are numbered as {member.level}")
    for name, image in member.images.items():
        condition = answer.rows_of(entry, name)[0].get("condition")
        marked = unreliable.pixels_by_reason(name, entry, member.wall, member.segmentation)
        (figure,) = maps.figures([image], "", member.palettes[name], marked, in_square)
        figure["data"]["placement"] = placement.T.ravel().tolist()
        yield figure | {
            "title": quantity_name(name, condition) + member.suffix,
            "order": reading_order(name, condition),
            "link": f"{member.scan['folder']}/{REPORT}",
            "notes": [*answer.remarks([entry], name), *apart],
            "overlay": overlay,
        }
