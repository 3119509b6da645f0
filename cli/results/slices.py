"""Result images, sorted back into slices and series."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stillheart.gadgets.maps.perfusion import CURVES_KEY, FLOW_KEY
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import REVISION_KEY, SERIES_KEY, Verdict
from stillheart.gadgets.tracking.steering import TRACKING_KEY
from stillheart.gadgets.tracking.updates import KIND_KEY, SCHEDULE
from stillheart.models.core.arrays import Floats, magnitude


@dataclass
class SliceResults:
    """The series of one slice, by name. Of a series that was revised, only the last revision is kept."""

    number: int
    series: dict[str, list[Image]] = field(default_factory=dict)

    def frames(self, name: str) -> Floats:
        """The magnitudes of a series in physical units, as (frame, row, column)."""
        return np.array([magnitude(image.physical()) for image in self.series[name]])

    def verdict(self) -> Verdict:
        """The worst verdict on the refined images or, if there are none, on the others."""
        verdict = Verdict()
        for image in self.series.get("MOCO") or [image for members in self.series.values() for image in members]:
            verdict |= Verdict.read(image.meta)
        return verdict

    def flow_note(self) -> str:
        """The units of the flow map, or why there is none."""
        return str(next((image.meta.get(FLOW_KEY, "") for image in self.series.get("MOCO", ())), ""))

    def curves(self) -> dict[str, Any] | None:
        """The sectors' and the factors' curves, which travel with the flow map."""
        text = next((image.meta.get(CURVES_KEY) for image in self.series.get("FLOW", ())), None)
        return dict(json.loads(text)) if text else None

    def tracking(self) -> dict[str, int]:
        """How many frames were answered with a slice update, and how many were not, for each reason."""
        return dict(Counter(str(i.meta[TRACKING_KEY]) for i in self.series.get("ORIG", ()) if TRACKING_KEY in i.meta))


def by_slice(images: Iterable[Image]) -> list[SliceResults]:
    """The results of each slice, in slice order."""
    slices: dict[int, SliceResults] = {}
    for image in images:
        if image.meta.get(KIND_KEY) == SCHEDULE:
            continue  # its `slice` numbers a tag plane
        series = slices.setdefault(image.head.slice, SliceResults(image.head.slice)).series
        index = image.head.image_series_index
        name = str(image.meta.get(SERIES_KEY) or f"series {index}")
        if name in series and (series[name][0].head.image_series_index, series[name][0].data.shape) != (
            index,
            image.data.shape,
        ):
            if image.meta.get(REVISION_KEY) != series[name][0].meta.get(REVISION_KEY):
                series[name] = []
            else:
                name = f"{name} {index} {image.data.shape}"
        series.setdefault(name, []).append(image)
    return [slices[number] for number in sorted(slices)]
