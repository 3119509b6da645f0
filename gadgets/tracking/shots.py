"""A scan's frames as their headers show them, before any has been reconstructed."""

import functools

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.encoding import Encoding
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.recon.clock import ClockStage
from stillheart.gadgets.recon.identity import IdentityStage
from stillheart.gadgets.settings import Settings


class Shots:
    """Gives each frame of a single-shot scan its key and tick, as the pipeline will."""

    def __init__(self, header: Header, settings: Settings) -> None:
        self._encoding = functools.cache(functools.partial(Encoding.read, header))
        self._identity, self._clock = IdentityStage(header, settings.chain.frames), ClockStage(header, settings)
        self._averages_apart = "average" in settings.chain.frames.pooled
        self._last_shot: tuple[int, ...] = ()

    def see(self, item: object) -> list[Image]:
        """The frame, if the item is one or is the central line of one. Bad input is left for the pipeline to refuse."""
        try:
            if isinstance(item, Readout) and _is_imaging(item.head):
                list(self._clock.push(item))
                item = self._blank(item.head)
            if not isinstance(item, Image) or item.head.image_type == ismrmrd.IMTYPE_PHASE:
                return []
            identified = [each for each in self._identity.push(item) if isinstance(each, Image)]
            return [timed for each in identified for timed in self._clock.push(each) if isinstance(timed, Image)]
        except ScanError:
            return []

    def _blank(self, head: ismrmrd.AcquisitionHeader) -> Image | None:
        """An image with the header and the shape that the reconstructed frame will have, once for each shot."""
        encoding = self._encoding(head.encoding_space_ref)
        central = abs(head.idx.kspace_encode_step_1 - encoding.centre_line) <= encoding.acceleration // 2
        if not (central or head.flags & readouts.LAST_OF_FRAME):
            return None
        shot = (head.encoding_space_ref, *readouts.frame_key(head.idx), head.idx.average * self._averages_apart)
        if shot == self._last_shot:
            return None
        self._last_shot, like = shot, ismrmrd.ImageHeader.from_acquisition(head)
        like.field_of_view = encoding.field_of_view_mm
        return Image(like, np.broadcast_to(np.float32(0), (1, 1, *encoding.grid.final)))


def _is_imaging(head: ismrmrd.AcquisitionHeader) -> bool:
    return not (readouts.only_calibrates(head) or head.flags & (readouts.NOISE | readouts.NOT_FOR_IMAGING))
