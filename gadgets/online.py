"""The online stage: each frame goes back corrected before the next one is read."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import ismrmrd

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_SLICES, Budget, check_limit
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import elapsed_ms
from stillheart.gadgets.results import Outcome, Result, Series, Verdict, has_role
from stillheart.gadgets.settings import Settings
from stillheart.models import OnlineRegistration
from stillheart.models.core.arrays import Floats, PixelSize, magnitude

log = logging.getLogger(__name__)

SliceKey = tuple[int, int, bool]  # the slice, its repeat, and whether it is for the arterial input
ARTERIAL_PIXEL_SHARE = 0.5
MAX_LEAD_FRAMES = 4  # the arterial frames may leave out the proton-density beats
STATE_BYTES_A_PIXEL = 32


@dataclass(frozen=True)
class Frame:
    """A frame that has passed the online stage. `control_mm` is its deformation, if one was found."""

    key: SliceKey
    image: Image
    pixel_mm: PixelSize
    control_mm: Floats | None


@dataclass
class _Slice:
    first: Image
    registration: OnlineRegistration
    n_frames: int = 0


def counters(header: Header, settings: Settings) -> tuple[str, str]:
    """The counter that frames run along, and the one that tells apart repeated series of a slice."""
    along, across = ("set", "repetition") if settings.pipeline == "molli" else ("repetition", "set")
    return (across, along) if header.count(along) == 1 < header.count(across) else (along, across)


class OnlineStage:
    """Images in; MOCO_ONLINE results out, each followed by its `Frame`. Slices may be interleaved."""

    def __init__(self, header: Header, settings: Settings) -> None:
        self._header, self._settings = header, settings
        across = counters(header, settings)[1]
        self._across = across if header.count(across) > 1 else None
        self._n_pixels = max(
            math.prod(header.number(f"encoding[{n}]/reconSpace/matrixSize/{axis}", 0) for axis in "xy") for n in (1, 2)
        )
        self._slices: dict[SliceKey, _Slice] = {}
        self._budget = Budget("registration state")

    def push(self, item: object) -> Iterator[object]:
        """Correct one frame. A failure costs that frame its correction, and nothing more."""
        if not isinstance(item, Image):
            yield item
            return
        if item.head.image_type == ismrmrd.IMTYPE_PHASE:
            return

        key = (item.head.slice, getattr(item.head, self._across) if self._across else 0, self._is_arterial(item))
        pixels = item.physical()
        current = self._slice(key, item)
        time_s = elapsed_ms(item.head.acquisition_time_stamp, current.first.head.acquisition_time_stamp) / 1000
        control_mm, verdict = None, Verdict()
        try:
            corrected = current.registration.push(pixels, time_s=time_s)
        except Exception as error:
            log.warning("Slice %d: online correction failed", key[0], exc_info=not isinstance(error, ValueError))
            verdict = Verdict(Outcome.FAILED, f"not corrected: {describe(error)}")
        else:
            if corrected.worse:
                verdict = Verdict(Outcome.WORSE, "not corrected: registration made this frame worse")
            else:
                pixels, control_mm = corrected.image, corrected.control_mm
        yield Result(Series.MOCO_ONLINE, magnitude(pixels), item, verdict)
        yield Frame(key, item, current.registration.pixel_mm, control_mm)

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _is_arterial(self, image: Image) -> bool:
        """A dual sequence may give its coarse frames the number of a myocardial slice."""
        coarse = image.data.size <= ARTERIAL_PIXEL_SHARE * self._n_pixels
        return self._settings.pipeline == "perfusion" and (coarse or has_role(image, "AIF"))

    def _slice(self, key: SliceKey, image: Image) -> _Slice:
        pixel_mm = image.pixel_mm(self._header)
        # The two kinds of frame of a dual sequence alternate from the start; a kind that sets in later is a change.
        other = self._slices.get((key[0], key[1], not key[2]))
        current = self._slices.get(key) or (other if other and other.n_frames > MAX_LEAD_FRAMES else None)
        if current is None:
            check_limit(len(self._slices) + 1, MAX_SLICES, "slices")
            self._budget.claim(STATE_BYTES_A_PIXEL * image.data.size)
            current = self._slices[key] = _Slice(image, OnlineRegistration(pixel_mm, plsr=self._settings.plsr))
        before, now = current.first.data.shape[2:], image.data.shape[2:]
        if now != before:
            raise ScanError(
                f"The matrix of slice {key[0]} changed from {before[0]} x {before[1]} to {now[0]} x {now[1]}"
            )
        if math.dist(pixel_mm, current.registration.pixel_mm) > 0.01 * pixel_mm[0]:
            raise ScanError(f"The field of view of slice {key[0]} changed")
        current.n_frames += 1
        return current
