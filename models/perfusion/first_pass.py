"""One slice's first pass, made ready for analysis: in time order, with its proton-density frames set apart."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.anatomy.heart import NoWallError, find_heart, spread
from stillheart.models.anatomy.segmentation import Segmentation
from stillheart.models.core.arrays import (
    Doubles,
    Floats,
    Mask,
    checked_pixel_size,
    checked_pixels,
    checked_times,
    magnitude,
)
from stillheart.models.core.heartbeat import is_beat
from stillheart.models.perfusion.concentration import SaturationRecovery

MAX_PROTON_DENSITY_FRAMES = 6
PROTON_DENSITY_STEP = 1.3  # the factor by which most of the body changes where those frames end
CLIPPED_SPREAD = 0.3
DARKENING, MIN_DARK_FRAMES = 0.85, 4  # empirical: how far and for how long the body darkens in a scaled series
UNENHANCED_QUANTILE = 0.3  # empirical: at least this share of the body takes up next to no agent
SAME_PEAK = 0.05  # empirical: resampling changes a frame's brightest pixel by less than this share
UNKNOWN_SEQUENCE = "the sequence parameters are not known"


@dataclass(frozen=True)
class ArterialInput:
    """The left ventricle's enhancement over time.

    Attributes
    ----------
    curve
        (frame,): the concentration in mmol/L or, if there is a reason `why_relative`, the rise of the signal.
    time_s
        (frame,): when each value was measured, rising.
    why_relative
        Why the signal could not be converted to a concentration. It is empty if it was.
    """

    curve: Doubles
    time_s: Doubles
    why_relative: str


class FirstPass:
    """The aligned frames of one short-axis slice, and the heart in them.

    Parameters
    ----------
    images
        (frame, row, column), real or complex, in any order and at any scale.
    time_s
        (frame,): when each was taken. Without times, or with times that are not those of heartbeats, the frames
        are taken to be one second apart, and flow is relative.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    sequence
        Needed for flow in mL/min/g.
    n_proton_density
        How many of the first frames show proton density. By default they are recognised.
    segmentation
        A user's own, on the pixels of `images`. By default the frames are segmented, and the result is held against
        the timing of the bolus.

    Attributes
    ----------
    frames
        (frame, row, column): the magnitudes in time order, over the brightest pixel of `images` and over `gains`.
    order
        (frame,): the indices into `images` of `frames`, which leave out proton-density, blank and repeated ones.
    time_s, timed
        (frame,): the times of `frames`; and whether those are the given times, and not a count of frames.
    gains
        (frame,): what each of `frames` was divided by, if an export had scaled them one by one; otherwise ones.
    baseline, proton_density
        (row, column), at the scale of `frames`: the mean before contrast, and the mean of the proton-density frames,
        which is None without any.
    heart
        The masks of the blood pools and the wall, as an `anatomy.heart.Heart`.
    segmentation
        What those masks come from. If it has no wall, the blood pools are found by their timing, and there is an
        arterial input but no map.

    Raises
    ------
    NoBolusError
        If the frames are too few, no blood pool brightens, or none come before the bolus.
    ValueError
        If the images have another shape or are not finite, `time_s` is not one finite number a frame, the pixel
        size is not positive, or the segmentation has other pixels.
    """

    def __init__(
        self,
        images: ArrayLike,
        time_s: ArrayLike | None,
        pixel_mm: ArrayLike,
        sequence: SaturationRecovery | None = None,
        n_proton_density: int | None = None,
        *,
        segmentation: Segmentation | None = None,
    ) -> None:
        frames = magnitude(checked_pixels(images, ("frame", "row", "column")))
        if segmentation and segmentation.labels.shape != frames.shape[1:]:
            raise ValueError(f"the mask is shaped {segmentation.labels.shape}, and the frames {frames.shape[1:]}")
        scale = max(frames.max(), -frames.min()) or np.float32(1)
        times_s = np.zeros(len(frames)) if time_s is None else checked_times(time_s, len(frames), "time_s")
        distinct_s = np.unique(times_s)
        step_ms = 1000 * float(np.median(np.diff(distinct_s))) if len(distinct_s) > max(1, 0.9 * len(frames)) else 0.0
        self.timed = is_beat(step_ms) or is_beat(step_ms / 2)  # a slice may be taken at every second beat
        if not self.timed:
            times_s = np.argsort(np.argsort(times_s, kind="stable")).astype(float)
        order = np.unique(times_s, return_index=True)[1]
        leading = min(MAX_PROTON_DENSITY_FRAMES + 1, len(order) // 3)
        count = _count_proton_density(frames[order[:leading]] / scale) if n_proton_density is None else n_proton_density
        shown = np.any(frames.reshape(len(frames), -1), axis=1)
        unsaturated, self.order = (part[shown[part]] for part in (order[:count], order[count:]))
        if len(self.order) < 2:
            raise NoBolusError(f"{len(self.order)} frames with an image are too few for a first pass")

        self.frames: Floats = frames[self.order]
        self.frames /= scale
        self.gains = _display_gains(self.frames)
        self.frames /= self.gains[:, None, None]
        self.time_s: Doubles = times_s[self.order]
        self.pixel_mm, self.sequence = checked_pixel_size(pixel_mm), sequence
        self.proton_density: Floats | None = frames[unsaturated].mean(axis=0) / scale if len(unsaturated) else None
        self.heart, self.segmentation = find_heart(self.frames, self.time_s, self.pixel_mm, segmentation)
        self.baseline: Floats = self.frames[: self.heart.n_baseline].mean(axis=0)

    def curve(self, mask: Mask) -> Doubles:
        """The mean signal of a region over time.

        Parameters
        ----------
        mask
            (row, column), boolean, with at least one pixel set.

        Returns
        -------
        numpy.ndarray
            (frame,), at the times `time_s` and the scale of `frames`.
        """
        return np.asarray(self.frames[:, mask].mean(axis=1, dtype=float))

    def arterial_input(self) -> ArterialInput:
        """The arterial input, from the purest blood in the left ventricle.

        Returns
        -------
        ArterialInput
            In mmol/L. It is in units of signal, and says why, if the sequence or the times are not known, the frames
            were scaled one by one, or the blood's signal is clipped or saturated.
        """
        pure, sequence, n_baseline = self.heart.input, self.sequence, self.heart.n_baseline
        signal = self.curve(pure)
        if sequence is None:
            reason = UNKNOWN_SEQUENCE
        elif not self.timed:
            reason = "the frames have no time stamps"
        elif (self.gains != 1).any():
            reason = "each frame was scaled on its own for display"
        elif self._is_clipped():
            reason = "the arterial input is clipped"
        else:
            density = None if self.proton_density is None else self.proton_density[pure].mean()
            scaled = signal / max(float(sequence.magnetisation(signal[:n_baseline].mean(), density, blood=True)), 1e-30)
            if not sequence.saturated(scaled):
                return ArterialInput(sequence.concentration_mmol_l(scaled, n_baseline), self.time_s, "")
            reason = "the arterial input is saturated"
        return ArterialInput(signal - signal[:n_baseline].mean(), self.time_s, reason)

    def _is_clipped(self) -> bool:
        """Whether the blood's brighter half has lost its noise at the peak."""
        median, high = np.quantile(self.frames[:, self.heart.input], [0.5, 0.9], axis=1)
        return bool(
            (high - median)[median.argmax()] < CLIPPED_SPREAD * np.mean((high - median)[: self.heart.n_baseline])
        )

    def shading(self) -> Floats:
        """The coils' sensitivity across the wall, to within a factor.

        It comes from the proton-density frames, or else from the wall before contrast, whose T1 hardly varies.

        Returns
        -------
        numpy.ndarray
            (row, column), positive, at the scale of `frames`. It has a meaning only near the wall.

        Raises
        ------
        NoWallError
            If there is no wall.
        """
        if self.segmentation.why_no_wall:
            raise NoWallError(self.segmentation.why_no_wall)
        if self.proton_density is None:
            return np.maximum(spread(self.baseline, self.heart.midwall, self.pixel_mm), np.float32(1e-6))
        return np.maximum(spread(self.proton_density, self.heart.midwall, self.pixel_mm, 6.0), np.float32(1e-6))


def _display_gains(frames: Floats) -> Floats:
    """The factor that an export put on each frame, or ones. No bolus makes most of the body darker for long.

    A breath darkens many pixels too, but only by moving bright tissue to others. So the frames count as scaled only
    if their grey levels, sorted and wherever they lie, have fallen as well.
    """
    step = max(1, min(frames.shape[1:]) // 64)
    coarse = ndimage.uniform_filter(frames[:, ::step, ::step], (0, 3, 3))
    start = np.median(coarse[:3], axis=0)
    body = start >= max(start.mean(), 1e-6)
    if body.any():
        gains = np.quantile(coarse[:, body] / start[body], UNENHANCED_QUANTILE, axis=1)
        if gains.min() > 0 and _darkens(gains):
            brightest = np.sort(coarse.reshape(len(coarse), -1))[:, -body.sum() :]
            if _darkens(np.median(brightest / np.sort(start[body]), axis=1)):
                return np.asarray(gains, np.float32)
    return np.ones(len(frames), np.float32)


def _darkens(levels: Floats) -> bool:
    return bool(np.sum(levels < DARKENING * levels[:3].max()) >= MIN_DARK_FRAMES)


def _count_proton_density(frames: Floats) -> int:
    """They come first, and end with a step in most of the body. A bolus changes only a small part of it.

    Frames that are each scaled to their brightest pixel also step as the bolus arrives, but by one factor everywhere.
    """
    first = ndimage.uniform_filter(frames[:, ::2, ::2], (0, 3, 3))
    if len(first) < 2 or not first.any(axis=(1, 2)).all():
        return 0
    level = first.mean(axis=0)
    changes = np.diff(np.log(first[:, level >= level.mean()].clip(1e-6)), axis=0)
    steps = np.median(np.abs(changes), axis=1)
    last = int(steps.argmax())
    same_peak = math.isclose(frames[last].max(), frames[last + 1].max(), rel_tol=SAME_PEAK)
    rescaled = same_peak and np.ptp(np.quantile(changes[last], [0.1, 0.9])) < steps[last] / 2
    return last + 1 if steps[last] > np.log(PROTON_DENSITY_STEP) and not rescaled else 0
