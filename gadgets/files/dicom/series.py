"""Sorting DICOM frames into slices, and choosing the series that make up one scan."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from stillheart.gadgets.chain import Chain
from stillheart.gadgets.files.dicom.frames import DicomFrame
from stillheart.gadgets.files.dicom.timing import Slice, traits
from stillheart.gadgets.mrd.errors import ScanError, printable
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

PREFERENCE = ("magnitude", "copy", "corrected")
# How far apart two frames may be, in millimetres and in the components of their directions.
SAME_PLACE, SAME_MOVING_SLICE, SAME_TRACKED_SLICE = (0.5, 0.01), (5.0, 0.05), (25.0, 0.3)
SAME_DELAY_MS = 20.0
TOGETHER_S = 10.0


def slices_of(frames: Iterable[DicomFrame], *, moving: bool = False) -> list[Slice]:
    """The frames of each place and matrix, in the order in which the scanner numbered them."""
    found: list[Slice] = []
    for frame in sorted(frames, key=lambda frame: (frame.number("InstanceNumber"), frame.index)):
        if (members := next((each for each in found if same_slice(frame, each[0], moving=moving)), None)) is None:
            found.append(members := [])
        members.append(frame)
    return found


def same_slice(first: DicomFrame, second: DicomFrame, *, moving: bool = False) -> bool:
    """A `moving` slice follows the breath or the beat. It is then known by its trigger delay, if it has gone far."""
    reach_mm, turn = SAME_PLACE
    if moving:
        delay_ms = first.trigger_ms
        same_delay = 0 < delay_ms < BEAT_RANGE_MS[1] and abs(delay_ms - second.trigger_ms) < SAME_DELAY_MS
        reach_mm, turn = SAME_TRACKED_SLICE if same_delay else SAME_MOVING_SLICE
    return bool(
        first.shape == second.shape
        and np.linalg.norm(first.plane.position_mm - second.plane.position_mm) < reach_mm
        and np.abs(first.plane.axes - second.plane.axes).max() < turn
    )


def _joined(candidates: list[list[Slice]]) -> list[list[Slice]]:
    """Some exports make a series of each inversion time. Those of one name are put together again."""
    whole = []
    split: dict[object, list[DicomFrame]] = defaultdict(list)
    for each in candidates:
        if max(map(len, each)) == 1 and (first := each[0][0]).inversion_ms:
            split[first.get("StudyInstanceUID"), first.get("SeriesDescription")] += [frame for (frame,) in each]
        else:
            whole.append(each)
    joined = [slices_of(frames) for frames in split.values()]
    if any(len({frame.inversion_ms for frame in frames}) < len(frames) for each in joined for frames in each):
        raise ScanError(f"Several series repeat an inversion time, so pick with --series: {_listed(candidates)}")
    return whole + joined


def choose(
    candidates: list[list[Slice]], chain: Chain[Any], wanted: str | None, timing: str | None
) -> list[list[Slice]]:
    """Series are taken together if they are different slices of one scan."""

    def suits(slices: list[Slice]) -> bool:
        return chain.recognises(traits(max(slices, key=len), timing))

    chosen, layout = candidates, chain.frames
    if wanted is not None:
        names = {name.strip() for name in wanted.split(",")}
        chosen = [each for each in candidates if names & _names(each)]
        if missing := names.difference(*map(_names, chosen)):
            raise ScanError(
                f"There is no magnitude series {', '.join(sorted(missing))}; there are: {_listed(candidates)}"
            )
    if layout.preparation and not any(map(suits, chosen)):
        chosen = _joined(chosen)
    if wanted is None:
        chosen = [each for each in chosen if max(map(len, each)) >= layout.fewest]
        chosen = [each for each in chosen if suits(each)] or chosen
        best = min((each[0][0].kind for each in chosen), key=PREFERENCE.index, default=None)
        chosen = [each for each in chosen if each[0][0].kind == best]
    if not chosen:
        raise ScanError(f"No series has the frames that this chain needs; there are: {_listed(candidates)}")

    firsts = [each[0][0] for each in chosen]
    places = [members[0] for each in chosen for members in each]
    cause = ""
    if len({(frame.get("PatientID"), frame.get("StudyInstanceUID")) for frame in firsts}) > 1:
        cause = "are of different patients or studies, so give one study's folder or"
    elif any(same_slice(*pair) for pair in itertools.combinations(places, 2)):
        cause = "show the same slice, so"
    elif layout.first_pass and np.ptp([frame.clock_s for frame in firsts]) > TOGETHER_S:
        cause = "are different first passes, so"
    elif layout.n_views and len(places) > layout.n_views and len(chosen) > 1:
        cause = f"are more than {layout.n_views} views, so"
    if cause:
        raise ScanError(f"Several series {cause} pick with --series: {_listed(chosen)}")
    return chosen


def _names(slices: list[Slice]) -> set[str]:
    return {str(slices[0][0].get(key)) for key in ("SeriesNumber", "SeriesInstanceUID")}


def _listed(candidates: list[list[Slice]]) -> str:
    """Each series by its number or, where two share one, by its UID."""
    firsts = [each[0][0] for each in candidates]
    key = "SeriesNumber" if len({frame.get("SeriesNumber") for frame in firsts}) == len(firsts) else "SeriesInstanceUID"
    described = (
        f"{first.get(key)} ({printable(str(first.get('SeriesDescription') or ''))}, {sum(map(len, each))} images)"
        for first, each in zip(firsts, candidates)
    )
    return "; ".join(described) or "none"
