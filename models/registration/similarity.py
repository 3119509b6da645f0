"""The similarity measure: how well a few guide images explain a frame, window by window.

In each window w the warped frame f is regressed on a constant and K guides, leaving a residual of variance r_w:

    cost = sum over w of  (1 + 1 / k) log(r_w / (r_w + k r)) / 2

Here r_w includes a floor, r is its harmonic mean over the frame, held fixed, and k is `OUTLIER_RATIO`.
With one guide this is a function of the squared local correlation, so an inverted contrast does no harm. With
several, tissues may change contrast independently, as they do at a null or in the bolus. The cost levels off,
so a window that nothing explains has no pull.

Regressing the guides out of the frame's gradient as well gives the Gauss-Newton terms with the regression
coefficients eliminated (variable projection). All of it follows from window means of products.
"""

from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Floats, PixelSize
from stillheart.models.core.compute import kernel

CELL_PX = 4  # a window is 3 x 3 cells weighted 1-2-1, which is a Gaussian of sigma 3 pixels
N_OTHER_TERMS = 4  # beside the guides: a constant, the two components of the frame's gradient, and the frame

# The rest are empirical, for frames that are scaled to a mean magnitude of one.
VARIANCE_FLOOR = 0.09**2  # added to each residual, so that no window counts as a perfect fit
MIN_PIVOT = 1e-5  # keeps a flat first guide from dividing by zero
# The guides after the first are shrunk. Their weak directions are mostly the misalignment of other frames,
# and would explain this frame's misalignment away.
RIDGE, RELATIVE_RIDGE = 0.03**2, 0.002
# Where the guides explain little, the frame's gradient is mostly noise, and its apparent curvature would hold
# back the pull of the windows around it.
CURVATURE_DISCOUNT = 0.9  # the share of it that is dropped where they explain nothing
# An edge that no guide has yet, such as the arriving bolus, would drag the frame toward any edge nearby.
OUTLIER_RATIO = 2.0
f32 = np.float32


class Evidence(NamedTuple):
    """The Gauss-Newton terms of the cost, each (frame, ..., cell row, cell column), per unit of area.

    `force` (2) is the gradient of the cost with respect to the displacement in mm, and `curvature` (3) holds the
    row-row, row-column and column-column entries of its Hessian. `residual` is r_w.
    """

    force: Floats
    curvature: Floats
    residual: Floats

    def weighted(self, weights: Floats) -> "Evidence":
        """The terms of a cost in which each frame or cell has one of these `weights`."""
        return self._replace(force=self.force * weights, curvature=self.curvature * weights)


@kernel
def evidence(frames: Floats, guides: Floats, pixel_mm: PixelSize) -> Evidence:
    """Compare `frames` (frame, row, column) with their `guides` (frame, K, row, column). Sides are whole cells."""
    n_frames, n_guides, height, width = guides.shape
    cells = (height // CELL_PX, width // CELL_PX)
    n = n_guides + N_OTHER_TERMS
    out = Evidence(
        np.empty((n_frames, 2, *cells), f32),
        np.empty((n_frames, 3, *cells), f32),
        np.empty((n_frames, *cells), f32),
    )
    moments = np.empty((n, n, *cells), f32)
    for t in range(n_frames):
        _cell_sums(frames[t], guides[t], pixel_mm, moments)
        for a in range(n):
            for b in range(a, n):
                _to_window_means(moments[a, b])
        _weigh(
            moments.reshape(n, n, -1),
            out.force[t].reshape(2, -1),
            out.curvature[t].reshape(3, -1),
            out.residual[t].ravel(),
        )
    return out


def plain_force(found: Evidence) -> Floats:
    """The gradient (frame, 2, cell row, cell column) of the sum of log(r_w) / 2, a cost that does not level off."""
    ratio = found.residual * np.mean(1 / found.residual, axis=(1, 2), keepdims=True)
    return np.asarray(found.force * ((OUTLIER_RATIO + ratio) / (OUTLIER_RATIO + 1))[:, None])


@kernel
def _cell_sums(frame: Floats, guides: Floats, pixel_mm: PixelSize, sums: Floats) -> None:
    """Sum over each cell the products of every pair of: one, the guides, the frame's gradient, and the frame."""
    n_guides, height, width = guides.shape
    n = n_guides + N_OTHER_TERMS
    band = np.zeros((n, CELL_PX, width), f32)
    line = np.empty(width, f32)
    per_row, per_column = f32(0.5 / pixel_mm[0]), f32(0.5 / pixel_mm[1])
    for cell_row in range(height // CELL_PX):
        for k in range(CELL_PX):
            i = CELL_PX * cell_row + k
            above, here, below = frame[max(i - 1, 0)], frame[i], frame[min(i + 1, height - 1)]
            for g in range(n_guides):
                for j in range(width):
                    band[1 + g, k, j] = guides[g, i, j]
            for j in range(width):
                band[0, k, j] = 1
                band[n - 3, k, j] = (below[j] - above[j]) * per_row
                band[n - 1, k, j] = here[j]
            for j in range(width - 2):
                band[n - 2, k, j + 1] = (here[j + 2] - here[j]) * per_column
            band[n - 2, k, 0] = (here[1] - here[0]) * per_column
            band[n - 2, k, width - 1] = (here[width - 1] - here[width - 2]) * per_column
        for a in range(n):
            for b in range(a, n):
                for j in range(width):
                    total = f32(0)
                    for k in range(CELL_PX):
                        total += band[a, k, j] * band[b, k, j]
                    line[j] = total
                for j in range(width // CELL_PX):
                    total = f32(0)
                    for k in range(CELL_PX):
                        total += line[CELL_PX * j + k]
                    sums[a, b, cell_row, j] = total


@kernel
def _to_window_means(sums: Floats) -> None:
    """Smooth cell sums by 1-2-1 along both axes, repeating the edges, and divide by the weight."""
    height, width = sums.shape
    flat, n_cells = sums.ravel(), sums.size
    across = np.empty(n_cells + 2 * width, f32)
    inner = across[width:]
    for j in range(n_cells - 2):
        inner[j + 1] = flat[j] + f32(2) * flat[j + 1] + flat[j + 2]
    for i in range(height):
        inner[i * width] = f32(3) * sums[i, 0] + sums[i, 1]
        inner[(i + 1) * width - 1] = f32(3) * sums[i, width - 1] + sums[i, width - 2]
    for j in range(width):
        across[j], inner[n_cells + j] = inner[j], inner[n_cells - width + j]
    below = across[2 * width :]
    for j in range(n_cells):
        flat[j] = (across[j] + f32(2) * inner[j] + below[j]) * f32(1 / (16 * CELL_PX**2))


@kernel
def _weigh(moments: Floats, force: Floats, curvature: Floats, residuals: Floats) -> None:
    """Eliminate the constant and the guides from each window's moments, and weight what is left."""
    n, _, n_windows = moments.shape
    down, across, frame = n - 3, n - 2, n - 1
    variance, ridge, inverse = np.empty(n_windows, f32), np.empty(n_windows, f32), np.empty(n_windows, f32)
    for p in range(down):
        if p == 1:
            for w in range(n_windows):
                variance[w], ridge[w] = max(moments[frame, frame, w], f32(0)), RIDGE
            for g in range(1, down):
                for w in range(n_windows):
                    ridge[w] += f32(RELATIVE_RIDGE) * max(moments[g, g, w], f32(0))
        for w in range(n_windows):
            inverse[w] = f32(1) / (max(moments[p, p, w], f32(0)) + (ridge[w] if p > 1 else f32(MIN_PIVOT)))
        for a in range(p + 1, n):
            for b in range(a, n):
                target, left, right = moments[a, b], moments[p, a], moments[p, b]
                for w in range(n_windows):
                    target[w] -= left[w] * right[w] * inverse[w]

    precision = f32(0)
    for w in range(n_windows):
        residuals[w] = max(moments[frame, frame, w], f32(0)) + f32(VARIANCE_FLOOR)
        precision += f32(1) / residuals[w]
    harmonic_mean = f32(n_windows) / precision
    for w in range(n_windows):
        residual = residuals[w]
        weight = f32(OUTLIER_RATIO + 1) / (residual * (f32(OUTLIER_RATIO) + residual / harmonic_mean))
        force[0, w], force[1, w] = weight * moments[down, frame, w], weight * moments[across, frame, w]
        explained = max(f32(1) - residual / (variance[w] + f32(VARIANCE_FLOOR)), f32(0))
        weight *= f32(1 - CURVATURE_DISCOUNT) + f32(CURVATURE_DISCOUNT) * explained
        curvature[0, w] = weight * max(moments[down, down, w], f32(0))
        curvature[1, w] = weight * moments[down, across, w]
        curvature[2, w] = weight * max(moments[across, across, w], f32(0))
