"""How far the heart moved, and how far it still does."""

import numpy as np
from scipy import fft, ndimage

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize
from stillheart.models.quality.regions import box_of

# All are empirical.
REACH_MM, BLUR_MM = 12.0, 1.5
COST_PER_MM = 0.02  # as a share of the median frame's score, so that a frame without edges reads no shift


def motion_found_mm(displacement_mm: Floats) -> float:
    """The greatest distance between two frames' mean `displacement_mm` (frame, 2, pixel)."""
    poses_mm = displacement_mm.mean(axis=2)
    return float(max(np.linalg.norm(poses_mm - pose_mm, axis=1).max() for pose_mm in poses_mm))


def motion_left_mm(frames: Floats, used: Mask, region: Mask, pixel_mm: PixelSize) -> Doubles:
    """How far a `region` of each of the `frames` (frame, row, column) that are `used` lies from that of the others.

    It is the shift at which the directions of its edges agree best with theirs. That owes nothing to the measure
    which the registration minimised, and which would therefore find nothing left.
    """
    rows, columns = box_of(region, pixel_mm, REACH_MM)
    near = ndimage.gaussian_filter(frames[used, rows, columns], (0, *np.divide(BLUR_MM, pixel_mm)))
    near /= np.abs(near).max() + np.float32(TINY)
    inside = region[rows, columns]
    down, across = np.gradient(near, *pixel_mm, axis=(1, 2))
    strength = down**2 + across**2
    usual = strength[:, inside].mean(axis=1)[:, None, None]
    edges = (down + 1j * across) ** 2 / (strength + usual + np.float32(TINY))
    templates = (edges.sum(axis=0) - edges) * inside
    scores = fft.ifft2(fft.fft2(edges) * fft.fft2(templates).conj()).real

    row_mm, column_mm = (fft.fftfreq(count, 1 / count) * side for count, side in zip(inside.shape, pixel_mm))
    distance_mm = np.hypot(row_mm[:, None], column_mm)
    costs = np.where(distance_mm > REACH_MM, np.inf, COST_PER_MM * distance_mm * np.median(scores.max(axis=(1, 2))))
    shifts_mm = np.empty((len(scores), 2))
    for shift_mm, score in zip(shifts_mm, scores):
        row, column = np.unravel_index(np.argmax(score - costs), score.shape)
        shift_mm[0] = row_mm[row] + pixel_mm[0] * _peak_offset(score[:, column], int(row))
        shift_mm[1] = column_mm[column] + pixel_mm[1] * _peak_offset(score[row], int(column))
    return np.asarray(np.linalg.norm(shifts_mm - np.median(shifts_mm, axis=0), axis=1))


def _peak_offset(scores: Floats, index: int) -> float:
    """From the `index` to the top of the parabola through it and its neighbours, in samples. The scores wrap round."""
    before, here, after = scores.take([index - 1, index, index + 1], mode="wrap")
    curvature = 2 * here - before - after
    return float(np.clip((after - before) / (2 * curvature), -1, 1)) if curvature > 0 else 0.0
