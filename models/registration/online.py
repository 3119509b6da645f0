"""Causal registration: one frame in, one corrected frame out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import Floats, Shape, checked_pixel_size, checked_pixels
from stillheart.models.core.compute import kernel, serial_blas
from stillheart.models.core.rpca import leading_directions
from stillheart.models.deformation.stiffness import restoring_force
from stillheart.models.registration.navigator import BreathingModel
from stillheart.models.registration.pyramid import WORSE_BY, Level, Pyramid, normalised, pyramid_for
from stillheart.models.registration.similarity import Evidence

STEPS = (5, 4, 3)  # at each level
RANK, N_GUIDES = 6, 4
MEMORY_S = 60.0
FRAME_INTERVAL_RANGE_S = (0.3, 5.0)  # outside it, the times are absent or the scan was paused
ENERGY_MEMORY = 0.9  # for each frame
TYPICAL_ENERGY = 0.28
PREDICTION_SHARE = 0.25  # of the start of the finest level; the rest is what the coarser levels found


@dataclass(frozen=True)
class OnlineFrame:
    """One corrected frame: image(x) = original(x + displacement(x)).

    `displacement_mm` is (2, row, column), and `control_mm` is the same field as B-spline coefficients. If `worse`
    is true, the frame agrees less with the earlier ones than it did as acquired, and nothing was learned from it.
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
        self._powers = np.array([np.sum(warped[-1] ** 2)], float)
        self._weight = 1.0

    def guides(self, level: int) -> Floats:
        """The guides (1, K, pixel) for the next frame."""
        guides = self._components[level][:N_GUIDES] / np.float32(math.sqrt(self._weight))
        if len(guides) < N_GUIDES:
            # A second function of the same image lets a window of three tissues change contrast freely.
            first = guides[:1] * np.sign(np.sum(guides[0] ** 2 * guides[0]))
            guides = np.concatenate([guides, np.sqrt(np.abs(first + 1))])
        return guides[None]

    def add(self, warped: list[Floats], fading: float) -> None:
        """Take in a corrected frame."""
        frames = [frame.ravel() for frame in warped]
        gram = np.diag(np.append(fading * self._powers, frames[-1] @ frames[-1]))  # the components are orthogonal
        gram[-1, :-1] = gram[:-1, -1] = math.sqrt(fading) * (self._components[-1] @ frames[-1])
        directions = leading_directions(gram, RANK)
        self._powers = np.diag(directions @ gram @ directions.T)
        directions[:, :-1] *= math.sqrt(fading)
        self._components = [_combine(directions, old, new) for old, new in zip(self._components, frames)]
        self._weight = fading * self._weight + 1


class OnlineRegistration:
    """Registers each frame of one slice to the pose of the first, using only the frames before it.

    The guides are the leading components of the frames corrected so far. After the coarse levels, PLSR predicts
    the deformation from the navigator; the finest level is then penalised only for departing from it.
    The state is bounded, however many frames come.

    Parameters
    ----------
    pixel_mm
        The (row, column) pixel size.
    plsr
        If false, predict nothing.
    """

    def __init__(self, pixel_mm: ArrayLike, *, plsr: bool = True) -> None:
        self.pixel_mm = checked_pixel_size(pixel_mm)
        self._breathing = BreathingModel() if plsr else None
        self._shape: Shape | None = None
        self._appearance: _Appearance | None = None
        self._time_s: float | None = None
        self._mean_mm: Floats = np.zeros(0, np.float32)
        self._energy, self._energy_weight, self._n_frames = np.zeros(1, np.float32), 0.0, 0

    @serial_blas()
    def push(self, image: ArrayLike, time_s: float | None = None) -> OnlineFrame:
        """Correct one real or complex frame (row, column). `time_s` sets how fast earlier frames are forgotten."""
        frame = checked_pixels(image, ("row", "column"))
        shape = (frame.shape[0], frame.shape[1])
        if self._shape not in (None, shape):
            raise ValueError(f"this frame is {shape}, but the earlier ones were {self._shape}")
        if time_s is not None and not math.isfinite(time_s):
            raise ValueError(f"time_s must be finite, not {time_s}")
        pyramid = pyramid_for(shape, self.pixel_mm)
        self._shape = shape

        contrast = normalised(frame[None])
        control_mm, worse = np.zeros((1, 2, *pyramid.grid.shape), np.float32), False
        if contrast.any():
            sources = [level.sources(contrast) for level in pyramid.levels]
            if self._appearance is None:
                self._appearance = _Appearance([level.warp(s, control_mm) for level, s in zip(pyramid.levels, sources)])
                self._mean_mm, self._n_frames = control_mm.copy(), 1
            else:
                control_mm, worse = self._follow(pyramid, self._appearance, sources, self._fading(time_s))
        self._time_s = time_s
        return OnlineFrame(*pyramid.apply(frame, control_mm[0]), control_mm[0].copy(), worse)

    def _follow(
        self, pyramid: Pyramid, appearance: _Appearance, sources: list[Floats], fading: float
    ) -> tuple[Floats, bool]:
        """Register a frame and, unless that made it worse, learn from it."""
        coarse, middle, fine = pyramid.levels
        guides = [appearance.guides(n) for n in range(len(sources))]
        control_mm = prior_mm = self._mean_mm
        control_mm, _ = _descend(
            coarse, sources[0], guides[0], control_mm, prior_mm, coarse.stiffness.uniform, STEPS[0]
        )
        control_mm, found = _descend(
            middle, sources[1], guides[1], control_mm, prior_mm, middle.stiffness.uniform, STEPS[1]
        )

        energy = (self._energy + fine.stiffness.energy(control_mm - prior_mm)) / np.float32(self._energy_weight + 1)
        reading_mm = middle.at_cells(control_mm).reshape(2, -1)
        if self._breathing and (predicted := self._breathing.predict(reading_mm)) is not None:
            prior_mm = predicted[None]
            control_mm = control_mm + np.float32(PREDICTION_SHARE) * (prior_mm - control_mm)
        stencil = fine.stiffness.adapted(energy, TYPICAL_ENERGY)
        control_mm, _ = _descend(fine, sources[2], guides[2], control_mm, prior_mm, stencil, STEPS[2])
        control_mm = pyramid.grid.unfolded(control_mm[0])[None]

        warped = [level.warp(source, control_mm) for level, source in zip(pyramid.levels, sources)]
        before = middle.misfit(middle.warp(sources[1], np.zeros_like(control_mm)), guides[1])
        if not middle.misfit(warped[1], guides[1]) <= before + WORSE_BY:
            return control_mm, True

        appearance.add(warped, fading)
        if self._breathing:
            self._breathing.learn(reading_mm, (found.curvature[0, 0] + found.curvature[0, 2]).ravel(), control_mm[0])
        self._energy = np.float32(ENERGY_MEMORY) * self._energy + fine.stiffness.energy(control_mm - prior_mm)
        self._energy_weight = ENERGY_MEMORY * self._energy_weight + 1
        self._n_frames += 1
        self._mean_mm = self._mean_mm + (control_mm - self._mean_mm) * np.float32(max(1 / self._n_frames, 1 - fading))
        return control_mm, False

    def _fading(self, time_s: float | None) -> float:
        interval_s = 1.0 if time_s is None or self._time_s is None else time_s - self._time_s
        return math.exp(-float(np.clip(interval_s, *FRAME_INTERVAL_RANGE_S)) / MEMORY_S)


def _descend(
    level: Level,
    source: Floats,
    guides: Floats,
    control_mm: Floats,
    prior_mm: Floats,
    stencil: Floats,
    n_steps: int,
) -> tuple[Floats, Evidence]:
    for _ in range(n_steps):
        found = level.compare(level.warp(source, control_mm), guides)
        control_mm = control_mm + level.step(
            found, stencil, restoring_force(stencil, level.coarsen(control_mm - prior_mm))
        )
    return control_mm, found
