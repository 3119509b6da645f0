"""Kinds of readout, and the frames of k-space that they add up to."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd import trajectory
from stillheart.gadgets.mrd.encoding import Encoding, FirstLine
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Readout
from stillheart.models.core.arrays import Doubles
from stillheart.models.recon.cartesian import Line

FRAME_COUNTERS = ("slice", "contrast", "phase", "repetition", "set")
MIN_SHARE_OF_LIMITS = 0.9
MAX_PATTERNS = 64  # a scan has one for each encoding and interleaf
MIN_OUTER_LINES = 3  # fewer do not show a spacing
LINE_OVERHEAD_BYTES = 2048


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
NOT_A_LINE = NOISE | NOT_FOR_IMAGING
CALIBRATION = flags(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
CALIBRATION_AND_IMAGING = flags(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
FIRST_OF_FRAME = flags(ismrmrd.ACQ_FIRST_IN_SLICE)
LAST_OF_FRAME = flags(ismrmrd.ACQ_LAST_IN_SLICE, ismrmrd.ACQ_LAST_IN_REPETITION, ismrmrd.ACQ_LAST_IN_MEASUREMENT)
REVERSED = flags(ismrmrd.ACQ_IS_REVERSE)


def frame_key(counters: Any) -> tuple[int, ...]:
    """What tells frames apart, from an acquisition's `idx` or an image header."""
    return tuple(getattr(counters, name) for name in FRAME_COUNTERS)


def only_calibrates(head: Any) -> bool:
    """Whether a readout is flagged for calibration, and not for imaging too."""
    return bool(head.flags & CALIBRATION and not head.flags & CALIBRATION_AND_IMAGING)


def line_of(readout: Readout) -> Line:
    """A readout's samples in rising order of frequency, without those that it says to discard."""
    head = readout.head
    if head.idx.kspace_encode_step_2:
        raise ScanError("A readout has a second phase encoding; 3D raw data cannot be reconstructed here")
    data = readout.data[:, head.discard_pre : head.number_of_samples - head.discard_post]
    centre = head.center_sample - head.discard_pre if head.center_sample else data.shape[1] // 2
    if (k := positions_of(readout)) is not None and k[0, 0] < 0 < k[-1, 0]:
        # A writer that knows nothing of an asymmetric echo states the middle.
        nearest = int(np.abs(k[:, 0]).argmin())
        centre = nearest if nearest and abs(nearest - centre) > 1 else centre
    if not (len(data) and 0 < centre < data.shape[1]):
        raise ScanError(f"A readout of {len(data)} coils x {data.shape[1]} samples has its centre at sample {centre}")
    return Line(data[:, ::-1] if head.flags & REVERSED else data, centre)


def positions_of(readout: Readout) -> Doubles | None:
    """(sample, axis): where the samples of `line_of` lie in k-space. None if the readout does not say."""
    k = trajectory.positions(readout)
    return k[::-1] if k is not None and readout.head.flags & REVERSED else k


def first_line(readout: Readout) -> FirstLine:
    """What a readout shows of its encoding."""
    line, k = line_of(readout), positions_of(readout)
    n_samples = 2 * max(line.centre, line.data.shape[1] - line.centre)
    return FirstLine(n_samples, 0.0 if k is None else abs(trajectory.sample_step(k)))


def held_bytes(line: Line) -> int:
    """What it costs to hold a line."""
    return line.data.nbytes + LINE_OVERHEAD_BYTES


def longest_run(steps: Iterable[int]) -> list[int]:
    """The most lines that are adjacent, in order."""
    ordered = np.array(sorted(steps), int)
    return list(max(np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1), key=len).tolist())


class Coverage:
    """Which imaging lines of one frame have come, by their distance from the centre."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.repeats: Counter[int] = Counter()
        self.flagged: set[int] = set()  # those that are for calibration too
        self.flagged_first = False

    def count(self, step: int, head: Any) -> None:
        """Note one readout."""
        self.repeats[step] += 1
        if head.flags & CALIBRATION_AND_IMAGING:
            self.flagged.add(step)
        self.flagged_first |= bool(head.flags & FIRST_OF_FRAME)

    @property
    def acceleration(self) -> int:
        """The header's, or the spacing of the lines where that is wider."""
        first = next(iter(self.repeats))
        spacing = max(self.encoding.acceleration, math.gcd(*(step - first for step in self.repeats)))
        return spacing if spacing > 1 else self._outer_spacing()

    def _outer_spacing(self) -> int:
        """The usual spacing of the lines around a fully sampled centre, or 1 if there are too few."""
        block = set(longest_run(self.repeats))
        pairs = itertools.pairwise(sorted(self.repeats))
        spacings = [after - before for before, after in pairs if not {before, after} <= block]
        return statistics.mode(spacings) if len(spacings) >= MIN_OUTER_LINES else 1

    def centre_of_block(self) -> int | None:
        """The line of the pattern in the middle of its adjacent calibration lines, or None if it has none."""
        block = longest_run(self.flagged)
        if len(block) < self.acceleration:
            return None
        return min(self.regular_steps(), key=lambda step: abs(step - block[0] - len(block) / 2))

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
        if spacing == 1 and 0 in self.flagged and 1 in self.flagged:
            # Without such a block, the lines that seem skipped may be those of a later segment.
            spacing = self.acceleration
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


class MeanLines:
    """The mean of each line so far, keyed by its distance from the centre."""

    def __init__(self) -> None:
        self.lines: dict[int, Line] = {}
        self._counts: Counter[int] = Counter()

    def add(self, step: int, line: Line) -> None:
        """Take one line."""
        self._counts[step] += 1
        if (earlier := self.lines.get(step)) is not None:
            if earlier.data.shape != line.data.shape:
                raise ScanError(f"A line came with {earlier.data.shape[1]} samples, and then {line.data.shape[1]}")
            line = Line(earlier.data + (line.data - earlier.data) / self._counts[step], line.centre)
        self.lines[step] = line


class KSpaceFrame(Coverage):
    """The lines of one frame, keyed by their distance from the centre. Repeated lines are averaged.

    `lines` are for imaging, and `n_samples` is their length.
    """

    def __init__(self, encoding: Encoding) -> None:
        super().__init__(encoding)
        self._imaging = MeanLines()
        self._calibration: dict[int, MeanLines] = defaultdict(MeanLines)  # by their length
        self.lines = self._imaging.lines
        self.central_head: Any = None
        self.n_bytes = self.n_samples = 0
        self._closest = math.inf

    def add(self, step: int, line: Line, head: Any) -> None:
        """Take one line."""
        self.n_bytes += held_bytes(line)
        if only_calibrates(head):
            self._calibration[line.data.shape[1]].add(step, line)
            return
        self.count(step, head)
        self._imaging.add(step, line)
        if abs(step) < self._closest:
            self._closest, self.central_head, self.n_samples = abs(step), head, line.data.shape[1]

    @property
    def calibration_only(self) -> dict[int, Line]:
        """Its own lines that are flagged so. Those of a reference scan are known by repeating some imaging lines."""
        lines = self._calibration[self.n_samples].lines
        return lines if lines.keys().isdisjoint(self.lines) else {}

    def on_and_off_pattern(self) -> tuple[dict[int, Line], dict[int, Line]]:
        """The lines that lie on the accelerated pattern, and the others."""
        steps, lines = self.regular_steps(), self.calibration_only | self.lines
        return {step: lines[step] for step in steps}, {step: lines[step] for step in lines.keys() - steps}

    def is_whole(self, flagged_last: bool) -> bool:
        """Whether it is covered, with all its averages."""
        covered = bool(self.lines) and self.is_covered(flagged_last)
        return covered and min(self.repeats.values()) >= self.encoding.n_averages
