"""The wall's T1 error and the healthy wall's flow, judged by way of the displacements that a correction found."""

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import Floats
from stillheart.simulator.anatomy import FIRST_WALL_TISSUE, Tissue
from stillheart.simulator.phantom import thorax
from stillheart.simulator.phantom.motion import Pose
from stillheart.simulator.truth.frames import Truth
from stillheart.simulator.truth.perfusion import Labels, inner

MAX_PIXEL_ERROR_MS = 500.0  # so that a few wild pixels do not decide the mean


def shown_tissue(displacement_mm: Floats, truth: Truth, slice_number: int = 0) -> Labels:
    """The tissue (row, column) of a corrected series: that at the median of the places which a pixel's frames show.

    `displacement_mm` is (frame, 2, row, column), for every frame. The truth's bad frames have no say.
    """
    at = np.indices(displacement_mm.shape[2:]) + displacement_mm / truth.pixel_mm[:, None, None]
    good = ~truth.bad_frames[slice_number]
    places_mm = [
        [ndimage.map_coordinates(coordinate_mm, pixels, order=1, mode="nearest") for coordinate_mm in material_mm]
        for material_mm, pixels in zip(truth.material_mm[slice_number, good], at[good])
    ]
    points_mm = np.ascontiguousarray(np.moveaxis(np.median(places_mm, axis=0), 0, -1), float)
    lesions = bool((truth.tissue > Tissue.MYOCARDIUM).any())
    return np.asarray(thorax.sample(points_mm, np.zeros((1, 3)), Pose(), lesions).tissue[0], np.intp)


def wall_t1_error_ms(t1_ms: Floats, displacement_mm: Floats, truth: Truth) -> float:
    """The mean absolute error of a map (row, column) against `t1_ms_by_tissue`, in the inner wall.

    That is where a pixel and its eight neighbours are wall of one T1. A pixel without a value counts as 0 ms, and
    no pixel's error as more than 500 ms. That is also the result if the correction has left no inner wall.
    """
    labels = shown_tissue(displacement_mm, truth)
    wanted_ms = np.where(labels >= FIRST_WALL_TISSUE, truth.t1_ms_by_tissue[labels], 0)
    inside = (wanted_ms > 0) & (ndimage.maximum_filter(wanted_ms, 3) == ndimage.minimum_filter(wanted_ms, 3))
    errors_ms = np.minimum(np.abs(np.nan_to_num(t1_ms) - wanted_ms)[inside], MAX_PIXEL_ERROR_MS)
    return float(errors_ms.mean()) if inside.any() else MAX_PIXEL_ERROR_MS


def healthy_flow(flow: Floats, displacement_mm: Floats, truth: Truth, slice_number: int = 0) -> float:
    """The mean of a flow map (row, column) in the inner part of the normal wall, in the map's own units.

    Pixels without a value, which are NaN or 0, are left out. The result is NaN if none has one.
    """
    values = np.nan_to_num(flow[inner(shown_tissue(displacement_mm, truth, slice_number), Tissue.MYOCARDIUM)])
    return float(values[values != 0].mean()) if values.any() else np.nan
