"""The bull's-eyes of a page: the inner and outer half of the wall, its middle, and the z-scores."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from stillheart.cli.results.names import quantity_name, reading_order, repeat_suffix
from stillheart.cli.results.report import answer
from stillheart.cli.results.report.maps import colour_scale
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.maps import segments
from stillheart.gadgets.maps.bullseye import N_SEGMENTS, Bullseye, Wedge, label, pooled
from stillheart.gadgets.measurements import rounded
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import PART_KEY, UNITS_KEY, window_of

# For each kind of bull's-eye, what it shows, and the columns that fill a segment from the centre outward.
KINDS = {
    "halves": ("inner and outer half", {"inner_median": "inner", "outer_median": "outer"}),
    "middle": ("mid-wall", {"median": ""}),
    "z": ("z-score of the mid-wall", {"z": ""}),
}
Z_PALETTE, Z_SHOWN = "crameri:vik", (-5.0, 5.0)
HOLE, EMPTY_RING = 0.16, 0.1  # shares of the radius; the rings that were measured share the rest
Rings = dict[float, tuple[float, float]]  # the radii at which each is drawn, by its usual inner one


def figures(images: Iterable[Image], chain: Chain[Any], summary: Summary) -> list[dict[str, Any]]:
    """Each kind that has values, for each bull's-eye among a scan's `images`. A later one replaces an earlier."""
    palettes = {series.name: series.palette for series in chain.series}
    latest = {(found.title, found.repeat): image for image in images if (found := Bullseye.read(image))}
    drawn = []
    for (_, repeat), image in latest.items():
        quantity, units = str(image.meta.get(PART_KEY)), " ".join(image.texts(UNITS_KEY))
        entries = [entry for entry in summary["slices"] if entry["repeat"] == repeat]
        entries = [entry for entry in entries if any(row["units"] == units for row in answer.rows_of(entry, quantity))]
        rows = [row for entry in entries for row in answer.rows_of(entry, quantity) if isinstance(row["segment"], int)]
        if not rows:
            continue
        centre, width = window_of(image) or (0.5, 1.0)
        of_map = colour_scale(palettes.get(quantity, ""), centre - width / 2, centre + width / 2)
        rings = _rings({Wedge.of(row["segment"]).inner for row in rows})
        for kind, (shows, layers) in KINDS.items():
            if not any(row.get(column) is not None for row in rows for column in layers):
                continue
            wedges, condition = _wedges(rows, layers, rings), rows[0].get("condition")
            drawn.append(
                {
                    "kind": kind,
                    "shows": shows,
                    "order": reading_order(quantity, condition),
                    "title": quantity_name(quantity, condition) + repeat_suffix(repeat),
                    "units": "z" if kind == "z" else units,
                    "notes": [_extremes(wedges), *answer.remarks(entries, quantity)] if kind == "halves" else [],
                    "data": {
                        "segments": wedges,
                        "borders": list(rings.values()),
                        **(colour_scale(Z_PALETTE, *Z_SHOWN) if kind == "z" else of_map),
                    },
                }
            )
    return drawn


def _wedges(rows: list[Summary], layers: dict[str, str], rings: Rings) -> list[dict[str, Any]]:
    wedges: list[dict[str, Any]] = []
    for number in range(1, N_SEGMENTS + 1):
        whole = Wedge.of(number)
        inner, outer = rings[whole.inner]
        own = [row for row in rows if row["segment"] == number]
        if not own:
            wedges.append({"wedge": whole._replace(inner=inner, outer=outer), "value": None})
            continue
        step = (outer - inner) / len(layers)
        for n, (column, layer) in enumerate(layers.items()):
            wedge = whole._replace(inner=inner + n * step, outer=inner + (n + 1) * step)
            names = {"name": f"{number} {own[0]['name']} {layer}".strip(), "short_name": f"{number} {layer}".strip()}
            wedges.append({"wedge": wedge, **names, **_value(own, column)})
    return wedges


def _rings(measured: set[float]) -> Rings:
    usual = sorted({Wedge.of(number).inner for number in range(1, N_SEGMENTS + 1)})
    wide = (1 - HOLE - EMPTY_RING * (len(usual) - len(measured))) / len(measured)
    rings, inner = {}, HOLE
    for ring in usual:
        outer = inner + (wide if ring in measured else EMPTY_RING)
        rings[ring], inner = (inner, outer), outer
    return rings


def _value(rows: list[Summary], column: str) -> dict[str, Any]:
    values: dict[bool, list[float]] = defaultdict(list)
    for row in rows:
        if row.get(column) is not None:
            values[row["reliable"]].append(row[column])
    if not values:
        return {"value": None}
    value, reliable = pooled(values)
    value = rounded(value, segments.DIGITS)  # as in the table, or a last digit could differ
    text = answer.z_label(value, reliable) if column == "z" else label(value, reliable)
    return {"value": value, "text": text}


def _extremes(wedges: list[dict[str, Any]]) -> str:
    """Where the lowest and the highest value lie."""
    known = sorted((each for each in wedges if each["value"] is not None), key=lambda each: each["value"])
    return "Min {0[text]} ({0[short_name]})\nMax {1[text]} ({1[short_name]})".format(known[0], known[-1])
