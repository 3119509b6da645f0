"""The stages that register repeated single shots and average them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.maps.quality import judge_slice, quality_items
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.recon.references import references_among
from stillheart.gadgets.refine import Acquired, RefinedSlice, RefineSettings
from stillheart.gadgets.results import WINDOW_KEYS, Series
from stillheart.gadgets.verdict import findings_of
from stillheart.models import Correction, segment_heart
from stillheart.models.anatomy.wall import NOTHING
from stillheart.models.averaging import correct_shots, mean_of_shots
from stillheart.models.core.arrays import Floats, Mask

AVERAGE = Series("AVERAGE", 19, "Mean of the shots", palette="gray")
PSIR = Series("PSIR", 20, "Phase-sensitive mean", "%", "gray")
MAX_TI_RATIO = 1.5  # of the longest inversion time to the shortest; a sequence may follow the null as it drifts
WINDOW_PERCENTILES, WINDOW_HEADROOM = (1, 99), 0.3  # scar may be brighter than blood


@dataclass(frozen=True, kw_only=True)
class AverageSettings(RefineSettings):
    """The settings of `correct_repeats` and `AverageStage`.

    Attributes
    ----------
    references
        Whether there are reference frames. Where no counter marks them, they are every second frame. By default the
        counters decide, and without one the frames' contrast does.
    """

    references: bool | None = None


def correct_repeats(settings: AverageSettings, series: Acquired) -> Correction:
    """Refine as `average_shots` does."""
    is_reference = references_among(series.sources, settings.references)
    return correct_shots(series.images, is_reference, series.pixel_mm, **series.options)


class AverageStage(MapStage):
    """`RefinedSlice` in; an AVERAGE result out and, with complex references, a PSIR result."""

    product = "average"

    def __init__(self, settings: AverageSettings) -> None:
        super().__init__()
        self._references = settings.references

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Average one slice."""
        is_reference = references_among(item.sources, self._references)
        shots = item.usable & ~is_reference
        _check_inversion_times([source for source, used in zip(item.sources, shots) if used])
        means = mean_of_shots(item.images, is_reference, item.usable, item.pixel_mm)
        heart = item.segmentation or segment_heart(means.average[None], item.pixel_mm, location=item.location)
        quantities = []
        for series, values in ((AVERAGE, means.average), (PSIR, means.psir_percent)):
            if values is not None:
                shown = _shown(values, heart.labels != NOTHING)
                yield item.result(series, values, _window(*shown))
                quantities.append(Quantity(series.name, series.units or "a.u.", values, shown))
        yield Figure(item.key, ("n_averaged",), int(shots.sum()), "Averaged", "shots")
        if is_reference.any() and means.psir_percent is None:
            lack = "none of the references can be used" if np.iscomplexobj(item.images) else "the frames have no phase"
            yield item.finding("no_psir", f"no PSIR: {lack}", frames=is_reference)
        if shots.sum() == 1:
            yield item.finding("one_shot", "there is only one shot, so nothing was averaged")
        yield from findings_of(means.checks, item.key)
        yield from quality_items(item, judge_slice(item, heart))
        yield MappedSlice(item, heart, tuple(quantities))


def _check_inversion_times(shots: list[Image]) -> None:
    times_ms = [time_ms for shot in shots for key in INVERSION.keys if (time_ms := shot.number(key))]
    if times_ms and max(times_ms) > MAX_TI_RATIO * min(times_ms):
        raise ScanError(
            f"its inversion times run from {min(times_ms):g} to {max(times_ms):g} ms, so its frames are not repeats; "
            "use the chain molli or moco"
        )


def _shown(values: Floats, heart: Mask) -> tuple[float, float]:
    """From the nulled wall to beyond the blood, since fat near a coil would leave the heart dark."""
    low, high = np.percentile(values[heart] if heart.any() else values, WINDOW_PERCENTILES).tolist()
    return low, high + WINDOW_HEADROOM * (high - low) if high > low else low + 1


def _window(low: float, high: float) -> Meta:
    """Unlike in a map, zero is a value."""
    return dict(zip(WINDOW_KEYS, ((low + high) / 2, high - low)))
