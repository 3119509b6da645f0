"""What the timing of a bolus shows: which pixels are blood, which ventricle they are in, and when it arrives."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize
from stillheart.models.core.filters import Banded, block_sums, separable
from stillheart.models.core.medians import MAD_TO_SD

SECOND_DIFFERENCE_MEDIAN = 6**0.5 / MAD_TO_SD  # the median size of the second difference of normal noise, in SDs
# The rest are empirical.
RISE_S = 3.0  # a rise is measured over this time
BLOCK_MM, BLUR_MM, SEED_MM = 1.9, 1.2, 4.0  # the pixels that are joined, their blur, and the blur that finds a pool
BLUR_REACH = 2.5  # in SDs
HIGH_QUANTILE = 0.75  # stands for the usual value where the lower ones may be of still frames, or of muscle
STEADY_FRAMES = 3  # a median of these is free of any one odd frame
DARKENED = 0.8  # of the signal before contrast; noise and a drifting gain seldom take a pixel lower
BREATH_TO_USUAL, BREATH_TO_CHANGE = 2.0, 0.1  # the darkening of a breath, over that of other frames and all change
MAX_POOLS, MIN_POOL_SHARE, MIN_POOL_MM2 = 8, 0.15, 80.0  # the share is of the likeness of the best pool
SAME_ARRIVAL_S, TRANSIT_RANGE_S = 1.5, (1.5, 20.0)  # within one pool, and from the right ventricle to the left
MIN_LEFT_RADIUS_MM = 7.0  # a pool that holds no such disc may be the wall, which also fills after a ventricle
NEARNESS_MM = 15.0  # the gap between two pools at which their merit as a pair has fallen by e
MIN_RISE_TO_NOISE, MIN_RISE_TO_BASELINE = 8.0, 0.4  # of the left ventricle, if it shows a bolus
MIN_BASELINE_FRAMES, FIRST_SIGN = 2, 0.06  # the baseline ends at this share of the earliest pool's rise
MIN_FRAMES_BEYOND_RISE = 8  # with fewer, no rise can be told from noise


class NoBolusError(ValueError):
    """The series does not show the first pass of a contrast agent. The message says what is missing."""


class Filling(NamedTuple):
    """For each pixel (row, column): its steepest `rise`, when it first rose steeply, and how like blood it is.

    `likeness` grows with the rise and with the whole enhancement, so that a slow bolus counts too. Blood is dark before
    the bolus, so it is lower where the signal was already high, as in fat that moves.
    """

    rise: Floats
    arrival_s: Floats
    likeness: Floats


class _Pool(NamedTuple):
    """A region that fills at one time. `radius_mm` is that of the largest disc in it, and `weight` its total rise."""

    mask: Mask
    arrival_s: float
    radius_mm: float
    weight: float


def filling_of(frames: Floats, time_s: Doubles, pixel_mm: PixelSize) -> Filling:
    """How aligned `frames` (frame, row, column) with rising times brighten. Raises `NoBolusError` if they are few."""
    lag = max(1, round(RISE_S / np.median(np.diff(time_s))))
    if len(frames) < lag + MIN_FRAMES_BEYOND_RISE:
        raise NoBolusError(f"{len(frames)} frames are too few for a first pass")
    down, across = (max(1, int(BLOCK_MM / side)) for side in pixel_mm)  # fine pixels go in blocks
    smooth = block_sums(frames, down, across)
    n_rows, n_columns = smooth.shape[1:]
    blur_px = np.divide(BLUR_MM, pixel_mm) / (down, across)
    blur_down, blur_across = (_blur(count, sigma_px) for count, sigma_px in zip((n_rows, n_columns), blur_px))
    for frame in smooth:
        frame[:] = separable(blur_down, frame, blur_across)
    _steady(smooth)
    of_blocks = _filling(smooth, _breaths(smooth[:, ::2, ::2]), time_s, lag)
    rows = np.minimum(np.arange(frames.shape[1]) // down, n_rows - 1)
    columns = np.minimum(np.arange(frames.shape[2]) // across, n_columns - 1)
    return Filling(*(image[np.ix_(rows, columns)] for image in of_blocks))


def _blur(count: int, sigma_px: float) -> Banded:
    return Banded.of(ndimage.gaussian_filter1d(np.eye(count), sigma_px, axis=0, truncate=BLUR_REACH))


def _steady(frames: Floats) -> None:
    """Replace each frame by the middle one of three in a row, so that one odd frame is no bolus."""
    for row in frames.swapaxes(0, 1):
        np.clip(row[2:], np.minimum(row[:-2], row[1:-1]), np.maximum(row[:-2], row[1:-1]), out=row[1:-1])


def _filling(smooth: Floats, breaths: list[int], time_s: Doubles, lag: int) -> Filling:
    """For `smooth` frames, which are overwritten. A rise is measured over `lag` of them."""
    before = smooth[:MIN_BASELINE_FRAMES].mean(axis=0)
    for frame in breaths:
        smooth[frame:] -= smooth[frame] - smooth[frame - 1]

    steep = smooth[lag:] - smooth[:-lag]
    rise = steep.max(axis=0)
    gain = (smooth.max(axis=0) - before).clip(0)
    likeness = np.sqrt(rise.clip(0) * gain) * gain / (gain + np.abs(before) + np.float32(TINY))
    steep -= rise / 2
    steep *= (steep > 0) & (np.arange(len(steep))[:, None, None] <= np.argmax(steep > 0, axis=0) + 2 * lag)  # one pass
    middles_s = ((time_s[lag:] + time_s[:-lag]) / 2).astype(np.float32)
    arrival_s = np.tensordot(middles_s, steep, 1) / (steep.sum(axis=0) + np.float32(TINY))
    return Filling(rise, arrival_s, likeness)


def _breaths(frames: Floats) -> list[int]:
    """The frames at which the anatomy moves. A breath takes pixels well below their first signal; no bolus does."""
    before = frames[:MIN_BASELINE_FRAMES].mean(axis=0)
    darkening = np.sum(np.diff(np.minimum(frames, DARKENED * before), axis=0) ** 2, axis=(1, 2))
    change = np.sum(np.diff(frames, axis=0) ** 2, axis=(1, 2))
    moved = (darkening > BREATH_TO_USUAL * np.quantile(darkening, HIGH_QUANTILE)) & (
        darkening > BREATH_TO_CHANGE * change
    )
    return [int(step) + 1 for step in np.flatnonzero(moved)]


def ventricles(filling: Filling, pixel_mm: PixelSize) -> tuple[Mask, Mask]:
    """The right and the left: two large neighbours, of which the left fills later. The aorta lies further off.

    Without such a pair, the largest pool is taken for the left. Raises `NoBolusError` if there is none.
    """

    def merit(right: _Pool, left: _Pool) -> float:
        gap_mm = ndimage.distance_transform_edt(~right.mask, pixel_mm)[left.mask].min()
        return math.sqrt(right.weight) * left.weight * left.radius_mm * math.exp(-gap_mm / NEARNESS_MM)

    pools, (low, high) = _pools(filling, pixel_mm), TRANSIT_RANGE_S
    if not pools:
        raise NoBolusError("no blood pool brightens, so the series shows no bolus")
    pairs = [
        (right, left)
        for right, left in itertools.permutations(pools, 2)
        if low < left.arrival_s - right.arrival_s < high and left.radius_mm >= MIN_LEFT_RADIUS_MM
    ]
    if not pairs:
        only = max(pools, key=lambda pool: pool.weight).mask
        return np.zeros_like(only), only
    right, left = max(pairs, key=lambda pair: merit(*pair))
    return right.mask, left.mask


def _pools(filling: Filling, pixel_mm: PixelSize) -> list[_Pool]:
    """Connected regions that brighten steeply and at one time, the most like blood first."""
    rise, arrival_s = filling.rise, filling.arrival_s
    merit = ndimage.gaussian_filter(filling.likeness, np.divide(SEED_MM, pixel_mm))
    reach_px = [max(1, round(SEED_MM / side_mm)) for side_mm in pixel_mm]
    pools, free = [], np.ones(rise.shape, bool)
    for _ in range(MAX_POOLS):
        seed = np.unravel_index(np.argmax(merit * free), merit.shape)
        if not free[seed] or merit[seed] <= MIN_POOL_SHARE * merit.max():
            break
        near = tuple(slice(max(at - reach, 0), at + reach + 1) for at, reach in zip(seed, reach_px))
        level, when_s = np.quantile(rise[near], HIGH_QUANTILE), float(np.median(arrival_s[near]))
        alike = ndimage.binary_opening(free & (rise > level / 2) & (np.abs(arrival_s - when_s) < SAME_ARRIVAL_S))
        labels = ndimage.label(alike)[0]
        mask = alike & (labels == labels[near].max())
        free &= ~ndimage.binary_dilation(mask, iterations=min(reach_px))
        free[near] = False
        if mask.sum() * math.prod(pixel_mm) >= MIN_POOL_MM2:
            (box,) = ndimage.find_objects(mask.astype(np.uint8))
            radius_mm = ndimage.distance_transform_edt(np.pad(mask[box], 1), pixel_mm).max()
            pools.append(_Pool(mask, when_s, float(radius_mm), float(rise[mask].sum())))
    return pools


def baseline_frames(left: Floats, earliest: Floats) -> int:
    """How many frames pass before the `earliest` pool brightens, once the curve of the `left` has shown a bolus."""
    steady = ndimage.median_filter(left, STEADY_FRAMES)
    peak = int(steady.argmax())
    base, noise = steady[: peak + 1].min(), np.median(np.abs(np.diff(left, 2))) / SECOND_DIFFERENCE_MEDIAN
    if not steady[peak] - base > max(MIN_RISE_TO_NOISE * noise, MIN_RISE_TO_BASELINE * abs(base)):
        raise NoBolusError("no blood pool brightens clearly, so the series shows no bolus")
    earliest = ndimage.median_filter(earliest, STEADY_FRAMES, mode="mirror")
    low, top = earliest[: earliest.argmax() + 1].min(), earliest.max()
    half = int(np.argmax(earliest > (low + top) / 2))
    count = int(np.flatnonzero(earliest[: half + 1] <= low + FIRST_SIGN * (top - low)).max(initial=-1)) + 1
    if count < MIN_BASELINE_FRAMES:
        raise NoBolusError("the bolus had arrived when the series began, so there is no baseline")
    return count
