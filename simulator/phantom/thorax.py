"""Any plane through the moving thorax, at any moment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats, Shape
from stillheart.models.core.compute import in_parallel, kernel
from stillheart.models.core.geometry import SlicePlane
from stillheart.simulator import anatomy
from stillheart.simulator.phantom.motion import Pose, at_rest

FINENESS = 2  # samples for each pixel along a row and a column
LAYERS = 3  # samples through the slice
TEXTURE_DEPTH = 0.12
FIELD_OF_VIEW_MM, THICKNESS_MM = (270.0, 360.0), 8.0


def plane_through(point_mm: Doubles, normal: Doubles) -> SlicePlane:
    """The plane through a point, centred on the body and read along its longest side, so that nothing wraps."""
    form = np.diag(np.array(anatomy.BODY_MM) ** -2)
    in_plane = np.linalg.svd(normal[None])[2][1:]
    read_dir = np.linalg.eigh(in_plane @ form @ in_plane.T)[1][:, 0] @ in_plane
    read_dir *= np.sign(read_dir[np.argmax(np.abs(read_dir))])
    toward = np.linalg.solve(form, normal)
    position_mm = toward * (point_mm @ normal) / (toward @ normal)
    return SlicePlane(position_mm, read_dir, np.cross(normal, read_dir), FIELD_OF_VIEW_MM, THICKNESS_MM)


def short_axis(share: float) -> SlicePlane:
    """The short-axis plane a `share` of the way from the resting apex to the base."""
    up = anatomy.HEART_AXES[2]
    return plane_through(anatomy.APEX_MM + share * anatomy.HEART_LENGTH_MM * up, up)


def long_axes() -> list[SlicePlane]:
    """The horizontal and the vertical long-axis plane."""
    return [plane_through(anatomy.HEART_CENTRE_MM, anatomy.HEART_AXES[axis]) for axis in (1, 0)]


class Section(NamedTuple):
    """Samples (layer, fine row, fine column) of a slice: the tissue, its relative density, and where it rests (3)."""

    tissue: NDArray[np.uint8]
    density: Floats
    material_mm: Floats


def section(
    plane: SlicePlane, shape: Shape, pose: Pose, lesions: int, fineness: int = FINENESS, layers: int = LAYERS
) -> Section:
    """What lies in a slice with an even `shape`."""
    fine = (fineness * shape[0], fineness * shape[1])
    offsets_mm = np.outer((np.arange(layers) - layers // 2) * plane.thickness_mm / layers, plane.normal)
    return sample(plane.points_mm(fine), offsets_mm, pose, lesions)


def sample(points_mm: Doubles, offsets_mm: Doubles, pose: Pose, lesions: int) -> Section:
    """What lies at `points_mm` (row, column, 3), in a layer for each of `offsets_mm` (layer, 3)."""
    shape = (len(offsets_mm), *points_mm.shape[:2])
    out = Section(np.empty(shape, np.uint8), np.empty(shape, np.float32), np.empty((*shape, 3), np.float32))
    in_parallel(lambda rows: _sample(points_mm, offsets_mm, pose, lesions, rows.start, rows.stop, out), len(points_mm))
    return out


@kernel
def _sample(
    points_mm: Doubles, offsets_mm: Doubles, pose: Pose, lesions: int, start: int, stop: int, out: Section
) -> None:
    for k in range(len(offsets_mm)):
        for i in range(start, stop):
            for j in range(points_mm.shape[1]):
                x, y, z = points_mm[i, j, 0], points_mm[i, j, 1], points_mm[i, j, 2]
                p, inside = at_rest((x + offsets_mm[k, 0], y + offsets_mm[k, 1], z + offsets_mm[k, 2]), pose)
                mottle = anatomy.texture(p) if anatomy.ellipsoid(p[0], p[1], p[2], anatomy.BODY_MM) <= 1 else 0.0
                tissue = anatomy.organs(p, mottle, lesions) if inside else anatomy.chest_wall(p)
                blood = tissue == anatomy.Tissue.LEFT_BLOOD or tissue == anatomy.Tissue.RIGHT_BLOOD
                out.tissue[k, i, j] = tissue.value
                out.density[k, i, j] = 1 if blood else 1 + TEXTURE_DEPTH * mottle
                out.material_mm[k, i, j, 0], out.material_mm[k, i, j, 1], out.material_mm[k, i, j, 2] = p
