"""What the segmenting network is shown: a series of any contrast, as nine channels on square pixels.

The channels do not depend on the order, number or scale of the frames. Training and segmenting both make them here.
The shipped weights were trained with every constant in this module, so a change to one needs a new training.
"""

import functools
from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize, Shape
from stillheart.models.core.filters import Banded, centres_mm, gaussian, separable

N_CHANNELS, N_COMPONENTS = 9, 4
SIDE_STEP_PX = 16  # the network halves a view four times
# The rest are empirical.
OVERVIEW_MM = 3.0  # the pixel size at which the heart is sought
CLOSE_UP_PX, CLOSE_UP_RADIUS_PX = 80, 19.0  # the side of a close-up, and the left ventricle's outer radius in it
FINEST_MM = 0.8  # no scan resolves more, so a close-up of a small apex goes no closer
SHADING_SIGMA_PX = 10.0
DARKEST_LEVEL = 0.15  # of the view's mean, so that the noise of air is not raised to the brightness of tissue
FOCUS_SIGMA_PX, CENTRE_SIGMA_PX, LEAST_FOCUS = 16.0, 5.0, 0.05
LEAST_DETAIL, LEAST_CHANGE = 0.02, 0.06  # of the local brightness; fainter contrast is not raised to the standard
MIDDLE_PIXEL_MM = 2.0
MIDDLE_T1_MS, T1_RANGE_MS = 700.0, (50.0, 5000.0)

Images = Floats | list[Floats]  # (image, row, column)


@dataclass(frozen=True)
class View:
    """A grid of `shape` square pixels of `pixel_mm`, whose middle lies `centre_mm` from the image's first pixel."""

    centre_mm: tuple[float, float]
    pixel_mm: float
    shape: Shape

    @classmethod
    def overview(cls, shape: Shape, pixel_mm: PixelSize) -> "View":
        """A coarse view of a whole image."""
        n_rows, n_columns = SIDE_STEP_PX * np.ceil(np.multiply(shape, pixel_mm) / OVERVIEW_MM / SIDE_STEP_PX)
        row_mm, column_mm = np.subtract(shape, 1) * pixel_mm / 2
        return cls((row_mm, column_mm), OVERVIEW_MM, (int(n_rows), int(n_columns)))

    @classmethod
    def close_up(cls, centre_mm: tuple[float, float], radius_mm: float) -> "View":
        """The view in which a left ventricle with this centre and outer radius has the standard size."""
        return cls(centre_mm, max(radius_mm / CLOSE_UP_RADIUS_PX, FINEST_MM), (CLOSE_UP_PX, CLOSE_UP_PX))

    def positions_mm(self, axis: int) -> Doubles:
        """Where the view's rows (axis 0) or columns (axis 1) lie, from the image's first pixel."""
        return self.centre_mm[axis] + (np.arange(self.shape[axis]) - (self.shape[axis] - 1) / 2) * self.pixel_mm

    def of(self, images: Images, pixel_mm: PixelSize) -> Floats:
        """The `images` on this view's pixels, and zero beyond their edges."""
        return _resampled(images, pixel_mm, [self.positions_mm(axis) for axis in (0, 1)], (self.pixel_mm,) * 2)

    def onto(self, images: Floats, positions_mm: list[Doubles], pixel_mm: PixelSize) -> Floats:
        """The reverse of `of`: `images` on this view's pixels, at the image's rows and columns at `positions_mm`."""
        from_first_mm = [positions_mm[axis] - self.positions_mm(axis)[0] for axis in (0, 1)]
        return _resampled(images, (self.pixel_mm,) * 2, from_first_mm, pixel_mm)


def _resampled(images: Images, pixel_mm: PixelSize, to_mm: list[Doubles], to_pixel_mm: PixelSize) -> Floats:
    (rows, rows_inside), (columns, columns_inside) = (
        _interpolation(to_mm[axis], to_pixel_mm[axis], images[0].shape[axis], pixel_mm[axis]) for axis in (0, 1)
    )
    # Only the part that is needed is filtered, which in a close-up of a large matrix is a small one.
    (part_rows, rows), (part_columns, columns) = rows.trimmed(), columns.trimmed()
    resampled = np.empty((len(images), len(to_mm[0]), len(to_mm[1])), np.float32)
    for image, out in zip(images, resampled):
        out[:] = separable(rows, np.ascontiguousarray(image[part_rows, part_columns]), columns)
    resampled *= np.outer(rows_inside, columns_inside)
    return resampled


def _interpolation(to_mm: Doubles, to_step_mm: float, count: int, step_mm: float) -> tuple[Banded, Mask]:
    """Linear interpolation of `count` samples, widened to a mean if they are the finer; and which places they cover."""
    reach = max(1.0, to_step_mm / step_mm)
    width = min(count, int(np.ceil(2 * reach)))
    at = np.clip(to_mm / step_mm, 0, count - 1)
    first = np.clip(np.floor(at - reach).astype(np.intp) + 1, 0, count - width)
    weights = np.maximum(1 - np.abs(first[:, None] + np.arange(width) - at[:, None]) / reach, 0)
    band = Banded(first, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    return band, np.abs(to_mm / step_mm - at) <= 0.5


def t1_layers(t1_ms: Floats) -> Floats:
    """A T1 map with NaN holes, as two images that can be resampled: log T1 where it is known, and where that is."""
    known = np.isfinite(t1_ms) & (t1_ms > 0)
    log_t1 = np.log(np.where(known, t1_ms, np.float32(MIDDLE_T1_MS)).clip(*T1_RANGE_MS) / np.float32(MIDDLE_T1_MS))
    return np.array([log_t1, known], np.float32)


def channels(view: View, frames: Images, t1: Floats | None, pixel_mm: PixelSize) -> Floats:
    """The network's input (9, row, column) for a view of real `frames` and, if there is a map, its `t1_layers`.

    The frames are first divided by the brightness nearby, which takes out the coils' shading. The channels are:

    0, 1     each pixel's highest and lowest value
    2        the frames' first principal component, which is the anatomy that they share, at a standard local contrast
    3, 4, 5  the next components, which tell tissues apart by their curves; zero if there are too few frames
    6, 7     the T1 layers; zero without a map
    8        the logarithm of the view's pixel size, the same everywhere
    """
    seen = view.of(frames, pixel_mm)
    seen /= max(float(np.abs(seen).max()), TINY)
    brightness = np.abs(seen).mean(axis=0)
    # The square of a mean of roots, so that bright fat does not set the level.
    seen /= _nearby(np.sqrt(brightness)) ** 2 + np.float32(DARKEST_LEVEL * brightness.mean() + TINY)
    components = _components(seen)
    detail = components[0] - _nearby(components[0])

    out = np.zeros((N_CHANNELS, *view.shape), np.float32)
    out[0], out[1] = seen.max(axis=0), seen.min(axis=0)
    out[2] = detail / (_nearby(np.abs(detail)) + LEAST_DETAIL)
    if len(components) > 1:
        out[3 : 2 + len(components)] = components[1:] / (np.abs(components[1]).mean() + LEAST_CHANGE)
    np.arcsinh(out, out=out)
    if t1 is not None:
        out[6:8] = view.of(t1, pixel_mm)
    out[8] = np.log(view.pixel_mm / MIDDLE_PIXEL_MM)
    return out


def _nearby(image: Floats) -> Floats:
    """The mean around each pixel."""
    return np.asarray(_smoothing(image.shape[0]) @ image @ _smoothing(image.shape[1]).T)


@functools.lru_cache(maxsize=8)
def _smoothing(count: int) -> Floats:
    at_px = centres_mm(count, count)
    return np.round(gaussian(at_px, at_px, SHADING_SIGMA_PX), 6).astype(np.float32)


def _components(frames: Floats) -> Floats:
    """The leading principal components, as root mean squares over the frames. The view's middle counts for most."""
    curves, shape = frames.reshape(len(frames), -1), (frames.shape[1], frames.shape[2])
    focused = curves * np.sqrt(_bell(shape, FOCUS_SIGMA_PX) + np.float32(LEAST_FOCUS))
    directions = np.linalg.eigh((focused @ focused.T).astype(float))[1][:, ::-1][:, :N_COMPONENTS]
    components = (directions.T / np.sqrt(len(frames))).astype(np.float32) @ curves
    # A component has no sign of its own. Each is made positive in the middle, where a close-up has the cavity.
    components[components @ _bell(shape, CENTRE_SIGMA_PX) < 0] *= -1
    return np.asarray(components.reshape(-1, *shape))


def _bell(shape: Shape, sigma_px: float) -> Floats:
    """A Gaussian weight around the middle of a view, as (pixel,)."""
    middle = np.zeros(1)
    rows, columns = (gaussian(middle, centres_mm(n, n), sigma_px)[0] for n in shape)
    return np.outer(rows / rows.max(), columns / columns.max()).astype(np.float32).ravel()
