"""The stage that says, once, which series each image belongs to."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import Role, SliceKey
from stillheart.gadgets.mrd.records import Image

ROLE_KEY = "StillheartRole"
ARTERIAL_PIXEL_SHARE = 0.5  # a dual sequence's arterial frames have a ninth to a quarter of the pixels of its slices
ARTERIAL_PIXEL_MM = 5.0  # half the thickness of the wall; only arterial frames are this coarse
MAX_LEAD_FRAMES = 4  # the arterial frames may leave out the proton-density beats


def is_arterial(image: Image, most_pixels: float) -> bool:
    """Whether a frame of a first pass is for the arterial input.

    It is if its sender says so, or if it is much coarser than the scan's other frames, the largest of which has
    `most_pixels`. With nothing to compare it with, the size of its pixels decides.
    """
    if _is_marked_arterial(image):
        return True
    if most_pixels > 1:
        return image.data.size <= ARTERIAL_PIXEL_SHARE * most_pixels
    return bool(image.head.field_of_view[0] >= ARTERIAL_PIXEL_MM * image.data.shape[3])


def _is_marked_arterial(image: Image) -> bool:
    return image.has_role("AIF") or image.meta.get(ROLE_KEY) == Role.ARTERIAL.value


class IdentityStage:
    """Images in; the same images out, each with its `key`."""

    def __init__(self, header: Header, frames: Frames) -> None:
        self._repeats, self._first_pass = frames.counters(header)[1], frames.first_pass
        self._most_pixels = max(
            math.prod(header.number(f"encoding[{n}]/reconSpace/matrixSize/{axis}", 0) for axis in "xy") for n in (1, 2)
        )
        self._keys: dict[tuple[object, ...], SliceKey] = {}
        self._n_frames: Counter[SliceKey] = Counter()

    def push(self, item: object) -> Iterator[object]:
        """Identify one image."""
        yield dataclasses.replace(item, key=self.key_of(item)) if isinstance(item, Image) else item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def key_of(self, image: Image) -> SliceKey:
        """The key of the next image. That of a series is settled by its first frame."""
        if image.key is not None:
            return image.key
        key = SliceKey(image.head.slice, getattr(image.head, self._repeats) if self._repeats else 0)
        if self._first_pass:
            kind = (key, image.data.shape, _is_marked_arterial(image))
            if kind not in self._keys:
                self._keys[kind] = self._with_role(key, image)
            key = self._keys[kind]
            self._n_frames[key] += 1
            self._most_pixels = max(self._most_pixels, image.data.size)
        return key

    def _with_role(self, myocardial: SliceKey, image: Image) -> SliceKey:
        """The two kinds of frame alternate from the start, so a matrix that sets in later is a change of matrix."""
        arterial = myocardial._replace(role=Role.ARTERIAL)
        if not _is_marked_arterial(image) and self._n_frames[myocardial] > MAX_LEAD_FRAMES:
            return myocardial
        return arterial if is_arterial(image, self._most_pixels) else myocardial
