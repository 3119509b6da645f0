"""Results as unsigned integers with a scale, for scanners and DICOM. Nothing is clipped and nothing wraps round."""

import dataclasses
import math
from collections.abc import Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd import minihead
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.results import FRAME_SERIES, UNITS_KEY
from stillheart.models.core.arrays import Floats, magnitude

HEADROOM = 3.0  # over the first frame, for the bolus


def values_of(image: Image) -> Floats:
    """Magnitudes (channel, row, column) in physical units, with zero for what is not finite."""
    return np.nan_to_num(magnitude(image.channels()), nan=0, posinf=0, neginf=0)


def step_for(values: Floats, bits: int, *, whole: bool = False) -> float:
    """The finest step of 1, 2 or 5 times a power of ten with which `values` and zero fit; at least 1 if `whole`."""
    least = (float(values.max(initial=0)) - float(values.min(initial=0))) / (
        2**bits - 1 - 2 * (values.min(initial=0) < 0)
    )
    least = max(least, float(whole)) or 1.0
    decade = 10.0 ** math.floor(math.log10(least))
    return float(f"{next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least):.1g}")


def as_integers(image: Image, step: float) -> Image:
    """An image whose pixels times `RescaleSlope` plus `RescaleIntercept` are its values. Zero stays exact."""
    counts = np.rint(values_of(image).astype(float) / step)
    lowest = counts.min(initial=0)
    meta = image.meta | {"RescaleSlope": str(step), "RescaleIntercept": f"{lowest * step + 0:.10g}"}
    if record := minihead.MiniHead(meta):
        meta[minihead.KEY] = record.edited({"RescaleSlope": float(step), "RescaleIntercept": float(lowest * step + 0)})
    kind = ismrmrd.IMTYPE_MAGNITUDE if np.iscomplexobj(image.data) else image.head.image_type
    return Image.of((counts - lowest).astype(np.uint16)[:, None], image.head, meta, image_type=kind)


def keeps_whole_numbers(image: Image) -> bool:
    """Whether its pixels should read as they are: a scanner's own integers, or milliseconds."""
    return image.meta.get(UNITS_KEY) == "ms" or (
        image.data.dtype.kind in "ui" and image.number("RescaleSlope") in (None, 1)
    )


class IntegerStage:
    """Replies in and out. Frames share the step of the scan's first, unless one needs a coarser step of its own."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self._frame_step = 0.0

    def push(self, item: object) -> Iterator[Reply]:
        """Convert one image."""
        if isinstance(item, Reply) and self._is_scanners_phase(item.image):
            yield item
        elif isinstance(item, Reply):
            values, whole = values_of(item.image), keeps_whole_numbers(item.image)
            step = step_for(values, self._bits, whole=whole)
            if any(item.name == series.name for series in FRAME_SERIES) and values.any():
                self._frame_step = self._frame_step or (step if whole else step_for(HEADROOM * values, self._bits))
                step = max(step, self._frame_step)
            yield dataclasses.replace(item, image=as_integers(item.image, step))

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _is_scanners_phase(self, image: Image) -> bool:
        """Its stored integers fill the range, so any other scale would be coarser."""
        is_phase = image.head.image_type == ismrmrd.IMTYPE_PHASE
        return bool(is_phase and image.data.dtype == np.uint16 and image.data.max() < 2**self._bits)
