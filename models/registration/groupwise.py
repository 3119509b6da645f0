"""Groupwise registration to an implicit mean reference, in rounds.

Each round warps the frames as they now lie, lets a backbone move them, and removes the mean deformation. Fields
accumulate over the rounds, and no frame is resampled twice.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import in_parallel, map_in_parallel
from stillheart.models.registration.guides import Guides
from stillheart.models.registration.pyramid import JUDGED_LEVEL, SEARCHED_LEVEL, WORSE_BY, Level, Pyramid, normalised
from stillheart.models.registration.search import most_typical

# The frames that a thread takes at a time, for heavy and for light work. Empirical, and only for speed.
FRAMES_AT_ONCE, LIGHT_FRAMES_AT_ONCE = 4, 16
CLEAR_GAIN = 0.01  # empirical: in the agreement of edges, for the coarse search to overrule a given start


class Round(NamedTuple):
    """The state before the round with this `number` at the pyramid's level `depth`. Both count from zero.

    `sources` (frame, ...) are the frames as blurred for the `level`. `warped` (frame, row, column) are those on its
    pixels, under the deformations `control_mm` (frame, 2, control row, control column) of the finest grid.
    """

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
        """What to add to `now.control_mm`, in mm and of the same shape."""


class Alignment(NamedTuple):
    """Each frame's deformation, and whether the frames now agree less than they did as acquired."""

    control_mm: Floats
    worse: bool


def align(
    pyramid: Pyramid, images: NDArray[Any], start_mm: Floats | None, backbone: Backbone, *, search: bool = False
) -> Alignment:
    """Register two or more `images` (frame, row, column) to each other.

    `start_mm` holds deformations (frame, 2, control row, control column) on the pyramid's grid, as the result does.
    Without it, the frames start undeformed. With `search`, each starts where a wide search puts it, unless its given
    start is as good.
    """
    n_frames = len(images)
    undeformed_mm = np.zeros((n_frames, 2, *pyramid.grid.shape), np.float32)
    sources = _sources(pyramid, images)
    if search:
        start_mm = _searched(pyramid, sources[SEARCHED_LEVEL], start_mm)
    control_mm = undeformed_mm if start_mm is None else pyramid.grid.recentred(start_mm)
    for depth, (level, n_rounds) in enumerate(zip(pyramid.levels, backbone.rounds)):
        control_mm = _rounds(backbone, n_rounds, level, depth, sources[depth], control_mm)
    control_mm = np.array([pyramid.grid.unfolded(control) for control in control_mm])

    level, source = pyramid.levels[JUDGED_LEVEL], sources[JUDGED_LEVEL]
    return Alignment(control_mm, made_worse(level, level.warp(source, undeformed_mm), level.warp(source, control_mm)))


def _sources(pyramid: Pyramid, images: NDArray[Any]) -> list[Floats]:
    """The frames as blurred for each level."""
    sources = [np.empty((len(images), *level.source_shape), np.float32) for level in pyramid.levels]

    def prepare(run: slice) -> None:
        frames = normalised(images[run])
        for level, source in zip(pyramid.levels, sources):
            source[run] = level.sources(frames)

    in_parallel(prepare, len(images), at_most=FRAMES_AT_ONCE)
    return sources


def _rounds(backbone: Backbone, n_rounds: int, level: Level, depth: int, sources: Floats, control_mm: Floats) -> Floats:
    """The deformations after the rounds at one level."""
    for number in range(n_rounds):
        now = Round(level, depth, number, sources, _warped(level, sources, control_mm), control_mm)
        control_mm = control_mm + backbone(now)
        control_mm -= control_mm.mean(axis=0)
        del now  # or two rounds' frames would be held
    return control_mm


def _searched(pyramid: Pyramid, sources: Floats, start_mm: Floats | None) -> Floats:
    """For each frame, the deformation that lays its edges on those of the most typical one."""
    level, search = pyramid.levels[SEARCHED_LEVEL], pyramid.search

    def edges_under(control_mm: Floats) -> Floats:
        return search.edges(_warped(level, sources, control_mm))

    acquired = edges_under(np.zeros((len(sources), 2, *pyramid.grid.shape), np.float32))
    typical = most_typical(acquired)
    template = acquired[typical]
    found_mm = np.array(map_in_parallel(lambda edges: search.find(edges, template), list(acquired)))
    if start_mm is None:
        return found_mm
    start_mm = pyramid.grid.recentred(start_mm, on=slice(typical, typical + 1))
    gains = np.mean((edges_under(found_mm) - edges_under(start_mm)) * template, axis=(1, 2, 3), keepdims=True)
    return np.where(gains > CLEAR_GAIN, found_mm, start_mm)


def made_worse(level: Level, before: Floats, after: Floats) -> bool:
    """Whether frames (frame, row, column), on the pixels of a level, agree less after registration than before."""
    return not _misfit(level, after) <= _misfit(level, before) + WORSE_BY  # NaN is worse too


def _misfit(level: Level, warped: Floats) -> float:
    return level.misfit(warped, Guides(warped)[:])


def images_made_worse(pyramid: Pyramid, acquired: NDArray[Any], corrected: NDArray[Any]) -> bool:
    """`made_worse`, for whole images (frame, row, column) that have already been resampled."""
    level, undeformed_mm = pyramid.levels[JUDGED_LEVEL], np.zeros((len(acquired), 2, *pyramid.grid.shape), np.float32)
    before, after = (level.warp(level.sources(normalised(images)), undeformed_mm) for images in (acquired, corrected))
    return made_worse(level, before, after)


def _warped(level: Level, sources: Floats, control_mm: Floats) -> Floats:
    out = np.empty((len(sources), *level.shape), np.float32)
    in_parallel(lambda run: level.warp(sources[run], control_mm[run], out[run]), len(out), at_most=LIGHT_FRAMES_AT_ONCE)
    return out
