"""Charts for the page, and where their cursors stand at each frame."""

from collections.abc import Sequence
from typing import Any

from stillheart.cli.results.report.templating import json_numbers
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.measurements import Chart, Line
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import elapsed_ms, trigger_delay_ms
from stillheart.gadgets.tracking.scouting import BEAT_AXIS
from stillheart.gadgets.tracking.tagging import TRIGGER_AXIS

Cursor = Sequence[float | None]  # for each frame of a slice, its place on the x axis


def figure(chart: Chart, cursor: Cursor = (), peers: Sequence[Chart] = ()) -> dict[str, Any]:
    """One chart. It has the same scale as any of its `peers` that shows the same quantity, so that they compare."""
    alike = [line for each in peers if each.y_label == chart.y_label for line in each.lines]
    return {
        "title": chart.name,
        "x_label": chart.x_label,
        "y_label": chart.y_label,
        "x": json_numbers(chart.x),
        "lines": [{"name": line.name, "values": json_numbers(line.values)} for line in chart.lines],
        "top": max((value for line in alike for value in json_numbers(line.values) if value is not None), default=0),
        "cursor": json_numbers(cursor),
    }


def latency(latencies_ms: Sequence[float]) -> dict[str, Any] | None:
    """That of each frame, if there are several."""
    frames, line = tuple(range(len(latencies_ms))), Line("latency", tuple(round(each, 2) for each in latencies_ms))
    return figure(Chart(None, "Latency", "Frame", "Latency (ms)", frames, (line,))) if len(frames) > 1 else None


def slice_cursor(chart: Chart, entry: Summary, n_frames: int) -> Cursor:
    """For a slice's own chart. The curves of a first pass name their frames; any other needs a point for each."""
    frames = entry.get("curves", {}).get("frame", ())
    if len(frames) == len(chart.x):
        x_by_frame = dict(zip(frames, chart.x))
        return [x_by_frame.get(n) for n in range(n_frames)]
    return chart.x if len(chart.x) == n_frames else ()


def scan_cursor(chart: Chart, images: Sequence[Image], of_scan: Sequence[Image]) -> Cursor:
    """For a chart of the whole scan, whose frames are `of_scan`. It is empty unless frames lie on the x axis."""
    if chart.x_label == TRIGGER_AXIS:
        return list(map(trigger_delay_ms, images))
    if chart.x_label == BEAT_AXIS:

        def order(image: Image) -> tuple[float, int, int]:
            since_ms = elapsed_ms(image.head.acquisition_time_stamp, of_scan[0].head.acquisition_time_stamp)
            return since_ms, image.head.repetition, image.head.slice

        in_order = sorted(map(order, of_scan))
        return [in_order.index(order(image)) for image in images]
    return ()
