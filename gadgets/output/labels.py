"""The stage in which results get their series numbers and meta attributes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.limits import MAX_SLICES, check_limit
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.output.filing import Filing, uid_of
from stillheart.gadgets.output.reply import OWN_KEYS, Reply, own_meta
from stillheart.gadgets.results import (
    COMMENT_KEY,
    EXACT_WINDOW_KEY,
    FRAME_SERIES,
    OFF_PLANE_KEY,
    ORIG,
    SERIES_KEY,
    UNITS_KEY,
    WINDOW_KEYS,
    Result,
    Series,
    window_of,
)

VARIANT_STRIDE = 100
QUANTITATIVE = "Quantitative"  # the role that keeps a scanner from normalising the pixels
_SCANNER_SPELLINGS = {SERIES_KEY: "SequenceDescriptionAdditional", COMMENT_KEY: "ImageComment"}
_GADGETRON_SPELLINGS = {
    "DataRole": "GADGETRON_DataRole",
    SERIES_KEY: "GADGETRON_SeqDescription",
    COMMENT_KEY: "GADGETRON_ImageComment",
    "ImageProcessingHistory": "GADGETRON_ImageProcessingHistory",
    "ImageNumber": "GADGETRON_ImageNumber",
    "WindowCenter": "GADGETRON_WindowCenter",
    "WindowWidth": "GADGETRON_WindowWidth",
}
_OF_THE_SOURCE_PIXELS = ("RescaleSlope", "RescaleIntercept", "GADGETRON_ScaleRatio", "GADGETRON_ScaleOffset")
_OF_FRAMES = (
    *INVERSION.keys,
    *SATURATION.keys,
    *T2_PREPARATION.keys,
    *WINDOW_KEYS,
    EXACT_WINDOW_KEY,
    "GADGETRON_Window",
    OFF_PLANE_KEY,
)


class LabelStage:
    """Turns each `Result` into a `Reply`, and drops everything else.

    Gadgetron's client aborts on two shapes in one series. So each further shape, pixel type or revision of a
    kind gets the next hundred: ORIG is 1, then 101. The text `scan` tells this run from others, and goes into the UIDs.
    """

    def __init__(self, scan: str = "") -> None:
        self._scan = scan
        self._variants: dict[Series, list[object]] = defaultdict(list)
        self._sent: Counter[int] = Counter()
        self._filings: dict[int, Filing] = {}

    def push(self, item: object) -> Iterator[Reply]:
        """Number and describe one result."""
        if not isinstance(item, Result):
            return
        index = self._series_index(item)
        self._sent[index] += 1
        image_type = item.source.head.image_type if item.series is ORIG else 0
        if np.iscomplexobj(item.pixels):
            image_type = ismrmrd.IMTYPE_COMPLEX
        image = Image.of(
            item.pixels,
            item.source.head,
            _meta(item, self._sent[index]),
            image_series_index=index,
            image_index=self._sent[index],
            image_type=image_type or ismrmrd.IMTYPE_MAGNITUDE,
        )
        if index not in self._filings:
            self._filings[index] = Filing(item.series, index // VARIANT_STRIDE, uid_of(self._scan, image))
        image = self._filings[index].stamped(image)
        yield Reply(image, item.series.name, item.source.key, item.revision, item.verdict, item.measurements)

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _series_index(self, result: Result) -> int:
        variants = self._variants[result.series]
        variant = (result.pixels.shape, result.pixels.dtype, result.revision, result.source.key is None)
        if variant not in variants:
            check_limit(len(variants) + 1, 2 * MAX_SLICES, f"shapes and types of {result.series.name} image")
            variants.append(variant)
        return result.series.index + VARIANT_STRIDE * variants.index(variant)


def _meta(result: Result, number: int) -> Meta:
    series, verdict, head = result.series, result.verdict, result.source.head
    dropped = OWN_KEYS + _OF_THE_SOURCE_PIXELS * (series is not ORIG) + _OF_FRAMES * (series not in FRAME_SERIES)
    inherited = {key: value for key, value in result.source.meta.items() if not key.startswith(dropped)}
    own = {
        "DataRole": series.role or series.name,
        "ImageProcessingHistory": "STILLHEART",
        "ImageNumber": number,
        **({UNITS_KEY: series.units} if series.units else {}),
        **own_meta(result),
        **result.meta,
    }
    comment = own.get(COMMENT_KEY, series.name)
    own[COMMENT_KEY] = f"{comment} {verdict.outcome.name}: {verdict.reason}" if verdict.reason else comment
    defaults = {
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
        "Keep_image_geometry": 1,
        "ImageRowDir": [f"{value:.8f}" for value in head.read_dir],
        "ImageColumnDir": [f"{value:.8f}" for value in head.phase_dir],
    }
    own |= _whole_window(Image(head, result.pixels, inherited | own))
    for spellings in (_GADGETRON_SPELLINGS, _SCANNER_SPELLINGS):
        own |= {spelling: own[key] for key, spelling in spellings.items() if key in own}
    is_map = series.is_map or UNITS_KEY in own or (series is ORIG and result.source.has_role(QUANTITATIVE))
    if is_map and isinstance(own["DataRole"], str):
        own["DataRole"] = [own["DataRole"], QUANTITATIVE]
    return defaults | inherited | own


def _whole_window(image: Image) -> Meta:
    """MRD's windows are whole numbers. Any other is widened to the next that is, and kept beside it."""
    try:
        centre, width = window_of(image) or (math.nan, math.nan)
    except (IndexError, ValueError):  # a sender's garbled window is no reason to end its scan
        return {}
    if not math.isfinite(centre + width):
        return {}
    if centre.is_integer() and width.is_integer():
        return dict(zip(WINDOW_KEYS, (int(centre), int(width))))
    low = math.floor(centre - width / 2)
    half = math.ceil((centre + width / 2 - low) / 2)
    return dict(zip(WINDOW_KEYS, (low + half, 2 * half))) | {EXACT_WINDOW_KEY: [centre, width]}
