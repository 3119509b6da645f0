"""The stage that gives frames the preparation times of a setting."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import ismrmrd

from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import Preparation


class GivenTimesStage:
    """The nth frame of each slice gets the nth of `times_ms`, in place of its own. With none, nothing changes.

    Raises
    ------
    ScanError
        If a slice has more frames or fewer, since it is then not known which time is whose.
    """

    def __init__(self, preparation: Preparation, times_ms: Sequence[float]) -> None:
        self._preparation, self._times_ms = preparation, times_ms
        self._n_frames: Counter[SliceKey | None] = Counter()

    def push(self, item: object) -> Iterator[object]:
        """Pass an item on."""
        if self._times_ms and isinstance(item, Image) and item.head.image_type != ismrmrd.IMTYPE_PHASE:
            n = self._n_frames[item.key]
            self._n_frames[item.key] += 1
            if n < len(self._times_ms):
                item = dataclasses.replace(item, meta=item.meta | {self._preparation.keys[0]: str(self._times_ms[n])})
            else:
                self._preparation.check_count(len(self._times_ms), n + 1)
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        for n_frames in self._n_frames.values():
            self._preparation.check_count(len(self._times_ms), n_frames)
        return ()
