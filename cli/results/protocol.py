"""A scan's field and protocol: what must be the same in two scans for one normal range to serve both."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stillheart.cli.results.slices import ScanResults
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.chain import Chain
from stillheart.gadgets.measurements import USED
from stillheart.gadgets.mrd import preparations
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.pairs.ecv import FIELD_PATH
from stillheart.gadgets.results import MOCO
from stillheart.models.sequences import FIRST_BEAT_MS

SEPARATOR = " / "  # not a comma or a semicolon, at which a spreadsheet might split the cell
# The settings that move a segment's value, and not only its noise.
OF_THE_FIT = ("denoise", "short_rests", "inversion_efficiency", "n_parameters", "flow_model")
HIGH_FIELD_T, HIGH_STEP_T, LOW_STEP_T = 1.25, 0.5, 0.05


def nominal_field_t(stated_t: float) -> float | None:
    """A field as it is spoken of: Siemens's 2.89 T is 3 T. Zero is not known."""
    step_t = HIGH_STEP_T if stated_t > HIGH_FIELD_T else LOW_STEP_T
    return round(step_t * round(stated_t / step_t), 2) if stated_t > 0 else None


def describe_protocol(results: ScanResults, header: Header, chain: Chain[Any], summary: Summary) -> Summary:
    """The entry `protocol` of a scan's summary. Its `name` is None if the header is too garbled to give one.

    The setting `protocol` stands for the scanner and the sequence, but never for the field or for our own fit.
    """
    settings = summary["settings"]
    given, field_t, name = settings.get("protocol"), None, None
    with contextlib.suppress(ScanError):
        field_t = nominal_field_t(header.number(FIELD_PATH, 0))
        acquisition = [given] if given else _acquisition(results, header, chain, summary)
        parts = [settings["pipeline"], *acquisition, *_fit(chain, settings, summary["slices"])]
        name = SEPARATOR.join(dict.fromkeys(parts))
    return {"field_t": field_t, "name": name, "given": bool(given)}


def _acquisition(results: ScanResults, header: Header, chain: Chain[Any], summary: Summary) -> Iterator[str]:
    """Only what is the same in every subject, whatever the pulse. A series' name is left out: it may be a patient's."""
    yield from re.findall("[a-z]+", header.vendor)[:1]
    series = [each.series[MOCO.name] for each in results.slices if MOCO.name in each.series and not each.key.arterial]
    if chain.frames.preparation and series:
        frames = max(series, key=len)
        yield _scheme(frames, header, chain)
        if flip_deg := frames[0].number("FlipAngle") or header.number("sequenceParameters/flipAngle_deg", 0):
            yield f"flip {flip_deg:.0f} deg"
    if any(each.key.arterial for each in results.slices):
        yield "dual sequence"
    for used in (entry.get(USED, {}) for entry in summary["slices"]):
        if used.get("saturation_ms"):
            yield f"saturation {used['saturation_ms']:.0f} ms"
        if used.get("flip_deg"):
            yield f"{'balanced' if used.get('balanced') else 'spoiled'} {used['flip_deg']:.0f} deg"


def _scheme(frames: list[Image], header: Header, chain: Chain[Any]) -> str:
    kind = chain.frames.preparation
    if kind is INVERSION:
        ti_ms = preparations.preparation_times_ms(kind, frames, header)
        return f"{len(frames)} frames in {np.sum(ti_ms < np.nanmin(ti_ms) + FIRST_BEAT_MS)} trains"
    if kind is preparations.T2_PREPARATION:
        te_ms = np.unique(preparations.preparation_times_ms(kind, frames, header).round())
        return f"prepared {' '.join(f'{each:.0f}' for each in te_ms)} ms"
    return f"{len(frames)} frames"


def _fit(chain: Chain[Any], settings: Mapping[str, object], slices: list[Summary]) -> Iterator[str]:
    for field in dataclasses.fields(chain.settings):
        if field.name in OF_THE_FIT and settings.get(field.name, field.default) != field.default:
            yield f"{field.name}={settings[field.name]}".lower()
    if any(entry.get(USED, {}).get("look_locker") is False for entry in slices):
        yield "look_locker=false"
