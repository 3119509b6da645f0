"""Where a slice lies in the patient. Positions are LPS millimetres."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Doubles, PixelSize, Shape


@dataclass(frozen=True)
class SlicePlane:
    """A slice whose columns run along `read_dir` and whose rows run along `phase_dir`.

    `position_mm` is the centre of pixel (rows // 2, columns // 2), and `size_mm` is (height, width).
    """

    position_mm: Doubles
    read_dir: Doubles
    phase_dir: Doubles
    size_mm: tuple[float, float]
    thickness_mm: float

    @classmethod
    def from_corner(
        cls, corner_mm: Doubles, directions: Doubles, pixel_mm: Doubles, shape: Shape, thickness_mm: float
    ) -> "SlicePlane":
        """A slice as DICOM gives it: by the centre of its first pixel, and `read_dir` and `phase_dir` as (2, 3)."""
        centre_mm = corner_mm + (np.floor_divide(shape, 2) * pixel_mm) @ directions[::-1]
        height_mm, width_mm = shape * pixel_mm
        return cls(centre_mm, directions[0], directions[1], (height_mm, width_mm), thickness_mm)

    @property
    def normal(self) -> Doubles:
        """The unit vector `read_dir` x `phase_dir`."""
        return np.cross(self.read_dir, self.phase_dir)

    @property
    def axes(self) -> Doubles:
        """The directions (2, 3) in which the row and the column number rise."""
        return np.array([self.phase_dir, self.read_dir])

    def pixel_mm(self, shape: Shape) -> PixelSize:
        """The (row, column) pixel size."""
        return self.size_mm[0] / shape[0], self.size_mm[1] / shape[1]

    def to_patient(self, pixels: Doubles, shape: Shape) -> Doubles:
        """Patient positions (..., 3) of fractional pixel indices (..., 2)."""
        return np.asarray(self.position_mm + ((pixels - np.floor_divide(shape, 2)) * self.pixel_mm(shape)) @ self.axes)

    def to_pixels(self, points_mm: Doubles, shape: Shape) -> Doubles:
        """The fractional pixel indices (..., 2) that lie nearest to patient positions (..., 3)."""
        return np.asarray(
            (points_mm - self.position_mm) @ self.axes.T / self.pixel_mm(shape) + np.floor_divide(shape, 2)
        )

    def points_mm(self, shape: Shape) -> Doubles:
        """The patient position (row, column, 3) of each pixel."""
        return self.to_patient(np.moveaxis(np.indices(shape, float), 0, -1), shape)

    def moved(self, pivot_mm: Doubles, rotation: Doubles, shift_mm: Doubles) -> "SlicePlane":
        """The slice turned about a pivot, then shifted."""
        return dataclasses.replace(
            self,
            position_mm=pivot_mm + rotation @ (self.position_mm - pivot_mm) + shift_mm,
            read_dir=rotation @ self.read_dir,
            phase_dir=rotation @ self.phase_dir,
        )


def unit(vectors: Doubles) -> Doubles:
    """Vectors (..., 3) scaled to length one."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def angle_deg(first: Doubles, second: Doubles) -> float:
    """The angle between two lines, given by unit vectors: from 0 to 90."""
    return float(np.degrees(np.arccos(np.minimum(abs(first @ second), 1.0))))


def shortest_rotation(start: Doubles, end: Doubles) -> Doubles:
    """The rotation matrix that takes one unit vector to another that is not opposite, with no spin about either."""
    turn = np.outer(end, start) - np.outer(start, end)
    return np.asarray(np.eye(3) + turn + turn @ turn / (1 + start @ end))
