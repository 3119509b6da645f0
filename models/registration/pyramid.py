"""The resolutions at which frames are registered, and one Gauss-Newton step at each.

Every length is in millimetres, so the work depends on the field of view and not on the matrix.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats, PixelSize, Shape, check_geometry
from stillheart.models.core.compute import kernel
from stillheart.models.core.filters import Banded, centres_mm, filter_rows, gaussian, separable
from stillheart.models.deformation.resample import warp_cubic, warp_linear
from stillheart.models.deformation.solver import overlaps, solve
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.deformation.stiffness import Stiffness
from stillheart.models.registration.similarity import CELL_PX, Evidence, evidence


class Scale(NamedTuple):
    """The pixel size, control point spacing and penalty weights of one level."""

    pixel_mm: float
    spacing_mm: float
    bending: float
    membrane_per_mm2: float


SCALES = (Scale(8.0, 56.0, 500.0, 0.3), Scale(4.0, 28.0, 1000.0, 0.3), Scale(1.3, 14.0, 500.0, 10.0))
BLUR_PX = 0.35
OVERSAMPLING = 2  # a source is finer than its level, so that linear interpolation blurs it alike at every shift
MAX_STEP_PX = 1.2
BRIGHTEST = 30.0  # times the mean magnitude; a spike above this would swamp single-precision sums
WORSE_BY = 0.03  # in mean log residual


class Resolution:
    """Frames of one `shape`, warped by deformations on one `grid` and compared on pixels of about `pixel_mm`."""

    def __init__(self, shape: Shape, grid: SplineGrid, pixel_mm: float) -> None:
        extent = self._extent_mm = grid.extent_mm
        rows, columns = (max(2, round(min(n, side / pixel_mm) / CELL_PX)) for n, side in zip(shape, extent))
        self.shape: Shape = (rows * CELL_PX, columns * CELL_PX)
        self.pixel_mm = (extent[0] / self.shape[0], extent[1] / self.shape[1])
        self._blur = [
            Banded.of(gaussian(centres_mm(min(n, OVERSAMPLING * m), side), centres_mm(n, side), BLUR_PX * side / m))
            for n, m, side in zip(shape, self.shape, extent)
        ]
        at_pixels = grid.at_pixels(self.shape)
        self._to_rows, self._to_columns = Banded.of(at_pixels.rows.astype(float)), at_pixels.columns.T.copy()
        self.at_cells = grid.at_pixels((rows, columns))

    def sources(self, frames: Floats) -> Floats:
        """Normalised frames (frame, row, column), blurred for this level."""
        return np.array([separable(self._blur[0], frame, self._blur[1]) for frame in frames])

    def warp(self, sources: Floats, control_mm: Floats, out: Floats | None = None) -> Floats:
        """The `sources`, each under its deformation, on this level's pixels."""
        out = np.empty((len(sources), *self.shape), np.float32) if out is None else out
        _warp_each(sources, self._to_rows, control_mm @ self._to_columns, self._extent_mm, out)
        return out

    def compare(self, warped: Floats, guides: Floats) -> Evidence:
        """What the `guides` (frame, K, pixel) say about the `warped` frames."""
        return evidence(warped, guides.reshape(len(warped), -1, *self.shape), self.pixel_mm)

    def misfit(self, warped: Floats, guides: Floats) -> float:
        """The mean over frames and windows of the log residual variance."""
        return float(np.log(self.compare(warped, guides).residual).mean())


class Level(Resolution):
    """One level of the pyramid. Deformations are always held on the finest grid; it changes them on its own."""

    def __init__(self, shape: Shape, finest: SplineGrid, scale: Scale) -> None:
        super().__init__(shape, finest, scale.pixel_mm)
        cells = (self.shape[0] // CELL_PX, self.shape[1] // CELL_PX)
        self._step_limit_mm = MAX_STEP_PX * scale.pixel_mm
        self._cell_mm2 = np.float32(finest.extent_mm[0] * finest.extent_mm[1] / (cells[0] * cells[1]))
        grid = self.grid = SplineGrid(finest.extent_mm, scale.spacing_mm)
        self.stiffness = Stiffness(grid, scale.bending, scale.membrane_per_mm2)
        self.coarsen, self.refine = grid.fitted_to(finest), finest.fitted_to(grid)
        own_cells = grid.at_pixels(cells)
        self._gather, self._overlaps = own_cells.adjoint(), overlaps(own_cells)

    def step(self, found: Evidence, stencil: Floats, restoring: Floats, relief: Floats | None = None) -> Floats:
        """The change of each deformation that lowers cost plus penalty. The penalty's gradient is `restoring`."""
        if relief is None:
            relief = np.empty((len(restoring), 0, restoring[0].size), np.float32)
        force = self._gather(found.force) * self._cell_mm2 + restoring
        data = self._overlaps(found.curvature * self._cell_mm2)
        return self.refine(solve(data, stencil, relief, force, self._step_limit_mm))


class Pyramid:
    """The levels for one geometry, coarsest first."""

    def __init__(self, shape: Shape, pixel_mm: PixelSize) -> None:
        check_geometry(shape, pixel_mm)
        self._pixel_mm = pixel_mm
        self.grid = SplineGrid((shape[0] * pixel_mm[0], shape[1] * pixel_mm[1]), SCALES[-1].spacing_mm)
        self.levels = [Level(shape, self.grid, scale) for scale in SCALES]
        self._at_pixels = self.grid.at_pixels(shape)

    def apply(self, image: NDArray[Any], control_mm: Floats) -> tuple[NDArray[Any], Floats]:
        """One original frame under its deformation, and that deformation's displacement at every pixel."""
        displacement_mm = self._at_pixels(control_mm)
        return warp_cubic(image, displacement_mm, self._pixel_mm), displacement_mm


pyramid_for = functools.lru_cache(8)(Pyramid)


def normalised(images: NDArray[Any]) -> Floats:
    """Each frame's magnitude over its mean, less one. A blank frame becomes zero."""
    size = np.abs(images)
    mean = size.mean(axis=(1, 2), keepdims=True, dtype=np.float64).astype(np.float32)
    size -= mean
    size /= np.where(mean > 0, mean, np.float32(1))
    return np.asarray(np.minimum(size, BRIGHTEST, out=size))


@kernel
def _warp_each(sources: Floats, to_rows: Banded, control_rows_mm: Floats, extent_mm: PixelSize, out: Floats) -> None:
    """Finish evaluating each spline, which is already known at every column, and sample the source under it."""
    displacement_mm = np.empty((2, out.shape[1], out.shape[2]), np.float32)
    for t in range(len(out)):
        for component in range(2):
            filter_rows(to_rows, control_rows_mm[t, component], displacement_mm[component])
        warp_linear(sources[t], displacement_mm, extent_mm, out[t])
