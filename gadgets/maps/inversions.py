"""What a slice's headers say about its inversions, and the findings on how it was fitted."""

from collections.abc import Iterator

import numpy as np

from stillheart.gadgets.mrd import preparations
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.timing import FIRST_TI_FIELD, INVERSION_FIELD
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.verdict import Finding, Outcome, counted
from stillheart.models import LEFT_CAVITY, WALL, Segmentation, T1Map
from stillheart.models.relaxometry.recognition import SATURATION
from stillheart.models.relaxometry.rests import Rests
from stillheart.models.relaxometry.untimed import rest_bias

MAX_WALL_BIAS_MS = 50.0  # about the difference between health and diffuse disease


def refuse_saturation(item: RefinedSlice) -> None:
    """Raise `ScanError` if the frames state saturation times of their own."""
    for key in preparations.SATURATION.keys:
        if len({image.number(key) for image in item.sources} - {None}) > 1:
            raise ScanError(f"its frames differ in {key}, so {SATURATION}")


def numbered_apart(item: RefinedSlice) -> bool:
    """Whether Gadgetron's `user_int` gives each frame an inversion of its own, where no time stamps can tell."""
    heads = [image.head for image in item.sources]
    follows_rule = all(head.user_int[FIRST_TI_FIELD] > 0 for head in heads)
    numbers = {head.user_int[INVERSION_FIELD] for head in heads}
    return follows_rule and len(numbers) == len(heads) and not np.ptp(item.time_s)


def model_findings(item: RefinedSlice, fit: T1Map, heart: Segmentation, look_locker: bool | None) -> Iterator[Finding]:
    """What the fit decided by itself. `look_locker` is the setting."""
    if look_locker is None and not fit.recovery.look_locker:
        message = "each image has an inversion of its own, as in STONE, so T1 has no Look-Locker correction"
        yield item.finding("no_look_locker", message)
    if fit.rests is Rests.RECOVERED:
        message = "the frames recovered fully although their times give short rests, so the plain fit was made"
        yield item.finding("rests_recovered", message)
    if fit.rests is Rests.UNKNOWN:
        yield _rests_unknown(item, fit, heart)


def _rests_unknown(item: RefinedSlice, fit: T1Map, heart: Segmentation) -> Finding:
    """The finding that the rests are not known, with the most that they can have cost."""
    message, severity = "the frames have no usable times, so T1 does not allow for short rests", Outcome.OK
    wall, blood = (fit.valid & (heart.labels == label) for label in (WALL, LEFT_CAVITY))
    if not (wall.any() and blood.any()) or len(fit.recovery.used) < len(item.images):
        message += "; a long T1 reads low at a high heart rate"
    elif bias := rest_bias(fit.recovery, np.nan_to_num(item.images[:, wall]), np.nan_to_num(item.images[:, blood])):
        message += (
            f"; the blood's curve allows rests as short as {counted(bias.rest_beats, 'beat')} at "
            f"{bias.beats_a_minute:.0f} a minute, after which the wall would read about {bias.wall_ms:.0f} ms low "
            f"and the blood {bias.blood_ms:.0f} ms"
        )
        if bias.wall_ms > MAX_WALL_BIAS_MS:
            message += "; give the frames' times, or set short_rests=false to accept the plain fit"
            severity = Outcome.UNRELIABLE
    else:
        message += "; the blood's curve shows no trace of any"
    return item.finding("rests_unknown", message, severity)
