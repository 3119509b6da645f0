"""The perfusion stage."""

import dataclasses
import json
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Meta
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import COMMENT_KEY, Result, Series, has_role
from stillheart.gadgets.settings import Settings
from stillheart.models import FirstPass, PerfusionMaps, SaturationRecovery, map_perfusion
from stillheart.models.anatomy.sectors import TRANSVERSE_AXES, dispersion, sectors
from stillheart.models.core.arrays import Floats, magnitude
from stillheart.models.perfusion.factors import FACTOR_NAMES
from stillheart.models.perfusion.first_pass import ArterialInput

log = logging.getLogger(__name__)

FLOW_KEY, CURVES_KEY, FACTOR_KEY = "StillheartFlow", "StillheartCurves", "StillheartFactor"
ABSOLUTE_UNITS, RELATIVE_UNITS = "mL/min/g", "relative"
FULL_SCALE = {ABSOLUTE_UNITS: 5.0, RELATIVE_UNITS: 1.6}


class PerfusionStage:
    """`RefinedSlice` in; FACTOR, FLOW, UPSLOPE, PEAK and TTP results out, which are 0 where they have no value.

    A slice's MOCO results are held until then, and carry a note on its flow map, or on why there is none.
    """

    def __init__(self, header: Header, settings: Settings) -> None:
        self._sequence, self._arterial_sequence = (
            _sequence(header, settings, name) for name in ("saturation_ms", "arterial_saturation_ms")
        )
        self._n_proton_density = header.n_proton_density
        self._arterial: dict[int, ArterialInput] = {}
        self._held: list[Result] = []

    def push(self, item: object) -> Iterator[object]:
        """Analyse one slice."""
        if isinstance(item, Result) and item.series is Series.MOCO:
            self._held.append(item)
        elif isinstance(item, RefinedSlice):
            try:
                note, results = self._analyse(item)
            except Exception as error:
                log.info("Slice %d has no flow map", item.key[0], exc_info=not isinstance(error, ValueError))
                note, results = f"no flow map: {describe(error)}", []
            held, self._held = self._held, []
            for result in held + results:
                yield dataclasses.replace(result, meta=result.meta | {FLOW_KEY: note})
        else:
            yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _analyse(self, item: RefinedSlice) -> tuple[str, list[Result]]:
        marked = sum(has_role(image, "PD") for image in item.sources)
        finite = np.isfinite(item.images).all(axis=(1, 2), keepdims=True)
        first_pass = FirstPass(
            item.images if finite.all() else np.where(finite, item.images, 0),
            times_s(item.sources, item.first_stamp),
            item.pixel_mm,
            self._arterial_sequence if item.arterial else self._sequence,
            marked or self._n_proton_density or None,
        )
        if item.arterial:
            found = first_pass.arterial_input()
            if self._sequence and not self._arterial_sequence:
                found = dataclasses.replace(found, why_relative="arterial_saturation_ms is not known")
            self._arterial[item.revision] = found
            return "the arterial input comes from this slice", []
        arterial = self._arterial.get(item.revision) if first_pass.timed else None
        maps = map_perfusion(first_pass, arterial)
        note = f"flow is relative: {maps.why_relative}" if maps.why_relative else f"flow is in {ABSOLUTE_UNITS}"
        return note, _results(item, maps, first_pass, note)


def _sequence(header: Header, settings: Settings, saturation: str) -> SaturationRecovery | None:
    """Each parameter comes from its setting, or else from the header's user parameter of the same name."""
    stated: dict[str, Any] = {
        name: value
        for name in (saturation, "flip_deg", "tr_ms", "n_pulses", "pd_flip_deg")
        if (value := getattr(settings, name) or header.user_number(name))
    }
    if saturation not in stated:
        return None
    field_t = header.number("acquisitionSystemInformation/systemFieldStrength_T", 1.5)
    try:
        return SaturationRecovery(stated.pop(saturation), field_t=field_t, **stated)
    except ValueError as error:
        raise ScanError(f"The sequence parameters are wrong: {error}") from None


def _results(item: RefinedSlice, maps: PerfusionMaps, first_pass: FirstPass, note: str) -> list[Result]:
    def result(series: Series, values: Floats, units: str, top: float, meta: Meta) -> Result:
        window = {"Units": units, "InvalidValue": 0, "WindowCenter": top / 2, "WindowWidth": top}
        return Result(series, np.nan_to_num(values), item.sources[0], item.verdict, window | meta, item.revision)

    def usual(values: Floats) -> float:
        return float(f"{1.5 * np.quantile(values[first_pass.heart.midwall], 0.9):.2g}")

    units = RELATIVE_UNITS if maps.why_relative else ABSOLUTE_UNITS
    curves = json.dumps(_curves(item, maps, first_pass))
    return [
        *(
            result(
                Series.FACTOR,
                image,
                "weight",
                1.25,
                {FACTOR_KEY: name, COMMENT_KEY: f"FACTOR {name}" + " (none found)" * (not image.any())},
            )
            for name, image in zip(FACTOR_NAMES, maps.factor_images)
        ),
        result(Series.FLOW, maps.flow, units, FULL_SCALE[units], {COMMENT_KEY: note, CURVES_KEY: curves}),
        result(Series.UPSLOPE, maps.upslope_per_s, "baseline/s", usual(maps.upslope_per_s), {}),
        result(Series.PEAK, maps.peak, "baseline", usual(maps.peak), {}),
        result(Series.TTP, maps.time_to_peak_s, "s", usual(maps.time_to_peak_s), {}),
    ]


def _curves(item: RefinedSlice, maps: PerfusionMaps, first_pass: FirstPass) -> dict[str, Any]:
    """The sectors' signal before and after correction, in the same regions, and the factors' curves."""
    try:
        axes, oriented = item.sources[0].plane().axes, True
    except ScanError:
        axes, oriented = TRANSVERSE_AXES, False
    wall = first_pass.heart.midwall
    before = np.array([magnitude(item.sources[n].physical()[wall]) for n in first_pass.order])
    after = magnitude(item.images[:, wall][first_pass.order])
    found = {}
    for name, mask in sectors(first_pass.heart, item.pixel_mm, axes).items():
        curves = {
            when: frames[:, mask[wall]].mean(axis=1, dtype=float) / first_pass.gains
            for when, frames in (("before", before), ("after", after))
        }
        found[name] = {
            "flow": _short(np.median(maps.flow[mask])),
            **{f"dispersion_{when}": _short(dispersion(curve, first_pass.time_s)) for when, curve in curves.items()},
            **{when: list(map(_short, curve)) for when, curve in curves.items()},
        }
    return {
        "time_s": first_pass.time_s.round(4).tolist(),
        "timed": first_pass.timed,
        "oriented": oriented,
        "sectors": found,
        "factors": {name: list(map(_short, curve)) for name, curve in zip(FACTOR_NAMES, maps.factor_curves)},
    }


def _short(value: Any) -> float:
    return float(f"{value:.5g}")
