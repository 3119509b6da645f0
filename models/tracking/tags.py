"""Following tissue through a tagged cine, whatever the pattern: comb, lines or grid.

Each frame is reduced to the depth of its dark lines, and the lines of still tissue are erased, so that the liver
and chest wall cannot hold back the heart that slides past them. The frames are registered in turn, each to those
before it, and then all together to their mean, which removes the drift. Blood has lost its tags in that mean.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from stillheart.models.core.arrays import (
    TINY,
    Doubles,
    Floats,
    PixelSize,
    check_geometry,
    checked_frames,
    checked_pixel_size,
    checked_times,
    magnitude,
)
from stillheart.models.core.compute import serial_blas
from stillheart.models.deformation.resample import warp_linear
from stillheart.models.deformation.solver import overlaps, solve
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.deformation.stiffness import Stiffness, restoring_force

FADING_MS = (900.0, 280.0)  # about the T1 of muscle and of fat at 1.5 T

# The rest are empirical. For the depth of the tags:
WIDEST_TAG_MM = 8.0
BLUR_MM, BLUR_CUTOFF_SIGMAS = 0.7, 2.5
MIN_RMS_DEPTH = 1e-12  # keeps a frame without tags from dividing by zero

# For telling moving tissue from still:
WASHOUT_MS = 60.0  # the time constant with which blood loses its tags
MIN_FRAMES_FOR_STILLNESS = 8  # twice the number of curves that are fitted to a still pixel
NOISE_QUANTILE = 0.25  # of the variance in the brighter pixels, a quarter of which are taken to be still
MIN_NOISE_SHARE = 0.005  # of the mean signal
MOVING_ABOVE_NOISE = (1.4, 2.2)  # the ratios of variance at which a pixel starts to count, and counts in full
MOTION_BLUR_MM = 2.0
GAP_MM = 12.0  # the widest hole in the mask that is closed
REACH_MM = 16.0  # of the mask along a wall, toward the apex that hardly moves

# For the registration:
SPACING_MM = 8.0  # between control points
STEP_LIMIT_MM = 1.2
# Bending and membrane weights, for depths that have been scaled to a mean square of one.
STIFF, SUPPLE, FINAL = (300.0, 3.0), (40.0, 0.2), (20.0, 0.03)
SCHEDULE = (STIFF, STIFF, STIFF, SUPPLE, SUPPLE)  # the steps for each frame in turn
FINAL_STEPS = 3  # for all frames together
MOMENTUM = 0.6  # the share of the last frame's motion that the next is expected to repeat
TEMPLATE_MEMORY = 0.6  # the share of the running template that each new frame keeps
UNTAGGED_BLOOD_WEIGHT = 1.01  # of a frame in the mean; the first, whose blood is fully tagged, has one less
INVERSE_ITERATIONS = 4  # of x = y - u(x), which inverts a deformation u


@dataclass(frozen=True)
class TagMotion:
    """Tissue at x in the `template` lies at x + displacement_mm[t](x) in frame t.

    Attributes
    ----------
    template
        (row, column): the weighted mean of `depth`, close to the pose of the first frame.
    depth
        (frame, row, column): how dark the moving tags of each frame are, as they lie in the template. It has no
        unit, and each frame was scaled to a mean square of one.
    displacement_mm
        (frame, 2, row, column), row component first.
    pixel_mm
        The (row, column) pixel size.
    """

    template: Floats
    depth: Floats
    displacement_mm: Floats
    pixel_mm: PixelSize

    def positions(self, in_template: Doubles) -> Doubles:
        """Where tissue of the template lies in each frame.

        Parameters
        ----------
        in_template
            (..., 2): fractional (row, column) indices in the template.

        Returns
        -------
        numpy.ndarray
            (frame, ..., 2): the indices of that tissue in each frame.
        """
        moved_mm = np.array([[sampled(part, in_template) for part in field] for field in self.displacement_mm])
        return np.asarray(in_template + np.moveaxis(moved_mm, 1, -1) / self.pixel_mm)

    def located(self, in_first: Doubles) -> Doubles:
        """Where tissue of the first frame lies in the template.

        Parameters
        ----------
        in_first
            (..., 2): fractional (row, column) indices in the first frame.

        Returns
        -------
        numpy.ndarray
            (..., 2): the indices of that tissue in the template.
        """
        at = in_first
        for _ in range(INVERSE_ITERATIONS):
            at = in_first - np.stack([sampled(part, at) for part in self.displacement_mm[0]], -1) / self.pixel_mm
        return at

    def follow(self, in_first: ArrayLike) -> Doubles:
        """Follow tissue of the first frame through the cine.

        Parameters
        ----------
        in_first
            (..., 2): fractional (row, column) indices in the first frame. A point outside the image moves as the
            nearest edge does.

        Returns
        -------
        numpy.ndarray
            (frame, ..., 2): the indices of that tissue in each frame.
        """
        return self.positions(self.located(np.asarray(in_first, float)))


def sampled(image: Floats, pixels: Doubles) -> Doubles:
    """The values (...) of an image (row, column) at fractional pixel indices (..., 2), by linear interpolation."""
    return np.asarray(ndimage.map_coordinates(image, np.moveaxis(pixels, -1, 0), float, order=1, mode="nearest"))


def tag_depth(frames: Floats, pixel_mm: PixelSize, long_axis: bool) -> Floats:
    """How far each pixel of `frames` (frame, row, column) lies below its surroundings: the black top-hat.

    With `long_axis`, only the surroundings above and below count, so a line that runs down a column has no depth.
    """
    smooth = ndimage.gaussian_filter(frames, (0, *np.divide(BLUR_MM, pixel_mm)), truncate=BLUR_CUTOFF_SIGMAS)
    sides = _window_px(WIDEST_TAG_MM, pixel_mm)
    return np.asarray(ndimage.black_tophat(smooth, (1, sides[0], 1 if long_axis else sides[1])))


def moving(frames: Floats, trigger_ms: Doubles, pixel_mm: PixelSize) -> Floats:
    """From 0 where a pixel only fades or washes out to 1 where something passes over it, as (row, column)."""
    if len(frames) < MIN_FRAMES_FOR_STILLNESS:
        return np.ones(frames.shape[1:], np.float32)
    still = np.exp(-(trigger_ms - trigger_ms[0])[:, None] / [np.inf, *FADING_MS, WASHOUT_MS])
    # A basis of the time curves that no mixture of those of still tissue can explain.
    others = np.linalg.svd(still).U[:, still.shape[1] :].T.astype(np.float32)
    variance = np.mean(np.tensordot(others, frames, 1) ** 2, axis=0)
    variance = ndimage.gaussian_filter(variance, np.divide(MOTION_BLUR_MM, pixel_mm))
    mean = frames.mean(axis=0)
    noise = max(np.quantile(variance[mean >= mean.mean()], NOISE_QUANTILE), (MIN_NOISE_SHARE * mean.mean()) ** 2, TINY)
    low, high = MOVING_ABOVE_NOISE
    share = np.clip((variance / noise - low) / (high - low), 0, 1)
    # The wall between two tags looks still. A mask with such holes would itself be a pattern that never moves.
    closed = ndimage.grey_closing(share, _window_px(GAP_MM, pixel_mm))
    return np.asarray(ndimage.maximum_filter1d(closed, _window_px(REACH_MM, pixel_mm)[0], axis=0), np.float32)


def _window_px(side_mm: float, pixel_mm: PixelSize) -> list[int]:
    return [2 * round(side_mm / 2 / side) + 1 for side in pixel_mm]


@serial_blas()
def track_tags(images: ArrayLike, trigger_ms: ArrayLike, pixel_mm: ArrayLike, *, long_axis: bool = False) -> TagMotion:
    """Follow the tags of one cine.

    Parameters
    ----------
    images
        (frame, row, column), real or complex, at any scale. The tags are laid just before the first.
    trigger_ms
        (frame,): the time of each frame after the R wave, rising.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    long_axis
        The walls run down the columns, so a dark line that does too is anatomy and not a tag.

    Returns
    -------
    TagMotion
        The displacement of every pixel in mm. Its `follow` gives the paths of chosen points.

    Raises
    ------
    ValueError
        If the images have another shape, are not finite, have a side under 8 pixels or are fewer than two; if
        `trigger_ms` is not one rising number a frame; or if the pixel size is not positive, or gives a field of
        view outside 8 to 2000 mm.
    """
    frames = magnitude(checked_frames(images))
    times_ms, pixel = checked_times(trigger_ms, len(frames), "trigger_ms"), checked_pixel_size(pixel_mm)
    if len(frames) < 2 or (np.diff(times_ms) <= 0).any():
        raise ValueError("a cine needs two or more frames, in rising order of trigger_ms")
    check_geometry((frames.shape[1], frames.shape[2]), pixel)
    frames = frames / (np.abs(frames).max() or 1)
    depth = tag_depth(frames, pixel, long_axis) * moving(frames, times_ms, pixel)
    depth /= np.sqrt(np.mean(depth**2, axis=(1, 2), keepdims=True)) + np.float32(MIN_RMS_DEPTH)

    matcher = _Matcher(depth, pixel)
    control_mm = np.zeros((len(frames), 2, *matcher.grid.shape), np.float32)
    template = depth[0]
    for t in range(1, len(frames)):
        now, before = slice(t, t + 1), control_mm[t - 1 : t]
        control_mm[now] = before + np.float32(MOMENTUM) * (before - control_mm[max(t - 2, 0)])
        for weights in SCHEDULE:
            control_mm[now] += matcher.step(now, control_mm[now], template, weights, before)
        template = TEMPLATE_MEMORY * template + (1 - TEMPLATE_MEMORY) * matcher.warped(now, control_mm[now])[0]

    every, tagged_blood = slice(None), np.exp(-(times_ms - times_ms[0]) / WASHOUT_MS)
    frame_weights = UNTAGGED_BLOOD_WEIGHT - tagged_blood
    shares = (frame_weights / frame_weights.sum()).astype(np.float32)
    for _ in range(FINAL_STEPS):
        template = np.tensordot(shares, matcher.warped(every, control_mm), 1)
        control_mm += matcher.step(every, control_mm, template, FINAL, np.zeros_like(control_mm))
    warped = matcher.warped(every, control_mm)
    return TagMotion(np.tensordot(shares, warped, 1), warped, matcher.at_pixels(control_mm), pixel)


class _Matcher:
    """Gauss-Newton steps on the squared difference of tag depths.

    The sign of the correlation matters here, unlike in `similarity`: half a period off, a tag pattern is inverted.
    """

    def __init__(self, depth: Floats, pixel_mm: PixelSize) -> None:
        self._depth, self._pixel_mm = depth, pixel_mm
        shape = (depth.shape[1], depth.shape[2])
        self.grid = SplineGrid((shape[0] * pixel_mm[0], shape[1] * pixel_mm[1]), SPACING_MM)
        self.at_pixels = self.grid.at_pixels(shape)
        self._gather, self._overlaps = self.at_pixels.adjoint(), overlaps(self.at_pixels)
        self._stencils = {weights: Stiffness(self.grid, *weights).uniform for weights in (STIFF, SUPPLE, FINAL)}

    def warped(self, run: slice, control_mm: Floats) -> Floats:
        out = np.empty_like(self._depth[run])
        for source, field_mm, into in zip(self._depth[run], self.at_pixels(control_mm), out):
            warp_linear(source, field_mm, self.grid.extent_mm, into)
        return out

    def step(
        self, run: slice, control_mm: Floats, template: Floats, weights: tuple[float, float], prior_mm: Floats
    ) -> Floats:
        warped, stencil = self.warped(run, control_mm), self._stencils[weights]
        down, across = np.gradient((warped + template) / 2, *np.array(self._pixel_mm, np.float32), axis=(1, 2))
        difference, area_mm2 = warped - template, np.float32(np.prod(self._pixel_mm))
        force = area_mm2 * self._gather(np.stack([down * difference, across * difference], 1))
        data = area_mm2 * self._overlaps(np.stack([down * down, down * across, across * across], 1))
        no_downdate = np.empty((len(force), 0, force[0].size), np.float32)
        return solve(data, stencil, no_downdate, force + restoring_force(stencil, control_mm - prior_mm), STEP_LIMIT_MM)
