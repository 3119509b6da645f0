"""What the timing of a bolus shows: which pixels are blood, which ventricle they are in, and when it arrives."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize

BLOCK_MM, BLUR_MM, SEED_BLUR_MM = 1.9, 1.2, 4.0
MAX_POOLS, MIN_POOL_SHARE, MIN_POOL_MM2 = 6, 0.25, 80.0
SAME_ARRIVAL_S, TRANSIT_RANGE_S = 1.2, (1.2, 20.0)
NEARNESS_MM = 15.0
MIN_RISE_TO_NOISE, MIN_RISE_TO_BASELINE = 8.0, 0.4
MIN_BASELINE_FRAMES = 2


class NoBolusError(ValueError):
    """The series does not show the first pass of a contrast agent. The message says what is missing."""


class Pool(NamedTuple):
    """A region that fills at one time. Its `weight` is the sum of its pixels' rises."""

    mask: Mask
    arrival_s: float
    weight: float


def rises(frames: Floats, time_s: Doubles, lag: int, pixel_mm: PixelSize) -> tuple[Floats, Floats]:
    """Each pixel's steepest rise over `lag` frames, and when it first rose steeply. Fine pixels go in blocks."""
    down, across = (max(1, int(BLOCK_MM / side)) for side in pixel_mm)
    n_rows, n_columns = frames.shape[1] // down, frames.shape[2] // across
    smooth = np.zeros((len(frames), n_rows, n_columns), np.float32)
    for i, j in np.ndindex(down, across):
        smooth += frames[:, i::down, j::across][:, :n_rows, :n_columns]
    ndimage.gaussian_filter(smooth, (0, *np.divide(BLUR_MM, pixel_mm) / (down, across)), truncate=2.5, output=smooth)
    # The middle one of three in a row, so that one odd frame is no bolus.
    np.clip(smooth[2:], np.minimum(smooth[:-2], smooth[1:-1]), np.maximum(smooth[:-2], smooth[1:-1]), out=smooth[1:-1])
    steep = smooth[lag:] - smooth[:-lag]
    rise = steep.max(axis=0)
    steep -= rise / 2
    steep *= (steep > 0) & (np.arange(len(steep))[:, None, None] <= np.argmax(steep > 0, axis=0) + 2 * lag)  # one pass
    middles_s = ((time_s[lag:] + time_s[:-lag]) / 2).astype(np.float32)
    arrival_s = np.tensordot(middles_s, steep, 1) / (steep.sum(axis=0) + np.float32(1e-30))
    rows, columns = (
        np.minimum(np.arange(n) // step, m - 1) for n, step, m in zip(frames.shape[1:], (down, across), rise.shape)
    )
    return rise[np.ix_(rows, columns)], arrival_s[np.ix_(rows, columns)]


def pools_of(rise: Floats, arrival_s: Floats, pixel_mm: PixelSize) -> list[Pool]:
    """Connected regions that brighten steeply and at one time, the steepest first."""
    merit, free = ndimage.gaussian_filter(rise, np.divide(SEED_BLUR_MM, pixel_mm)), np.ones(rise.shape, bool)
    pools = []
    for _ in range(MAX_POOLS):
        seed = np.unravel_index(np.argmax(merit * free), merit.shape)
        if not free[seed] or merit[seed] <= MIN_POOL_SHARE * merit.max():
            break
        near = tuple(slice(max(at - 2, 0), at + 3) for at in seed)
        level, when_s = np.quantile(rise[near], 0.75), float(np.median(arrival_s[near]))
        alike = ndimage.binary_opening(free & (rise > level / 2) & (np.abs(arrival_s - when_s) < SAME_ARRIVAL_S))
        labels = ndimage.label(alike)[0]
        mask = alike & (labels == labels[near].max())
        free &= ~ndimage.binary_dilation(mask)
        free[near] = False
        if mask.sum() * math.prod(pixel_mm) >= MIN_POOL_MM2:
            pools.append(Pool(mask, when_s, float(rise[mask].sum())))
    if not pools:
        raise NoBolusError("no blood pool brightens, so the series shows no bolus")
    return pools


def ventricles(pools: list[Pool], pixel_mm: PixelSize) -> tuple[Mask, Mask]:
    """The right and the left: two large neighbours, of which the left fills later. The aorta lies further off."""

    def merit(right: Pool, left: Pool) -> float:
        gap_mm = ndimage.distance_transform_edt(~right.mask, pixel_mm)[left.mask].min()
        return math.sqrt(right.weight) * left.weight * math.exp(-gap_mm / NEARNESS_MM)

    low, high = TRANSIT_RANGE_S
    pairs = [(a, b) for a, b in itertools.permutations(pools, 2) if low < b.arrival_s - a.arrival_s < high]
    if not pairs:
        only = max(pools, key=lambda pool: pool.weight).mask
        return np.zeros_like(only), only
    right, left = max(pairs, key=lambda pair: merit(*pair))
    return right.mask, left.mask


def baseline_frames(left: Floats, earliest: Floats) -> int:
    """How many frames pass before the `earliest` pool brightens, once the curve of the `left` has shown a bolus."""
    steady = ndimage.median_filter(left, 3)
    peak = int(steady.argmax())
    base, noise = steady[: peak + 1].min(), np.median(np.abs(np.diff(left, 2))) / 1.65
    if not steady[peak] - base > max(MIN_RISE_TO_NOISE * noise, MIN_RISE_TO_BASELINE * abs(base)):
        raise NoBolusError("no blood pool brightens clearly, so the series shows no bolus")
    low, top = earliest[: earliest.argmax() + 1].min(), earliest.max()
    half = int(np.argmax(earliest > (low + top) / 2))
    count = int(np.flatnonzero(earliest[: half + 1] <= low + 0.06 * (top - low)).max(initial=-1)) + 1
    if count < MIN_BASELINE_FRAMES:
        raise NoBolusError("the bolus had arrived when the series began, so there is no baseline")
    return count
