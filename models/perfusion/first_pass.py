"""One slice's first pass, made ready for analysis: its sound frames in time order, its heart and its input."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.anatomy.heart import NoWallError, find_heart, spread
from stillheart.models.anatomy.location import Location
from stillheart.models.anatomy.segmentation import Segmentation
from stillheart.models.core.arrays import (
    TINY,
    Doubles,
    Floats,
    Mask,
    checked_frames,
    checked_marks,
    checked_pixel_size,
    checked_times,
    magnitude,
)
from stillheart.models.core.compute import serial_blas
from stillheart.models.perfusion.arterial import ArterialInput, converted, without_decay
from stillheart.models.perfusion.concentration import TE_RANGE_MS, SaturationRecovery, UnknownScaleError, check_time
from stillheart.models.perfusion.frames import DARKEST, display_gains, order_frames
from stillheart.models.perfusion.noise import FLOOR_ERROR, above_floor, blurred, noise_floor
from stillheart.models.perfusion.outliers import find_outliers

NO_DECAY = "that there is no T2* decay"
# All are empirical.
CLIPPED_SPREAD = 0.3  # of the blood's brighter half at the peak, over that before contrast
BRIGHT_QUANTILES = (0.5, 0.9)  # between which that spread is measured
PROTON_DENSITY_SHADING_MM = 6.0  # these frames have the signal for a finer map of the coils than the baseline has
OUTLIER_PATCH_MM = 2.5  # a frame is judged on patches of this size, in which noise hides less
MAX_PROTON_DENSITY_SPREAD = 0.15  # of the blood's signal in them


class FirstPass:
    """The aligned frames of one short-axis slice, and the heart in them.

    Parameters
    ----------
    images
        (frame, row, column), real or complex, in any order and at any scale.
    time_s
        (frame,): when each was taken. Without times, or with times that are not those of heartbeats, the frames
        are counted instead, and flow is relative.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    sequence
        Needed for flow in mL/min/g.
    n_proton_density
        How many of the first frames show proton density. By default they are recognised.
    segmentation
        A user's own, on the pixels of `images`. By default the frames are segmented, and the result is held against
        the timing of the bolus.
    location
        That of their `Correction`, from which the segmentation then starts.
    left_out
        (frame,), boolean: frames that must not be used, such as the `left_out` of their `Correction`. They leave gaps.
    keep
        (frame,), boolean: frames that are never taken for `outliers`.
    second_echo, echo_times_ms
        A later echo of each of `images`, aligned and scaled as they are, and the times of the two echoes. The arterial
        input is then freed of the T2* decay that they show, and the sequence's `te_ms` is not used for it.

    Attributes
    ----------
    frames
        (frame, row, column): the magnitudes in time order, over the brightest pixel of `images` and over `gains`.
    order
        (frame,): the indices into `images` of `frames`. They lack proton-density, blank, repeated and bad ones.
    outliers
        (frame of `images`,), boolean: those that were left out here, because their heart does not fit the others.
    time_s, timed
        (frame,): the times of `frames`; and whether those are the given times, and not a count of frames.
    gains
        (frame,): what each of `frames` was divided by, if an export had scaled them one by one; otherwise ones.
    baseline, proton_density
        (row, column), at the scale of `frames`: the mean before contrast, and the mean of the proton-density frames,
        which is None without any.
    floor
        What the noise adds to the square of a mean of `frames` at the heart.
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
        If the images have another shape or are not finite; if `time_s` or `left_out` is not one value a frame; if the
        pixel size is not positive; if the segmentation or the second echo has other pixels; or if the second echo
        lacks two rising echo times.
    """

    @serial_blas()
    def __init__(
        self,
        images: ArrayLike,
        time_s: ArrayLike | None,
        pixel_mm: ArrayLike,
        sequence: SaturationRecovery | None = None,
        n_proton_density: int | None = None,
        *,
        segmentation: Segmentation | None = None,
        location: Location | None = None,
        left_out: ArrayLike | None = None,
        keep: ArrayLike | None = None,
        second_echo: ArrayLike | None = None,
        echo_times_ms: tuple[float, float] | None = None,
    ) -> None:
        frames = magnitude(checked_frames(images))
        if segmentation and segmentation.labels.shape != frames.shape[1:]:
            raise ValueError(f"the mask is shaped {segmentation.labels.shape}, and the frames {frames.shape[1:]}")
        unusable, kept = checked_marks(left_out, len(frames), "left_out"), checked_marks(keep, len(frames), "keep")
        later = _checked_echo(second_echo, echo_times_ms, frames)
        times_s = np.zeros(len(frames)) if time_s is None else checked_times(time_s, len(frames), "time_s")
        self.pixel_mm, self.sequence, self._location = checked_pixel_size(pixel_mm), sequence, location

        scale = float(max(frames.max(), -frames.min())) or 1.0
        unsaturated, self.order, times_s, self.timed = order_frames(frames, scale, times_s, ~unusable, n_proton_density)
        self._find_heart(frames, scale, times_s, segmentation)
        self.outliers: Mask = np.zeros(len(frames), bool)
        self.outliers[self.order] = self._find_outliers() & ~kept[self.order]
        if self.outliers.any():
            self.order = self.order[~self.outliers[self.order]]
            self._find_heart(frames, scale, times_s, segmentation)

        pure, n_baseline = self.heart.input, self.heart.n_baseline
        self.baseline: Floats = self.frames[:n_baseline].mean(axis=0)
        self.floor = noise_floor(self.frames, pure, n_baseline)

        def blood_in(echo: Floats) -> Doubles:
            return above_floor(echo[:, pure].mean(axis=1, dtype=float) / scale, self.floor)

        blood = blood_in(frames)
        unsaturated = unsaturated[blood[unsaturated] ** 2 > self.floor]  # a frame of noise looks different too
        self.proton_density: Floats | None = self._relaxed(frames[unsaturated]) / scale if len(unsaturated) else None
        if later is not None and echo_times_ms is not None:
            blood = without_decay(blood, blood_in(later), echo_times_ms)
        self._blood, self._blood_densities = blood[self.order] / self.gains, blood[unsaturated]
        self._two_echoes = later is not None

    def _find_heart(self, frames: Floats, scale: float, times_s: Doubles, given: Segmentation | None) -> None:
        if len(self.order) < 2:
            raise NoBolusError(f"{len(self.order)} frames with an image are too few for a first pass")
        self.frames: Floats = frames[self.order]
        self.frames /= scale
        self.gains = display_gains(self.frames)
        self.frames /= self.gains[:, None, None]
        self.time_s: Doubles = times_s[self.order]
        self.heart, self.segmentation = find_heart(self.frames, self.time_s, self.pixel_mm, given, self._location)

    def _relaxed(self, frames: Floats) -> Floats:
        """The mean of proton-density frames, at the first one's level in the wall. Each readout dims the next."""
        mean, midwall = frames.mean(axis=0), self.heart.midwall
        if not mean[midwall].sum() > 0:
            return np.asarray(mean)
        return np.asarray(mean * (frames[0, midwall].sum() / mean[midwall].sum()))

    def _find_outliers(self) -> Mask:
        """They are sought in the mid-wall or, without a wall, in the cavity and at its border."""
        heart = self.heart
        region = heart.midwall if heart.midwall.any() else ndimage.binary_dilation(heart.left)
        return find_outliers(
            blurred(self.frames[:, region], region, self.pixel_mm, OUTLIER_PATCH_MM), self.pools, self.time_s
        )

    @property
    def pools(self) -> Doubles:
        """The mean signals (frame, pool) of the left ventricle's pure blood and of any right ventricle."""
        return np.transpose([self.curve(pool) for pool in (self.heart.input, self.heart.right) if pool.any()])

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
            In mmol/L. It is in units of signal, and says why, if the sequence, the times or the scale are not known,
            the frames were scaled one by one, or the blood's signal is clipped, saturated or too noisy.
        """
        try:
            return self._converted_input()
        except UnknownScaleError as error:
            return self.relative_input(str(error))

    def relative_input(self, why: str) -> ArterialInput:
        """The arterial input as the rise of the signal, which gives relative flow.

        Parameters
        ----------
        why
            Why it is not a concentration.

        Returns
        -------
        ArterialInput
            With that `why_relative`.
        """
        return ArterialInput(self._blood - self._blood[: self.heart.n_baseline].mean(), self.time_s, why)

    def known_sequence(self) -> SaturationRecovery:
        """The sequence, if these frames can be converted by it.

        Returns
        -------
        SaturationRecovery
            The one that was given.

        Raises
        ------
        ValueError
            If there is none, the frames have no times, or they were scaled one by one.
        """
        if self.sequence is None:
            raise UnknownScaleError("the sequence parameters are not known")
        if not self.timed:
            raise UnknownScaleError("the frames have no time stamps")
        if (self.gains != 1).any():
            raise UnknownScaleError("each frame was scaled on its own for display")
        return self.sequence

    @property
    def scaled_by_proton_density(self) -> bool:
        """Whether its proton-density frames set the scale, and not the faint frames before the bolus."""
        return bool(self.proton_density is not None and self.sequence and self.sequence.pd_flip_deg)

    def _converted_input(self) -> ArterialInput:
        sequence, n_baseline, densities = self.known_sequence(), self.heart.n_baseline, self._blood_densities
        if self._is_clipped():
            raise UnknownScaleError("the arterial input is clipped")
        density = float(densities.mean()) if len(densities) else None
        if density and sequence.pd_flip_deg and np.ptp(densities) > MAX_PROTON_DENSITY_SPREAD * density:
            raise UnknownScaleError("the proton-density frames disagree")

        before = self._blood[:n_baseline]
        of_floor = FLOOR_ERROR * self.floor / (2 * before.mean() + TINY)
        baseline_sd = float(np.hypot(before.std(ddof=1) / np.sqrt(n_baseline), of_floor))
        if self._two_echoes:
            sequence = replace(sequence, te_ms=None)
        found = converted(self._blood, self.time_s, n_baseline, sequence, density, baseline_sd)
        taken = {
            "that the saturation is complete": not (density and sequence.pd_flip_deg),
            "that the readout does not disturb the recovery": sequence.n_pulses == 1,
            NO_DECAY: not (self._two_echoes or sequence.balanced or sequence.te_ms),
            "that the T2* decay is the usual one": bool(sequence.te_ms) and not sequence.balanced,
        }
        return replace(found, caveat=", and ".join(what for what, holds in taken.items() if holds))

    def _is_clipped(self) -> bool:
        """Whether the blood's brighter half has lost its noise at the peak."""
        median, high = np.quantile(self.frames[:, self.heart.input], BRIGHT_QUANTILES, axis=1)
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
            level = spread(self.baseline, self.heart.midwall, self.pixel_mm)
        else:
            level = spread(self.proton_density, self.heart.midwall, self.pixel_mm, PROTON_DENSITY_SHADING_MM)
        return np.maximum(above_floor(level, self.floor), DARKEST).astype(np.float32)


def _checked_echo(images: ArrayLike | None, times_ms: tuple[float, float] | None, first: Floats) -> Floats | None:
    if images is None and times_ms is None:
        return None
    if images is None or times_ms is None or np.shape(times_ms) != (2,) or not times_ms[0] < times_ms[1]:
        raise ValueError("second_echo needs echo_times_ms, two times of which the second is the later")
    for time_ms in times_ms:
        check_time("echo_times_ms", time_ms, TE_RANGE_MS)
    second = magnitude(checked_frames(images))
    if second.shape != first.shape:
        raise ValueError(f"the second echo is shaped {second.shape}, and the first {first.shape}")
    return second
