"""How tissue holds the agent, fitted to the curve of a region.

    tissue = F  input * D * R                                   (* is convolution)

    R(t) = V(t) + E  integral from 0 to t of  -V'(u) exp(-w (t - u))  du

D delays and disperses the bolus in the arteries. R is the share of an instant input that is still in the tissue. V is
the share that has not yet passed its vessels: a Fermi function, 1 / (1 + exp(k t - shoulder)) scaled to start at 1
(Jerosch-Herold et al., 1998), which ranges from an exponential to plug flow. Of what passes, the share E stays behind
and washes out at the rate w. With E = 0 this is the plain Fermi model.

A bolus lasts several seconds, and under stress the blood passes in one or two. A high flow with a short transit then
gives nearly the same curve as a lower flow that arrives sooner, so the best fit alone is erratic. Each of a few kinds
of `tissues` is therefore fitted with a prior, and ln F is averaged over them by their evidence (Laplace's method).

The convolutions are products of Laplace transforms, so a curve at any times costs one small matrix product.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stillheart.models.core.arrays import TINY, Doubles
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.noise import white_noise
from stillheart.models.perfusion.tissues import KINDS, Prior

Spectrum = NDArray[np.complex128]

ML_MIN_G = 60 / 1.05  # the flow that renews the tissue's volume once a second, at a density of 1.05 g/mL
BEFORE_S, AFTER_S = 20.0, 38.0  # the frames that are fitted, about the input's half rise

# The transforms. The damping leaves 0.1% to wrap round the period, and a bolus has next to nothing above 0.7 Hz.
PERIOD_S, DAMPING_PER_S, N_FREQUENCIES, N_SAMPLES = 96.0, 0.07, 68, 512
_S = DAMPING_PER_S + 2j * np.pi * np.arange(N_FREQUENCIES) / PERIOD_S
_AGES_S = np.append(0, np.geomspace(0.12, 90, 56))  # V is taken as straight between these

# What all kinds of tissue share. These are empirical, as is the rest.
LOG_FLOW = Prior(0.5, 1.0)  # in mL/min/g
LOG_GAIN, SIGNAL_LOG_GAIN = Prior(0, 0), Prior(0, 20)  # of the tissue's unit over the input's; not known in a signal
DELAY_S, DELAY_SOFTNESS_S = Prior(0.8, 1.1), 0.25  # the delay is kept above zero by a soft bend of this width
# The input's peak may be off by this share, from T2* and saturation. As a signal, it is far too low.
PEAK_ERROR, SIGNAL_PEAK_ERROR = Prior(0, 0.04), Prior(0.6, 0.5)
PEAK_POWER = 3  # that error goes as this power of the input
SPILL_SD, WEAK_SPILL_SD = 0.006, 0.02  # the share of the normal wall that may be blood, and of a weaker region
MOTION_SD = 0.003  # how much that share changes from frame to frame
SAME_HEART = 0.4  # a weaker region's SDs about the normal wall, as a share of those between patients
FIRST_NOISE, LEAST_NOISE = 0.02, 0.004  # of a curve's peak: before its residuals are known, and at the least
CORRELATION = 1.5  # the residuals of a breathing patient count for less than white noise would
N_STEPS, DAMPINGS, DIFFERENCE = 5, np.array([0, 1, 10, 100, 1e4]), 1e-4  # of Levenberg and Marquardt's method
MAX_STEP, MAX_VALUE = 4.0, 30.0  # in SDs, and of any parameter; they keep the fit of a senseless curve finite
LEAST_WEIGHT = 0.02  # a kind that explains the normal wall worse than this is not tried for the rest
FREE_PARAMETERS = 4  # about as many as a curve determines
_FLOW, _PEAK, _GAIN = 0, -2, -1  # places among the parameters
_MEAN, _SD = 0, 1  # and in a `Prior`


class Response(NamedTuple):
    """What a curve says of its tissue: F, the SD of ln F, and the transform of the fitted curve from `start_s` on."""

    flow_per_s: float
    log_sd: float
    spectrum: Spectrum
    start_s: float

    def at(self, time_s: Doubles) -> Doubles:
        """The fitted curve, at times of any shape within the fitted frames."""
        return np.asarray((_inverse(time_s - self.start_s) @ self.spectrum).real)


class _Fit(NamedTuple):
    """The best `unknowns` of each kind, with what they say. `misfit` is the least RMS residual over the noise."""

    unknowns: Doubles
    log_evidence: Doubles
    log_flow_variance: Doubles
    misfit: float


def whitening(noise: Doubles, nuisances: Doubles) -> Doubles:
    """The matrix (frame, frame) that makes a curve's errors independent and of unit SD.

    They are each frame's `noise`, any offset, and each of the curves `nuisances` (frame, curve) at a normal amplitude.
    """
    scaled = nuisances / noise[:, None]
    whiten = np.linalg.inv(np.linalg.cholesky(np.eye(len(scaled)) + scaled @ scaled.T)) / noise
    offset = whiten.sum(axis=1) / np.linalg.norm(whiten.sum(axis=1))
    return np.asarray(whiten - np.outer(offset, offset @ whiten))


class ResponseFitter:
    """Fits curves at `time_s` to one input. `pools` (frame, pool) is what blood would add to a pixel that it filled.

    The unknowns are (kind, trial, parameter), each in SDs from its usual value.
    """

    def __init__(self, arterial: ArterialInput, time_s: Doubles, pools: Doubles) -> None:
        self._start_s = arterial.risen_s - BEFORE_S
        self._used = (time_s >= self._start_s) & (time_s <= min(arterial.risen_s + AFTER_S, arterial.time_s[-1] + 1))
        self._inverse, self._pools = _inverse(time_s[self._used] - self._start_s), pools[self._used]

        age_s = np.arange(N_SAMPLES) * PERIOD_S / N_SAMPLES
        arriving = arterial.at(self._start_s + age_s) * (self._start_s + age_s > arterial.time_s[0])
        peaked = arriving * (arriving / arriving.max()) ** (PEAK_POWER - 1)
        damped = np.array([arriving, peaked]) * np.exp(-DAMPING_PER_S * age_s) * PERIOD_S / N_SAMPLES
        self._input, self._input_peak = np.fft.rfft(damped)[:, :N_FREQUENCIES]

        self._relative = bool(arterial.why_relative)
        of_input = (SIGNAL_PEAK_ERROR, SIGNAL_LOG_GAIN) if self._relative else (PEAK_ERROR, LOG_GAIN)
        self._priors = np.array([(LOG_FLOW, *kind[1:], DELAY_S, *of_input) for kind in KINDS])  # (kind, parameter, 3)

    def fit(self, curves: list[Doubles]) -> list[Response]:
        """The response of each curve (frame,). The first is the normal wall, which the others resemble."""
        priors, (curve, *weaker) = self._priors, (each[self._used] for each in curves)
        start = self._scaled(priors, curve, _GAIN if self._relative else _FLOW)
        rough = self._improved(start, priors, curve, FIRST_NOISE * curve.max(), SPILL_SD)
        noise = max(CORRELATION * rough.misfit * FIRST_NOISE, LEAST_NOISE) * curve.max()
        normal = self._improved(rough.unknowns, priors, curve, noise, SPILL_SD)
        weights = special.softmax(normal.log_evidence + np.log([kind.odds for kind in KINDS]))
        responses, likely = [self._mean(normal, priors, weights)], weights > LEAST_WEIGHT

        priors = _like(normal.unknowns, priors)[likely]
        for curve in weaker:
            own_noise = max(noise, CORRELATION * white_noise(curve))
            found = self._improved(self._scaled(priors, curve, _FLOW), priors, curve, own_noise, WEAK_SPILL_SD)
            responses.append(self._mean(found, priors, special.softmax(np.log(weights[likely]) + found.log_evidence)))
        return responses

    def _mean(self, fit: _Fit, priors: Doubles, weights: Doubles) -> Response:
        parameters = _parameters(fit.unknowns, priors)[:, 0]
        log_flows = parameters[:, _FLOW] + parameters[:, _GAIN]
        mean = weights @ log_flows
        log_sd = np.sqrt(weights @ (fit.log_flow_variance + (log_flows - mean) ** 2))
        spectrum = weights @ self._spectra(fit.unknowns, priors)[:, 0]
        return Response(float(np.exp(mean) / ML_MIN_G), float(log_sd), spectrum, self._start_s)

    def _scaled(self, priors: Doubles, curve: Doubles, parameter: int) -> Doubles:
        """The usual unknowns, with the flow or the gain that gives about the curve's height."""
        unknowns = np.zeros((len(priors), 1, priors.shape[1]))
        heights = (self._spectra(unknowns, priors) @ self._inverse.T).real.max(axis=2)
        unknowns[..., parameter] = np.log(max(curve.max(), TINY) / heights) / priors[:, None, parameter, _SD]
        return unknowns

    def _improved(self, unknowns: Doubles, priors: Doubles, curve: Doubles, noise: float, spill_sd: float) -> _Fit:
        whiten = whitening(np.hypot(noise, MOTION_SD * self._pools[:, 0]), spill_sd * self._pools)
        inverse, seen = (whiten @ self._inverse).T, whiten @ curve
        identity, kinds = np.eye(priors.shape[1]), np.arange(len(priors))
        nudges = np.vstack([np.zeros(len(identity)), DIFFERENCE * identity])
        for _ in range(N_STEPS):
            fitted = (self._spectra(unknowns + nudges, priors) @ inverse).real
            slopes = (fitted[:, 1:] - fitted[:, :1]) / DIFFERENCE
            curvature = slopes @ slopes.transpose(0, 2, 1) + identity
            downhill = slopes @ (seen - fitted[:, 0])[..., None] - unknowns.transpose(0, 2, 1)
            steps = np.linalg.solve(curvature[:, None] + DAMPINGS[:, None, None] * identity, downhill[:, None])
            trials = unknowns + steps[..., 0].clip(-MAX_STEP, MAX_STEP)
            misfits = np.sum(((self._spectra(trials, priors) @ inverse).real - seen) ** 2, axis=2)
            costs = misfits + np.sum(trials**2, axis=2)
            best = costs.argmin(axis=1)
            unknowns = trials[kinds, best, None]
        log_evidence = -0.5 * (costs[kinds, best] + np.linalg.slogdet(curvature)[1])
        variance = np.linalg.inv(curvature)[:, _FLOW, _FLOW] * priors[:, _FLOW, _SD] ** 2
        misfit = np.sqrt(misfits[kinds, best].min() / max(len(curve) - FREE_PARAMETERS, 1))
        return _Fit(unknowns, log_evidence, variance, float(misfit))

    def _spectra(self, unknowns: Doubles, priors: Doubles) -> Spectrum:
        """The transforms (kind, trial, frequency) of the tissue's curves."""
        parameters = np.moveaxis(_parameters(unknowns, priors), -1, 0)[..., None]
        log_flow, log_transit_s, shoulder, logit_extraction, log_washout, log_dispersion_s, delay_s = parameters[:_PEAK]
        arriving = np.exp(parameters[_GAIN]) * (self._input + parameters[_PEAK] * self._input_peak)
        start = special.expit(shoulder)
        decay_per_s = np.logaddexp(0, shoulder) / start / np.exp(log_transit_s)  # so that V's area is the transit time
        passing = (special.expit(shoulder - decay_per_s * _AGES_S) / start) @ _OF_STRAIGHT_LINES
        residue = passing + special.expit(logit_extraction) * (1 - _S * passing) / (_S + np.exp(log_washout))
        delay_s = DELAY_SOFTNESS_S * np.logaddexp(0, delay_s / DELAY_SOFTNESS_S)
        arteries = np.exp(-_S * delay_s) / (1 + _S * np.exp(log_dispersion_s) / np.sqrt(2)) ** 2  # a gamma density
        return np.asarray(np.exp(log_flow) / ML_MIN_G * arriving * arteries * residue)


def _parameters(unknowns: Doubles, priors: Doubles) -> Doubles:
    mean, sd, slope = np.moveaxis(priors[:, None], -1, 0)
    values = mean + sd * unknowns
    return np.asarray((values + slope * values[..., _FLOW, None]).clip(-MAX_VALUE, MAX_VALUE))


def _like(unknowns: Doubles, priors: Doubles) -> Doubles:
    """What is usual in the rest of a heart whose normal wall has these `unknowns`. Its input is the same."""
    alike = priors.copy()
    alike[..., _MEAN] += priors[..., _SD] * unknowns[:, 0]
    alike[:, _FLOW + 1 : _PEAK, _SD] *= SAME_HEART
    alike[:, _PEAK:, _SD] = 0
    return alike


def _inverse(age_s: Doubles) -> Spectrum:
    """The matrix (..., frequency) whose product with a transform has the curve at these ages as its real part."""
    weights = np.append(1, np.full(N_FREQUENCIES - 1, 2)) / PERIOD_S
    return np.asarray(weights * np.exp(age_s[..., None] * _S))


def _transform_of_straight_lines() -> Spectrum:
    """The matrix (age, frequency) that transforms a function from its values at `_AGES_S`."""
    ramps = np.diff(np.exp(-_AGES_S[:, None] * _S), axis=0) / np.diff(_AGES_S)[:, None] / _S**2
    return np.asarray(np.vstack([1 / _S, -ramps]) + np.vstack([ramps, np.zeros_like(_S)]))


_OF_STRAIGHT_LINES = _transform_of_straight_lines()
