"""Finding the heart in a corrected first pass: the two blood pools by when they fill, and the wall around the left."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial

from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize

BLOCK_MM, BLUR_MM, SEED_BLUR_MM = 1.9, 1.2, 4.0
RISE_S = 3.0
MAX_POOLS, MIN_POOL_SHARE, MIN_POOL_MM2 = 6, 0.25, 80.0
SAME_ARRIVAL_S, TRANSIT_RANGE_S = 1.2, (1.2, 20.0)
NEARNESS_MM = 15.0
MIN_RISE_TO_NOISE, MIN_RISE_TO_BASELINE = 8.0, 0.4
INPUT_MARGIN_MM, INPUT_SHARE = 4.5, 0.9  # to pick only the brightest pixels would be to pick the ringing
MIN_BASELINE_FRAMES = 2
WALL_RANGE_MM = (5.0, 16.0)
FAT_RATIO = 1.6  # to the wall's signal before contrast


class NoBolusError(ValueError):
    """The series does not show the first pass of a contrast agent. The message says what is missing."""


@dataclass(frozen=True)
class Heart:
    """Masks (row, column), and the number of frames before the agent reaches the slice.

    `left` and `right` are the blood pools; `right` may be empty. `input` is the part of `left` that is free of
    partial volume. `wall` is the left ventricle's myocardium, and `midwall` leaves out its edges.
    """

    left: Mask
    right: Mask
    input: Mask
    wall: Mask
    midwall: Mask
    n_baseline: int


class _Pool(NamedTuple):
    mask: Mask
    arrival_s: float
    weight: float


def find_heart(frames: Floats, time_s: Doubles, pixel_mm: PixelSize) -> Heart:
    """The heart in aligned `frames` (frame, row, column) with rising times. Raises `NoBolusError`."""
    lag = max(1, round(RISE_S / np.median(np.diff(time_s))))
    if len(frames) < lag + 8:
        raise NoBolusError(f"{len(frames)} frames are too few for a first pass")
    rise, arrival_s = _rises(frames, time_s, lag, pixel_mm)
    right, left = _ventricles(_pools(rise, arrival_s, pixel_mm), pixel_mm)
    depth_mm = ndimage.distance_transform_edt(left, pixel_mm)
    inner = depth_mm >= min(INPUT_MARGIN_MM, depth_mm.max())
    pure = inner & (rise >= INPUT_SHARE * np.median(rise[inner]))
    n_baseline = _baseline_frames(frames[:, pure].mean(axis=1), frames[:, right if right.any() else pure].mean(axis=1))
    return Heart(left, right, pure, *_wall(frames, left, right, pure, n_baseline, pixel_mm), n_baseline)


def _rises(frames: Floats, time_s: Doubles, lag: int, pixel_mm: PixelSize) -> tuple[Floats, Floats]:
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


def _pools(rise: Floats, arrival_s: Floats, pixel_mm: PixelSize) -> list[_Pool]:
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
            pools.append(_Pool(mask, when_s, float(rise[mask].sum())))
    if not pools:
        raise NoBolusError("no blood pool brightens, so the series shows no bolus")
    return pools


def _ventricles(pools: list[_Pool], pixel_mm: PixelSize) -> tuple[Mask, Mask]:
    """The right and the left: two large neighbours, of which the left fills later. The aorta lies further off."""

    def merit(right: _Pool, left: _Pool) -> float:
        gap_mm = ndimage.distance_transform_edt(~right.mask, pixel_mm)[left.mask].min()
        return math.sqrt(right.weight) * left.weight * math.exp(-gap_mm / NEARNESS_MM)

    low, high = TRANSIT_RANGE_S
    pairs = [(a, b) for a, b in itertools.permutations(pools, 2) if low < b.arrival_s - a.arrival_s < high]
    if not pairs:
        only = max(pools, key=lambda pool: pool.weight).mask
        return np.zeros_like(only), only
    right, left = max(pairs, key=lambda pair: merit(*pair))
    return right.mask, left.mask


def _baseline_frames(left: Floats, earliest: Floats) -> int:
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


def _wall(
    frames: Floats, left: Mask, right: Mask, pure: Mask, n_baseline: int, pixel_mm: PixelSize
) -> tuple[Mask, Mask]:
    """The ring around the cavity, papillary muscles included, out to where the late enhancement falls off most."""
    pixels = np.moveaxis(np.indices(left.shape), 0, -1)
    (box,), outside = ndimage.find_objects(left.astype(int)), np.ones_like(left)
    sides = spatial.ConvexHull(pixels[left]).equations
    outside[box] = (pixels[box] @ sides[:, :2].T + sides[:, 2]).max(axis=-1) > 0.01
    distance_mm = ndimage.distance_transform_edt(outside, pixel_mm) - np.mean(pixel_mm) / 2
    free = outside & ~ndimage.binary_dilation(right)
    baseline = frames[:n_baseline].mean(axis=0)
    gain = frames[(len(frames) + n_baseline) // 2 :].mean(axis=0) - baseline
    # Less the blood in each pixel, which shows as the cavity fills. Its edge would pass for the wall's.
    blood = frames[:, pure].mean(axis=1) - baseline[pure].mean()
    filling = int(np.argmax(blood > blood.max() / 2))
    gain -= (frames[filling] - baseline) * (gain[pure].mean() / blood[filling])

    radii_mm = np.arange(WALL_RANGE_MM[0] - 1.5, WALL_RANGE_MM[1] + 2)
    near = free & (distance_mm < radii_mm[-1] + 2)
    weights = np.exp(-0.5 * ((distance_mm[near] - radii_mm[:, None]) / np.mean(pixel_mm) * 2) ** 2) + 1e-12
    profile = weights @ gain[near] / weights.sum(axis=1)
    thickness_mm = radii_mm[1:-1][np.argmin(profile[2:] - profile[:-2])]

    wall, margin_mm = outside & ~right & (distance_mm < thickness_mm), min(2.0, thickness_mm / 4)
    midwall = wall & free & (distance_mm > margin_mm) & (distance_mm < thickness_mm - margin_mm)
    if not midwall.any():
        raise NoBolusError("no wall was found around the blood pool")
    # Coil shading is slow, so fat stands out from the wall nearby.
    wall &= baseline < FAT_RATIO * spread(baseline, midwall, pixel_mm)
    return wall, midwall & wall


def spread(image: Floats, mask: Mask, pixel_mm: PixelSize, sigma_mm: float = 10.0) -> Floats:
    """The local mean of an image inside a mask, carried on beyond it."""
    total, count = ndimage.gaussian_filter(
        np.array([image * mask, mask], np.float32), (0, *np.divide(sigma_mm, pixel_mm))
    )
    return np.asarray((total + 1e-4 * image[mask].mean()) / (count + 1e-4), np.float32)
