"""Late enhancement in a DICOM export, known by what it is: repeated shots at one inversion time."""

import numpy as np

from stillheart.gadgets.files.dicom.frames import DicomFrame, Slice
from stillheart.gadgets.files.dicom.preparation import LEAST_RATIO, PHILIPS_PREPULSE_TYPE, PLACES
from stillheart.gadgets.files.dicom.timing import is_cine
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.models.enhancement.contrast import enhances, is_steady

SHORTEST_NULL_MS = 150.0  # empirical; a first pass states its saturation time in the same tag, and that is shorter


def is_late_enhancement(frames: Slice) -> bool:
    """Whether two or more frames state one inversion time, and show one contrast. References may state none.

    The tags alone cannot tell it from a first pass with a long saturation time, so the pixels are read too.
    """
    stated = [[place(frame) for frame in frames] for place in PLACES[INVERSION]]
    times_ms = [time_ms for of_place in stated for time_ms in of_place if time_ms > 0]
    shots = [frame for frame, own_ms in zip(frames, np.max(stated, axis=0)) if own_ms > 0]
    if len(shots) < max(2, len(frames) // 2) or max(times_ms) >= LEAST_RATIO * min(times_ms) or is_cine(frames):
        return False
    if min(times_ms) < SHORTEST_NULL_MS and not _says_it_inverts(shots[0]):
        return False
    try:  # every other one, since references may state the shots' inversion time
        pixels = np.array([shot.pixels() for shot in shots[::2]], np.float32)
    except ScanError:  # the chain will say that the pixels cannot be read
        return True
    return is_steady(pixels) and not enhances(pixels)


def _says_it_inverts(frame: DicomFrame) -> bool:
    return frame.get("InversionRecovery") == "YES" or "INV" in str(frame.get(PHILIPS_PREPULSE_TYPE))
