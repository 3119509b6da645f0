"""The least-squares fit of S = A - B exp(-t / T) to many pixels.

The nearest of a table of curves gives the start and the signs, and Gauss-Newton steps refine it. Only curves whose
B / A lies within given limits are ever tried, so the result is the best fit among physical solutions.
"""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import TINY, Floats, Mask
from stillheart.models.core.compute import in_parallel, kernel
from stillheart.models.core.medians import MAD_TO_SD
from stillheart.models.core.products import four_of, four_rows, plus_dot
from stillheart.models.relaxometry.steps import (
    BLOCK,
    CURVES,
    DEPTHS,
    HALF,
    ONE,
    SMALL,
    ZERO,
    Block,
    Timing,
    decay,
    descend,
    evaluate,
    invert,
)

# Empirical. In real hearts, an exhaustive search then finds a clearly better curve for about 1 pixel in 100 at most.
TABLE_TIMES, TABLE_SHAPES = 128, 4
START_STEPS, OTHER_SIGN_STEPS, FINAL_STEPS = 2, 3, 1
THREAD_PIXELS = 12 * BLOCK  # only for speed: fewer are not worth waking a thread for
PHASE_ERROR_ALLOWANCE = np.float32(10)  # empirical: given signs stand unless the search fits this many times better
NEGLIGIBLE_ODDS = np.float32(1e-6)  # `decay` never falls much below this


class Polarity(enum.IntEnum):
    """What is known of the signs of the samples."""

    KNOWN = 0  # they are fitted as they are
    LIKELY = 1  # they come from the phase, which flow or noise may have spoilt
    LOST = 2  # the samples are magnitudes


class ExponentialFit(NamedTuple):
    """One curve a pixel. Each field is (pixel,) unless it says otherwise.

    Attributes
    ----------
    a, b, time_ms
        A, B and T.
    residual
        The root of the squared error per degree of freedom. It equals the noise SD if the curve is right.
    robust_residual
        Kellman's estimate of the same, from the median absolute residual.
    covariance
        (6, pixel): that of A, B and log(1 / T) under noise of SD 1, as the upper triangle by rows. If the
        polarity was lost, it includes the chance that a sample has been given the wrong sign.
    """

    a: Floats
    b: Floats
    time_ms: Floats
    residual: Floats
    robust_residual: Floats
    covariance: Floats

    def replace_at(self, pixels: NDArray[np.intp], others: "ExponentialFit", taken: Mask) -> None:
        """Give some `pixels`, in place, those of their `others` curves that are marked as `taken`."""
        if len(chosen := np.flatnonzero(taken)):
            for field, replacement in zip(self, others):
                field[..., pixels[chosen]] = replacement.take(chosen, axis=-1)

    def sd(self, by_a: Floats | float, by_b: Floats | float, by_log_time: Floats | float) -> Floats:
        """The standard deviation of a quantity that has these derivatives by A, B and log T."""
        return np.asarray(self.robust_residual * np.sqrt(self.variance(by_a, by_b, by_log_time)))

    def variance(self, by_a: Floats | float, by_b: Floats | float, by_log_time: Floats | float) -> Floats:
        """The variance of such a quantity under noise of SD 1."""
        aa, ab, ar, bb, br, rr = self.covariance
        return np.asarray(
            by_a * (by_a * aa + 2 * (by_b * ab - by_log_time * ar))
            + by_b * (by_b * bb - 2 * by_log_time * br)
            + by_log_time**2 * rr
        )


@dataclass(frozen=True)
class Exponentials:
    """The curves that a fit may choose from.

    Attributes
    ----------
    lowest, highest
        The (A, B) of the curves with the lowest and the highest B / A, at any positive scale. If they are equal,
        the fit has two free parameters and not three.
    time_range_ms
        The shortest and the longest T.
    """

    lowest: tuple[float, float]
    highest: tuple[float, float]
    time_range_ms: tuple[float, float]

    @property
    def n_parameters(self) -> int:
        """How many parameters are free."""
        return 2 if self.lowest == self.highest else 3

    def fit(self, samples: Floats, timing: Timing, polarity: Polarity) -> ExponentialFit:
        """Fit the `samples` (frame, pixel). They must be scaled to about 1, for the sake of single precision."""
        shortest_ms, longest_ms = self.time_range_ms
        limits = np.array([self.lowest, self.highest, (1 / longest_ms, 1 / shortest_ms)], np.float32)
        out = np.empty((5 + 6, samples.shape[1]), np.float32)
        samples = np.ascontiguousarray(samples)

        def fit_run(run: slice) -> None:
            _fit(
                samples,
                timing,
                limits,
                self.n_parameters,
                polarity.value,
                run.start,
                run.stop,
                out,
                *_work_space(timing),
            )

        if samples.size:
            in_parallel(fit_run, samples.shape[1], at_least=THREAD_PIXELS)
        return ExponentialFit(out[0], out[1], out[2], out[3], out[4], out[5:])


def signals(a: Floats, b: Floats, time_ms: Floats, timing: Timing) -> Floats:
    """The signed signal (frame, pixel) of the curves with these parameters (pixel,)."""
    return _signals(a, b, time_ms, timing, *_work_space(timing))


def _work_space(timing: Timing) -> tuple[NDArray[Any], NDArray[Any]]:
    """Two blocks of curves, and the depths. A kernel that made them would free them while their records are in use."""
    return np.zeros(2, CURVES), np.zeros(len(timing.rest_ms), DEPTHS)


@kernel
def _signals(a: Floats, b: Floats, time_ms: Floats, timing: Timing, pair: NDArray[Any], depths: NDArray[Any]) -> Floats:
    curves = pair[0]
    model = np.zeros((len(timing.time_ms), BLOCK), np.float32)
    found, unknown = np.empty((len(model), len(a)), np.float32), np.zeros_like(model)
    for first in range(0, len(a), BLOCK):
        count = min(BLOCK, len(a) - first)
        for p in range(count):
            curves.a[p], curves.b[p], curves.rate[p] = a[first + p], b[first + p], ONE / time_ms[first + p]
        evaluate(curves, unknown, timing, depths, model, False)
        for t in range(len(model)):
            for p in range(count):
                found[t, first + p] = model[t, p]
    return found


@kernel
def _fit(
    samples: Floats,
    timing: Timing,
    limits: Floats,
    n_parameters: int,
    polarity: int,
    start: int,
    stop: int,
    out: Floats,
    pair: NDArray[Any],
    depths: NDArray[Any],
) -> None:
    """Fit pixels `start` to `stop`, a block at a time. `out` (11, pixel) receives the fields of `ExponentialFit`."""
    n_frames = len(samples)
    table, starts = _table(timing, limits, polarity != Polarity.KNOWN, pair, depths)
    curves, other = pair[0], pair[1]
    signal, other_signal = np.zeros((n_frames, BLOCK), np.float32), np.zeros((n_frames, BLOCK), np.float32)
    model, ambiguity = np.zeros((n_frames, BLOCK), np.float32), np.zeros((3, BLOCK), np.float32)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for t in range(n_frames):
            given = samples[t, first : first + count]
            for p in range(count):
                other_signal[t, p] = given[p]
                signal[t, p] = given[p] if polarity == Polarity.KNOWN else abs(given[p])
        _start_from_table(signal, table, starts, curves)
        for _ in range(START_STEPS):
            evaluate(curves, signal, timing, depths, model, polarity != Polarity.KNOWN)
            descend(curves, limits)
        if polarity != Polarity.KNOWN:
            evaluate(curves, signal, timing, depths, model, True)
            # A sample near zero fits about as well with either sign, and no step leads from one minimum to the
            # other. So the other signs get a fit of their own: those of the phase, or else the nearest alternative.
            if polarity == Polarity.LOST:
                _flip_smallest(signal, other_signal)
            pair[1] = curves
            allowance = PHASE_ERROR_ALLOWANCE if polarity == Polarity.LIKELY else ONE
            for _ in range(OTHER_SIGN_STEPS):
                evaluate(other, other_signal, timing, depths, model, False)
                descend(other, limits)
            evaluate(other, other_signal, timing, depths, model, False)
            if polarity == Polarity.LOST:
                _weigh_ambiguity(curves, other, n_frames - n_parameters, ambiguity)
            _keep_better(curves, signal, other, other_signal, allowance)
        for _ in range(FINAL_STEPS):
            evaluate(curves, signal, timing, depths, model, False)
            descend(curves, limits)
        evaluate(curves, signal, timing, depths, model, False)
        _report(curves, signal, model, ambiguity, limits, n_parameters, out[:, first : first + count])


@kernel
def _table(
    timing: Timing, limits: Floats, magnitudes: bool, pair: NDArray[Any], depths: NDArray[Any]
) -> tuple[Floats, Floats]:
    """Curves of unit length (curve, frame) that span the limits, and the A, B and rate of each (3, curve)."""
    n_shapes = 1 if limits[0, 0] == limits[1, 0] and limits[0, 1] == limits[1, 1] else TABLE_SHAPES
    starts = np.empty((3, TABLE_TIMES * n_shapes), np.float32)
    for n in range(starts.shape[1]):
        # Each T takes other shapes than its neighbours, which spreads the curves more evenly than a plain grid.
        share = (n % n_shapes + 0.25 + 0.5 * (n // n_shapes % 2)) / n_shapes
        starts[0, n] = limits[0, 0] + share * (limits[1, 0] - limits[0, 0])
        starts[1, n] = limits[0, 1] + share * (limits[1, 1] - limits[0, 1])
        starts[2, n] = limits[2, 1] * (limits[2, 0] / limits[2, 1]) ** (n // n_shapes / (TABLE_TIMES - 1))
    curves = _signals(starts[0], starts[1], ONE / starts[2], timing, pair, depths)
    table = np.empty((curves.shape[1], len(curves)), np.float32)
    for n in range(len(table)):
        energy = TINY
        for t in range(len(curves)):
            energy += curves[t, n] ** 2
        scale = 1 / np.sqrt(energy)
        starts[0, n] *= scale
        starts[1, n] *= scale
        for t in range(len(curves)):
            table[n, t] = scale * (abs(curves[t, n]) if magnitudes else curves[t, n])
    return table, starts


@kernel
def _start_from_table(signal: Floats, table: Floats, starts: Floats, curves: Block) -> None:
    """Set the `curves` to the nearest of the table, scaled to the `signal` (frame, BLOCK)."""
    along, best, nearest = np.zeros((4, BLOCK), np.float32), np.zeros(BLOCK, np.float32), np.zeros(BLOCK, np.int32)
    for n in range(0, len(table), 4):  # each sample that is loaded serves four curves
        for t in range(0, len(signal), 4):
            first, second = four_of(table[n], t), four_of(table[n + 1], t)
            third, fourth = four_of(table[n + 2], t), four_of(table[n + 3], t)
            a, b, c, d = four_rows(signal, t)
            for p in range(BLOCK):
                samples = a[p], b[p], c[p], d[p]
                along[0, p], along[1, p] = plus_dot(along[0, p], first, samples), plus_dot(along[1, p], second, samples)
                along[2, p], along[3, p] = plus_dot(along[2, p], third, samples), plus_dot(along[3, p], fourth, samples)
        for p in range(BLOCK):
            highest, number = best[p], nearest[p]
            for k in range(4):
                number = np.int32(n + k) if along[k, p] > highest else number
                highest = along[k, p] if along[k, p] > highest else highest
                along[k, p] = ZERO
            best[p], nearest[p] = highest, number
    for p in range(BLOCK):
        n = nearest[p]
        curves.a[p], curves.b[p], curves.rate[p] = best[p] * starts[0, n], best[p] * starts[1, n], starts[2, n]


@kernel
def _flip_smallest(signal: Floats, flipped: Floats) -> None:
    """Copy the `signal` with the other sign on each pixel's smallest sample, which is the one in doubt."""
    smallest = np.full(BLOCK, np.inf, np.float32)
    for t in range(len(signal)):
        for p in range(BLOCK):
            smallest[p] = min(smallest[p], abs(signal[t, p]))
    for t in range(len(signal)):
        for p in range(BLOCK):
            flipped[t, p] = -signal[t, p] if abs(signal[t, p]) == smallest[p] else signal[t, p]


@kernel
def _weigh_ambiguity(curves: Block, other: Block, freedom: int, ambiguity: Floats) -> None:
    """Set `ambiguity` (3, BLOCK) to the vector whose square the uncertain sign adds to the covariance.

    That is the distance between the two solutions in units of the noise, times the root of the probability that the
    one which fits worse is the right one.
    """
    for p in range(BLOCK):
        variance = max(min(curves.error[p], other.error[p]) / np.float32(freedom), SMALL)
        odds = decay(HALF * abs(curves.error[p] - other.error[p]) / variance)
        weight = np.sqrt(odds / (ONE + odds) / variance) if odds > NEGLIGIBLE_ODDS else ZERO
        ambiguity[0, p], ambiguity[1, p] = weight * (other.a[p] - curves.a[p]), weight * (other.b[p] - curves.b[p])
        ambiguity[2, p] = weight * (other.rate[p] - curves.rate[p]) / np.sqrt(other.rate[p] * curves.rate[p])


@kernel
def _keep_better(curves: Block, signal: Floats, other: Block, other_signal: Floats, allowance: np.float32) -> None:
    """Take the `other` curve and signs wherever their error is under `allowance` times the present one."""
    for p in range(BLOCK):
        if other.error[p] < allowance * curves.error[p]:
            curves.a[p], curves.b[p], curves.rate[p] = other.a[p], other.b[p], other.rate[p]
            for t in range(len(signal)):
                signal[t, p] = other_signal[t, p]


@kernel
def _report(
    curves: Block, signal: Floats, model: Floats, ambiguity: Floats, limits: Floats, n_parameters: int, out: Floats
) -> None:
    """Write the fields of `ExponentialFit` for a block that has just been evaluated."""
    invert(curves, limits, n_parameters == 2)
    median = _median_residual(signal, model, n_parameters)
    freedom = np.float32(len(signal) - n_parameters)
    for p in range(out.shape[1]):
        out[0, p], out[1, p], out[2, p] = curves.a[p], curves.b[p], ONE / curves.rate[p]
        out[3, p], out[4, p] = np.sqrt(curves.error[p] / freedom), MAD_TO_SD * median[p]
        a, b, r = ambiguity[0, p], ambiguity[1, p], ambiguity[2, p]
        out[5, p], out[6, p], out[7, p] = curves.aa[p] + a * a, curves.ab[p] + a * b, curves.ar[p] + a * r
        out[8, p], out[9, p], out[10, p] = curves.bb[p] + b * b, curves.br[p] + b * r, curves.rr[p] + r * r


@kernel
def _median_residual(signal: Floats, model: Floats, n_parameters: int) -> Floats:
    """The median absolute residual, without the `n_parameters` - 1 that the fit itself makes small."""
    n_frames = len(signal)
    ranked = np.empty((n_frames, BLOCK), np.float32)
    for t in range(n_frames):
        # An insertion sort without branches, so that the pixels can be sorted side by side.
        new = ranked[t]
        for p in range(BLOCK):
            new[p] = abs(signal[t, p] - model[t, p])
        for earlier in range(t):
            old = ranked[earlier]
            for p in range(BLOCK):
                old[p], new[p] = min(old[p], new[p]), max(old[p], new[p])
    middle = n_frames + n_parameters - 2
    median: Floats = (ranked[middle // 2] + ranked[(middle + 1) // 2]) * np.float32(0.5)
    return median
