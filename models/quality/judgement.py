"""The judgement on one corrected slice and its map."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.location import Location
from stillheart.models.anatomy.segmentation import UNCERTAIN, Segmentation
from stillheart.models.anatomy.wall import LEFT_CAVITY, midwall
from stillheart.models.checks import Check, Checked, Rule
from stillheart.models.core.arrays import Floats, Mask, PixelSize, rms
from stillheart.models.core.filters import block_sums
from stillheart.models.quality.motion import motion_found_mm, motion_left_mm
from stillheart.models.quality.regions import wall_of
from stillheart.models.registration.heart_search import Disc

BLOCK_MM = 12.0  # empirical: anatomy survives a mean over blocks of this size, and noise does not


@dataclass(frozen=True)
class Fit(Checked):
    """A map, how well its model fits, and the checks that its own kind of scan has made. Arrays are (row, column).

    Attributes
    ----------
    values, sd
        The map and its standard deviation, with NaN where there is no value.
    misfit
        The RMS residual of the fit over the SD of the noise that is left in its samples.
    suspect
        The pixels whose value cannot be trusted.
    """

    values: Floats
    sd: Floats
    misfit: Floats
    suspect: Mask


@dataclass(frozen=True)
class Quality(Checked):
    """What was seen of a slice at its heart. A figure that is not known, as without a heart or a map, is None.

    Attributes
    ----------
    motion_found_mm
        The greatest distance between the wall's places in two frames, as acquired.
    motion_left_mm
        The RMS distance of each corrected frame's heart from that of the others.
    worst_frame, worst_frame_mm
        The number of the frame whose heart lies furthest off, and that distance.
    valid_share, sd, misfit
        Of the mid-wall: the share of its pixels that have a value, and their median `Fit.sd` and `Fit.misfit`.
    suspect
        (row, column): the pixels whose value cannot be trusted.
    checks
        Those of the series, of its heart and of its map. They give `doubt` and `risk`.
    """

    motion_found_mm: float | None = None
    motion_left_mm: float | None = None
    worst_frame: int | None = None
    worst_frame_mm: float | None = None
    valid_share: float | None = None
    sd: float | None = None
    misfit: float | None = None
    suspect: Mask | None = None


def judge(
    images: NDArray[Any],
    displacement_mm: Floats,
    used: Mask,
    pixel_mm: PixelSize,
    heart: Segmentation,
    fit: Fit | None = None,
    location: Location | None = None,
) -> Quality:
    """Judge corrected `images` (frame, row, column), of which those marked `used` (frame,) made the map `fit`.

    Where the `heart` is too unclear to be outlined, its motion is measured at its `location`.
    """
    checks = list(series_checks(images, used, pixel_mm))
    labels = (
        location.labels((images.shape[1], images.shape[2]), pixel_mm)
        if location and heart.why_no_wall == UNCERTAIN
        else heart.labels
    )
    quality, wall = Quality(), wall_of(labels, pixel_mm)
    if wall.any() and used.sum() > 1:
        left_mm = motion_left_mm(images, used, Disc.of(wall | (labels == LEFT_CAVITY), pixel_mm), pixel_mm)
        rms_mm, worst = float(rms(left_mm[used])), int(left_mm.argmax())
        quality = Quality(motion_found_mm(displacement_mm[:, :, wall][used]), rms_mm, worst, float(left_mm[worst]))
        checks += [Rule.MOTION_LEFT.check(rms_mm), Rule.FRAME_OFF.check(left_mm[worst], frames=[worst], frame=worst)]
    if fit is None:
        return dataclasses.replace(quality, checks=tuple(checks))

    middle = midwall(heart.labels, pixel_mm)
    valid = middle & np.isfinite(fit.values)
    valid_share = float(valid.sum() / middle.sum()) if middle.any() else None
    sd, misfit = (float(np.median(each[valid])) if valid.any() else None for each in (fit.sd, fit.misfit))
    return dataclasses.replace(
        quality,
        valid_share=valid_share,
        sd=sd,
        misfit=misfit,
        suspect=heart.with_doubtful(fit.suspect),
        checks=(*checks, *fit.checks),
    )


def share_left_out(used: Mask) -> Check:
    """Whether so many frames are left out that it is no longer certain which are the outliers."""
    left_out = np.flatnonzero(~used)
    return Rule.TOO_MANY_LEFT_OUT.check(
        len(left_out) / len(used), frames=left_out, n_left_out=len(left_out), n_frames=len(used)
    )


def series_checks(images: NDArray[Any], used: Mask, pixel_mm: PixelSize) -> Iterator[Check]:
    """The checks that need no heart and no map, on `images` (frame, row, column) of which some are `used`."""
    yield share_left_out(used)
    if used.any():
        mean = sum(np.abs(images[t], dtype=float) for t in np.flatnonzero(used)) / used.sum()
        down, across = np.clip(np.rint(np.divide(BLOCK_MM, pixel_mm)), 1, mean.shape).astype(int)
        whole = mean[: len(mean) // down * down, : mean.shape[1] // across * across]
        blocks = block_sums(mean[None], down, across) / (down * across)
        yield Rule.ONLY_NOISE.check(blocks.var() / whole.var() if whole.var() else 0.0)
