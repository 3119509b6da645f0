"""What can be drawn over a slice: contours, the names of its segments, and the patient's directions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.cli.results.report.layout import Layout
from stillheart.cli.results.summary import Summary
from stillheart.models.anatomy.aha import segment_arcs
from stillheart.models.anatomy.bearings import find_bearings, is_placed
from stillheart.models.anatomy.wall import LEFT_CAVITY, RIGHT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Doubles

NAME_OFFSET_MM = 8.0  # from the middle of a segment, outward
LEAST_COSINE = 0.25  # a direction is named by each patient axis that it follows at least so closely
LETTERS = ("RL", "AP", "FH")  # toward the negative and the positive end of each axis of LPS


def overlay(
    layout: Layout, labels: Labels | None, rows: list[Summary], toward_septum: Doubles | None
) -> dict[str, Any]:
    """The overlays of a slice whose table of segments has these `rows`. `switches` names those that it has."""
    contours, names = "", []
    if labels is not None:
        regions = labels.copy()
        numbers = {row["name"]: row["segment"] for row in rows if isinstance(row["segment"], int)}
        if numbers and (bearings := find_bearings(labels, layout.pixel, layout.plane, toward_septum)):
            arcs = segment_arcs(bearings.angles_deg(layout.shape, layout.pixel), bearings, rows[0]["level"])
            for name, arc in arcs.items():
                if (segment := arc & (labels == WALL)).any():
                    regions[segment] = RIGHT_CAVITY + numbers[name]
                    names.append(_name(f"{numbers[name]} {name}", np.argwhere(segment), bearings.centre_mm, layout))
        contours = _borders(regions)
    orientation = _orientation(layout) if is_placed(layout.plane) else {}
    switches = {"contours": "Contours", "names": "Segment names", "orientation": "Orientation"}
    parts = {"contours": contours, "names": names, "orientation": orientation}
    return parts | {"shape": layout.shape, "switches": {name: text for name, text in switches.items() if parts[name]}}


def septum_of(slices: Iterable[tuple[Layout, Labels]]) -> Doubles | None:
    """The septum's patient direction in the first slice that shows it, by which the others' segments were placed."""
    for layout, labels in slices:
        if is_placed(layout.plane) and (labels == WALL).any() and (labels == LEFT_CAVITY).any():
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
