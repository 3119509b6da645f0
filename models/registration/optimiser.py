"""The default backbone of the groupwise rounds: one Gauss-Newton step for every frame.

This departs from the rPCA paper (arXiv 2311.01916), which registers the low-rank frames themselves: here they
are the guides, and the frames keep their own edges. `progressive` runs the paper's scheme on this backbone.
"""

from collections.abc import Callable

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.rpca import principal_directions
from stillheart.models.deformation.stiffness import low_rank_downdate, restoring_force
from stillheart.models.registration.groupwise import Round, by_frames
from stillheart.models.registration.guides import N_GUIDES, Guides, LeaveOneOut

# All are empirical.
PREDICTED_ROUNDS = 2  # the last ones, in which a signal model gives the first guide
N_MODES = 3  # breathing in, breathing out, and the depth of contraction
TYPICAL_ENERGY = 0.2  # see `Stiffness.adapted`
# Frames of like contrast follow each other. Whole steps would make a pair swap places for ever, and without
# momentum such a group drifts toward the rest only slowly.
RELAXATION, MOMENTUM = 0.8, 0.4
# The penalty grows with the square of a deformation, and would pull back a frame that truly lies far away. So beyond
# this distance, the coarser levels divide it by the square of the distance, up to a limit.
FAR_MM, MAX_BOLDNESS = 8.0, 4.0
MOVING_QUANTILE = 0.9  # of the control points' distances; most of an image is still


class Optimiser:
    """A `Backbone` for one series at a time.

    Parameters
    ----------
    rounds
        Their number at each level, coarsest first.
    focus
        Gives the weight of the image in each cell, from the number of (rows, columns) of cells.
    predict
        Gives, from the warped frames (frame, pixel), what a fit of the other frames predicts for each, or None.
    """

    def __init__(
        self,
        rounds: tuple[int, ...],
        *,
        focus: Callable[[tuple[int, int]], Floats] | None = None,
        predict: Callable[[Floats], Floats | None] | None = None,
    ) -> None:
        self.rounds, self._focus, self._predict = rounds, focus, predict
        self._boldness: Floats = np.ones(1, np.float32)
        self._change_mm: Floats = np.zeros(1, np.float32)

    def __call__(self, now: Round) -> Floats:
        """What to add to `now.control_mm`: each frame's relaxed step, plus momentum from the round before."""
        level, n_frames, finest = now.level, len(now.warped), now.depth == len(self.rounds) - 1
        guides, own_mm = Guides(now.warped), level.coarsen(now.control_mm)
        stencil = level.stiffness.uniform
        if now.depth:
            stencil = level.stiffness.adapted(level.stiffness.energy(own_mm), TYPICAL_ENERGY)
        restoring = restoring_force(stencil, own_mm)
        downdate = _free_shared_modes(own_mm, restoring, min(N_MODES, n_frames - 2) if finest else 0)

        if now.number == 0 and not any(self.rounds[: now.depth]):
            self._boldness = _boldness(now.control_mm)
        weights = np.ones_like(self._boldness) if finest else self._boldness
        if self._focus:
            weights = weights * self._focus(level.cells)
        predicted = None
        if self._predict and finest and now.number >= self.rounds[-1] - PREDICTED_ROUNDS:
            predicted = self._predict(now.warped.reshape(n_frames, -1))
        steps = np.empty_like(now.control_mm)

        def step(run: slice) -> None:
            own = guides[run]
            if predicted is not None:
                own = np.concatenate([predicted[run, None], own[:, : N_GUIDES - 1]], axis=1)
            found = level.compare(now.warped[run], own).weighted(weights[run])
            steps[run] = level.step(found, stencil, restoring[run], downdate[run])

        by_frames(step, now.warped)
        momentum_mm = np.float32(MOMENTUM) * self._change_mm if now.number else np.float32(0)
        self._change_mm = np.float32(RELAXATION) * steps + momentum_mm
        return self._change_mm


def _boldness(control_mm: Floats) -> Floats:
    """The weight (frame, 1, 1, 1) of each frame's image against its penalty, from its distance to the median pose."""
    distances_mm = np.linalg.norm(control_mm - np.median(control_mm, axis=0), axis=1, keepdims=True)
    distance_mm = np.quantile(distances_mm, MOVING_QUANTILE, axis=(2, 3), keepdims=True)
    return np.asarray(np.clip((distance_mm / FAR_MM) ** 2, 1, MAX_BOLDNESS), np.float32)


def _free_shared_modes(control_mm: Floats, restoring: Floats, n_modes: int) -> Floats:
    """The `low_rank_downdate` that lets each frame move as the others do at little cost.

    `restoring` is changed in place, to the gradient of the penalty with that downdate.
    """
    n_frames = len(control_mm)
    fields, forces = control_mm.reshape(n_frames, -1), restoring.reshape(n_frames, -1)
    if not n_modes:
        return np.empty((n_frames, 0, fields.shape[1]), np.float32)
    directions = principal_directions(fields, n_modes) / np.float32(np.sqrt(n_frames))
    unmixed = np.eye(n_modes, dtype=np.float32)[None].repeat(n_frames, 0)
    modes_mm = LeaveOneOut(fields, directions).mixed(unmixed, slice(None))
    mode_forces = LeaveOneOut(forces, directions).mixed(unmixed, slice(None))
    downdate = low_rank_downdate(modes_mm, mode_forces)
    forces -= ((downdate @ fields[:, :, None]) * downdate).sum(axis=1)
    return downdate
