"""Motion, T1 and flow, judged from a server's images alone. Nothing here uses the product's registration."""

import numpy as np
from scipy import ndimage, optimize

from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.simulator.anatomy import FIRST_WALL_TISSUE, Tissue
from stillheart.simulator.truth.frames import Truth

SEARCH_PX = 8
MARGIN_PX = 4


def heart_shifts_mm(frames: Floats, truth: Truth, slice_number: int) -> Doubles:
    """How far the left ventricle lies from its place in the motion-free truth, as (frame, 2).

    Each is the translation that gives the highest correlation over the ventricle and its surroundings.
    """
    ventricle = ndimage.binary_fill_holes(truth.still_tissue[slice_number, 0] >= FIRST_WALL_TISSUE)
    at = np.array(np.nonzero(ndimage.binary_dilation(ventricle, iterations=MARGIN_PX)), float)
    steps = np.arange(-SEARCH_PX, SEARCH_PX + 1.0, 2)
    grid = [np.array([row, column]) for row in steps for column in steps]

    def shift_px(frame: Floats, still: Floats) -> Doubles:
        # Blurred, so that interpolating the noise does not favour half-pixel shifts.
        moving, fixed = ndimage.gaussian_filter(np.array([frame, still], float), (0, 1, 1))
        wanted = ndimage.map_coordinates(fixed, at, order=0)

        def mismatch(shift: Doubles) -> float:
            found = ndimage.map_coordinates(moving, at + shift[:, None], order=1)
            return float(-np.corrcoef(found, wanted)[0, 1]) if np.ptp(found) else 0.0

        start = min(grid, key=mismatch)
        options = {"initial_simplex": start + np.array([[0, 0], [1, 0], [0, 1]]), "xatol": 0.02}
        return np.asarray(optimize.minimize(mismatch, start, method="Nelder-Mead", options=options).x)

    return np.array([shift_px(*pair) for pair in zip(frames, truth.still_images[slice_number])]) * truth.pixel_mm


def spread_mm(shifts_mm: Doubles) -> float:
    """The mean distance of the shifts from their median: the motion that is left, in any reference."""
    return float(np.linalg.norm(shifts_mm - np.median(shifts_mm, axis=0), axis=1).mean())


def t1_error_percent(t1_ms: Floats, shift_mm: Doubles, truth: Truth) -> float:
    """The median absolute error in the healthy mid-wall, of a map whose heart lies `shift_mm` from rest."""
    tissue = truth.still_tissue[0, 0]
    wall = ndimage.binary_erosion(tissue >= FIRST_WALL_TISSUE) & (tissue != Tissue.SCAR)
    found_ms = _values_in(wall, t1_ms, shift_mm / truth.pixel_mm)
    return float(100 * np.median(np.abs(found_ms / truth.t1_ms_by_tissue[tissue[wall]] - 1)))


def flow_error_percent(flow: Floats, shift_mm: Doubles, truth: Truth) -> float:
    """The error of the median flow in the healthy mid-wall, of a map whose heart lies `shift_mm` from rest."""
    wall = ndimage.binary_erosion(truth.still_tissue[0, 0] == Tissue.MYOCARDIUM)
    found = np.median(_values_in(wall, flow, shift_mm / truth.pixel_mm))
    return float(100 * (found / truth.flow_ml_min_g_by_tissue[Tissue.MYOCARDIUM] - 1))


def _values_in(region: Mask, values: Floats, shift_px: Doubles) -> Floats:
    return np.asarray(ndimage.map_coordinates(values, np.nonzero(region) + shift_px[:, None], order=0))
