"""The heart's own shift in each frame, whatever its surroundings do.

A frame's disc round the left ventricle is fitted as one mixture of the other frames' leading components there, at
every shift within reach. The same mixture must serve the whole disc. A measure that lets the contrast change from place
to place can take the dark line on one side of a wall for that on the other; this one cannot.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize
from stillheart.models.core.filters import Banded, separable
from stillheart.models.registration.guides import Guides

# All are empirical.
STEP_MM, REACH_STEPS, BLUR_MM = 2.2, 7, 1.2
MARGIN_MM = 6.0  # beyond the wall
CLEAR_GAIN = 0.8  # a pose is clearly better than another if it leaves at most this share of the other's residual
LEAST_RESIDUAL = 0.01  # of a frame's variance; a gain below it means nothing


class Disc(NamedTuple):
    """The left ventricle with its wall. `centre_mm` is (row, column) from the image's first pixel."""

    centre_mm: tuple[float, float]
    radius_mm: float

    @classmethod
    def of(cls, ventricle: Mask, pixel_mm: PixelSize) -> "Disc":
        """The disc with the centre and the area of a mask that is not empty."""
        row_mm, column_mm = (np.argwhere(ventricle).mean(axis=0) * pixel_mm).tolist()
        return cls((row_mm, column_mm), float(np.sqrt(ventricle.sum() * pixel_mm[0] * pixel_mm[1] / np.pi)))


class Shifts(NamedTuple):
    """The shifts (frame, 2) in mm that fit best, and whether each (frame,) fits `clear`ly better than the present pose."""

    best_mm: Doubles
    clear: Mask


def patches(frames: NDArray[Any], pixel_mm: PixelSize, heart: Disc, shifts_mm: Doubles) -> Floats:
    """The heart and its surroundings (frame, row, column) in each of the `frames`, read `shifts_mm` (frame, 2) away.

    They are square roots of the magnitudes, so that bright fat or a full stomach does not outweigh the wall.
    """
    half = _radius_steps(heart) + REACH_STEPS
    offsets_mm = STEP_MM * np.arange(-half, half + 1)
    out = np.empty((len(frames), len(offsets_mm), len(offsets_mm)), np.float32)
    for frame, shift_mm, patch in zip(frames, shifts_mm, out):
        (rows, down), (columns, across) = (
            Banded.around((centre_mm + by_mm + offsets_mm) / side_mm, max(BLUR_MM / side_mm, 0.5), count).trimmed()
            for centre_mm, by_mm, side_mm, count in zip(heart.centre_mm, shift_mm, pixel_mm, frame.shape)
        )
        patch[:] = separable(down, np.abs(frame[rows, columns]), across)
    return np.sqrt(out / (out.max() + np.float32(TINY)))


def residual_shares(aligned: Floats, heart: Disc) -> Doubles:
    """(frame,): the share of each of the `aligned` patches' variance that the others do not explain."""
    return _mixtures(aligned, _disc(heart))[1]


def shifts_mm(aligned: Floats, rigid: Floats, heart: Disc) -> Shifts:
    """Lay each of the `rigid` patches on the other frames' `aligned` ones. Its own aligned one is its present pose."""
    disc = _disc(heart)
    bases, present = _mixtures(aligned, disc)
    best_mm, least = np.empty((len(rigid), 2)), np.empty(len(rigid))
    for t, (patch, basis) in enumerate(zip(rigid, bases)):
        residuals = _residuals(patch, disc, basis)
        row, column = np.unravel_index(residuals.argmin(), residuals.shape)
        (down, fall_down), (across, fall_across) = _trough(residuals[:, column], row), _trough(residuals[row], column)
        best_mm[t] = STEP_MM * (np.array([row + down, column + across]) - REACH_STEPS)
        least[t] = max(residuals[row, column] - fall_down - fall_across, 0)
    return Shifts(best_mm, least + LEAST_RESIDUAL < CLEAR_GAIN * (present + LEAST_RESIDUAL))


def other_shifts_mm(aligned: Floats, rigid: Floats, heart: Disc, tried_mm: Doubles) -> Doubles:
    """(frame, 2): the best trough that is not that of the shift which was `tried_mm`, or that shift if there is none."""
    disc, others_mm = _disc(heart), tried_mm.copy()
    for patch, basis, other_mm in zip(rigid, _mixtures(aligned, disc)[0], others_mm):
        residuals = _residuals(patch, disc, basis)
        troughs = residuals == ndimage.minimum_filter(residuals, 3)
        troughs_mm = STEP_MM * (np.argwhere(troughs) - REACH_STEPS)[np.argsort(residuals[troughs])]
        other_mm[:] = next((at_mm for at_mm in troughs_mm if np.hypot(*(at_mm - other_mm)) > STEP_MM), other_mm)
    return others_mm


def _radius_steps(heart: Disc) -> int:
    return round((heart.radius_mm + MARGIN_MM) / STEP_MM)


def _disc(heart: Disc) -> Mask:
    radius = _radius_steps(heart)
    return np.asarray(np.hypot(*(np.indices((2 * radius + 1,) * 2) - radius)) <= radius)


def _mixtures(aligned: Floats, disc: Mask) -> tuple[Floats, Doubles]:
    """Each frame's orthonormal basis (frame, pixel, K) from the others' discs, and the share of its own that is left."""
    inside = aligned[:, REACH_STEPS:-REACH_STEPS, REACH_STEPS:-REACH_STEPS][:, disc]
    inside = inside - inside.mean(axis=1, keepdims=True)
    guides = Guides(inside)[:]
    components = guides[:, 1:] if len(inside) > guides.shape[1] + 1 else _all_others(inside)
    bases = np.linalg.qr(components.swapaxes(1, 2))[0]
    explained = np.sum((inside[:, None] @ bases) ** 2, axis=(1, 2), dtype=float)
    return bases, np.maximum(1 - explained / (np.sum(inside**2, axis=1) + TINY), 0)


def _all_others(rows: Floats) -> Floats:
    return np.array([np.delete(rows, t, axis=0) for t in range(len(rows))])


def _residuals(patch: Floats, disc: Mask, basis: Floats) -> Floats:
    """(row shift, column shift): the share of the disc's variance that the orthonormal `basis` (pixel, K) leaves."""
    shifted = sliding_window_view(patch - patch.mean(), disc.shape)[:, :, disc]
    variance = np.einsum("ijk,ijk->ij", shifted, shifted) - shifted.sum(axis=2) ** 2 / len(basis)
    return np.asarray(1 - np.sum((shifted @ basis) ** 2, axis=2) / np.maximum(variance, LEAST_RESIDUAL**2))


def _trough(values: Floats, index: np.intp) -> tuple[float, float]:
    """From the `index` to the bottom of the parabola through it and its neighbours: how far along, and how far down."""
    if not 0 < index < len(values) - 1:
        return 0.0, 0.0
    before, here, after = values[index - 1 : index + 2].tolist()
    offset = (before - after) / (2 * (before - 2 * here + after) + TINY)
    return offset, (before - after) * offset / 4
