"""What a slice's headers say about its inversions, and the findings on how it was fitted."""

from collections.abc import Iterator

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.timing import FIRST_TI_FIELD, INVERSION_FIELD
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.verdict import Finding
from stillheart.models import T1Map
from stillheart.models.relaxometry.recognition import SATURATION
from stillheart.models.relaxometry.rests import Rests

SATURATION_KEYS = ("SaturationTime", "GADGETRON_TS")
REST_NOTES = {
    Rests.UNKNOWN: (
        "rests_unknown",
        "the frames have no times that fit their inversion times, so short rests are not allowed for",
    ),
    Rests.RECOVERED: (
        "rests_recovered",
        "the frames recovered fully although their times give short rests, so the plain fit was made",
    ),
}


def refuse_saturation(item: RefinedSlice) -> None:
    """Raise `ScanError` if the frames state saturation times of their own."""
    for key in SATURATION_KEYS:
        if len({image.number(key) for image in item.sources} - {None}) > 1:
            raise ScanError(f"its frames differ in {key}, so {SATURATION}")


def numbered_apart(item: RefinedSlice) -> bool:
    """Whether Gadgetron's `user_int` gives each frame an inversion of its own, where no time stamps can tell."""
    heads = [image.head for image in item.sources]
    follows_rule = all(head.user_int[FIRST_TI_FIELD] > 0 for head in heads)
    numbers = {head.user_int[INVERSION_FIELD] for head in heads}
    return follows_rule and len(numbers) == len(heads) and not np.ptp(item.time_s)


def model_findings(item: RefinedSlice, fit: T1Map, look_locker: bool | None) -> Iterator[Finding]:
    """What the fit decided by itself. `look_locker` is the setting."""
    if look_locker is None and not fit.recovery.look_locker:
        message = "each image has an inversion of its own, as in STONE, so T1 has no Look-Locker correction"
        yield item.finding("no_look_locker", message)
    if fit.rests in REST_NOTES:
        yield item.finding(*REST_NOTES[fit.rests])
