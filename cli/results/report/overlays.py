"""What can be drawn over a slice: contours, the names of its segments, and the patient's directions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.cli.results.report.cines import finite_magnitude
from stillheart.cli.results.report.layout import Layout
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.maps.segments import TABLE
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.models.anatomy.aha import segment_arcs
from stillheart.models.anatomy.bearings import Bearings, find_bearings, is_placed
from stillheart.models.anatomy.wall import LEFT_CAVITY, RIGHT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Doubles, Mask

NAME_OFFSET_MM = 8.0  # from the middle of a segment, outward
LEAST_COSINE = 0.25  # a direction is named by each patient axis that it follows at least so closely
LETTERS = ("RL", "AP", "FH")  # toward the negative and the positive end of each axis of LPS


class Wall(NamedTuple):
    """A slice's labels, and the pixels and AHA numbers of its `segments`, by their names."""

    layout: Layout
    labels: Labels
    bearings: Bearings | None
    segments: dict[str, Mask]
    numbers: dict[str, int]

    @classmethod
    def of(cls, layout: Layout, labels: Labels, entry: Summary, toward_septum: Doubles | None) -> "Wall":
        """That of the slice with this `entry` in the summary."""
        rows = entry.get(TABLE, ())
        numbers = {row["name"]: row["segment"] for row in rows if isinstance(row["segment"], int)}
        bearings = find_bearings(labels, layout.pixel, layout.plane, toward_septum) if numbers else None
        arcs = (
            segment_arcs(bearings.angles_deg(layout.shape, layout.pixel), bearings, rows[0]["level"])
            if bearings
            else {}
        )
        segments = {name: arc & (labels == WALL) for name, arc in arcs.items()}
        return cls(layout, labels, bearings, {name: each for name, each in segments.items() if each.any()}, numbers)


def labelled(segmentation: Image) -> tuple[Layout, Labels]:
    """The layout and the labels of a SEGMENTATION image."""
    return Layout.of(segmentation), np.rint(finite_magnitude(segmentation)).astype(np.uint8)


def overlay(layout: Layout, wall: Wall | None) -> dict[str, Any]:
    """The overlays of a slice. `switches` names those that it has."""
    contours, names = "", []
    if wall:
        regions = wall.labels.copy()
        for name, segment in wall.segments.items():
            regions[segment] = RIGHT_CAVITY + wall.numbers[name]
            if wall.bearings:
                names.append(
                    _name(f"{wall.numbers[name]} {name}", np.argwhere(segment), wall.bearings.centre_mm, layout)
                )
        contours = _borders(regions)
    orientation = _orientation(layout) if is_placed(layout.plane) else {}
    switches = {"contours": "Contours", "names": "Segment names", "orientation": "Orientation"}
    parts = {"contours": contours, "names": names, "orientation": orientation}
    return parts | {"shape": layout.shape, "switches": {name: text for name, text in switches.items() if parts[name]}}


def septum_of(slices: Mapping[SliceKey, tuple[Layout, Labels]], repeat: int) -> Doubles | None:
    """The septum's patient direction in the first slice of a `repeat` that shows it. It placed the others' segments."""
    for key, (layout, labels) in slices.items():
        if (
            key.repeat == repeat
            and is_placed(layout.plane)
            and (labels == WALL).any()
            and (labels == LEFT_CAVITY).any()
        ):
            bearings = find_bearings(labels, layout.pixel, layout.plane)
            if bearings and bearings.seen:
                return bearings.septal @ layout.plane.axes
    return None


def _name(text: str, pixels: NDArray[np.intp], centre_mm: Doubles, layout: Layout) -> dict[str, Any]:
    outward_mm = pixels.mean(axis=0) * layout.pixel - centre_mm
    down, across = (outward := outward_mm / (np.linalg.norm(outward_mm) or 1)).round(2).tolist()
    place = layout.place((centre_mm + outward_mm + NAME_OFFSET_MM * outward) / layout.pixel)
    return {"text": text, "down": down, "across": across, **place}


def _borders(regions: Labels) -> str:
    """An SVG path along each edge between pixels of two regions, so that it shows exactly which pixels each has."""
    level = (f"M{column} {row + 1}h1" for row, column in np.argwhere(regions[1:] != regions[:-1]).tolist())
    upright = (f"M{column + 1} {row}v1" for row, column in np.argwhere(regions[:, 1:] != regions[:, :-1]).tolist())
    return "".join([*level, *upright])


def _orientation(layout: Layout) -> dict[str, str]:
    down, right = layout.plane.axes
    return {"top": _letters(-down), "bottom": _letters(down), "left": _letters(-right), "right": _letters(right)}


def _letters(direction: Doubles) -> str:
    """The nearest axis comes first, as in DICOM's Patient Orientation."""
    axes = [axis for axis in np.argsort(-np.abs(direction)) if abs(direction[axis]) >= LEAST_COSINE]
    return "".join(LETTERS[axis][int(direction[axis] > 0)] for axis in axes[:2])
