"""The refinement stage: a slice's frames are registered together once its series is complete."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.errors import describe
from stillheart.gadgets.header import Header
from stillheart.gadgets.online import Frame, SliceKey, counters
from stillheart.gadgets.records import Image
from stillheart.gadgets.results import Outcome, Result, Series, Verdict
from stillheart.gadgets.settings import Settings
from stillheart.models import correct_series
from stillheart.models.arrays import Floats, PixelSize, magnitude

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RefinedSlice:
    """A slice for the stages that make maps. `images` is (frame, row, column), one for each of `sources`."""

    sources: list[Image]
    images: NDArray[Any]
    pixel_mm: PixelSize
    verdict: Verdict
    revision: int


@dataclass
class _Series:
    frames: list[Frame] = field(default_factory=list)
    n_refined: int = 0


class RefineStage:
    """`Frame` in; MOCO and DISPLACEMENT results out, followed by a `RefinedSlice`.

    A series is complete when it has the frames that the header promises, or else when the scan ends.
    Refinement waits while any other slice is still being acquired, so that it delays no online frame.
    If more frames come than were promised, the whole series is refined again at the end, as a revision.
    """

    def __init__(self, header: Header, settings: Settings) -> None:
        self._settings = settings
        self._promised = header.count(counters(header, settings)[0])
        self._series: dict[SliceKey, _Series] = {}

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame."""
        if not isinstance(item, Frame):
            yield item
            return
        self._series.setdefault(item.key, _Series()).frames.append(item)
        waiting = [series for series in self._series.values() if not series.n_refined]
        if self._promised > 1 and all(len(series.frames) == self._promised for series in waiting):
            for series in waiting:
                yield from self._refine(series)

    def close(self) -> Iterator[object]:
        """Refine whatever has not been."""
        for series in self._series.values():
            if series.n_refined < len(series.frames):
                yield from self._refine(series)

    def _refine(self, series: _Series) -> Iterator[object]:
        frames, revision = series.frames, int(series.n_refined > 0)
        series.n_refined = len(frames)
        images = np.array([frame.image.physical() for frame in frames])
        usable = np.isfinite(images).all(axis=(1, 2))
        displacement_mm = np.zeros((len(frames), 2, *images.shape[1:]), np.float32)

        verdict = Verdict()
        if len(frames) < self._promised:
            verdict |= Verdict(Outcome.INCOMPLETE, f"only {len(frames)} of {self._promised} frames arrived")
        if not usable.all():
            verdict |= Verdict(Outcome.INCOMPLETE, f"{np.sum(~usable)} frames with NaN or infinite pixels left out")
        kept = [frame for frame, keep in zip(frames, usable) if keep]
        try:
            corrected = correct_series(
                images[usable], frames[0].pixel_mm, rpca=self._settings.rpca, start_mm=_start(kept)
            )
        except Exception as error:
            log.warning("Slice %d: refinement failed", frames[0].key[0], exc_info=not isinstance(error, ValueError))
            verdict |= Verdict(Outcome.FAILED, f"not corrected: {describe(error)}")
        else:
            if corrected.worse:
                verdict |= Verdict(Outcome.WORSE, "not corrected: registration made this slice worse")
            else:
                images = images.astype(corrected.images.dtype, copy=False)
                images[usable], displacement_mm[usable] = corrected.images, corrected.displacement_mm

        for frame, pixels, field_mm in zip(frames, images, displacement_mm):
            yield Result(Series.MOCO, magnitude(pixels), frame.image, verdict, revision=revision)
            if self._settings.displacement:
                yield Result(Series.DISPLACEMENT, field_mm[:, None], frame.image, verdict, {"Units": "mm"}, revision)
        yield RefinedSlice([frame.image for frame in frames], images, frames[0].pixel_mm, verdict, revision)


def _start(frames: list[Frame]) -> Floats | None:
    """The online deformations. A frame that has none starts from their mean."""
    found = [frame.control_mm for frame in frames if frame.control_mm is not None]
    if not found:
        return None
    mean = np.mean(found, axis=0)
    return np.array([mean if frame.control_mm is None else frame.control_mm for frame in frames])
