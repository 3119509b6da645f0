"""Which frames of late enhancement are the references, without an inversion."""

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.incoming import SAME_SHOT_TICKS
from stillheart.models.core.arrays import Mask
from stillheart.models.enhancement.contrast import alternates


def references_among(sources: list[Image], stated: bool | None) -> Mask:
    """(frame,): the references. They have the second of two values of `set` or `contrast`, or else every second place.

    Raises `ScanError` for several echoes, which are neither repeats nor references.
    """
    heads, none = [source.head for source in sources], np.zeros(len(sources), bool)
    stamps = np.array([head.acquisition_time_stamp for head in heads], np.int64)
    contrasts = np.array([head.contrast for head in heads])
    at_once = np.abs(stamps[:, None] - stamps) <= SAME_SHOT_TICKS
    if np.ptp(stamps) > SAME_SHOT_TICKS and (at_once & (contrasts[:, None] != contrasts)).any():
        raise ScanError("its shots have several echoes, which cannot be averaged together; send one echo")
    if stated is False:
        return none
    for numbers in (np.array([head.set for head in heads]), contrasts):
        if len(set(numbers)) == 2:
            return np.asarray(numbers == numbers.max())
    if stated or alternates(np.nan_to_num([source.physical() for source in sources])):
        return np.asarray(np.arange(len(sources)) % 2 == 1)
    return none
