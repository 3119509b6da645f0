"""Where a slice lies in the patient. Positions are LPS millimetres."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Doubles, PixelSize, Shape


@dataclass(frozen=True)
class SlicePlane:
    """Where a slice lies in the patient, in LPS coordinates. Nothing is checked.

    It holds no matrix, so the methods that need one take the image's `shape`.

    Attributes
    ----------
    position_mm
        (3,): the centre of pixel (rows // 2, columns // 2).
    read_dir, phase_dir
        (3,): the unit vectors along which the column number and the row number rise. They are perpendicular.
    size_mm
        The field of view, as (height, width).
    thickness_mm
        The slice thickness.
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
        """A slice as DICOM gives it.

        Parameters
        ----------
        corner_mm
            (3,): the centre of pixel (0, 0).
        directions
            (2, 3): `read_dir`, then `phase_dir`.
        pixel_mm
            (2,): the (row, column) pixel size, as an array.
        shape
            The image's (rows, columns).
        thickness_mm
            The slice thickness.

        Returns
        -------
        SlicePlane
            The same slice, placed by its centre.
        """
        centre_mm = corner_mm + (np.floor_divide(shape, 2) * pixel_mm) @ directions[::-1]
        height_mm, width_mm = shape * pixel_mm
        return cls(centre_mm, directions[0], directions[1], (height_mm, width_mm), thickness_mm)

    @property
    def normal(self) -> Doubles:
        """The unit vector (3,) `read_dir` x `phase_dir`."""
        (a, b, c), (x, y, z) = self.read_dir, self.phase_dir
        return np.array([b * z - c * y, c * x - a * z, a * y - b * x])  # `np.cross` would delay each slice update

    @property
    def axes(self) -> Doubles:
        """The directions (2, 3) in which the row and the column number rise."""
        return np.array([self.phase_dir, self.read_dir])

    def pixel_mm(self, shape: Shape) -> PixelSize:
        """The pixel size of an image that fills the field of view.

        Parameters
        ----------
        shape
            The image's (rows, columns).

        Returns
        -------
        tuple of float
            The distance between rows and that between columns, in mm.
        """
        return self.size_mm[0] / shape[0], self.size_mm[1] / shape[1]

    def to_patient(self, pixels: Doubles, shape: Shape) -> Doubles:
        """Convert pixel indices to patient positions.

        Parameters
        ----------
        pixels
            (..., 2): (row, column) indices, which may be fractional.
        shape
            The image's (rows, columns).

        Returns
        -------
        numpy.ndarray
            (..., 3): positions in mm.
        """
        from_centre_mm = (pixels - np.floor_divide(shape, 2)) * self.pixel_mm(shape)
        return np.asarray(self.position_mm + from_centre_mm @ self.axes)

    def to_pixels(self, points_mm: Doubles, shape: Shape) -> Doubles:
        """Convert patient positions to pixel indices. A point outside the plane is projected onto it.

        Parameters
        ----------
        points_mm
            (..., 3): positions in the patient.
        shape
            The image's (rows, columns).

        Returns
        -------
        numpy.ndarray
            (..., 2): fractional (row, column) indices, which may lie outside the image.
        """
        from_centre_mm = (points_mm - self.position_mm) @ self.axes.T
        return np.asarray(from_centre_mm / self.pixel_mm(shape) + np.floor_divide(shape, 2))

    def points_mm(self, shape: Shape) -> Doubles:
        """The patient position of every pixel's centre.

        Parameters
        ----------
        shape
            The image's (rows, columns).

        Returns
        -------
        numpy.ndarray
            (row, column, 3): positions in mm.
        """
        return self.to_patient(np.moveaxis(np.indices(shape, float), 0, -1), shape)

    def moved(self, pivot_mm: Doubles, rotation: Doubles, shift_mm: Doubles) -> "SlicePlane":
        """The slice turned about a pivot, then shifted.

        Parameters
        ----------
        pivot_mm
            (3,): the point that the rotation leaves in place.
        rotation
            (3, 3): a rotation matrix, which acts on column vectors.
        shift_mm
            (3,): the translation.

        Returns
        -------
        SlicePlane
            A new slice of the same size and thickness.
        """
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
    """The angle between two lines, given by unit vectors (3,): from 0 to 90 degrees."""
    return float(np.degrees(np.arccos(np.minimum(abs(first @ second), 1.0))))


def shortest_rotation(start: Doubles, end: Doubles) -> Doubles:
    """The matrix (3, 3) that turns one unit vector into another that is not opposite, by Rodrigues' formula.

    It turns about their common perpendicular, so there is no spin about either.
    """
    turn = np.outer(end, start) - np.outer(start, end)
    return np.asarray(np.eye(3) + turn + turn @ turn / (1 + start @ end))
