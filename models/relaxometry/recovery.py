"""The least-squares fit of an inversion-recovery curve, pixel by pixel.

For a given T1* the model A - B exp(-TI / T1*) is linear, and its error follows from one inner product. So a
search over a grid of T1* and over every place of the zero crossing finds the global minimum with no start value.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.core.compute import kernel

APPARENT_T1_MS = np.geomspace(30, 6000, 80)
SEARCH = -1  # in place of a number of flips
PHASE_ERROR_ALLOWANCE = 10.0  # the polarity from phase stands unless the search fits this many times better
MAD_TO_SD = 1 / 0.6745
N_PARAMETERS = 3
ROUNDING = 1e-6  # of the energy: a smaller error is lost in single precision
BLOCK = 64  # pixels that are searched together, as vectors


class RecoveryFit(NamedTuple):
    """One value a pixel. `inversion` is B / A, `noise` the RMS residual, `flips` the count of negative samples."""

    t1_ms: Floats
    sd_ms: Floats
    apparent_ms: Floats
    inversion: Floats
    noise: Floats
    flips: Floats


@kernel
def fit_recovery(
    magnitudes: Floats,
    ti_ms: Doubles,
    given_flips: NDArray[np.int32],
    look_locker: bool,
    start: int,
    stop: int,
    out: Floats,
) -> None:
    """Fit pixels `start` to `stop` of the `magnitudes` (frame, pixel), whose frames are sorted by TI.

    `out` (6, pixel) receives the fields of `RecoveryFit`.
    """
    n_frames = len(ti_ms)
    curves = _unit_curves(ti_ms)
    block = np.zeros((n_frames, BLOCK), np.float32)
    signal, decay, residuals = np.empty(n_frames), np.empty(n_frames), np.empty(n_frames)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for t in range(n_frames):
            for p in range(count):
                block[t, p] = magnitudes[t, first + p]
        errors, places = _search(block, curves)
        for p in range(count):
            flips, given = 0, given_flips[first + p]
            for candidate in range(1, len(errors)):
                if errors[candidate, p] < errors[flips, p]:
                    flips = candidate
            if 0 <= given < len(errors) and errors[given, p] <= PHASE_ERROR_ALLOWANCE * errors[flips, p]:
                flips = given
            apparent_ms = APPARENT_T1_MS[0] * np.exp(places[flips, p] * np.log(APPARENT_T1_MS[1] / APPARENT_T1_MS[0]))
            for t in range(n_frames):
                signal[t] = -block[t, p] if t < flips else block[t, p]
                decay[t] = np.exp(np.float32(-ti_ms[t] / apparent_ms))
            t1_ms, sd_ms, inversion, noise = _estimate(signal, decay, ti_ms, apparent_ms, look_locker, residuals)
            pixel = first + p
            out[0, pixel], out[1, pixel], out[2, pixel] = t1_ms, sd_ms, apparent_ms
            out[3, pixel], out[4, pixel], out[5, pixel] = inversion, noise, flips


@kernel
def _unit_curves(ti_ms: Doubles) -> Floats:
    """The recovery curve of each T1* on the grid, with zero mean and unit length, as (T1*, frame)."""
    curves = np.empty((len(APPARENT_T1_MS), len(ti_ms)), np.float32)
    for g in range(len(curves)):
        curve = -np.exp((ti_ms[0] - ti_ms) / APPARENT_T1_MS[g])
        curve -= curve.mean()
        norm = np.sqrt((curve * curve).sum())
        for t in range(len(ti_ms)):
            curves[g, t] = curve[t] / norm
    return curves


@kernel
def _search(block: Floats, curves: Floats) -> tuple[Floats, Floats]:
    """For each number of flips and each pixel: the least squared error, and its fractional place on the grid."""
    n_grid, n_frames = curves.shape
    along = np.zeros((n_grid, BLOCK), np.float32)
    total, energy = np.zeros(BLOCK, np.float32), np.zeros(BLOCK, np.float32)
    for t in range(n_frames):
        for p in range(BLOCK):
            total[p] += block[t, p]
            energy[p] += block[t, p] ** 2
        for g in range(n_grid):
            for p in range(BLOCK):
                along[g, p] += curves[g, t] * block[t, p]

    errors, places = np.empty((n_frames - 1, BLOCK), np.float32), np.empty((n_frames - 1, BLOCK), np.float32)
    peak, at = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.int32)
    for flips in range(n_frames - 1):
        for p in range(BLOCK):
            peak[p], at[p] = along[1, p], 1
        for g in range(2, n_grid - 1):
            for p in range(BLOCK):
                higher = along[g, p] > peak[p]
                at[p] = np.int32(g) if higher else at[p]
                peak[p] = along[g, p] if higher else peak[p]
        for p in range(BLOCK):
            before, after = along[at[p] - 1, p], along[at[p] + 1, p]
            shift = min(max(0.5 * (after - before) / max(2.0 * peak[p] - before - after, 1e-30), -1.0), 1.0)
            explained = max(peak[p] + 0.25 * (after - before) * shift, 0.0) ** 2
            errors[flips, p] = max(energy[p] - total[p] ** 2 / n_frames - explained, ROUNDING * energy[p])
            places[flips, p] = at[p] + shift
            total[p] -= 2 * block[flips, p]
        for g in range(n_grid):
            twice = np.float32(2) * curves[g, flips]
            for p in range(BLOCK):
                along[g, p] -= twice * block[flips, p]
    return errors, places


@kernel
def _estimate(
    signal: Doubles, decay: Doubles, ti_ms: Doubles, apparent_ms: float, look_locker: bool, residuals: Doubles
) -> tuple[float, float, float, float]:
    """T1, its SD, B / A and the RMS residual of one signed pixel, given decay = exp(-TI / T1*).

    The variance of T1 is noise^2 g' (J'J)^-1 g, with g its gradient. The columns of J are spanned by 1, the
    decay e and f = TI e / T1*^2; centring e and f leaves a 2 x 2 inverse.
    """
    n = len(signal)
    share, per_ms2 = 1 / n, 1 / apparent_ms**2
    mean_y = mean_e = mean_f = 0.0
    for t in range(n):
        mean_y += share * signal[t]
        mean_e += share * decay[t]
        mean_f += share * decay[t] * ti_ms[t] * per_ms2
    ee = ef = ff = ey = 0.0
    for t in range(n):
        e, f = decay[t] - mean_e, decay[t] * ti_ms[t] * per_ms2 - mean_f
        ee, ef, ff, ey = ee + e * e, ef + e * f, ff + f * f, ey + e * signal[t]
    b = -ey / ee
    a = mean_y + b * mean_e

    squares = 0.0
    for t in range(n):
        residuals[t] = abs(signal[t] - a + b * decay[t])
        squares += residuals[t] ** 2
    # With respect to the mean level, the coefficient -B of e, and the coefficient -B dT1* of f.
    t1_ms, by_level, by_e, by_f = apparent_ms, 0.0, 0.0, -1 / b
    if look_locker:
        t1_ms, by_level = apparent_ms * (b / a - 1), -apparent_ms * b / a**2
        by_e, by_f = -apparent_ms / a - by_level * mean_e, (1 - b / a) / b - by_level * mean_f
    gain = by_level**2 / n + (ff * by_e**2 - 2 * ef * by_e * by_f + ee * by_f**2) / (ee * ff - ef**2)
    inversion = b / a if a > 0 else np.nan
    return t1_ms, _robust_noise(residuals) * np.sqrt(gain), inversion, np.sqrt(squares / (n - N_PARAMETERS))


@kernel
def _robust_noise(residuals: Doubles) -> float:
    """Kellman's estimate: the median absolute residual, without the two that the fit itself makes small."""
    n = len(residuals)
    lower, upper = (n + N_PARAMETERS - 2) // 2, (n + N_PARAMETERS - 1) // 2
    middle = 0.0
    for t in range(n):
        rank = 0
        for other in range(n):
            rank += (residuals[other] < residuals[t]) | ((residuals[other] == residuals[t]) & (other < t))
        middle += residuals[t] * ((rank == lower) + (rank == upper)) / 2
    return MAD_TO_SD * middle
