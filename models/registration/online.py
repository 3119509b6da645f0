"""Causal registration: one frame in, one corrected frame out."""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Floats, Shape, checked_pixel_size, checked_pixels
from stillheart.models.core.compute import kernel, serial_blas
from stillheart.models.core.rpca import leading_directions
from stillheart.models.deformation.stiffness import restoring_force
from stillheart.models.registration.navigator import BreathingModel
from stillheart.models.registration.optimiser import MAX_BOLDNESS
from stillheart.models.registration.pyramid import (
    JUDGED_LEVEL,
    SEARCHED_LEVEL,
    WORSE_BY,
    Level,
    Pyramid,
    normalised,
    pyramid_for,
)
from stillheart.models.registration.similarity import Evidence

# All are empirical.
STEPS = (5, 4, 3)  # of Gauss-Newton at each level, coarsest first
RANK, N_GUIDES = 6, 4  # the principal components that are kept, and those of them that a frame is compared with
MEMORY_S = 60.0  # in which an earlier frame's weight falls to 1 / e
FRAME_INTERVAL_RANGE_S = (0.3, 5.0)  # outside it, the times are absent or the scan was paused
UNTIMED_INTERVAL_S = 1.0  # about one heartbeat
ENERGY_MEMORY = 0.9  # the share of the earlier deformation energy that each new frame keeps
TYPICAL_ENERGY = 0.28  # see `Stiffness.adapted`
PREDICTION_SHARE = 0.25  # of the start of the finest level; the rest is what the coarser levels found
# A misfit is the logarithm of a residual variance, and a rise is how far it lies above that of the recent frames.
N_RECENT = 5  # so a change that lasts, such as the bolus or a new pose, is usual from its fourth frame on
FAR_RISE, FAR_GAIN = 0.3, 0.05  # from this rise a wide search is tried, and kept if it lowers the misfit by this
ODD_RISE, ODD_LOCAL_RISE = 0.35, 1.5  # of the whole frame, or of its worst region: PLSR does not learn from it
REGION_CELLS = 7  # about the size of a left ventricle, at the finest level
SPOILT_RISE = 1.2  # nothing at all is learned from such a frame, unless the one before it was spoilt too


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
        (2, control row, control column): the same field, as B-spline coefficients.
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


@kernel
def _combine(weights: Floats, components: Floats, frame: Floats) -> Floats:
    """The product of `weights` with the components and, as a last row, the frame."""
    out = np.empty((len(weights), len(frame)), np.float32)
    for i in range(len(out)):
        line, weight = out[i], weights[i, -1]
        for j in range(len(line)):
            line[j] = weight * frame[j]
        for k in range(len(components)):
            component, weight = components[k], weights[i, k]
            for j in range(len(line)):
                line[j] += weight * component[j]
    return out


class _Appearance:
    """The leading principal components of the frames corrected so far, at every level. Old frames fade."""

    def __init__(self, warped: list[Floats]) -> None:
        self._components = [frame.reshape(1, -1) for frame in warped]
        self._eigenvalues = np.array([np.sum(warped[-1] ** 2)], float)
        self._weight = 1.0

    def guides(self, level: int) -> Floats:
        """The guides (1, K, pixel) for the next frame."""
        guides = self._components[level][:N_GUIDES] / np.float32(math.sqrt(self._weight))
        if len(guides) < N_GUIDES:
            # A second function of the same image lets a window of three tissues change contrast freely.
            first = guides[:1] * np.sign(np.sum(guides[0] ** 2 * guides[0]))
            guides = np.concatenate([guides, np.sqrt(np.abs(first + 1))])
        return guides[None]

    def add(self, warped: list[Floats], forgetting: float) -> None:
        """Take in a corrected frame at every level, after the earlier ones' weight is multiplied by `forgetting`."""
        frames = [frame.ravel() for frame in warped]
        # The components are orthogonal, so only the new frame's row and column lie off the diagonal.
        gram = np.diag(np.append(forgetting * self._eigenvalues, frames[-1] @ frames[-1]))
        gram[-1, :-1] = gram[:-1, -1] = math.sqrt(forgetting) * (self._components[-1] @ frames[-1])
        directions = leading_directions(gram, RANK)
        self._eigenvalues = np.diag(directions @ gram @ directions.T)
        directions[:, :-1] *= math.sqrt(forgetting)
        self._components = [_combine(directions, old, new) for old, new in zip(self._components, frames)]
        self._weight = forgetting * self._weight + 1


class _Recent:
    """The last few values of a misfit."""

    def __init__(self) -> None:
        self._values: deque[float] = deque(maxlen=N_RECENT)

    def rise(self, value: float, at_first: float = 0.0) -> float:
        """How far a new value lies above their median. It then joins them."""
        rise = value - statistics.median(self._values) if self._values else at_first
        self._values.append(value)
        return rise


class OnlineRegistration:
    """Registers each frame of one slice to the pose of the first, using only the frames before it.

    The guides are the leading components of the frames corrected so far. After the coarse levels, PLSR predicts
    the deformation from the navigator; the finest level is then penalised only for departing from it.
    A frame that fits much worse than the recent ones is searched for further away. If it still does, PLSR does not
    learn from it. The state is bounded, however many frames come.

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
        self._breathing = BreathingModel() if plsr else None
        self._shape: Shape | None = None
        self._appearance: _Appearance | None = None
        self._time_s: float | None = None
        self._mean_mm: Floats = np.zeros(0, np.float32)
        self._energy, self._energy_weight, self._n_frames = np.zeros(1, np.float32), 0.0, 0
        self._middle_misfits, self._fine_misfits, self._local_misfits = _Recent(), _Recent(), _Recent()
        self._last_spoilt = False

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

        contrast = normalised(frame[None])
        control_mm, worse = np.zeros((1, 2, *pyramid.grid.shape), np.float32), False
        if contrast.any():
            if known_mm.any():  # only the copy that is compared is resampled
                contrast = ndimage.shift(contrast, (0, *known_mm / self.pixel_mm), order=1, mode="nearest")
            sources = [level.sources(contrast) for level in pyramid.levels]
            if self._appearance is None:
                self._appearance = _Appearance([level.warp(s, control_mm) for level, s in zip(pyramid.levels, sources)])
                self._mean_mm, self._n_frames = control_mm.copy(), 1
            else:
                control_mm, worse = self._follow(pyramid, self._appearance, sources, self._forgetting_factor(time_s))
        self._time_s, control_mm = time_s, control_mm - known_mm.astype(np.float32)[:, None, None]
        return OnlineFrame(*pyramid.apply(frame, control_mm[0]), control_mm[0].copy(), worse)

    def _follow(
        self, pyramid: Pyramid, appearance: _Appearance, sources: list[Floats], forgetting: float
    ) -> tuple[Floats, bool]:
        """Register a frame and, unless that made it worse or it does not belong, learn from it."""
        coarse, middle, fine = pyramid.levels
        guides = [appearance.guides(n) for n in range(len(sources))]
        prior_mm = self._mean_mm
        control_mm, _ = _descend(coarse, sources[0], guides[0], prior_mm, prior_mm, coarse.stiffness.uniform, STEPS[0])
        control_mm, found = _descend(
            middle, sources[1], guides[1], control_mm, prior_mm, middle.stiffness.uniform, STEPS[1]
        )
        if self._middle_misfits.rise(_misfit(found), at_first=math.inf) > FAR_RISE:
            far_mm, far_found = _searched(pyramid, sources[SEARCHED_LEVEL], guides[SEARCHED_LEVEL], prior_mm)
            if _misfit(far_found) < _misfit(found) - FAR_GAIN:
                control_mm, found = far_mm, far_found

        energy = (self._energy + fine.stiffness.energy(control_mm - prior_mm)) / np.float32(self._energy_weight + 1)
        reading_mm = middle.at_cells(control_mm).reshape(2, -1)
        if self._breathing and (predicted := self._breathing.predict(reading_mm)) is not None:
            prior_mm = predicted[None]
            control_mm = control_mm + np.float32(PREDICTION_SHARE) * (prior_mm - control_mm)
        stencil = fine.stiffness.adapted(energy, TYPICAL_ENERGY)
        control_mm, fine_found = _descend(fine, sources[2], guides[2], control_mm, prior_mm, stencil, STEPS[2])
        control_mm = pyramid.grid.unfolded(control_mm[0])[None]

        warped = [level.warp(source, control_mm) for level, source in zip(pyramid.levels, sources)]
        judged, judged_guides = pyramid.levels[JUDGED_LEVEL], guides[JUDGED_LEVEL]
        before = judged.misfit(judged.warp(sources[JUDGED_LEVEL], np.zeros_like(control_mm)), judged_guides)
        if not judged.misfit(warped[JUDGED_LEVEL], judged_guides) <= before + WORSE_BY:
            return control_mm, True

        rise = self._fine_misfits.rise(_misfit(fine_found))
        local_rise = self._local_misfits.rise(
            math.log(ndimage.uniform_filter(fine_found.residual[0], REGION_CELLS).max())
        )
        self._last_spoilt = rise > SPOILT_RISE and not self._last_spoilt
        if self._last_spoilt:
            return control_mm, False

        appearance.add(warped, forgetting)
        if self._breathing and rise < ODD_RISE and local_rise < ODD_LOCAL_RISE:
            row_row, _, column_column = found.curvature[0]
            self._breathing.learn(reading_mm, (row_row + column_column).ravel(), control_mm[0])
        self._energy = np.float32(ENERGY_MEMORY) * self._energy + fine.stiffness.energy(control_mm - prior_mm)
        self._energy_weight = ENERGY_MEMORY * self._energy_weight + 1
        self._n_frames += 1
        share = np.float32(max(1 / self._n_frames, 1 - forgetting))  # a plain mean at first, and later a moving one
        self._mean_mm = self._mean_mm + (control_mm - self._mean_mm) * share
        return control_mm, False

    def _forgetting_factor(self, time_s: float | None) -> float:
        interval_s = UNTIMED_INTERVAL_S if time_s is None or self._time_s is None else time_s - self._time_s
        return math.exp(-float(np.clip(interval_s, *FRAME_INTERVAL_RANGE_S)) / MEMORY_S)


def _misfit(found: Evidence) -> float:
    return float(np.log(found.residual).mean())


def _searched(pyramid: Pyramid, source: Floats, guides: Floats, prior_mm: Floats) -> tuple[Floats, Evidence]:
    """`_descend` at `SEARCHED_LEVEL`, from where a wide search lays the frame on its first guide."""
    level, search = pyramid.levels[SEARCHED_LEVEL], pyramid.search
    acquired, template = search.edges(
        np.array([level.warp(source, 0 * prior_mm)[0], guides[0, 0].reshape(level.shape)])
    )
    start_mm, stencil = search.find(acquired, template)[None], level.stiffness.uniform / np.float32(MAX_BOLDNESS)
    return _descend(level, source, guides, start_mm, prior_mm, stencil, STEPS[SEARCHED_LEVEL])


def _descend(
    level: Level,
    source: Floats,
    guides: Floats,
    control_mm: Floats,
    prior_mm: Floats,
    stencil: Floats,
    n_steps: int,
) -> tuple[Floats, Evidence]:
    """Take Gauss-Newton steps, penalised for departing from `prior_mm`. The evidence is that before the last step."""
    for _ in range(n_steps):
        found = level.compare(level.warp(source, control_mm), guides)
        restoring = restoring_force(stencil, level.coarsen(control_mm - prior_mm))
        control_mm = control_mm + level.step(found, stencil, restoring)
    return control_mm, found
