"""Which frames of late enhancement are the references, without an inversion."""

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.recon.incoming import SAME_SHOT_TICKS
from stillheart.models.core.arrays import Mask
from stillheart.models.enhancement.contrast import second_contrast, unevenness_ratio

CLEAR_RATIO = 1.2  # empirical. Simulated shots at the wall's null are 1.7 to 2.2 times as uneven as their references
MARK_THEM = "in an .npz, give each reference a ti_ms of 0 and each shot its own"


def references_among(sources: list[Image], stated: bool | None) -> Mask:
    """(frame,): the references. `stated` says whether there are any, if the user has said so.

    They are the frames that state no inversion time beside frames that do, or else those with the second of two
    values of `set` or `contrast`. Where nothing marks them, their contrast tells, and never their place.

    Raises
    ------
    ScanError
        For several echoes, which are neither repeats nor references; or if there are references that cannot be told
        from the shots.
    """
    _refuse_echoes(sources)
    if stated is False:
        return np.zeros(len(sources), bool)
    inverted = np.array([any(map(source.number, INVERSION.keys)) for source in sources])
    if inverted.any() and not inverted.all():
        return ~inverted
    for counter in ("set", "contrast"):
        numbers = np.array([getattr(source.head, counter) for source in sources])
        if len(set(numbers)) == 2:
            return np.asarray(numbers == numbers.max())
    return _by_contrast(sources, expected=bool(stated))


def _refuse_echoes(sources: list[Image]) -> None:
    stamps = np.array([source.head.acquisition_time_stamp for source in sources], np.int64)
    contrasts = np.array([source.head.contrast for source in sources])
    at_once = np.abs(stamps[:, None] - stamps) <= SAME_SHOT_TICKS
    if np.ptp(stamps) > SAME_SHOT_TICKS and (at_once & (contrasts[:, None] != contrasts)).any():
        raise ScanError("its shots have several echoes, which cannot be averaged together; send one echo")


def _by_contrast(sources: list[Image], *, expected: bool) -> Mask:
    """Of two contrasts, that without an inversion is the more even."""
    frames = np.nan_to_num([source.physical() for source in sources], posinf=0, neginf=0)
    second = second_contrast(frames, expected=expected)
    if not second.any():
        if expected:
            raise ScanError(
                "references=true, but its frames do not show two contrasts in like numbers; "
                f"leave the setting out or, {MARK_THEM}"
            )
        return second
    ratio = unevenness_ratio(frames[~second], frames[second])
    if max(ratio, 1 / ratio) < CLEAR_RATIO:
        raise ScanError(
            "its frames show two contrasts, but not which of them had the inversion; "
            f"set references=false if all had, give only the shots or, {MARK_THEM}"
        )
    return second if ratio > 1 else ~second
