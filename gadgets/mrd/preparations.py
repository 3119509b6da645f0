"""The times of frames that follow a T2 preparation or a saturation. They are never guessed."""

import re
from collections.abc import Sequence

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.minihead import MiniHead
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION, LISTED_COUNTERS, Preparation, inversion_times_ms
from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry.sasha import UNPREPARED_TS_MS

T2_PREPARATION = Preparation("T2 preparation time", "te_ms", ("T2PrepDuration",), ("EchoTime", "GADGETRON_TE"))
SATURATION = Preparation("saturation time", "ts_ms", ("SaturationTime", "GADGETRON_TS"), INVERSION.keys)
COMMENT_KEYS = ("ImageComments", "ImageComment")
LONGEST_MEDIAN_S = 10.0  # the middle one of a scan's preparation times is below this in seconds, and above it in ms


def as_ms(times: Doubles) -> Doubles:
    """A scan's preparation times, from a source that has seconds by rights but is often given milliseconds."""
    return times if (times > 0).any() and np.median(times[times > 0]) > LONGEST_MEDIAN_S else 1000 * times


def commented_t2_ms(comment: str) -> float | None:
    """Siemens's T2 mapping writes "T2 prep. duration = 25 ms"."""
    found = re.search(r"T2[ _-]?prep\.?\s*(?:duration|time)?[\s=:]*(\d+(?:\.\d+)?)\s*ms", comment, re.IGNORECASE)
    return float(found[1]) if found else None


def preparation_times_ms(kind: Preparation, images: Sequence[Image], header: Header) -> Doubles:
    """The time of this `kind` that prepared each frame of one slice. Raises `ScanError` if they are not stated."""
    readers = {INVERSION: inversion_times_ms, SATURATION: saturation_times_ms, T2_PREPARATION: t2_preparation_times_ms}
    return readers[kind](images, header)


def t2_preparation_times_ms(images: Sequence[Image], header: Header) -> Doubles:
    """The duration of each frame's T2 preparation, for the frames of one slice.

    The sources, in order: each frame's `T2PrepDuration`; its comment; the header's `T2PrepDuration_0`, `_1` and so
    on, as Gadgetron reads them; and each frame's echo time.
    """
    comments = [" ".join(text for key in COMMENT_KEYS for text in _texts(image, key)) for image in images]
    listed: list[float] = []
    while found := header.numbers(f"userParameters/*[name='T2PrepDuration_{len(listed)}']/value"):
        listed.append(found[0])
    for times_ms in (
        _stated(images, T2_PREPARATION.keys),
        _varying([commented_t2_ms(comment) for comment in comments]),
        _from_list(images, header, np.array(listed)),
        _stated(images, T2_PREPARATION.borrowed_keys),
    ):
        if times_ms is not None:
            return times_ms
    raise ScanError(
        f"no T2 preparation times: its {len(images)} frames have no T2PrepDuration each, and the header lists "
        f"{len(listed)}; {T2_PREPARATION.remedy}"
    )


def saturation_times_ms(images: Sequence[Image], header: Header) -> Doubles:
    """The saturation time of each frame of one slice, with `UNPREPARED_TS_MS` or more for a frame that had none.

    The sources, in order: each frame's `SaturationTime` or `GADGETRON_TS`; its inversion time; and the header's list
    `TI`. A time of zero marks a frame without saturation. If the list marks none, its first is one, as in Gadgetron.
    """
    times_ms = _stated(images, SATURATION.keys + SATURATION.borrowed_keys)
    listed_ms = as_ms(np.array(header.numbers("sequenceParameters/TI")))
    if times_ms is None:
        if ((listed_ms > 0) & (listed_ms < UNPREPARED_TS_MS))[: max(len(images), header.count("set"))].all():
            listed_ms[:1] = UNPREPARED_TS_MS
        times_ms = _from_list(images, header, listed_ms)
    if times_ms is None:
        raise ScanError(
            f"no saturation times: its {len(images)} frames have no SaturationTime each, and the header lists "
            f"{len(listed_ms)}; {SATURATION.remedy}"
        )
    return np.where(times_ms == 0, UNPREPARED_TS_MS, times_ms)


def _texts(image: Image, key: str) -> list[str]:
    return image.texts(key) + MiniHead(image.meta).texts(key)


def _varying(times_ms: Sequence[float | None]) -> Doubles | None:
    return np.array(times_ms, float) if None not in times_ms and len(set(times_ms)) > 1 else None


def _stated(images: Sequence[Image], keys: Sequence[str]) -> Doubles | None:
    """From the first of these meta attributes that each frame has, and that varies."""
    found = (_varying([image.number(key) for image in images]) for key in keys)
    return next((times_ms for times_ms in found if times_ms is not None), None)


def _from_list(images: Sequence[Image], header: Header, listed_ms: Doubles) -> Doubles | None:
    """Each frame's entry, by the counter that numbers the frames. So a lost frame shifts no other's time."""
    for counter in LISTED_COUNTERS:
        first = int(header.number(f"encoding[1]/encodingLimits/{counter}/minimum", 0))
        numbers = np.array([getattr(image.head, counter) for image in images]) - first
        if np.ptp(numbers) and numbers.min() >= 0 and max(numbers.max() + 1, header.count(counter)) <= len(listed_ms):
            return _varying(listed_ms[numbers].tolist())
    return _varying(listed_ms.tolist()) if len(listed_ms) == len(images) else None
