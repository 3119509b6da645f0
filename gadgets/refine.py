"""The refinement stage: a slice's frames are registered together once its series is complete."""

import dataclasses
import io
import logging
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.limits import MOST_COPIES
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.online import Frame, OnlineSettings
from stillheart.gadgets.results import (
    COMMENT_KEY,
    DISPLACEMENT,
    LEFT_OUT_KEY,
    MOCO,
    OFF_PLANE_KEY,
    PARTIAL_KEY,
    TRACKING_KEY,
    Result,
    Series,
    SliceEnd,
)
from stillheart.gadgets.series import FrameSeries, physical_frames
from stillheart.gadgets.stage import Cut
from stillheart.gadgets.verdict import Finding, Outcome, Verdict, counted
from stillheart.models import Correction, Segmentation, SlicePlane, correct_series, load_network
from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize, magnitude
from stillheart.models.correction import BLANK, check_options
from stillheart.models.quality.judgement import series_doubt
from stillheart.models.quality.outliers import SignalModel

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

log = logging.getLogger(__name__)

POOR_QUALITY = "poor_quality"  # the code of a doubt
ELSEWHERE = "it was taken at another slice position"
NOT_FINITE = "it has NaN or infinite pixels"


@dataclass(frozen=True, kw_only=True)
class RefineSettings(OnlineSettings):
    """The settings of `RefineStage`, and of the online stage before it.

    Attributes
    ----------
    rpca
        Find the frames that do not belong, and leave them out of the others' registration and of the maps.
    displacement
        Also return the refined displacement fields.
    backbone, weights, device
        What moves the frames: the `optimiser`, or the network (`cnn`) with its shipped or other weights.
    """

    rpca: bool = True
    displacement: bool = False
    backbone: str = "optimiser"
    weights: Path | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            check_options(backbone=self.backbone, **self.method_options())
        except ValueError as error:
            raise ScanError(f"The settings are wrong: {error}") from None
        if self.backbone != "cnn" and (self.weights or self.device != "cpu"):
            raise ScanError("The settings weights and device need backbone=cnn")

    def method_options(self) -> dict[str, Any]:
        """The `method` and `navigator`, for a chain that offers them."""
        return {}

    def slice_copies(self) -> int:
        """The network and the method `paper` work on whole copies of a series."""
        whole = self.backbone == "cnn" or self.method_options().get("method") == "paper"
        return MOST_COPIES if whole else super().slice_copies()


@dataclass(frozen=True)
class RefinedSlice:
    """A corrected series, for the stages that make maps. An arterial one comes before the slices that it is for.

    Attributes
    ----------
    key
        Its identity.
    sources
        The originals, in the order in which they came.
    images
        The corrected frames (frame, row, column), real or complex, one for each of `sources`.
    displacement_mm
        (frame, 2, row, column): how far away each of their pixels was read.
    usable
        (frame): false for a frame that no map may use, because it is blank or does not belong with the others.
    time_s
        (frame): when each was taken, counted from the first frame of the scan. All are zero without time stamps.
    pixel_mm
        The (row, column) pixel size.
    verdict
        What is known so far.
    revision
        How many times the series has been refined before.
    alone
        The scan has no series of the other role. Arterial frames that are alone are all that there is to map.
    segmentation
        The user's own, if there is one.
    """

    key: SliceKey
    sources: list[Image]
    images: NDArray[Any]
    displacement_mm: Floats
    usable: Mask
    time_s: Doubles
    pixel_mm: PixelSize
    verdict: Verdict
    revision: int
    alone: bool
    segmentation: Segmentation | None = None

    @property
    def finite_images(self) -> NDArray[Any]:
        """The `images`, with zero for NaN and infinity. Only frames that are not `usable` have such pixels."""
        if np.isfinite(self.images[~self.usable]).all():
            return self.images
        return np.asarray(np.nan_to_num(self.images, posinf=0, neginf=0))

    @property
    def plane(self) -> SlicePlane:
        """Where it lies. A slice that does not say is exactly transverse."""
        return self.source.plane_or_transverse(self.pixel_mm)

    @property
    def source(self) -> Image:
        """The frame whose header its maps take: the first, but steered as the frames that made them were."""
        first, used = self.sources[0], [image for image, usable in zip(self.sources, self.usable) if usable]
        notes = [str(image.meta[TRACKING_KEY]) for image in used if TRACKING_KEY in image.meta]
        meta = first.meta | ({TRACKING_KEY: statistics.mode(notes)} if notes else {})
        # The frames of proton density may lie where the slice was planned, so the most usual pose decides.
        poses = [tuple(image.head.position) for image in used]
        placed = used[poses.index(statistics.mode(poses))] if used else first
        pose = {name: getattr(placed.head, name) for name in ("position", "read_dir", "phase_dir", "slice_dir")}
        return dataclasses.replace(Image.of(first.data, first.head, meta, **pose), key=first.key)

    def result(self, series: Series, values: NDArray[Any], meta: Meta | None = None) -> Result:
        """A map (row, column) of this slice, with further `meta`. NaN goes out as zero."""
        return Result(series, np.nan_to_num(values), self.source, self.verdict, meta or {}, self.revision)

    def finding(self, code: str, message: str, severity: Outcome = Outcome.OK, frames: Mask | None = None) -> Finding:
        """A finding on this slice. `frames` (frame) marks those that it concerns."""
        return Finding(code, message, severity, _numbers(frames), self.key)


class RefineStage:
    """`Frame` in; MOCO and DISPLACEMENT results out, followed by a `RefinedSlice` and its `SliceEnd`.

    A series is complete when it has the frames that the header expects, or else when the scan ends.
    Refinement waits while any other slice is still being acquired, so that it delays no online frame.
    If more frames come than were expected, the whole series is refined again at the end, as a revision.

    Parameters
    ----------
    header
        That of the scan.
    settings
        Those of a chain that derives its settings from `RefineSettings`.

    Attributes
    ----------
    starts_online
        Whether each frame starts from its online deformation. If not, the order of the frames cannot matter.
    """

    starts_online = True

    def __init__(self, header: Header, settings: RefineSettings) -> None:
        self._header, self._settings, self._backbone = header, settings, _backbone(settings)
        self._declared = settings.chain.frames.declared(header)
        self._n_expected, self._cut = math.prod(self._declared.values()), Verdict()
        self._series: dict[SliceKey, FrameSeries] = {}

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame."""
        if isinstance(item, Cut):
            self._cut |= item.finding
        if not isinstance(item, Frame):
            yield item
            return
        self._series.setdefault(item.key, FrameSeries(item.key, self._declared)).add(item)
        waiting = [series for series in self._series.values() if not series.n_refined]
        # Arterial frames alone may be followed by the slices that they are for.
        only_arterial = all(series.key.arterial for series in waiting)
        if self._n_expected > 1 and not only_arterial and all(each.n_distinct == self._n_expected for each in waiting):
            yield from self._refine_all(waiting)

    def close(self) -> Iterator[object]:
        """Refine whatever has not been. A slice whose arterial input has changed since is revised with it."""
        changed = [each.key for each in self._series.values() if each.n_refined < len(each.frames)]
        new_inputs = {key.repeat for key in changed if key.arterial}
        yield from self._refine_all(
            [each for key, each in self._series.items() if key in changed or key.repeat in new_inputs]
        )

    def correct(self, images: NDArray[Any], frames: list[Frame], time_s: Doubles) -> Correction:
        """Register one series (frame, row, column). A chain with a method of its own overrides this."""
        return correct_series(
            images,
            frames[0].pixel_mm,
            rpca=self._settings.rpca,
            backbone=self._backbone,
            start_mm=[frame.start_mm for frame in frames] if self.starts_online else None,
            model=self.model([frame.image for frame in frames], time_s),
        )

    def model(self, sources: list[Image], time_s: Doubles) -> SignalModel | None:
        """What is known of the signal of these frames, which helps to find the odd ones. By default, nothing is."""
        return None

    def elsewhere(self, images: NDArray[Any], sources: list[Image], time_s: Doubles) -> Mask:
        """(frame,): those that were taken at another slice position. By default, none was."""
        return np.zeros(len(sources), bool)

    def _refine_all(self, batch: list[FrameSeries]) -> Iterator[object]:
        for n, series in enumerate(sorted(batch, key=lambda series: not series.key.arterial), start=1):
            yield from self._refine(series)
            yield SliceEnd(series.key, last=n == len(batch))

    def _refine(self, series: FrameSeries) -> Iterator[object]:
        key, frames, revision = series.key, series.frames, series.n_revisions
        series.n_refined, series.n_revisions = len(frames), revision + 1
        sources, first = [frame.image for frame in frames], next(iter(self._series.values())).frames[0]
        images = physical_frames(sources)
        time_s = times_s(sources, first.image.head.acquisition_time_stamp)
        fields_mm = np.zeros((len(images), 2, *images.shape[1:]), np.float32)

        verdict = Verdict(tuple(series.findings())) | self._cut
        finite = np.isfinite(images).all(axis=(1, 2))
        blank = ~images.any(axis=(1, 2))
        why_partial = np.array([str(source.meta.get(PARTIAL_KEY, "")) for source in sources])
        partial = why_partial != ""
        reasons = np.select([partial, blank, ~finite], [why_partial, BLANK, NOT_FINITE], "").astype(object)
        for code, marked, what in (
            ("partial", partial, "partial frame"),
            ("blank", blank & ~partial, "blank frame"),
            ("not_finite", ~finite & ~partial, "NaN or infinite frame"),
        ):
            if marked.any():
                message = f"{counted(int(marked.sum()), what)} left out"
                verdict |= Finding(f"frames_{code}", message, Outcome.INCOMPLETE, _numbers(marked), key)

        off_plane = np.array([str(source.meta.get(OFF_PLANE_KEY, "")) for source in sources], object)
        off_plane[self.elsewhere(images, sources, time_s)] = ELSEWHERE
        intact = finite & ~partial
        astray = intact & off_plane.astype(bool)
        reasons[astray], intact = off_plane[astray], intact & ~astray
        kept, worse = [frame for frame, keep in zip(frames, intact) if keep], False
        try:
            corrected = self.correct(images if intact.all() else images[intact], kept or frames, time_s[intact])
        except Exception as error:
            log.warning("%s: refinement failed", key, exc_info=not isinstance(error, ValueError))
            verdict |= Finding("not_corrected", f"not corrected: {describe(error)}", Outcome.FAILED, key=key)
        else:
            reasons[intact] = corrected.why_left_out
            if (odd := reasons.astype(bool) & (intact | astray) & ~blank).any():
                verdict |= Finding("frames_left_out", _left_out(reasons, odd), Outcome.OK, _numbers(odd), key)
            if corrected.why_misaligned:
                verdict |= Finding(POOR_QUALITY, corrected.why_misaligned, Outcome.UNRELIABLE, key=key)
            worse = corrected.worse
            if intact.all() and not worse:
                images, fields_mm = corrected.images, corrected.displacement_mm
            elif not worse:
                images = images.astype(corrected.images.dtype)
                images[intact], fields_mm[intact] = corrected.images, corrected.displacement_mm
            del corrected

        usable, pixel_mm = ~reasons.astype(bool), frames[0].pixel_mm
        if doubt := series_doubt(images, usable, pixel_mm):
            verdict |= Finding(POOR_QUALITY, doubt, Outcome.UNRELIABLE, key=key)
        elif worse:  # frames of noise have nothing to agree on, so the doubt is the better reason
            verdict |= Finding(
                "made_worse", "not corrected: registration made this slice worse", Outcome.WORSE, key=key
            )
        for t, (source, pixels, reason) in enumerate(zip(sources, images, reasons)):
            mark: Meta = {LEFT_OUT_KEY: reason, COMMENT_KEY: f"{MOCO.name} LEFT OUT: {reason}"} if reason else {}
            yield Result(MOCO, magnitude(pixels), source, verdict, mark, revision)
            if self._settings.displacement:
                yield Result(DISPLACEMENT, fields_mm[t][:, None], source, verdict, revision=revision)
        alone = all(other.role is key.role for other in self._series)
        yield RefinedSlice(key, sources, images, fields_mm, usable, time_s, pixel_mm, verdict, revision, alone)


def _left_out(reasons: NDArray[Any], odd: Mask) -> str:
    each = ", ".join(
        f"{', '.join(map(str, _numbers(odd & (reasons == reason))))} ({reason})"
        for reason in dict.fromkeys(reasons[odd])
    )
    return f"{counted(int(odd.sum()), 'frame')} left out: {each}"


def _numbers(marked: Mask | None) -> tuple[int, ...]:
    return () if marked is None else tuple(np.flatnonzero(marked).tolist())


def _backbone(settings: RefineSettings) -> "str | Network":
    """Loaded before the first frame, so that a missing file or device ends the scan at once."""
    if settings.backbone != "cnn":
        return settings.backbone
    return load_network(io.BytesIO(Path(settings.weights).read_bytes()) if settings.weights else None, settings.device)
