"""Phase images that come apart from their magnitudes, and the complex frames that the two make."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.readouts import frame_key
from stillheart.gadgets.mrd.records import Image

# A whole turn: in radians, degrees, 12 bits, milliradians, Siemens's rescaled 13 bits, and 16 bits.
TURNS = (2 * math.pi, 360, 4096, 2000 * math.pi, 8192, 65536)
TURN_SHARES = (0.95, 1.001)  # of a turn, which the noise in the air fills


@dataclass(frozen=True)
class PhaseImage:
    """A phase image, wrapped so that no stage takes it for a frame."""

    image: Image


class PhaseStage:
    """Images in and out; one of phase comes out as a `PhaseImage`."""

    def push(self, item: object) -> Iterator[object]:
        """Pass an item on."""
        yield PhaseImage(item) if isinstance(item, Image) and item.head.image_type == ismrmrd.IMTYPE_PHASE else item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()


def counters_of(image: Image) -> tuple[int, ...]:
    """What a phase image shares with its magnitude, and with no other."""
    return *frame_key(image.head), image.head.average, *image.data.shape


def with_phase(magnitudes: list[Image], phases: Mapping[tuple[int, ...], Image]) -> list[Image] | None:
    """The complex frames, up to one constant phase. None if one lacks its phase, or the unit of that is not known."""
    wanted = list(map(counters_of, magnitudes))
    if len(phases.keys() & wanted) < len(wanted) or np.iscomplexobj(magnitudes[0].data):
        return None
    angles = np.array([phases[counters].physical() for counters in wanted], float)
    turn = next((turn for turn in TURNS if TURN_SHARES[0] < np.ptp(angles) / turn < TURN_SHARES[1]), None)
    if turn is None:
        return None
    joined = []
    for image, angle in zip(magnitudes, angles):
        pixels = (image.physical() * np.exp(2j * np.pi * angle / turn)).astype(np.complex64)
        meta = {key: value for key, value in image.meta.items() if key not in ("RescaleSlope", "RescaleIntercept")}
        joined.append(dataclasses.replace(Image.of(pixels, image.head, meta), key=image.key))
    return joined
