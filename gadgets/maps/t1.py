"""The T1 stage."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.timing import inversion_times_ms
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import Series, window
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Outcome
from stillheart.models import fit_t1, segment_heart

T1 = Series("T1", 4, "T1", "ms", "crameri:lipari")
T1SD = Series("T1SD", 5, "T1 standard deviation", "ms", "bids:viridis")
# The ranges that are shown, in ms, as Gadgetron's T1 chain sets them.
NATIVE_WINDOW, POST_CONTRAST_WINDOW, SD_WINDOW = (650, 1950), (250, 550), (0, 400)
POST_CONTRAST_BELOW_MS = 800  # the top tenth of a native map is muscle or blood, and longer than this


@dataclass(frozen=True, kw_only=True)
class T1Settings(Settings):
    """With `look_locker`, report T1* (B / A - 1). Turn it off for one image after each inversion (STONE)."""

    look_locker: bool = True


class T1Stage(MapStage):
    """`RefinedSlice` in; T1 and T1SD results out, in which a pixel without a valid fit is 0."""

    product = "T1 map"

    def __init__(self, header: Header, settings: T1Settings) -> None:
        super().__init__()
        self._header, self._settings = header, settings

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Fit one slice."""
        ti_ms = inversion_times_ms(item.sources, self._header)
        if (untimed := np.isnan(ti_ms)).any():
            message = "an inversion whose first frame may be missing was left out"
            yield item.finding("inversion_untimed", message, Outcome.INCOMPLETE, untimed)
        used = item.usable & ~untimed
        fit = fit_t1(item.images[used], ti_ms[used], time_s=item.time_s[used], look_locker=self._settings.look_locker)
        shortened = fit.valid.any() and np.quantile(fit.t1_ms[fit.valid], 0.9) < POST_CONTRAST_BELOW_MS
        shown = POST_CONTRAST_WINDOW if shortened else NATIVE_WINDOW
        yield item.result(T1, fit.t1_ms, window(*shown))
        yield item.result(T1SD, fit.sd_ms, window(*SD_WINDOW))
        heart = item.segmentation or segment_heart(item.images[used], item.pixel_mm, t1_ms=fit.t1_ms)
        yield MappedSlice(item, heart, (Quantity(T1.name, T1.units, fit.t1_ms, shown),))
