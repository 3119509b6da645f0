"""Principal components of a series, plain and robust. A matrix is (frame, pixel)."""

import numpy as np

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.core.compute import kernel

# These trade accuracy for speed, and are empirical.
THRESHOLD_SAMPLES = 4096  # entries from which the threshold for outliers is estimated
MAX_EXACT_FRAMES = 128  # with more, subspace iteration takes the place of the full eigendecomposition
SUBSPACE_ITERATIONS = 2
SPARE_DIRECTIONS = 2  # iterated beyond the rank, so that the last wanted ones converge too


def leading_directions(gram: Floats | Doubles, rank: int) -> Floats:
    """The `rank` leading eigenvectors (component, frame) of `gram` (frame, frame), a matrix times its transpose."""
    _, ascending = np.linalg.eigh(gram.astype(float))
    leading = ascending[:, ::-1][:, :rank]
    return np.ascontiguousarray(leading.T, np.float32)


def principal_directions(matrix: Floats, rank: int, row_scale: Floats | None = None) -> Floats:
    """The `leading_directions` (component, frame) of a matrix whose rows are first multiplied by `row_scale`.

    With many frames they come from seeded subspace iteration, whose cost grows only with the number of frames.
    """
    scale = np.ones((len(matrix), 1), np.float32) if row_scale is None else row_scale[:, None]
    if len(matrix) <= MAX_EXACT_FRAMES:
        return leading_directions(matrix @ matrix.T * scale * scale.T, rank)
    basis = np.random.default_rng(0).standard_normal((len(matrix), rank + SPARE_DIRECTIONS), np.float32)
    for _ in range(SUBSPACE_ITERATIONS):
        projected = (basis * scale).T @ matrix
        basis, _ = np.linalg.qr(scale * (matrix @ projected.T))
    projected = (basis * scale).T @ matrix
    return leading_directions(projected @ projected.T, rank) @ basis.T


def without_outliers(matrix: Floats, rank: int, sparsity: float, iterations: int = 1) -> Floats:
    """A matrix M without its sparse part S, where M = L + S + noise by GoDec (Zhou and Tao, 2011).

    It alternates L = the best fit of that `rank` to M - S, and S = the largest entries of M - L, which are a
    share `sparsity` of all. The threshold comes from a regular sample of the entries, so the result is repeatable.
    """
    cleaned = matrix
    for _ in range(iterations):
        cleaned = low_rank(cleaned, rank)
        stride = (matrix.size // THRESHOLD_SAMPLES) | 1  # odd, since an even one may meet only a few image columns
        sample = np.abs(matrix.ravel()[::stride] - cleaned.ravel()[::stride])
        kept = int((1 - sparsity) * (len(sample) - 1))
        _restore_inliers(matrix.ravel(), np.partition(sample, kept)[kept], cleaned.ravel())
    return cleaned


def low_rank(matrix: Floats, rank: int) -> Floats:
    """The least-squares approximation of a matrix (frame, pixel) by one of at most that `rank`."""
    directions = principal_directions(matrix, rank)
    return directions.T @ (directions @ matrix)


@kernel
def _restore_inliers(entries: Floats, threshold: float, fitted: Floats) -> None:
    """Put the `entries` back into `fitted`, except those further from it than the `threshold`."""
    for j in range(len(entries)):
        fitted[j] = fitted[j] if abs(entries[j] - fitted[j]) > threshold else entries[j]
