"""First-pass perfusion: slice updates, motion correction, then factor images and flow maps, and the flow reserve."""

import functools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy.interpolate  # noqa: F401  The tag planes import it on first use, which a slice update must not wait for.

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.earlier import read_earlier
from stillheart.gadgets.files.masks import MaskStage
from stillheart.gadgets.maps.perfusion import FACTOR, FLOW, PEAK, TTP, UPSLOPE, PerfusionStage, n_proton_density
from stillheart.gadgets.maps.saturation import FlowSettings
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.pairs.contour import ContourStage
from stillheart.gadgets.pairs.reserve import RESERVE, ReserveSettings, ReserveStage
from stillheart.gadgets.pairs.reserve_index import RESERVE_INDEX, ReserveIndexStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import Acquired, RefineSettings, RefineStage
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.steering import SteeringSettings
from stillheart.models import Correction, correct_series
from stillheart.models.core.arrays import Mask, checked_frames, magnitude
from stillheart.models.perfusion.frames import order_frames
from stillheart.models.perfusion_correction import correct_to_last
from stillheart.models.quality.gradual import GradualChange
from stillheart.models.quality.positions import off_plane

OFF_PLANE = "it was taken at another slice position"


@dataclass(frozen=True, kw_only=True)
class PerfusionSettings(ReserveSettings, FlowSettings, SteeringSettings, RefineSettings):
    """The settings of the chain's stages, and the `method` and `navigator` of `correct_perfusion`."""

    method: str = "groupwise"
    navigator: tuple[int, ...] | None = None

    def method_options(self) -> dict[str, Any]:
        """The `method` and `navigator`."""
        return {"method": self.method, "navigator": self.navigator}


def correct_first_pass(header: Header, settings: PerfusionSettings, series: Acquired) -> Correction:
    """Refine as `correct_perfusion` does, without the frames that lie off the others' plane."""
    known = zip(series.options["why_left_out"], _off_plane(header, series) & ~series.options["keep"])
    reasons = [reason or (OFF_PLANE if moved else "") for reason, moved in known]
    if settings.method == "paper":
        # The navigator's pixels are those of the myocardial slices, so an arterial one finds its own.
        navigator = None if series.frames[0].key.arterial else settings.navigator
        frames = checked_frames(series.images)
        return correct_to_last(frames, series.time_s, series.pixel_mm, settings.plsr, navigator, reasons)
    options: dict[str, Any] = series.options | {"why_left_out": reasons, "model": GradualChange(series.time_s)}
    return correct_series(series.images, series.pixel_mm, start_mm=series.start_mm, **options)


def _off_plane(header: Header, series: Acquired) -> Mask:
    """Frames of proton density stay in use. They come before any steering, and give only the coils' shading."""
    sources, order = series.sources, np.argsort(series.time_s, kind="stable")
    normal = np.cross(sources[0].head.read_dir[:], sources[0].head.phase_dir[:])
    marked = np.zeros(len(sources), bool)
    marked[order] = off_plane(np.nan_to_num([sources[n].head.position[:] for n in order] @ normal))
    if marked.any():
        frames, declared = magnitude(series.images), n_proton_density(sources, header)
        marked[order_frames(frames, frames.max() or 1, series.time_s, np.ones_like(marked), declared)[0]] = False
    return marked


def _from_first_release(stated: dict[str, Any]) -> PerfusionSettings:
    """The sequence as a summary of that release states it, with zero for what was not known."""
    sequence = {field.name: stated.get(field.name) for field in fields(FlowSettings) if field.default is None}
    return PerfusionSettings("perfusion", **{name: value for name, value in sequence.items() if value})


def stages(header: Header, settings: PerfusionSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    setting = "stress" if settings.stress else "rest"
    flows, upslopes = (read_earlier(header, settings, setting, each, _from_first_release) for each in (FLOW, UPSLOPE))
    return [
        OriginalsStage(),
        OnlineStage(header, settings),
        RefineStage(header, settings, functools.partial(correct_first_pass, header, settings)),
        MaskStage(settings.mask),
        PerfusionStage(header, settings),
        ContourStage(header, store),
        ReserveStage(header, settings, store, flows),
        ReserveIndexStage(header, settings, store, upslopes),
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    PerfusionSettings,
    stages,
    Frames("repetition", repeats="set", fewest=2, first_pass=True),
    recognises=lambda traits: not (traits.varied or traits.cine or traits.late_enhancement),
    series=(FLOW, RESERVE, RESERVE_INDEX, UPSLOPE, PEAK, TTP, FACTOR, *SEGMENT_SERIES),
)
