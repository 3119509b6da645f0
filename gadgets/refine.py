"""The refinement stage: a slice's frames are registered together once its series is complete."""

import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.online import ARTERIAL_PIXEL_SHARE, Frame, SliceKey, counters
from stillheart.gadgets.results import Outcome, Result, Series, Verdict
from stillheart.gadgets.series import FrameSeries
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Cut
from stillheart.models import Correction, correct_perfusion, correct_series, load_network
from stillheart.models.core.arrays import Floats, PixelSize, magnitude

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RefinedSlice:
    """A slice for the stages that make maps. `images` is (frame, row, column), one for each of `sources`.

    An `arterial` slice is a dual sequence's, and comes before the others. `first_stamp` is that of the whole scan.
    """

    key: SliceKey
    arterial: bool
    first_stamp: int
    sources: list[Image]
    images: NDArray[Any]
    pixel_mm: PixelSize
    verdict: Verdict
    revision: int


class RefineStage:
    """`Frame` in; MOCO and DISPLACEMENT results out, followed by a `RefinedSlice`.

    A series is complete when it has the frames that the header promises, or else when the scan ends.
    Refinement waits while any other slice is still being acquired, so that it delays no online frame.
    If more frames come than were promised, the whole series is refined again at the end, as a revision.
    """

    def __init__(self, header: Header, settings: Settings) -> None:
        self._settings, self._backbone = settings, _backbone(settings)
        self._counter = counters(header, settings)[0]
        self._promised, self._cut = header.count(self._counter), Verdict()
        self._series: dict[SliceKey, FrameSeries] = {}

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame."""
        if isinstance(item, Cut):
            self._cut = Verdict(Outcome.INCOMPLETE, f"the scan was cut short: {item.reason}")
        if not isinstance(item, Frame):
            yield item
            return
        self._series.setdefault(item.key, FrameSeries(self._counter, self._promised)).add(item)
        waiting = [series for series in self._series.values() if not series.n_refined]
        # Arterial frames alone may be followed by the slices that they are for.
        only_arterial = all(arterial for _, _, arterial in self._series)
        if self._promised > 1 and not only_arterial and all(series.n_distinct == self._promised for series in waiting):
            yield from self._refine_all(waiting)

    def close(self) -> Iterator[object]:
        """Refine whatever has not been."""
        yield from self._refine_all([each for each in self._series.values() if each.n_refined < len(each.frames)])

    def _refine_all(self, batch: list[FrameSeries]) -> Iterator[object]:
        firsts = [series.frames[0] for series in self._series.values()]
        largest = max((frame.image.data.size for frame in firsts), default=0)

        def arterial(series: FrameSeries) -> bool:
            first = series.frames[0]
            marked = first.key[2] and not all(frame.key[2] for frame in firsts)
            return marked or first.image.data.size <= ARTERIAL_PIXEL_SHARE * largest

        for series in sorted(batch, key=arterial, reverse=True):
            yield from self._refine(series, arterial(series), firsts[0].image.head.acquisition_time_stamp)

    def _correct(self, images: NDArray[Any], frames: list[Frame]) -> Correction:
        settings, pixel_mm = self._settings, frames[0].pixel_mm
        if settings.method == "paper":
            time_s = times_s([frame.image for frame in frames], frames[0].image.head.acquisition_time_stamp)
            navigator = None if frames[0].key[2] else settings.navigator or None
            return correct_perfusion(
                images, time_s, pixel_mm=pixel_mm, plsr=settings.plsr, method="paper", navigator=navigator
            )
        return correct_series(images, pixel_mm, rpca=settings.rpca, backbone=self._backbone, start_mm=_start(frames))

    def _refine(self, series: FrameSeries, arterial: bool, first_stamp: int) -> Iterator[object]:
        frames, revision = series.frames, int(series.n_refined > 0)
        series.n_refined = len(frames)
        images = np.array([frame.image.physical() for frame in frames])
        usable = np.isfinite(images).all(axis=(1, 2))
        displacement_mm = np.zeros((len(frames), 2, *images.shape[1:]), np.float32)

        verdict = series.verdict() | self._cut
        if n_blank := np.sum(~images.any(axis=(1, 2))):
            verdict |= Verdict(Outcome.INCOMPLETE, f"{n_blank} blank frames left out")
        if not usable.all():
            verdict |= Verdict(Outcome.INCOMPLETE, f"{np.sum(~usable)} frames with NaN or infinite pixels left out")
        kept = [frame for frame, keep in zip(frames, usable) if keep]
        try:
            corrected = self._correct(images if usable.all() else images[usable], kept or frames)
        except Exception as error:
            log.warning("Slice %d: refinement failed", frames[0].key[0], exc_info=not isinstance(error, ValueError))
            verdict |= Verdict(Outcome.FAILED, f"not corrected: {describe(error)}")
        else:
            if corrected.worse:
                verdict |= Verdict(Outcome.WORSE, "not corrected: registration made this slice worse")
            elif usable.all():
                images, displacement_mm = corrected.images, corrected.displacement_mm
            else:
                images = images.astype(corrected.images.dtype, copy=False)
                images[usable], displacement_mm[usable] = corrected.images, corrected.displacement_mm

        for frame, pixels, field_mm in zip(frames, images, displacement_mm):
            yield Result(Series.MOCO, magnitude(pixels), frame.image, verdict, revision=revision)
            if self._settings.displacement:
                yield Result(Series.DISPLACEMENT, field_mm[:, None], frame.image, verdict, {"Units": "mm"}, revision)
        yield RefinedSlice(
            frames[0].key,
            arterial,
            first_stamp,
            [frame.image for frame in frames],
            images,
            frames[0].pixel_mm,
            verdict,
            revision,
        )


def _backbone(settings: Settings) -> "str | Network":
    """Loaded before the first frame, so that a missing file or device ends the scan at once."""
    if settings.backbone != "cnn":
        return settings.backbone
    return load_network(io.BytesIO(Path(settings.weights).read_bytes()) if settings.weights else None, settings.device)


def _start(frames: list[Frame]) -> Floats | None:
    """The online deformations. A frame that has none starts from their mean."""
    found = [frame.control_mm for frame in frames if frame.control_mm is not None]
    if not found:
        return None
    mean = np.mean(found, axis=0)
    return np.array([mean if frame.control_mm is None else frame.control_mm for frame in frames])
