"""Which lines calibrate a slice: a reference scan, the centre of its first frame, or the mean of its frames."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.mrd.encoding import Encoding
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.limits import MAX_ACCELERATION, MAX_HELD_BYTES, Budget, check_limit
from stillheart.gadgets.mrd.readouts import KSpaceFrame, held_bytes, longest_run
from stillheart.gadgets.recon.noise import Noise
from stillheart.models.core.arrays import Complexes
from stillheart.models.recon.cartesian import Line, SliceReconstruction
from stillheart.models.recon.grappa import min_calibration_lines
from stillheart.models.recon.interleaved import InterleavedMean

MAX_KEPT_BYTES = 0.75 * MAX_HELD_BYTES  # beyond this, frames are not kept for a better calibration
MEAN_COPIES = 2  # of a whole k-space, which is about what the sums of a mean take


class Reconstructed(NamedTuple):
    """A frame and its pixels. If its calibration is still improving, `again` makes them with the latest one."""

    frame: KSpaceFrame
    pixels: Complexes
    again: Callable[[], Complexes] | None


class CalibratedSlice:
    """One slice's calibration, and the whole frames that wait for it.

    It is fixed once a frame has left, unless the frames are time-interleaved. Then it is the mean of all so far, and
    is renewed whenever their number has doubled.
    """

    def __init__(self, encoding: Encoding, noise: Noise, budget: Budget) -> None:
        self._encoding, self._noise, self._budget = encoding, noise, budget
        self._n_reference_bytes = 0
        self._reference: dict[int, dict[int, Line]] = {}  # by readout length, so that two scans are never mixed
        self._reconstruction: SliceReconstruction | None = None
        self._fixed = self._tried_early = self._interleaved = False
        self._acceleration, self._shift = encoding.acceleration, 0
        self._means: list[InterleavedMean] = []  # of the frames of proton density, if there are any, and of the others
        self._last_averaged: KSpaceFrame | None = None
        self._n_averaged = self._n_calibrated = 0
        self.waiting: list[KSpaceFrame] = []

    def add_reference(self, step: int, line: Line) -> None:
        """Take a line that is for calibration only."""
        if not self._fixed:
            self._budget.claim(held_bytes(line))
            self._n_reference_bytes += held_bytes(line)
            self._reference.setdefault(line.data.shape[1], {})[step] = line

    def expect_more(self) -> None:
        """A further calibration line has come, which outdates an early calibration."""
        if not self._fixed:
            self._reconstruction = None

    def calibrate_early(self, frame: KSpaceFrame) -> None:
        """Use the time that the rest of the first frame takes to acquire."""
        if (self._reference or frame.flagged) and not (self._tried_early or self._fixed) and self._acceleration > 1:
            self._tried_early = True
            self._calibrate_by_flags(frame)

    def take(self, frame: KSpaceFrame) -> Iterator[Reconstructed]:
        """Take a whole frame, and give out those that wait if there is a calibration for them."""
        self.waiting.append(frame)
        if not self._fixed:
            self._calibrate_first(frame)
        elif self._interleaved:
            self._average(frame)
        if self._reconstruction is None:
            return
        self._budget.claim(-self._n_reference_bytes)
        self._fixed, self._reference, self._n_reference_bytes = True, {}, 0
        while self.waiting:
            yield self._reconstructed(self.waiting.pop(0))
        if self._n_averaged >= 2 * self._n_calibrated:  # only now, so that no frame waits for it
            self._renew()

    def _reconstructed(self, frame: KSpaceFrame) -> Reconstructed:
        if self._interleaved and self._budget.held < MAX_KEPT_BYTES:
            return Reconstructed(frame, self._pixels(frame), functools.partial(self._latest_pixels, frame))
        self._budget.claim(-frame.n_bytes)
        return Reconstructed(frame, self._pixels(frame), None)

    def _pixels(self, frame: KSpaceFrame) -> Complexes:
        assert self._reconstruction is not None
        return self._reconstruction(*map(self._recentred, frame.on_and_off_pattern()))

    def _latest_pixels(self, frame: KSpaceFrame) -> Complexes:
        self._renew()
        return self._pixels(frame)

    def _recentred(self, lines: Mapping[int, Line]) -> dict[int, Line]:
        return {step - self._shift: line for step, line in lines.items()}

    def _calibrate_first(self, frame: KSpaceFrame) -> None:
        if frame.acceleration != self._acceleration:
            self._acceleration, self._reconstruction = frame.acceleration, None
        if self._acceleration > frame.encoding.acceleration and (centre := frame.centre_of_block()) is not None:
            self._shift, self._encoding = centre, frame.encoding.centred_on(centre, self._acceleration)
        flagged = self._acceleration > 1 and (self._reconstruction is not None or self._calibrate_by_flags(frame))
        self._interleaved = not (flagged or self._calibrate(frame.lines))
        if self._interleaved:
            self._average(frame)
            self._renew()

    def _calibrate_by_flags(self, frame: KSpaceFrame) -> bool:
        """Lines that are for imaging too count only within one frame, since the next may have another contrast."""
        alike = self._reference.get(frame.n_samples, {})
        separate = alike or max(self._reference.values(), key=len, default={})
        embedded = alike | frame.calibration_only | {step: frame.lines[step] for step in frame.flagged}
        return self._calibrate(separate) or self._calibrate(embedded)

    def _average(self, frame: KSpaceFrame) -> None:
        """Frames of proton density look unlike the others, so they have a mean of their own."""
        if last := self._last_averaged:
            if frame.n_samples != last.n_samples:
                raise ScanError(f"The length of a readout changed from {last.n_samples} to {frame.n_samples} samples")
            other_contrast = frame.central_head.idx.contrast != last.central_head.idx.contrast
            if other_contrast and frame.lines.keys() == last.lines.keys():
                return  # a further echo
        if self._n_averaged in (0, self._encoding.n_proton_density):
            self._budget.claim(MEAN_COPIES * self._acceleration * frame.n_bytes)
            self._means.append(InterleavedMean(self._acceleration))
        self._means[-1].add(frame.lines)
        self._last_averaged = frame
        self._n_averaged += 1

    def _renew(self) -> None:
        if self._n_averaged == self._n_calibrated:
            return
        if any(self._calibrate(mean.lines()) for mean in reversed(self._means)):
            if self._encoding.inversion_recovery:
                raise ScanError("Time-interleaved calibration needs a steady contrast, which inversion recovery lacks")
            self._n_calibrated = self._n_averaged

    def _calibrate(self, lines: Mapping[int, Line]) -> bool:
        """Whether enough of the lines are adjacent. If so, they are now the calibration."""
        check_limit(self._acceleration, MAX_ACCELERATION, "lines from one that was acquired to the next")
        lines, fewest = self._recentred(lines), min_calibration_lines(self._acceleration)
        run = np.array(longest_run(lines))
        if len(run) < fewest:
            return False
        if run[0] < 0 < run[-1]:
            run = run[np.abs(run) <= max(min(-run[0], run[-1]) + 1, fewest)]
        block = [lines[step] for step in run]
        whiten = self._noise.whitening(len(block[0].data))
        self._reconstruction = SliceReconstruction(block, self._encoding.grid, self._acceleration, whiten)
        return True
