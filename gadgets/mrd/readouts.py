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
MIN_SHARE_OF_LIMITS = 0.9
MAX_PATTERNS = 64  # a scan has one for each encoding and interleaf


def flags(*numbers: int) -> int:
    """The mask of some MRD flags, which are numbered from one."""
    return sum(1 << (number - 1) for number in numbers)


NOISE = flags(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
NAVIGATOR = flags(ismrmrd.ACQ_IS_NAVIGATION_DATA)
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
FIRST_OF_FRAME = flags(ismrmrd.ACQ_FIRST_IN_SLICE)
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


class Coverage:
    """Which imaging lines of one frame have come, by their distance from the centre."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.repeats: Counter[int] = Counter()
        self.flagged_first = False

    def count(self, step: int, head: Any) -> None:
        """Note one readout."""
        self.repeats[step] += 1
        self.flagged_first |= bool(head.flags & FIRST_OF_FRAME)

    @property
    def acceleration(self) -> int:
        """The header's, or the spacing of the lines where that is wider."""
        first = next(iter(self.repeats))
        return max(self.encoding.acceleration, math.gcd(*(step - first for step in self.repeats)))

    def regular_steps(self) -> frozenset[int]:
        """Those that lie on the accelerated pattern."""
        spacing = self.acceleration
        ((offset, _),) = Counter(step % spacing for step in self.repeats).most_common(1)
        return frozenset(step for step in self.repeats if step % spacing == offset)

    def n_gaps(self) -> int:
        """How many lines are missing between the first and the last."""
        steps = self.regular_steps()
        return (max(steps) - min(steps)) // self.acceleration + 1 - len(steps)

    def is_covered(self, flagged_last: bool) -> bool:
        """Whether the last line has come: by its flag or, without one, by reaching the header's limits."""
        spacing, (low, high) = self.encoding.acceleration, self.encoding.steps
        if not flagged_last and len(self.repeats) < (high - low + 1) // spacing:
            return False
        first, last = min(self.repeats), max(self.repeats)
        reaches = first < 0 < last if flagged_last else first < low + spacing and last > high - spacing
        return reaches and not self.n_gaps()


class Patterns:
    """The sets of lines that a scan's frames have had. They judge a frame that neither flag nor limit shows whole."""

    def __init__(self) -> None:
        self._whole: dict[tuple[Encoding, frozenset[int]], bool] = {}

    def add(self, frame: Coverage, *, whole: bool) -> None:
        """Note a frame, and whether it is known to be whole."""
        pattern = (frame.encoding, frame.regular_steps())
        if pattern in self._whole or len(self._whole) < MAX_PATTERNS:
            self._whole[pattern] = whole or self._whole.get(pattern, False)

    def pass_for_whole(self, frame: Coverage) -> bool:
        """Whether it has the lines of a whole frame, or else the header may only overstate its limits a little.

        That is not so if another frame has had more lines, or if the sender has flagged the start and not the end.
        """
        steps, (low, high) = frame.regular_steps(), frame.encoding.steps
        if self._whole.get((frame.encoding, steps)):
            return True
        outdone = any(encoding == frame.encoding and steps < other for encoding, other in self._whole)
        nearly_all = min(steps) < 0 < max(steps) and max(steps) - min(steps) > MIN_SHARE_OF_LIMITS * (high - low)
        return nearly_all and not (frame.n_gaps() or outdone or frame.flagged_first)


class KSpaceFrame(Coverage):
    """The imaging lines of one frame, keyed by their distance from the centre. Repeated lines are averaged."""

    def __init__(self, encoding: Encoding) -> None:
        super().__init__(encoding)
        self.lines: dict[int, Line] = {}
        self.central_head: Any = None
        self.n_bytes = 0
        self._closest = math.inf

    def add(self, step: int, line: Line, head: Any) -> None:
        """Take one line."""
        self.count(step, head)
        if (earlier := self.lines.get(step)) is not None:
            line = Line(earlier.data + (line.data - earlier.data) / self.repeats[step], line.centre)
        self.lines[step] = line
        if abs(step) < self._closest:
            self._closest, self.central_head = abs(step), head

    def regular_lines(self) -> dict[int, Line]:
        """The lines that lie on the accelerated pattern. Extra ones would unbalance the unaliasing."""
        steps = self.regular_steps()
        return {step: line for step, line in self.lines.items() if step in steps}

    def is_whole(self, flagged_last: bool) -> bool:
        """Whether it is covered, with all its averages."""
        return self.is_covered(flagged_last) and min(self.repeats.values()) >= self.encoding.n_averages
