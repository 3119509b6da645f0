"""Causal registration: one frame in, one corrected frame out."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from stillheart.models.anatomy.location import locate_heart
from stillheart.models.core.arrays import Floats, Shape, checked_pixel_size, checked_pixels
from stillheart.models.core.compute import serial_blas
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.registration.following import HeartFollower, ImageFollower
from stillheart.models.registration.heart_search import Disc
from stillheart.models.registration.pyramid import Pyramid, normalised, pyramid_for

# All are empirical.
MEMORY_S = 60.0  # in which an earlier frame's weight falls to 1 / e
FRAME_INTERVAL_RANGE_S = (0.3, 5.0)  # outside it, the times are absent or the scan was paused
UNTIMED_INTERVAL_S = 1.0  # about one heartbeat
FRAMES_TO_LOCATE = 3  # the last corrected ones
# A look for the heart costs several frames' time. It is taken at every second frame, and later at every sixteenth.
EAGER_FRAMES, EAGER_INTERVAL, LATER_INTERVAL = 32, 2, 16


@dataclass(frozen=True)
class OnlineFrame:
    """One corrected frame: image(x) = original(x + displacement(x)).

    Attributes
    ----------
    image
        (row, column), float32 or complex64, at the scale of the input.
    displacement_mm
        (2, row, column), row component first: how far away each corrected pixel was read.
    control_mm
        (2, control row, control column): the same field, a little smoother at the heart, as B-spline coefficients.
    worse
        Whether the frame agrees less with the earlier ones than it did as acquired. If so, nothing was learned
        from it, but `image` is deformed all the same.
    """

    image: NDArray[Any]
    displacement_mm: Floats
    control_mm: Floats
    worse: bool

    @property
    def start_mm(self) -> Floats | None:
        """Where refinement should start for this frame: its `control_mm`, or None if that made it worse."""
        return None if self.worse else self.control_mm


class OnlineRegistration:
    """Registers each frame of one slice to the pose of the first, using only the frames before it.

    The guides are the leading components of the frames corrected so far. After the coarse levels, PLSR predicts
    the deformation from the navigator; the finest level is then penalised only for departing from it. As soon as the
    heart is seen for sure, the finest level follows it alone, from a search for its own shift. Guides that have
    failed twice in a row are dropped. The state is bounded, however many frames come.

    Parameters
    ----------
    pixel_mm
        The (row, column) pixel size, or one number for both.
    plsr
        Predict each deformation from the navigator. If false, the mean deformation so far stands in for it.

    Raises
    ------
    ValueError
        If the pixel size is not one or two positive, finite numbers.
    """

    def __init__(self, pixel_mm: ArrayLike, *, plsr: bool = True) -> None:
        self.pixel_mm = checked_pixel_size(pixel_mm)
        self._plsr = plsr
        self._shape: Shape | None = None
        self._time_s: float | None = None
        self._image: ImageFollower | None = None
        self._heart: HeartFollower | None = None
        self._corrected: deque[Floats] = deque(maxlen=FRAMES_TO_LOCATE)  # until the heart is found
        self._n_frames = self._n_lost = 0

    @serial_blas()
    def push(self, image: ArrayLike, time_s: float | None = None, *, moved_mm: ArrayLike = (0, 0)) -> OnlineFrame:
        """Correct the next frame. The first frame, and any blank one, is left where it is.

        Parameters
        ----------
        image
            (row, column), real or complex, at any scale.
        time_s
            When it was taken, from any origin. It sets how fast earlier frames are forgotten. Without it, frames
            are taken to be one second apart.
        moved_mm
            How far the scanner has moved the field of view since the first frame, as (row, column). That is known, so
            it is neither searched for nor learned as breathing. It is part of the displacement.

        Returns
        -------
        OnlineFrame
            The frame in the pose of the first, and its displacement in mm.

        Raises
        ------
        ValueError
            If the image is not two-dimensional, differs in shape from the earlier ones or has a side under 8 pixels;
            if the field of view is outside 8 to 2000 mm; or if a pixel, the time or the move is not finite.
            Such a frame changes nothing, and the next may follow.
        """
        frame = checked_pixels(image, ("row", "column"))
        shape = (frame.shape[0], frame.shape[1])
        if self._shape not in (None, shape):
            raise ValueError(f"this frame is {shape}, but the earlier ones were {self._shape}")
        if time_s is not None and not math.isfinite(time_s):
            raise ValueError(f"time_s must be finite, not {time_s}")
        known_mm = np.asarray(moved_mm, float)
        if known_mm.shape != (2,) or not np.isfinite(known_mm).all():
            raise ValueError(f"moved_mm must be two finite numbers, not {known_mm}")
        pyramid = pyramid_for(shape, self.pixel_mm)
        self._shape = shape

        seen = normalised(frame[None])
        control_mm, worse = np.zeros((2, *pyramid.grid.shape), np.float32), False
        displacement_mm = np.zeros((2, *shape), np.float32)
        if seen.any():
            if known_mm.any():  # only the copy that is compared is resampled
                seen = ndimage.shift(seen, (0, *known_mm / self.pixel_mm), order=1, mode="nearest")
            control_mm, displacement_mm, worse = self._follow(pyramid, seen, self._forgetting_factor(time_s))
            if not (self._heart or worse):
                self._look_for_heart(pyramid, np.abs(warp_cubic(seen[0] + 1, displacement_mm, self.pixel_mm)))
        self._time_s, shift_mm = time_s, known_mm.astype(np.float32)[:, None, None]
        displacement_mm -= shift_mm
        return OnlineFrame(
            warp_cubic(frame, displacement_mm, self.pixel_mm), displacement_mm, control_mm - shift_mm, worse
        )

    def _follow(self, pyramid: Pyramid, seen: Floats, forgetting: float) -> tuple[Floats, Floats, bool]:
        """The deformation and the displacement of a normalised frame, and whether they made it worse."""
        if self._image is None:
            self._image = ImageFollower(pyramid, seen, self._plsr)
            control_mm = np.zeros((2, *pyramid.grid.shape), np.float32)
            return control_mm, pyramid.at_pixels(control_mm), False
        reading, worse = self._image.follow(seen, forgetting)
        self._n_lost = self._n_lost + 1 if worse else 0
        if self._heart is None:
            if self._n_lost > 1:
                self._image, self._n_lost = ImageFollower(pyramid, seen, self._plsr), 0
            return reading.control_mm[0], pyramid.at_pixels(reading.control_mm[0]), worse
        if worse:
            reading = reading._replace(control_mm=np.zeros_like(reading.control_mm))
        window, heart = self._heart.window, self._heart.follow(seen, reading, forgetting)
        move_mm = heart.shift_mm - window.shift_mm(window.from_whole(reading.control_mm))[0]
        control_mm = window.carried(reading.control_mm[0], move_mm)
        own_mm = heart.control_mm[0]
        return window.merged(own_mm, control_mm), window.blended(own_mm, control_mm), heart.worse

    def _look_for_heart(self, pyramid: Pyramid, corrected: Floats) -> None:
        assert self._image is not None
        self._corrected.append(corrected)
        self._n_frames += 1
        if self._n_frames % (EAGER_INTERVAL if self._n_frames < EAGER_FRAMES else LATER_INTERVAL) == 0:
            frames = np.array(self._corrected)
            if (location := locate_heart(frames, self.pixel_mm, n_candidates=1)) and location.is_sure:
                self._heart = self._image.hand_over(Disc(location.centre_mm, location.radius_mm))
                self._corrected.clear()

    def _forgetting_factor(self, time_s: float | None) -> float:
        interval_s = UNTIMED_INTERVAL_S if time_s is None or self._time_s is None else time_s - self._time_s
        return math.exp(-float(np.clip(interval_s, *FRAME_INTERVAL_RANGE_S)) / MEMORY_S)
