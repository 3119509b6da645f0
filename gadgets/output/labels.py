"""The stage in which results get their series numbers and meta attributes."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.limits import MAX_SLICES, check_limit
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.output.reply import OWN_KEYS, Reply, own_meta
from stillheart.gadgets.results import COMMENT_KEY, FRAME_SERIES, ORIG, SERIES_KEY, UNITS_KEY, Result, Series

VARIANT_STRIDE = 100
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


class LabelStage:
    """Turns each `Result` into a `Reply`, and drops everything else.

    Gadgetron's client aborts on two shapes in one series. So each further shape, pixel type or revision of a
    kind gets the next hundred: ORIG is 1, then 101.
    """

    def __init__(self) -> None:
        self._variants: dict[Series, list[object]] = defaultdict(list)
        self._sent: Counter[int] = Counter()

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
        yield Reply(image, item.series.name, item.source.key, item.revision, item.verdict, item.measurements)

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _series_index(self, result: Result) -> int:
        variants = self._variants[result.series]
        variant = (result.pixels.shape, result.pixels.dtype, result.revision)
        if variant not in variants:
            check_limit(len(variants) + 1, 2 * MAX_SLICES, f"shapes and types of {result.series.name} image")
            variants.append(variant)
        return result.series.index + VARIANT_STRIDE * variants.index(variant)


def _meta(result: Result, number: int) -> Meta:
    series, verdict, head = result.series, result.verdict, result.source.head
    dropped = OWN_KEYS + _OF_THE_SOURCE_PIXELS * (series is not ORIG) + INVERSION.keys * (series not in FRAME_SERIES)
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
    respelled = {spelling: own[key] for key, spelling in _GADGETRON_SPELLINGS.items() if key in own}
    return defaults | inherited | own | respelled
