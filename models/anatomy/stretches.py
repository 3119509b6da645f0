"""The stretches of a wall whose contour is in doubt, found along rays from the centre of its cavity."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.inference import Sighting
from stillheart.models.anatomy.wall import WALL
from stillheart.models.core.arrays import TINY, Doubles, Mask, PixelSize, Shape

# All are empirical.
N_RAYS, NEAR_RAYS = 48, 3  # a ray is judged with so many on each side
MIN_CHANCE = 0.5  # of being wall, somewhere along a ray that is closed
MIN_THICKNESS_MM = 2.25  # the outflow tract is closed too, but by a thinner wall
MIN_CERTAINTY = 0.68
JUMP_RATIO, JUMP_MM = 1.7, 3.0  # no wall changes its thickness so much from one ray to those near it
THROMBUS_RAYS = 17  # a third of the circle


class Stretches(NamedTuple):
    """For each ray from `centre_mm`, whether the wall is `open` there, and whether its contour is `doubtful`."""

    centre_mm: Doubles
    open: Mask
    doubtful: Mask

    def doubtful_pixels(self, shape: Shape, pixel_mm: PixelSize) -> Mask:
        """(row, column): the wedges of the doubtful rays."""
        rows_mm, columns_mm = (np.arange(n) * side - at for n, side, at in zip(shape, pixel_mm, self.centre_mm))
        turns = np.arctan2(rows_mm[:, None], columns_mm) / (2 * np.pi)
        return np.asarray(self.doubtful[np.rint(turns * N_RAYS).astype(int) % N_RAYS])


def stretches_of(close_up: Sighting) -> Stretches:
    """A stretch is doubtful if it is open, if the network is unsure of it, or if it is abruptly thin.

    The last is how a contour looks that has bent round a scar and left it to the blood.
    """
    ventricle, cavity = close_up.masks
    centre_px, view = np.argwhere(cavity).mean(axis=0), close_up.view
    angles, radii_px = np.linspace(0, 2 * np.pi, N_RAYS, endpoint=False), np.arange(len(cavity) // 2)
    at_px = centre_px[:, None, None] + np.array([np.sin(angles), np.cos(angles)])[:, :, None] * radii_px
    chances, wall = (
        ndimage.map_coordinates(each, at_px, order=1)
        for each in (close_up.probabilities[WALL], 1.0 * (ventricle & ~cavity))
    )
    thickness_mm, best_chance = chances.sum(axis=1) * view.pixel_mm, chances.max(axis=1)
    overlap, sizes = (_nearby(each.sum(axis=1)) for each in (2 * chances * wall, chances + wall))
    doubtful = overlap / (sizes + TINY) < MIN_CERTAINTY
    doubtful |= (thickness_mm * best_chance < MIN_THICKNESS_MM) | _abruptly_thin(thickness_mm)
    first_mm = np.array([view.positions_mm(axis)[0] for axis in (0, 1)])
    return Stretches(first_mm + centre_px * view.pixel_mm, best_chance < MIN_CHANCE, doubtful)


def _nearby(values: Doubles) -> Doubles:
    return np.asarray(ndimage.uniform_filter1d(values, 2 * NEAR_RAYS - 1, mode="wrap"))


def _abruptly_thin(thickness_mm: Doubles) -> Mask:
    """Each thin stretch that starts with a jump, and any short one between two of those, where a thrombus may lie.

    Thin means thinner than most of this wall, so the normal wall beside a thick septum is not.
    """
    thickest_mm = ndimage.maximum_filter1d(thickness_mm, 2 * NEAR_RAYS + 1, mode="wrap")
    jumps = (thickest_mm > JUMP_RATIO * thickness_mm) & (thickest_mm > thickness_mm + JUMP_MM)
    thin = thickness_mm < np.median(thickness_mm) / np.sqrt(JUMP_RATIO)
    grown = ndimage.binary_propagation(np.tile(jumps & thin, 3), mask=np.tile(thin, 3))
    return np.asarray(ndimage.binary_closing(grown, np.ones(THROMBUS_RAYS))[N_RAYS : 2 * N_RAYS])
