"""How many files a DICOM slice lacks, as far as the rest of its export shows."""

import itertools
import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stillheart.gadgets.files.classification import is_cine
from stillheart.gadgets.files.dicom.folder import Export
from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice, by_series
from stillheart.gadgets.files.dicom.table import describe_frames
from stillheart.gadgets.files.sequence_tags import COMPUTED


def missing_counts(slices: list[Slice], export: Export, *, needs_first: bool) -> list[int]:
    """The least number of frames that each slice lacks.

    With `needs_first`, a series whose numbering starts late lacks its first files. That is not said of a dynamic
    series, whose proton-density frames are often exported apart.
    """
    of_series = by_series(export.frames)
    counts = [_missing_from_slice(frames, of_series) for frames in slices]
    if any(counts):
        return counts
    # What no slice accounts for may be of any, or be a whole slice.
    own = {frame.series for frames in slices for frame in frames}
    folders = {frame.path.parent for frames in slices for frame in frames}
    numbers = {series: _numbers(frames) for series, frames in of_series.items()}
    skipped = {
        series: _missing_from_series(frames, numbers.values(), needs_first=needs_first and len(own) <= len(slices))
        for series, frames in of_series.items()
        if any(frame.path.parent in folders for frame in frames)
    }
    patterns = {_pattern(frame.path) for frames in slices for frame in frames}
    n_empty = sum(_pattern(path) in patterns for path in export.empty_files)
    n_empty -= sum(count for series, count in skipped.items() if series not in own)
    return [max(n_empty, sum(skipped[series] for series in own))] * len(slices)


def _missing_from_slice(frames: Slice, of_series: dict[tuple[str, str], Slice]) -> int:
    first, series = frames[0], {frame.series for frame in frames}
    positions = {round(frame.temporal_position) for frame in frames}
    counts = [_skipped(positions, ())]
    if len(positions) > 1:
        counts += [min(positions) - 1, round(first.number("NumberOfTemporalPositions")) - len(frames)]
    if is_cine(describe_frames(frames)):
        counts.append(round(first.number("CardiacNumberOfImages")) - len(frames))
    if len(series) == 1:
        counts.append(_skipped(_numbers(frames), _accounted_for(of_series[first.series])))
    elif len(series) == len(frames):
        everything = (members[0] for members in of_series.values())
        counts.append(_skipped(_numbers(frames, "SeriesNumber"), _numbers(everything, "SeriesNumber")))
    return max(counts)


def _missing_from_series(frames: Slice, of_each_series: Iterable[set[int]], *, needs_first: bool) -> int:
    """Series that have no number in common may be counted together. A count that lacks half follows another scheme."""
    numbers = _numbers(frames)
    taken = {number for other in of_each_series if numbers.isdisjoint(other) for number in other}
    before = range(min(numbers) - _step(numbers), 0, -_step(numbers))
    late = len(before) if needs_first and 2 * len(before) < len(numbers) and taken.isdisjoint(before) else 0
    declared = round(frames[0].number("ImagesInAcquisition")) - len(frames)
    skipped = _skipped(numbers, taken | _accounted_for(frames)) + late
    return max((count for count in (skipped, declared) if 0 < count < len(numbers)), default=0)


def _accounted_for(series: Slice) -> set[int]:
    """Its instance numbers, and those that follow a map. Philips sets aside as many for a map as it has frames."""
    numbers, of_maps = sorted(_numbers(series)), _numbers(frame for frame in series if frame.component == COMPUTED)
    gaps = (range(one, min(other, one + len(series))) for one, other in itertools.pairwise(numbers) if one in of_maps)
    return set(numbers).union(*gaps)


def _numbers(frames: Iterable[DicomFrame], key: str = "InstanceNumber") -> set[int]:
    return {round(frame.number(key)) for frame in frames}


def _step(numbers: set[int]) -> int:
    return math.gcd(*np.diff(sorted(numbers)).tolist()) or 1


def _skipped(numbers: set[int], taken: Iterable[int]) -> int:
    """How many are left out of numbers that count in even steps, but for those that are `taken` by others."""
    ordered, step = sorted(numbers), _step(numbers)
    if len(ordered) < 3 or np.median(np.diff(ordered)) > 2 * step:
        return 0
    expected = range(ordered[0], ordered[-1] + 1, step)
    return len(expected) - sum(number in expected for number in numbers.union(taken))


def _pattern(path: Path) -> tuple[Path, str]:
    """What the files of an export have in common: the folder, and the name but for its numbers."""
    name = path.name.lower()
    if name.endswith((".dcm", ".ima")):
        return path.parent, path.suffix.lower()
    return path.parent, re.sub(r"[0-9a-f.]*\d[0-9a-f]*", "#", name)
