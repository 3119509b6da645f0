"""Whether readouts whose header says only `other` lie on a Cartesian grid, by the trajectory that they carry."""

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Readout
from stillheart.models.core.arrays import Doubles

TOLERANCE = 0.1  # of the step from sample to sample
NOT_CARTESIAN = "non-Cartesian raw data cannot be reconstructed here"


def positions(readout: Readout) -> Doubles | None:
    """(sample, axis): where its samples lie in k-space, without those that it says to discard. None if it has none."""
    head = readout.head
    if head.trajectory_dimensions < 2 or head.number_of_samples - head.discard_pre - head.discard_post < 2:
        return None
    every = readout.trajectory.reshape(head.number_of_samples, -1)[:, :3]
    return np.array(every[head.discard_pre : head.number_of_samples - head.discard_post], float)


def sample_step(k: Doubles) -> float:
    """The mean step along the readout, from a readout's `positions`."""
    return float(k[-1, 0] - k[0, 0]) / (len(k) - 1)


class GridCheck:
    """Holds each line of an encoding to the grid that its first lines span. The trajectory may have any unit.

    Attributes
    ----------
    line_step
        The step from line to line, or zero until a second line has come.
    """

    def __init__(self) -> None:
        self._first: tuple[int, Doubles] | None = None
        self.line_step = 0.0

    def check(self, number: int, k: Doubles | None) -> None:
        """Raise `ScanError` unless the line with this `number`, whose samples lie at `k`, is on the grid."""
        if k is None:
            raise ScanError(
                f"The trajectory is 'other', and the readouts carry none that shows a grid; {NOT_CARTESIAN}"
            )
        first_number, first_k = self._first = self._first or (number, k)
        step = sample_step(first_k)
        if number != first_number and not self.line_step:
            self.line_step = float(k[0, 1] - first_k[0, 1]) / (number - first_number)
        expected = np.tile(first_k[0], (len(first_k), 1))
        expected[:, 0] += step * np.arange(len(first_k))
        expected[:, 1] += self.line_step * (number - first_number)
        apart = number == first_number or abs(self.line_step) > TOLERANCE * abs(step)
        if not (apart and k.shape == expected.shape and np.abs(k - expected).max() < TOLERANCE * abs(step)):
            raise ScanError(f"The samples of line {number} do not lie on the grid of the others; {NOT_CARTESIAN}")
        if number != first_number:  # a longer base keeps rounding from adding up
            self.line_step = float(k[0, 1] - first_k[0, 1]) / (number - first_number)
        if step < 0 or self.line_step < 0:
            raise ScanError("The samples or the lines count down through k-space, which would mirror the image")
