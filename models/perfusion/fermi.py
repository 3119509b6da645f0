"""Flow by Fermi deconvolution (Jerosch-Herold et al., 1998), on the real time stamps.

    tissue(t) = F  integral of  input(t - delay - u)  (1 + exp(-k t0)) / (1 + exp(k (u - t0)))  du

For given delay, t0 and k this is linear in F. So every pixel is fitted to a table of curves at once, and F is
averaged over the table by likelihood, which is steadier than taking the best fit.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from stillheart.models.core.arrays import Doubles

STEP_S = 0.1
DELAYS_S = np.arange(-0.5, 5.01, 0.25)
SHOULDERS_S = (0.0, 1.0, 2.0, 3.5, 5.0)  # the shortest transit through the capillaries takes a few seconds
DECAYS_PER_S = (0.02, 0.05, 0.08, 0.11, 0.15, 0.2, 0.26, 0.35, 0.5)
FIRST_PASS_RANGE_S = (18.0, 25.0)  # after the input has risen halfway; with less, a low flow is ill determined
EARLY_S = 10.0  # the part of a response that the flow depends on
SPILL_SD, WALL_SPILL_SD = 0.08, 0.01  # the share of a pixel, and of the mid-wall, that may be blood
MODEL_ERROR = 0.003  # of the peak: the least noise that is assumed
DELAY_SD_S, RESPONSE_SD = 0.5, 0.12  # how far a pixel may differ from the wall as a whole


def first_pass_end_s(input_curve: Doubles, time_s: Doubles, risen_s: float) -> float:
    """When the input, which rose halfway at `risen_s`, has stopped falling, and recirculation takes over."""
    window = (time_s >= risen_s + FIRST_PASS_RANGE_S[0]) & (time_s <= risen_s + FIRST_PASS_RANGE_S[1])
    if not window.any():
        return float(time_s[-1])
    tail = input_curve[window]
    return float(time_s[window][np.argmax(tail <= tail.min() + 0.02 * input_curve.max())])


def flow_per_s(
    tissue: Doubles, time_s: Doubles, input_curve: Doubles, input_time_s: Doubles, spill: Doubles, typical: Doubles
) -> Doubles:
    """F for each pixel of `tissue` (frame, pixel), which is in the units of `input_curve`.

    `spill` (frame, pool) holds what each blood pool would add to a pixel that it filled. `typical` (frame) is the
    curve of the wall as a whole, whose fit is the prior for each pixel's delay and response.
    """
    fine_s = np.arange(min(time_s[0], input_time_s[0]), time_s[-1] + 2 * STEP_S - DELAYS_S[0], STEP_S)
    arriving = CubicSpline(input_time_s, input_curve)(np.clip(fine_s, input_time_s[0], input_time_s[-1]))
    t0, k = (values.reshape(-1, 1) for values in np.meshgrid(SHOULDERS_S, DECAYS_PER_S))
    responses = (1 + np.exp(-k * t0)) / (1 + np.exp(np.minimum(k * (fine_s - fine_s[0] - t0), 50)))
    weights = np.append(STEP_S / 2, np.full(len(fine_s) - 1, STEP_S))
    n_padded = 2 * len(fine_s)
    uptake = np.fft.irfft(np.fft.rfft(arriving, n_padded) * np.fft.rfft(responses * weights, n_padded))
    table = np.array([np.interp(time_s - DELAYS_S[:, None], fine_s, curve[: len(fine_s)]) for curve in uptake])
    table = table.reshape(-1, len(time_s))
    early = np.repeat(responses[:, : round(EARLY_S / STEP_S)], len(DELAYS_S), axis=0)
    delays_s = np.tile(DELAYS_S, len(responses))

    usual = _fit(table, typical[:, None], spill * WALL_SPILL_SD, np.zeros(len(table)))[0][:, 0]
    apart = np.mean((early - usual @ early) ** 2, axis=1) / RESPONSE_SD**2
    log_prior = -0.5 * (apart + ((delays_s - usual @ delays_s) / DELAY_SD_S) ** 2)
    likely = log_prior > log_prior.max() - 6
    posterior, flows = _fit(table[likely], tissue, spill * SPILL_SD, log_prior[likely])
    return np.asarray(np.sum(posterior * flows, axis=0))


def _fit(table: Doubles, tissue: Doubles, spill_sd: Doubles, log_prior: Doubles) -> tuple[Doubles, Doubles]:
    """The probability and the amplitude (curve, pixel) of each curve in the table, under noise and spill."""
    noise = np.median(np.abs(np.diff(tissue, 3, axis=0))) / (0.6745 * np.sqrt(20))
    noise = max(noise, MODEL_ERROR * np.abs(tissue.mean(axis=1)).max(), 1e-30)
    whiten = np.linalg.inv(np.linalg.cholesky(noise**2 * np.eye(len(tissue)) + spill_sd @ spill_sd.T))
    curves = table @ whiten.T
    norm = np.linalg.norm(curves, axis=1, keepdims=True) + 1e-30
    along = curves / norm @ (whiten @ tissue)
    log_posterior = 0.5 * along.clip(0) ** 2 + log_prior[:, None]
    posterior = np.exp(log_posterior - log_posterior.max(axis=0))
    return posterior / posterior.sum(axis=0), along / norm
