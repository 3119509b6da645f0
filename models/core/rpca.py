"""Principal components of a series, plain and robust. A matrix is (frame, pixel)."""

import numpy as np

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.core.compute import kernel

THRESHOLD_SAMPLES = 4096
MAX_EXACT_FRAMES, SPARE_DIRECTIONS, SUBSPACE_ITERATIONS = 128, 2, 2


def leading_directions(gram: Floats | Doubles, rank: int) -> Floats:
    """The `rank` leading eigenvectors (component, frame) of a matrix's product with its transpose."""
    return np.ascontiguousarray(np.linalg.eigh(gram.astype(float))[1][:, ::-1][:, :rank].T, np.float32)


def principal_directions(matrix: Floats, rank: int, row_scale: Floats | None = None) -> Floats:
    """The `leading_directions` of a matrix, whose rows are first multiplied by `row_scale`.

    With many frames they come from seeded subspace iteration, whose cost grows only with the number of frames.
    """
    scale = np.ones((len(matrix), 1), np.float32) if row_scale is None else row_scale[:, None]
    if len(matrix) <= MAX_EXACT_FRAMES:
        return leading_directions(matrix @ matrix.T * scale * scale.T, rank)
    basis = np.random.default_rng(0).standard_normal((len(matrix), rank + SPARE_DIRECTIONS), np.float32)
    for _ in range(SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(scale * (matrix @ ((basis * scale).T @ matrix).T))[0]
    projected = (basis * scale).T @ matrix
    return leading_directions(projected @ projected.T, rank) @ basis.T


def without_outliers(matrix: Floats, rank: int, sparsity: float, iterations: int = 1) -> Floats:
    """M - S, where M = L + S + noise by GoDec (Zhou and Tao, 2011).

    It alternates L = the best fit of that `rank` to M - S, and S = the largest entries of M - L, which are a
    share `sparsity` of all. The threshold comes from a regular sample of the entries, so the result is repeatable.
    """
    cleaned = matrix
    for _ in range(iterations):
        cleaned = low_rank(cleaned, rank)
        stride = matrix.size // THRESHOLD_SAMPLES | 1
        sample = np.abs(matrix.ravel()[::stride] - cleaned.ravel()[::stride])
        kept = int((1 - sparsity) * (len(sample) - 1))
        _restore_inliers(matrix.ravel(), np.partition(sample, kept)[kept], cleaned.ravel())
    return cleaned


def low_rank(matrix: Floats, rank: int) -> Floats:
    """The best fit of a `rank`."""
    directions = principal_directions(matrix, rank)
    return directions.T @ (directions @ matrix)


@kernel
def _restore_inliers(entries: Floats, threshold: float, fitted: Floats) -> None:
    for j in range(len(entries)):
        fitted[j] = fitted[j] if abs(entries[j] - fitted[j]) > threshold else entries[j]
