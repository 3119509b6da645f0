"""How far the heart moved, and how far it still does."""

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import Floats, Mask, PixelSize
from stillheart.models.registration.guides import Guides
from stillheart.models.registration.pyramid import normalised
from stillheart.models.registration.similarity import CELL_PX, evidence

MARGIN_CELLS = 2  # round the region, which is the reach of a window
MIN_CURVATURE_PER_MM2 = 1e-3  # keeps a featureless region from dividing by zero


def motion_found_mm(displacement_mm: Floats, region: Mask) -> float:
    """The greatest distance between two frames' mean `displacement_mm` (frame, 2, row, column) over a `region`."""
    poses_mm = displacement_mm[:, :, region].mean(axis=2)
    return float(np.linalg.norm(poses_mm[:, None] - poses_mm, axis=2).max())


def motion_left_mm(frames: Floats, region: Mask, pixel_mm: PixelSize) -> float:
    """The shift of a `region` that would still improve the worst of corrected `frames` (frame, row, column).

    It is one Gauss-Newton step against the other frames, and so reads low beyond about a pixel.
    """
    (box,) = ndimage.find_objects(region.astype(np.uint8))
    rows, columns = (_whole_cells(span, count) for span, count in zip(box, region.shape))
    near = np.ascontiguousarray(normalised(frames)[:, rows, columns])
    found = evidence(near, Guides(near, rpca=False)[:].reshape(len(near), -1, *near.shape[1:]), pixel_mm)
    weight = region[rows, columns].reshape(-1, CELL_PX, near.shape[2] // CELL_PX, CELL_PX).mean(axis=(1, 3))
    force, curvature = ((terms * weight).sum(axis=(2, 3)) / weight.sum() for terms in found[:2])
    hessian = curvature[:, [[0, 1], [1, 2]]] + MIN_CURVATURE_PER_MM2 * np.eye(2)
    return float(np.linalg.norm(np.linalg.solve(hessian, force[..., None]), axis=1).max())


def _whole_cells(span: slice, count: int) -> slice:
    length = min((span.stop - span.start) // CELL_PX + 2 * MARGIN_CELLS, count // CELL_PX) * CELL_PX
    start = int(np.clip((span.start + span.stop - length) // 2, 0, count - length))
    return slice(start, start + length)
