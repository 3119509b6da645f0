"""The judgement on one corrected slice and its map."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.segmentation import Segmentation
from stillheart.models.anatomy.wall import WALL, midwall
from stillheart.models.core.arrays import Floats, Mask, PixelSize, magnitude
from stillheart.models.quality.motion import motion_found_mm, motion_left_mm

MAX_LEFT_OUT_SHARE = 0.3  # empirical; with more, it is no longer certain which frames are the odd ones
MIN_VALID_SHARE = 0.7  # of the mid-wall, as for one segment


@dataclass(frozen=True)
class Fit:
    """A map, and how well its model fits. Each is (row, column).

    Attributes
    ----------
    values
        With NaN where there is none.
    sd
        Their standard deviation, in the same units.
    misfit
        The RMS residual of the fit over the SD of the noise, which is about 1 where the model holds.
    """

    values: Floats
    sd: Floats | None = None
    misfit: Floats | None = None


@dataclass(frozen=True)
class Quality:
    """What was seen of a slice at its heart. A figure that is not known, as without a wall or a map, is None.

    Attributes
    ----------
    motion_found_mm
        The greatest distance between the wall's places in two frames, as acquired.
    motion_left_mm
        How far the wall of the worst frame still lies from that of the others.
    valid_share, sd, misfit
        Of the mid-wall: the share of its pixels that have a value, and their median `Fit.sd` and `Fit.misfit`.
    suspect
        (row, column): the pixels whose value cannot be trusted.
    doubt
        Why the slice's numbers should not be used and what to do, or an empty string if they can be.
    """

    motion_found_mm: float | None = None
    motion_left_mm: float | None = None
    valid_share: float | None = None
    sd: float | None = None
    misfit: float | None = None
    suspect: Mask | None = None
    doubt: str = ""


def judge(
    images: NDArray[Any],
    displacement_mm: Floats,
    used: Mask,
    pixel_mm: PixelSize,
    heart: Segmentation,
    fit: Fit | None = None,
) -> Quality:
    """Judge corrected `images` (frame, row, column), of which those marked `used` (frame,) made the map `fit`."""
    doubt = ""
    if np.mean(~used) > MAX_LEFT_OUT_SHARE:
        doubt = f"{np.sum(~used)} of {len(used)} frames had to be left out; repeat the scan"
    if heart.why_no_wall or used.sum() < 2:
        return Quality(doubt=doubt)
    wall, middle = heart.labels == WALL, midwall(heart.labels, pixel_mm)
    found_mm = motion_found_mm(displacement_mm[used], wall)
    left_mm = motion_left_mm(magnitude(images[used]), wall, pixel_mm)
    if fit is None:
        return Quality(found_mm, left_mm, doubt=doubt)
    valid = middle & np.isfinite(fit.values)
    valid_share = float(valid.sum() / middle.sum())
    if valid_share < MIN_VALID_SHARE:
        doubt = doubt or f"only {valid_share:.0%} of the wall has a value; repeat the scan"
    sd, misfit = (
        None if each is None or not valid.any() else float(np.median(each[valid])) for each in (fit.sd, fit.misfit)
    )
    return Quality(found_mm, left_mm, valid_share, sd, misfit, doubt=doubt)
