"""The four sectors of the wall, and the dispersion of their curves."""

import numpy as np
from scipy.interpolate import make_lsq_spline

from stillheart.models.anatomy.heart import Heart
from stillheart.models.core.arrays import Doubles, Mask, PixelSize

SECTOR_NAMES = ("anterior", "septal", "inferior", "lateral")
# In LPS: the anterior wall faces the head, and the septum the patient's right and front.
TOWARD_ANTERIOR, TOWARD_SEPTUM = np.array([0.0, -0.4, 1.0]), np.array([-1.0, -1.0, 0.0])
TRANSVERSE_AXES = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]])
KNOT_SPACING_S = 4.0  # too far apart for the spline to follow a breath
FRAMES_PER_KNOT = 3


def sectors(heart: Heart, pixel_mm: PixelSize, axes: Doubles) -> dict[str, Mask]:
    """Quarters of the mid-wall. `axes` (2, 3) are the patient directions in which row and column rise.

    The septum faces the right ventricle, where the slice shows it. Patient geometry settles the rest.
    """
    at_mm = np.moveaxis(np.indices(heart.left.shape), 0, -1) * pixel_mm
    at_mm = at_mm - at_mm[heart.left].mean(axis=0)
    septal = at_mm[heart.right].mean(axis=0) if heart.right.any() else axes @ TOWARD_SEPTUM
    anterior = np.array([-septal[1], septal[0]])
    if anterior @ axes @ TOWARD_ANTERIOR < 0:
        anterior = -anterior
    nearest = np.argmax(at_mm @ np.array([anterior, septal, -anterior, -septal]).T, axis=-1)
    quarters = {name: heart.midwall & (nearest == n) for n, name in enumerate(SECTOR_NAMES)}
    return {name: mask for name, mask in quarters.items() if mask.any()}


def dispersion(curve: Doubles, time_s: Doubles) -> float:
    """The RMS distance of a curve from its least-squares cubic spline, the paper's measure of residual motion."""
    n_intervals = max(1, min(round(np.ptp(time_s) / KNOT_SPACING_S), len(time_s) // FRAMES_PER_KNOT - 1))
    knots_s = np.pad(np.quantile(time_s, np.linspace(0, 1, n_intervals + 1)), 3, mode="edge")
    return float(np.sqrt(np.mean((curve - make_lsq_spline(time_s, curve, knots_s)(time_s)) ** 2)))
