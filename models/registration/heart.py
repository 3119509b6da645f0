"""The fine registration, in a window round the heart, which may move against its surroundings.

The whole image is registered only coarsely. Each frame's heart is then searched for by itself, and the windows are
registered as a series of their own. So the result at the heart does not depend on how much chest is in view, and most
of the finest level's work is saved.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import MIN_SIDE_PX, Doubles, Floats, Mask
from stillheart.models.core.filters import centres_mm
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.registration.groupwise import descend
from stillheart.models.registration.heart_search import STEP_MM, Disc, DiscFit, inside_disc, patches, surroundings
from stillheart.models.registration.optimiser import Optimiser
from stillheart.models.registration.pyramid import Level, Pyramid, pyramid_for

# All are empirical. Distances are from the outer border of the wall.
WINDOW_MM, WINDOW_STEP_MM = 16.0, 16.0  # the window's margin; its side is rounded up, so that few pyramids are built
FOCUS_MM, FAR_WEIGHT = (6.0, 14.0), 0.1  # between these, the weight of the image falls from 1 to FAR_WEIGHT
OWN_FIELD_MM = 8.0  # up to here the field is the window's alone; it passes into the whole image's at the window's edge
CARRIED_MM = 20.0  # the least SD of the Gaussian by which a heart that is moved takes its surroundings along
ROUNDS = (0, 2, 7)

Predictor = Callable[[Floats], Floats | None]  # from magnitudes (frame, pixel), what the other frames predict for each


class Window:
    """A square of pixels round the `heart` in the images of a `whole` pyramid. It has a `pyramid` of its own."""

    def __init__(self, heart: Disc, whole: Pyramid, margin_mm: float = WINDOW_MM) -> None:
        self.heart, self._whole, self._pixel_mm = heart, whole, np.array(whole.pixel_mm)
        self._side_mm = WINDOW_STEP_MM * math.ceil(2 * (heart.radius_mm + margin_mm) / WINDOW_STEP_MM)
        n_rows, n_columns = np.maximum(np.rint(self._side_mm / self._pixel_mm), MIN_SIDE_PX).astype(int).tolist()
        self.pyramid = pyramid_for((n_rows, n_columns), whole.pixel_mm)
        corner = np.rint(heart.centre_mm / self._pixel_mm - np.subtract((n_rows, n_columns), 1) / 2).astype(int)
        self._rows, self._columns = corner[0] + np.arange(n_rows), corner[1] + np.arange(n_columns)
        self.middle_mm = np.multiply([self._rows.mean(), self._columns.mean()], self._pixel_mm)  # from the first pixel

        grid, self._whole_middle_mm = self.pyramid.grid, (whole.grid.extent_mm - self._pixel_mm) / 2
        offset_mm = self.middle_mm - self._whole_middle_mm
        # From a deformation of the whole image to the same one on the window's grid.
        self.from_whole = whole.grid.at_places(*(offset_mm[axis] + grid.points_mm(axis) for axis in (0, 1)))
        points_mm = [whole.grid.points_mm(axis) - offset_mm[axis] for axis in (0, 1)]
        self._to_whole = grid.at_places(*points_mm)
        self._own_points = self._own_share(np.hypot(points_mm[0][:, None], points_mm[1]))
        rows_mm = self._rows * self._pixel_mm[0] - heart.centre_mm[0]
        columns_mm = self._columns * self._pixel_mm[1] - heart.centre_mm[1]
        self._own_pixels = self._own_share(np.hypot(rows_mm[:, None], columns_mm))
        self._focus: dict[tuple[int, int], Floats] = {}

        across_mm = np.array([-0.7, 0, 0.7]) * heart.radius_mm
        across = grid.at_places(across_mm, across_mm)
        self._across_heart = np.kron(across.rows, across.columns).T  # (control point, place)
        self._over_heart = self._across_heart.mean(axis=1, dtype=float)
        rows_mm, columns_mm = np.reshape(np.meshgrid(across_mm, across_mm, indexing="ij"), (2, -1))
        self._turn = np.array([columns_mm, -rows_mm]) / np.linalg.norm([rows_mm, columns_mm])

    def shift_mm(self, control_mm: Floats) -> Doubles:
        """The heart's mean displacement (frame, 2) under deformations on the window's grid."""
        return np.asarray(control_mm.reshape(len(control_mm), 2, -1) @ self._over_heart)

    def shear_mm(self, control_mm: Floats) -> float:
        """How far one deformation moves the heart beyond a shift and a turn, as an RMS distance."""
        rest_mm = control_mm.reshape(2, -1) @ self._across_heart - self.shift_mm(control_mm).T
        rest_mm -= self._turn * np.vdot(rest_mm, self._turn)
        return math.sqrt(np.vdot(rest_mm, rest_mm) / rest_mm.shape[1])

    def whole_pixels(self, shifts_mm: Doubles) -> tuple[NDArray[np.intp], Floats]:
        """The whole pixels (frame, 2) at which windows are cut out, and the same as deformations in mm."""
        shifts_px = np.rint(shifts_mm / self._pixel_mm).astype(np.intp)
        return shifts_px, (shifts_px * self._pixel_mm)[:, :, None, None].astype(np.float32)

    def carried(self, whole_mm: Floats, move_mm: Doubles) -> Floats:
        """A deformation of the whole image with its heart moved. A longer move reaches further, lest it fold."""
        grid, centre_mm = self._whole.grid, self.heart.centre_mm - self._whole_middle_mm
        if (length_mm := math.hypot(*move_mm)) < STEP_MM:
            return whole_mm
        rows_mm, columns_mm = (grid.points_mm(axis) - centre_mm[axis] for axis in (0, 1))
        beyond_mm = np.maximum(np.hypot(rows_mm[:, None], columns_mm) - self.heart.radius_mm - OWN_FIELD_MM, 0)
        share = np.exp(-0.5 * (beyond_mm / max(CARRIED_MM, 2 * length_mm)) ** 2)
        return grid.unfolded(whole_mm + np.multiply.outer(move_mm, share).astype(np.float32))

    def cut(self, frame: Floats, shift_px: NDArray[np.intp]) -> Floats:
        """The window's pixels in a `frame`, read a whole `shift_px` (2,) away. Beyond its edges, those repeat."""
        rows = frame.take(self._rows + shift_px[0], axis=0, mode="clip")
        return np.asarray(rows.take(self._columns + shift_px[1], axis=1, mode="clip"))

    def of_level(self, images: Floats, level: Level) -> Floats:
        """Flattened `images` on the pixels of the whole pyramid's finest `level`, as those on the window's."""
        own = self.pyramid.levels[-1]
        rows_px, columns_px = (
            (self.middle_mm[axis] - self._whole_middle_mm[axis] + centres_mm(own.shape[axis], side_mm))
            / level.pixel_mm[axis]
            + (level.shape[axis] - 1) / 2
            for axis, side_mm in enumerate(self.pyramid.grid.extent_mm)
        )
        away_px = (np.meshgrid(rows_px, columns_px, indexing="ij") - np.indices(own.shape)).astype(np.float32)
        return np.array([warp_cubic(each.reshape(level.shape), away_px, (1.0, 1.0)).ravel() for each in images])

    def patch(self, frame: Floats, shift_mm: Doubles) -> Floats:
        """The heart's `surroundings` (row, column) in a whole `frame` (1, row, column), read `shift_mm` (2,) away."""
        return np.asarray(surroundings(frame, self._whole.pixel_mm, self.heart, shift_mm[None])[0])

    def discs(self, images: Floats) -> Floats:
        """The heart's disc (image, pixel) in `images` on the pixels of the window's finest level."""
        level = self.pyramid.levels[-1]
        corner_mm = self.middle_mm - np.subtract(level.shape, 1) * level.pixel_mm / 2
        return inside_disc(
            surroundings(images, level.pixel_mm, self.heart, np.tile(-corner_mm, (len(images), 1))), self.heart
        )

    def focus(self, shape: tuple[int, int]) -> Floats:
        """The weight of the image in each of so many equal parts of the window."""
        if shape not in self._focus:
            rows_mm, columns_mm = (centres_mm(n, side) for n, side in zip(shape, self.pyramid.grid.extent_mm))
            beyond_mm = np.hypot(rows_mm[:, None], columns_mm) - self.heart.radius_mm
            self._focus[shape] = np.interp(beyond_mm, FOCUS_MM, (1, FAR_WEIGHT)).astype(np.float32)
        return self._focus[shape]

    def blended(self, control_mm: Floats, whole_mm: Floats) -> Floats:
        """The displacement (2, row, column) of a deformation of the window, laid over one of the whole image."""
        field_mm, top, left = self._whole.at_pixels(whole_mm), self._rows[0], self._columns[0]
        near_mm = field_mm[:, max(top, 0) : self._rows[-1] + 1, max(left, 0) : self._columns[-1] + 1]
        top, left = max(-top, 0), max(-left, 0)
        inside = np.s_[..., top : top + near_mm.shape[1], left : left + near_mm.shape[2]]
        near_mm += self._own_pixels[inside] * (self.pyramid.at_pixels(control_mm)[inside] - near_mm)
        return field_mm

    def merged(self, control_mm: Floats, whole_mm: Floats) -> Floats:
        """Like `blended`, but as a deformation on the whole image's grid, which is a little smoother."""
        return whole_mm + self._own_points * (self._to_whole(control_mm) - whole_mm)

    def _own_share(self, from_heart_mm: Doubles) -> Floats:
        share = np.interp(from_heart_mm, (self.heart.radius_mm + OWN_FIELD_MM, self._side_mm / 2), (1, 0))
        return np.asarray(share**2 * (3 - 2 * share), np.float32)


def align_heart(
    pyramid: Pyramid,
    frames: Floats,
    control_mm: Floats,
    aligned: Floats,
    heart: Disc,
    predict: Predictor,
    restarted: Mask,
) -> Iterator[Floats]:
    """Each displacement (2, row, column) in mm that registers the heart in magnitude `frames` (frame, row, column).

    Parameters
    ----------
    control_mm, aligned
        The coarse deformations on the `pyramid`'s grid, and the magnitudes under them. The `heart` lies in those.
    predict
        A signal model, which guides the last rounds.
    restarted
        (frame,): those whose heart is to start from another place than the one that fits best.
    """
    window = Window(heart, pyramid)
    start_mm = window.from_whole(control_mm)
    coarse_mm = window.shift_mm(start_mm)
    present = patches(aligned, pyramid.pixel_mm, heart, np.zeros_like(coarse_mm))
    searches = zip(
        DiscFit.of_others(present, heart),
        patches(frames, pyramid.pixel_mm, heart, coarse_mm),
        inside_disc(present, heart),
    )
    for t, (fit, patch, disc) in enumerate(searches):
        move_mm, clear = fit.best_shift_mm(patch, disc)
        if restarted[t]:
            move_mm = fit.other_shift_mm(patch, move_mm * clear)
        if clear or restarted[t]:
            start_mm[t] = (coarse_mm[t] + move_mm)[:, None, None]

    # Each window is cut out at its heart's shift in whole pixels, so that only the rest is deformed.
    whole_px, whole_mm = window.whole_pixels(window.shift_mm(start_mm))
    windows = np.array([window.cut(frame, shift_px) for frame, shift_px in zip(frames, whole_px)])
    optimiser = Optimiser(ROUNDS, focus=window.focus, predict=_on_normalised(predict, windows))
    own_mm = descend(window.pyramid, windows, start_mm - whole_mm, optimiser) + whole_mm - whole_mm.mean(axis=0)

    # Each field is made only when it is asked for, so that they need not all be held twice.
    return map(window.blended, own_mm, map(window.carried, control_mm, window.shift_mm(own_mm) - coarse_mm))


def _on_normalised(predict: Predictor, windows: Floats) -> Predictor:
    """The same predictor, for frames that `pyramid.normalised` has each divided by its mean."""
    means = windows.mean(axis=(1, 2), dtype=float)
    gains = (np.maximum(means / means.max(), 1e-6) / 3).astype(np.float32)[:, None]  # the samples reach about 1

    def predicted(frames: Floats) -> Floats | None:
        magnitudes = predict(np.abs(frames + 1) * gains)
        return None if magnitudes is None else np.minimum(magnitudes / gains - 1, frames.max())

    return predicted
