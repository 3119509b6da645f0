"""The times that prepare the frames of a map: inversion, saturation and T2 preparation. They are never guessed."""

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np

from stillheart.gadgets.mrd import statements
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.table import UNSTATED, FrameTable
from stillheart.gadgets.mrd.timing import FIRST_TI_FIELD, INVERSION, Preparation, Tick
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.heartbeat import BEAT_RANGE_MS
from stillheart.models.relaxometry.sasha import UNPREPARED_TS_MS
from stillheart.models.relaxometry.t2 import MIN_LONGEST_TE_MS

T2_PREPARATION = Preparation("T2 preparation time", "te_ms", ("T2PrepDuration",))
SATURATION = Preparation("saturation time", "ts_ms", ("SaturationTime", "GADGETRON_TS"))
PREPARATIONS = (INVERSION, SATURATION, T2_PREPARATION)
LONGEST_MEDIAN_S = 10.0  # the middle one of a scan's preparation times is below this in seconds, and above it in ms
LEAST_RATIO = 2.0  # of the longest time to the shortest. Less is jitter, or late enhancement that follows its null
LONGEST_MEDIAN_TI_MS = 6000.0  # times whose middle one is later count the time of a dynamic series


def times_ms(kind: Preparation, table: FrameTable) -> Doubles | None:
    """The time of this `kind` that prepared each frame, or None if the table has none that differ.

    The frames' own statements come first, and then what the scan implies. Saturation times may stand where inversion
    times do, and T2 preparation times where echo times do. A frame without saturation has `UNPREPARED_TS_MS` or more,
    and one whose time cannot be known has NaN.
    """
    if kind is INVERSION and table.delays_invert:
        return _most_varied([table.trigger_ms])
    sources = [_most_varied(table.stated_ms.get(kind, ()))]
    if kind is SATURATION:
        sources.append(_most_varied([table.trigger_ms] if table.delays_invert else table.stated_ms.get(INVERSION, ())))
    sources += [column for column in table.implied_ms.get(kind, ()) if _varies(column)]
    if kind is T2_PREPARATION and not _echoes_follow_one_pulse(table):
        sources.append(_most_varied([table.echo_ms]))
    found_ms = next((column for column in sources if column is not None), None)
    if kind is SATURATION and found_ms is not None:
        return np.where(found_ms == 0, UNPREPARED_TS_MS, found_ms)
    return found_ms


def kinds_to_read(wanted: Iterable[Preparation]) -> set[Preparation]:
    """Those that `times_ms` needs in a table, since a saturation time may be stated as an inversion time."""
    kinds = set(wanted)
    return kinds | {INVERSION} if SATURATION in kinds else kinds


def span_a_curve(kind: Preparation, each_ms: Doubles) -> bool:
    """Whether times of this `kind` are spread as those of a map are."""
    if kind is T2_PREPARATION:
        return bool(np.any(each_ms >= MIN_LONGEST_TE_MS))  # the gradient echoes of a T2* scan end sooner
    return is_spread(each_ms) and not (kind is INVERSION and np.nanmedian(each_ms) > LONGEST_MEDIAN_TI_MS)


def is_spread(each_ms: Doubles) -> bool:
    """Whether recovery times differ by more than one time can drift. Frames that state none do not count."""
    stated_ms = each_ms[each_ms > 0]
    return bool(stated_ms.size and stated_ms.max() >= LEAST_RATIO * stated_ms.min())


def as_ms(times: Doubles) -> Doubles:
    """A scan's preparation times, from a source that has seconds by rights but is often given milliseconds."""
    return times if (times > 0).any() and np.median(times[times > 0]) > LONGEST_MEDIAN_S else 1000 * times


def _varies(column: Doubles) -> bool:
    return len(np.unique(column)) > 1


def _most_varied(columns: Iterable[Doubles]) -> Doubles | None:
    """Of the columns that each frame has, the one with the most different values. The earlier one wins a tie.

    A scanner may repeat the protocol's first time in the public tag, and keep each frame's own in another.
    """
    whole = [column for column in columns if not np.isnan(column).any() and _varies(column)]
    return max(whole, key=lambda column: (is_spread(column), len(np.unique(column))), default=None)


def _echoes_follow_one_pulse(table: FrameTable) -> bool:
    """Those of a T2* or Dixon scan do, and so share a heartbeat. Spin echoes do too, but they decay with T2."""
    if not table.time_s.size:  # no gradient echo comes at a time of zero
        return table.gradient_echo and bool(table.echo_ms.all())
    return table.gradient_echo and bool(np.any(1000 * np.diff(np.sort(table.time_s)) < BEAT_RANGE_MS[0]))


def preparation_times_ms(kind: Preparation, images: Sequence[Image], header: Header) -> Doubles:
    """`times_ms` for the MRD images of one slice. Raises `ScanError` if they are not stated."""
    found_ms = times_ms(kind, describe_images(images, header, [kind]))
    if found_ms is not None:
        return found_ms
    tick = Tick.of(images[-1])
    if kind is INVERSION and not tick.ms and (statements.follow_gadgetrons_rule(images) or header.lists_inversions):
        raise ScanError(f"no inversion times: they come from the time stamps, and {tick.note}")
    if kind is INVERSION and header.lists_inversions:
        n_inversions = len(header.ti_list)
        raise ScanError(
            f"no inversion times: the header lists {n_inversions}, but the time stamps do not show {n_inversions} "
            f"trains of frames with a rest between them; {kind.remedy}"
        )
    listed_ms = statements.t2_list_ms(header) if kind is T2_PREPARATION else header.ti_list
    raise ScanError(
        f"no {kind.name}s: its {len(images)} frames have no {kind.keys[0]} of their own, and the header "
        f"lists {len(listed_ms)}; {kind.remedy}"
    )


def describe_images(images: Sequence[Image], header: Header, kinds: Iterable[Preparation]) -> FrameTable:
    """The table of one slice's MRD images. Only these `kinds` of time are read, so that no other can stop a scan.

    The time stamps are left out, since their tick is known only once a scan has passed through its chain.
    """
    heads, kinds = [image.head for image in images], kinds_to_read(kinds)
    stated_ms = {kind: [statements.in_meta(images, key) for key in kind.keys] for kind in kinds}
    implied_ms, echo_ms, pulse, protocol_ti_ms = {}, UNSTATED, None, 0.0
    if INVERSION in kinds:
        listed = np.array(header.ti_list)
        implied_ms[INVERSION] = [
            statements.by_gadgetrons_rule(images, header),
            statements.in_list(images, header, listed.tolist()),
            statements.by_listed_inversions(images, header),
        ]
        protocol_ti_ms = listed.max(initial=0) or heads[0].user_int[FIRST_TI_FIELD]
        if len(listed) > 1 and as_ms(listed)[1] > listed[1]:  # only Gadgetron's SASHA has the list in seconds
            pulse = SATURATION
    if SATURATION in kinds:
        implied_ms[SATURATION] = [
            _by_sasha_sequence(images, header),
            statements.in_list(images, header, _saturation_list_ms(images, header), padded=True),
        ]
    if T2_PREPARATION in kinds:
        comments = (" ".join(statements.texts(image, *statements.COMMENT_KEYS)) for image in images)
        stated_ms[T2_PREPARATION].append(np.array(list(map(statements.commented_t2_ms, comments)), float))
        implied_ms[T2_PREPARATION] = [statements.in_list(images, header, statements.t2_list_ms(header), padded=True)]
        with contextlib.suppress(ScanError):  # a garbled echo time is none
            found_ms = _most_varied(statements.in_meta(images, key) for key in statements.ECHO_KEYS)
            echo_ms = UNSTATED if found_ms is None else found_ms
    contrasts = sorted({(head.set, head.contrast) for head in heads})
    return FrameTable(
        len(images),
        stated_ms,
        implied_ms,
        echo_ms,
        phase=np.array([head.phase for head in heads], float),
        contrast=np.array([contrasts.index((head.set, head.contrast)) for head in heads], float),
        names=statements.names(images[0], header),
        pulse=pulse,
        protocol_ti_ms=protocol_ti_ms,
    )


def _saturation_list_ms(images: Sequence[Image], header: Header) -> list[float]:
    """The header's list `TI`. If it marks no frame as unprepared, its first is, as in Gadgetron."""
    listed_ms = as_ms(np.array(header.ti_list))
    if _all_saturate(listed_ms[: max(len(images), header.count("set"))]):
        listed_ms[:1] = UNPREPARED_TS_MS
    return list(listed_ms)


def _by_sasha_sequence(images: Sequence[Image], header: Header) -> Doubles:
    """Each frame's `user_int[7]` or, where that is zero, its entry among `SatRecTime_1`, `_2` and so on.

    If no frame is marked as unprepared, the first set is, as in Gadgetron.
    """
    own_ms = statements.saturation_in_user_int(images)
    listed_ms = statements.in_list(images, header, _recovery_list_ms(images, header), padded=True)
    if not own_ms.size:
        return listed_ms
    each_ms = np.where(own_ms > 0, own_ms, listed_ms if listed_ms.size else 0)
    sets = np.array([image.head.set for image in images])
    if np.ptp(sets) and _all_saturate(each_ms):
        each_ms[sets == header.minimum("set")] = UNPREPARED_TS_MS
    return each_ms


def _all_saturate(ts_ms: Doubles) -> bool:
    """Whether none of the times marks an unprepared frame, as zero or a very long one does."""
    return bool(np.all((ts_ms > 0) & (ts_ms < UNPREPARED_TS_MS)))


def _recovery_list_ms(images: Sequence[Image], header: Header) -> list[float]:
    """`SatRecTime_N` is of set N, after the unprepared frame, unless the list has each frame, that one too."""
    listed_ms = np.trim_zeros(statements.numbered_parameters(header, "SatRecTime", 1), "b")
    if not listed_ms:
        return []
    whole = not _all_saturate(np.array(listed_ms)) and len(listed_ms) >= max(len(images), header.count("set"))
    return list(listed_ms) if whole else [UNPREPARED_TS_MS, *listed_ms]
