"""A scan's replies, sorted back into slices and series."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from stillheart.cli.results.file_names import slice_label
from stillheart.gadgets.maps.segments import withheld
from stillheart.gadgets.measurements import Measurement, Table
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.output.tally import Tally
from stillheart.gadgets.results import COMMON_SERIES
from stillheart.gadgets.verdict import Verdict
from stillheart.models.core.arrays import Floats, magnitude

Kind = TypeVar("Kind", bound=Measurement)
_NEVER_REVISED = {series.name for series in COMMON_SERIES if series.live}


@dataclass
class SliceResults:
    """The series of one slice, by name. Of a slice that was revised, only the last revision is kept.

    `label` names it in files: its number, and its repeat and role where the number alone would not do.
    """

    key: SliceKey
    series: dict[str, list[Image]] = field(default_factory=dict)
    pictures: list[str] = field(default_factory=list)
    revision: int = 0
    label: str = ""

    def frames(self, name: str) -> Floats:
        """The magnitudes of a series in physical units, as (frame, row, column)."""
        return np.array([magnitude(image.physical()) for image in self.series[name]])

    def add(self, reply: Reply) -> None:
        """Take one reply. Another server may give two series one name, and those are kept apart."""
        image, name = reply.image, reply.name
        if name in self.series and _layout(self.series[name][0]) != _layout(image):
            name = f"{name} {image.head.image_series_index} {image.data.shape}"
        if reply.is_picture and image.data.size and name not in self.pictures:
            self.pictures.append(name)
        self.series.setdefault(name, []).append(image)

    def revise(self, revision: int) -> None:
        """Forget what a revision replaces."""
        self.revision = revision
        self.series = {name: images for name, images in self.series.items() if name in _NEVER_REVISED}
        self.pictures = [name for name in self.pictures if name in self.series]


def _layout(image: Image) -> tuple[object, ...]:
    return image.head.image_series_index, image.data.shape


class ScanResults:
    """Everything that came back from one scan.

    Attributes
    ----------
    images
        All of them, in the order in which they came.
    slices
        In the order of their numbers and repeats, with an arterial one after a myocardial one.
    tally
        The verdicts.
    """

    def __init__(self, replies: Iterable[Reply]) -> None:
        self.images: list[Image] = []
        self.tally = Tally()
        self._measurements: dict[tuple[object, ...], tuple[Measurement, bool]] = {}  # and whether it is final
        found: dict[SliceKey, SliceResults] = {}
        for reply in replies:
            self.images.append(reply.image)
            self.tally.add(reply)
            if reply.key is not None:
                results = found.setdefault(reply.key, SliceResults(reply.key))
                if reply.revision > results.revision:
                    results.revise(reply.revision)
                    self._forget(reply.key)
                results.add(reply)
            for each in reply.measurements:
                self._measurements[each.key, type(each), each.name] = each, reply.name in _NEVER_REVISED
        on_the_scan = Verdict(tuple(each for each in self.tally.whole().findings if each.key is None))
        for name, (each, is_final) in self._measurements.items():
            if isinstance(each, Table):
                self._measurements[name] = withheld(each, on_the_scan), is_final
        self.slices = [found[key] for key in sorted(found, key=lambda key: (key.slice, key.repeat, key.arterial))]
        for results in self.slices:
            results.label = slice_label(results.key, found)

    def measured(self, kind: type[Kind], key: SliceKey | None) -> list[Kind]:
        """The measurements of one type, on one slice or, with None, on the whole scan."""
        return [each for each, _ in self._measurements.values() if isinstance(each, kind) and each.key == key]

    def _forget(self, key: SliceKey) -> None:
        self._measurements = {
            name: (each, is_final)
            for name, (each, is_final) in self._measurements.items()
            if is_final or each.key != key
        }
