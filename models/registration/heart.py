"""The fine registration, in a window round the heart, which may move against its surroundings.

The whole image is registered only coarsely. Each frame's heart is then searched for by itself, and the windows are
registered as a series of their own. So the result at the heart does not depend on how much chest is in view, and most
of the finest level's work is saved.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize
from stillheart.models.core.filters import centres_mm
from stillheart.models.registration.groupwise import descend
from stillheart.models.registration.heart_search import Disc, other_shifts_mm, patches, shifts_mm
from stillheart.models.registration.optimiser import Optimiser
from stillheart.models.registration.pyramid import Pyramid, pyramid_for

# All are empirical. Distances are from the outer border of the wall.
WINDOW_MM, WINDOW_STEP_MM = 16.0, 16.0  # the window's margin; its side is rounded up, so that few pyramids are built
FOCUS_MM, FAR_WEIGHT = (6.0, 14.0), 0.1  # between these, the weight of the image falls from 1 to FAR_WEIGHT
OWN_FIELD_MM = 8.0  # up to here the field is the window's alone; it passes into the whole image's at the window's edge
CARRIED_MM = 20.0  # the least SD of the Gaussian by which a heart that is moved takes its surroundings along
ROUNDS = (0, 2, 7)

Predictor = Callable[[Floats], Floats | None]  # from magnitudes (frame, pixel), what the other frames predict for each


class Window:
    """A square of the image's pixels round the `heart`, with a `pyramid` of its own."""

    def __init__(self, heart: Disc, pixel_mm: PixelSize) -> None:
        self._heart, self._pixel_mm = heart, np.array(pixel_mm)
        self._side_mm = WINDOW_STEP_MM * math.ceil(2 * (heart.radius_mm + WINDOW_MM) / WINDOW_STEP_MM)
        n_rows, n_columns = np.maximum(np.rint(self._side_mm / self._pixel_mm), 8).astype(int).tolist()
        self.pyramid = pyramid_for((n_rows, n_columns), pixel_mm)
        corner = np.rint(heart.centre_mm / self._pixel_mm - np.subtract((n_rows, n_columns), 1) / 2).astype(int)
        self._rows, self._columns = corner[0] + np.arange(n_rows), corner[1] + np.arange(n_columns)

    @property
    def middle_mm(self) -> Doubles:
        """(2,), from the image's first pixel."""
        return np.asarray([self._rows.mean(), self._columns.mean()] * self._pixel_mm)

    def cut(self, frame: NDArray[Any], shift_px: NDArray[np.intp]) -> NDArray[Any]:
        """The window's pixels in a `frame`, read a whole `shift_px` (2,) away. Beyond its edges, those repeat."""
        rows = frame.take(self._rows + shift_px[0], axis=0, mode="clip")
        return rows.take(self._columns + shift_px[1], axis=1, mode="clip")

    def focus(self, shape: tuple[int, int]) -> Floats:
        """The weight of the image in each of so many equal parts of the window."""
        rows_mm, columns_mm = (centres_mm(n, side) for n, side in zip(shape, self.pyramid.grid.extent_mm))
        beyond_mm = np.hypot(rows_mm[:, None], columns_mm) - self._heart.radius_mm
        return np.interp(beyond_mm, FOCUS_MM, (1, FAR_WEIGHT)).astype(np.float32)

    def blend(self, own_mm: Floats, into_mm: Floats) -> None:
        """Lay the window's displacements (frame, 2, row, column) over the whole image's, in place."""
        inside = [(at >= 0) & (at < count) for at, count in zip((self._rows, self._columns), into_mm.shape[2:])]
        rows, columns = self._rows[inside[0]], self._columns[inside[1]]
        rows_mm, columns_mm = (
            at * side - centre for at, side, centre in zip((rows, columns), self._pixel_mm, self._heart.centre_mm)
        )
        span_mm = (self._heart.radius_mm + OWN_FIELD_MM, self._side_mm / 2)
        share = np.interp(np.hypot(rows_mm[:, None], columns_mm), span_mm, (1, 0)).astype(np.float32)
        whole_mm = into_mm[:, :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        whole_mm += share**2 * (3 - 2 * share) * (own_mm[:, :, inside[0]][..., inside[1]] - whole_mm)


def align_heart(
    pyramid: Pyramid,
    frames: NDArray[Any],
    control_mm: Floats,
    aligned: Floats,
    heart: Disc,
    predict: Predictor,
    restarted: Mask,
) -> Floats:
    """The displacements (frame, 2, row, column) in mm that register the heart in `frames` (frame, row, column).

    Parameters
    ----------
    control_mm, aligned
        The coarse deformations on the `pyramid`'s grid, and the magnitudes under them. The `heart` lies in those.
    predict
        A signal model, which guides the last rounds.
    restarted
        (frame,): those whose heart is to start from another place than the one that fits best.
    """
    grid, pixel_mm, window = pyramid.grid, pyramid.pixel_mm, Window(heart, pyramid.pixel_mm)
    image_middle_mm = (np.array(grid.extent_mm) - pixel_mm) / 2
    across_mm = np.add.outer(heart.centre_mm - image_middle_mm, np.linspace(-0.6, 0.6, 3) * heart.radius_mm)
    coarse_mm = grid.at_places(*across_mm)(control_mm).mean(axis=(2, 3), dtype=float)
    rigid = patches(frames, pixel_mm, heart, coarse_mm)
    present = patches(aligned, pixel_mm, heart, np.zeros_like(coarse_mm))
    moves_mm, clear = shifts_mm(present, rigid, heart)
    if restarted.any():
        moves_mm[restarted] = other_shifts_mm(present, rigid, heart, moves_mm * clear[:, None])[restarted]
    moved = clear | restarted
    moves_mm[~moved] = 0

    own = window.pyramid
    points_mm = (window.middle_mm[axis] - image_middle_mm[axis] + own.grid.points_mm(axis) for axis in (0, 1))
    start_mm = grid.at_places(*points_mm)(control_mm)
    start_mm[moved] = (coarse_mm + moves_mm)[moved, :, None, None]
    # Each window is cut out at its heart's shift in whole pixels, so that only the rest is deformed.
    whole_px = np.rint((coarse_mm + moves_mm) / pixel_mm).astype(np.intp)
    whole_mm = (whole_px * pixel_mm)[:, :, None, None].astype(np.float32)
    windows = np.array([window.cut(frame, shift_px) for frame, shift_px in zip(frames, whole_px)])
    optimiser = Optimiser(ROUNDS, focus=window.focus, predict=_on_normalised(predict, windows))
    own_mm = descend(own, windows, start_mm - whole_mm, optimiser) + whole_mm - whole_mm.mean(axis=0)

    displacement_mm = np.empty((len(frames), 2, *frames.shape[1:]), np.float32)
    for field_mm, control, move_mm in zip(displacement_mm, control_mm, moves_mm):
        field_mm[:] = pyramid.at_pixels(_carried(pyramid, control, move_mm, heart) if move_mm.any() else control)
    window.blend(own.at_pixels(own_mm), displacement_mm)
    return displacement_mm


def _carried(pyramid: Pyramid, control_mm: Floats, move_mm: Doubles, heart: Disc) -> Floats:
    """One deformation, with its heart moved. A longer move reaches further, so that no tissue folds."""
    grid = pyramid.grid
    centre_mm = heart.centre_mm - (np.array(grid.extent_mm) - pyramid.pixel_mm) / 2
    rows_mm, columns_mm = (grid.points_mm(axis) - centre_mm[axis] for axis in (0, 1))
    beyond_mm = np.maximum(np.hypot(rows_mm[:, None], columns_mm) - heart.radius_mm - OWN_FIELD_MM, 0)
    share = np.exp(-0.5 * (beyond_mm / max(CARRIED_MM, 2 * math.hypot(*move_mm))) ** 2)
    return grid.unfolded(control_mm + np.multiply.outer(move_mm, share).astype(np.float32))


def _on_normalised(predict: Predictor, windows: NDArray[Any]) -> Predictor:
    """The same predictor, for frames that `pyramid.normalised` has each divided by its mean."""
    means = np.abs(windows).mean(axis=(1, 2), dtype=float)
    gains = (np.maximum(means / means.max(), 1e-6) / 3).astype(np.float32)[:, None]  # the samples reach about 1

    def predicted(frames: Floats) -> Floats | None:
        magnitudes = predict(np.abs(frames + 1) * gains)
        return None if magnitudes is None else np.minimum(magnitudes / gains - 1, frames.max())

    return predicted
