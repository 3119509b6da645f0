"""Groupwise registration to an implicit mean reference.

Each round takes the low-rank part of the frames as they now lie, gives every frame guides made from the *other*
frames, moves all frames by one Gauss-Newton step, and removes the mean deformation.

This departs from the rPCA paper (arXiv 2311.01916), which registers the low-rank frames themselves: here they
are the guides, and the frames keep their own edges. Fields accumulate over the rounds, and no frame is
resampled twice.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.arrays import Floats
from stillheart.models.compute import in_parallel
from stillheart.models.pyramid import WORSE_BY, Level, Pyramid, normalised
from stillheart.models.rpca import leading_directions, without_outliers
from stillheart.models.stiffness import relief, restoring_force

ROUNDS_FROM_REST, ROUNDS_FROM_ONLINE = (6, 6, 6), (2, 3, 7)  # at each level
RANK = 6
N_GUIDES = 5
SPARSITY = 0.005
PREDICTION_RIDGE = 0.03
N_MODES = 3  # breathing in, breathing out, and the depth of contraction
TYPICAL_ENERGY = 0.23
# Frames of like contrast follow each other. Whole steps would make a pair swap places for ever, and without
# momentum such a group drifts toward the rest only slowly.
RELAXATION, MOMENTUM = 0.8, 0.4
FRAMES_AT_ONCE = 4


class Alignment(NamedTuple):
    """Each frame's deformation, and whether the frames now agree less than they did as acquired."""

    control_mm: Floats
    worse: bool


class _LeaveOneOut:
    """Principal components of the rows of a matrix, each time without one row's own contribution."""

    def __init__(self, rows: Floats, directions: Floats) -> None:
        self._rows, self._directions = rows, directions
        self._components = directions @ rows

    def mixed(self, mixing: Floats, run: slice) -> Floats:
        """For each row of `run`, the combinations `mixing` (row, K, component) of the components."""
        own = mixing @ self._directions.T[run, :, None]
        out = mixing @ self._components
        out -= own * self._rows[run, None]
        return out


class _Guides:
    """For each frame: its prediction from the other frames' low-rank part, and their leading components."""

    def __init__(self, warped: Floats, rpca: bool) -> None:
        n_frames = len(warped)
        matrix = warped.reshape(n_frames, -1)
        if rpca:
            matrix = without_outliers(matrix, min(RANK, n_frames // 2), SPARSITY)
        gram = (matrix @ matrix.T).astype(float)
        size = np.sqrt(np.diag(gram)) + 1e-6
        gram /= np.outer(size, size)
        directions = leading_directions(gram, RANK)
        rank, count = len(directions), min(N_GUIDES, n_frames - 1)

        # Regress each frame on the components, each less that frame's own share d of it.
        d, covariance = directions.T[:, :, None], (directions @ gram).T[:, :, None]
        target = covariance - np.diag(gram)[:, None, None] * d
        normal = directions @ gram @ directions.T - d * target.swapaxes(1, 2) - covariance * d.swapaxes(1, 2)
        self._mixing = np.zeros((n_frames, count, rank), np.float32)
        self._mixing[:, 0] = np.linalg.solve(normal + PREDICTION_RIDGE * np.eye(rank), target)[..., 0]
        self._mixing[:, 1:] = np.eye(count - 1, rank) / np.sqrt(n_frames)
        self._components = _LeaveOneOut(matrix, (directions * size.mean() / size).astype(np.float32))

    def __getitem__(self, run: slice) -> Floats:
        return self._components.mixed(self._mixing[run], run)


def align(pyramid: Pyramid, images: NDArray[Any], start_mm: Floats | None, rpca: bool) -> Alignment:
    """Register two or more `images` (frame, row, column) to each other, from `start_mm` or from rest."""
    n_frames = len(images)
    rest = np.zeros((n_frames, 2, *pyramid.grid.shape), np.float32)
    control_mm = rest if start_mm is None else pyramid.grid.recentred(start_mm)
    prepared: dict[int, list[Floats]] = {}

    def prepare(run: slice) -> None:
        frames = normalised(images[run])
        prepared[run.start] = [level.sources(frames) for level in pyramid.levels]

    in_parallel(prepare, n_frames, at_most=FRAMES_AT_ONCE)
    sources = [np.concatenate(parts) for parts in zip(*(prepared.pop(start) for start in sorted(prepared)))]

    rounds = ROUNDS_FROM_REST if start_mm is None else ROUNDS_FROM_ONLINE
    for level, level_sources, n_rounds in zip(pyramid.levels, sources, rounds):
        change = rest
        for _ in range(n_rounds):
            step = _round(pyramid, level, level_sources, control_mm, rpca)
            change = np.float32(RELAXATION) * step + np.float32(MOMENTUM) * change
            control_mm = control_mm + change
            control_mm -= control_mm.mean(axis=0)
    control_mm = np.array([pyramid.grid.unfolded(control) for control in control_mm])

    judge = pyramid.levels[1]
    return Alignment(control_mm, made_worse(judge, judge.warp(sources[1], rest), judge.warp(sources[1], control_mm)))


def made_worse(judge: Level, before: Floats, after: Floats) -> bool:
    """Whether frames, on the pixels of a level, agree less after registration than before it."""
    misfit_before, misfit_after = (judge.misfit(frames, _Guides(frames, rpca=False)[:]) for frames in (before, after))
    return not misfit_after <= misfit_before + WORSE_BY


def _round(pyramid: Pyramid, level: Level, sources: Floats, control_mm: Floats, rpca: bool) -> Floats:
    """The Gauss-Newton step of every frame."""
    n_frames, finest = len(sources), level is pyramid.levels[-1]
    at_once = FRAMES_AT_ONCE * (1 if finest else 4)
    warped = np.empty((n_frames, *level.shape), np.float32)
    in_parallel(lambda run: level.warp(sources[run], control_mm[run], warped[run]), n_frames, at_most=at_once)
    guides = _Guides(warped, rpca)

    own_mm = level.coarsen(control_mm)
    stencil = level.stiffness.uniform
    if level is not pyramid.levels[0]:
        stencil = level.stiffness.adapted(level.stiffness.energy(own_mm), TYPICAL_ENERGY)
    restoring = restoring_force(stencil, own_mm)
    freed = _free_shared_modes(own_mm, restoring, min(N_MODES, n_frames - 2) if finest else 0)

    steps = np.empty_like(control_mm)

    def step(run: slice) -> None:
        steps[run] = level.step(level.compare(warped[run], guides[run]), stencil, restoring[run], freed[run])

    in_parallel(step, n_frames, at_most=at_once)
    return steps


def _free_shared_modes(control_mm: Floats, restoring: Floats, n_modes: int) -> Floats:
    """The `relief` that lets each frame move as the others do at no cost. It is also taken off `restoring`."""
    n_frames = len(control_mm)
    fields, forces = control_mm.reshape(n_frames, -1), restoring.reshape(n_frames, -1)
    if not n_modes:
        return np.empty((n_frames, 0, fields.shape[1]), np.float32)
    directions = leading_directions(fields @ fields.T, n_modes) / np.float32(np.sqrt(n_frames))
    each = np.eye(n_modes, dtype=np.float32)
    freed = relief(
        *(
            _LeaveOneOut(rows, directions).mixed(each[None].repeat(n_frames, 0), slice(None))
            for rows in (fields, forces)
        )
    )
    forces -= ((freed @ fields[:, :, None]) * freed).sum(axis=1)
    return freed
