"""Groupwise registration to an implicit mean reference, in rounds.

Each round warps the frames as they now lie, lets a backbone move them, and removes the mean deformation. Fields
accumulate over the rounds, and no frame is resampled twice.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import in_parallel
from stillheart.models.registration.guides import Guides
from stillheart.models.registration.pyramid import WORSE_BY, Level, Pyramid, normalised

FRAMES_AT_ONCE = 4


class Round(NamedTuple):
    """The state before the round with this `number` at the pyramid's level `depth`. Arrays start with the frame."""

    level: Level
    depth: int
    number: int
    sources: Floats
    warped: Floats
    control_mm: Floats


class Backbone(Protocol):
    """What moves the frames. `rounds` holds their number at each level."""

    rounds: tuple[int, ...]

    def __call__(self, now: Round) -> Floats:
        """The change of each deformation."""


class Alignment(NamedTuple):
    """Each frame's deformation, and whether the frames now agree less than they did as acquired."""

    control_mm: Floats
    worse: bool


def align(pyramid: Pyramid, images: NDArray[Any], start_mm: Floats | None, backbone: Backbone) -> Alignment:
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

    for depth, (level, n_rounds) in enumerate(zip(pyramid.levels, backbone.rounds)):
        for number in range(n_rounds):
            warped = _warped(level, sources[depth], control_mm)
            control_mm = control_mm + backbone(Round(level, depth, number, sources[depth], warped, control_mm))
            control_mm -= control_mm.mean(axis=0)
    control_mm = np.array([pyramid.grid.unfolded(control) for control in control_mm])

    judge = pyramid.levels[1]
    return Alignment(control_mm, made_worse(judge, judge.warp(sources[1], rest), judge.warp(sources[1], control_mm)))


def made_worse(judge: Level, before: Floats, after: Floats) -> bool:
    """Whether frames, on the pixels of a level, agree less after registration than before it."""
    misfit_before, misfit_after = (judge.misfit(frames, Guides(frames, rpca=False)[:]) for frames in (before, after))
    return not misfit_after <= misfit_before + WORSE_BY


def _warped(level: Level, sources: Floats, control_mm: Floats) -> Floats:
    out = np.empty((len(sources), *level.shape), np.float32)
    in_parallel(lambda run: level.warp(sources[run], control_mm[run], out[run]), len(out), at_most=4 * FRAMES_AT_ONCE)
    return out
