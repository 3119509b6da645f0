"""Motion correction of a whole series.

Images are (frame, row, column), real or complex, in any order and at any scale. Results keep that order.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.alignment import Aligner
from stillheart.models.anatomy.location import Location
from stillheart.models.checks import Check, Checked, Rule, doubt_of
from stillheart.models.core.arrays import (
    Floats,
    Mask,
    PixelSize,
    checked_frames,
    checked_marks,
    checked_pixel_size,
)
from stillheart.models.core.compute import serial_blas
from stillheart.models.options import backbone_of, check_options
from stillheart.models.passes import in_use, register_in_passes
from stillheart.models.quality.judgement import series_checks
from stillheart.models.quality.outliers import (
    SignalModel,
)
from stillheart.models.quality.second_opinion import disagreement
from stillheart.models.registration.pyramid import pyramid_for

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

BLANK = "it is blank"


@dataclass(frozen=True)
class Correction(Checked):
    """A corrected series: images[t](x) = original[t](x + displacement_mm[t](x)).

    Attributes
    ----------
    images
        (frame, row, column), float32 or complex64, in the order and at the scale of the input. Each is resampled
        once from its original, by cubic interpolation.
    displacement_mm
        (frame, 2, row, column), row component first: how far away each corrected pixel was read.
    worse
        Whether registration made the frames agree less than before. If so, the images are the originals and the
        displacement is zero.
    why_left_out
        For each frame, why it does not belong with the others, or an empty string if it does.
    checks
        Those of the series as a whole. They give `doubt`.
    location
        Where registration has found the heart, if it has. `segment_heart` can start from there.
    """

    images: NDArray[Any]
    displacement_mm: Floats
    worse: bool
    why_left_out: tuple[str, ...]
    location: Location | None = field(default=None, kw_only=True, repr=False)

    @property
    def why_misaligned(self) -> str:
        """Why the method "paper" should not be trusted here and what to do, or an empty string."""
        return doubt_of(check for check in self.checks if check.rule is Rule.METHODS_DISAGREE)

    @property
    def left_out(self) -> Mask:
        """(frame,): the frames that no map should use. They are among the `images` all the same."""
        return ~in_use(self.why_left_out)


@serial_blas()
def correct_series(
    images: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    rpca: bool = True,
    start_mm: Sequence[Floats | None] | Floats | None = None,
    backbone: "str | Network" = "optimiser",
    model: SignalModel | None = None,
    method: str = "groupwise",
    why_left_out: Sequence[str] | None = None,
    keep: ArrayLike | None = None,
) -> Correction:
    """Register frames of any contrast to their mean pose. Blank frames are left as they are.

    Parameters
    ----------
    images
        (frame, row, column), real or complex, in any order and at any scale.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    rpca
        Find the frames that do not belong, and register the others again without them.
    start_mm
        The `start_mm` of each frame's `OnlineFrame`. A frame that has None starts from the mean of the others.
        A frame starts from a wide search instead where that fits better, and by default.
    backbone
        What moves the frames in each round: "optimiser", "cnn" for the shipped network, or the result of
        `load_network`.
    model
        What is known of the signal, such as the curves of a MOLLI. It helps to find the outliers.
    method
        "groupwise" registers the frames themselves. "paper" registers their low-rank part, as the rPCA paper does
        for MOLLI (see `registration.progressive`). It is less accurate, and takes no `start_mm` and no `backbone`.
    why_left_out
        For each frame, why it is known not to belong, or an empty string. Such a frame is left as it is.
    keep
        (frame,), boolean: frames that stay in use even if they are found not to belong.

    Returns
    -------
    Correction
        The corrected frames and their displacements in mm, in the order of `images`, and which were left out.

    Raises
    ------
    ValueError
        If the images have another shape, are not finite or have a side under 8 pixels; if the pixel size is not
        positive, or gives a field of view outside 8 to 2000 mm; if `start_mm` or `keep` is not that of these
        frames; if the options are unknown or do not go together; or if the backbone needs PyTorch and that is not
        installed.
    """
    frames = checked_frames(images)
    pixel = checked_pixel_size(pixel_mm)
    pyramid = pyramid_for((frames.shape[1], frames.shape[2]), pixel)
    check_options(method=method, backbone=backbone)
    if method == "paper" and start_mm is not None:
        raise ValueError("the method paper starts from rest, and takes no start_mm")
    kept = checked_marks(keep, len(frames), "keep")
    starts_mm = None if start_mm is None else _filled_in(start_mm, (len(frames), 2, *pyramid.grid.shape))
    aligner = Aligner(pyramid, frames, starts_mm, model, backbone_of(backbone, rpca), low_rank=method == "paper")
    known = known_reasons(frames, why_left_out)
    corrected = _without_outliers(aligner, known, seek=rpca)
    if (kept & corrected.left_out & in_use(known)).any():
        # The others were judged without these frames, which could have made sound ones look odd.
        doubts = [check for check in corrected.checks if check.rule is Rule.OUTLIER_KEPT]
        corrected = _without_outliers(aligner, np.where(kept, known, corrected.why_left_out).tolist(), seek=False)
        corrected = dataclasses.replace(corrected, checks=(*corrected.checks, *doubts))
    used = ~corrected.left_out
    if method == "paper" and used.sum() > 1 and not corrected.worse:
        default = correct_series(frames[used], pixel, rpca=False)
        check = disagreement(corrected.displacement_mm[used], default.displacement_mm, default.images, pixel)
        return dataclasses.replace(corrected, checks=(*corrected.checks, check))
    return corrected


def _without_outliers(aligner: Aligner, reasons: list[str], *, seek: bool) -> Correction:
    found = register_in_passes(aligner, reasons, seek=seek)
    corrected = checked_correction(
        found.images, found.displacement_mm, found.worse, found.reasons, aligner.pyramid.pixel_mm, found.checks
    )
    return dataclasses.replace(corrected, location=found.location)


def checked_correction(
    images: NDArray[Any],
    displacement_mm: Floats,
    worse: bool,
    reasons: Sequence[str],
    pixel_mm: PixelSize,
    more_checks: Sequence[Check] = (),
) -> Correction:
    """A `Correction` with the checks that every series gets."""
    checks = list(series_checks(images, in_use(reasons), pixel_mm))
    # Frames of noise have nothing to agree on, so another failed check is the better reason.
    checks.append(Rule.MADE_WORSE.check(worse and not doubt_of(checks)))
    return Correction(images, displacement_mm, worse, tuple(reasons), checks=(*checks, *more_checks))


def known_reasons(frames: NDArray[Any], given: Sequence[str] | None) -> list[str]:
    """For each frame, why it is left out before any registration: the `given` reason, or that it is blank."""
    if given is not None and len(given) != len(frames):
        raise ValueError(f"why_left_out must hold a text for each of the {len(frames)} frames")
    blanks = [BLANK if (frame == frame[0, 0]).all() else "" for frame in frames]
    return blanks if given is None else [reason or blank for reason, blank in zip(given, blanks)]


def _filled_in(start_mm: Sequence[Floats | None] | Floats, shape: tuple[int, ...]) -> Floats | None:
    """A deformation for every frame, or None if no frame has one."""
    found = [control_mm for control_mm in start_mm if control_mm is not None]
    if len(start_mm) != shape[0] or any(np.shape(control_mm) != shape[1:] for control_mm in found):
        raise ValueError("start_mm must hold what OnlineRegistration gave for each of these frames")
    if not found:
        return None
    mean_mm = np.mean(found, axis=0)
    return np.array([mean_mm if control_mm is None else control_mm for control_mm in start_mm], np.float32)
