"""Which pixels of a T1 map have a value. Air and failed fits have none; a pixel that is only noisy keeps its own."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stillheart.models.core.arrays import Doubles, Floats, Mask, Shape
from stillheart.models.core.filters import box_mean
from stillheart.models.relaxometry.exponential import ExponentialFit
from stillheart.models.relaxometry.recovery import INVERSIONS, without_inversion
from stillheart.models.relaxometry.signal_models import APPARENT_T1_RANGE_MS, T1_RANGE_MS

RECOVERED_IN_T1 = 5.0  # if only one sample comes before that, nothing fixes the rate
AT_LIMIT = 1.01  # a T1* this close to the end of its range was stopped there
SAMPLE_PIXELS = 1024  # they fix a share of the body to within 3%
BODY_BRIGHTNESS = 0.9  # of the mean. It is under 1 so that an image of one tissue is all body
# The thresholds below are empirical.
NOISE_QUANTILE = 0.1
MIN_SIGNAL_TO_NOISE = 2.5  # the magnitude of pure noise has an RMS of 1.4
MIN_PEAK_TO_NOISE = 5.0  # for the brightest of a pixel's samples
CLEAR_RECOVERY, FAINT_RECOVERY = 25.0, 8.0  # in noise variances; a fit to pure noise explains about 2
MIN_CHANGE = 2.0  # in SDs of the noise
NEIGHBOURHOOD_PX = 5
MAX_MISFIT_RATIO = 4.0


def body_sample(magnitudes: Floats, brightness: Floats) -> NDArray[np.intp]:
    """At most `SAMPLE_PIXELS` of the brighter pixels, evenly spread. One that never changes is a label or clipped."""
    changing = magnitudes.max(axis=0) > magnitudes.min(axis=0)
    if not changing.any():
        return np.empty(0, np.intp)
    bright = np.flatnonzero(changing & (brightness >= BODY_BRIGHTNESS * brightness[changing].mean()))
    return bright[np.linspace(0, len(bright) - 1, min(len(bright), SAMPLE_PIXELS)).astype(np.intp)]


def noise_level(curves: ExponentialFit, freedom: int) -> float:
    """The SD of the noise, from the pixels that fit best. In vivo the others are dominated by flow and motion."""
    if not curves.residual.size:
        return np.inf
    expected = np.sqrt(special.chdtri(freedom, 1 - NOISE_QUANTILE) / freedom)
    return float(np.quantile(curves.residual, NOISE_QUANTILE) / expected)


def shows_a_curve(fitted: Floats, noise: Floats | float) -> Mask:
    """(pixel,): where the `fitted` values (frame, pixel) change by more than noise alone would make them."""
    return np.asarray(np.ptp(fitted, axis=0) > MIN_CHANGE * noise)


def is_determined(curves: ExponentialFit, t1_ms: Floats, sd_ms: Floats, ti_ms: Doubles) -> Mask:
    """(pixel,): where the inversion times can fix the curve, and T1 is that of some material."""
    shortest_ms, longest_ms = APPARENT_T1_RANGE_MS
    shortest_ms = max(AT_LIMIT * shortest_ms, np.unique(ti_ms)[1].item() / RECOVERED_IN_T1)
    inside = (curves.time_ms > shortest_ms) & (curves.time_ms < longest_ms / AT_LIMIT)
    return np.asarray(inside & (t1_ms > 0) & (t1_ms <= T1_RANGE_MS[1]) & np.isfinite(sd_ms))


def is_inverted(curves: ExponentialFit, magnitudes: Floats, ti_ms: Doubles, noise: float) -> Mask:
    """(pixel,): false where a curve without inversion fits the `magnitudes` (frame, pixel) several times better."""
    poor = np.flatnonzero(curves.residual > MAX_MISFIT_RATIO * noise)
    inverted = np.ones(len(curves.residual), bool)
    other = without_inversion(magnitudes.take(poor, axis=1), ti_ms)
    inverted[poor] = curves.residual[poor] < MAX_MISFIT_RATIO * other.residual
    return inverted


def stands_out(
    curves: ExponentialFit, magnitudes: Floats, noise: float, pixels: NDArray[np.intp], shape: Shape
) -> Mask:
    """(pixel,): where the curve explains more of the `magnitudes` (frame, pixel) than it would of noise.

    Faint tissue cannot be told from air by one pixel's samples. So a pixel also counts if most of those around it show
    a faint recovery. `pixels` are the places in the flattened image of that `shape`.
    """
    n_frames = len(magnitudes)
    explained = n_frames * magnitudes.var(axis=0) - (n_frames - INVERSIONS.n_parameters) * curves.residual**2
    faint = np.zeros(shape, np.float32)
    faint.ravel()[pixels] = explained > FAINT_RECOVERY * noise**2
    among_tissue = box_mean(faint, NEIGHBOURHOOD_PX).take(pixels) > 1 / 2
    return np.asarray((explained > CLEAR_RECOVERY * noise**2) | among_tissue)
