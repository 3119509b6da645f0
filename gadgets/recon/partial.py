"""The stage that marks images which their sender reconstructed from only part of their k-space.

When a scan is stopped, Gadgetron reconstructs whatever it holds and closes as usual.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import ismrmrd

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.encoding import Encoding, declares_lines
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_FRAMES_A_SLICE, Budget, check_limit
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import PARTIAL_KEY
from stillheart.gadgets.stage import Cut
from stillheart.models.recon.spectrum import Envelope, Spectrum, is_folded

LACKS_LINES = "it lacks lines of k-space, as when a scan is stopped"
FOLDED = "it is folded, because it was reconstructed without its calibration lines"
STAMP_ROUNDING = 1  # tick


class _Suspect(NamedTuple):
    image: Image
    spectrum: Spectrum | None


class PartialStage:
    """Images in and out; one that is partial says why under `PARTIAL_KEY`.

    The readouts' headers decide, where they came with the image. Otherwise its spectrum and the time that its readouts
    took are compared with what it declares, and with the earlier frames. A frame that only differs from those is held
    back: it is sound if the scan goes on, and partial if the scan ends with it.
    """

    def __init__(self, header: Header) -> None:
        self._header = header
        self._encoding = functools.cache(functools.partial(Encoding.read, header))
        self._patterns = readouts.Patterns()
        self._envelopes: dict[tuple[object, ...], Envelope] = defaultdict(Envelope)
        self._briefest: dict[tuple[object, ...], Image] = {}
        self._held: list[_Suspect] = []
        self._budget = Budget("images")

    def push(self, item: object) -> Iterator[object]:
        """Judge one image."""
        if isinstance(item, Cut):
            yield from self.close()
        if not isinstance(item, Image) or not _is_picture(item) or PARTIAL_KEY in item.meta:
            yield item
        elif (whole := self._has_all_readouts(item)) is not None:
            yield _marked(item, self._folding(item) if whole else LACKS_LINES)
        else:
            yield from self._judge_alone(item)

    def close(self) -> Iterator[Image]:
        """The scan has ended with the frames that are held."""
        while self._held:
            yield _marked(self._held.pop(0).image, LACKS_LINES)

    def _has_all_readouts(self, image: Image) -> bool | None:
        """None without their headers, or if they are not 2D Cartesian."""
        if not (heads := image.readout_heads):
            return None if heads is None else False
        try:
            coverage = readouts.Coverage(self._encoding(heads[0].encoding_space_ref))
        except ScanError:
            return None
        for head in heads:
            coverage.count(head.idx.kspace_encode_step_1 - coverage.encoding.centre_line, head)
        flagged_last = any(head.flags & readouts.LAST_OF_FRAME for head in heads)
        covered = coverage.is_covered(flagged_last)
        self._patterns.add(coverage, whole=covered)
        return covered or self._patterns.pass_for_whole(coverage)

    def _judge_alone(self, image: Image) -> Iterator[Image]:
        if self._held and not _acquired_together(self._held[-1].image, image):
            yield from self._release()
        spectrum = Spectrum.of(image.data[0, 0])
        briefest = self._briefest.get(self._kind(image))
        brief = briefest is not None and _span(image) < _span(briefest) - STAMP_ROUNDING
        lopsided = spectrum is not None and spectrum.is_complex and spectrum.is_lopsided(_declared_reach(image))
        if lopsided or (brief and briefest and _is_segmented(briefest) and _acquired_together(briefest, image)):
            yield from self.close()
            yield _marked(image, LACKS_LINES)
        elif folding := self._folding(image):
            yield from self.close()
            yield _marked(image, LACKS_LINES if brief else folding)
        elif brief or (spectrum and self._envelope(image).lacks_lines(spectrum)):
            check_limit(len(self._held) + 1, MAX_FRAMES_A_SLICE, f"frames of slice {image.head.slice}")
            self._budget.claim(image.data.nbytes)
            self._held.append(_Suspect(image, spectrum))
        else:
            yield from self._release()
            yield self._accept(image, spectrum)

    def _release(self) -> Iterator[Image]:
        while self._held:
            yield self._accept(*self._held.pop(0))

    def _accept(self, image: Image, spectrum: Spectrum | None) -> Image:
        if spectrum:
            self._envelope(image).add(spectrum)
        if _span(image) < math.inf:
            self._briefest[self._kind(image)] = min(self._briefest.get(self._kind(image), image), image, key=_span)
        return image

    def _kind(self, image: Image) -> tuple[object, ...]:
        """What frames share if they were sampled alike. The slice comes first. A second set may be of references."""
        head, paired = image.head, self._header.count("set") == 2
        return head.slice, head.contrast, head.set * paired, head.image_series_index, image.data.shape, image.data.dtype

    def _envelope(self, image: Image) -> Envelope:
        """A cine's phases are all cut short together, so it is compared with other slices of the same encoding."""
        across_slices = declares_lines(self._header) and self._header.count("phase") > 1
        return self._envelopes[self._kind(image)[1:] if across_slices else self._kind(image)]

    def _folding(self, image: Image) -> str:
        """`FOLDED` if Gadgetron has left an accelerated frame as it was sampled, or else nothing."""
        if (space := image.number("encoding")) is None or not (share := _kept_share(image)):
            return ""
        factor = f"encoding[{space + 1:.0f}]/parallelImaging/accelerationFactor/kspace_encoding_step_1"
        acceleration = self._header.number(factor, 1) if 0 <= space < 2**16 else 1
        folded = acceleration > 1 and is_folded(image.data[0, 0], image.data.shape[2] / share / acceleration)
        return FOLDED if folded else ""


def _is_picture(image: Image) -> bool:
    return bool(image.data.size) and image.data.shape[1] == 1 and image.head.image_type != ismrmrd.IMTYPE_PHASE


def _marked(image: Image, reason: str) -> Image:
    return dataclasses.replace(image, meta=image.meta | {PARTIAL_KEY: reason}) if reason else image


def _acquired_together(first: Image, second: Image) -> bool:
    """Whether they are different phases or echoes of one cine or shot."""
    one, other = first.head, second.head
    same_shot = (one.slice, one.repetition, one.set) == (other.slice, other.repetition, other.set)
    return same_shot and (one.phase, one.contrast) != (other.phase, other.contrast)


def _stated(image: Image, key: str, count: int) -> list[float]:
    """The first `count` numbers of one of Gadgetron's attributes, or none."""
    try:
        values = [float(text) for text in image.texts(key)[:count]]
    except ValueError:
        return []
    return values if len(values) == count and all(map(math.isfinite, values)) else []


def _span(image: Image, key: str = "acquisition_time_range") -> float:
    """The ticks from a frame's first readout to its last. Infinite if they are not stated, or it has no stamps."""
    stamps = _stated(image, key, 2)
    return stamps[1] - stamps[0] if stamps and stamps[1] >= stamps[0] else math.inf


def _is_segmented(image: Image) -> bool:
    """Its readouts lie close together in the heartbeat, and far apart in time."""
    return 0 < 2 * _span(image, "physiology_time_range") < _span(image)


def _kept_share(image: Image) -> float:
    """The share of the encoded field of view that is left without phase oversampling; zero if it is not stated."""
    encoded_mm, final_mm = _stated(image, "encoding_FOV", 2), _stated(image, "recon_FOV", 2)
    return final_mm[1] / encoded_mm[1] if encoded_mm and final_mm and min(encoded_mm[1], final_mm[1]) > 0 else 0.0


def _declared_reach(image: Image) -> int:
    """How many lines of the image's spectrum are declared as sampled on both sides of the centre."""
    low, centre, high = _stated(image, "sampling_limits_E1", 3) or (0, 0, 0)
    return max(0, int(min(centre - low, high - centre) * min(_kept_share(image), 1)))
