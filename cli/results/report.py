"""report.html: one offline page that shows a scan's results. It holds no text from the scan's header, and no path."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from scipy import ndimage

from stillheart.cli.results import pictures
from stillheart.cli.results.pictures import Chart
from stillheart.cli.results.slices import SliceResults
from stillheart.gadgets.maps.perfusion import FACTOR_KEY
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import trigger_delay_ms
from stillheart.models import MotionModel
from stillheart.models.core.arrays import Floats
from stillheart.models.core.geometry import unit

CINES = {"ORIG": "Original", "MOCO_ONLINE": "Corrected online", "MOCO": "Refined"}
MAPS = {
    "T1": ("T1", "crameri:lipari"),
    "T1SD": ("T1 standard deviation", "bids:viridis"),
    "FLOW": ("Flow", "bids:inferno"),
    "UPSLOPE": ("Upslope", "bids:viridis"),
    "PEAK": ("Peak enhancement", "bids:viridis"),
    "TTP": ("Time to peak", "bids:viridis"),
    "FACTOR": ("Factor", "crameri:oslo"),
}
WHITE_QUANTILE = 0.995
PLANE_REACH_MM = 48.0

Box = tuple[slice, slice]


def render(
    slices: list[SliceResults], summary: Mapping[str, Any], model: MotionModel | None, latencies_ms: Sequence[float]
) -> str:
    """The page."""
    template = resources.files("stillheart.cli.results").joinpath("report.html").read_text(encoding="utf-8")
    charts = [_travel(model)] if model else []
    if len(latencies_ms) > 1:
        charts.append(pictures.chart("Latency (ms)", "frame", range(len(latencies_ms)), {"latency": latencies_ms}))
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            summary=summary,
            settings={name: value for name, value in summary["settings"].items() if value not in ("", ())},
            slices=[_section(results, model) for results in slices],
            charts=charts,
            chart_size=pictures.CHART_SIZE,
        )
    )


def _section(results: SliceResults, model: MotionModel | None) -> dict[str, Any]:
    flat = [name for name, (first, *_) in results.series.items() if first.data.shape[:2] == (1, 1) and first.data.size]
    names = [name for name in CINES if name in flat] or flat  # another server's series have other names
    cines = {name: np.nan_to_num(results.frames(name), posinf=0, neginf=0) for name in names}
    first = next(iter(cines.values()), np.zeros((1, 1, 1), np.float32))
    like = results.series[names[0] if names else next(iter(results.series))]
    width_mm, height_mm, _ = like[0].head.field_of_view
    aspect = width_mm / height_mm if height_mm > 0 < width_mm else first.shape[2] / first.shape[1]
    white, place = float(np.quantile(first[:, ::3, ::3], WHITE_QUANTILE)) or 1.0, _busiest(first)
    box = _around(results.series["FACTOR"]) if "FACTOR" in flat else (slice(None), slice(None))
    return {
        "number": results.number,
        "verdict": results.verdict(),
        "notes": [
            results.flow_note(),
            *(f"Slice tracking, {n} frames: {text}" for text, n in results.tracking().items()),
        ],
        "aspect": aspect,
        "shape": first.shape,
        "cines": [_cine(CINES.get(name, name), frames, white, place) for name, frames in cines.items()],
        "planes": [_cuts(model, image) for image in like] if model else [],
        "maps": [
            _map(image, box, aspect, *MAPS[name]) for name in MAPS if name in flat for image in results.series[name]
        ],
        "charts": _curve_charts(results.curves()),
    }


def _busiest(frames: Floats) -> tuple[float, float]:
    """Where the frames change most, as shares of the height and width. That is usually the heart."""
    change = np.abs(np.diff(frames[:, ::2, ::2], axis=0, append=0 * frames[:1, ::2, ::2]))[
        : max(len(frames) - 1, 1)
    ].mean(axis=0)
    change = ndimage.gaussian_filter(change, np.divide(change.shape, 16), mode="constant")
    row, column = np.divide(np.unravel_index(change.argmax(), change.shape), change.shape)
    return row, column


def _cine(title: str, frames: Floats, white: float, place: tuple[float, float]) -> dict[str, Any]:
    """The frames, and one column and one row against time, where motion shows as ragged edges."""
    grey = pictures.grey(frames, white)
    profiles = (grey[:, :, int(place[1] * grey.shape[2])].T, grey[:, int(place[0] * grey.shape[1])].T)
    return {
        "title": title,
        "frames": [pictures.embedded(frame, "jpeg") for frame in grey],
        "profiles": [pictures.embedded(profile, "png") for profile in profiles],
    }


def _around(factors: list[Image]) -> Box:
    """The box that holds the heart."""
    shown = np.any([image.physical() != 0 for image in factors], axis=0)
    boxes = ndimage.find_objects(ndimage.binary_dilation(shown, iterations=max(shown.shape) // 30 + 1).astype(int))
    return (boxes[0][0], boxes[0][1]) if boxes else (slice(None), slice(None))


def _map(image: Image, box: Box, aspect: float, title: str, palette: str) -> dict[str, Any]:
    whole = np.nan_to_num(np.real(image.physical()))
    values = whole[box]
    top = (image.number("WindowCenter") or 0) + (image.number("WindowWidth") or 0) / 2 or float(values.max()) or 1.0
    picture, bar = pictures.coloured(values, top, palette)
    name = f": {image.meta[FACTOR_KEY]}" if FACTOR_KEY in image.meta else ""
    return {
        "title": title + name + " (none found)" * (not values.any()),
        "picture": picture,
        "bar": bar,
        "top": top,
        "units": image.meta.get("Units", ""),
        "aspect": aspect * (values.shape[1] / whole.shape[1]) / (values.shape[0] / whole.shape[0]),
    }


def _curve_charts(curves: dict[str, Any] | None) -> list[Chart]:
    if not curves:
        return []
    time_s, label, sectors = curves["time_s"], "s" if curves["timed"] else "frame", curves["sectors"]
    top = max(max(sector[when]) for sector in sectors.values() for when in ("before", "after"))
    charts = []
    for when in ("before", "after"):
        title = f"Wall {when} correction: dispersion {np.mean([s[f'dispersion_{when}'] for s in sectors.values()]):.2g}"
        charts.append(pictures.chart(title, label, time_s, {name: s[when] for name, s in sectors.items()}, top))
    return [*charts, pictures.chart("Factors", label, time_s, curves["factors"])]


def _cuts(model: MotionModel, image: Image) -> list[str]:
    """The lines in which the planes of the nearest phase cut a cine frame."""
    view, shape = image.plane(), (image.data.shape[2], image.data.shape[3])
    phase = np.abs(model.trigger_ms - trigger_delay_ms(image)).argmin()
    along_mm = PLANE_REACH_MM * unit(np.cross(model.normal[:, phase], view.normal))
    ends_mm = model.position_mm[:, phase, None] + along_mm[:, None] * [[-1], [1]]
    return [pictures.points(ends[:, ::-1] + 0.5) for ends in view.to_pixels(ends_mm, shape)]


def _travel(model: MotionModel) -> Chart:
    travel_mm = np.linalg.norm(model.position_mm - model.position_mm[:, :1], axis=-1)
    lines = {f"plane {n}": row.tolist() for n, row in enumerate(travel_mm)}
    return pictures.chart("Travel of the planes, apex first (mm)", "ms", model.trigger_ms, lines)
