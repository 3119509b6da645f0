"""The refinement stage: a slice's frames are registered together once its series is complete."""

import dataclasses
import io
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.frame_choice import FrameChoice, FrameChoiceSettings
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.limits import MOST_COPIES
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.online import Frame, OnlineSettings
from stillheart.gadgets.recon.phase_images import PhaseImage, counters_of, with_phase
from stillheart.gadgets.results import (
    COMMENT_KEY,
    DISPLACEMENT,
    LEFT_OUT_KEY,
    MOCO,
    TRACKING_KEY,
    Result,
    Series,
    SliceEnd,
)
from stillheart.gadgets.series import FrameSeries, physical_frames
from stillheart.gadgets.settings import as_scan_error
from stillheart.gadgets.stage import Cut
from stillheart.gadgets.verdict import Finding, Outcome, Verdict, findings_of, frame_numbers
from stillheart.models import Correction, Segmentation, SlicePlane, correct_series, load_network
from stillheart.models.alignment import at_rest
from stillheart.models.anatomy.location import Location
from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize, magnitude
from stillheart.models.correction import checked_correction
from stillheart.models.options import check_options

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

log = logging.getLogger(__name__)

PHASE_UNUSED = "the phase images were not used: they are not one for each magnitude, or their unit is not known"


@dataclass(frozen=True, kw_only=True)
class RefineSettings(FrameChoiceSettings, OnlineSettings):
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
        with as_scan_error("The settings are wrong:"):
            check_options(backbone=self.backbone, **self.method_options())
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
    why_left_out
        For each frame, why no map may use it, or an empty string. NaN and infinite pixels have become zero.
    time_s
        (frame): when each was taken, counted from the first frame of the scan. All are zero without time stamps.
    pixel_mm
        The (row, column) pixel size.
    verdict
        All that is known of it so far, and of the whole scan. A stage that finds more passes on a copy with that too.
    revision
        How many times the series has been refined before.
    alone
        The scan has no series of the other role. Arterial frames that are alone are all that there is to map.
    segmentation
        The user's own, if there is one.
    location
        Where registration has found the heart, if it has.
    kept
        (frame,): those that the reader wants in the maps, however odd they look.
    """

    key: SliceKey
    sources: list[Image]
    images: NDArray[Any]
    displacement_mm: Floats
    why_left_out: tuple[str, ...]
    time_s: Doubles
    pixel_mm: PixelSize
    verdict: Verdict
    revision: int
    alone: bool
    segmentation: Segmentation | None = None
    location: Location | None = None
    kept: Mask | None = None

    @property
    def usable(self) -> Mask:
        """(frame,): false for a frame that no map may use, because it is blank or does not belong with the others."""
        return np.array([not reason for reason in self.why_left_out])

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
        return Finding(code, message, severity, () if frames is None else frame_numbers(frames), self.key)


@dataclass(frozen=True)
class Acquired:
    """A whole series, as a correction gets it.

    Attributes
    ----------
    frames
        As the online stage passed them on.
    images
        Their pixels (frame, row, column), with zero for NaN and infinity.
    time_s
        As in `RefinedSlice`.
    options
        The `rpca`, `backbone`, `why_left_out` and `keep` for `correct_series`.
    """

    frames: list[Frame]
    images: NDArray[Any]
    time_s: Doubles
    options: dict[str, Any]

    @property
    def sources(self) -> list[Image]:
        """The originals."""
        return [frame.image for frame in self.frames]

    @property
    def pixel_mm(self) -> PixelSize:
        """The (row, column) pixel size."""
        return self.frames[0].pixel_mm

    @property
    def start_mm(self) -> list[Floats | None]:
        """Each frame's online deformation."""
        return [frame.start_mm for frame in self.frames]


def correct_from_online(series: Acquired) -> Correction:
    """Register frames of which nothing more is known, each from its online deformation."""
    return correct_series(series.images, series.pixel_mm, start_mm=series.start_mm, **series.options)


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
    correct
        Registers one series.
    """

    def __init__(
        self, header: Header, settings: RefineSettings, correct: Callable[[Acquired], Correction] = correct_from_online
    ) -> None:
        self._settings, self._correct, self._backbone = settings, correct, _backbone(settings)
        self._declared = settings.chain.frames.declared(header)
        self._n_expected = math.prod(self._declared.values())
        self._series: dict[SliceKey, FrameSeries] = {}
        self._phases: dict[tuple[int, ...], Image] = {}
        self._known: dict[SliceKey | None, Verdict] = defaultdict(Verdict)  # from the stages before this one

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame. A `PhaseImage` joins its magnitude at the close, as it may come last."""
        if isinstance(item, PhaseImage):
            self._phases[counters_of(item.image)] = item.image
        elif isinstance(item, Frame):
            self._series.setdefault(item.key, FrameSeries(item.key, self._declared)).add(item)
            yield from self._refine_all(self._ready())
        else:
            finding = item.finding if isinstance(item, Cut) else item
            if isinstance(finding, Finding):
                self._known[finding.key] |= finding
            yield item

    def close(self) -> Iterator[object]:
        """Refine whatever has not been. A slice is revised if its phase or its arterial input has come since."""
        if self._phases:
            yield from self._join_phases()
        changed = [each.key for each in self._series.values() if each.n_refined < len(each.frames)]
        new_inputs = {key.repeat for key in changed if key.arterial}
        yield from self._refine_all(
            [each for key, each in self._series.items() if key in changed or key.repeat in new_inputs]
        )
        if self._series:
            self._settings.check_frames({key: len(each.frames) for key, each in self._series.items()})

    def _join_phases(self) -> Iterator[Finding]:
        for series in self._series.values():
            if joined := with_phase([frame.image for frame in series.frames], self._phases):
                series.frames = [dataclasses.replace(frame, image=image) for frame, image in zip(series.frames, joined)]
                series.n_refined = 0
            else:
                yield Finding("phase_unused", PHASE_UNUSED, key=series.key)

    def _ready(self) -> list[FrameSeries]:
        """The series that wait, if all of them are whole."""
        waiting = [series for series in self._series.values() if not series.n_refined]
        # Arterial frames alone may be followed by the slices that they are for, and magnitudes by their phases.
        more_due = self._n_expected == 1 or self._phases or all(series.key.arterial for series in waiting)
        return [] if more_due or any(each.n_distinct != self._n_expected for each in waiting) else waiting

    def _refine_all(self, batch: list[FrameSeries]) -> Iterator[object]:
        for n, series in enumerate(sorted(batch, key=lambda series: not series.key.arterial), start=1):
            refined = self._refined(series)
            yield from self._results(refined)
            yield refined
            yield SliceEnd(series.key, last=n == len(batch))

    def _refined(self, series: FrameSeries) -> RefinedSlice:
        series.frames = [dataclasses.replace(frame, image=frame.image.at_best()) for frame in series.frames]
        key, frames, revision = series.key, series.frames, series.n_revisions
        series.n_refined, series.n_revisions = len(frames), revision + 1
        sources, first = [frame.image for frame in frames], next(iter(self._series.values())).frames[0]
        time_s, images = times_s(sources, first.image.head.acquisition_time_stamp), physical_frames(sources)
        choice = FrameChoice(self._settings, key, sources, images)
        np.nan_to_num(images, copy=False, posinf=0, neginf=0)
        findings = [*series.findings(), *choice.fault_findings()]

        options: dict[str, Any] = {"rpca": self._settings.rpca, "backbone": self._backbone}
        options |= {"why_left_out": choice.why_left_out, "keep": choice.kept}
        try:
            corrected = self._correct(Acquired(frames, images, time_s, options))
        except Exception as error:
            log.warning("%s: refinement failed", key, exc_info=not isinstance(error, ValueError))
            findings.append(Finding("not_corrected", f"not corrected: {describe(error)}", Outcome.FAILED, key=key))
            corrected = checked_correction(*at_rest(images), False, choice.why_left_out, frames[0].pixel_mm)
        findings += [*choice.notes(corrected), *findings_of(corrected.checks, key)]
        return RefinedSlice(
            key,
            sources,
            corrected.images,
            corrected.displacement_mm,
            corrected.why_left_out,
            time_s,
            frames[0].pixel_mm,
            Verdict(tuple(findings)) | self._known[key] | self._known[None],
            revision,
            alone=all(other.role is key.role for other in self._series),
            location=corrected.location,
            kept=choice.kept,
        )

    def _results(self, item: RefinedSlice) -> Iterator[Result]:
        for source, pixels, field_mm, reason in zip(item.sources, item.images, item.displacement_mm, item.why_left_out):
            mark: Meta = {LEFT_OUT_KEY: reason, COMMENT_KEY: f"{MOCO.name} LEFT OUT: {reason}"} if reason else {}
            yield Result(MOCO, magnitude(pixels), source, item.verdict, mark, item.revision)
            if self._settings.displacement:
                yield Result(DISPLACEMENT, field_mm[:, None], source, item.verdict, revision=item.revision)


def _backbone(settings: RefineSettings) -> "str | Network":
    """Loaded before the first frame, so that a missing file or device ends the scan at once."""
    if settings.backbone != "cnn":
        return settings.backbone
    return load_network(io.BytesIO(Path(settings.weights).read_bytes()) if settings.weights else None, settings.device)
