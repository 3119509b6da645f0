"""The stages that map T2, and T1 by saturation recovery."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.maps.t1 import Display, mapped, t1_display
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.refine import POOR_QUALITY, RefinedSlice, RefineSettings, RefineStage
from stillheart.gadgets.results import Series
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Outcome
from stillheart.models import fit_sasha, fit_t2, segment_heart
from stillheart.models.core.arrays import Doubles, Mask
from stillheart.models.quality.recovery import recovery_doubt
from stillheart.models.quality.relaxations import Relaxations, sasha_fit, t2_fit
from stillheart.models.relaxometry.relaxation import Relaxation
from stillheart.models.relaxometry.sasha import check_parameters

T2 = Series("T2", 15, "T2", "ms", "crameri:navia")
T2SD = Series("T2SD", 16, "T2 standard deviation", "ms", "bids:viridis")
T2_DISPLAY = Display(T2, (0, 120), T2SD, (0, 20))


@dataclass(frozen=True, kw_only=True)
class SaturationSettings(Settings):
    """The settings of `SashaStage`.

    Attributes
    ----------
    n_parameters
        3 fits the efficiency of the saturation. 2 takes it to be perfect, which is more precise but biased.
    """

    n_parameters: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            check_parameters(self.n_parameters)
        except ValueError as error:
            raise ScanError(f"The setting {error}") from None


class RelaxationRefineStage(RefineStage):
    """Refines as `correct_t2` and `correct_sasha` do. `model_of` is `t2_model`, say, for the times of `times_of`."""

    starts_online = False

    def __init__(
        self,
        header: Header,
        settings: RefineSettings,
        times_of: Callable[[list[Image], Header], Doubles],
        model_of: Callable[[Doubles, Mask], Relaxation],
    ) -> None:
        super().__init__(header, settings)
        self._times_of, self._model_of = times_of, model_of

    def model(self, sources: list[Image], time_s: Doubles) -> Relaxations | None:
        """Frames without usable times are corrected all the same, and the next stage says why they have no map."""
        try:
            return Relaxations(self._model_of(self._times_of(sources, self._header), np.ones(len(sources), bool)))
        except (ScanError, ValueError):
            return None


class T2Stage(MapStage):
    """`RefinedSlice` in; T2 and T2SD results out, in which a pixel without a valid fit is 0."""

    product = "T2 map"

    def __init__(self, header: Header) -> None:
        super().__init__()
        self._header = header

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Fit one slice."""
        images, te_ms = item.finite_images, preparation_times_ms(T2_PREPARATION, item.sources, self._header)
        fit = fit_t2(images, te_ms, used=item.usable)
        if doubt := recovery_doubt(item.time_s, te_ms):
            yield item.finding(POOR_QUALITY, doubt, Outcome.UNRELIABLE)
        heart = item.segmentation or segment_heart(images[fit.used], item.pixel_mm)
        if fit.model.n_parameters == 3:
            yield item.finding("three_parameters", "there is a saturated frame, so the fit has three parameters")
        yield from mapped(item, heart, t2_fit(images, fit), T2_DISPLAY)


class SashaStage(MapStage):
    """`RefinedSlice` in; T1 and T1SD results out, in which a pixel without a valid fit is 0."""

    product = "T1 map"

    def __init__(self, header: Header, settings: SaturationSettings) -> None:
        super().__init__()
        self._header, self._n_parameters = header, settings.n_parameters

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Fit one slice."""
        images, ts_ms = item.finite_images, preparation_times_ms(SATURATION, item.sources, self._header)
        fit = fit_sasha(images, ts_ms, n_parameters=self._n_parameters, used=item.usable)
        heart = item.segmentation or segment_heart(images[fit.used], item.pixel_mm, t1_ms=fit.t1_ms)
        yield from mapped(item, heart, sasha_fit(images, fit), t1_display(fit.t1_ms))
