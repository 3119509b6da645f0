"""Kinds of readout, and the frames of k-space that they add up to."""

import math
from collections import Counter
from typing import Any

import ismrmrd

from stillheart.gadgets.mrd.encoding import Encoding
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Readout
from stillheart.models.recon.cartesian import Line

FRAME_COUNTERS = ("slice", "contrast", "phase", "repetition", "set")


def flags(*numbers: int) -> int:
    """The mask of some MRD flags, which are numbered from one."""
    return sum(1 << (number - 1) for number in numbers)


NOISE = flags(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
NOT_FOR_IMAGING = flags(
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    30,  # phase stabilisation reference
    31,  # phase stabilisation
)
CALIBRATION = flags(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
CALIBRATION_AND_IMAGING = flags(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
LAST_OF_FRAME = flags(ismrmrd.ACQ_LAST_IN_SLICE, ismrmrd.ACQ_LAST_IN_REPETITION, ismrmrd.ACQ_LAST_IN_MEASUREMENT)
REVERSED = flags(ismrmrd.ACQ_IS_REVERSE)


def frame_key(counters: Any) -> tuple[int, ...]:
    """What tells frames apart, from an acquisition's `idx` or an image header."""
    return tuple(getattr(counters, name) for name in FRAME_COUNTERS)


def line_of(readout: Readout) -> Line:
    """A readout's samples in rising order of frequency, without those that it says to discard."""
    head = readout.head
    if head.idx.kspace_encode_step_2:
        raise ScanError("A readout has a second phase encoding; 3D raw data cannot be reconstructed here")
    data = readout.data[:, head.discard_pre : head.number_of_samples - head.discard_post]
    centre = head.center_sample - head.discard_pre if head.center_sample else data.shape[1] // 2
    if not (len(data) and 0 < centre < data.shape[1]):
        raise ScanError(f"A readout of {len(data)} coils x {data.shape[1]} samples has its centre at sample {centre}")
    return Line(data[:, ::-1] if head.flags & REVERSED else data, centre)


class KSpaceFrame:
    """The imaging lines of one frame, keyed by their distance from the centre. Repeated lines are averaged."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.lines: dict[int, Line] = {}
        self.central_head: Any = None
        self.n_bytes = 0
        self._repeats: Counter[int] = Counter()
        self._closest = math.inf

    def add(self, step: int, line: Line, head: Any) -> None:
        """Take one line."""
        self._repeats[step] += 1
        if (earlier := self.lines.get(step)) is not None:
            line = Line(earlier.data + (line.data - earlier.data) / self._repeats[step], line.centre)
        self.lines[step] = line
        if abs(step) < self._closest:
            self._closest, self.central_head = abs(step), head

    @property
    def acceleration(self) -> int:
        """The header's, or the spacing of the lines where that is wider."""
        first = next(iter(self.lines))
        return max(self.encoding.acceleration, math.gcd(*(step - first for step in self.lines)))

    def regular_lines(self) -> dict[int, Line]:
        """The lines that lie on the accelerated pattern. Extra ones would unbalance the unaliasing."""
        spacing = self.acceleration
        ((offset, _),) = Counter(step % spacing for step in self.lines).most_common(1)
        return {step: line for step, line in self.lines.items() if step % spacing == offset}

    def n_gaps(self) -> int:
        """How many lines are missing between the first and the last."""
        steps = self.regular_lines()
        return (max(steps) - min(steps)) // self.acceleration + 1 - len(steps)

    def is_whole(self, flagged_last: bool) -> bool:
        """Whether the last line has come: by its flag or, without one, by reaching the header's limits."""
        spacing, (low, high) = self.encoding.acceleration, self.encoding.steps
        if not flagged_last and len(self.lines) < (high - low + 1) // spacing:
            return False
        first, last = min(self.lines), max(self.lines)
        reaches = first < 0 < last if flagged_last else first < low + spacing and last > high - spacing
        return reaches and not self.n_gaps() and min(self._repeats.values()) >= self.encoding.n_averages
