"""Saturation recovery: motion correction, then T1 and SD maps and, after contrast, ECV."""

import functools
from dataclasses import dataclass

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.earlier import read_earlier
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.relaxation import RelaxationRefineStage, SashaStage, SaturationSettings
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentSettings, SegmentStage
from stillheart.gadgets.maps.t1 import T1, T1SD
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import SATURATION, preparation_times_ms
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.pairs.ecv import ECV, EcvSettings, SashaEcvStage
from stillheart.gadgets.recon.given_times import GivenTimesStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefineSettings
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import NavigatorSettings
from stillheart.models.relaxometry.sasha import MIN_FRAMES, sasha_model


@dataclass(frozen=True, kw_only=True)
class SashaSettings(SegmentSettings, EcvSettings, SaturationSettings, NavigatorSettings, RefineSettings):
    """The settings of the stages, and `ts_ms` in place of the scan's own times."""

    ts_ms: tuple[float, ...] = ()


def stages(header: Header, settings: SashaSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    model_of = functools.partial(sasha_model, n_parameters=settings.n_parameters)
    native = read_earlier(header, settings, "native", T1, lambda _: SashaSettings(settings.pipeline))
    return [
        GivenTimesStage(SATURATION, settings.ts_ms),
        OriginalsStage(),
        OnlineStage(header, settings),
        RelaxationRefineStage(header, settings, functools.partial(preparation_times_ms, SATURATION), model_of),
        MaskStage(settings.mask),
        SashaStage(header, settings),
        SashaEcvStage(header, settings, store, native),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    SashaSettings,
    stages,
    Frames("set", repeats="repetition", preparation=SATURATION, fewest=MIN_FRAMES),
    recognises=lambda traits: traits.varied == {SATURATION} and not traits.cine,
    series=(T1, T1SD, ECV, *SEGMENT_SERIES),
    slice_copies=10,
)
