"""The shots that registration has not made like the others at the heart."""

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize
from stillheart.models.quality.regions import box_of

UNLIKE = "its heart is unlike that of the other shots, as in another phase of the beat or another plane"
MIN_SHOTS = 4  # a median needs a clear majority

# All are empirical.
BLUR_MM = 1.4  # takes out most of the noise, and leaves a wall
MISFIT_RATIO = 2.0  # to the median shot's misfit
MIN_SHIFT_MM = 0.4  # a smaller misfit, expressed as a shift of the heart's edges, does no harm


def unlikeness(shots: Floats, region: Mask, pixel_mm: PixelSize) -> Doubles:
    """(frame,): each registered magnitude shot's misfit in a `region`, over its limit. More than 1 is too much.

    The misfit is the RMS difference from the median of the `shots` (frame, row, column), after a gain and an offset,
    which a change of heart rate brings about. It is taken on blurred shots, and must stand out from that of the others.
    It must also exceed the noise of a pixel, since a shot that is nearer than that still lowers the mean's error.
    """
    if len(shots) < MIN_SHOTS or not region.any():
        return np.zeros(len(shots))
    rows, columns = box_of(region, pixel_mm, 3 * BLUR_MM)
    near, inside = shots[:, rows, columns].astype(float), region[rows, columns]
    near /= np.abs(near).max() or 1
    blurred = ndimage.gaussian_filter(near, (0, *np.divide(BLUR_MM, pixel_mm)))
    misfits, noise = _misfits(blurred[:, inside]), np.median(_misfits(near[:, inside]))
    slopes_per_mm = np.hypot(*np.gradient(np.median(blurred, axis=0), *pixel_mm))[inside]
    harmless = MIN_SHIFT_MM * np.sqrt(np.mean(slopes_per_mm**2))
    return np.asarray(misfits / max(MISFIT_RATIO * np.median(misfits), noise, harmless, TINY))


def _misfits(samples: Doubles) -> Doubles:
    """(frame,), from `samples` (frame, pixel)."""
    terms = np.column_stack([np.median(samples, axis=0), np.ones(samples.shape[1])])
    return np.asarray(np.std(samples.T - terms @ np.linalg.lstsq(terms, samples.T, rcond=None)[0], axis=0))
