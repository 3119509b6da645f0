"""Inversion recovery: motion correction, then T1 and SD maps and, after contrast, ECV."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.earlier import read_earlier
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentSettings, SegmentStage
from stillheart.gadgets.maps.t1 import T1, T1SD, T1Settings, T1Stage
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.online import Frame, OnlineStage
from stillheart.gadgets.pairs.ecv import ECV, FIT_SETTINGS, EcvSettings, EcvStage
from stillheart.gadgets.recon.given_times import GivenTimesStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefineSettings, RefineStage
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import NavigatorSettings
from stillheart.models import Correction, correct_series
from stillheart.models.core.arrays import Doubles
from stillheart.models.quality.inversions import Inversions
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES


@dataclass(frozen=True, kw_only=True)
class MolliSettings(SegmentSettings, EcvSettings, T1Settings, NavigatorSettings, RefineSettings):
    """The settings of the stages, the `method` of `correct_molli`, and `ti_ms` in place of the scan's own times."""

    method: str = "groupwise"
    ti_ms: tuple[float, ...] = ()

    def method_options(self) -> dict[str, Any]:
        """The `method`."""
        return {"method": self.method}


class MolliRefineStage(RefineStage):
    """Refines as `correct_molli` does."""

    starts_online = False

    def model(self, sources: list[Image], time_s: Doubles) -> Inversions | None:
        """Frames without inversion times are corrected all the same, and the T1 stage says why they have no map."""
        try:
            return Inversions(preparation_times_ms(INVERSION, sources, self._header), time_s)
        except ScanError:
            return None


class LowRankRefineStage(MolliRefineStage):
    """Refines as the rPCA paper does."""

    def correct(self, images: NDArray[Any], frames: list[Frame], time_s: Doubles) -> Correction:
        """Frames that do not belong are found and left out as they are by default."""
        model = self.model([frame.image for frame in frames], time_s)
        return correct_series(images, frames[0].pixel_mm, rpca=self._settings.rpca, model=model, method="paper")


def stages(header: Header, settings: MolliSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    fit = {name: getattr(settings, name) for name in FIT_SETTINGS}
    native = read_earlier(header, settings, "native", T1, lambda _: MolliSettings(settings.pipeline, **fit))
    return [
        GivenTimesStage(INVERSION, settings.ti_ms),
        OriginalsStage(),
        OnlineStage(header, settings),
        (LowRankRefineStage if settings.method == "paper" else MolliRefineStage)(header, settings),
        MaskStage(settings.mask),
        T1Stage(header, settings),
        EcvStage(header, settings, store, native),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    MolliSettings,
    stages,
    Frames("set", repeats="repetition", preparation=INVERSION, fewest=MIN_INVERSION_TIMES),
    recognises=lambda traits: traits.inverted and not traits.cine,  # a TI scout is both
    series=(T1, T1SD, ECV, *SEGMENT_SERIES),
    slice_copies=6,
)
