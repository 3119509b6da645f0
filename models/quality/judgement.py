"""The judgement on one corrected slice and its map."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.segmentation import UNCERTAIN, Segmentation
from stillheart.models.anatomy.wall import midwall
from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize, magnitude
from stillheart.models.quality.cavity import cavity_ratio
from stillheart.models.quality.motion import motion_found_mm, motion_left_mm
from stillheart.models.quality.regions import bright_pixels, near_the_wall, wall_of

REPEAT = "repeat the scan"
HOLD_STILL = "repeat the scan with a breath-hold or shallow breathing, and check the ECG"
MORE_SIGNAL = "repeat the scan with larger pixels, or check the coils"

MAX_LEFT_OUT_SHARE = 1 / 3  # the odd frames are judged against a median, which needs a clear majority
MAX_MOTION_LEFT_MM = 2.0  # a quarter of a wall, which brings its borders into its middle half
MIN_VALID_SHARE = 0.9  # of the mid-wall; a sound real wall has 0.97 or more
SUSPECT_MISFIT = 3.0  # noise alone gives it to under one pixel in 300, even with one degree of freedom
# The rest are empirical.
BLOCK_MM, MIN_STRUCTURE = 12.0, 0.2  # the share of the variance that means over blocks keep; white noise keeps 0.02
MIN_BODY_SHARE = 0.5  # of the bright pixels that have a value, where no heart says which ones matter
MAX_RELATIVE_SD = 0.15  # sound free-breathing STONE series reach 0.11
MAX_MISFIT, MAX_SUSPECT_SHARE = 2.0, 0.2  # sound real walls reach 1.4 and 0.03
MAX_CAVITY_RATIO = 1.25  # of areas; simulated deep breaths reach 1.15, and a frame in systole gives 1.33 or more
MAX_LOSS = 2.5  # beyond it the fit extrapolates, and the model's own errors outgrow those of the noise


@dataclass(frozen=True)
class Fit:
    """A map, and how well its model fits. Each array is (row, column).

    Attributes
    ----------
    values
        With NaN where there is none.
    sd
        Their standard deviation, in the same units.
    misfit
        The RMS residual of the fit over the SD of the noise, which is about 1 where the model holds.
    tolerance
        The error that matters, in the units of the values. Without it the map gets its figures but no verdict, for a
        caller that has tests of its own.
    loss
        The factor by which `sd` has grown because frames were left out, or None if none was.
    gap
        What the remaining frames no longer sample, if the model cannot do without it.
    unchecked
        (frame,): those for which the others cannot vouch. Their cavities are compared by size instead.
    """

    values: Floats
    sd: Floats
    misfit: Floats
    tolerance: float | None = None
    loss: Floats | None = None
    gap: str = ""
    unchecked: Mask | None = None


@dataclass(frozen=True)
class Quality:
    """What was seen of a slice at its heart. A figure that is not known, as without a heart or a map, is None.

    Attributes
    ----------
    motion_found_mm
        The greatest distance between the wall's places in two frames, as acquired.
    motion_left_mm
        The mean distance of each corrected frame's wall from that of the others.
    valid_share, sd, misfit
        Of the mid-wall: the share of its pixels that have a value, and their median `Fit.sd` and `Fit.misfit`.
    suspect
        (row, column): the pixels whose value cannot be trusted.
    doubt
        Why the slice's numbers should not be used and what to do, or an empty string if they can be.
    risk
        The highest of the checks' figures, each over its limit. There is a doubt exactly when this is over 1.
    """

    motion_found_mm: float | None = None
    motion_left_mm: float | None = None
    valid_share: float | None = None
    sd: float | None = None
    misfit: float | None = None
    suspect: Mask | None = None
    doubt: str = ""
    risk: float = 0.0


class _Check(NamedTuple):
    """A figure over its limit, and what to say if that is more than 1. A check without a figure is 0 or infinite."""

    risk: float
    doubt: str


def judge(
    images: NDArray[Any],
    displacement_mm: Floats,
    used: Mask,
    pixel_mm: PixelSize,
    heart: Segmentation,
    fit: Fit | None = None,
) -> Quality:
    """Judge corrected `images` (frame, row, column), of which those marked `used` (frame,) made the map `fit`.

    Without a wall, as in a phantom or a long-axis view, the map is judged on all its bright pixels.
    """
    frames, wall = magnitude(images[used]), wall_of(heart.labels, pixel_mm)
    checks = [_certain(series_doubt(images, used, pixel_mm))]
    if heart.why_no_wall == UNCERTAIN:
        unclear = "there is a heart, but its wall is too unclear for the result to be checked"
        checks.append(_certain(f"{unclear}; {HOLD_STILL}"))
    found_mm = left_mm = None
    if wall.any() and len(frames) > 1:
        found_mm = motion_found_mm(displacement_mm[used], wall)
        left_mm = float(motion_left_mm(frames, near_the_wall(heart.labels, pixel_mm), pixel_mm).mean())
        checks.append(_Check(left_mm / MAX_MOTION_LEFT_MM, f"the heart still moves by {left_mm:.1f} mm; {HOLD_STILL}"))

    if fit is not None and fit.unchecked is not None and fit.unchecked[used].any():
        ratio = cavity_ratio(frames, displacement_mm[used], fit.unchecked[used], heart.labels, pixel_mm)
        unlike = f"the cavity's area differs {ratio:.1f} times between frames, as after an ectopic beat or a cough"
        checks.append(_Check((ratio - 1) / (MAX_CAVITY_RATIO - 1), f"{unlike}; {HOLD_STILL}"))

    valid_share = sd = misfit = suspect = None
    middle = midwall(heart.labels, pixel_mm)
    if fit is not None and len(frames):
        valid = middle & np.isfinite(fit.values)
        valid_share = float(valid.sum() / middle.sum()) if middle.any() else None
        sd, misfit = (float(np.median(each[valid])) if valid.any() else None for each in (fit.sd, fit.misfit))
    if fit is not None and len(frames) and fit.tolerance is not None:
        suspect = (fit.misfit > SUSPECT_MISFIT) & (fit.sd > fit.tolerance / 2)
        if middle.any():
            checks += _map_checks(fit, fit.tolerance, middle, "wall", MIN_VALID_SHARE)
        else:
            checks += _map_checks(fit, fit.tolerance, bright_pixels(np.abs(frames)), "body", MIN_BODY_SHARE)
        near = middle if middle.any() else wall
        if near.any():
            share = suspect[near].mean()
            badly = f"{share:.0%} of the wall fits its curve badly; {HOLD_STILL}"
            checks.append(_Check(share / MAX_SUSPECT_SHARE, badly))
    doubt = next((check.doubt for check in checks if check.risk > 1), "")
    risk = float(max(check.risk for check in checks))
    return Quality(found_mm, left_mm, valid_share, sd, misfit, suspect, doubt, risk)


def too_many_left_out(n_used: int, n_frames: int) -> bool:
    """Whether it is no longer certain which frames are the odd ones."""
    return n_frames - n_used > MAX_LEFT_OUT_SHARE * n_frames


def series_doubt(images: NDArray[Any], used: Mask, pixel_mm: PixelSize) -> str:
    """The `doubt` that needs no heart and no map: too few of the `images` are `used`, or they show only noise."""
    if too_many_left_out(int(used.sum()), len(used)):
        return f"{np.sum(~used)} of the {len(used)} frames had to be left out; {REPEAT}"
    mean: Doubles = np.abs(images).mean(axis=0, dtype=float, where=used[:, None, None])
    down, across = np.clip(np.rint(np.divide(BLOCK_MM, pixel_mm)), 1, mean.shape).astype(int)
    whole = mean[: len(mean) // down * down, : mean.shape[1] // across * across]
    blocks = whole.reshape(-1, down, whole.shape[1] // across, across).mean(axis=(1, 3))
    if blocks.var() <= MIN_STRUCTURE * whole.var():
        return f"the frames show only noise; check the coils and the slice's position, and {REPEAT}"
    return ""


def _map_checks(fit: Fit, tolerance: float, region: Mask, name: str, least_valid: float) -> list[_Check]:
    valid = region & np.isfinite(fit.values)
    valid_share = valid.sum() / region.sum()
    checks = [
        _certain(fit.gap and f"{fit.gap}; {REPEAT}"),
        _Check((1 - valid_share) / (1 - least_valid), f"only {valid_share:.0%} of the {name} has a value; {REPEAT}"),
    ]
    if not valid.any():
        return checks
    value, sd, misfit = (float(np.median(each[valid])) for each in (fit.values, fit.sd, fit.misfit))
    if fit.loss is not None:
        loss = max(float(np.median(fit.loss[valid])), 1)
        added_sd = sd * np.sqrt(1 - 1 / loss**2)
        looser = f"the frames that remain fix the curve {loss:.1f} times less well than all would; {REPEAT}"
        checks.append(_Check(max(loss / MAX_LOSS, added_sd / tolerance), looser))
    # Noise alone gives a misfit of 1. A greater one does no harm while the SD, which it raises, stays small.
    misfits = f"the {name} misfits its curve by {misfit:.1f} times the noise; {HOLD_STILL}"
    checks.append(_Check(min((misfit - 1) / (MAX_MISFIT - 1), sd / (tolerance / 2)), misfits))
    relative_sd = sd / (abs(value) + TINY)
    noisy = f"the SD in the {name} is {relative_sd:.0%} of its value; {MORE_SIGNAL}"
    return [*checks, _Check(relative_sd / MAX_RELATIVE_SD, noisy)]


def _certain(doubt: str) -> _Check:
    return _Check(np.inf if doubt else 0.0, doubt)
