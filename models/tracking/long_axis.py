"""The left ventricle's long axis, which is the line where two long-axis views meet."""

from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.models.core.geometry import SlicePlane, unit

MIN_VIEW_ANGLE_DEG = 30.0  # there, a misplaced view moves the axis twice as far as at a right angle


class LongAxis(NamedTuple):
    """The line through `centre_mm` (3,) along the unit vector `direction` (3,)."""

    centre_mm: Doubles
    direction: Doubles

    @classmethod
    def between(cls, first: SlicePlane, second: SlicePlane) -> "LongAxis":
        """The line where two planes meet, centred on the point that is nearest to their centres."""
        direction = unit(np.cross(first.normal, second.normal))
        heights_mm = [first.normal @ first.position_mm, second.normal @ second.position_mm]
        middle_mm = direction @ (first.position_mm + second.position_mm) / 2
        return cls(np.linalg.solve([first.normal, second.normal, direction], [*heights_mm, middle_mm]), direction)

    def centred_at(self, height_mm: float) -> "LongAxis":
        """The same line, with its centre that much further along it."""
        return LongAxis(self.centre_mm + height_mm * self.direction, self.direction)

    def axes_in(self, plane: SlicePlane) -> Doubles:
        """The directions (2, 3) along and across the axis, in a plane that holds it."""
        return np.array([self.direction, unit(np.cross(plane.normal, self.direction))])
