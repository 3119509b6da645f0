"""Perfusion maps, judged against the phantom's own tissue."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.truth.frames import Truth

REGIONS = (Tissue.MYOCARDIUM, Tissue.TRANSMURAL_DEFECT, Tissue.SUBENDOCARDIAL_DEFECT)
Labels = NDArray[np.intp]


def corrected_tissue(truth: Truth, slice_number: int, displacement_mm: Floats) -> Labels:
    """The tissue that each pixel of a corrected series shows in most of its frames."""
    at = np.indices(displacement_mm.shape[2:]) + displacement_mm / truth.pixel_mm[:, None, None]
    moved = np.array([ndimage.map_coordinates(*pair, order=0) for pair in zip(truth.tissue[slice_number], at)])
    return np.asarray(np.argmax([np.sum(moved == tissue, axis=0) for tissue in Tissue], axis=0))


def inner(labels: Labels, tissue: Tissue) -> Mask:
    """The pixels of a tissue, without those at its borders with other tissue."""
    return np.asarray(ndimage.binary_erosion(labels == tissue))


def flow_errors_percent(flow: Floats, labels: Labels, truth: Truth) -> Doubles:
    """The error of the mean flow in each of `REGIONS`."""
    found = [np.nanmean(flow[inner(labels, tissue)]) for tissue in REGIONS]
    return np.asarray(100 * (found / truth.flow_ml_min_g_by_tissue[list(REGIONS)] - 1))


def defect_dice(factor: Floats, labels: Labels) -> Doubles:
    """The overlap of a factor image, cut at one half, with the transmural and the subendocardial defect.

    Each pixel is counted toward the nearest lesion, so a false one lowers the figure wherever it is.
    """
    lesions = labels > Tissue.MYOCARDIUM
    nearest = labels[tuple(ndimage.distance_transform_edt(~lesions, return_distances=False, return_indices=True))]
    pairs = [((factor > 0.5) & (nearest == tissue), labels == tissue) for tissue in REGIONS[1:]]
    return np.array([2 * np.sum(shown & true) / (shown.sum() + true.sum()) for shown, true in pairs])


def defect_contrast(frames: Floats, labels: Labels, n_proton_density: int) -> Doubles:
    """For each defect, its shortfall from normal muscle as a share of that, over the five brightest frames."""
    normal, *defects = (frames[n_proton_density:, inner(labels, tissue)].mean(axis=1) for tissue in REGIONS)
    peak = np.argsort(normal)[-5:]
    return np.array([1 - defect[peak].mean() / normal[peak].mean() for defect in defects])
