"""Long series of frames, without whole copies of them.

A short series is an array, since that is quickest. What is derived from a long one is made anew, frame by frame,
whenever it is read. Either way the values are the same.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stillheart.models.core.arrays import Mask, checked_pixels

LONG_PIXELS = 2**22  # 64 frames of 256 x 256
RUN_PIXELS = 2**19  # of a long series, that are worked on at a time
N_BANDS = 8  # more would take less room, but frames that are made on demand are made once for each
AXES = ("frame", "row", "column")


class OnDemand:
    """Frames of which `make(t)` gives number t. `shape` is (frame, ...).

    Indexing works as in an array, with one index for the frames and any others for each of those, and gives an array.
    """

    def __init__(self, make: Callable[[int], NDArray[Any]], shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._make, self.shape, self.dtype = make, shape, np.dtype(dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self[t] for t in range(len(self)))

    def __getitem__(self, index: Any) -> NDArray[Any]:
        chosen, *within = index if isinstance(index, tuple) else (index,)
        if isinstance(chosen, (int, np.integer)):
            return np.asarray(self._make(range(len(self))[chosen])[tuple(within)], self.dtype)
        numbers = np.arange(len(self))[chosen]
        part_shape = np.broadcast_to(0, self.shape[1:])[tuple(within)].shape
        frames = np.empty((len(numbers), *part_shape), self.dtype)
        for n, t in enumerate(numbers.tolist()):
            frames[n] = self._make(t)[tuple(within)]
        return frames

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as an array, because `make` may be a closure."""
        return np.asarray, (self[:],)

    @functools.cached_property
    def kept(self) -> NDArray[Any]:
        """All frames as one array, which is made once."""
        return self[:]


Stack = NDArray[Any] | OnDemand


def as_array(frames: Stack) -> NDArray[Any]:
    """The frames for a user, who gets the same array each time."""
    return frames.kept if isinstance(frames, OnDemand) else frames


def deferred(frames: Stack) -> NDArray[Any]:
    """The same frames, typed for a record whose readers will get them as an array."""
    return cast("NDArray[Any]", frames)


def is_long(shape: tuple[int, ...]) -> bool:
    """Whether a copy of a series with this `shape` should be avoided."""
    return math.prod(shape) > LONG_PIXELS


def stack_of(make: Callable[[int], NDArray[Any]], shape: tuple[int, ...], dtype: DTypeLike) -> Stack:
    """The frames that `make` gives by their numbers: an array unless they are a long series."""
    frames = OnDemand(make, shape, dtype)
    return frames if is_long(shape) else frames[:]


def subset(frames: Stack, chosen: NDArray[Any]) -> Stack:
    """`frames[chosen]`, for a mask or numbers. It must not be written to."""
    if isinstance(frames, np.ndarray) and not is_long(frames.shape):
        return np.asarray(frames[chosen])
    numbers = np.arange(len(frames))[chosen]
    return OnDemand(lambda n: frames[numbers[n]], (len(numbers), *frames.shape[1:]), frames.dtype)


def replaced(frames: Stack, marked: Mask, others: Stack) -> OnDemand:
    """The `frames`, with the `others` in the places that are `marked` (frame,), and of their type."""
    places = np.cumsum(marked) - 1
    return OnDemand(lambda t: others[places[t]] if marked[t] else frames[t], frames.shape, others.dtype)


def at_rest(shape: tuple[int, ...]) -> OnDemand:
    """Displacements (frame, 2, row, column) of zero, for frames of this `shape`."""
    return OnDemand(lambda _: np.zeros((2, *shape[1:]), np.float32), (shape[0], 2, *shape[1:]), np.float32)


def converted(convert: Callable[[NDArray[Any]], NDArray[Any]], frames: Stack) -> Stack:
    """`convert(frames)`, for a function that treats each frame of an array by itself."""
    if not is_long(frames.shape):
        return convert(frames[:])
    first = convert(frames[:1])
    return OnDemand(lambda t: convert(frames[t][None])[0], (len(frames), *first.shape[1:]), first.dtype)


def runs(shape: tuple[int, ...]) -> list[slice]:
    """Slices that cover the frames of a series: one for a short series, and many small ones for a long one."""
    length = max(1, RUN_PIXELS // math.prod(shape[1:])) if is_long(shape) else max(1, shape[0])
    return [slice(start, start + length) for start in range(0, max(1, shape[0]), length)]


def bands(shape: tuple[int, ...]) -> list[slice]:
    """Slices that cover the rows of a series, for work that takes each pixel through all frames."""
    height = math.ceil(shape[1] / N_BANDS) if is_long(shape) else shape[1]
    return [slice(top, top + height) for top in range(0, shape[1], height)]


def in_runs(convert: Callable[[NDArray[Any]], Any], frames: Stack) -> NDArray[Any]:
    """`convert(frames)` as an array, for a function that treats each frame by itself and gets a few at a time."""
    first_run, *others = runs(frames.shape)
    first: NDArray[Any] = convert(frames[first_run])
    if not others:
        return first
    result = np.empty((len(frames), *first.shape[1:]), first.dtype)
    result[first_run] = first
    for run in others:
        result[run] = convert(frames[run])
    return result


def checked_frames(images: ArrayLike) -> Stack:
    """`checked_pixels` for a series (frame, row, column), which makes no copy of a long one."""
    if not isinstance(images, OnDemand):
        images = np.asarray(images)
    if len(images.shape) != len(AXES) or not is_long(images.shape):
        return checked_pixels(images, AXES)
    for run in runs(images.shape):
        dtype = checked_pixels(images[run], AXES).dtype
    if isinstance(images, np.ndarray) and images.dtype == dtype and images.flags.carray:
        return images
    return OnDemand(lambda t: np.require(images[t], dtype, ["C", "A", "W"]), images.shape, dtype)
