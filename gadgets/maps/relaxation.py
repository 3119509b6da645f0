"""The correction and the stage that map T1 or T2, whatever prepared the frames."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stillheart.gadgets.maps.quality import quality_items
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import USED, Figure
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.refine import Acquired, RefinedSlice, RefineSettings
from stillheart.gadgets.results import Series, window
from stillheart.gadgets.series import physical_frames
from stillheart.gadgets.verdict import Outcome
from stillheart.models import Correction, MapCorrection, Rule, T1Map, correct_series
from stillheart.models.core.arrays import Doubles, Mask, PixelSize
from stillheart.models.pairs.ecv import is_native
from stillheart.models.sequences import Sequence

T1 = Series("T1", 4, "T1", "ms", "crameri:lipari")
T1SD = Series("T1SD", 5, "T1 standard deviation", "ms", "bids:viridis")
T2 = Series("T2", 15, "T2", "ms", "crameri:navia")
T2SD = Series("T2SD", 16, "T2 standard deviation", "ms", "bids:viridis")


class Display(NamedTuple):
    """The series of a map and of its SD, each with the lowest and the highest value that is shown."""

    series: Series
    shown: tuple[float, float]
    sd_series: Series
    sd_shown: tuple[float, float]


# The windows of T1 are those that Gadgetron's T1 chain sets.
NATIVE, POST_CONTRAST = Display(T1, (650, 1950), T1SD, (0, 400)), Display(T1, (250, 550), T1SD, (0, 400))
T2_DISPLAY = Display(T2, (0, 120), T2SD, (0, 20))


@dataclass(frozen=True, kw_only=True)
class RelaxationSettings(RefineSettings, ABC):
    """The settings of a chain whose frames sample a relaxation curve. `denoise` is as in `correct_molli`."""

    denoise: bool = True

    @abstractmethod
    def sequence(self, header: Header, sources: list[Image], time_s: Doubles) -> Sequence[Any]:
        """How these frames of a slice were prepared. Raises `ScanError` if they do not say."""


def correct_relaxation(header: Header, settings: RelaxationSettings, series: Acquired) -> Correction:
    """Refine as `correct_molli` and its kin do. The order of the frames cannot matter."""
    try:
        model = settings.sequence(header, series.sources, series.time_s).signal
    except ScanError:  # the frames are corrected all the same, and `RelaxationStage` says why they have no map
        model = None
    return correct_series(series.images, series.pixel_mm, model=model, **series.options, **settings.method_options())


class RelaxationStage(MapStage):
    """`RefinedSlice` in; a map and its SD out, in which a pixel without a valid fit is 0."""

    def __init__(self, header: Header, settings: RelaxationSettings, quantity: Series) -> None:
        super().__init__()
        self._header, self._settings, self.product = header, settings, f"{quantity.name} map"

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Fit one slice."""
        sequence = self._settings.sequence(self._header, item.sources, item.time_s)
        sequence = dataclasses.replace(sequence, denoise=self._settings.denoise)
        sequence = sequence.stored_as(np.nan_to_num(physical_frames(item.sources), copy=False, posinf=0, neginf=0))
        timed = np.isfinite(sequence.prepared_ms)
        if not timed.all():
            message = "an inversion whose first frame may be missing was left out"
            yield item.finding("inversion_untimed", message, Outcome.INCOMPLETE, ~timed)
        mapped = _mapped(item, sequence, timed)
        fit, display = mapped.fit, _display(mapped, item.pixel_mm)
        yield item.result(display.series, fit.time_ms, window(*display.shown))
        yield item.result(display.sd_series, fit.sd_ms, window(*display.sd_shown))
        yield from (item.finding(code, message) for code, message in mapped.sequence.notes(fit).items())
        for check in mapped.quality.checks:
            if check.rule is Rule.RESTS_UNKNOWN and not check.failed:
                yield item.finding(check.rule.code, check.message)
        if isinstance(fit, T1Map):
            corrected = bool(fit.recovery.look_locker)
            yield Figure(item.key, (USED, "look_locker"), corrected)
            yield Figure(item.key, (USED, "inversion_efficiency"), fit.recovery.efficiency if corrected else None)
        yield from quality_items(item, mapped.quality, "ms")
        quantity = Quantity(display.series.name, "ms", fit.time_ms, display.shown, mapped.quality.suspect)
        yield MappedSlice(item, mapped.heart, (quantity,))


def _mapped(item: RefinedSlice, sequence: Sequence[Any], timed: Mask) -> MapCorrection[Any]:
    """The map of the frames whose preparation time is known."""
    images, displacement_mm = item.images, item.displacement_mm
    if not timed.all():
        sequence, images, displacement_mm = sequence.of(timed), images[timed], displacement_mm[timed]
    fit, reasons = sequence.fit(images, item.usable[timed]), tuple(np.array(item.why_left_out)[timed])
    return MapCorrection(
        images, displacement_mm, False, reasons, sequence, fit, item.pixel_mm, item.segmentation, location=item.location
    )


def _display(mapped: MapCorrection[Any], pixel_mm: PixelSize) -> Display:
    if mapped.sequence.quantity == T2.name:
        return T2_DISPLAY
    return NATIVE if is_native(mapped.fit.time_ms, mapped.heart.labels, pixel_mm) else POST_CONTRAST
