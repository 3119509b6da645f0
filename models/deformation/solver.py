"""The Gauss-Newton step: preconditioned conjugate gradients on the control grid.

A control point is coupled only to those within `REACH` of it, so a matrix is a stencil: for each of the
`WIDTH`^2 offsets, one entry for each control point in row-major order. Entries that leave the grid are zero.
"""

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import kernel
from stillheart.models.deformation.spline import DEGREE, Separable

REACH = DEGREE
WIDTH = 2 * REACH + 1
ITERATIONS = 14  # empirical; an exact solve is wasted on a linearisation
CONVERGED = 1e-8  # empirical: a squared norm of the preconditioned residual that leaves no step worth taking
N_PARTIAL_SUMS = 32  # of a dot product, which the processor forms side by side
f32 = np.float32


def overlaps(basis: Separable) -> Separable:
    """The map from weights w (..., row, column) at the points of `basis` to the entries of B' diag(w) B.

    Along each axis it gives the sums of w B_i B_j for j = i to i + `REACH`; symmetry gives the rest.
    """

    def products(matrix: Floats) -> Floats:
        padded = np.pad(matrix, ((0, 0), (0, REACH)))
        return np.concatenate([(matrix * padded[:, k : k + matrix.shape[1]]).T for k in range(REACH + 1)])

    return Separable(products(basis.rows), products(basis.columns))


@kernel
def multiply(stencil: Floats, fields: Floats) -> Floats:
    """Apply a scalar stencil (offset, point) to each of `fields` (field, control row, control column)."""
    n_points, n_columns = stencil.shape[1], fields.shape[2]
    margin = REACH * (n_columns + 1)
    padded, out = np.zeros(n_points + 2 * margin, f32), np.zeros(fields.shape, f32)
    for t in range(len(fields)):
        source, target = fields[t].ravel(), out[t].ravel()
        for j in range(n_points):
            padded[margin + j] = source[j]
        for k in range(WIDTH**2):
            shifted = padded[(k // WIDTH) * n_columns + k % WIDTH :]
            for j in range(n_points):
                target[j] += stencil[k, j] * shifted[j]
    return out


@kernel
def solve(data: Floats, stiffness: Floats, downdate: Floats, force: Floats, limit_mm: float) -> Floats:
    """For each frame, the step x in mm that solves (data + stiffness - downdate' downdate) x = -force.

    `data` (frame, 3, ...) is the `overlaps` of the curvature, and `stiffness` is a scalar stencil. `downdate`
    (frame, mode, 2 x point) is from `stiffness.low_rank_downdate`, and may have no modes. `force` and the result
    are (frame, 2, control row, control column). No control point moves further than `limit_mm`.
    """
    n_rows, n_columns = force.shape[2:]
    steps = np.zeros(force.shape, f32)
    matrix = np.empty((3, WIDTH**2, n_rows * n_columns), f32)
    for t in range(len(force)):
        _assemble(data[t], stiffness, n_rows, n_columns, matrix)
        _conjugate_gradients(matrix, downdate[t], force[t].ravel(), n_columns, steps[t].ravel())
        down, across = steps[t, 0].ravel(), steps[t, 1].ravel()
        for j in range(len(down)):
            scale = f32(-1) / max(f32(1), np.sqrt(down[j] ** 2 + across[j] ** 2) / f32(limit_mm))
            down[j] *= scale
            across[j] *= scale
    return steps


@kernel
def _assemble(data: Floats, stiffness: Floats, n_rows: int, n_columns: int, matrix: Floats) -> None:
    """Fill `matrix` (3, offset, point) with the row-row, row-column and column-column stencils of data + stiffness."""
    for c in range(3):
        on_diagonal = f32(c != 1)
        for k in range(WIDTH**2):
            target = matrix[c, k]
            for j in range(len(target)):
                target[j] = on_diagonal * stiffness[k, j]
            a, b = k // WIDTH - REACH, k % WIDTH - REACH
            for i in range(max(0, -a), n_rows - max(a, 0)):
                row, start = np.uint32(abs(a) * n_rows + i + min(a, 0)), abs(b) * n_columns
                into = i * n_columns + max(0, -b)
                for j in range(n_columns - abs(b)):
                    target[np.uint32(into + j)] += data[c, row, np.uint32(start + j)]


@kernel
def _dot(first: Floats, second: Floats, partial_sums: Floats) -> np.float32:
    """The dot product, with `partial_sums` as scratch space. `np.dot` would make every process import SciPy's BLAS."""
    n_whole = len(first) - len(first) % N_PARTIAL_SUMS
    partial_sums[:] = 0
    for start in range(0, n_whole, N_PARTIAL_SUMS):
        for k in range(len(partial_sums)):
            partial_sums[k] += first[np.uint32(start + k)] * second[np.uint32(start + k)]
    for j in range(n_whole, len(first)):
        partial_sums[j - n_whole] += first[j] * second[j]
    total = f32(0)
    for k in range(N_PARTIAL_SUMS):
        total += partial_sums[k]
    return total


@kernel
def _conjugate_gradients(matrix: Floats, downdate: Floats, right: Floats, n_columns: int, x: Floats) -> None:
    """Preconditioned by each control point's own 2 x 2 block. Vectors hold the row components, then the others."""
    n, margin = matrix.shape[2], REACH * (n_columns + 1)
    rr, rc, cc = matrix[0, WIDTH**2 // 2], matrix[1, WIDTH**2 // 2], matrix[2, WIDTH**2 // 2]
    padded = np.zeros(2 * (n + margin), f32)
    direction = padded[margin : margin + 2 * n]
    residual, z, product = right.copy(), np.empty(2 * n, f32), np.empty(2 * n, f32)
    r_across, z_across, product_across = residual[n:], z[n:], product[n:]
    previous, partial_sums = f32(1), np.empty(N_PARTIAL_SUMS, f32)
    for _ in range(ITERATIONS):
        for j in range(n):
            inverse = f32(1) / (rr[j] * cc[j] - rc[j] * rc[j])
            z[j] = (cc[j] * residual[j] - rc[j] * r_across[j]) * inverse
            z_across[j] = (rr[j] * r_across[j] - rc[j] * residual[j]) * inverse
        squared_norm = _dot(residual, z, partial_sums)
        if not squared_norm > CONVERGED:
            return
        beta = squared_norm / previous
        for j in range(2 * n):
            direction[j] = z[j] + beta * direction[j]
            product[j] = 0
        for k in range(WIDTH**2):
            down = padded[(k // WIDTH) * n_columns + k % WIDTH :]
            across = down[n:]
            for j in range(n):
                product[j] += matrix[0, k, j] * down[j] + matrix[1, k, j] * across[j]
                product_across[j] += matrix[1, k, j] * down[j] + matrix[2, k, j] * across[j]
        for m in range(len(downdate)):
            along = _dot(downdate[m], direction, partial_sums)
            for j in range(2 * n):
                product[j] -= along * downdate[m, j]
        curvature = _dot(direction, product, partial_sums)
        if not curvature > 0:
            return
        length = squared_norm / curvature
        for j in range(2 * n):
            x[j] += length * direction[j]
            residual[j] -= length * product[j]
        previous = squared_norm
