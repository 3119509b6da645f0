"""Array types, and the checks that the public functions make on their arguments."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Complexes = NDArray[np.complex64]
Mask = NDArray[np.bool_]
Shape = tuple[int, int]
PixelSize = tuple[float, float]

MIN_SIDE_PX = 8  # two cells of the similarity measure
FIELD_OF_VIEW_RANGE_MM = (8.0, 2000.0)  # wider than any scan, yet a size in metres or micrometres falls outside
TINY = 1e-30  # keeps a divisor above zero, and is still a normal number in single precision
LAST_INDEX_GAP = 1.001  # an interpolated index stays this far below the count of pixels, so that it has a next one


def magnitude(pixels: NDArray[Any]) -> Floats:
    """The magnitude of complex pixels, or real pixels as they are, in single precision."""
    return np.asarray(np.abs(pixels) if np.iscomplexobj(pixels) else pixels, np.float32)


def rms(values: NDArray[Any]) -> NDArray[Any]:
    """The root mean square of real `values` along their first axis."""
    return np.asarray(np.sqrt(np.einsum("t...,t...->...", values, values) / len(values)))


def checked_pixels(pixels: ArrayLike, axes: tuple[str, ...]) -> NDArray[Any]:
    """The pixels as a contiguous float32 or complex64 array, which is a copy only if it has to be.

    Raises `ValueError` unless they are finite numbers, with one dimension for each of the names in `axes`.
    """
    array = np.asarray(pixels)
    if array.ndim != len(axes) or array.dtype.kind not in "uifc" or not array.size:
        raise ValueError(f"images must be numbers shaped ({', '.join(axes)}), not {array.dtype} {array.shape}")
    # Writable too, because Numba would compile each kernel again for a read-only array.
    array = np.require(array, np.complex64 if np.iscomplexobj(array) else np.float32, ["C", "A", "W"])
    if not np.isfinite(array).all():
        raise ValueError("the pixels include NaN or infinity")
    return array


def checked_frames(images: ArrayLike) -> NDArray[Any]:
    """`checked_pixels` for a series (frame, row, column)."""
    return checked_pixels(images, ("frame", "row", "column"))


def checked_pixel_size(pixel_mm: ArrayLike) -> PixelSize:
    """The (row, column) pixel size in mm. One number stands for both. Raises `ValueError` unless it is positive."""
    sides = np.asarray(pixel_mm, float)
    if sides.shape not in ((), (2,)) or not (np.isfinite(sides) & (sides > 0)).all():
        raise ValueError(f"pixel_mm must be two positive lengths, (row, column), not {sides.tolist()}")
    row_mm, column_mm = np.broadcast_to(sides, 2).tolist()
    return row_mm, column_mm


def check_geometry(shape: Shape, pixel_mm: PixelSize) -> None:
    """Raise `ValueError` for an image that is too small to register, or whose size cannot be in millimetres."""
    if min(shape) < MIN_SIDE_PX:
        raise ValueError(f"a {shape[0]} x {shape[1]} image is too small; each side needs {MIN_SIDE_PX} pixels")
    low, high = FIELD_OF_VIEW_RANGE_MM
    height_mm, width_mm = np.multiply(shape, pixel_mm)
    if not (low <= height_mm <= high and low <= width_mm <= high):
        raise ValueError(
            f"the field of view is {height_mm:g} x {width_mm:g} mm, outside {low:g} to {high:g}; "
            "is the pixel size in millimetres?"
        )


def checked_marks(marks: ArrayLike | None, n_frames: int, name: str) -> Mask:
    """One flag for each frame. None marks no frame. Raises `ValueError`, with the `name` of the argument."""
    flags = np.zeros(n_frames, bool) if marks is None else np.asarray(marks)
    if flags.shape != (n_frames,) or flags.dtype != bool:
        raise ValueError(f"{name} must hold True or False for each of the {n_frames} frames")
    return flags


def checked_times(times: ArrayLike, n_frames: int, name: str) -> Doubles:
    """The times as an array (frame,). Raises `ValueError`, which calls them `name`, unless each frame has one."""
    array = np.asarray(times, float)
    if array.shape != (n_frames,):
        raise ValueError(f"{name} must hold one finite number for each of the {n_frames} frames; it has {array.size}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is missing or not finite for frame {np.isfinite(array).argmin()}")
    return array
