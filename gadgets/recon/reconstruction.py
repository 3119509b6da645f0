"""The reconstruction stage, for hosts that have no Gadgetron in front of them."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator

import ismrmrd

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.encoding import Encoding
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_COILS, MAX_SLICES, Budget, check_limit
from stillheart.gadgets.mrd.readouts import KSpaceFrame
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.trajectory import GridCheck
from stillheart.gadgets.recon.calibration import CalibratedSlice, Reconstructed
from stillheart.gadgets.recon.noise import Noise
from stillheart.gadgets.store import Store

MAX_WAITING_FRAMES = 64
WEIGHT_BYTES = 24  # for each coil and pixel: the weights, the coil maps, and a frame on its way through them


class ReconStage:
    """Readouts in and out, with a complex image as soon as the last line of its frame has come.

    With `averages_apart`, each value of the counter `average` is a frame. Otherwise their k-space is averaged.
    The `store` carries a noise scan that is a measurement of its own to the scans that name it.
    """

    def __init__(self, header: Header, store: Store | None = None, *, averages_apart: bool = False) -> None:
        self._header, self._averages_apart = header, averages_apart
        self._encodings: dict[int, Encoding] = {}
        self._grids: dict[int, GridCheck] = defaultdict(GridCheck)
        self._noise, self._budget = Noise(header, store), Budget("k-space")
        self._n_coils = 0
        self._slices: dict[tuple[int, int], CalibratedSlice] = {}  # by encoding space and slice
        self._frames: dict[tuple[int, ...], KSpaceFrame] = {}  # by encoding space, `frame_key` and average
        self._patterns = readouts.Patterns()

    def push(self, item: object) -> Iterator[object]:
        """Take one readout."""
        yield item
        if not isinstance(item, Readout):
            return
        check_limit(len(item.data), MAX_COILS, "coils")
        if item.head.flags & readouts.NOISE:
            self._noise.add(item.data)
        elif not item.head.flags & readouts.NOT_FOR_IMAGING:
            yield from self._take(item)

    def close(self) -> Iterator[Image]:
        """Give out the frames that no flag or limit marked as whole. One that lacks lines is an error."""
        if not self._slices:
            self._noise.keep()
        self._frames = {key: frame for key, frame in self._frames.items() if frame.lines}
        for frame in self._frames.values():
            self._patterns.add(frame, whole=False)
        for key, frame in list(self._frames.items()):
            if self._patterns.pass_for_whole(frame):
                yield from self._finish(key)
        for key, frame in self._frames.items():
            counters = ", ".join(f"{name} {value}" for name, value in zip(readouts.FRAME_COUNTERS, key[1:]))
            raise ScanError(
                f"{len(self._frames)} frames lack lines; the first ({counters}) has only {len(frame.lines)}"
            )
        for (_, number), current in self._slices.items():
            if current.waiting:
                raise _uncalibrated(number)

    def _take(self, readout: Readout) -> Iterator[Image]:
        head, space = readout.head, readout.head.encoding_space_ref
        encoding, line = self._encoding(readout), readouts.line_of(readout)
        self._n_coils = self._n_coils or len(line.data)
        if len(line.data) != self._n_coils:
            raise ScanError(f"The number of coils changed from {self._n_coils} to {len(line.data)}")
        place = (space, head.idx.slice)
        if place not in self._slices:
            check_limit(len(self._slices) + 1, MAX_SLICES, "slices")
            self._budget.claim(WEIGHT_BYTES * self._n_coils * math.prod(encoding.grid.unaliased))
            self._slices[place] = CalibratedSlice(encoding, self._noise, self._budget)
        current, step = self._slices[place], head.idx.kspace_encode_step_1 - encoding.centre_line
        key = (space, *readouts.frame_key(head.idx), head.idx.average if self._averages_apart else 0)

        if readouts.only_calibrates(head):
            current.add_reference(step, line)
        if not (readouts.only_calibrates(head) and encoding.has_reference_scan):
            if key not in self._frames:
                self._frames[key] = KSpaceFrame(encoding)
            self._budget.claim(readouts.held_bytes(line))
            self._frames[key].add(step, line, head)
        if head.flags & (readouts.CALIBRATION | readouts.CALIBRATION_AND_IMAGING):
            current.expect_more()
        else:
            current.calibrate_early(self._frames[key])
        if key in self._frames and self._frames[key].is_whole(bool(head.flags & readouts.LAST_OF_FRAME)):
            self._patterns.add(self._frames[key], whole=True)
            yield from self._finish(key)

    def _encoding(self, readout: Readout) -> Encoding:
        """That of a readout, which must lie on its grid."""
        space = readout.head.encoding_space_ref
        if space not in self._encodings:
            first = readouts.first_line(readout)
            self._encodings[space] = Encoding.read(self._header, space, first, averages_apart=self._averages_apart)
        if self._encodings[space].grid_unproven:
            self._grids[space].check(readout.head.idx.kspace_encode_step_1, readouts.positions_of(readout))
        return self._encodings[space]

    def _finish(self, key: tuple[int, ...]) -> Iterator[Image]:
        space, number = key[:2]
        current = self._slices[space, number]
        yield from map(_image, current.take(self._frames.pop(key)))
        if len(current.waiting) > MAX_WAITING_FRAMES:
            raise _uncalibrated(number)


def _uncalibrated(slice_number: int) -> ScanError:
    return ScanError(f"Slice {slice_number} is undersampled, but has too few adjacent lines to calibrate GRAPPA")


def _image(made: Reconstructed) -> Image:
    like = ismrmrd.ImageHeader.from_acquisition(made.frame.central_head)
    image = Image.of(made.pixels, like, {}, field_of_view=made.frame.encoding.field_of_view_mm)
    return dataclasses.replace(image, again=made.again)
