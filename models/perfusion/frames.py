"""What the frames of a first pass are, before any heart is known: their order, their kinds and their scale."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.models.core.heartbeat import is_beat
from stillheart.models.core.storage import same_peak

# All are empirical.
MIN_DISTINCT_SHARE = 0.9  # of the time stamps, if they are those of the frames
MAX_PROTON_DENSITY_FRAMES, MAX_PROTON_DENSITY_SHARE = 6, 1 / 3
PROTON_DENSITY_STEP = 1.3  # the factor by which most of the body changes where those frames end
DARKENING, MIN_DARK_FRAMES = 0.85, 4  # how far and for how long the body darkens in a scaled series
UNENHANCED_QUANTILE = 0.3  # at least this share of the body takes up next to no agent
SAME_PEAK = 0.05  # resampling changes a frame's brightest pixel by less than this share
SPREAD_QUANTILES = (0.1, 0.9)  # of the body's changes, which lie close together if a whole frame was scaled
N_START = 3  # the frames that show the body before contrast
COARSE_SIDE_PX, SMOOTH_PX = 64, 3  # the body is judged on about this many pixels a side, each a mean of a few
DARKEST = 1e-6  # of the brightest pixel; it keeps a ratio finite


class FrameOrder(NamedTuple):
    """The indices of the usable frames in time order: those of `proton_density`, and the `saturated` ones.

    `time_s` has a value for every frame. Unless the frames are `timed`, it counts them.
    """

    proton_density: NDArray[np.intp]
    saturated: NDArray[np.intp]
    time_s: Doubles
    timed: bool


def order_frames(
    frames: Floats, scale: float, time_s: Doubles, usable: Mask, n_proton_density: int | None
) -> FrameOrder:
    """Sort `frames` (frame, row, column), whose brightest pixel is `scale`. Blank and repeated ones are dropped."""
    distinct_s = np.unique(time_s)
    timed = len(distinct_s) > max(1, MIN_DISTINCT_SHARE * len(frames))
    if timed:
        step_ms = 1000 * float(np.median(np.diff(distinct_s)))
        timed = is_beat(step_ms) or is_beat(step_ms / 2)  # a slice may be taken at every second beat
    if not timed:
        time_s = np.argsort(np.argsort(time_s, kind="stable")).astype(float)
    order = np.unique(time_s, return_index=True)[1]
    shown = usable & np.any(frames.reshape(len(frames), -1), axis=1)
    kept = order[shown[order]]
    if n_proton_density is None:
        leading = kept[: min(MAX_PROTON_DENSITY_FRAMES + 1, int(MAX_PROTON_DENSITY_SHARE * len(kept)))]
        count = _count_proton_density(frames[leading] / scale)
    else:
        count = int(shown[order[:n_proton_density]].sum())
    return FrameOrder(kept[:count], kept[count:], time_s, timed)


def display_gains(frames: Floats) -> Floats:
    """The factor that an export put on each frame, or ones. No bolus makes most of the body darker for long.

    A breath darkens many pixels too, but only by moving bright tissue to others. So the frames count as scaled only
    if their grey levels, sorted and wherever they lie, have fallen as well.
    """
    step = max(1, min(frames.shape[1:]) // COARSE_SIDE_PX)
    coarse = ndimage.uniform_filter(frames[:, ::step, ::step], (0, SMOOTH_PX, SMOOTH_PX))
    start = np.median(coarse[:N_START], axis=0)
    body = start >= max(start.mean(), DARKEST)
    if body.any():
        gains = np.quantile(coarse[:, body] / start[body], UNENHANCED_QUANTILE, axis=1)
        if gains.min() > 0 and _darkens(gains):
            brightest = np.sort(coarse.reshape(len(coarse), -1))[:, -body.sum() :]
            if _darkens(np.median(brightest / np.sort(start[body]), axis=1)):
                return np.asarray(gains, np.float32)
    return np.ones(len(frames), np.float32)


def _darkens(levels: Floats) -> bool:
    return bool(np.sum(levels < DARKENING * levels[:N_START].max()) >= MIN_DARK_FRAMES)


def _count_proton_density(frames: Floats) -> int:
    """They come first, and end with a lasting step in most of the body. A bolus changes only a small part of it.

    Frames that are each scaled to their brightest pixel also step as the bolus arrives, but by one factor everywhere.
    """
    if len(frames) < 2:
        return 0
    first = ndimage.uniform_filter(frames[:, ::2, ::2], (0, SMOOTH_PX, SMOOTH_PX))
    level = first.mean(axis=0)
    logs = np.log(first[:, level >= level.mean()].clip(DARKEST))
    changes = np.diff(logs, axis=0)
    steps = np.median(np.abs(changes), axis=1)
    # One odd frame makes two steps, but leaves the body as it was.
    lasting = np.median(np.abs(logs[0] - logs[1:]), axis=1) > np.log(PROTON_DENSITY_STEP)
    steps *= np.logical_and.accumulate(lasting[::-1])[::-1]
    last = int(steps.argmax())
    even = np.ptp(np.quantile(changes[last], SPREAD_QUANTILES)) < steps[last] / 2
    rescaled = even and same_peak(frames[last : last + 2], SAME_PEAK)
    return last + 1 if steps[last] > np.log(PROTON_DENSITY_STEP) and not rescaled else 0
