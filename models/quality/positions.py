"""The frames of a first pass that were taken at another slice position than the rest."""

import numpy as np

from stillheart.models.core.arrays import Doubles, Mask

OTHER_POSITION_MM = 2.0  # a quarter of a usual thickness
SAME_POSITION_MM = 0.01  # a header's position is rounded


def off_plane(heights_mm: Doubles) -> Mask:
    """(frame,): the smaller side of each change of position, from the frames' `heights_mm` along the slice's normal.

    The frames are in time order. A slice that follows the breath moves all the time and stays on its muscle, so only
    two things count as a change. One is a clear gap between the planned position, which is the first frame's, and
    all the steered ones. The other is a step that is greater than all the movement on either side of it.
    """
    offsets_mm = np.abs(heights_mm - heights_mm[0])
    planned, marked = offsets_mm < SAME_POSITION_MM, np.zeros(len(heights_mm), bool)
    if not planned.all() and offsets_mm[~planned].min() > OTHER_POSITION_MM:
        marked = _smaller_side(planned)
    rest = np.flatnonzero(~marked)
    if len(rest) > 1:
        steps_mm = np.abs(np.diff(heights_mm[rest]))
        before = np.arange(len(rest)) <= steps_mm.argmax()
        spreads_mm = [np.ptp(heights_mm[rest[side]]) for side in (before, ~before)]
        if steps_mm.max() > max(OTHER_POSITION_MM, 2 * max(spreads_mm)):
            marked[rest[_smaller_side(before)]] = True
    return marked


def _smaller_side(side: Mask) -> Mask:
    return side.copy() if side.mean() < 1 / 2 else ~side
