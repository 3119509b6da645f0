"""Free-breathing late enhancement: single shots are registered, sifted and averaged (Kellman, PMC2034271)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.anatomy.segmentation import segment_heart
from stillheart.models.core.arrays import Floats, Mask, PixelSize, checked_frames, checked_pixel_size, magnitude
from stillheart.models.core.medians import row_medians
from stillheart.models.correction import Correction, correct_series
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.enhancement.contrast import is_steady
from stillheart.models.enhancement.phase import in_one_phase, phase_sensitive
from stillheart.models.enhancement.selection import UNLIKE, unlikeness
from stillheart.models.quality.judgement import MAX_LEFT_OUT_SHARE, series_doubt
from stillheart.models.quality.regions import near_the_wall

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

MIN_AGREEMENT = 0.6  # empirical; eight pairs of unrelated phases give about 0.3
CONTRAST_CHANGES = "the shots differ in contrast, as in a first pass or a T1 map; use the chain moco for those"
SIGN_UNKNOWN = "the phase changes too much from a shot to its reference for the sign of PSIR to be known; read AVERAGE"


@dataclass(frozen=True)
class Means:
    """What the registered shots of one slice add up to.

    Attributes
    ----------
    average
        (row, column), at the scale of the shots: the magnitude of their complex mean, or the mean of real ones.
    psir_percent
        (row, column): the signed signal in percent of the smoothed reference. None without complex references.
    doubt
        Why these should not be used and what to do, or an empty string.
    """

    average: Floats
    psir_percent: Floats | None
    doubt: str


@dataclass(frozen=True)
class ShotAverage(Correction, Means):
    """Corrected shots and their mean.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, why_misaligned
        As in `Correction`, for shots and references alike.
    average
        (row, column), at the scale of the shots: the magnitude of their complex mean, or the mean of real ones.
    psir_percent
        (row, column): the signed signal in percent of the smoothed reference. None without complex references.
    doubt
        Why the mean should not be used and what to do, or an empty string. The chain also checks the motion left.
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
    worse = "registration made the shots agree less; repeat the scan" * corrected.worse
    doubt = series_doubt(corrected.images, used, pixel) or means.doubt or worse
    return ShotAverage(**vars(corrected), average=means.average, psir_percent=means.psir_percent, doubt=doubt)


def correct_shots(
    frames: NDArray[Any], is_reference: Mask, pixel_mm: PixelSize, *, rpca: bool, backbone: "str | Network"
) -> Correction:
    """Register the shots among `frames` (frame, row, column), and bring any references to their pose.

    Each kind is registered and sifted by itself, so the noisier references never move or outvote a shot.
    """
    if is_reference.all():
        raise ValueError("there are only reference frames, and no shots")
    frames = checked_frames(frames)

    def register(some: NDArray[Any], sift: bool) -> Correction:
        return correct_series(some, pixel_mm, rpca=sift, backbone=backbone)

    originals = frames[~is_reference]
    shots = register(originals, rpca)
    if rpca:
        shots = _sifted(originals, shots, pixel_mm, register)
    if not is_reference.any():
        return shots
    references = register(frames[is_reference], rpca)
    reasons = np.empty(len(frames), object)
    reasons[~is_reference], reasons[is_reference] = shots.why_left_out, references.why_left_out
    fields_mm = np.zeros((len(frames), 2, *frames.shape[1:]), np.float32)
    if shots.worse:
        return Correction(frames.copy(), fields_mm, True, tuple(reasons))

    fields_mm[~is_reference], fields_mm[is_reference] = shots.displacement_mm, references.displacement_mm
    if not (shots.left_out.all() or references.left_out.all()):
        means = [np.abs(each.images[~each.left_out]).mean(axis=0) for each in (shots, references)]
        to_mean_mm = register(np.array(means), False).displacement_mm
        onto_mm = to_mean_mm[1] - to_mean_mm[0]  # to first order, since the two mean poses lie close together
        for t in np.flatnonzero(is_reference):
            fields_mm[t] = onto_mm + np.array([warp_cubic(part, onto_mm, pixel_mm) for part in fields_mm[t]])
    images = np.empty_like(frames)
    images[~is_reference] = shots.images
    for t in np.flatnonzero(is_reference):
        images[t] = warp_cubic(frames[t], fields_mm[t], pixel_mm)
    return Correction(images, fields_mm, False, tuple(reasons))


def _sifted(
    shots: NDArray[Any], first: Correction, pixel_mm: PixelSize, register: Callable[[NDArray[Any], bool], Correction]
) -> Correction:
    """Shots have one contrast, which allows a closer comparison than `correct_series` makes of any frames.

    The images of the `first` correction are overwritten.
    """
    kept = ~first.left_out
    n_spare = int(MAX_LEFT_OUT_SHARE * len(shots)) - int(first.left_out.sum())
    if n_spare <= 0 or first.worse:
        return first
    frames = magnitude(first.images[kept])
    median = row_medians(np.moveaxis(frames, 0, -1))
    heart = segment_heart(median[None], pixel_mm)
    unlike = unlikeness(frames, near_the_wall(heart.labels, pixel_mm), pixel_mm)
    odd = [np.flatnonzero(kept)[n] for n in np.argsort(-unlike)[:n_spare] if unlike[n] > 1]
    if not odd:
        return first
    reasons = tuple(UNLIKE if t in odd else reason for t, reason in enumerate(first.why_left_out))
    kept[odd] = False
    if (again := register(shots[kept], False)).worse:
        return Correction(first.images, first.displacement_mm, False, reasons)
    first.images[kept], first.displacement_mm[kept] = again.images, again.displacement_mm
    return Correction(first.images, first.displacement_mm, False, reasons)


def mean_of_shots(images: NDArray[Any], is_reference: Mask, used: Mask, pixel_mm: PixelSize) -> Means:
    """The means of corrected `images` (frame, row, column), of which only those marked `used` (frame,) count."""
    shots, references = images[used & ~is_reference], images[used & is_reference]
    if not len(shots):
        raise ValueError("none of the shots can be used")
    doubt = "" if is_steady(shots) else CONTRAST_CHANGES
    if not np.iscomplexobj(images):
        return Means(shots.mean(axis=0, dtype=np.float32), None, doubt)
    coherent = in_one_phase(shots, pixel_mm)
    average = np.abs(coherent.shots.mean(axis=0))
    if not len(references):
        return Means(average, None, doubt)
    shot_numbers, reference_numbers = np.flatnonzero(used[~is_reference]), np.flatnonzero(used[is_reference])
    partners = np.abs(shot_numbers[:, None] - reference_numbers).argmin(axis=1)
    signed = phase_sensitive(coherent, in_one_phase(references, pixel_mm), partners, pixel_mm)
    return Means(average, signed.percent, doubt or SIGN_UNKNOWN * (signed.agreement < MIN_AGREEMENT))
