"""The four sectors of the wall, and the dispersion of their curves."""

import numpy as np
import scipy

from stillheart.models.anatomy.aha import quarters
from stillheart.models.anatomy.bearings import Bearings
from stillheart.models.core.arrays import Doubles, Mask, PixelSize, rms

UNTOLD_NAMES = {"anterior": "side 1", "inferior": "side 2"}  # where nothing says which is which
KNOT_SPACING_S = 4.0  # too far apart for the spline to follow a breath
FRAMES_PER_KNOT = 3


def sectors(midwall: Mask, pixel_mm: PixelSize, bearings: Bearings | None) -> dict[str, Mask]:
    """Quarters of the mid-wall (row, column), under the names that can be known. Without bearings it is one `wall`."""
    if bearings is None:
        return {"wall": midwall}
    arcs = quarters(bearings.angles_deg((midwall.shape[0], midwall.shape[1]), pixel_mm))
    names = {} if bearings.oriented else UNTOLD_NAMES
    return {names.get(name, name): midwall & arc for name, arc in arcs.items() if (midwall & arc).any()}


def dispersion(curve: Doubles, time_s: Doubles) -> float:
    """The RMS distance of a curve from its least-squares cubic spline, the paper's measure of residual motion."""
    n_intervals = max(1, min(round(np.ptp(time_s) / KNOT_SPACING_S), len(time_s) // FRAMES_PER_KNOT - 1))
    knots_s = np.pad(np.quantile(time_s, np.linspace(0, 1, n_intervals + 1)), 3, mode="edge")
    return float(rms(curve - scipy.interpolate.make_lsq_spline(time_s, curve, knots_s)(time_s)))
