"""The stage that says, once, which series each image belongs to."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

import ismrmrd

from stillheart.gadgets.chain import Frames
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import ROLE_KEY, Role, SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.incoming import Aside, IncomingSeries, Placed
from stillheart.gadgets.verdict import Finding

ARTERIAL_PIXEL_SHARE = 0.5  # a dual sequence's arterial frames have a ninth to a quarter of the pixels of its slices
ARTERIAL_PIXEL_MM = 5.0  # half the thickness of the wall; only arterial frames are this coarse
MAX_LEAD_FRAMES = 4  # the arterial frames may leave out the proton-density beats
SET_ASIDE = "the scan holds other series too, such as the scanner's own maps, which only come back as originals"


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
    """Images in; the same images out, each with its `key`. One that is no frame of the scan comes out as `Aside`."""

    def __init__(self, header: Header, frames: Frames) -> None:
        self._repeats, self._first_pass = frames.counters(header)[1], frames.first_pass
        self._may_be_dual = frames.first_pass or frames.any_series
        self._most_pixels = max(
            math.prod(header.number(f"encoding[{n}]/reconSpace/matrixSize/{axis}", 0) for axis in "xy") for n in (1, 2)
        )
        self._keys: dict[tuple[object, ...], SliceKey] = {}
        self._n_frames: Counter[SliceKey] = Counter()
        self._incoming = None if frames == Frames() else IncomingSeries(header, frames)  # `recon` takes anything
        self._n_aside = 0

    def push(self, item: object) -> Iterator[object]:
        """Identify one image."""
        if not isinstance(item, Image):
            yield item
            return
        key = self._key(item)
        placed = Placed(key)
        if self._incoming and item.head.image_type != ismrmrd.IMTYPE_PHASE:
            placed = self._incoming.place(item, key)
        if placed.key:
            self._count(placed.key, item)
            yield dataclasses.replace(item, key=placed.key)
            return
        echo_of = placed.echo_of if self._first_pass else None
        if not echo_of:
            self._n_aside += 1
            if self._n_aside == 1:
                yield Finding("series_set_aside", SET_ASIDE)
        yield Aside(dataclasses.replace(item, key=None), echo_of)

    def close(self) -> tuple[()]:
        """Nothing is held back, but a scan of maps alone is a mistake."""
        if self._n_aside and not self._n_frames:
            raise ScanError("The scan holds only maps and the like, by their DataRole or ImageType; send their frames")
        return ()

    def key_of(self, image: Image) -> SliceKey:
        """The key of the next image, by its counters and its matrix alone."""
        self._count(key := self._key(image), image)
        return key

    def _key(self, image: Image) -> SliceKey:
        """That of a series is settled by its first frame."""
        if image.key is not None:
            return image.key
        key = SliceKey(image.head.slice, getattr(image.head, self._repeats) if self._repeats else 0)
        if not self._may_be_dual:
            return key
        kind = (key, image.data.shape, _is_marked_arterial(image))
        if kind not in self._keys:
            self._keys[kind] = self._with_role(key, image)
        return self._keys[kind]

    def _count(self, key: SliceKey, image: Image) -> None:
        self._n_frames[key] += 1
        self._most_pixels = max(self._most_pixels, image.data.size)

    def _with_role(self, myocardial: SliceKey, image: Image) -> SliceKey:
        """The two kinds of frame alternate from the start, so a matrix that sets in later is a change of matrix."""
        arterial = myocardial._replace(role=Role.ARTERIAL)
        if not _is_marked_arterial(image) and self._n_frames[myocardial] > MAX_LEAD_FRAMES:
            return myocardial
        return arterial if is_arterial(image, self._most_pixels) else myocardial
