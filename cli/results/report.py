"""report.html: one offline page that shows a scan's results. It holds no text from the scan's header, and no path."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from scipy import ndimage

from stillheart.cli.results import pictures
from stillheart.cli.results.slices import ScanResults, SliceResults
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.measurements import Chart, Figure, Table
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import trigger_delay_ms
from stillheart.gadgets.results import FRAME_SERIES, PART_KEY, UNITS_KEY, Series, window_of
from stillheart.gadgets.tracking.updates import scheduled_model
from stillheart.models import MotionModel
from stillheart.models.core.arrays import Floats
from stillheart.models.core.geometry import unit

WHITE_QUANTILE = 0.995
PLANE_REACH_MM = 48.0

Box = tuple[slice, slice]

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def render(results: ScanResults, chain: Chain[Any], summary: Mapping[str, Any], latencies_ms: Sequence[float]) -> str:
    """The page."""
    charts, model = list(map(_chart, results.measured(Chart, None))), scheduled_model(results.images)
    if len(latencies_ms) > 1:
        charts.append(pictures.chart("Latency (ms)", "frame", range(len(latencies_ms)), {"latency": latencies_ms}))
    return page(
        "report.html",
        summary=summary,
        settings={name: value for name, value in summary["settings"].items() if value is not None},
        slices=[_section(each, results, chain, model) for each in results.slices],
        charts=charts,
        chart_size=pictures.CHART_SIZE,
    )


def page(template: str, **values: object) -> str:
    """One of this package's templates, filled in. Text stays text."""
    return _TEMPLATES.get_template(template).render(values)


def _section(results: SliceResults, scan: ScanResults, chain: Chain[Any], model: MotionModel | None) -> dict[str, Any]:
    flat = [name for name in results.pictures if len(results.series[name][0].data) == 1]
    titles = {series.name: series.title for series in (*FRAME_SERIES, *chain.series) if not series.palette}
    maps = [series for series in chain.series if series.palette and series.name in flat]
    names = [name for name in titles if name in flat] or flat  # another server's series have other names
    cines = {name: np.nan_to_num(results.frames(name), posinf=0, neginf=0) for name in names}
    first = next(iter(cines.values()), np.zeros((1, 1, 1), np.float32))
    like = results.series[names[0] if names else next(iter(results.series))]
    width_mm, height_mm, _ = like[0].head.field_of_view
    aspect = width_mm / height_mm if height_mm > 0 < width_mm else first.shape[2] / first.shape[1]
    white, place = float(np.quantile(first[:, ::3, ::3], WHITE_QUANTILE)) or 1.0, _busiest(first)
    box = _around([image for series in maps for image in results.series[series.name]])
    verdict, figures = scan.tally.of(results.key), scan.measured(Figure, results.key)
    return {
        "name": str(results.key),
        "verdict": verdict,
        "notes": verdict.notes + [f"{each.title}: {each.value} {each.units}" for each in figures if each.title],
        "aspect": aspect,
        "shape": first.shape,
        "cines": [_cine(titles.get(name, name), frames, white, place) for name, frames in cines.items()],
        "planes": [_cuts(model, image) for image in like] if model else [],
        "maps": [_map(image, box, aspect, series) for series in maps for image in results.series[series.name]],
        "tables": [table for table in scan.measured(Table, results.key) if table.title],
        "charts": list(map(_chart, scan.measured(Chart, results.key))),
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


def _around(maps: list[Image]) -> Box:
    """The box that holds all that the maps show."""
    if not maps:
        return slice(None), slice(None)
    shown = np.any([image.physical() != 0 for image in maps], axis=0)
    boxes = ndimage.find_objects(ndimage.binary_dilation(shown, iterations=max(shown.shape) // 30 + 1).astype(int))
    return (boxes[0][0], boxes[0][1]) if boxes else (slice(None), slice(None))


def _map(image: Image, box: Box, aspect: float, series: Series) -> dict[str, Any]:
    whole = np.nan_to_num(np.real(image.physical()))
    values = whole[box]
    centre, width = window_of(image) or (0, 0)
    top = centre + width / 2 or float(values.max()) or 1.0
    picture, bar = pictures.coloured(values, top, series.palette)
    return {
        "title": f"{series.title}: {image.meta[PART_KEY]}" if PART_KEY in image.meta else series.title,
        "picture": picture,
        "bar": bar,
        "top": top,
        "units": image.meta.get(UNITS_KEY, ""),
        "aspect": aspect * (values.shape[1] / whole.shape[1]) / (values.shape[0] / whole.shape[0]),
    }


def _chart(chart: Chart) -> pictures.Chart:
    lines = {line.name: line.values for line in chart.lines}
    return pictures.chart(f"{chart.name}: {chart.y_label}", chart.x_label, chart.x, lines)


def _cuts(model: MotionModel, image: Image) -> list[str]:
    """The lines in which the planes of the nearest phase cut a cine frame."""
    view, shape = image.plane(), (image.data.shape[2], image.data.shape[3])
    phase = np.abs(model.trigger_ms - trigger_delay_ms(image)).argmin()
    along_mm = PLANE_REACH_MM * unit(np.cross(model.normal[:, phase], view.normal))
    ends_mm = model.position_mm[:, phase, None] + along_mm[:, None] * [[-1], [1]]
    return [pictures.points(ends[:, ::-1] + 0.5) for ends in view.to_pixels(ends_mm, shape)]
