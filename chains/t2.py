"""T2 preparation: motion correction, then T2 and SD maps."""

from dataclasses import dataclass

from stillheart.chains.relaxation import MapSettings, map_stages
from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.maps.relaxation import T2, T2SD
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import T2_PREPARATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.pairs.contour import ContourStage
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry.t2 import MIN_FRAMES
from stillheart.models.sequences import T2Prepared


@dataclass(frozen=True, kw_only=True)
class T2Settings(MapSettings):
    """The settings of the stages, and `te_ms` in place of the scan's own times."""

    te_ms: tuple[float, ...] = ()

    def sequence(self, header: Header, sources: list[Image], time_s: Doubles) -> T2Prepared:
        """By the frames' T2 preparation times."""
        return T2Prepared(preparation_times_ms(T2_PREPARATION, sources, header), time_s)


def stages(header: Header, settings: T2Settings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    return [
        *map_stages(header, settings, T2_PREPARATION, T2),
        ContourStage(header, store),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    T2Settings,
    stages,
    Frames("set", repeats="repetition", preparation=T2_PREPARATION, fewest=MIN_FRAMES),
    # A series whose inversion or saturation varies too needs a joint fit.
    recognises=lambda traits: traits.varied == {T2_PREPARATION} and not traits.cine,
    series=(T2, T2SD, *SEGMENT_SERIES),
    slice_copies=12,
)
