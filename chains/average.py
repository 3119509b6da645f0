"""Free-breathing late enhancement: motion correction, then the mean of the shots and PSIR."""

import functools
from dataclasses import dataclass

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.average import AVERAGE, PSIR, AverageSettings, AverageStage, correct_repeats
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentSettings, SegmentStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.pairs.contour import ContourStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.recon.phase_images import PhaseStage
from stillheart.gadgets.refine import RefineStage
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import NavigatorSettings


@dataclass(frozen=True, kw_only=True)
class EnhancementSettings(SegmentSettings, NavigatorSettings, AverageSettings):
    """The settings of the chain's stages."""


def stages(header: Header, settings: EnhancementSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    return [
        OriginalsStage(),
        PhaseStage(),
        OnlineStage(header, settings),
        RefineStage(header, settings, functools.partial(correct_repeats, settings)),
        MaskStage(settings.mask),
        AverageStage(settings),
        ContourStage(header, store),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    EnhancementSettings,
    stages,
    Frames("repetition", pooled=("average", "set", "contrast")),
    recognises=lambda traits: traits.late_enhancement and not traits.varied,
    series=(AVERAGE, PSIR, *SEGMENT_SERIES),
)
