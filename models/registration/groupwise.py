"""Groupwise registration to an implicit mean reference, in rounds.

Each round warps the frames as they now lie, lets a backbone move them, and removes the mean deformation. Fields
accumulate over the rounds, and no frame is resampled twice.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import in_parallel, map_in_parallel
from stillheart.models.registration.guides import Guides
from stillheart.models.registration.pyramid import JUDGED_LEVEL, SEARCHED_LEVEL, WORSE_BY, Level, Pyramid, normalised
from stillheart.models.registration.search import most_typical

# Empirical, and only for speed: the least work that is worth a thread, and the most that it takes at a time.
THREAD_PIXELS, PIXELS_AT_ONCE = 60_000, 120_000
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


def align(pyramid: Pyramid, images: NDArray[Any], start_mm: Floats | None, backbone: Backbone) -> Floats:
    """The deformations (frame, 2, control row, control column) that register two or more `images` to each other.

    Each frame starts where a wide search puts it, unless its `start_mm` on the pyramid's grid is as good.
    """
    searched = _sources(pyramid.levels[SEARCHED_LEVEL], images)
    return descend(pyramid, images, _searched(pyramid, searched, start_mm), backbone, {SEARCHED_LEVEL: searched})


def descend(
    pyramid: Pyramid,
    images: NDArray[Any],
    start_mm: Floats,
    backbone: Backbone,
    blurred: Mapping[int, Floats] | None = None,
) -> Floats:
    """The same from `start_mm` alone. `blurred` holds the sources of any level for which they are already made."""
    control_mm = pyramid.grid.recentred(start_mm)
    for depth, (level, n_rounds) in enumerate(zip(pyramid.levels, backbone.rounds)):
        if n_rounds:
            sources = blurred[depth] if blurred and depth in blurred else _sources(level, images)
            control_mm = _rounds(backbone, n_rounds, level, depth, sources, control_mm)
    return np.array([pyramid.grid.unfolded(control) for control in control_mm])


def by_frames(work: Callable[[slice], object], frames: NDArray[Any]) -> None:
    """`in_parallel` over runs of `frames` (frame, ...), as far as their size makes that worthwhile."""
    at_least, at_most = (math.ceil(pixels / frames[0].size) for pixels in (THREAD_PIXELS, PIXELS_AT_ONCE))
    in_parallel(work, len(frames), at_least=at_least, at_most=at_most)


def _sources(level: Level, images: NDArray[Any]) -> Floats:
    """The frames as blurred for a level."""
    sources = np.empty((len(images), *level.source_shape), np.float32)

    def prepare(run: slice) -> None:
        sources[run] = level.sources(normalised(images[run]))

    by_frames(prepare, images)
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


def images_made_worse(pyramid: Pyramid, acquired: NDArray[Any], corrected: NDArray[Any]) -> bool:
    """Whether whole images (frame, row, column) agree less after registration than before."""
    level, undeformed_mm = pyramid.levels[JUDGED_LEVEL], np.zeros((len(acquired), 2, *pyramid.grid.shape), np.float32)
    before, after = (_warped(level, _sources(level, images), undeformed_mm) for images in (acquired, corrected))
    return not level.misfit(after, Guides(after)[:]) <= level.misfit(before, Guides(before)[:]) + WORSE_BY  # NaN too


def _warped(level: Level, sources: Floats, control_mm: Floats) -> Floats:
    out = np.empty((len(sources), *level.shape), np.float32)
    by_frames(lambda run: level.warp(sources[run], control_mm[run], out[run]), out)
    return out
