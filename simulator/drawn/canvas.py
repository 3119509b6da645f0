"""A slice that is painted tissue over tissue, and the shapes to paint with.

A shape is its depth (row, column) in mm: positive inside it, negative outside, and zero on its outline. The union of
two shapes is then their maximum, and the overlap their minimum.
"""

import functools
import math

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.filters import centres_mm
from stillheart.simulator.drawn.tissues import Tissue

SIDE_PX = 144


class Dice:
    """Random draws, as plain numbers so that images stay in single precision."""

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def between(self, low: float, high: float) -> float:
        """A number with an even spread."""
        return low + (high - low) * self.generator.random()

    def scale(self, low: float, high: float) -> float:
        """A number whose logarithm has an even spread."""
        return math.exp(self.between(math.log(low), math.log(high)))

    def about(self, middle: float, sd: float) -> float:
        """A number with a normal spread."""
        return self.generator.normal(middle, sd)

    def count(self, low: int, high: int) -> int:
        """A whole number, with both ends included."""
        return int(self.generator.integers(low, high + 1))

    def chance(self, share: float) -> bool:
        """True in that share of the draws."""
        return self.generator.random() < share

    def noise(self, *shape: int) -> Floats:
        """White noise with a standard deviation of one."""
        return self.generator.standard_normal(shape, np.float32)


class Canvas:
    """A square slice with the left ventricle at the origin of `y_mm` and `x_mm`.

    Those coordinates are the patient's, however the image is turned or mirrored: y runs towards the diaphragm, and x
    from the septum towards the lateral wall. They are bent a little, so that no outline is a true ellipse.
    `infarct_share` is the chance that its heart has an infarct.
    """

    def __init__(self, dice: Dice, off_centre_mm: float, infarct_share: float = 0.0) -> None:
        self.dice, self.pixel_mm, self.infarct_share = dice, dice.between(1.2, 2.4), infarct_share
        along_mm = centres_mm(SIDE_PX, SIDE_PX * self.pixel_mm).astype(np.float32)
        row_mm = along_mm[:, None] + dice.about(0, off_centre_mm)
        column_mm = along_mm[None, :] + dice.about(0, off_centre_mm)
        y_mm, x_mm = turned(row_mm, column_mm, dice.between(0, 2 * math.pi))
        size, stretch, bend_mm = dice.scale(0.8, 1.2), math.exp(dice.about(0, 0.06)), dice.between(0.3, 3)
        self.y_mm = y_mm * size * stretch + bend_mm * self.clouds(30)
        self.x_mm = x_mm * size / stretch * (-1 if dice.chance(0.5) else 1) + bend_mm * self.clouds(30)
        self.tissues: list[Tissue] = []
        self._covers: list[Floats] = []

    def clouds(self, size_mm: float) -> Floats:
        """Smooth noise with a standard deviation of one, whose patches are about `size_mm` across."""
        blur = _blur(int(np.clip(SIDE_PX * self.pixel_mm / size_mm * 1.5, 3, SIDE_PX)))
        return blur @ self.dice.noise(blur.shape[1], blur.shape[1]) @ blur.T

    def ellipse(self, y_mm: float, x_mm: float, height_mm: float, width_mm: float, angle: float = 0.0) -> Floats:
        """An ellipse with that centre and those semi-axes."""
        down, across = turned(self.y_mm - y_mm, self.x_mm - x_mm, angle)
        down, across = down / height_mm, across / width_mm
        radius = np.sqrt(down**2 + across**2) + 1e-6
        slope = np.sqrt((down / height_mm) ** 2 + (across / width_mm) ** 2) + 1e-6 / min(height_mm, width_mm)
        return np.asarray((1 - radius) * radius / slope)

    def facing(self, angle: float) -> Floats:
        """The cosine of each pixel's angle from a direction, as seen from the cavity's centre."""
        across, along = turned(self.y_mm, self.x_mm, angle)
        return np.asarray(along / np.sqrt(along**2 + across**2 + 4))

    def cover(self, shape: Floats, blur_mm: float | Floats = 0.0) -> Floats:
        """The share of each pixel that a shape fills. An outline that slants through the slice is `blur_mm` wider."""
        return np.asarray(np.clip(shape / (self.pixel_mm + blur_mm) + 0.5, 0, 1))

    def paint(self, tissue: Tissue, shape: Floats, blur_mm: float | Floats = 0.0, share: float | Floats = 1.0) -> None:
        """Lay a tissue over what is there. With a `share` below one, what is beneath shows through."""
        self.tissues.append(tissue)
        self._covers.append(self.cover(shape, blur_mm) * share)

    def shares(self) -> Floats:
        """How much of each pixel each of `tissues` fills, as (tissue, row, column). The rest is air."""
        shares, showing = np.array(self._covers, np.float32), np.ones((SIDE_PX, SIDE_PX), np.float32)
        for share in shares[::-1]:
            share *= showing
            showing -= share
        return shares


def turned(y: Floats, x: Floats, angle: float) -> tuple[Floats, Floats]:
    """Coordinates along axes that are turned by an angle in radians."""
    return y * math.cos(angle) - x * math.sin(angle), y * math.sin(angle) + x * math.cos(angle)


def merged(first: Floats, second: Floats, fillet_mm: float) -> Floats:
    """The union of two shapes, with the groove between them filled in."""
    return np.asarray((first + second + np.sqrt((first - second) ** 2 + fillet_mm**2)) / 2)


@functools.cache
def _blur(n_knots: int) -> Floats:
    """The matrix (pixel, knot) that turns white noise at the knots into smooth noise of the same variance."""
    distance = np.linspace(0, n_knots - 1, SIDE_PX)[:, None] - np.arange(n_knots)
    weights = np.exp(-0.5 * (distance / 0.7) ** 2) * (np.abs(distance) < 3)
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True), np.float32)
