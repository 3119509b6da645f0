"""The page of one scan: its answer, then each slice's maps, cines and charts, and last its settings and latency."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stillheart.cli.results.file_names import file_name
from stillheart.cli.results.names import scan_name
from stillheart.cli.results.report import (
    answer,
    bullseyes,
    charts,
    cines,
    facts,
    heart,
    maps,
    overlays,
    planes,
    unreliable,
)
from stillheart.cli.results.report.layout import Layout
from stillheart.cli.results.report.templating import page
from stillheart.cli.results.slices import ScanResults, SliceResults
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.frame_choice import LEFT_OUT_BY_READER
from stillheart.gadgets.maps import segments
from stillheart.gadgets.measurements import Chart, Figure, Table
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import time_of_day_ms
from stillheart.gadgets.results import COMMON_SERIES, MOCO
from stillheart.gadgets.tracking.updates import scheduled_model
from stillheart.gadgets.verdict import counted
from stillheart.models.anatomy.wall import Labels

EARLIEST_CLOCK_MS = 600_000  # a smaller stamp counts from the scan's start, and is no time of day


def render(
    results: ScanResults, header: Header, chain: Chain[Any], summary: Summary, latencies_ms: Sequence[float]
) -> str:
    """The page."""
    scan = _Scan(results, header, chain, summary)
    tables = [table for table in results.measured(Table, None) if table.title]
    whole = [
        chart for chart in results.measured(Chart, None) if not charts.scan_cursor(chart, scan.frames, scan.frames)
    ]
    return page(
        "scan.html",
        name=scan_name(summary),
        about=scan.about(),
        files=sorted({f"{file_name(each.name)}.csv" for each in _tables(results)}),
        motion=answer.motion(summary["slices"]),
        extent=scan.extent(),
        summary=summary,
        meaning=answer.meaning(summary),
        findings=answer.findings(summary["findings"], placed=len(results.slices) > 1),
        details=answer.findings(summary["findings"], placed=len(results.slices) > 1, details=True),
        bullseyes=bullseyes.figures(results.images, chain, summary),
        segment_tables=answer.segment_tables(summary),
        facts=facts.of_figures(results.measured(Figure, None), with_tracking=True),
        tables=[planes.travel(scan.model), *tables] if scan.model else tables,
        charts=list(map(charts.figure, whole)),
        slices=list(map(scan.section, scan.slices)),
        settings=facts.of_settings(summary),
        timings=facts.of_timings(summary),
        latency=charts.latency(latencies_ms),
    )


def _tables(results: ScanResults) -> list[Table]:
    return [table for key in (None, *(each.key for each in results.slices)) for table in results.measured(Table, key)]


def _size(layout: Layout) -> str:
    matrix = "{} x {} pixels".format(*layout.shape)
    return "{} of {:.2f} x {:.2f} mm".format(matrix, *layout.pixel) if layout.units == "mm" else matrix


@dataclass(frozen=True)
class _Slice:
    """A slice's results, sorted by how they are shown. `entry` is its part of the summary."""

    results: SliceResults
    entry: Summary
    maps: dict[str, list[Image]]
    cines: dict[str, list[Image]]
    moments: list[dict[str, Image]]
    layout: Layout | None
    labels: Labels | None

    @classmethod
    def of(cls, results: SliceResults, entry: Summary, chain: Chain[Any]) -> "_Slice":
        """A series with a palette holds maps. So does one that we do not know, if it has a single image."""
        unseen = {series.name for series in COMMON_SERIES} - set(cines.TITLES)
        flat = {name: results.series[name] for name in results.pictures if name not in unseen}
        flat = {name: images for name, images in flat.items() if len(images[0].data) == 1}
        segmentation = flat.pop(segments.SEGMENTATION.name, None)
        coloured = [series.name for series in chain.series if series.palette and series.name in flat]
        lone = [name for name, images in flat.items() if len(images) == 1 and name not in cines.TITLES]
        coloured.sort(key=lambda name: name not in answer.quantities(entry))  # those with segments come first
        mapped = {name: flat[name] for name in coloured + lone}
        played = {name: images for name, images in flat.items() if name not in mapped}
        moments = cines.moments(played)
        like = segmentation or cines.leading(moments) or next(iter(mapped.values()), None)
        labels = overlays.labelled(segmentation[-1])[1] if segmentation else None
        return cls(results, entry, mapped, played, moments, Layout.of(like[0]) if like else None, labels)

    @property
    def frames(self) -> list[Image]:
        return cines.leading(self.moments)


class _Scan:
    """What the slices of a page share."""

    def __init__(self, results: ScanResults, header: Header, chain: Chain[Any], summary: Summary) -> None:
        self._results, self._header, self._chain, self._summary = results, header, chain, summary
        self.slices = [_Slice.of(each, entry, chain) for each, entry in zip(results.slices, summary["slices"])]
        self.frames = [image for each in self.slices for image in each.frames]
        self.model = scheduled_model(results.images)
        self._start = min((each.frames[0] for each in self.slices if each.moments), key=self._arrival, default=None)
        views = {each.results.key: each.frames for each in self.slices if each.moments}
        labels = {each.results.key: each.labels for each in self.slices if each.labels is not None and each.moments}
        self._labelled = {
            each.results.key: (each.layout, each.labels)
            for each in self.slices
            if each.layout and each.labels is not None
        }
        self._hearts = heart.locate(views, labels, self.model)

    def _arrival(self, image: Image) -> int:
        return next(n for n, each in enumerate(self._results.images) if each is image)

    def about(self) -> list[str]:
        """The series' number and its time of day, where they are stated. No free text of the header is used."""
        parts = []
        with contextlib.suppress(ScanError):
            if number := self._header.number("measurementInformation/initialSeriesNumber", 0):
                parts.append(f"series {number:.0f}")
            if self._start and (clock_ms := time_of_day_ms(self._start)) >= EARLIEST_CLOCK_MS:
                minutes, seconds = divmod(int(clock_ms / 1000), 60)
                parts.append(f"{minutes // 60:02d}:{minutes % 60:02d}:{seconds:02d}")
        return parts

    def extent(self) -> str:
        """How much the scan holds."""
        sizes = dict.fromkeys(_size(each.layout) for each in self.slices if each.layout)
        return ", ".join([counted(len(self.slices), "slice"), counted(len(self.frames), "frame"), *sizes])

    def section(self, one: _Slice) -> dict[str, Any]:
        """All that the page shows of one slice."""
        key, entry, results = one.results.key, one.entry, self._results
        against = [each for each in entry["findings"] if each["severity"] != "ok"]
        wall = self._wall(one)
        section = {
            "name": str(key),
            "outcome": entry["verdict"],
            "findings": answer.findings(against, placed=False) if len(self.slices) > 1 else [],
            "facts": facts.of_figures(results.measured(Figure, key), with_tracking=facts.uses_tracking(self._summary)),
            "maps": list(self._maps(one, wall)),
            "cines": cines.figures(one.cines, one.moments),
            "tables": [each for each in results.measured(Table, key) if each.title and each.name != segments.TABLE],
            "charts": list(self._charts(one)),
            "state": {},
            "can_leave_out": MOCO.name in one.cines and not key.arterial,
        }
        if one.layout:
            section["overlay"] = overlays.overlay(one.layout, wall)
            section["state"] = {
                "shape": one.layout.shape,
                "heart": heart.opening(one.layout, one.labels, self._hearts),
                "frames": self._frames(one),
                "frame_suffix": f"@{key.slice}" if any(each.key.slice != key.slice for each in results.slices) else "",
            }
        return section

    def _wall(self, one: _Slice) -> overlays.Wall | None:
        key = one.results.key
        if key not in self._labelled:
            return None
        return overlays.Wall.of(*self._labelled[key], one.entry, overlays.septum_of(self._labelled, key.repeat))

    def _maps(self, one: _Slice, wall: overlays.Wall | None) -> Iterator[dict[str, Any]]:
        kinds = {series.name: (series.title, series.palette) for series in self._chain.series}
        segmentation = one.results.series[segments.SEGMENTATION.name][-1] if wall else None
        for name, images in one.maps.items():
            title, palette = kinds.get(name, (name, ""))
            marked = unreliable.pixels_by_reason(name, one.entry, wall, segmentation)
            for figure in maps.figures(images, title, palette, marked):
                yield figure | {"notes": answer.remarks([one.entry], name)}

    def _frames(self, one: _Slice) -> list[dict[str, Any]]:
        if not (self._start and (images := one.frames)):
            return []
        times = cines.times(images, self._header, self._chain.frames, self._start.head.acquisition_time_stamp)
        reasons = cines.why_left_out(images, self._results.tally.of(one.results.key))
        return [
            {
                "time": time,
                "left_out": reason,
                "by_reader": LEFT_OUT_BY_READER in reason,
                "planes": planes.cuts(self.model, image) if self.model else [],
            }
            for image, time, reason in zip(images, times, reasons)
        ]

    def _charts(self, one: _Slice) -> Iterator[dict[str, Any]]:
        """Its own, and those of the whole scan that have a place for its frames."""
        own = self._results.measured(Chart, one.results.key)
        for chart in own:
            yield charts.figure(chart, charts.slice_cursor(chart, one.entry, len(one.moments)), own)
        for chart in self._results.measured(Chart, None):
            if cursor := charts.scan_cursor(chart, one.frames, self.frames):
                yield charts.figure(chart, cursor)
