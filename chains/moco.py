"""Motion correction alone, for any series."""

from collections.abc import Iterator
from dataclasses import dataclass

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.quality import judge_slice, quality_items
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, MappedSlice, SegmentSettings, SegmentStage
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import trigger_delay_ms
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefinedSlice, RefineSettings, RefineStage
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import NavigatorSettings
from stillheart.models import segment_heart
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

NOT_CHECKED = "the motion that is left was not measured, which takes a left ventricle in two frames or more"
CINE = "the frames are phases of the heartbeat, whose contraction is taken for motion; measure no function on them"


@dataclass(frozen=True, kw_only=True)
class MocoSettings(SegmentSettings, NavigatorSettings, RefineSettings):
    """The settings of the chain's stages."""


class AlignmentStage(MapStage):
    """`RefinedSlice` in; its segmentation out, and how still its heart lies. No signal model checks the values."""

    product = "check of its alignment"

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Judge one slice. An arterial one is too coarse for that."""
        if item.key.arterial or not item.usable.any():
            yield item.finding("not_checked", NOT_CHECKED)
            return
        heart = item.segmentation or segment_heart(item.images[item.usable], item.pixel_mm, location=item.location)
        quality = judge_slice(item, heart)
        yield from quality_items(item, quality)
        if quality.motion_left_mm is None:
            yield item.finding("not_checked", NOT_CHECKED)
        if _is_cine(item.sources):
            yield item.finding("cine", CINE)
        yield MappedSlice(item, heart)


def _is_cine(frames: list[Image]) -> bool:
    """By the counter `phase` or, as in DICOM, by trigger delays that all differ and spread over much of a beat."""
    delays_ms = set(map(trigger_delay_ms, frames))
    spread = len(delays_ms) == len(frames) and BEAT_RANGE_MS[0] < max(delays_ms) - min(delays_ms) < BEAT_RANGE_MS[1]
    return spread or len({frame.head.phase for frame in frames}) > 1


def stages(header: Header, settings: MocoSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    return [
        OriginalsStage(),
        OnlineStage(header, settings),
        RefineStage(header, settings),
        MaskStage(settings.mask),
        AlignmentStage(),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    MocoSettings,
    stages,
    Frames("repetition", pooled=("average", "set", "contrast", "phase"), fewest=2, any_series=True),
    recognises=lambda _: False,
    series=SEGMENT_SERIES,
)
