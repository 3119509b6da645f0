"""The perfusion stage."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.maps.curves import sector_curves
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import Figure, rounded
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import COMMENT_KEY, PART_KEY, UNITS_KEY, Result, Series, window
from stillheart.gadgets.settings import Settings
from stillheart.models import FirstPass, NoBolusError, NoWallError, PerfusionMaps, SaturationRecovery, map_perfusion
from stillheart.models.perfusion.factors import FACTOR_NAMES
from stillheart.models.perfusion.first_pass import ArterialInput

FLOW_KEY, FACTOR_KEY = "StillheartFlow", "StillheartFactor"
ABSOLUTE_UNITS, RELATIVE_UNITS = "mL/min/g", "relative"
FULL_SCALE = {ABSOLUTE_UNITS: 5.0, RELATIVE_UNITS: 1.6}  # of the window
FULL_WEIGHT = 1.25

FACTOR = Series("FACTOR", 6, "Factor", "weight", "crameri:oslo")
FLOW = Series("FLOW", 7, "Flow", ABSOLUTE_UNITS, "bids:inferno", role="Perf_Map")
UPSLOPE = Series("UPSLOPE", 10, "Upslope", "baseline/s", "bids:viridis")
PEAK = Series("PEAK", 11, "Peak enhancement", "baseline", "bids:viridis")
TTP = Series("TTP", 12, "Time to peak", "s", "bids:viridis")


@dataclass(frozen=True, kw_only=True)
class FlowSettings(Settings):
    """The sequence, as `SaturationRecovery` describes it. What is None comes from the header, if that states it.

    `arterial_saturation_ms` is `saturation_ms` for the arterial frames of a dual sequence.
    """

    saturation_ms: float | None = None
    arterial_saturation_ms: float | None = None
    flip_deg: float | None = None
    tr_ms: float | None = None
    n_pulses: int | None = None
    pd_flip_deg: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for saturation in ("saturation_ms", "arterial_saturation_ms"):
            if getattr(self, saturation) is not None:
                _checked(getattr(self, saturation))


class PerfusionStage(MapStage):
    """`RefinedSlice` in; FACTOR, FLOW, UPSLOPE, PEAK and TTP results out, which are 0 where they have no value."""

    product = "flow map"

    def __init__(self, header: Header, settings: FlowSettings) -> None:
        super().__init__()
        self._sequence, self._arterial_sequence = (
            _sequence(header, settings, name) for name in ("saturation_ms", "arterial_saturation_ms")
        )
        self._n_proton_density = header.n_proton_density
        self._inputs: dict[int, ArterialInput] = {}  # by repeat

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Take the arterial input from one slice, or map it."""
        try:
            yield from self._take_input(item) if item.key.arterial and not item.alone else self._map(item)
        except NoBolusError as error:
            yield from _noted(item, "no_flow_map", f"no flow map: {error}")

    def _take_input(self, item: RefinedSlice) -> Iterator[object]:
        self._inputs.pop(item.key.repeat, None)
        found = self._first_pass(item, self._arterial_sequence).arterial_input()
        if self._sequence and not self._arterial_sequence:
            found = dataclasses.replace(found, why_relative="arterial_saturation_ms is not known")
        self._inputs[item.key.repeat] = found
        yield from _noted(item, "arterial_input", "the arterial input comes from this slice")

    def _map(self, item: RefinedSlice) -> Iterator[object]:
        first_pass = self._first_pass(item, self._sequence)
        try:
            maps = map_perfusion(first_pass, self._input_for(item) if first_pass.timed else None)
        except NoWallError as error:
            yield from _noted(item, "no_flow_map", f"no flow map: {error}")
            yield MappedSlice(item, first_pass.segmentation)
            return
        note = f"flow is relative: {maps.why_relative}" if maps.why_relative else f"flow is in {ABSOLUTE_UNITS}"
        yield from _noted(item, "flow_relative" if maps.why_relative else "flow_absolute", note)
        yield from sector_curves(item, maps, first_pass)
        yield from _results(item, maps, first_pass, note)
        flow = Quantity(FLOW.name, _units(maps), maps.flow, (0, FULL_SCALE[_units(maps)]))
        yield MappedSlice(item, first_pass.segmentation, (flow,))

    def _first_pass(self, item: RefinedSlice, sequence: SaturationRecovery | None) -> FirstPass:
        n_marked = sum(image.has_role("PD") for image in item.sources)
        images = item.images if item.usable.all() else np.where(item.usable[:, None, None], item.images, 0)
        n_proton_density = n_marked or self._n_proton_density or None
        return FirstPass(images, item.time_s, item.pixel_mm, sequence, n_proton_density, segmentation=item.segmentation)

    def _input_for(self, item: RefinedSlice) -> ArterialInput | None:
        """That of the same repeat. A sequence may also count its arterial frames apart, but then at the same time."""
        middle_s = np.median(item.time_s)
        at_once = [found for found in self._inputs.values() if found.time_s[0] < middle_s < found.time_s[-1]]
        return self._inputs.get(item.key.repeat) or next(iter(at_once), None)


def _noted(item: RefinedSlice, code: str, note: str) -> Iterator[object]:
    yield item.finding(code, note)
    yield Figure(item.key, ("flow",), note, attribute=FLOW_KEY)


def _sequence(header: Header, settings: FlowSettings, saturation: str) -> SaturationRecovery | None:
    """Each parameter comes from its setting, or else from the header's user parameter of the same name."""
    stated = {}
    for name in (saturation, "flip_deg", "tr_ms", "n_pulses", "pd_flip_deg"):
        given = getattr(settings, name)
        if (value := header.user_number(name) or None if given is None else given) is not None:
            stated[name] = value
    if saturation not in stated:
        return None
    field_t = header.number("acquisitionSystemInformation/systemFieldStrength_T", 1.5)
    return _checked(stated.pop(saturation), field_t=field_t, **stated)


def _checked(saturation_ms: float, **readout: float) -> SaturationRecovery:
    try:
        return SaturationRecovery(saturation_ms, **readout)
    except ValueError as error:
        raise ScanError(f"The sequence parameters are wrong: {error}") from None


def _units(maps: PerfusionMaps) -> str:
    return RELATIVE_UNITS if maps.why_relative else ABSOLUTE_UNITS


def _results(item: RefinedSlice, maps: PerfusionMaps, first_pass: FirstPass, note: str) -> Iterator[Result]:
    for name, image in zip(FACTOR_NAMES, maps.factor_images):
        part = name if image.any() else f"{name} (none found)"
        names = {FACTOR_KEY: name, PART_KEY: part, COMMENT_KEY: f"FACTOR {part}"}
        yield item.result(FACTOR, image, window(0, FULL_WEIGHT) | names)
    units = _units(maps)
    yield item.result(FLOW, maps.flow, window(0, FULL_SCALE[units]) | {UNITS_KEY: units, COMMENT_KEY: note})
    for series, values in ((UPSLOPE, maps.upslope_per_s), (PEAK, maps.peak), (TTP, maps.time_to_peak_s)):
        usual = float(np.quantile(values[first_pass.heart.midwall], 0.9))
        yield item.result(series, values, window(0, rounded(1.5 * usual, 2)))
