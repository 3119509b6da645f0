"""The T1 stage."""

from collections.abc import Iterator

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.timing import inversion_times_ms, times_s
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.results import Outcome, Result, Series, Verdict
from stillheart.gadgets.settings import Settings
from stillheart.models import fit_t1

# Window centre and width in ms, as Gadgetron's T1 chain sets them.
NATIVE_WINDOW, POST_CONTRAST_WINDOW, SD_WINDOW = (1300, 1300), (400, 300), (200, 400)
POST_CONTRAST_BELOW_MS = 800  # the top tenth of a native map is muscle or blood, and longer than this


class T1Stage:
    """`RefinedSlice` in; T1 and T1SD results out, in which a pixel without a valid fit is 0.

    A slice that cannot be fitted does not stop the others. It ends the scan with an error once they are done.
    """

    def __init__(self, header: Header, settings: Settings) -> None:
        self._header, self._settings = header, settings
        self._failures: dict[int, str] = {}

    def push(self, item: object) -> Iterator[object]:
        """Fit one slice."""
        if not isinstance(item, RefinedSlice):
            yield item
            return
        first = item.sources[0]
        if item.revision:
            self._failures.pop(first.head.slice, None)
        try:
            ti_ms = inversion_times_ms(item.sources, self._header)
            usable = np.isfinite(item.images).all(axis=(1, 2)) & np.isfinite(ti_ms)
            fit = fit_t1(
                item.images[usable],
                ti_ms[usable],
                time_s=times_s(item.sources, item.first_stamp)[usable],
                look_locker=self._settings.look_locker,
            )
        except ValueError as error:
            self._failures[first.head.slice] = f"Slice {first.head.slice} has no T1 map: {error}"
            return
        verdict = item.verdict
        if np.isnan(ti_ms).any():
            verdict |= Verdict(Outcome.INCOMPLETE, "an inversion whose first frame may be missing was left out")
        shortened = fit.valid.any() and np.quantile(fit.t1_ms[fit.valid], 0.9) < POST_CONTRAST_BELOW_MS
        for series, values, (centre, width) in (
            (Series.T1, fit.t1_ms, POST_CONTRAST_WINDOW if shortened else NATIVE_WINDOW),
            (Series.T1SD, fit.sd_ms, SD_WINDOW),
        ):
            meta = {"Units": "ms", "InvalidValue": 0, "WindowCenter": centre, "WindowWidth": width}
            yield Result(series, np.nan_to_num(values), first, verdict, meta, item.revision)

    def close(self) -> tuple[()]:
        """Report the first slice that has no map."""
        for failure in self._failures.values():
            raise ScanError(failure)
        return ()
