"""The curve S = A - B exp(-t / T), its derivatives, and one Gauss-Newton step, for a block of pixels at once.

Every inner loop runs over the pixels of a block, so that the processor handles them as vectors. The values of a
block are the fields of one record, because the compiler then knows that they do not overlap.

The parameters are A, B and the logarithm of the rate 1 / T, for which a suffix or a field says `a`, `b` and `r`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import kernel

Block = Any  # one record of `CURVES`
BLOCK = 128
# The parameters; the squared error; J'r; and J'J, or after `invert` its inverse.
CURVES = np.dtype(
    [
        (name, np.float32, BLOCK)
        for name in ["a", "b", "rate", "error", "slope_a", "slope_b", "slope_r", "aa", "ab", "ar", "bb", "br", "rr"]
    ]
)
# The B of the frames after one preparation, and its derivatives.
DEPTHS = np.dtype([(name, np.float32, BLOCK) for name in ("b", "by_a", "by_b", "by_r")])

# Numba would carry out in double precision any sum or product that holds a plain number.
ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
SMALL = np.float32(1e-12)  # keeps a divisor above zero, for samples of about 1
DAMPING = np.float32(1 + 1e-6)  # of the diagonal of J'J: above the rounding, so that the matrix stays definite
LONGEST_STEP = np.float32(0.5)  # in the logarithm of the rate
FULL_DECAY = np.float32(16)  # exp(-16) is the rounding of single precision


class Timing(NamedTuple):
    """When each frame samples the curve, and how much of the magnetisation each preparation finds.

    Preparation 0 finds it at equilibrium. Each later one is an inversion that finds what the one before it left.

    Attributes
    ----------
    time_ms
        (frame,): the time since its preparation.
    preparation
        (frame,): the number of that preparation.
    driven_ms, rest_ms
        (preparation,): for how long the preparation before it was read out, and the rest since. Entry 0 is not read.
    """

    time_ms: Floats
    preparation: NDArray[np.intp]
    driven_ms: Floats
    rest_ms: Floats

    @staticmethod
    def at_equilibrium(time_ms: NDArray[Any]) -> "Timing":
        """The timing of frames whose preparations all find the same magnetisation."""
        unread = np.zeros(1, np.float32)
        return Timing(time_ms.astype(np.float32), np.zeros(len(time_ms), np.intp), unread, unread)

    def of(self, frames: NDArray[Any]) -> "Timing":
        """The timing of some of the frames. The others were still read out, so the rests stay as they are."""
        return self._replace(time_ms=self.time_ms[frames], preparation=self.preparation[frames])


@kernel
def decay(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0, to 2e-6, as the 16th power of a Taylor series. The library's exp is not vectorised."""
    y = min(x, FULL_DECAY) * np.float32(-1 / 16)
    power = np.float32(1 / 6) + y * (np.float32(1 / 24) + y * np.float32(1 / 120))
    power = ONE + y * (ONE + y * (HALF + y * power))
    for _ in range(4):
        power *= power
    return power


@kernel
def _carry(curves: Block, timing: Timing, depths: NDArray[Any]) -> None:
    """The B of each preparation, with its derivatives.

    Equilibrium is M0 = B - A, and T1 = T M0 / A. The readouts leave the magnetisation at M = A - B' exp(-driven / T),
    where B' is the B before. The rest closes the gap to M0 with T1, so that the next inversion has the depth
    B - (M0 - M) exp(-rest / T1).
    """
    first = depths[0]
    for p in range(BLOCK):
        first.b[p], first.by_a[p], first.by_b[p], first.by_r[p] = curves.b[p], ZERO, ONE, ZERO
    for k in range(1, len(depths)):
        last, this, driven_ms, rest_ms = depths[k - 1], depths[k], timing.driven_ms[k], timing.rest_ms[k]
        for p in range(BLOCK):
            a, b, rate = curves.a[p], curves.b[p], curves.rate[p]
            per_excess = ONE / max(b - a, SMALL)
            driven, rested = driven_ms * rate, rest_ms * rate * per_excess  # the latter is rest / (T1 A)
            left, open_share = decay(driven), decay(rested * max(a, ZERO))
            gap = b - TWO * a + left * last.b[p]
            this.b[p] = b - open_share * gap
            this.by_a[p] = open_share * (gap * rested * b * per_excess + TWO - left * last.by_a[p])
            this.by_b[p] = ONE - open_share * (gap * rested * a * per_excess + ONE + left * last.by_b[p])
            this.by_r[p] = open_share * (gap * rested * a - left * (last.by_r[p] - driven * last.b[p]))


@kernel
def evaluate(curves: Block, signal: Floats, timing: Timing, depths: NDArray[Any], model: Floats, sign: bool) -> None:
    """Put the curves into `model` (frame, BLOCK), and their error against the `signal` and its slopes into `curves`.

    With `sign`, each sample of the signal first takes the sign of its curve. `depths` (preparation,) is work space.
    """
    _carry(curves, timing, depths)
    for p in range(BLOCK):
        curves.error[p] = curves.slope_a[p] = curves.slope_b[p] = curves.slope_r[p] = ZERO
        curves.aa[p] = curves.ab[p] = curves.ar[p] = curves.bb[p] = curves.br[p] = curves.rr[p] = ZERO
    for t in range(len(signal)):
        depth, time_ms, samples, values = depths[timing.preparation[t]], timing.time_ms[t], signal[t], model[t]
        for p in range(BLOCK):
            x = time_ms * curves.rate[p]
            remaining = decay(x)
            value = curves.a[p] - depth.b[p] * remaining
            sample = np.copysign(samples[p], value) if sign else samples[p]
            samples[p], values[p], residual = sample, value, sample - value
            by_a, by_b = ONE - depth.by_a[p] * remaining, -depth.by_b[p] * remaining
            by_r = (depth.b[p] * x - depth.by_r[p]) * remaining
            curves.error[p] += residual * residual
            curves.slope_a[p] += by_a * residual
            curves.slope_b[p] += by_b * residual
            curves.slope_r[p] += by_r * residual
            curves.aa[p] += by_a * by_a
            curves.ab[p] += by_a * by_b
            curves.ar[p] += by_a * by_r
            curves.bb[p] += by_b * by_b
            curves.br[p] += by_b * by_r
            curves.rr[p] += by_r * by_r


@kernel
def invert(curves: Block, limits: Floats, hold_shape: bool) -> None:
    """Replace J'J by its inverse, the covariance. With `hold_shape`, it is that of a fit whose B / A is fixed."""
    for p in range(BLOCK):
        aa, bb, rr = DAMPING * curves.aa[p] + SMALL, DAMPING * curves.bb[p] + SMALL, DAMPING * curves.rr[p] + SMALL
        ab, ar, br = curves.ab[p], curves.ar[p], curves.br[p]
        # By the factors L D L', which lose fewer digits than cofactors do.
        per_a = ONE / aa
        ba, ra = ab * per_a, ar * per_a
        per_b = ONE / max(bb - ba * ab, SMALL)
        rb = (br - ba * ar) * per_b
        per_r = ONE / max(rr - ra * ar - rb * (br - ba * ar), SMALL)
        cross = ba * rb - ra
        curves.aa[p] = per_a + ba * ba * per_b + cross * cross * per_r
        curves.ab[p], curves.ar[p] = -ba * per_b - cross * rb * per_r, cross * per_r
        curves.bb[p], curves.br[p], curves.rr[p] = per_b + rb * rb * per_r, -rb * per_r, per_r
    if hold_shape:
        for p in range(BLOCK):
            to_a, to_b, to_r, length = _towards_limit(curves, p, limits[0, 0], limits[0, 1])
            curves.aa[p] -= to_a * to_a / length
            curves.ab[p] -= to_a * to_b / length
            curves.ar[p] -= to_a * to_r / length
            curves.bb[p] -= to_b * to_b / length
            curves.br[p] -= to_b * to_r / length
            curves.rr[p] -= to_r * to_r / length


@kernel
def _towards_limit(
    curves: Block, p: int, limit_a: np.float32, limit_b: np.float32
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """C n and n' C n, with C the covariance and n = (-limit_b, limit_a, 0) the normal of a limit on B / A.

    C n is the direction in which the parameters reach the limit at the least cost in error.
    """
    to_a = limit_a * curves.ab[p] - limit_b * curves.aa[p]
    to_b = limit_a * curves.bb[p] - limit_b * curves.ab[p]
    to_r = limit_a * curves.br[p] - limit_b * curves.ar[p]
    return to_a, to_b, to_r, limit_a * to_b - limit_b * to_a


@kernel
def descend(curves: Block, limits: Floats) -> None:
    """Take a Gauss-Newton step from curves that have just been evaluated.

    The rows of `limits` are the (A, B) of the lowest and of the highest B / A, and the lowest and highest rate.
    """
    invert(curves, limits, False)
    low_a, low_b, high_a, high_b = limits[0, 0], limits[0, 1], limits[1, 0], limits[1, 1]
    slowest, fastest = limits[2, 0], limits[2, 1]
    for p in range(BLOCK):
        a, b, slope_a, slope_b, slope_r = (
            curves.a[p],
            curves.b[p],
            curves.slope_a[p],
            curves.slope_b[p],
            curves.slope_r[p],
        )
        step_a = curves.aa[p] * slope_a + curves.ab[p] * slope_b + curves.ar[p] * slope_r
        step_b = curves.ab[p] * slope_a + curves.bb[p] * slope_b + curves.br[p] * slope_r
        step_r = curves.ar[p] * slope_a + curves.br[p] * slope_b + curves.rr[p] * slope_r

        below = min(low_a * (b + step_b) - low_b * (a + step_a), ZERO)
        above = max(high_a * (b + step_b) - high_b * (a + step_a), ZERO)
        limit_a, limit_b, beyond = (low_a, low_b, below) if below < ZERO else (high_a, high_b, above)
        to_a, to_b, to_r, length = _towards_limit(curves, p, limit_a, limit_b)
        back = beyond / max(length, SMALL)
        step_a, step_b, step_r = step_a - back * to_a, step_b - back * to_b, step_r - back * to_r

        share = LONGEST_STEP / max(abs(step_r), LONGEST_STEP)
        step_r *= share
        rate = curves.rate[p] * (ONE + step_r * (ONE + HALF * step_r))
        curves.a[p], curves.b[p], curves.rate[p] = (
            a + share * step_a,
            b + share * step_b,
            min(max(rate, slowest), fastest),
        )
