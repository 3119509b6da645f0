"""Partial least-squares regression."""

import numpy as np

from stillheart.models.core.arrays import Doubles, Floats

NEGLIGIBLE = 1e-9


def predict(inputs: Doubles, outputs: Doubles | Floats, query: Doubles, n_components: int) -> Doubles:
    """The output for `query` (..., p), by PLSR on the examples `inputs` (example, p) and `outputs` (example, q).

    Each component is the direction of the centred inputs that covaries most with the outputs, and is deflated
    from the inputs before the next is found. The prediction is a weighted sum of the examples' outputs, so
    nothing of size p x q is formed. Components stop when the inputs are used up; with none, it is the mean.
    """
    x, query = inputs - inputs.mean(axis=0), query - inputs.mean(axis=0)
    mean = outputs.mean(axis=0)
    y = outputs - mean
    similarity = y @ y.T
    floor = NEGLIGIBLE * (1 + np.sum(x**2))
    weights = np.zeros((*query.shape[:-1], len(x)))
    for _ in range(n_components):
        direction = np.linalg.eigh(x.T @ similarity @ x)[1][:, -1]
        scores = x @ direction
        if (size := scores @ scores) < floor:
            break
        loading, score = x.T @ scores / size, query @ direction[:, None]
        weights += scores * score / size
        x, query = x - np.outer(scores, loading), query - score * loading
    return np.asarray(mean + weights.astype(y.dtype) @ y)
