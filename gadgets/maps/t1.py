"""The T1 stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.maps.inversions import model_findings, numbered_apart, refuse_saturation
from stillheart.gadgets.maps.quality import judge_slice
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import USED, Figure
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import preparation_times_ms
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import Series, window
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Outcome
from stillheart.models import Segmentation, T1Map, fit_t1, segment_heart
from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.quality.inversions import t1_fit
from stillheart.models.quality.judgement import Fit
from stillheart.models.relaxometry.t1 import check_efficiency

T1 = Series("T1", 4, "T1", "ms", "crameri:lipari")
T1SD = Series("T1SD", 5, "T1 standard deviation", "ms", "bids:viridis")
# The ranges that are shown, in ms, as Gadgetron's T1 chain sets them.
NATIVE_WINDOW, POST_CONTRAST_WINDOW, SD_WINDOW = (650, 1950), (250, 550), (0, 400)
POST_CONTRAST_BELOW_MS = 800  # the top tenth of a native map is muscle or blood, and longer than this


class Display(NamedTuple):
    """The series of a map and of its SD, each with the lowest and the highest value that is shown."""

    series: Series
    shown: tuple[float, float]
    sd_series: Series
    sd_shown: tuple[float, float]


def t1_display(t1_ms: Floats) -> Display:
    """The windows of a native map, or of one after contrast."""
    values_ms = t1_ms[np.isfinite(t1_ms)]
    shortened = values_ms.size and np.quantile(values_ms, 0.9) < POST_CONTRAST_BELOW_MS
    return Display(T1, POST_CONTRAST_WINDOW if shortened else NATIVE_WINDOW, T1SD, SD_WINDOW)


def mapped(item: RefinedSlice, heart: Segmentation, fit: Fit, display: Display) -> Iterator[object]:
    """A slice's map and its SD, the judgement on them, and last its `MappedSlice`."""
    series = display.series
    yield item.result(series, fit.values, window(*display.shown))
    yield item.result(display.sd_series, fit.sd, window(*display.sd_shown))
    quality = yield from judge_slice(item, heart, fit, series.units)
    yield MappedSlice(item, heart, (Quantity(series.name, series.units, fit.values, display.shown, quality.suspect),))


@dataclass(frozen=True, kw_only=True)
class T1Settings(Settings):
    """The settings of `T1Stage`.

    Attributes
    ----------
    look_locker
        Report T1* (B / A - 1). By default this is done unless each image has an inversion of its own (STONE).
    short_rests
        Carry the magnetisation over the rests between inversions. Without it, the fit is a scanner's plain one.
    inversion_efficiency
        The share of the magnetisation that the pulse inverts. Look-Locker T1 is divided by it.
    """

    look_locker: bool | None = None
    short_rests: bool = True
    inversion_efficiency: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            check_efficiency(self.inversion_efficiency)
        except ValueError as error:
            raise ScanError(f"The setting {error}") from None


class T1Stage(MapStage):
    """`RefinedSlice` in; T1 and T1SD results out, in which a pixel without a valid fit is 0."""

    product = "T1 map"

    def __init__(self, header: Header, settings: T1Settings) -> None:
        super().__init__()
        self._header, self._settings = header, settings

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Fit one slice."""
        refuse_saturation(item)
        ti_ms = preparation_times_ms(INVERSION, item.sources, self._header)
        if (untimed := np.isnan(ti_ms)).any():
            message = "an inversion whose first frame may be missing was left out"
            yield item.finding("inversion_untimed", message, Outcome.INCOMPLETE, untimed)
        used = item.usable & ~untimed
        fit = self._fit(item, ti_ms)
        heart = item.segmentation or segment_heart(item.images[used], item.pixel_mm, t1_ms=fit.t1_ms)
        yield from model_findings(item, fit, heart, self._settings.look_locker)
        corrected, efficiency = bool(fit.recovery.look_locker), self._settings.inversion_efficiency
        yield Figure(item.key, (USED, "look_locker"), corrected)
        yield Figure(item.key, (USED, "inversion_efficiency"), efficiency if corrected else None)
        yield from mapped(
            item, heart, t1_fit(item.images[~untimed] if untimed.any() else item.images, fit), t1_display(fit.t1_ms)
        )

    def _fit(self, item: RefinedSlice, ti_ms: Doubles) -> T1Map:
        """The map of the frames that have an inversion time."""
        settings, timed = self._settings, ~np.isnan(ti_ms)
        # Nobody knows what an untimed inversion left for those that follow it.
        rests_known = timed.all() or item.time_s[~timed].min() > item.time_s[timed].max(initial=-np.inf)
        return fit_t1(
            item.finite_images if timed.all() else item.finite_images[timed],
            ti_ms[timed],
            time_s=item.time_s[timed] if rests_known else None,
            look_locker=False if settings.look_locker is None and numbered_apart(item) else settings.look_locker,
            short_rests=settings.short_rests,
            inversion_efficiency=settings.inversion_efficiency,
            used=item.usable[timed],
        )
