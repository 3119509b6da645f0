"""Complex frames, from images that each hold one component."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice
from stillheart.gadgets.files.dicom.slices import within
from stillheart.gadgets.files.dicom.table import stated_ms
from stillheart.gadgets.files.dicom.timing import numbering
from stillheart.gadgets.files.sequence_tags import IMAGINARY, PHASE, REAL
from stillheart.gadgets.mrd.errors import ScanError


def joined_pixels(frames: Slice, export: Slice, *, uses_phase: bool) -> tuple[list[NDArray[Any]], int]:
    """The frames of a slice, and how many images of two components lack the other, if any are paired.

    They are complex if each has its other components in the `export`. A real image without them keeps its sign.
    Magnitudes are joined only for a chain that `uses_phase`.
    """
    pixels = [frame.pixels() for frame in frames]
    if frames[0].component == REAL:
        imaginary, n_unpaired = _partners(frames, export, IMAGINARY)
        if imaginary:
            return [_complex(own, other.pixels()) for own, other in zip(pixels, imaginary)], n_unpaired
        if n_unpaired:
            raise ScanError(
                f"The real and imaginary images of series {frames[0].series[0]} do not pair up; export all of them"
            )
        return pixels, 0
    if not uses_phase:
        return pixels, 0
    phases, n_unpaired = _partners(frames, export, PHASE)
    if phases:
        turned = [own * np.exp(1j * phase.radians()) for own, phase in zip(pixels, phases)]
        return [each.astype(np.complex64) for each in turned], n_unpaired
    real, imaginary = (_partners(frames, export, component)[0] for component in (REAL, IMAGINARY))
    if real and imaginary:
        return [_complex(one.pixels(), other.pixels()) for one, other in zip(real, imaginary)], n_unpaired
    return pixels, n_unpaired


def _complex(real: NDArray[Any], imaginary: NDArray[Any]) -> NDArray[np.complex64]:
    return np.asarray(real + 1j * imaginary, np.complex64)


def _partners(frames: Slice, export: Slice, component: str) -> tuple[Slice, int]:
    """Each frame's image of this `component`, or none unless all have one. Also how many of either lack the other.

    Partners share their place and moment. Where the clock stands still, those of one series go by their order.
    """
    there = [each for each in export if each.component == component and each.is_placed and within(each, frames[0])]
    offered = _by_moment(there)
    partners: dict[int, DicomFrame] = {}
    for moment, own in _by_moment(frames).items():
        found = offered[moment]
        if len(found) == len(own) and len({each.series for each in found}) == 1:
            partners |= dict(zip(map(id, own), found))
    paired = {each.series for each in partners.values()}
    n_offered = sum(each.series in paired for each in there)
    if len(partners) < len(frames):
        return [], max(len(frames), n_offered) - len(partners) if paired else 0
    return [partners[id(frame)] for frame in frames], n_offered - len(frames)


def _by_moment(frames: Slice) -> defaultdict[object, Slice]:
    def moment(frame: DicomFrame) -> object:
        return frame.study, frame.is_corrected, frame.clock_s, stated_ms(frame), frame.trigger_ms, frame.echo_ms

    found: defaultdict[object, Slice] = defaultdict(list)
    for frame in sorted(frames, key=numbering):
        found[moment(frame)].append(frame)
    return found
