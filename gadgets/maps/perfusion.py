"""The perfusion stage."""

import dataclasses
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.maps.curves import sector_curves
from stillheart.gadgets.maps.echoes import Echoes, UnusedEchoError
from stillheart.gadgets.maps.quality import DIGITS, SUMMARY_KEY, judge_slice, quality_items
from stillheart.gadgets.maps.saturation import FlowSettings, sequence_of, settings_used, unstated_readout
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import Figure, rounded
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.incoming import Aside
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import COMMENT_KEY, PART_KEY, UNITS_KEY, Result, Series, window
from stillheart.gadgets.verdict import Outcome, counted
from stillheart.models import (
    ArterialInput,
    FirstPass,
    NoBolusError,
    NoWallError,
    PerfusionMaps,
    Rule,
    SaturationRecovery,
    map_perfusion,
)
from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.perfusion.factors import FACTOR_NAMES
from stillheart.models.perfusion.first_pass import NO_DECAY
from stillheart.models.quality.judgement import Fit

FLOW_KEY, FACTOR_KEY = "StillheartFlow", "StillheartFactor"
ABSOLUTE_UNITS, RELATIVE_UNITS = "mL/min/g", "relative"
FULL_SCALE = {ABSOLUTE_UNITS: 5.0, RELATIVE_UNITS: 1.6}  # of the window
FULL_WEIGHT = 1.25  # of a factor's window, in which pure tissue is 1
WINDOW_QUANTILE, WINDOW_HEADROOM = 0.9, 1.5  # the other windows end this far above that quantile of the mid-wall
NO_INPUT = "the arterial frames give no input"
OUTLIER = "it does not fit the curves"

FACTOR = Series("FACTOR", 6, "Factor", "weight", "crameri:oslo")
FLOW = Series("FLOW", 7, "Flow", ABSOLUTE_UNITS, "bids:inferno", role="Perf_Map")
UPSLOPE = Series("UPSLOPE", 10, "Upslope", "baseline/s", "bids:viridis")
PEAK = Series("PEAK", 11, "Peak enhancement", "baseline", "bids:viridis")
TTP = Series("TTP", 12, "Time to peak", "s", "bids:viridis")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MappedPass(MappedSlice):
    """A slice with a flow map, and how it stood before the bolus.

    `baseline_t1_ms` is the user's, if that set the flow's scale. `blood_to_wall` is the ratio of their signals.
    `upslope` and `blood_upslope` are by the second, or None without frame times.
    """

    baseline_t1_ms: tuple[float, ...]
    blood_to_wall: float
    upslope: Floats | None
    blood_upslope: float | None


class _Input(NamedTuple):
    """When a series of arterial frames was taken, its input if it gave one, and whether it was corrected."""

    time_s: Doubles
    found: ArterialInput | None
    corrected: bool = True


class PerfusionStage(MapStage):
    """`RefinedSlice` in; FACTOR, FLOW, UPSLOPE, PEAK and TTP results out, which are 0 where they have no value."""

    product = "flow map"

    def __init__(self, header: Header, settings: FlowSettings) -> None:
        super().__init__()
        self._sequence, self._arterial_sequence = (
            sequence_of(header, settings, arterial=each) for each in (False, True)
        )
        self._header, self._settings = header, settings
        self._inputs: dict[int, _Input] = {}  # by repeat
        self._counter = settings.chain.frames.counters(header)[0]
        self._echoes = Echoes(header, self._counter, settings.echo_times_ms)

    def push(self, item: object) -> Iterator[object]:
        """Take one item. A further echo is kept until its slice comes."""
        if isinstance(item, Aside) and item.echo_of:
            self._echoes.add(item.echo_of, item.image)
        yield from super().push(item)

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Take the arterial input from one slice, or map it."""
        if item.key.arterial and not item.alone:
            yield from self._take_input(item)
            return
        try:
            yield from self._map(item)
        except NoBolusError as error:
            yield from _noted(item, "no_flow_map", f"no flow map: {error}")

    def _take_input(self, item: RefinedSlice) -> Iterator[object]:
        self._inputs[item.key.repeat] = _Input(item.time_s, None)
        yield from settings_used(item.key, self._arterial_sequence, arterial=True)
        try:
            first_pass = yield from self._first_pass(item, self._arterial_sequence)
        except NoBolusError as error:
            yield from _noted(item, "no_arterial_input", f"{NO_INPUT}: {error}", Outcome.INCOMPLETE)
            return
        found = first_pass.arterial_input()
        if self._sequence and not self._arterial_sequence:
            found = dataclasses.replace(found, why_relative="arterial_saturation_ms is not known")
        self._inputs[item.key.repeat] = _Input(item.time_s, found, item.verdict.outcome.usable)
        yield from _outliers(item, first_pass)
        yield from _noted(item, "arterial_input", "the arterial input comes from this slice")

    def _map(self, item: RefinedSlice) -> Iterator[object]:
        yield from settings_used(item.key, self._sequence, arterial=False)
        first_pass = yield from self._first_pass(item, self._sequence)
        yield from _outliers(item, first_pass)
        reasons = np.where(first_pass.outliers, OUTLIER, item.why_left_out)
        used, source = dataclasses.replace(item, why_left_out=tuple(reasons)), self._input_for(item, first_pass)
        try:
            # A dual sequence's dose saturates the slice's own blood, so without those frames' input it is relative.
            arterial = (source.found or first_pass.relative_input(NO_INPUT)) if source else first_pass.arterial_input()
            maps = map_perfusion(first_pass, self._of_known_readout(arterial), flow_model=self._settings.flow_model)
        except NoWallError as error:
            yield from _noted(item, "no_flow_map", f"no flow map: {error}")
            yield from quality_items(used, judge_slice(used, first_pass.segmentation))
            yield MappedSlice(item, first_pass.segmentation)
            return
        note, units = _note(maps), _units(maps)
        yield from _noted(item, "flow_relative" if maps.why_relative else "flow_absolute", note)
        checks = (*maps.checks, Rule.INPUT_UNCORRECTED.check(source is not None and not source.corrected))
        fit = Fit(maps.flow, maps.flow_sd, maps.misfit, maps.suspect, checks=checks)
        yield from quality_items(used, judge_slice(used, first_pass.segmentation, fit), units)
        yield from _figures(item, maps)
        yield from sector_curves(item, maps, first_pass)
        yield from _results(item, maps, first_pass, note)
        flow = Quantity(FLOW.name, units, maps.flow, (0, FULL_SCALE[units]), maps.suspect)
        sequence, heart = self._sequence, first_pass.heart
        by_density = sequence and sequence.pd_flip_deg and first_pass.proton_density is not None
        yield MappedPass(
            item,
            first_pass.segmentation,
            (flow,),
            baseline_t1_ms=tuple(sequence.baseline_t1_ms or ()) if sequence and not by_density else (),
            blood_to_wall=float(first_pass.baseline[heart.input].mean() / first_pass.baseline[heart.midwall].mean()),
            upslope=maps.upslope if maps.timed else None,
            blood_upslope=maps.blood_upslope if maps.timed else None,
        )

    def _of_known_readout(self, arterial: ArterialInput) -> ArterialInput:
        """An input stays a concentration only if the scan has described its readout. Flow would read far too high."""
        lacking = unstated_readout(self._header, self._settings, decay_unknown=NO_DECAY in arterial.caveat)
        if arterial.why_relative or not lacking:
            return arterial
        why = f"the readout is not described; give the settings {', '.join(lacking)}"
        return dataclasses.replace(arterial, why_relative=why, caveat="")

    def _first_pass(
        self, item: RefinedSlice, sequence: SaturationRecovery | None
    ) -> Generator[object, None, FirstPass]:
        pair = None
        try:
            pair = self._echoes.pair(item)
        except UnusedEchoError as error:
            yield item.finding("echo_unused", f"the second echo does not correct T2*: {error}")
        else:
            if pair:
                yield item.finding("two_echoes", "the T2* decay of the blood is measured by its second echo")
        images, usable = (pair.first, item.usable & pair.paired) if pair else (item.images, item.usable)
        return FirstPass(
            images,
            item.time_s if item.time_s.any() else self._order_s(item),
            item.pixel_mm,
            sequence,
            n_proton_density(item.sources, self._header),
            segmentation=item.segmentation,
            location=item.location,
            left_out=~usable,
            keep=item.kept,
            second_echo=pair.second if pair else None,
            echo_times_ms=pair.times_ms if pair else None,
        )

    def _order_s(self, item: RefinedSlice) -> Doubles:
        """For frames without times, their order by number, in steps that `FirstPass` cannot take for heartbeats."""
        numbers = [getattr(source.head, self._counter) for source in item.sources]
        return np.argsort(np.argsort(numbers, kind="stable")) / 1000

    def _input_for(self, item: RefinedSlice, first_pass: FirstPass) -> _Input | None:
        """That of the same repeat. A sequence may also count its arterial frames apart, but then at the same time."""
        middle_s = np.median(item.time_s)
        at_once = [each for each in self._inputs.values() if each.time_s.min() < middle_s < each.time_s.max()]
        source = self._inputs.get(item.key.repeat) or next(iter(at_once), None)
        return source if first_pass.timed else None


def n_proton_density(sources: list[Image], header: Header) -> int | None:
    """How many of a slice's frames are marked or declared to show proton density, or None if that is not said."""
    return sum(image.has_role("PD") for image in sources) or header.n_proton_density or None


def _noted(item: RefinedSlice, code: str, note: str, severity: Outcome = Outcome.OK) -> Iterator[object]:
    yield item.finding(code, note, severity)
    yield Figure(item.key, ("flow",), note, attribute=FLOW_KEY)


def _note(maps: PerfusionMaps) -> str:
    return f"flow is relative: {maps.why_relative}" if maps.why_relative else f"flow is in {ABSOLUTE_UNITS}"


def _outliers(item: RefinedSlice, first_pass: FirstPass) -> Iterator[object]:
    if first_pass.outliers.any():
        message = (
            f"{counted(int(first_pass.outliers.sum()), 'frame')} left out of the curves, for not fitting the others"
        )
        yield item.finding("frames_stray", message, frames=first_pass.outliers)


def _figures(item: RefinedSlice, maps: PerfusionMaps) -> Iterator[object]:
    yield Figure(item.key, (SUMMARY_KEY, "flow_risk"), rounded(maps.risk, DIGITS))
    if not maps.why_relative:
        percent = round(100 * maps.shared_sd)
        yield Figure(item.key, (SUMMARY_KEY, "flow_shared_sd_percent"), percent, "SD of the flow's level", "%")
    yield Figure(item.key, ("flow_model",), maps.flow_model, "Model of the tissue")
    if maps.caveat:
        yield item.finding("flow_caveat", f"the flow takes for granted {maps.caveat}")


def _units(maps: PerfusionMaps) -> str:
    return RELATIVE_UNITS if maps.why_relative else ABSOLUTE_UNITS


def _results(item: RefinedSlice, maps: PerfusionMaps, first_pass: FirstPass, note: str) -> Iterator[Result]:
    for name, image in zip(FACTOR_NAMES, maps.factor_images):
        part = name if image.any() else f"{name} (none found)"
        names = {FACTOR_KEY: name, PART_KEY: part, COMMENT_KEY: f"FACTOR {part}"}
        yield item.result(FACTOR, image, window(0, FULL_WEIGHT) | names)
    units = _units(maps)
    yield item.result(FLOW, maps.flow, window(0, FULL_SCALE[units]) | {UNITS_KEY: units, COMMENT_KEY: note})
    per_time, time = ({}, {}) if maps.timed else ({UNITS_KEY: "baseline/frame"}, {UNITS_KEY: "frames"})
    for series, values, meta in (
        (UPSLOPE, maps.upslope, per_time),
        (PEAK, maps.peak, {}),
        (TTP, maps.time_to_peak, time),
    ):
        usual = float(np.quantile(values[first_pass.heart.midwall], WINDOW_QUANTILE))
        yield item.result(series, values, window(0, rounded(WINDOW_HEADROOM * usual, 2)) | meta)
