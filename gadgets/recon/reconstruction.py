"""The reconstruction stage, for hosts that have no Gadgetron in front of them."""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.encoding import Encoding
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_ACCELERATION, MAX_COILS, MAX_SLICES, Budget, check_limit
from stillheart.gadgets.mrd.readouts import KSpaceFrame
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.models.core.arrays import Complexes
from stillheart.models.recon.cartesian import Line, SliceReconstruction
from stillheart.models.recon.coils import whitening
from stillheart.models.recon.grappa import min_calibration_lines

MAX_WAITING_FRAMES = 64
LINE_OVERHEAD_BYTES = 2048
WEIGHT_BYTES = 16  # for each coil and pixel: the weights, and a frame on its way through them


class _Noise:
    """The coil covariance of the noise readouts so far."""

    def __init__(self) -> None:
        self._covariances: dict[int, Complexes] = {}
        self._n_samples: Counter[int] = Counter()

    def add(self, data: Complexes) -> None:
        self._covariances[len(data)] = self._covariances.get(len(data), 0) + data @ data.conj().T
        self._n_samples[len(data)] += data.shape[1]

    def whitening(self, n_coils: int) -> Complexes | None:
        """None without enough noise samples from these coils."""
        return whitening(self._covariances[n_coils]) if self._n_samples[n_coils] >= 4 * n_coils else None


class _Slice:
    """One slice's calibration, and the whole frames that wait for it. It is fixed once a frame has left."""

    def __init__(self, encoding: Encoding, noise: _Noise, budget: Budget) -> None:
        self._encoding, self._noise, self._budget = encoding, noise, budget
        self._n_reference_bytes = 0
        self._reference: dict[int, dict[int, Line]] = {}  # by readout length, so that two scans are never mixed
        self._reconstruction: SliceReconstruction | None = None
        self._fixed = self._tried_early = False
        self.waiting: list[KSpaceFrame] = []

    def add_reference(self, step: int, line: Line) -> None:
        if not self._fixed:
            self._budget.claim(n_bytes := line.data.nbytes + LINE_OVERHEAD_BYTES)
            self._n_reference_bytes += n_bytes
            self._reference.setdefault(line.data.shape[1], {})[step] = line
            self._reconstruction = None

    def calibrate_early(self, line: Line) -> None:
        """Use the time that the rest of the first frame takes to acquire."""
        if self._reference and not self._tried_early and self._encoding.acceleration > 1:
            self._tried_early = True
            self._calibrate(self._flagged_lines(line), self._encoding.acceleration)

    def release(self) -> Iterator[Image]:
        """The waiting frames, if there is a calibration for them."""
        acceleration = self.waiting[0].acceleration
        if self._reconstruction is None:
            flagged = self._flagged_lines(next(iter(self.waiting[0].lines.values()))) if acceleration > 1 else {}
            if not self._calibrate(flagged, acceleration):
                self._calibrate(self._merged_lines(acceleration), acceleration)
        if self._reconstruction is not None:
            self._budget.claim(-self._n_reference_bytes)
            self._fixed, self._reference, self._n_reference_bytes = True, {}, 0
            while self.waiting:
                frame = self.waiting.pop(0)
                self._budget.claim(-frame.n_bytes)
                yield _image(self._reconstruction(frame.regular_lines()), frame.central_head, self._encoding)

    def _merged_lines(self, acceleration: int) -> dict[int, Line]:
        """Fully sampled frames calibrate themselves. Time-interleaved ones do so together, if they look alike."""
        frames = self.waiting[-acceleration:]
        if len(self.waiting) - acceleration < self._encoding.n_proton_density < len(self.waiting):
            return {}
        merged = {step: line for frame in frames for step, line in frame.lines.items()}
        if len(merged) > len(frames[-1].lines) * 1.5 and self._encoding.inversion_recovery:
            raise ScanError("Time-interleaved calibration needs a steady contrast, which inversion recovery lacks")
        return merged

    def _flagged_lines(self, like: Line) -> dict[int, Line]:
        return self._reference.get(like.data.shape[1]) or max(self._reference.values(), key=len, default={})

    def _calibrate(self, lines: dict[int, Line], acceleration: int) -> bool:
        check_limit(acceleration, MAX_ACCELERATION, "lines from one that was acquired to the next")
        steps = np.array(sorted(lines))
        run = max(np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1), key=len)
        if len(run) < min_calibration_lines(acceleration):
            return False
        if run[0] < 0 < run[-1]:
            run = run[np.abs(run) <= max(min(-run[0], run[-1]) + 1, min_calibration_lines(acceleration))]
        block = [lines[step] for step in run]
        whiten = self._noise.whitening(len(block[0].data))
        self._reconstruction = SliceReconstruction(block, self._encoding.grid, acceleration, whiten)
        return True


class ReconStage:
    """Readouts in and out, with a complex image as soon as the last line of its frame has come.

    With `averages_apart`, each value of the counter `average` is a frame. Otherwise their k-space is averaged.
    """

    def __init__(self, header: Header, *, averages_apart: bool = False) -> None:
        self._averages_apart = averages_apart
        self._encoding = functools.cache(functools.partial(Encoding.read, header, averages_apart=averages_apart))
        self._noise, self._budget = _Noise(), Budget("k-space")
        self._n_coils = 0
        self._slices: dict[tuple[int, int], _Slice] = {}
        self._frames: dict[tuple[int, ...], KSpaceFrame] = {}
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
                yield from current.release()
            if current.waiting:
                raise _uncalibrated(number)

    def _take(self, readout: Readout) -> Iterator[Image]:
        head, space = readout.head, readout.head.encoding_space_ref
        encoding, line = self._encoding(space), readouts.line_of(readout)
        self._n_coils = self._n_coils or len(line.data)
        if len(line.data) != self._n_coils:
            raise ScanError(f"The number of coils changed from {self._n_coils} to {len(line.data)}")
        key = (space, *readouts.frame_key(head.idx), head.idx.average * self._averages_apart)
        if key[:2] not in self._slices:
            check_limit(len(self._slices) + 1, MAX_SLICES, "slices")
            self._budget.claim(WEIGHT_BYTES * self._n_coils * math.prod(encoding.grid.unaliased))
            self._slices[space, key[1]] = _Slice(encoding, self._noise, self._budget)
        current, step = self._slices[space, key[1]], head.idx.kspace_encode_step_1 - encoding.centre_line

        if head.flags & (readouts.CALIBRATION | readouts.CALIBRATION_AND_IMAGING):
            current.add_reference(step, line)
        else:
            current.calibrate_early(line)
        if head.flags & readouts.CALIBRATION_AND_IMAGING or not head.flags & readouts.CALIBRATION:
            if key not in self._frames:
                self._frames[key] = KSpaceFrame(encoding)
            self._budget.claim(n_bytes := line.data.nbytes + LINE_OVERHEAD_BYTES)
            self._frames[key].n_bytes += n_bytes
            self._frames[key].add(step, line, head)
        if key in self._frames and self._frames[key].is_whole(bool(head.flags & readouts.LAST_OF_FRAME)):
            self._patterns.add(self._frames[key], whole=True)
            yield from self._finish(key)

    def _finish(self, key: tuple[int, ...]) -> Iterator[Image]:
        current = self._slices[key[0], key[1]]
        current.waiting.append(self._frames.pop(key))
        yield from current.release()
        if len(current.waiting) > MAX_WAITING_FRAMES:
            raise _uncalibrated(key[1])


def _uncalibrated(slice_number: int) -> ScanError:
    return ScanError(f"Slice {slice_number} is undersampled, but has too few adjacent lines to calibrate GRAPPA")


def _image(pixels: Complexes, line_head: Any, encoding: Encoding) -> Image:
    like = ismrmrd.ImageHeader.from_acquisition(line_head)
    return Image.of(pixels, like, {}, field_of_view=encoding.field_of_view_mm)
