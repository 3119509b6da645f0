"""The guide images that a frame is compared with. They are made from the other frames only."""

import numpy as np

from stillheart.models.arrays import Floats
from stillheart.models.rpca import leading_directions, without_outliers

RANK = 6
N_GUIDES = 5
SPARSITY = 0.005
PREDICTION_RIDGE = 0.03


class LeaveOneOut:
    """Principal components of the rows of a matrix, each time without one row's own contribution."""

    def __init__(self, rows: Floats, directions: Floats) -> None:
        self._rows, self._directions = rows, directions
        self._components = directions @ rows

    def mixed(self, mixing: Floats, run: slice) -> Floats:
        """For each row of `run`, the combinations `mixing` (row, K, component) of the components."""
        own = mixing @ self._directions.T[run, :, None]
        out = mixing @ self._components
        out -= own * self._rows[run, None]
        return out


class Guides:
    """For each frame: its prediction from the other frames' low-rank part, and their leading components."""

    def __init__(self, warped: Floats, rpca: bool) -> None:
        n_frames = len(warped)
        matrix = warped.reshape(n_frames, -1)
        if rpca:
            matrix = without_outliers(matrix, min(RANK, n_frames // 2), SPARSITY)
        gram = (matrix @ matrix.T).astype(float)
        size = np.sqrt(np.diag(gram)) + 1e-6
        gram /= np.outer(size, size)
        directions = leading_directions(gram, RANK)
        rank, count = len(directions), min(N_GUIDES, n_frames - 1)

        # Regress each frame on the components, each less that frame's own share d of it.
        d, covariance = directions.T[:, :, None], (directions @ gram).T[:, :, None]
        target = covariance - np.diag(gram)[:, None, None] * d
        normal = directions @ gram @ directions.T - d * target.swapaxes(1, 2) - covariance * d.swapaxes(1, 2)
        self._mixing = np.zeros((n_frames, count, rank), np.float32)
        self._mixing[:, 0] = np.linalg.solve(normal + PREDICTION_RIDGE * np.eye(rank), target)[..., 0]
        self._mixing[:, 1:] = np.eye(count - 1, rank) / np.sqrt(n_frames)
        self._components = LeaveOneOut(matrix, (directions * size.mean() / size).astype(np.float32))

    def __getitem__(self, run: slice) -> Floats:
        return self._components.mixed(self._mixing[run], run)
