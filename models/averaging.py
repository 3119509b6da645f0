"""Free-breathing late enhancement: single shots are registered and averaged (Kellman, PMC2034271)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.checks import Checked, Rule
from stillheart.models.core.arrays import Floats, Mask, PixelSize, checked_frames, checked_pixel_size
from stillheart.models.correction import Correction, checked_correction, correct_series
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.enhancement.contrast import is_steady
from stillheart.models.enhancement.phase import in_one_phase, phase_sensitive

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network


@dataclass(frozen=True)
class Means(Checked):
    """What the registered shots of one slice add up to.

    Attributes
    ----------
    average
        (row, column), at the scale of the shots: the magnitude of their complex mean, or the mean of real ones.
    psir_percent
        (row, column): the signed signal in percent of the smoothed reference. None without complex references.
    """

    average: Floats
    psir_percent: Floats | None


@dataclass(frozen=True)
class ShotAverage(Correction, Means):
    """Corrected shots and their mean.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, location
        As in `Correction`, for shots and references alike.
    average
        (row, column), at the scale of the shots: the magnitude of their complex mean, or the mean of real ones.
    psir_percent
        (row, column): the signed signal in percent of the smoothed reference. None without complex references.
    checks
        Those of the series and of its mean. They give `doubt`. The chain also checks the motion left.
    """


def average_shots(
    images: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    is_reference: ArrayLike | None = None,
    rpca: bool = True,
    backbone: "str | Network" = "optimiser",
) -> ShotAverage:
    """Register repeated single shots, leave out those in another phase or plane, and average the rest.

    Parameters
    ----------
    images
        (frame, row, column), real or complex, at any scale. Each complex shot may have its own smooth phase.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    is_reference
        (frame,): true for the frames without an inversion. The nth of them belongs to the nth shot.
    rpca
        Find the frames that do not belong, and leave them out.
    backbone
        As in `correct_series`.

    Returns
    -------
    ShotAverage
        The corrected frames in the order of `images`, the mean of the shots and, with complex references, PSIR.

    Raises
    ------
    ValueError
        For whatever `correct_series` refuses; if `is_reference` is not one flag a frame; or if no shot can be used.
    """
    frames, pixel = checked_frames(images), checked_pixel_size(pixel_mm)
    references = np.zeros(len(frames), bool) if is_reference is None else np.asarray(is_reference, bool)
    if references.shape != (len(frames),):
        raise ValueError(f"is_reference must hold one flag for each of the {len(frames)} frames")
    corrected = correct_shots(frames, references, pixel, rpca=rpca, backbone=backbone)
    used = ~corrected.left_out
    means = mean_of_shots(corrected.images, references, used, pixel)
    both: dict[str, Any] = vars(corrected) | vars(means) | {"checks": corrected.checks + means.checks}
    return ShotAverage(**both)


def correct_shots(
    frames: NDArray[Any],
    is_reference: Mask,
    pixel_mm: PixelSize,
    *,
    rpca: bool,
    backbone: "str | Network",
    why_left_out: Sequence[str] | None = None,
    keep: Mask | None = None,
) -> Correction:
    """Register the shots among `frames` (frame, row, column), and bring any references to their pose.

    Each kind is registered by itself, so the noisier references never move or outvote a shot.
    """
    if is_reference.all():
        raise ValueError("there are only reference frames, and no shots")
    frames = checked_frames(frames)
    reasons = np.array([""] * len(frames) if why_left_out is None else why_left_out, object)

    def register(kind: Mask) -> Correction:
        known, kept = list(reasons[kind]), None if keep is None else keep[kind]
        return correct_series(frames[kind], pixel_mm, rpca=rpca, backbone=backbone, why_left_out=known, keep=kept)

    shots = register(~is_reference)
    if not is_reference.any():
        return shots
    references = register(is_reference)
    reasons[~is_reference], reasons[is_reference] = shots.why_left_out, references.why_left_out
    fields_mm = np.zeros((len(frames), 2, *frames.shape[1:]), np.float32)
    if shots.worse:
        return checked_correction(frames.copy(), fields_mm, True, list(reasons), pixel_mm)

    fields_mm[~is_reference], fields_mm[is_reference] = shots.displacement_mm, references.displacement_mm
    if not (shots.left_out.all() or references.left_out.all()):
        means = [np.abs(each.images[~each.left_out]).mean(axis=0) for each in (shots, references)]
        to_mean_mm = correct_series(np.array(means), pixel_mm, rpca=False, backbone=backbone).displacement_mm
        onto_mm = to_mean_mm[1] - to_mean_mm[0]  # to first order, since the two mean poses lie close together
        for t in np.flatnonzero(is_reference):
            fields_mm[t] = onto_mm + np.array([warp_cubic(part, onto_mm, pixel_mm) for part in fields_mm[t]])
    images = np.empty_like(frames)
    images[~is_reference] = shots.images
    for t in np.flatnonzero(is_reference):
        images[t] = warp_cubic(frames[t], fields_mm[t], pixel_mm)
    return replace(checked_correction(images, fields_mm, False, list(reasons), pixel_mm), location=shots.location)


def mean_of_shots(images: NDArray[Any], is_reference: Mask, used: Mask, pixel_mm: PixelSize) -> Means:
    """The means of corrected `images` (frame, row, column), of which only those marked `used` (frame,) count."""
    shots, references = images[used & ~is_reference], images[used & is_reference]
    if not len(shots):
        raise ValueError("none of the shots can be used")
    steady = Rule.CONTRAST_CHANGES.check(not is_steady(shots))
    if not np.iscomplexobj(images):
        return Means(shots.mean(axis=0, dtype=np.float32), None, checks=(steady,))
    coherent = in_one_phase(shots, pixel_mm)
    average = np.abs(coherent.shots.mean(axis=0))
    if not len(references):
        return Means(average, None, checks=(steady,))
    shot_numbers, reference_numbers = np.flatnonzero(used[~is_reference]), np.flatnonzero(used[is_reference])
    partners = np.abs(shot_numbers[:, None] - reference_numbers).argmin(axis=1)
    signed = phase_sensitive(coherent, in_one_phase(references, pixel_mm), partners, pixel_mm)
    return Means(average, signed.percent, checks=(steady, Rule.SIGN_UNKNOWN.check(signed.agreement)))
