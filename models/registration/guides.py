"""The guide images that a frame is compared with. They are made from the other frames only."""

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.rpca import principal_directions, without_outliers

RANK = 6
N_GUIDES = 5
SPARSITY = 0.005
PREDICTION_RIDGE = 0.03


class LeaveOneOut:
    """Principal components of the rows of a matrix, each time without one row's own contribution."""

    def __init__(self, rows: Floats, directions: Floats) -> None:
        self._rows, self._directions = rows, directions
        self.whole = directions @ rows

    def mixed(self, mixing: Floats, run: slice) -> Floats:
        """For each row of `run`, the combinations `mixing` (row, K, component) of the components."""
        own = mixing @ self._directions.T[run, :, None]
        out = mixing @ self.whole
        out -= own * self._rows[run, None]
        return out


class Guides:
    """For each frame: its prediction from the other frames' low-rank part, and their leading components."""

    def __init__(self, warped: Floats, rpca: bool) -> None:
        n_frames = len(warped)
        matrix = warped.reshape(n_frames, -1)
        if rpca:
            matrix = without_outliers(matrix, min(RANK, n_frames // 2), SPARSITY)
        size = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + np.float32(1e-6)
        directions = principal_directions(matrix, RANK, 1 / size)
        rank, count = len(directions), min(N_GUIDES, n_frames - 1)
        self._components = LeaveOneOut(matrix, directions * (size.mean() / size))

        # Regress each frame, at unit length, on the components, each less that frame's own share d of it.
        along = (matrix @ self._components.whole.T / (size * size.mean())[:, None]).astype(float)
        d, covariance = directions.T[:, :, None], along[:, :, None]
        target = covariance - d
        normal = directions @ along - d * target.swapaxes(1, 2) - covariance * d.swapaxes(1, 2)
        self._mixing = np.zeros((n_frames, count, rank), np.float32)
        self._mixing[:, 0] = np.linalg.solve(normal + PREDICTION_RIDGE * np.eye(rank), target)[..., 0]
        self._mixing[:, 1:] = np.eye(count - 1, rank) / np.sqrt(n_frames)

    def __getitem__(self, run: slice) -> Floats:
        return self._components.mixed(self._mixing[run], run)
