"""The online stage: each frame goes back corrected before the next one is read."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.limits import MAX_SLICES, Budget, RefiningBudget, check_limit
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.recon.identity import IdentityStage
from stillheart.gadgets.recon.phase_images import PhaseImage
from stillheart.gadgets.results import MOCO_ONLINE, Result, partial_verdict
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Finding, Outcome
from stillheart.models import OnlineRegistration
from stillheart.models.core.arrays import Doubles, Floats, PixelSize, magnitude

log = logging.getLogger(__name__)

STATE_BYTES_A_PIXEL = 32  # the components that an `OnlineRegistration` keeps
SAME_PIXEL_SIZE = 0.01  # as a share; a header's field of view is rounded


@dataclass(frozen=True, kw_only=True)
class OnlineSettings(Settings):
    """The settings of `OnlineStage`. With `plsr`, each frame's deformation is predicted from a navigator."""

    plsr: bool = True

    def slice_copies(self) -> int:
        """How many times a slice's size the later stages hold at most."""
        return self.chain.slice_copies


@dataclass(frozen=True)
class Frame:
    """A frame that has passed the online stage.

    Attributes
    ----------
    key
        Its series.
    image
        The original.
    pixel_mm
        The (row, column) pixel size.
    start_mm
        Its deformation as B-spline coefficients, or None if none was found that improves it.
    """

    key: SliceKey
    image: Image
    pixel_mm: PixelSize
    start_mm: Floats | None


@dataclass(frozen=True)
class _Slice:
    first: Image
    registration: OnlineRegistration


class OnlineStage:
    """Images in; MOCO_ONLINE results out, each followed by its `Frame`. Slices may be interleaved.

    Parameters
    ----------
    header
        That of the scan.
    settings
        Those of a chain that derives its settings from `OnlineSettings`.
    """

    def __init__(self, header: Header, settings: OnlineSettings) -> None:
        self._header, self._settings = header, settings
        self._identity = IdentityStage(header, settings.chain.frames)  # for images that come straight from a scan
        self._slices: dict[SliceKey, _Slice] = {}
        self._budget = Budget("registration state")
        self._refining = RefiningBudget(settings.slice_copies())

    def push(self, item: object) -> Iterator[object]:
        """Correct one frame. A failure costs that frame its correction, and nothing more.

        Raises `ScanError` if a slice changes its matrix or field of view, or the scan grows too large to be refined.
        """
        if isinstance(item, PhaseImage):  # it will make a frame complex
            self._refining.claim(item.image.head.slice, 4 * item.image.data.size)
        if not isinstance(item, Image):
            yield item
            return
        if item.head.image_type == ismrmrd.IMTYPE_PHASE:
            return

        key = self._identity.key_of(item)
        image, pixels = dataclasses.replace(item, key=key), item.physical()
        current = self._slice(key, image)
        self._refining.claim(key.slice, pixels.size * (8 if np.iscomplexobj(pixels) else 4))  # in single precision
        time_s = float(times_s([image], current.first.head.acquisition_time_stamp)[0])
        start_mm, verdict = None, partial_verdict(image)
        try:
            corrected = current.registration.push(pixels, time_s=time_s, moved_mm=_moved_mm(image, current.first))
        except Exception as error:
            log.warning("%s: online correction failed", key, exc_info=not isinstance(error, ValueError))
            verdict |= Finding("not_corrected", f"not corrected: {describe(error)}", Outcome.FAILED, key=key)
        else:
            start_mm = corrected.start_mm
            if corrected.worse:
                message = "not corrected: registration made this frame worse"
                verdict |= Finding("made_worse", message, Outcome.WORSE, key=key)
            else:
                pixels = corrected.image
        yield Result(MOCO_ONLINE, magnitude(pixels), image, verdict)
        yield Frame(key, image, current.registration.pixel_mm, start_mm)

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _slice(self, key: SliceKey, image: Image) -> _Slice:
        pixel_mm = image.pixel_mm(self._header)
        if key not in self._slices:
            check_limit(len(self._slices) + 1, MAX_SLICES, "slices")
            self._budget.claim(STATE_BYTES_A_PIXEL * image.data.size)
            self._slices[key] = _Slice(image, OnlineRegistration(pixel_mm, plsr=self._settings.plsr))
        current = self._slices[key]
        before, now = current.first.data.shape[2:], image.data.shape[2:]
        if now != before:
            raise ScanError(
                f"The matrix of slice {key.slice} changed from {before[0]} x {before[1]} to {now[0]} x {now[1]}"
            )
        if math.dist(pixel_mm, current.registration.pixel_mm) > SAME_PIXEL_SIZE * pixel_mm[0]:
            raise ScanError(f"The field of view of slice {key.slice} changed")
        return current


def _moved_mm(image: Image, first: Image) -> Doubles:
    """How far a steered slice lies from its first frame, within its plane, as (row, column)."""
    along = np.array([first.head.phase_dir[:], first.head.read_dir[:]])
    moved_mm: Doubles = along @ np.subtract(image.head.position[:], first.head.position[:])
    return np.nan_to_num(moved_mm, posinf=0, neginf=0)
