"""Principal components of a series, plain and robust. A matrix is (frame, pixel)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import TINY, Doubles, Floats

SPARSITY = 0.005  # the share of all pixels that GoDec takes for outliers; empirical, since the rPCA paper states none
# These trade accuracy for speed, and are empirical.
THRESHOLD_SAMPLES = 4096  # entries from which the threshold for outliers is estimated
GODEC_TOLERANCE, MAX_GODEC_ITERATIONS = 1e-4, 200  # it has converged when its error falls by less than this share
MAX_EXACT_FRAMES = 128  # with more, subspace iteration takes the place of the full eigendecomposition
SUBSPACE_ITERATIONS = 2
SPARE_DIRECTIONS = 2  # iterated beyond the rank, so that the last wanted ones converge too
MAX_PREDICTING_FRAMES = 64  # a longer series is dealt out into groups, so that the cost stays in proportion
SHRINKAGE = 10.0  # a direction counts as low rank if its variance is well above this many times the usual residual's
MIN_FRAMES_FOR_PAIRS = 10  # empirical; a shorter series may well have only two frames of one contrast
PRECISION = 1e-6  # of a variance that was summed in single precision


class SparsePart(NamedTuple):
    """For each frame, RMS values about the frame's mean.

    Attributes
    ----------
    total
        That of the frame itself.
    unique
        What all the other frames together leave unexplained.
    residual
        The sparse part. Two frames with the same fault would explain each other, so where there are frames to spare,
        this is what is left without the frame that helps most.
    standardised
        The residual over the norm of the weights that formed it. It would be equal in all frames if they differed
        only by noise, even in one whose contrast the others can reach only by extrapolation.
    """

    total: Doubles
    unique: Doubles
    residual: Doubles
    standardised: Doubles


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
        cleaned = _outliers_replaced(matrix, low_rank(cleaned, rank), sparsity)
    return cleaned


def converged_low_rank(matrix: Floats, rank: int, sparsity: float) -> Floats:
    """L of the GoDec in `without_outliers`, once an iteration no longer lowers the error |M - L - S|^2."""
    fitted, last_error = low_rank(matrix, rank), math.inf
    for _ in range(MAX_GODEC_ITERATIONS):
        cleaned = _outliers_replaced(matrix, fitted, sparsity)
        fitted = low_rank(cleaned, rank)
        error = float(np.sum(np.square(cleaned - fitted), dtype=float))
        if error >= (1 - GODEC_TOLERANCE) * last_error:
            break
        last_error = error
    return fitted


def _outliers_replaced(matrix: Floats, fitted: Floats, sparsity: float) -> Floats:
    """M - S: the `matrix`, with the `fitted` values in the share `sparsity` of entries where the two differ most."""
    stride = (matrix.size // THRESHOLD_SAMPLES) | 1  # odd, since an even one may meet only a few image columns
    sample = np.abs(matrix.ravel()[::stride] - fitted.ravel()[::stride])
    kept = int((1 - sparsity) * (len(sample) - 1))
    return np.where(np.abs(matrix - fitted) > np.partition(sample, kept)[kept], fitted, matrix)


def sparse_part(matrices: Floats) -> SparsePart:
    """The size (..., frame) of S in M = L + S, for `matrices` M (..., frame, pixel) of which a few frames are corrupt.

    A corrupt frame is a principal component of its own, so no fit of M itself would leave it over. Each row of L is
    therefore predicted from the other frames alone, by ridge regression. With C the covariance of the frames and
    P = (C + ridge)^-1, that gives S = diag(P)^-1 P M. The ridge shrinks the weak directions, which sets the rank
    softly.
    """
    return sparse_part_in_groups(lambda group: matrices[..., group, :], matrices.shape[-2])


def sparse_part_in_groups(matrices_of: Callable[[slice], Floats], n_frames: int) -> SparsePart:
    """`sparse_part`, of matrices that are made for one group of their frames at a time."""
    n_groups = math.ceil(n_frames / MAX_PREDICTING_FRAMES)
    parts = [_sparse_part(matrices_of(slice(first, None, n_groups))) for first in range(n_groups)]
    sizes = np.empty((len(SparsePart._fields), *parts[0].total.shape[:-1], n_frames))
    for first, part in enumerate(parts):
        sizes[..., first::n_groups] = part
    return SparsePart(*sizes)


def _sparse_part(matrices: Floats) -> SparsePart:
    centred = matrices - matrices.mean(axis=-1, keepdims=True)
    covariance = (centred @ centred.swapaxes(-1, -2)).astype(float) / centred.shape[-1]
    variances, identity = _diagonal(covariance), np.eye(centred.shape[-2])
    least = PRECISION * variances.sum(axis=-1)[..., None, None] + PRECISION**2 * variances.max() + TINY
    unexplained = 1 / _diagonal(np.linalg.inv(covariance + least * identity))
    ridge = SHRINKAGE * np.median(unexplained, axis=-1)[..., None, None]
    precision = np.linalg.inv(covariance + ridge * identity)

    def left_by(rows: Doubles) -> tuple[Doubles, Doubles]:
        weights = rows / _diagonal(rows)[..., None]
        rms = np.sqrt(np.maximum(np.sum(weights @ covariance * weights, axis=-1), 0))
        return rms, rms / np.linalg.norm(weights, axis=-1)

    by_all = left_by(precision)
    sparse = left_by(_without_partners(precision)) if len(identity) >= MIN_FRAMES_FOR_PAIRS else by_all
    return SparsePart(np.sqrt(variances), by_all[0], *sparse)


def _without_partners(precision: Doubles) -> Doubles:
    """Each row of P as it would be without the frame that it is most correlated with, given all the others."""
    diagonal = _diagonal(precision)
    coupling = np.where(np.eye(precision.shape[-1], dtype=bool), -1, precision**2 / diagonal[..., None, :])
    partners = coupling.argmax(axis=-1)[..., None]
    share = np.take_along_axis(precision / diagonal[..., None, :], partners, axis=-1)
    return np.asarray(precision - share * np.take_along_axis(precision, partners, axis=-2))


def _diagonal(matrices: Doubles) -> Doubles:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def low_rank(matrix: Floats, rank: int) -> Floats:
    """The least-squares approximation of a matrix (frame, pixel) by one of at most that `rank`."""
    directions = principal_directions(matrix, rank)
    return directions.T @ (directions @ matrix)
