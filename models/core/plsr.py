"""Partial least-squares regression."""

import numpy as np

from stillheart.models.core.arrays import Doubles, Floats

NEGLIGIBLE = 1e-9  # of the inputs' sum of squares; a component below it is taken for rounding error


def predict(inputs: Doubles, outputs: Doubles | Floats, query: Doubles, n_components: int) -> Doubles:
    """The output (..., q) for `query` (..., p), by PLSR on the `inputs` (example, p) and `outputs` (example, q).

    Each component is the direction of the centred inputs that covaries most with the outputs, and is deflated
    from the inputs before the next is found. The prediction is a weighted sum of the examples' outputs, so
    nothing of size p x q is formed. Components stop when the inputs are used up; with none, it is the mean.
    """
    x, query = inputs - inputs.mean(axis=0), query - inputs.mean(axis=0)
    mean = outputs.mean(axis=0)
    y = outputs - mean
    output_gram = y @ y.T
    floor = NEGLIGIBLE * (1 + np.sum(x**2))
    weights = np.zeros((*query.shape[:-1], len(x)))
    for _ in range(n_components):
        direction = np.linalg.eigh(x.T @ output_gram @ x)[1][:, -1]
        scores = x @ direction
        squared_norm = scores @ scores
        if squared_norm < floor:
            break
        loading, score = x.T @ scores / squared_norm, query @ direction[:, None]
        weights += scores * score / squared_norm
        x, query = x - np.outer(scores, loading), query - score * loading
    return np.asarray(mean + weights.astype(y.dtype) @ y)
