"""First-pass perfusion: slice updates, motion correction, then factor images and flow maps, and the flow reserve."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.earlier import read_earlier
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.perfusion import FACTOR, FLOW, PEAK, TTP, UPSLOPE, PerfusionStage, n_proton_density
from stillheart.gadgets.maps.saturation import FlowSettings
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentSettings, SegmentStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.online import Frame, OnlineStage
from stillheart.gadgets.pairs.reserve import RESERVE, ReserveSettings, ReserveStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefineSettings, RefineStage
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import SteeringSettings
from stillheart.models import Correction, correct_perfusion
from stillheart.models.core.arrays import Doubles, Mask, magnitude
from stillheart.models.perfusion.frames import order_frames
from stillheart.models.quality.passage import Passage
from stillheart.models.quality.positions import elsewhere


@dataclass(frozen=True, kw_only=True)
class PerfusionSettings(SegmentSettings, ReserveSettings, FlowSettings, SteeringSettings, RefineSettings):
    """The settings of the chain's stages, and the `method` and `navigator` of `correct_perfusion`."""

    method: str = "groupwise"
    navigator: tuple[int, ...] | None = None

    def method_options(self) -> dict[str, Any]:
        """The `method` and `navigator`."""
        return {"method": self.method, "navigator": self.navigator}


class PassageRefineStage(RefineStage):
    """Refines a first pass as `correct_perfusion` does."""

    def model(self, sources: list[Image], time_s: Doubles) -> Passage:
        """The contrast changes gradually."""
        return Passage(time_s)

    def elsewhere(self, images: NDArray[Any], sources: list[Image], time_s: Doubles) -> Mask:
        """Frames of proton density stay in use. They come before any steering, and give only the coils' shading."""
        order = np.argsort(time_s, kind="stable")
        normal = np.cross(sources[0].head.read_dir[:], sources[0].head.phase_dir[:])
        marked = np.zeros(len(sources), bool)
        marked[order] = elsewhere(np.nan_to_num([sources[n].head.position[:] for n in order] @ normal))
        if marked.any():
            frames, declared = np.nan_to_num(magnitude(images)), n_proton_density(sources, self._header)
            marked[order_frames(frames, frames.max() or 1, time_s, np.ones_like(marked), declared)[0]] = False
        return marked


class PaperRefineStage(PassageRefineStage):
    """Refines a first pass as the slice-tracking paper does."""

    def __init__(self, header: Header, settings: PerfusionSettings) -> None:
        super().__init__(header, settings)
        self._plsr, self._navigator = settings.plsr, settings.navigator

    def correct(self, images: NDArray[Any], frames: list[Frame], time_s: Doubles) -> Correction:
        """The navigator's pixels are those of the myocardial slices, so an arterial one finds its own."""
        navigator = None if frames[0].key.arterial else self._navigator
        return correct_perfusion(
            images, time_s, pixel_mm=frames[0].pixel_mm, plsr=self._plsr, method="paper", navigator=navigator
        )


def _from_first_release(stated: dict[str, Any]) -> PerfusionSettings:
    """The sequence as a summary of that release states it, with zero for what was not known."""
    sequence = {field.name: stated.get(field.name) for field in fields(FlowSettings) if field.default is None}
    return PerfusionSettings("perfusion", **{name: value for name, value in sequence.items() if value})


def stages(header: Header, settings: PerfusionSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    other = read_earlier(header, settings, "stress" if settings.stress else "rest", FLOW, _from_first_release)
    return [
        OriginalsStage(),
        OnlineStage(header, settings),
        (PaperRefineStage if settings.method == "paper" else PassageRefineStage)(header, settings),
        MaskStage(settings.mask),
        PerfusionStage(header, settings),
        ReserveStage(header, settings, store, other),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    PerfusionSettings,
    stages,
    Frames("repetition", repeats="set", fewest=2, first_pass=True),
    recognises=lambda traits: not (traits.varied or traits.cine or traits.late_enhancement),
    series=(FLOW, RESERVE, UPSLOPE, PEAK, TTP, FACTOR, *SEGMENT_SERIES),
)
