"""Factor analysis: each pixel's curve as a positive mixture of a few positive curves.

    S(t, pixel) = sum over k of  f_k(t) a_k(pixel)

Principal components give the subspace. An oblique rotation within it then makes curves and images positive.
Positivity alone does not fix the answer, so the rotation starts from, and is held near, the curves of known tissues.
"""

import numpy as np

from stillheart.models.core.arrays import Doubles, Mask
from stillheart.models.core.rpca import leading_directions

FACTOR_NAMES = ("right ventricle", "left ventricle", "myocardium", "defect")
EXTRA_COMPONENTS = 2
ROTATIONS = 4
ANCHORING = 10.0  # left free, the factors turn toward residual motion and noise
DEFECT_BELOW = 0.7  # of the normal wall's enhancement
MIN_DEFECT_SHARE = 0.03


def wall_classes(enhancement: Doubles) -> tuple[Mask, Mask]:
    """The normal pixels of the wall, and the core of its defects, which is empty if there are too few."""
    weak = enhancement < DEFECT_BELOW * np.quantile(enhancement, 0.7)
    if weak.mean() < MIN_DEFECT_SHARE or weak.all():
        return np.ones_like(weak), np.zeros_like(weak)
    return ~weak, enhancement <= np.quantile(enhancement[weak], 0.7)


def factorise(curves: Doubles, start: Doubles, allowed: Mask) -> tuple[Doubles, Doubles]:
    """The factors (frame, K) and their weights (K, pixel) for `curves` (frame, pixel).

    The factors begin at `start` (frame, K). A weight is zero wherever `allowed` (K, pixel) is false.
    """
    alike = curves / (np.linalg.norm(curves, axis=0) + 1e-30)
    basis = leading_directions(alike @ alike.T, start.shape[1] + EXTRA_COMPONENTS).T.astype(float)
    scores, anchor = basis.T @ curves, basis.T @ start
    factors = anchor
    for _ in range(ROTATIONS):
        weights = _positive_weights(factors, scores, allowed)
        pull = np.diag(ANCHORING * np.sum(weights**2, axis=1) + 1e-9)
        fitted = np.linalg.solve(weights @ weights.T + pull, weights @ scores.T + pull @ anchor.T).T
        factors = basis.T @ (basis @ fitted).clip(0)
    return (basis @ factors).clip(0), _positive_weights(factors, scores, allowed)


def _positive_weights(factors: Doubles, curves: Doubles, allowed: Mask) -> Doubles:
    """Non-negative least squares for all pixels at once: the best fit among those of each subset of the factors."""
    gram, along = factors.T @ factors, factors.T @ curves
    best, explained = np.zeros_like(along), np.zeros(along.shape[1])
    for code in range(1, 2 ** len(gram)):
        used = code >> np.arange(len(gram)) & 1 == 1
        weights = np.linalg.pinv(gram * np.outer(used, used)) @ along * used[:, None]
        gain = np.sum(weights * along, axis=0) * ((weights >= 0) & allowed)[used].all(axis=0)
        best, explained = np.where(gain > explained, weights, best), np.maximum(gain, explained)
    return best
