"""T2 preparation: motion correction, then T2 and SD maps."""

import functools
from dataclasses import dataclass

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.relaxation import T2, T2SD, RelaxationRefineStage, T2Stage
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentSettings, SegmentStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import T2_PREPARATION, preparation_times_ms
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.recon.given_times import GivenTimesStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefineSettings
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import NavigatorSettings
from stillheart.models.relaxometry.t2 import MIN_FRAMES, t2_model


@dataclass(frozen=True, kw_only=True)
class T2Settings(SegmentSettings, NavigatorSettings, RefineSettings):
    """The settings of the stages, and `te_ms` in place of the scan's own times."""

    te_ms: tuple[float, ...] = ()


def stages(header: Header, settings: T2Settings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    return [
        GivenTimesStage(T2_PREPARATION, settings.te_ms),
        OriginalsStage(),
        OnlineStage(header, settings),
        RelaxationRefineStage(header, settings, functools.partial(preparation_times_ms, T2_PREPARATION), t2_model),
        MaskStage(settings.mask),
        T2Stage(header),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    T2Settings,
    stages,
    Frames("set", repeats="repetition", preparation=T2_PREPARATION, fewest=MIN_FRAMES),
    # A series whose inversion or saturation varies too needs a joint fit.
    recognises=lambda traits: traits.varied == {T2_PREPARATION} and not traits.cine,
    series=(T2, T2SD, *SEGMENT_SERIES),
    slice_copies=10,
)
