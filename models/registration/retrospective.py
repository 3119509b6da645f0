"""The slice-tracking paper's own registration of a finished series (its sections 2.2 and 2.3).

Frames are registered to the last by local cross-correlation, with linear B-splines and BFGS, on grids that grow to
10 x 10. With PLSR only the last 30% are registered, and the rest are predicted from a navigator.

The paper has no penalty. A faint one is added here, or control points in the air would wander.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core import plsr
from stillheart.models.core.arrays import Doubles, Floats, PixelSize
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.registration.pyramid import Resolution, normalised
from stillheart.models.registration.similarity import plain_force

TRAINING_SHARE, N_COMPONENTS = 0.3, 4  # from the paper, as is the finest grid

# The rest are empirical.
LEVELS = ((8.0, 3), (4.0, 5), (2.0, 10))  # the pixel size in mm, and the control points along each side
MAX_ITERATIONS, GRADIENT_TOLERANCE, STEP_TOLERANCE = 25, 1e-2, 1e-3  # for BFGS; the last is relative
MEMBRANE_PER_MM2 = 0.004
NAVIGATOR_MM, NAVIGATOR_SAMPLES = 45.0, 12  # the side of the box, and about how many samples are taken along it
PLACING_BLUR_MM = 2.0
ENHANCEMENT_FRAMES = 5  # a mean over about one breath, which leaves the slower change of contrast
ENHANCEMENT_FLOOR = 0.25  # of the strongest breathing signal, so that a box where nothing changes cannot win
MIN_VARIANCE, MIN_SD = 1e-12, 1e-9  # keep featureless frames from dividing by zero


def linear_grid(extent_mm: PixelSize, n_points: int) -> SplineGrid:
    """Linear B-splines with `n_points` control points along each side, the outermost on the image's edges."""
    return SplineGrid(extent_mm, (extent_mm[0] / (n_points - 1), extent_mm[1] / (n_points - 1)), degree=1)


def register_to_last(
    images: NDArray[Any], pixel_mm: PixelSize, *, use_plsr: bool, navigator: Sequence[int] | None
) -> Floats:
    """The displacement (frame, 2, row, column) in mm of `images` (frame, row, column), which are in time order.

    `navigator` is the box (top, left, bottom, right) in pixels. By default it is placed automatically. Raises
    `ValueError` if it is not inside the image.
    """
    frames, shape = normalised(images), (images.shape[1], images.shape[2])
    if navigator is not None and not (
        len(navigator) == 4
        and 0 <= navigator[0] < navigator[2] <= shape[0]
        and 0 <= navigator[1] < navigator[3] <= shape[1]
    ):
        raise ValueError(f"the navigator must be top, left, bottom and right inside {shape[0]} x {shape[1]} pixels")
    grids = [linear_grid((shape[0] * pixel_mm[0], shape[1] * pixel_mm[1]), n) for _, n in LEVELS]
    levels = [_Level(Resolution(shape, grid, size_mm), grid, frames[-1:]) for grid, (size_mm, _) in zip(grids, LEVELS)]
    refinements = [fine.fitted_to(coarse) for coarse, fine in zip([grids[0], *grids], grids)]

    def register(frame: Floats) -> Floats:
        control_mm = np.zeros((1, 2, *grids[0].shape), np.float32)
        for level, refine in zip(levels, refinements):
            control_mm = level.minimise(frame, refine(control_mm))
        return control_mm.ravel()

    first = len(frames) - math.ceil(TRAINING_SHARE * len(frames)) if use_plsr else 0
    last_mm = np.zeros(2 * math.prod(grids[-1].shape))  # the reference does not move
    control_mm = np.array([*map(register, frames[first:-1]), last_mm])
    if first:
        traces = _traces(frames, navigator or _place_navigator(frames, first, pixel_mm))
        control_mm = np.vstack([plsr.predict(traces[first:], control_mm, traces[:first], N_COMPONENTS), control_mm])
    fields = control_mm.reshape(-1, 2, *grids[-1].shape).astype(np.float32)
    return grids[-1].at_pixels(shape)(np.array([grids[-1].unfolded(field) for field in fields]))


class _Level:
    """The cost is the sum over windows of log(1 - correlation^2) / 2, apart from a floor and the frame's variance."""

    def __init__(self, resolution: Resolution, grid: SplineGrid, reference: Floats) -> None:
        self._resolution, self._shape = resolution, (1, 2, *grid.shape)
        self._guide = resolution.warp(resolution.sources(reference), np.zeros(self._shape, np.float32))
        self._gather = resolution.at_cells.adjoint()
        steps = np.diff(np.eye(grid.shape[0]), axis=0)
        self._laplacian = MEMBRANE_PER_MM2 * steps.T @ steps

    def minimise(self, frame: Floats, start_mm: Floats) -> Floats:
        source = self._resolution.sources(frame[None])

        def cost(flat_mm: Doubles) -> tuple[float, Doubles]:
            control_mm = flat_mm.reshape(self._shape)
            found = self._resolution.compare(self._resolution.warp(source, control_mm.astype(np.float32)), self._guide)
            restoring = self._laplacian @ control_mm + control_mm @ self._laplacian
            value = np.log(found.residual).sum(dtype=float) + np.sum(control_mm * restoring)
            return value / 2, (self._gather(plain_force(found)) + restoring).ravel()

        options = {"maxiter": MAX_ITERATIONS, "gtol": GRADIENT_TOLERANCE, "xrtol": STEP_TOLERANCE}
        best = scipy.optimize.minimize(cost, start_mm.ravel(), jac=True, method="BFGS", options=options)
        return np.asarray(best.x, np.float32).reshape(self._shape)


def _place_navigator(frames: Floats, first_trained: int, pixel_mm: PixelSize) -> list[int]:
    """The box that changes most with breathing, and least with the contrast agent."""
    smooth = ndimage.gaussian_filter(frames, (0, *np.divide(PLACING_BLUR_MM, pixel_mm)))
    sides = np.minimum(np.rint(np.divide(NAVIGATOR_MM, pixel_mm)).astype(int), frames.shape[1:])
    breathing = smooth[first_trained:].var(axis=0)
    slow = ndimage.uniform_filter1d(smooth, ENHANCEMENT_FRAMES, axis=0)
    enhancing = np.mean((slow - smooth[first_trained:].mean(axis=0)) ** 2, axis=0)
    signal, nuisance = (ndimage.uniform_filter(power, sides, mode="constant") for power in (breathing, enhancing))
    ratio = signal / (nuisance + ENHANCEMENT_FLOOR * signal.max() + MIN_VARIANCE)
    centre = np.unravel_index(np.argmax(ratio), ratio.shape)
    corner = np.clip(centre - sides // 2, 0, frames.shape[1:] - sides)
    return [*corner, *(corner + sides)]


def _traces(frames: Floats, box: Sequence[int]) -> Doubles:
    """The navigator's pixels (frame, sample), coarsely, with each frame's brightness and contrast taken out."""
    window = frames[:, box[0] : box[2], box[1] : box[3]].astype(float)
    down, across = np.maximum(np.array(window.shape[1:]) // NAVIGATOR_SAMPLES, 1)
    traces = ndimage.uniform_filter(window, (0, down, across))[:, ::down, ::across].reshape(len(frames), -1)
    return np.asarray((traces - traces.mean(axis=1, keepdims=True)) / (traces.std(axis=1, keepdims=True) + MIN_SD))
