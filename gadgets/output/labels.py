"""The last stage: results get their series numbers and meta attributes."""

from collections import Counter
from collections.abc import Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.limits import MAX_SLICES, check_limit
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.results import COMMENT_KEY, REASON_KEY, REVISION_KEY, SERIES_KEY, VERDICT_KEY, Result, Series

VARIANT_STRIDE = 100
_ROLES = {Series.ORIG: "Image", Series.MOCO_ONLINE: "MOCO", Series.FLOW: "Perf_Map"}
_GADGETRON_SPELLINGS = {
    "DataRole": "GADGETRON_DataRole",
    SERIES_KEY: "GADGETRON_SeqDescription",
    COMMENT_KEY: "GADGETRON_ImageComment",
    "ImageProcessingHistory": "GADGETRON_ImageProcessingHistory",
    "ImageNumber": "GADGETRON_ImageNumber",
    "InversionTime": "GADGETRON_TI",
    "WindowCenter": "GADGETRON_WindowCenter",
    "WindowWidth": "GADGETRON_WindowWidth",
}
_OF_THE_SOURCE_PIXELS = ("RescaleSlope", "RescaleIntercept", "GADGETRON_ScaleRatio", "GADGETRON_ScaleOffset")


class LabelStage:
    """Turns each `Result` into an MRD image, and drops everything else.

    Gadgetron's client aborts on two shapes in one series. So each further shape, pixel type or revision of a
    kind gets the next hundred: ORIG is 1, then 101.
    """

    def __init__(self) -> None:
        self._variants: dict[Series, list[object]] = {series: [] for series in Series}
        self._sent: Counter[int] = Counter()

    def push(self, item: object) -> Iterator[Image]:
        """Number and describe one result."""
        if not isinstance(item, Result):
            return
        index = self._series_index(item)
        self._sent[index] += 1
        image_type = item.source.head.image_type if item.series is Series.ORIG else 0
        if np.iscomplexobj(item.pixels):
            image_type = ismrmrd.IMTYPE_COMPLEX
        yield Image.of(
            item.pixels,
            item.source.head,
            _meta(item, self._sent[index]),
            image_series_index=index,
            image_index=self._sent[index],
            image_type=image_type or ismrmrd.IMTYPE_MAGNITUDE,
        )

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _series_index(self, result: Result) -> int:
        variants = self._variants[result.series]
        variant = (result.pixels.shape, result.pixels.dtype, result.revision)
        if variant not in variants:
            check_limit(len(variants) + 1, 2 * MAX_SLICES, f"shapes and types of {result.series.name} image")
            variants.append(variant)
        return result.series + VARIANT_STRIDE * variants.index(variant)


def _meta(result: Result, number: int) -> Meta:
    name, verdict, head = result.series.name, result.verdict, result.source.head
    inherited = {key: value for key, value in result.source.meta.items() if key != REASON_KEY}
    if result.series is not Series.ORIG:
        for key in _OF_THE_SOURCE_PIXELS:
            inherited.pop(key, None)
    if result.series >= Series.T1:
        for key in ("InversionTime", "GADGETRON_TI"):
            inherited.pop(key, None)
    own = {
        "DataRole": _ROLES.get(result.series, name),
        SERIES_KEY: name,
        VERDICT_KEY: verdict.outcome.value,
        "ImageProcessingHistory": "STILLHEART",
        "ImageNumber": number,
        REVISION_KEY: str(result.revision),
        **({REASON_KEY: verdict.reason} if verdict.reason else {}),
        **result.meta,
    }
    comment = own.get(COMMENT_KEY, name)
    own[COMMENT_KEY] = f"{comment} {verdict.outcome.name}: {verdict.reason}" if verdict.reason else comment
    defaults = {
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
        "Keep_image_geometry": 1,
        "ImageRowDir": [f"{value:.8f}" for value in head.read_dir],
        "ImageColumnDir": [f"{value:.8f}" for value in head.phase_dir],
    }
    respelled = {spelling: own[key] for key, spelling in _GADGETRON_SPELLINGS.items() if key in own}
    return defaults | inherited | own | respelled
