"""The resolutions at which frames are registered, and one Gauss-Newton step at each.

Every length is in millimetres, so the work depends on the field of view and not on the matrix.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats, PixelSize, Shape, check_geometry, magnitude
from stillheart.models.core.compute import kernel
from stillheart.models.core.filters import Banded, centres_mm, filter_rows, gaussian, separable
from stillheart.models.deformation.resample import warp_cubic, warp_linear
from stillheart.models.deformation.solver import overlaps, solve
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.deformation.stiffness import Stiffness
from stillheart.models.registration.search import WideSearch
from stillheart.models.registration.similarity import CELL_PX, Evidence, evidence


class Scale(NamedTuple):
    """The pixel size, control point spacing and penalty weights of one level."""

    pixel_mm: float
    spacing_mm: float
    bending: float
    membrane_per_mm2: float


# All are empirical. Pixels are those of the level.
SCALES = (
    Scale(pixel_mm=8.0, spacing_mm=56.0, bending=500.0, membrane_per_mm2=0.3),
    Scale(pixel_mm=4.0, spacing_mm=28.0, bending=1000.0, membrane_per_mm2=0.3),
    Scale(pixel_mm=1.3, spacing_mm=14.0, bending=500.0, membrane_per_mm2=20.0),
)
BLUR_PX = 0.35  # the sigma of the filter against aliasing
OVERSAMPLING = 2  # a source is finer than its level, so that linear interpolation blurs it alike at every shift
MAX_STEP_PX = 1.2  # in one step; a linearised image holds for about a pixel
BRIGHTEST = 30.0  # times the mean magnitude; a spike above this would swamp single-precision sums
# A result is worse than none if, at this level, its mean log residual has risen by more than this.
JUDGED_LEVEL, WORSE_BY = 1, 0.03
SEARCHED_LEVEL = 1


def _antialiasing(n_image: int, n_level: int, side_mm: float) -> Banded:
    """The filter along one axis, from the pixels of an image to those of its source for a level."""
    n_source = min(n_image, OVERSAMPLING * n_level)
    sigma_mm = BLUR_PX * side_mm / n_level
    return Banded.of(gaussian(centres_mm(n_source, side_mm), centres_mm(n_image, side_mm), sigma_mm))


class Resolution:
    """Frames of one `shape`, warped by deformations on one `grid` and compared on pixels of about `pixel_mm`.

    The attributes `shape` and `pixel_mm` are those of the compared images, whose sides are whole `cells`. `at_cells`
    maps a deformation to its displacement at the centre of each cell. `source_shape` is that of the `sources`.
    """

    def __init__(self, shape: Shape, grid: SplineGrid, pixel_mm: float) -> None:
        extent = self._extent_mm = grid.extent_mm
        rows, columns = (max(2, round(min(n, side / pixel_mm) / CELL_PX)) for n, side in zip(shape, extent))
        self.cells: Shape = (rows, columns)
        self.shape: Shape = (rows * CELL_PX, columns * CELL_PX)
        self.pixel_mm = (extent[0] / self.shape[0], extent[1] / self.shape[1])
        self._blur = [_antialiasing(n, n_level, side) for n, n_level, side in zip(shape, self.shape, extent)]
        self.source_shape: Shape = (len(self._blur[0].first), len(self._blur[1].first))
        at_pixels = grid.at_pixels(self.shape)
        self._to_rows, self._to_columns = Banded.of(at_pixels.rows.astype(float)), at_pixels.columns.T.copy()
        self.at_cells = grid.at_pixels((rows, columns))

    def sources(self, frames: Floats) -> Floats:
        """Normalised frames (frame, row, column), blurred and subsampled, ready for `warp`."""
        return np.array([separable(self._blur[0], frame, self._blur[1]) for frame in frames])

    def warp(self, sources: Floats, control_mm: Floats, out: Floats | None = None) -> Floats:
        """The `sources`, each under its deformation in `control_mm`, as (frame, row, column) on this level's pixels."""
        out = np.empty((len(sources), *self.shape), np.float32) if out is None else out
        _warp_each(sources, self._to_rows, control_mm @ self._to_columns, self._extent_mm, out)
        return out

    def compare(self, warped: Floats, guides: Floats) -> Evidence:
        """The cost's gradient, Hessian and residual for the `warped` frames, against `guides` (frame, K, pixel)."""
        return evidence(warped, guides.reshape(len(warped), -1, *self.shape), self.pixel_mm)

    def misfit(self, warped: Floats, guides: Floats) -> float:
        """The mean over frames and windows of the log residual variance. Lower means that the frames agree better."""
        return float(np.log(self.compare(warped, guides).residual).mean())


class Level(Resolution):
    """One level of the pyramid.

    Deformations are always held on the finest grid, but a level finds their changes on its own `grid`. `coarsen`
    maps from the finest grid to that one, and `refine` maps back.
    """

    def __init__(self, shape: Shape, finest: SplineGrid, scale: Scale) -> None:
        super().__init__(shape, finest, scale.pixel_mm)
        self._step_limit_mm = MAX_STEP_PX * scale.pixel_mm
        self._cell_mm2 = np.float32(finest.extent_mm[0] * finest.extent_mm[1] / (self.cells[0] * self.cells[1]))
        grid = self.grid = SplineGrid(finest.extent_mm, scale.spacing_mm)
        self.stiffness = Stiffness(grid, scale.bending, scale.membrane_per_mm2)
        self.coarsen, self.refine = grid.fitted_to(finest), finest.fitted_to(grid)
        own_cells = grid.at_pixels(self.cells)
        self._gather, self._overlaps = own_cells.adjoint(), overlaps(own_cells)

    def step(self, found: Evidence, stencil: Floats, restoring: Floats, downdate: Floats | None = None) -> Floats:
        """The Gauss-Newton step (frame, 2, control row, control column), in mm on the finest grid.

        The penalty is given on this level's grid: by its `stencil`, its gradient `restoring` and, if it has one,
        its `low_rank_downdate`.
        """
        if downdate is None:
            downdate = np.empty((len(restoring), 0, restoring[0].size), np.float32)
        force = self._gather(found.force) * self._cell_mm2 + restoring
        data = self._overlaps(found.curvature * self._cell_mm2)
        return self.refine(solve(data, stencil, downdate, force, self._step_limit_mm))


class Pyramid:
    """The `levels` for one geometry, coarsest first, the finest `grid`, and the `search` at `SEARCHED_LEVEL`.

    `at_pixels` maps a deformation to its displacement (2, row, column) in mm. Raises as `check_geometry` does.
    """

    def __init__(self, shape: Shape, pixel_mm: PixelSize) -> None:
        check_geometry(shape, pixel_mm)
        self.pixel_mm = pixel_mm
        self.grid = SplineGrid((shape[0] * pixel_mm[0], shape[1] * pixel_mm[1]), SCALES[-1].spacing_mm)
        self.levels = [Level(shape, self.grid, scale) for scale in SCALES]
        self.search = WideSearch(self.levels[SEARCHED_LEVEL].shape, self.levels[SEARCHED_LEVEL].pixel_mm, self.grid)
        self.at_pixels = self.grid.at_pixels(shape)

    def apply(self, image: NDArray[Any], control_mm: Floats) -> tuple[NDArray[Any], Floats]:
        """An original frame (row, column) under its deformation, and the displacement (2, row, column) in mm."""
        displacement_mm = self.at_pixels(control_mm)
        return warp_cubic(image, displacement_mm, self.pixel_mm), displacement_mm


pyramid_for = functools.lru_cache(16)(Pyramid)


def normalised(images: NDArray[Any]) -> Floats:
    """The magnitude of each of `images` (frame, row, column) over its mean, less one. A blank frame becomes zero."""
    return _normalised(np.ascontiguousarray(magnitude(images)))


@kernel
def _normalised(images: Floats) -> Floats:
    out, sums = np.empty_like(images), np.empty(images.shape[2])
    for t in range(len(images)):
        sums[:] = 0
        for i in range(images.shape[1]):
            for j in range(len(sums)):
                sums[j] += abs(images[t, i, j])
        total = 0.0
        for j in range(len(sums)):  # Numba's `sum` would make every process import SciPy's BLAS
            total += sums[j]
        mean = np.float32(total / images[t].size)
        divisor, pixels, into = mean if mean > 0 else np.float32(1), images[t].ravel(), out[t].ravel()
        for j in range(len(into)):
            into[j] = min((abs(pixels[j]) - mean) / divisor, np.float32(BRIGHTEST))
    return out


@kernel
def _warp_each(sources: Floats, to_rows: Banded, control_rows_mm: Floats, extent_mm: PixelSize, out: Floats) -> None:
    """Finish evaluating each spline, which is already known at every column, and sample the source under it."""
    displacement_mm = np.empty((2, out.shape[1], out.shape[2]), np.float32)
    for t in range(len(out)):
        for component in range(2):
            filter_rows(to_rows, control_rows_mm[t, component], displacement_mm[component])
        warp_linear(sources[t], displacement_mm, extent_mm, out[t])
