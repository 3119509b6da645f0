"""The curves of a first pass: the wall's four sectors before and after correction, and the factors."""

from collections.abc import Iterator

import numpy as np

from stillheart.gadgets.measurements import Chart, Figure, Line, Measurement, Table, rounded
from stillheart.gadgets.refine import RefinedSlice
from stillheart.models import FirstPass, PerfusionMaps
from stillheart.models.anatomy.bearings import find_bearings
from stillheart.models.anatomy.sectors import dispersion, sectors
from stillheart.models.core.arrays import Doubles, magnitude
from stillheart.models.perfusion.factors import FACTOR_NAMES

TIME_DECIMALS = 4  # finer than any scanner's clock


def sector_curves(item: RefinedSlice, maps: PerfusionMaps, first_pass: FirstPass) -> Iterator[Measurement]:
    """The summary's `curves`, the rows of curves.csv, and the report's charts of them."""
    bearings = find_bearings(first_pass.segmentation.labels, item.pixel_mm, item.plane)
    key, wall, frames = item.key, first_pass.heart.midwall, tuple(first_pass.order.tolist())
    x = tuple(first_pass.time_s.round(TIME_DECIMALS).tolist())
    x_label, time_s = ("Time (s)", x) if first_pass.timed else ("Frame", (None,) * len(x))
    yield Figure(key, ("curves", "time_s"), time_s)
    yield Figure(key, ("curves", "frame"), frames)
    yield Figure(key, ("curves", "timed"), first_pass.timed)
    yield Figure(key, ("curves", "oriented"), bearings is not None and bearings.oriented)

    regions = sectors(wall, item.pixel_mm, bearings)
    for name, mask in regions.items():
        flows = maps.flow[mask & np.isfinite(maps.flow)]
        yield Figure(key, ("curves", "sectors", name, "flow"), rounded(np.median(flows)) if flows.size else None)
    signals = {
        "before": np.array([magnitude(item.sources[n].physical()[wall]) for n in first_pass.order]),
        "after": magnitude(item.images[:, wall][first_pass.order]),
    }
    lines: dict[str, list[Line]] = {when: [] for when in signals}
    for when, signal in signals.items():
        for name, mask in regions.items():
            curve = signal[:, mask[wall]].mean(axis=1, dtype=float) / first_pass.gains
            spread = rounded(dispersion(curve, first_pass.time_s))
            lines[when].append(_line(name, curve))
            yield Figure(key, ("curves", "sectors", name, f"dispersion_{when}"), spread)
            yield Figure(key, ("curves", "sectors", name, when), lines[when][-1].values)
        yield Chart(key, f"Wall {when} correction", x_label, "Signal (a.u.)", x, tuple(lines[when]))
    rows = [
        (before.name, *values)
        for before, after in zip(lines["before"], lines["after"])
        for values in zip(time_s, before.values, after.values, frames)
    ]
    yield Table(key, "curves", ("sector", "time_s", "before", "after", "frame"), tuple(rows))

    factors = tuple(_line(name, curve) for name, curve in zip(FACTOR_NAMES, maps.factor_curves))
    for line in factors:
        yield Figure(key, ("curves", "factors", line.name), line.values)
    yield Chart(key, "Factors", x_label, "Signal over the wall's baseline", x, factors)


def _line(name: str, curve: Doubles) -> Line:
    return Line(name, tuple(map(rounded, curve)))
