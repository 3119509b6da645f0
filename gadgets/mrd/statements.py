"""The places in which MRD images and their header state things, mostly as columns of a `FrameTable`."""

import re
from collections.abc import Sequence

import numpy as np

from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.minihead import MiniHead
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.table import UNSTATED
from stillheart.gadgets.mrd.timing import FIRST_TI_FIELD, INVERSION_FIELD, Tick, times_s
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

LISTED_COUNTERS = ("set", "contrast", "repetition")  # along which a list of times in the header may run
NAME_PATHS = ("measurementInformation/seriesDescription", "measurementInformation/protocolName")
ECHO_KEYS = ("EchoTime", "GADGETRON_TE")
COMMENT_KEYS = ("ImageComments", "ImageComment")
SATURATION_FIELD = 7  # of `user_int`
SHORTEST_SATURATION_MS = 10.0  # a smaller number there is a sequence's own counter or flag
REST_RATIO = 1.5  # a rest takes two beats or more, from one frame to the next


def names(image: Image, header: Header) -> tuple[str, ...]:
    """What the scan of a frame is called, the most particular name first."""
    description, protocol = map(header.text, NAME_PATHS)
    return description, *image.texts("SeriesDescription"), protocol


def in_meta(images: Sequence[Image], key: str) -> Doubles:
    """A meta attribute, with NaN for a frame that lacks it."""
    return np.array([image.number(key) for image in images], float)


def commented_t2_ms(comment: str) -> float | None:
    """Siemens's T2 mapping writes "T2 prep. duration = 25 ms"."""
    found = re.search(r"T2[ _-]?prep\.?\s*(?:duration|time)?[\s=:]*(\d+(?:\.\d+)?)\s*ms", comment, re.IGNORECASE)
    return float(found[1]) if found else None


def texts(image: Image, *keys: str) -> list[str]:
    """All that a frame's meta, and Siemens's record in it, has under these names."""
    record = MiniHead(image.meta)
    return [text for key in keys for text in image.texts(key) + record.texts(key)]


def numbered_parameters(header: Header, name: str, first: int) -> list[float]:
    """The user parameters `NAME_N`, from N = `first` to the first that is missing."""
    values: list[float] = []
    while found := header.numbers(f"userParameters/*[name='{name}_{first + len(values)}']/value"):
        values.append(found[0])
    return values


def t2_list_ms(header: Header) -> list[float]:
    """The user parameters `T2PrepDuration_0`, `_1` and so on, as Gadgetron reads them, or those from `_1` on.

    Such a list that is one short, and has no unprepared frame, has left out that of the first.
    """
    if from_zero := numbered_parameters(header, "T2PrepDuration", 0):
        return from_zero
    listed_ms = numbered_parameters(header, "T2PrepDuration", 1)
    lacks_first = listed_ms and all(listed_ms) and len(listed_ms) + 1 == header.count("set")
    return [0.0, *listed_ms] if lacks_first else listed_ms


def saturation_in_user_int(images: Sequence[Image]) -> Doubles:
    """`user_int[7]` in microseconds, as Gadgetron's CmrParametricMappingGadget reads it. Zero is not stated."""
    stated_ms = np.array([image.head.user_int[SATURATION_FIELD] for image in images]) / 1000
    usable = stated_ms.any() and np.all((stated_ms == 0) | (stated_ms >= SHORTEST_SATURATION_MS))
    return stated_ms if usable else UNSTATED


def in_list(images: Sequence[Image], header: Header, listed_ms: Sequence[float], *, padded: bool = False) -> Doubles:
    """Each frame's entry of a list in the header, by the counter that numbers the frames.

    So a lost frame shifts no other's time. The list must be as long as the header says that the series is or, if it
    does not say, most of its entries must have a frame. A `padded` list may have any number of entries to spare.
    """
    entries_ms = np.array(listed_ms, float)
    counters = {name: np.array([getattr(image.head, name) for image in images]) for name in LISTED_COUNTERS}
    for name, values in counters.items():
        numbers = values - header.minimum(name)
        n_declared = header.count(name)
        if padded:
            fits = n_declared <= len(entries_ms)
        elif n_declared > 1:
            fits = n_declared == len(entries_ms)
        else:
            fits = len(entries_ms) < 2 * len(set(numbers))
        counts_frames = np.ptp(numbers) > 0 or len(images) == 1
        if fits and counts_frames and 0 <= numbers.min() <= numbers.max() < len(entries_ms):
            return np.asarray(entries_ms[numbers])
    if len(entries_ms) != len(images):
        return UNSTATED
    # There is an entry for each frame, so their order is enough.
    distinct = [values for values in counters.values() if len(set(values)) == len(images)]
    return entries_ms[np.argsort(np.argsort(distinct[0]))] if distinct else entries_ms


def follow_gadgetrons_rule(images: Sequence[Image]) -> bool:
    """Whether each frame states the first inversion time of its inversion in `user_int`."""
    return all(image.head.user_int[FIRST_TI_FIELD] > 0 for image in images)


def by_gadgetrons_rule(images: Sequence[Image], header: Header) -> Doubles:
    """TI = `user_int[4]` + the time since the first frame of inversion `user_int[5]`.

    The times are NaN for an inversion whose first frame may be missing. The rule needs the tick, unless each frame has
    an inversion of its own.
    """
    heads = [image.head for image in images]
    inversion = np.array([head.user_int[INVERSION_FIELD] for head in heads])
    if not follow_gadgetrons_rule(images) or not (Tick.of(images[-1]).ms or len(set(inversion)) == len(heads)):
        return UNSTATED
    time_ms = 1000 * times_s(images, heads[0].acquisition_time_stamp)
    start_ms = np.array([time_ms[inversion == number].min() for number in inversion])
    ti_ms = np.array([head.user_int[FIRST_TI_FIELD] for head in heads]) + time_ms - start_ms

    sets = np.array([head.set for head in heads])
    follows_gap = (sets > header.minimum("set")) & ~np.isin(sets - 1, sets) & (np.ptp(sets) > 0)
    unsure = inversion[follows_gap & (time_ms == start_ms)]
    return np.where(np.isin(inversion, unsure), np.nan, ti_ms)


def by_listed_inversions(images: Sequence[Image], header: Header) -> Doubles:
    """TI = the header's entry for an inversion + the time since its first frame, for frames along `contrast`.

    A further inversion follows each rest, so the stamps must show as many trains as there are entries. The times are
    NaN for an inversion whose first frame may be missing.
    """
    first_ms = np.array(header.ti_list)
    if not header.lists_inversions or len(images) <= len(first_ms):
        return UNSTATED
    numbers = np.array([image.head.contrast for image in images])
    order = np.argsort(numbers)
    numbers = numbers[order] - header.minimum("contrast")
    time_ms = 1000 * times_s(images, images[0].head.acquisition_time_stamp)[order]
    if not np.diff(numbers).all():
        return UNSTATED
    gaps_ms = np.diff(time_ms) / np.diff(numbers)
    *beats, first_rest = np.argsort(gaps_ms)[: len(images) - len(first_ms) + 1]
    shortest_beat_ms, longest_beat_ms = gaps_ms[beats[0]], gaps_ms[beats[-1]]
    if shortest_beat_ms < BEAT_RANGE_MS[0] or gaps_ms[first_rest] < REST_RATIO * longest_beat_ms:
        return UNSTATED
    starts = np.append(True, gaps_ms >= gaps_ms[first_rest])
    train, follows_gap = np.cumsum(starts) - 1, np.diff(numbers, prepend=-1) > 1
    ti_ms = np.where(follows_gap[starts][train], np.nan, first_ms[train] + time_ms - time_ms[starts][train])
    return np.asarray(ti_ms[np.argsort(order)])
