"""The network as a backbone of the groupwise rounds (arXiv 2311.01916).

In each round it is shown the low-rank part of the frames as they now lie. One network serves every level of the
pyramid, because it works in that level's pixels.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from stillheart.models.core.arrays import Floats
from stillheart.models.core.rpca import SPARSITY, low_rank, without_outliers
from stillheart.models.network.unet import N_HINTS, Network
from stillheart.models.registration.groupwise import Round, by_frames
from stillheart.models.registration.guides import RANK, Guides

# All are empirical.
ROUNDS, TRAINING_ROUNDS = (8, 8, 8), (3, 3, 2)  # at each level, coarsest first
MIN_RANK = 2
EDGE_WEIGHT, MIN_TOTAL_WEIGHT = 1e-6, 1e-12  # for an outermost control point that moves no cell
# These bring the hints to about unit size. Stored weights were trained with them, so they must not change.
FAINT_CURVATURE = 0.5  # per squared pixel
FORCE_GAIN, CURVATURE_GAIN, ROUGHNESS_GAIN = 4, 2, 2
LOG_SD_OFFSET = 2
ROUGHNESS_WINDOW = (1, 1, 5, 5)  # in cells; roughness is the field's departure from its mean there


class Learned:
    """A `Backbone`. Without `rpca`, the network sees the frames themselves.

    A network without hints does not know when to stop, so it gets only the rounds that it was trained with.
    """

    def __init__(self, network: Network, *, rpca: bool) -> None:
        self.rounds: tuple[int, ...] = ROUNDS if network.design.hints else TRAINING_ROUNDS
        self.network, self._rpca = network, rpca

    def __call__(self, now: Round) -> Floats:
        """What to add to `now.control_mm`: the network's prediction, carried to the finest grid."""
        with torch.inference_mode():
            return now.level.refine(self.predict(now).cpu().numpy())

    def predict(self, now: Round) -> Tensor:
        """The change in mm (frame, 2, control row, control column), on the level's own control points."""
        frames, level = now.warped, now.level
        if self._rpca:
            matrix, rank = frames.reshape(len(frames), -1), int(np.clip(len(frames) // 2, MIN_RANK, RANK))
            frames = low_rank(without_outliers(matrix, rank, SPARSITY), rank).reshape(frames.shape)
        hints = self.tensor(_hints(now)) if self.network.design.hints else None
        cells_px: Tensor = self.network(self.tensor(np.arcsinh(frames)), hints)
        basis = level.grid.at_pixels((cells_px.shape[2], cells_px.shape[3]))
        rows, columns = (self.tensor(_means(matrix)) for matrix in (basis.rows, basis.columns))
        return rows @ (cells_px * self.tensor(np.reshape(level.pixel_mm, (2, 1, 1)))) @ columns.T

    def tensor(self, array: Floats) -> Tensor:
        """The array as a float32 tensor on the network's device."""
        return torch.as_tensor(array, dtype=torch.float32, device=self.network.device)


def _means(basis: Floats) -> Floats:
    """The matrix that gives each control point the mean of the cells that it moves, or else the nearest cell."""
    weights = basis.T.copy()
    weights[0, 0] += EDGE_WEIGHT
    weights[-1, -1] += EDGE_WEIGHT
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(MIN_TOTAL_WEIGHT))


def _hints(now: Round) -> Floats:
    """For each frame and window: force (2), curvature (3), residual, the field's roughness (2), and the level."""
    level, guides = now.level, Guides(now.warped)
    pixel_mm = np.float32(np.mean(level.pixel_mm))
    field_px = level.at_cells(now.control_mm) / pixel_mm
    hints = np.empty((len(field_px), N_HINTS, *field_px.shape[2:]), np.float32)

    def fill(run: slice) -> None:
        found = level.compare(now.warped[run], guides[run])
        scale = 1 / ((found.curvature[:, :1] + found.curvature[:, 2:]) * pixel_mm**2 + FAINT_CURVATURE)
        hints[run, :2] = np.arcsinh(FORCE_GAIN * found.force * pixel_mm * scale)
        hints[run, 2:5] = CURVATURE_GAIN * found.curvature * pixel_mm**2 * scale
        hints[run, 5] = np.log(found.residual) / 2 + LOG_SD_OFFSET
        roughness_px = field_px[run] - ndimage.uniform_filter(field_px[run], ROUGHNESS_WINDOW)
        hints[run, 6:8] = np.arcsinh(ROUGHNESS_GAIN * roughness_px)

    by_frames(fill, now.warped)
    hints[:, 8] = now.depth - 1
    return hints
