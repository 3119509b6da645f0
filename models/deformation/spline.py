"""Free-form deformations: displacement fields that are B-splines, by default quadratic, over a grid of control points.

A deformation is `control_mm` (..., 2, control row, control column), row component first.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats, PixelSize, Shape
from stillheart.models.core.filters import centres_mm
from stillheart.models.deformation.resample import warp_linear

DEGREE = 2
INTERVAL_ROUNDING = 1e-4  # an extent that exceeds a whole number of intervals by less than this gets no further one
NEGLIGIBLE_WEIGHT = 1e-7  # the precision of a float32
# The rest are empirical.
MIN_JACOBIAN = 0.35  # where it is sampled, which leaves room above 0.2 in between
SAMPLES_PER_INTERVAL = 3  # between control points, for the Jacobian and for fitting one grid to another
SMOOTHING_PASSES = 20  # over a fold, after which each pass also multiplies the whole field by SHRINKAGE
SHRINKAGE = 0.9
COARSE_CURVATURE_WEIGHT = 0.05  # settles the outermost points of a coarse grid, which the samples barely see
INVERSE_ITERATIONS = 3  # of v = -u(x + v), which inverts a deformation u


class Separable:
    """The linear map X -> rows @ X @ columns.T on the last two axes."""

    def __init__(self, rows: Doubles | Floats, columns: Doubles | Floats) -> None:
        self.rows = np.ascontiguousarray(rows, np.float32)
        self.columns = np.ascontiguousarray(columns, np.float32)
        self._right = np.ascontiguousarray(self.columns.T)

    def __call__(self, values: Floats) -> Floats:
        """Map `values` (..., row, column) to (..., new row, new column)."""
        half = self.rows @ values
        return (half.reshape(-1, half.shape[-1]) @ self._right).reshape(*half.shape[:-1], -1)

    def adjoint(self) -> "Separable":
        """The transposed map, which takes a gradient with respect to this map's output back to its input."""
        return Separable(self.rows.T, self.columns.T)


class SplineGrid:
    """Control points `spacing_mm` apart, centred on an image of `extent_mm` (height, width) and reaching past it.

    `shape` is their number along each axis.
    """

    def __init__(self, extent_mm: PixelSize, spacing_mm: float | PixelSize, degree: int = DEGREE) -> None:
        self._spacings_mm, self._degree = np.broadcast_to(spacing_mm, 2).tolist(), degree
        self.extent_mm, self.spacing_mm = extent_mm, float(max(self._spacings_mm))
        self._intervals = [
            math.ceil(extent / step - INTERVAL_ROUNDING) for extent, step in zip(extent_mm, self._spacings_mm)
        ]
        self.shape: Shape = (self._intervals[0] + degree, self._intervals[1] + degree)
        self._samples_mm = [
            centres_mm(SAMPLES_PER_INTERVAL * n, n * step) for n, step in zip(self._intervals, self._spacings_mm)
        ]
        rows, columns = (self._basis(axis, self._samples_mm[axis]) for axis in (0, 1))
        row_slopes, column_slopes = (self._basis(axis, self._samples_mm[axis], slope=True) for axis in (0, 1))
        self._slopes = [Separable(row_slopes, columns), Separable(rows, column_slopes)]
        self._support = Separable(rows, columns).adjoint()

    def at_pixels(self, shape: Shape) -> Separable:
        """The map from control points to the field at the pixel centres of an image of `shape`."""
        return Separable(*(self._basis(axis, centres_mm(shape[axis], self.extent_mm[axis])) for axis in (0, 1)))

    def at_places(self, rows_mm: Doubles, columns_mm: Doubles) -> Separable:
        """The same at any rows and columns, measured from the image's middle. Beyond the image, the field is held."""
        places_mm = (
            np.clip(at_mm, -side_mm / 2, side_mm / 2) for at_mm, side_mm in zip((rows_mm, columns_mm), self.extent_mm)
        )
        return Separable(*(self._basis(axis, at_mm) for axis, at_mm in enumerate(places_mm)))

    def points_mm(self, axis: int) -> Doubles:
        """Where the control points lie along an axis, measured from the image's middle."""
        return centres_mm(self.shape[axis], self.shape[axis] * self._spacings_mm[axis])

    def fitted_to(self, other: "SplineGrid") -> Callable[[Floats], Floats]:
        """The map from a deformation on `other` to the nearest one on this grid, by least squares."""
        if other.spacing_mm == self.spacing_mm:
            return np.ascontiguousarray
        fine = min(self, other, key=lambda grid: grid.spacing_mm)
        maps = []
        for axis, samples_mm in enumerate(fine._samples_mm):
            own, theirs = self._basis(axis, samples_mm), other._basis(axis, samples_mm)
            curvature = np.diff(np.eye(own.shape[1]), 2, axis=0) * (0.0 if fine is self else COARSE_CURVATURE_WEIGHT)
            fit = np.linalg.solve(own.T @ own + curvature.T @ curvature, own.T @ theirs)
            maps.append(np.where(np.abs(fit) < NEGLIGIBLE_WEIGHT, 0, fit))
        return Separable(*maps)

    def jacobian(self, control_mm: Floats) -> Floats:
        """The local ratio of areas, det(I + grad u), as (..., row, column) on a grid finer than the control points."""
        down, across = (slope(control_mm) for slope in self._slopes)
        stretch = (1 + down[..., 0, :, :]) * (1 + across[..., 1, :, :])
        return np.asarray(stretch - across[..., 0, :, :] * down[..., 1, :, :])

    def unfolded(self, control_mm: Floats) -> Floats:
        """One deformation (2, control row, control column), smoothed where its Jacobian is under `MIN_JACOBIAN`.

        If smoothing is not enough, the whole field shrinks.
        """
        passes = 0
        while (crushed := self.jacobian(control_mm) < MIN_JACOBIAN).any():
            near = self._support(crushed.astype(np.float32)) > 0
            smooth = ndimage.uniform_filter(control_mm, (0, 3, 3), mode="nearest")
            control_mm = np.where(near, (2 * control_mm + smooth) / 3, control_mm)
            passes += 1
            if passes > SMOOTHING_PASSES:
                control_mm *= SHRINKAGE
        return control_mm

    def recentred(self, control_mm: Floats, on: slice = slice(None)) -> Floats:
        """Deformations (frame, ...) composed with the inverse of the mean of those `on`, which then is zero."""
        mean = control_mm[on].mean(axis=0)
        inverse = -mean
        for _ in range(INVERSE_ITERATIONS):
            inverse = -self._sampled(mean, inverse)
        moved = self._sampled(control_mm, inverse)
        return np.asarray(moved - moved[on].mean(axis=0))

    def composed(self, first_mm: Floats, then_mm: Floats) -> Floats:
        """The one deformation v(x) + u(x + v(x)) that warps a frame as u, `first_mm`, and then v, `then_mm`, do."""
        return then_mm + self._sampled(first_mm, then_mm)

    def _sampled(self, fields: Floats, at_mm: Floats) -> Floats:
        """The control points of `fields`, interpolated linearly at a distance `at_mm` from each."""
        out = np.empty_like(fields)
        size_mm = (self.shape[0] * self._spacings_mm[0], self.shape[1] * self._spacings_mm[1])
        for component, into in zip(fields.reshape(-1, *self.shape), out.reshape(-1, *self.shape)):
            warp_linear(component, at_mm, size_mm, into)
        return out

    def _basis(self, axis: int, at_mm: Doubles, *, slope: bool = False) -> Doubles:
        """The weights (place, control point) that give a field at each of `at_mm`, or its `slope` per mm."""
        n_intervals, spacing_mm = self._intervals[axis], self._spacings_mm[axis]
        position = at_mm / spacing_mm + n_intervals / 2
        interval = np.clip(np.floor(position), 0, n_intervals - 1).astype(int)[:, None]
        fraction = position[:, None] - interval
        if slope:  # the difference of two neighbours of the degree below
            weights = -np.diff(_b_splines(fraction, self._degree - 1), prepend=0, append=0) / spacing_mm
        else:
            weights = _b_splines(fraction, self._degree)
        basis = np.zeros((len(at_mm), n_intervals + self._degree))
        np.put_along_axis(basis, interval + np.arange(self._degree + 1), weights, axis=1)
        return basis


def _b_splines(fraction: Doubles, degree: int) -> Doubles:
    """The uniform B-splines (place, degree + 1) that are not zero at a `fraction` t (place, 1) of an interval.

    By de Boor's recurrence: B[d, k] = ((t + d - k) B[d - 1, k - 1] + (k + 1 - t) B[d - 1, k]) / d, from B[0, 0] = 1.
    SciPy's `BSpline` gives the same, but importing it takes longer than correcting a slice.
    """
    weights, zero = np.ones_like(fraction), np.zeros_like(fraction)
    for d in range(1, degree + 1):
        k, padded = np.arange(d + 1), np.hstack([zero, weights, zero])
        weights = ((fraction + d - k) * padded[:, :-1] + (k + 1 - fraction) * padded[:, 1:]) / d
    return weights
