"""The images that stages give back, and their kinds."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from stillheart.gadgets.measurements import Measurement
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.verdict import Finding, Outcome, Verdict

SERIES_KEY, COMMENT_KEY, UNITS_KEY = "SeriesDescriptionAdditional", "ImageComments", "Units"
PART_KEY = "StillheartPart"  # tells apart the images of one slice in a series of maps
LEFT_OUT_KEY = "StillheartLeftOut"  # why no map has used this frame
NO_VALUE_KEY = "InvalidValue"  # the physical value that stands for none
WINDOW_KEYS = ("WindowCenter", "WindowWidth")
EXACT_WINDOW_KEY = "StillheartWindow"  # the centre and width, where whole numbers cannot give them
TRACKING_KEY = "StillheartTracking"  # whether the slice is being steered, or why not
OFF_PLANE_KEY = "StillheartOffPlane"  # why this frame was not steered with its neighbours
NO_NAVIGATOR = "no navigator came before the frame"
PARTIAL_KEY = "StillheartUnusable"  # why this frame is not a whole reconstruction


@dataclass(frozen=True)
class Series:
    """A kind of result. A chain lists those of its own.

    Attributes
    ----------
    name
        What its images carry in `SeriesDescriptionAdditional`, such as T1.
    index
        Its MRD series index, from 1 to 99. Those from 50 up are left to other packages.
    title
        Its name in the report.
    units
        The units of its pixels, if they have any.
    palette
        The colours of a map, by their name in the `cmap` package. Without one, the images are grey frames.
    role
        Its `DataRole`, if that is not its name.
    live
        It is sent at once. Any other result waits for the verdict on its slice.
    """

    name: str
    index: int
    title: str
    units: str = ""
    palette: str = ""
    role: str = ""
    live: bool = False

    @property
    def is_map(self) -> bool:
        """Whether its pixels are values to be read as they are, which a scanner must not rescale."""
        return bool(self.units or self.palette)


ORIG = Series("ORIG", 1, "Original", role="Image", live=True)
MOCO_ONLINE = Series("MOCO_ONLINE", 2, "Corrected online", role="MOCO", live=True)
MOCO = Series("MOCO", 3, "Refined")
DISPLACEMENT = Series("DISPLACEMENT", 8, "Displacement", "mm")
SLICE_UPDATE = Series("SLICE_UPDATE", 9, "Slice update", live=True)
NO_UPDATE = Series("NO_UPDATE", 48, "Navigators without an update", live=True)  # one pixel, on request
NOTES = Series("NOTES", 49, "Notes")  # one pixel, for findings and measurements that no other image follows
FRAME_SERIES = (ORIG, MOCO_ONLINE, MOCO)
COMMON_SERIES = (*FRAME_SERIES, DISPLACEMENT, SLICE_UPDATE, NO_UPDATE, NOTES)


@dataclass(frozen=True)
class Result:
    """Pixels on their way out.

    Attributes
    ----------
    series
        Their kind.
    pixels
        (row, column), or (channel, z, row, column), in physical units.
    source
        The image whose geometry, counters and `key` they take.
    verdict
        What is known against this image. The findings on its slice are added on the way out.
    meta
        Further attributes, such as a window.
    revision
        A result with a higher revision replaces those that were sent for the same series before.
    measurements
        Those that travel with it. A stage need not set this; it yields them as items.
    """

    series: Series
    pixels: NDArray[Any]
    source: Image
    verdict: Verdict = Verdict()
    meta: Meta = field(default_factory=dict)
    revision: int = 0
    measurements: tuple[Measurement, ...] = ()


@dataclass(frozen=True)
class SliceEnd:
    """Every stage has now given out what it makes of this series, so its verdict is known.

    It is the `last` of those that were ready at the same moment.
    """

    key: SliceKey
    last: bool = True


def partial_verdict(image: Image) -> Verdict:
    """What a copy of one frame should say if it is partial; nothing if it is whole."""
    if reason := image.meta.get(PARTIAL_KEY):
        return Verdict(
            (Finding("frames_partial", f"a frame is unusable: {reason}", Outcome.INCOMPLETE, key=image.key),)
        )
    return Verdict()


def window(low: float, high: float) -> Meta:
    """The meta attributes that show a map from `low` to `high`, and say that zero is no value."""
    return {NO_VALUE_KEY: 0, "WindowCenter": (low + high) / 2, "WindowWidth": high - low}


def window_of(image: Image) -> tuple[float, float] | None:
    """The centre and width of an image's window in physical units, before any rounding; None if it has none."""
    if exact := image.texts(EXACT_WINDOW_KEY):
        return float(exact[0]), float(exact[1])
    centre, width = map(image.number, WINDOW_KEYS)
    return (centre, width) if centre is not None and width else None
