"""The signs of a magnitude pixel, decided with its neighbours.

One poor sample can make a curve that never crosses zero fit a little better than the true one, or the other way round.
T1 is then several times off, although its SD is small.
"""

import numpy as np

from stillheart.models.core.arrays import Floats, Mask
from stillheart.models.core.filters import box_mean
from stillheart.models.relaxometry.exponential import ExponentialFit, Polarity, signals
from stillheart.models.relaxometry.recovery import INVERSIONS
from stillheart.models.relaxometry.steps import Timing

# All are empirical.
SIDE_PX, MAJORITY = 5, 0.7
ALLOWANCE = 1.7  # the neighbours' signs stand unless they leave a residual this many times the pixel's own


def overrule_lone_signs(curves: ExponentialFit, magnitudes: Floats, timing: Timing, tissue: Mask) -> None:
    """Refit, in place, the `curves` whose first sample has another sign than in most of the pixels around them.

    `magnitudes` (frame, pixel) are in the order of their times, and the pixels are those of the `tissue` (row, column).
    """
    negative = np.zeros(tissue.shape, np.float32)
    negative[tissue] = np.sign(curves.b * np.exp(-timing.time_ms[0] / curves.time_ms) - curves.a)
    lone = negative * box_mean(negative, SIDE_PX) < 1 - 2 * MAJORITY
    chosen = np.flatnonzero(lone[tissue])
    if not len(chosen):
        return
    numbers = np.full(tissue.shape, -1)
    numbers[tissue] = np.arange(len(curves.a))
    rows, columns = np.argwhere(lone).T[:, :, None] + np.indices((SIDE_PX, SIDE_PX)).reshape(2, 1, -1)
    around = np.pad(numbers, SIDE_PX // 2, constant_values=-1)[rows, columns]
    theirs = signals(curves.a[around.ravel()], curves.b[around.ravel()], curves.time_ms[around.ravel()], timing)
    votes = np.sum(np.sign(theirs).reshape(-1, *around.shape) * (around >= 0), axis=2)
    refitted = INVERSIONS.fit(np.copysign(magnitudes[:, chosen], votes), timing, Polarity.KNOWN)
    curves.replace_at(chosen, refitted, refitted.residual < ALLOWANCE * curves.residual[chosen])
