"""The second echo of a first pass, which measures the T2* decay of its blood."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.incoming import echo_time_ms
from stillheart.gadgets.refine import RefinedSlice
from stillheart.models.core.arrays import Mask
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.perfusion.concentration import TE_RANGE_MS

MAX_UNPAIRED_SHARE = 0.1  # of the frames, which are left out


class EchoPair(NamedTuple):
    """Two aligned echoes (frame, row, column), the earlier first; their times; and the frames that have both."""

    first: NDArray[Any]
    second: NDArray[Any]
    times_ms: tuple[float, float]
    paired: Mask


class UnusedEchoError(ValueError):
    """A slice has a further echo that cannot be used. The message says why."""


class Echoes:
    """The further echoes of a scan's series, whose frames run along `counter`.

    `times_ms` is the setting that gives each contrast's echo time.
    """

    def __init__(self, header: Header, counter: str, times_ms: tuple[float, ...] | None) -> None:
        self._header, self._times_ms, self._counter = header, times_ms, counter
        self._images: dict[SliceKey, dict[tuple[int, float], dict[int, Image]]] = defaultdict(lambda: defaultdict(dict))

    def add(self, key: SliceKey, image: Image) -> None:
        """Keep an echo, by its contrast and echo time, and the number of its frame."""
        self._images[key][image.head.contrast, echo_time_ms(image)].setdefault(
            getattr(image.head, self._counter), image
        )

    def pair(self, item: RefinedSlice) -> EchoPair | None:
        """The slice's frames with their next echo, moved as they were. Raises `UnusedEchoError`."""
        if not (by_contrast := self._images.get(item.key)):
            return None
        echoes = by_contrast[min(by_contrast)]
        times_ms = [self._time_ms(each, len(by_contrast) + 1) for each in (item.sources[0], echoes[min(echoes)])]
        if times_ms[0] == times_ms[1] or not all(TE_RANGE_MS[0] <= each <= TE_RANGE_MS[1] for each in times_ms):
            raise UnusedEchoError("the two echo times are not known; give them as the setting echo_times_ms")

        numbers = [getattr(source.head, self._counter) for source in item.sources]
        if len(set(numbers)) < len(numbers):
            raise UnusedEchoError(f"the frames have no {self._counter} each by which to pair the echoes")
        other, paired = np.zeros(item.images.shape, np.float32), np.zeros(len(numbers), bool)
        for n, number in enumerate(numbers):
            if (pixels := _sound_pixels(echoes.get(number), other.shape[1:])) is not None:
                pixels = pixels.astype(np.complex64 if np.iscomplexobj(pixels) else np.float32)
                other[n], paired[n] = np.abs(warp_cubic(pixels, item.displacement_mm[n], item.pixel_mm)), True
        if np.mean(~paired) > MAX_UNPAIRED_SHARE:
            raise UnusedEchoError(f"only {paired.sum()} of {len(paired)} frames have it")
        first, second = (item.images, other) if times_ms[0] < times_ms[1] else (other, item.images)
        return EchoPair(first, second, (min(times_ms), max(times_ms)), paired)

    def _time_ms(self, image: Image, n_echoes: int) -> float:
        """By the setting, the image, or the header's list if that has one for each echo; else zero."""
        listed = self._times_ms
        if not listed:
            if stated := echo_time_ms(image):
                return stated
            in_header = self._header.numbers("sequenceParameters/TE")
            listed = tuple(in_header) if len(in_header) == n_echoes else ()
        return listed[int(image.head.contrast)] if image.head.contrast < len(listed) else 0.0


def _sound_pixels(image: Image | None, shape: tuple[int, ...]) -> NDArray[Any] | None:
    try:
        pixels = None if image is None else image.at_best().physical()
    except ScanError:
        return None
    return (
        pixels if pixels is not None and pixels.shape == shape and np.isfinite(pixels).all() and pixels.any() else None
    )
