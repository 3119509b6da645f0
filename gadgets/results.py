"""Result series: their names, verdicts, numbering and meta attributes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any

import ismrmrd
import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.errors import ScanError
from stillheart.gadgets.limits import MAX_FRAMES_A_SLICE, MAX_MATRIX, MAX_SLICES, Budget, check_limit
from stillheart.gadgets.records import Image, Meta

SERIES_KEY, COMMENT_KEY = "SeriesDescriptionAdditional", "ImageComments"
VERDICT_KEY, REASON_KEY, REVISION_KEY = "StillheartVerdict", "StillheartReason", "StillheartRevision"
VARIANT_STRIDE = 100


class Series(IntEnum):
    """The kinds of result. The value is the series index."""

    ORIG = 1
    MOCO_ONLINE = 2
    MOCO = 3
    T1 = 4
    T1SD = 5
    FACTOR = 6
    FLOW = 7
    DISPLACEMENT = 8
    SLICE_UPDATE = 9
    UPSLOPE = 10
    PEAK = 11
    TTP = 12


class Outcome(Enum):
    """How correction went, from best to worst."""

    OK = "ok"
    INCOMPLETE = "incomplete"
    WORSE = "worse"
    FAILED = "failed"


@dataclass(frozen=True)
class Verdict:
    """An outcome and, unless all went well, its reason."""

    outcome: Outcome = Outcome.OK
    reason: str = ""

    @classmethod
    def read(cls, meta: Meta) -> "Verdict":
        """The verdict that a result image carries."""
        return cls(Outcome(meta.get(VERDICT_KEY, Outcome.OK.value)), meta.get(REASON_KEY) or "")

    def __or__(self, other: "Verdict") -> "Verdict":
        """The worse outcome, with both reasons."""
        worse = max(self.outcome, other.outcome, key=list(Outcome).index)
        reasons = dict.fromkeys(f"{self.reason}; {other.reason}".split("; "))
        return Verdict(worse, "; ".join(filter(None, reasons)))


@dataclass(frozen=True)
class Result:
    """Pixels on their way out, with the image that gives them their geometry and counters.

    A result with a higher `revision` replaces those that were sent for the same slice before.
    """

    series: Series
    pixels: NDArray[Any]
    source: Image
    verdict: Verdict = Verdict()
    meta: Meta = field(default_factory=dict)
    revision: int = 0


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


def has_role(image: Image, role: str) -> bool:
    """Whether an image's sender has marked it with a role, such as AIF or PD."""
    return any(role in np.atleast_1d(image.meta.get(key, "")).tolist() for key in ("DataRole", "GADGETRON_DataRole"))


class OriginalsStage:
    """Sends each image back as ORIG before anything else is done with it, and holds the scan to its limits."""

    def __init__(self) -> None:
        self._n_frames: Counter[int] = Counter()
        self._budget = Budget("images")

    def push(self, item: object) -> Iterator[object]:
        """Pass an item on, after its result if it is an image."""
        if isinstance(item, Image):
            self._n_frames[item.head.slice] += 1
            check_limit(len(self._n_frames), MAX_SLICES, "slices")
            check_limit(self._n_frames[item.head.slice], MAX_FRAMES_A_SLICE, f"frames of slice {item.head.slice}")
            check_limit(max(item.data.shape), MAX_MATRIX, "pixels along a side")
            if not item.data.size:
                raise ScanError(f"An image of slice {item.head.slice} has no pixels")
            self._budget.claim(max(item.data.nbytes, 4 * item.data.size) + len(str(item.meta)))
            yield Result(Series.ORIG, item.data, item)
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back, but an empty scan is a mistake."""
        if not self._n_frames:
            raise ScanError("The scan holds no images and no imaging readouts")
        return ()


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
