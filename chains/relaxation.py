"""What the chains `molli`, `sasha` and `t2` share. It has no XML beside it, so it is no chain itself."""

import functools
from dataclasses import dataclass

from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.relaxation import RelaxationSettings, RelaxationStage, correct_relaxation
from stillheart.gadgets.maps.segments import SegmentSettings
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.timing import Preparation
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.recon.given_times import GivenTimesStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefineStage
from stillheart.gadgets.results import Series
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.tracking.steering import NavigatorSettings


@dataclass(frozen=True, kw_only=True)
class MapSettings(SegmentSettings, NavigatorSettings, RelaxationSettings):
    """The settings of the stages that all three have."""


def map_stages(header: Header, settings: MapSettings, preparation: Preparation, quantity: Series) -> list[Stage]:
    """The stages from a scan's frames to its `MappedSlice`."""
    return [
        GivenTimesStage(preparation, settings.prepared_ms()),
        OriginalsStage(),
        OnlineStage(header, settings),
        RefineStage(header, settings, functools.partial(correct_relaxation, header, settings)),
        MaskStage(settings.mask),
        RelaxationStage(header, settings, quantity),
    ]
