"""Factor analysis: each pixel's curve as a positive mixture of a few positive curves.

    S(t, pixel) = sum over k of  f_k(t) a_k(pixel)

Principal components give the subspace. An oblique rotation within it then makes curves and images positive.
Positivity alone does not fix the answer, so the rotation starts from, and is held near, the curves of known tissues.
"""

import itertools

import numpy as np

from stillheart.models.core.arrays import TINY, Doubles, Mask
from stillheart.models.core.rpca import leading_directions

FACTOR_NAMES = ("right ventricle", "left ventricle", "myocardium", "defect")

# All are empirical.
EXTRA_COMPONENTS = 2  # of the subspace, beyond one for each factor
ROTATIONS = 4
ANCHORING = 10.0  # the pull toward the start, against that of the data; left free, factors turn toward motion and noise
MIN_PULL = 1e-9  # keeps a factor that no pixel uses solvable
NORMAL_QUANTILE = 0.7  # of the wall's enhancement, which is taken for that of normal muscle
DEFECT_BELOW = 0.7  # of the normal wall's enhancement
MIN_DEFECT_SHARE = 0.03  # of the wall's pixels
CORE_SHARE = 0.9  # of a defect's pixels, from the weakest up, which leaves out its mixed border


def wall_classes(enhancement: Doubles) -> tuple[Mask, Mask]:
    """Two masks of the wall's pixels: the normal ones, and the core of its defects, which is empty if they are few.

    `enhancement` (pixel,) is any measure that rises with perfusion, in any unit.
    """
    weak = enhancement < DEFECT_BELOW * np.quantile(enhancement, NORMAL_QUANTILE)
    if weak.mean() < MIN_DEFECT_SHARE or weak.all():
        return np.ones_like(weak), np.zeros_like(weak)
    return ~weak, enhancement <= np.quantile(enhancement[weak], CORE_SHARE)


def factorise(curves: Doubles, start: Doubles, allowed: Mask) -> tuple[Doubles, Doubles]:
    """The factors (frame, K) and their weights (K, pixel) for `curves` (frame, pixel).

    The factors begin at `start` (frame, K). A weight is zero wherever `allowed` (K, pixel) is false.
    """
    unit_curves = curves / (np.linalg.norm(curves, axis=0) + TINY)
    basis = leading_directions(unit_curves @ unit_curves.T, start.shape[1] + EXTRA_COMPONENTS).T.astype(float)
    scores, anchor = basis.T @ curves, basis.T @ start
    factors = anchor
    for _ in range(ROTATIONS):
        weights = _positive_weights(factors, scores, allowed)
        pull = np.diag(ANCHORING * np.sum(weights**2, axis=1) + MIN_PULL)
        fitted = np.linalg.solve(weights @ weights.T + pull, weights @ scores.T + pull @ anchor.T).T
        factors = basis.T @ (basis @ fitted).clip(0)
    return (basis @ factors).clip(0), _positive_weights(factors, scores, allowed)


def _positive_weights(factors: Doubles, curves: Doubles, allowed: Mask) -> Doubles:
    """Non-negative least squares for all pixels at once: the best fit among those of each subset of the factors."""
    gram, along = factors.T @ factors, factors.T @ curves
    # The subsets (subset, factor, 1) start with the empty one, and the earlier factors win a tie.
    used = np.array(list(itertools.product((False, True), repeat=len(gram))))[:, ::-1, None]
    weights = np.linalg.pinv(gram * (used & used.transpose(0, 2, 1))) @ along * used
    feasible = (((weights >= 0) & allowed) | ~used).all(axis=1)
    best = np.argmax(np.sum(weights * along, axis=1) * feasible, axis=0)
    return np.asarray(np.take_along_axis(weights, best[None, None], axis=0)[0])
