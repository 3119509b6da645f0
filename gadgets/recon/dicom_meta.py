"""The DICOM attributes that come inside an image's meta, as `IceMiniHead` or `DicomJson`.

A Siemens scanner states the inversion time and the scale only in the first. The second is the DICOM header that
python-ismrmrd-server's converter attaches. That converter gives the corner as the position, swaps the sides of the
field of view, and leaves the inversion time out; all three are put right.
"""

import base64
import dataclasses
import json
from collections.abc import Iterator

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.minihead import MiniHead
from stillheart.gadgets.mrd.preparations import T2_PREPARATION
from stillheart.gadgets.mrd.records import Image, field_of_view
from stillheart.gadgets.mrd.statements import commented_t2_ms
from stillheart.models import SlicePlane

KEY = "DicomJson"
SPACING, CORNER, INVERSION_TIME, COMMENTS = "00280030", "00200032", "00180082", "00204000"
# The entries of IceMiniHead that stand in for a meta attribute.
_ENTRIES = {
    "InversionTime": ("TI", "InversionTime"),
    "RescaleSlope": ("RescaleSlope",),
    "RescaleIntercept": ("RescaleIntercept",),
}


class DicomMetaStage:
    """Images in and out. Those with neither attribute pass as they are."""

    def push(self, item: object) -> Iterator[object]:
        """Mend one image."""
        if isinstance(item, Image) and (record := MiniHead(item.meta)):
            item = _with_entries(item, record)
        yield _mended(item) if isinstance(item, Image) and is_converted(item) else item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()


def is_converted(item: object) -> bool:
    """Whether it is an image that carries the header of the DICOM file that it was."""
    return isinstance(item, Image) and KEY in item.meta


def _with_entries(image: Image, record: MiniHead) -> Image:
    meta = dict(image.meta)
    for key, names in _ENTRIES.items():
        if not image.number(key) and (text := next(filter(None, map(record.text, names)), "")):
            meta[key] = text
    return dataclasses.replace(image, meta=meta)


def _mended(image: Image) -> Image:
    head, shape, meta = image.head, image.data.shape[2:], dict(image.meta)
    try:
        tags = json.loads(base64.b64decode(meta[KEY]))
        spacing_mm, corner_mm = (
            np.array(tags[tag]["Value"], float).reshape(n) for tag, n in ((SPACING, 2), (CORNER, 3))
        )
        if values := tags.get(INVERSION_TIME, {}).get("Value"):
            meta.setdefault("InversionTime", str(values[0]))
        if (te_ms := commented_t2_ms(str(tags.get(COMMENTS, {}).get("Value")))) is not None:
            meta.setdefault(T2_PREPARATION.keys[0], str(te_ms))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ScanError(f"An image's {KEY} is not a DICOM header with a position and a pixel spacing") from None
    directions = np.array([head.read_dir[:], head.phase_dir[:]])
    plane = SlicePlane.from_corner(corner_mm, directions, spacing_mm, shape, head.field_of_view[2])
    return Image.of(image.data, head, meta, position=tuple(plane.position_mm), field_of_view=field_of_view(plane))
