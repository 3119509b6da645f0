"""When frames were acquired. Clock ticks become milliseconds here and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image, Meta

TICK_MS = 2.5  # Siemens's, which Gadgetron follows. The stamps that we write ourselves have it too
MS_PER_DAY = 86_400_000  # a clock starts again at midnight
TICKS_PER_DAY = round(MS_PER_DAY / TICK_MS)
STAMP_RANGE = 2**32
TICK_PARAMETER = "tick_ms"  # the name of the setting, and of the header's user parameter
TICK_KEY, CLOCK_KEY = "StillheartTick", "StillheartClock"
INTERVAL_KEY = "NominalInterval"  # the length of a beat in ms, as in DICOM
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


@dataclass(frozen=True)
class Tick:
    """What one count of a scan's time stamps lasts. It travels in the meta of each image, and so of each result.

    Attributes
    ----------
    ms
        Zero if it is not known. The scan then has no times, like one without stamps.
    note
        Why it is not known, or that it is only assumed.
    """

    ms: float
    note: str = ""

    @classmethod
    def of(cls, image: Image) -> "Tick":
        """As `ClockStage` left it. A later frame's rests on more evidence than an earlier one's."""
        tick_ms = image.number(TICK_KEY)
        return cls(TICK_MS if tick_ms is None else tick_ms, str(image.meta.get(CLOCK_KEY, "")))

    def written_into(self, meta: Meta) -> Meta:
        """A copy of an image's attributes, with this tick in place of any other."""
        others = {key: value for key, value in meta.items() if key != CLOCK_KEY}
        return others | {TICK_KEY: str(self.ms)} | ({CLOCK_KEY: self.note} if self.note else {})

    def require(self) -> float:
        """Its length in ms. Raises `ScanError` if that is not known."""
        if not self.ms:
            raise ScanError(self.note)
        return self.ms


def ticks(time_ms: float) -> int:
    """A time as a stamp of our own."""
    return round(time_ms / TICK_MS) % TICKS_PER_DAY


def elapsed_ms(stamp: int, since: int, tick_ms: float = TICK_MS) -> float:
    """The time from one stamp to another, also across midnight or an overflow. It is zero if the tick is."""
    period = min(round(MS_PER_DAY / tick_ms), STAMP_RANGE) if tick_ms else STAMP_RANGE
    return ((stamp - since + period // 2) % period - period // 2) * tick_ms


def times_s(images: Sequence[Image], since: int) -> NDArray[np.float64]:
    """When each image was taken, counted from a stamp. All are zero if the last one's tick is not known."""
    tick_ms = Tick.of(images[-1]).ms
    return np.array([elapsed_ms(image.head.acquisition_time_stamp, since, tick_ms) / 1000 for image in images])


def time_of_day_ms(image: Image) -> float:
    """A frame's time on the scanner's clock; zero if it is not known."""
    return float(image.head.acquisition_time_stamp * Tick.of(image).ms % MS_PER_DAY)


def trigger_delay_ms(image: Image) -> float:
    """The time from the R wave to a frame; zero if it is not known."""
    return float(image.head.physiology_time_stamp[0] * Tick.of(image).ms)
