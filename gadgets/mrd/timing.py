"""When frames were acquired. Clock ticks become milliseconds here and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image

TICK_MS = 2.5  # the vendor habit that Gadgetron follows
TICKS_PER_DAY = round(86_400_000 / TICK_MS)  # the clock starts again at midnight
FIRST_TI_FIELD, INVERSION_FIELD = 4, 5  # of `user_int`, as Gadgetron's MOLLI chain reads it


@dataclass(frozen=True)
class Preparation:
    """The time that prepares the magnetisation differently for each frame of a series, and its names.

    Attributes
    ----------
    name
        What a user calls it.
    array
        Its name in an `.npz` file and in Python, in ms.
    keys
        The meta attributes that state it for one frame, in ms. The first is also its name in a NIfTI sidecar.
    """

    name: str
    array: str
    keys: tuple[str, ...]

    @property
    def remedy(self) -> str:
        """What to do where an input has lost these times."""
        return f"give them in the order of the frames with --set {self.array}=MS,MS,..."

    def check_count(self, n_given: int, n_frames: int) -> None:
        """Refuse a setting that has not one time for each frame of a slice."""
        if n_given != n_frames:
            raise ScanError(f"The setting {self.array} has {n_given} {self.name}s for a slice of {n_frames} frames")


INVERSION = Preparation("inversion time", "ti_ms", ("InversionTime", "GADGETRON_TI"))


def ticks(time_ms: float) -> int:
    """A time as a stamp."""
    return round(time_ms / TICK_MS) % TICKS_PER_DAY


def elapsed_ms(stamp: int, since: int) -> float:
    """The time from one stamp to another, also across midnight."""
    half_day = TICKS_PER_DAY // 2
    return ((stamp - since + half_day) % TICKS_PER_DAY - half_day) * TICK_MS


def times_s(images: Sequence[Image], since: int) -> NDArray[np.float64]:
    """When each image was taken, counted from a stamp."""
    return np.array([elapsed_ms(image.head.acquisition_time_stamp, since) / 1000 for image in images])


def trigger_delay_ms(image: Image) -> float:
    """The time from the R wave to a frame; zero if it is not recorded."""
    return float(image.head.physiology_time_stamp[0] * TICK_MS)


def inversion_times_ms(images: Sequence[Image], header: Header) -> NDArray[np.float64]:
    """The inversion time of each frame of one slice. It is never guessed.

    The sources, in order: each frame's `InversionTime` or `GADGETRON_TI`; Gadgetron's rule that
    TI = `user_int[4]` + the time since the first frame of inversion `user_int[5]`; and the header's list,
    when it has one entry for each frame. Under Gadgetron's rule, the times are NaN for an inversion whose first
    frame may be missing.
    """
    for key in INVERSION.keys:
        stated = [image.number(key) for image in images]
        if None not in stated and len(set(stated)) > 1:
            return np.array(stated, float)

    heads, first_set = [image.head for image in images], header.number("encoding[1]/encodingLimits/set/minimum", 0)
    if all(head.user_int[FIRST_TI_FIELD] > 0 for head in heads):
        time_ms = 1000 * times_s(images, heads[0].acquisition_time_stamp)
        inversion = np.array([head.user_int[INVERSION_FIELD] for head in heads])
        start_ms = np.array([time_ms[inversion == number].min() for number in inversion])
        ti_ms = np.asarray([head.user_int[FIRST_TI_FIELD] for head in heads] + time_ms - start_ms)
        sets = np.array([head.set for head in heads])
        unsure = (time_ms == start_ms) & (sets > first_set) & ~np.isin(sets - 1, sets) & (np.ptp(sets) > 0)
        return np.where(np.isin(inversion, inversion[unsure]), np.nan, ti_ms)

    listed = np.array(header.numbers("sequenceParameters/TI"))
    if len(listed) == len(images):
        for counter in ("set", "contrast", "repetition"):
            numbers = [getattr(head, counter) for head in heads]
            if len(set(numbers)) == len(images):
                return listed[np.argsort(np.argsort(numbers))]
        return listed
    raise ScanError(
        f"no inversion times: its {len(images)} frames have neither an InversionTime each nor user_int[4], "
        f"and the header lists {len(listed)}"
    )
