"""The left ventricle's through-plane motion, and the pose that keeps a slice on the same tissue."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from stillheart.models.core.arrays import Doubles
from stillheart.models.core.geometry import SlicePlane, angle_deg, shortest_rotation, unit
from stillheart.models.core.heartbeat import is_beat
from stillheart.models.tracking.retiming import Moments, same_moment

UNIT_TOLERANCE = 1e-3  # of a normal's length, which allows for rounding in a stored model
# The rest are empirical.
MAX_SHIFT_MM = 25.0  # for comparison, the base travels 12.8 +/- 3.8 mm in volunteers (Rogers et al.)
MAX_TILT_DEG = 15.0
MAX_OBLIQUITY_DEG = 25.0  # between a slice and the tags
MAX_BEYOND_TAGS_MM = 15.0
MAX_SD_MM = 2.0  # of a slice's height: a quarter of a typical thickness
BEAT_RATIO_RANGE = (0.45, 1.33)  # up to twice the tagging rate, with room for the beats' own variation
CINE_SHARE_RANGE = (0.6, 1.1)  # of the beat that a cine covers
MAX_SYSTOLE_SHARE = 0.6  # of a beat of the tagging scan
# A slice's SD adds these three, in squares, to the misfit of the planes and to what the timing leaves open.
FLOOR_SD_MM = 0.2
EXTRAPOLATION_SD = 0.05  # for each millimetre beyond the outermost tag
DEPTH_SD = 0.1  # of the shift, for each doubling of the rate: stress changes how far the heart contracts too


class UnsafePoseError(ValueError):
    """The model cannot place this slice, so the planned one must stand. The message gives the reason."""


class TrackedSlice(NamedTuple):
    """A slice that follows its tissue.

    Attributes
    ----------
    plane
        Where to acquire it, in patient coordinates.
    sd_mm
        The estimated standard deviation of its place along the long axis.
    """

    plane: SlicePlane
    sd_mm: float


@dataclass(frozen=True)
class MotionModel:
    """Planes of tissue at each cine phase, in patient coordinates.

    Attributes
    ----------
    trigger_ms
        (phase,): the time after the R wave, rising.
    position_mm, normal
        (plane, phase, 3): where each plane meets the long axis, and its unit normal.
    sd_mm
        (plane, phase): the RMS distance of the four walls from the plane.
    beat_ms
        The length of a beat during the tagging scan, if it is known.

    Raises
    ------
    ValueError
        If the shapes disagree, there are fewer than two planes or phases, a number is not finite, a normal is not
        a unit vector, or the phases or the planes are out of order.
    """

    trigger_ms: Doubles
    position_mm: Doubles
    normal: Doubles
    sd_mm: Doubles
    beat_ms: float | None = None

    def __post_init__(self) -> None:
        shape = (len(self.position_mm), len(self.trigger_ms))
        arrays = (self.position_mm, self.normal, self.sd_mm)
        if [array.shape for array in arrays] != [(*shape, 3), (*shape, 3), shape] or min(shape) < 2:
            raise ValueError("a motion model needs two or more planes, each with the same two or more phases")
        if not all(np.isfinite(array).all() for array in (*arrays, self.trigger_ms, self.beat_ms or 0)):
            raise ValueError("the motion model holds a number that is not finite")
        if not np.allclose(np.linalg.norm(self.normal, axis=-1), 1, atol=UNIT_TOLERANCE):
            raise ValueError("the motion model has a normal that is not a unit vector")
        if not ((np.diff(self.trigger_ms) > 0).all() and (np.diff(self._heights_mm(), axis=0) > 0).all()):
            raise ValueError("the fit is poor: the motion model's phases or planes are out of order")

    def apex_first(self) -> "MotionModel":
        """Put the planes in order from apex to base. The apex is the end that moves less.

        Returns
        -------
        MotionModel
            The same planes from apex to base, with their normals toward the base.
        """
        travel_mm = np.ptp(self._heights_mm(), axis=1)
        step = 1 if travel_mm[0] < travel_mm[-1] else -1
        toward_base = step * self._direction()
        normal = self.normal * np.sign(self.normal @ toward_base)[..., None]
        return dataclasses.replace(
            self, position_mm=self.position_mm[::step], normal=normal[::step], sd_mm=self.sd_mm[::step]
        )

    def slices(self, number: int, view: SlicePlane) -> list[SlicePlane]:
        """One plane of tissue at every phase, as slices that could be acquired.

        Parameters
        ----------
        number
            The plane's index along the first axis of `position_mm`.
        view
            A long-axis view. The slices take its size and thickness, and are read along the line where they cut it.

        Returns
        -------
        list of SlicePlane
            One for each of `trigger_ms`, centred on the long axis.

        Raises
        ------
        IndexError
            If there is no such plane.
        """
        first = self.normal[number, 0]
        read_dir = unit(np.cross(view.normal, first))
        start = dataclasses.replace(
            view, position_mm=self.position_mm[number, 0], read_dir=read_dir, phase_dir=np.cross(first, read_dir)
        )
        return [
            start.moved(start.position_mm, shortest_rotation(first, normal), position_mm - start.position_mm)
            for position_mm, normal in zip(self.position_mm[number], self.normal[number])
        ]

    def pose(
        self, planned: SlicePlane, trigger_ms: float, beat_ms: float | None = None, beat_sd_ms: float = 0.0
    ) -> TrackedSlice:
        """Where the tissue of a short-axis slice lies at a moment of the beat.

        The slice slides along the long axis and takes the shortest rotation to its new normal, so its in-plane
        axes do not spin. Its motion is interpolated linearly between planes, and by a monotone cubic in time.

        Parameters
        ----------
        planned
            The slice as it was planned, at end-diastole.
        trigger_ms
            The time after the R wave at which it is acquired.
        beat_ms
            The length of a beat now. Without it, that of the tagging scan is assumed.
        beat_sd_ms
            By how much the next beat may differ from that.

        Returns
        -------
        TrackedSlice
            The slice to acquire, and the standard deviation of its place in mm.

        Raises
        ------
        UnsafePoseError
            If the slice is over 25 degrees from the tags, over 15 mm beyond them, or does not contain the long axis;
            if the cines do not cover `trigger_ms`, or the heart rate has changed too much; or if the shift would
            exceed 25 mm, the tilt 15 degrees or the standard deviation 2 mm.
        """
        direction, heights_mm = self._direction(), self._heights_mm()
        if not (obliquity := angle_deg(planned.normal, self.normal[0, 0])) <= MAX_OBLIQUITY_DEG:
            raise UnsafePoseError(f"the slice is {obliquity:.0f} degrees from the tagged short axis")
        height_mm = (planned.position_mm - self.position_mm[0, 0]) @ planned.normal / (direction @ planned.normal)
        pivot_mm = self.position_mm[0, 0] + height_mm * direction
        beyond_mm = max(-height_mm, height_mm - heights_mm[-1, 0], 0)
        in_view = np.abs(planned.axes @ (pivot_mm - planned.position_mm)) < np.divide(planned.size_mm, 2)
        if not (beyond_mm <= MAX_BEYOND_TAGS_MM and in_view.all()):
            raise UnsafePoseError("the slice does not cut the tagged part of the ventricle")

        times_ms = self.trigger_ms
        # For each plane and phase, five numbers are interpolated together: the shift, the normal (3) and the SD.
        table = np.dstack([heights_mm - heights_mm[:, :1], self.normal, self.sd_mm])
        own = _along_the_axis(table, heights_mm[:, 0], height_mm)
        if self.beat_ms is not None and self.beat_ms > times_ms[-1]:
            times_ms, own = np.append(times_ms, self.beat_ms), np.vstack([own, own[0]])  # a beat ends as it began
        retimed_ms, bounds_ms = self._retimed_ms(trigger_ms, beat_ms, beat_sd_ms)
        if not 0 <= retimed_ms <= times_ms[-1] + np.diff(self.trigger_ms).mean():
            raise UnsafePoseError(f"the tagged cines do not cover a trigger delay of {trigger_ms:.0f} ms")
        at_time = scipy.interpolate.PchipInterpolator(times_ms, own)
        now = at_time(np.clip(retimed_ms, times_ms[0], times_ms[-1]))
        bound_shifts_mm = at_time(np.clip(bounds_ms, times_ms[0], times_ms[-1]))[..., 0]

        shift_mm, misfit_mm = now[0], now[4]
        timing_mm = np.linalg.norm(np.abs(bound_shifts_mm - shift_mm).max(axis=1))
        n_doublings = math.log2(self.beat_ms / beat_ms) if self.beat_ms and beat_ms else 0
        before, after = unit(own[0, 1:4]), unit(now[1:4])
        tilt_deg = angle_deg(before, after)
        if abs(shift_mm) > MAX_SHIFT_MM or tilt_deg > MAX_TILT_DEG:
            raise UnsafePoseError(
                f"a shift of {abs(shift_mm):.0f} mm with a tilt of {tilt_deg:.0f} degrees is beyond the bounds of "
                f"{MAX_SHIFT_MM:g} mm and {MAX_TILT_DEG:g} degrees"
            )
        sd_mm = math.hypot(
            FLOOR_SD_MM, misfit_mm, EXTRAPOLATION_SD * beyond_mm, timing_mm, DEPTH_SD * n_doublings * shift_mm
        )
        if sd_mm > MAX_SD_MM:
            raise UnsafePoseError(f"the fit is poor: the slice's place is uncertain by {sd_mm:.1f} mm")
        return TrackedSlice(planned.moved(pivot_mm, shortest_rotation(before, after), shift_mm * direction), sd_mm)

    def _retimed_ms(self, trigger_ms: float, beat_ms: float | None, beat_sd_ms: float) -> Moments:
        """The same moment of the tagging scan's beat."""
        unscaled = Moments(trigger_ms, np.full((1, 2), trigger_ms))
        if beat_ms is None:
            return unscaled
        if self.beat_ms is None:
            covered_ms = self.trigger_ms[-1] + np.diff(self.trigger_ms).mean() / 2
            if not CINE_SHARE_RANGE[0] <= covered_ms / beat_ms <= CINE_SHARE_RANGE[1]:
                raise UnsafePoseError(
                    f"the heart rate has changed: a beat takes {beat_ms:.0f} ms, and the cines took {covered_ms:.0f}"
                )
            return unscaled
        if not (BEAT_RATIO_RANGE[0] <= beat_ms / self.beat_ms <= BEAT_RATIO_RANGE[1] and is_beat(beat_ms)):
            raise UnsafePoseError(
                f"the heart rate has changed from {60_000 / self.beat_ms:.0f} to {60_000 / beat_ms:.0f} a minute"
            )
        heights_mm = self._heights_mm()
        shift_by_phase_mm = np.abs(heights_mm - heights_mm[:, :1]).sum(axis=0)
        systole_ms = min(self.trigger_ms[shift_by_phase_mm.argmax()], MAX_SYSTOLE_SHARE * self.beat_ms)
        return same_moment(trigger_ms, beat_ms, beat_sd_ms, tagged_beat_ms=self.beat_ms, tagged_systole_ms=systole_ms)

    def _direction(self) -> Doubles:
        span_mm = self.position_mm[-1, 0] - self.position_mm[0, 0]
        return np.asarray(span_mm / (np.linalg.norm(span_mm) or 1))

    def _heights_mm(self) -> Doubles:
        return np.asarray((self.position_mm - self.position_mm[0, 0]) @ self._direction())


def _along_the_axis(table: Doubles, heights_mm: Doubles, height_mm: float) -> Doubles:
    """A `table` (plane, ...) at one height, on the line through the planes on either side, or else the nearest two."""
    upper = min(max(int(np.searchsorted(heights_mm, height_mm)), 1), len(heights_mm) - 1)
    share = (height_mm - heights_mm[upper - 1]) / (heights_mm[upper] - heights_mm[upper - 1])
    return np.asarray((1 - share) * table[upper - 1] + share * table[upper])
