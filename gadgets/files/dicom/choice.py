"""Choosing the scan of a DICOM export that a chain is to process."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.classification import FIRST_PASS_FRAMES
from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice
from stillheart.gadgets.files.dicom.scans import KINDS, TOGETHER_S, DicomScan, name_of, scans_in
from stillheart.gadgets.files.dicom.slices import within
from stillheart.gadgets.files.dicom.timing import seconds_between, slices_in_order
from stillheart.gadgets.files.sequence_tags import MAGNITUDE
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.preparations import SATURATION
from stillheart.gadgets.mrd.timing import INVERSION


def choose(frames: list[DicomFrame], chain: Chain[Any], choice: Choice) -> list[Slice]:
    """The slices of the one scan that suits a chain, or of the series that the user names."""
    if choice.series is None:
        scans = _suitable(scans_in(frames, choice.timing), chain, choice)
    else:
        names = {name.strip() for name in choice.series.split(",")}
        named = [frame for frame in frames if frame.kind in KINDS and names.intersection(frame.series)]
        if missing := names.difference(*(frame.series for frame in named)):
            there = _listed(scans_in(frames, choice.timing))
            raise ScanError(f"There is no magnitude or real series {', '.join(sorted(missing))}; there are: {there}")
        scans = scans_in(_best_of_each_series(named), choice.timing)
    if cause := _why_not_one(scans, chain.frames, asked_for=choice.series is not None):
        raise ScanError(f"Several series {cause} pick with --series: {_listed(scans)}")
    return slices_in_order(frames for scan in scans for frames in scan.slices)


def _best_of_each_series(frames: list[DicomFrame]) -> list[DicomFrame]:
    """A series may hold each frame twice, as a magnitude and as a real image."""
    with_magnitudes = {frame.series for frame in frames if frame.component == MAGNITUDE}
    return [frame for frame in frames if frame.component == MAGNITUDE or frame.series not in with_magnitudes]


def _suitable(scans: list[DicomScan], chain: Chain[Any], choice: Choice) -> list[DicomScan]:
    layout = chain.frames
    long_enough = [scan for scan in scans if scan.traits.n_frames >= layout.fewest]
    found = [scan for scan in long_enough if layout.any_series or chain.recognises(scan.traits)]
    found = [scan for scan in found if scan.traits.n_frames > 1] or found
    if choice.prepared_ms:
        found = [scan for scan in found or long_enough if scan.traits.n_frames == len(choice.prepared_ms)]
    unmarked = {INVERSION} if layout.preparation is SATURATION else set()  # a file may not say that it saturates
    if layout.preparation and not found and len(long_enough) == 1 and long_enough[0].traits.varied <= unmarked:
        found = long_enough  # the reader says what it lacks
    if layout.first_pass:
        found = [scan for scan in found if scan.traits.n_frames >= FIRST_PASS_FRAMES] or found
    if not found:
        advice = " To take one all the same, name it with --series." if long_enough else ""
        raise ScanError(f"No series has the frames that this chain needs; there are: {_listed(scans)}.{advice}")
    best = min((scan.kind for scan in found), key=KINDS.index)
    return [scan for scan in found if scan.kind == best]


def _why_not_one(scans: list[DicomScan], layout: Frames, *, asked_for: bool) -> str:
    """Why scans cannot be taken as one, or an empty string. The user may join any that show different slices."""
    firsts = [frames[0] for scan in scans for frames in scan.slices]
    if len({frame.study for frame in firsts}) > 1:
        return "are of different patients or studies, so give one study's folder or"
    if layout.n_views and len(firsts) > layout.n_views and len({frame.series for frame in firsts}) > 1:
        return f"are more than {layout.n_views} views, so"
    if len(scans) == 1:
        return ""
    if any(itertools.starmap(within, itertools.combinations(firsts, 2))):
        return "show the same slice, so"
    if layout.first_pass and np.ptp([seconds_between(firsts[0], frame) for frame in firsts]) > TOGETHER_S:
        return "are different first passes, so"
    return "" if asked_for or layout.n_views else "are different scans, such as before and after contrast, so"


def _listed(scans: list[DicomScan]) -> str:
    """The series as `--series` takes them: by number or, where two share one, by UID. Joined ones are one entry."""
    entries: dict[tuple[tuple[str, str], ...], list[Slice]] = defaultdict(list)
    for frames in slices_in_order(frames for scan in scans for frames in scan.slices):
        entries[tuple(dict.fromkeys(frame.series for frame in frames))].append(frames)
    numbers = [number for entry in entries for number in {series[0] for series in entry}]
    field = 0 if len(set(numbers)) == len(numbers) else 1
    described = (
        f"{','.join(dict.fromkeys(series[field] for series in entry))} "
        f"({name_of(slices)}, {sum(map(len, slices))} images)"
        for entry, slices in entries.items()
    )
    return "; ".join(described) or "none"
