"""The guide images that a frame is compared with. They are made from the other frames only."""

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.rpca import leading_directions, principal_directions

# All are empirical. The rPCA paper (arXiv 2311.01916) takes a rank of half the frames.
RANK = 6  # of the low-rank part, at most
N_GUIDES = 5  # the prediction, and four components
PREDICTION_RIDGE = 0.03  # for frames of unit norm
MIN_NORM = 1e-6  # keeps a featureless frame from dividing by zero
FEW_FRAMES = 16  # only for speed: both ways give the same guides


class LeaveOneOut:
    """Principal components of the rows of a matrix, each time without one row's own contribution.

    `rows` is (row, sample) and `directions` is (component, row). Their product is the components. Those are formed
    only of many rows: a few rows are mixed more quickly as they are.
    """

    def __init__(self, rows: Floats, directions: Floats) -> None:
        self._rows, self._directions = rows, directions
        self.whole = directions @ rows if len(rows) > FEW_FRAMES else None

    def mixed(self, mixing: Floats, run: slice) -> Floats:
        """For each row of `run`, K mixtures (row, K, sample) of the components, by `mixing` (row, K, component)."""
        if self.whole is None:
            others = 1 - np.eye(len(self._rows), dtype=np.float32)[run, None]
            weights = (mixing @ self._directions) * others
            return np.asarray(weights.reshape(-1, len(self._rows)) @ self._rows).reshape(*mixing.shape[:2], -1)
        own = mixing @ self._directions.T[run, :, None]
        out = mixing @ self.whole
        out -= own * self._rows[run, None]
        return out


class Guides:
    """For each frame: its prediction from the other frames' low-rank part, and their leading components.

    `warped` is (frame, row, column). A slice of frames, as in `guides[2:5]`, gives their guides (frame, K, pixel).
    """

    def __init__(self, warped: Floats) -> None:
        n_frames = len(warped)
        matrix = warped.reshape(n_frames, -1)
        if n_frames <= FEW_FRAMES:  # all follows from their Gram matrix, so the pixels are read only once
            gram = matrix @ matrix.T
            norm = np.sqrt(np.diag(gram)) + np.float32(MIN_NORM)
            directions = leading_directions(gram / np.outer(norm, norm), RANK)
        else:
            norm = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + np.float32(MIN_NORM)
            directions = principal_directions(matrix, RANK, 1 / norm)
        rank, count, scaled = len(directions), min(N_GUIDES, n_frames - 1), directions * (norm.mean() / norm)
        self._components = LeaveOneOut(matrix, scaled)
        products = gram @ scaled.T if self._components.whole is None else matrix @ self._components.whole.T

        # Regress each frame x, at unit norm, on the components C without its own share d of them: C - d x'.
        # With c = C x, the normal equations are (C C' - d (c - d)' - c d') w = c - d.
        along = (products / (norm * norm.mean())[:, None]).astype(float)
        d, covariance = directions.T[:, :, None], along[:, :, None]
        target = covariance - d
        normal = directions @ along - d * target.swapaxes(1, 2) - covariance * d.swapaxes(1, 2)
        self._mixing = np.zeros((n_frames, count, rank), np.float32)
        self._mixing[:, 0] = np.linalg.solve(normal + PREDICTION_RIDGE * np.eye(rank), target)[..., 0]
        self._mixing[:, 1:] = np.eye(count - 1, rank) / np.sqrt(n_frames)

    def __getitem__(self, run: slice) -> Floats:
        return self._components.mixed(self._mixing[run], run)
