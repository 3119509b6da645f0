"""Calibration from time-interleaved frames (TGRAPPA; Breuer et al., 2005), while their contrast changes.

A plain mean would take each interleaf at other times, and the step between adjacent lines would spoil the kernel.
So each line is first interpolated to the time of one frame, from the frames on both sides. Those snapshots are
averaged, each weighted by how little changed meanwhile, which passes over a bolus, a breath or another contrast.
"""

from collections import defaultdict, deque
from collections.abc import Mapping

import numpy as np

from stillheart.models.core.arrays import Complexes
from stillheart.models.recon.cartesian import CALIBRATION_LINES, Line

MIN_CHANGE = 1e-8  # as a share of the energy; it keeps the weight of noise-free, still frames finite


class InterleavedMean:
    """The centre of k-space, from frames that each have every `acceleration`th line, in turn."""

    def __init__(self, acceleration: int) -> None:
        self._recent: deque[dict[int, Line]] = deque(maxlen=2 * acceleration - 1)
        self._triangle = np.convolve(np.ones(acceleration), np.ones(acceleration)).tolist()
        self._sums: dict[int, Complexes] = {}
        self._weights: dict[int, float] = defaultdict(float)
        self._latest: dict[int, Line] = {}

    def add(self, frame: Mapping[int, Line]) -> None:
        """Take the next frame's lines, which are keyed by their distance from the centre and all of one length."""
        self._recent.append({step: line for step, line in frame.items() if abs(step) <= CALIBRATION_LINES // 2})
        self._latest |= self._recent[-1]
        if len(self._recent) < len(self._triangle) or not (steadiness := self._steadiness()) > 0:
            return
        for share, lines in zip(self._triangle, self._recent):
            for step, line in lines.items():
                self._sums[step] = self._sums.get(step, 0) + share * steadiness * line.data.astype(complex)
                self._weights[step] += share * steadiness

    def lines(self) -> dict[int, Line]:
        """The mean so far. Until there are frames for a snapshot, each line is its latest."""
        return self._latest | {
            step: Line((total / self._weights[step]).astype(np.complex64), self._latest[step].centre)
            for step, total in self._sums.items()
        }

    def _steadiness(self) -> float:
        """The energy of the recent frames, over that of the change in the lines that came twice."""
        earlier: dict[int, Complexes] = {}
        energy = change = 0.0
        for lines in self._recent:
            for step, line in lines.items():
                energy += _energy(line.data)
                change += _energy(line.data - earlier.setdefault(step, line.data))
        return energy / max(change, MIN_CHANGE * energy) if energy > 0 else 0.0


def _energy(samples: Complexes) -> float:
    return float(np.sum(np.abs(samples) ** 2, dtype=float))
