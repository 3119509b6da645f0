"""How one heart's tissue holds the agent, fitted to the curves of its regions together.

    region = input * D * F R                                   (* is convolution)

D delays and disperses the bolus in the arteries, and F R is one of the `tissues`. The regions share all but their flow
and their delay. So a weaker one has a longer transit, and keeps more of what it gets.

A bolus lasts several seconds, and under stress the blood passes in one or two. A high flow with a short transit then
gives nearly the same curve as a lower flow that arrives sooner, so each model is fitted with priors, and they are
weighed by their evidence (Laplace's method). The convolutions are products of Laplace transforms.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from stillheart.models.core.arrays import TINY, Doubles
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.noise import white_noise
from stillheart.models.perfusion.tissues import (
    DAMPING_PER_S,
    DISTRIBUTED,
    EXCHANGE,
    FERMI,
    FLOW_MODELS,
    N_FREQUENCIES,
    PERIOD_S,
    Prior,
    S,
    Spectrum,
    Tissue,
)

BEFORE_S, AFTER_S = 20.0, 38.0  # the frames that are fitted, about the input's half rise
N_SAMPLES = 512  # of the input, in the period of the transforms

# All are empirical.
LOG_FLOW = Prior(0.5, 1.2)  # in mL/min/g
LOG_SHARE = Prior(-0.5, 1.0)  # of a weaker region's flow over the normal one
LOG_HIGHEST = Prior(1.45, 0.12)  # few hearts reach more than 4.3 mL/min/g, so the prior falls steeply from there
LOG_GAIN, SIGNAL_LOG_GAIN = Prior(0, 0), Prior(0, 20)  # of the tissue's unit over the input's; not known in a signal
DELAY_S, DELAY_SOFTNESS_S = Prior(0.8, 1.1), 0.25  # the delay is kept above zero by a soft bend of this width
LATER_S = Prior(0, 0.5)  # a weaker region's delay after the normal one's
# The input's peak may be off by this share, from T2* and saturation. As a signal, it is far too low.
PEAK_ERROR, SIGNAL_PEAK_ERROR = Prior(0, 0.02), Prior(0.6, 0.5)
PEAK_POWER = 3  # that error goes as this power of the input
SPILL_SD, WEAK_SPILL_SD = 0.004, 0.02  # the share of the normal wall that may be blood, and of a weaker region
MOTION_SD = 0.003  # how much that share changes from frame to frame
FIRST_NOISE, LEAST_NOISE = 0.02, 0.004  # of the normal peak: before the residuals are known, and at the least
WEAK_NOISE = 0.02  # the same for a weaker region, which is a mixture and may be scarred
CORRELATION = 1.5  # the residuals of a breathing patient count for less than white noise would
DAMPINGS, DIFFERENCE = np.array([0, 1, 4, 16, 100, 1e4]), 1e-4  # of Levenberg and Marquardt's method
MAX_STEPS, LEAST_GAIN = 25, 0.1  # it ends when a step lowers the sum of squares by less
MAX_STEP, MAX_VALUE = 4.0, 30.0  # in SDs, and of any parameter; they keep the fit of a senseless curve finite
FREE_PARAMETERS = 4  # about as many as a curve determines
LEAST_WEIGHT = 0.02  # a model that explains the curves worse than this has no part in the flow
RIVAL_ODDS = 4.5  # in ln of the evidence; curves seldom tell models apart, so a rival counts unless so far behind
INPUT_SD = 0.04  # of the flow, from the input's scale
RIVAL_SHARE = 0.55  # of its distance, which counts as an SD


def whitening(noise: Doubles, nuisances: Doubles) -> Doubles:
    """The matrix (frame, frame) that makes a curve's errors independent and of unit SD.

    They are each frame's `noise`, any offset, and each of the curves `nuisances` (frame, curve) at a normal amplitude.
    """
    scaled = nuisances / noise[:, None]
    whiten = np.linalg.inv(np.linalg.cholesky(np.eye(len(scaled)) + scaled @ scaled.T)) / noise
    offset = whiten.sum(axis=1) / np.linalg.norm(whiten.sum(axis=1))
    return np.asarray(whiten - np.outer(offset, offset @ whiten))


class _Input(NamedTuple):
    """The transforms of the input and of its peak, from `start_s` on."""

    whole: Spectrum
    peak: Spectrum
    start_s: float

    @classmethod
    def of(cls, arterial: ArterialInput) -> "_Input":
        start_s, age_s = arterial.risen_s - BEFORE_S, np.arange(N_SAMPLES) * PERIOD_S / N_SAMPLES
        arriving = arterial.at(start_s + age_s) * (start_s + age_s > arterial.time_s[0])
        peaked = arriving * (arriving / arriving.max()) ** (PEAK_POWER - 1)
        damped = np.array([arriving, peaked]) * np.exp(-DAMPING_PER_S * age_s) * PERIOD_S / N_SAMPLES
        whole, peak = np.fft.rfft(damped)[:, :N_FREQUENCIES]
        return cls(whole, peak, start_s)

    def inverse(self, time_s: Doubles) -> Spectrum:
        """The matrix (frequency, frame) whose product with a transform has its curve as the real part."""
        weights = np.append(1, np.full(N_FREQUENCIES - 1, 2)) / PERIOD_S
        return np.asarray(weights[:, None] * np.exp(np.outer(S, time_s - self.start_s)))

    def through(self, tissue: Tissue, shared: Doubles, log_shares: Doubles, later_s: Doubles) -> Spectrum:
        """The transforms (trial, region, frequency) for `shared` (trial, parameter) and the others (trial, region)."""
        log_flow, log_gain, peak_error, delay_s, log_dispersion_s, *own = shared.T[..., None, None]
        delay_s = DELAY_SOFTNESS_S * np.logaddexp(0, delay_s / DELAY_SOFTNESS_S) + later_s[..., None]
        arteries = np.exp(-S * delay_s) / (1 + S * np.exp(log_dispersion_s) / np.sqrt(2)) ** 2  # a gamma density
        response = tissue.transform(log_flow + log_shares[..., None], log_shares[..., None], np.array(own))
        return np.asarray(np.exp(log_gain) * (self.whole + peak_error * self.peak) * arteries * response)


_FLOW, _GAIN, _N_SHARED = 0, 1, 9  # places among the parameters; each weaker region's share and delay follow


@dataclass(frozen=True)
class _Fit:
    """The best parameters of one `tissue`, as `unknowns` in SDs from the means of their `priors` (2, parameter)."""

    tissue: Tissue
    priors: Doubles
    unknowns: Doubles
    log_evidence: float = 0.0
    log_flow_variance: float = 0.0
    misfit: float = 0.0  # the RMS residual of the normal region over its noise

    def values(self, unknowns: Doubles) -> Doubles:
        return np.asarray((self.priors[0] + self.priors[1] * unknowns).clip(-MAX_VALUE, MAX_VALUE))

    @property
    def log_flow(self) -> float:
        """That of the normal wall, in the curves' own unit."""
        return float(self.values(self.unknowns)[[_FLOW, _GAIN]].sum())

    def spectra(self, arriving: _Input, unknowns: Doubles) -> Spectrum:
        values = self.values(unknowns)
        log_shares, later_s = (np.pad(values[:, _N_SHARED + n :: 2], ((0, 0), (1, 0))) for n in (0, 1))
        return arriving.through(self.tissue, values[:, :_N_SHARED], log_shares, later_s)

    def improved(self, arriving: _Input, inverses: Spectrum, seen: Doubles) -> "_Fit":
        """For whitened curves `seen` (region, frame), and the whitened `inverses` (region, frequency, frame)."""

        def errors(trials: Doubles) -> Doubles:
            fitted = (self.spectra(arriving, trials).swapaxes(0, 1) @ inverses).real
            return np.asarray((fitted - seen[:, None]).swapaxes(0, 1).reshape(len(trials), -1))

        unknowns, identity = self.unknowns, np.eye(len(self.unknowns))
        for _ in range(MAX_STEPS):
            here, *nudged = errors(unknowns + np.vstack([0 * unknowns, DIFFERENCE * identity]))
            slopes = (nudged - here) / DIFFERENCE
            curvature = slopes @ slopes.T + identity
            steps = np.linalg.solve(
                curvature + DAMPINGS[:, None, None] * identity, -(slopes @ here + unknowns)[:, None]
            )[..., 0]
            trials = unknowns + steps.clip(-MAX_STEP, MAX_STEP)
            squares = errors(trials) ** 2
            costs = np.nan_to_num(squares.sum(axis=1), nan=np.inf) + np.sum(trials**2, axis=1)
            best = costs.argmin()
            gain, unknowns = here @ here + unknowns @ unknowns - costs[best], trials[best]
            if gain < LEAST_GAIN:
                break
        log_evidence = -0.5 * (costs[best] + np.linalg.slogdet(curvature)[1])
        variance = np.linalg.inv(curvature)[_FLOW, _FLOW] * self.priors[1, _FLOW] ** 2
        n_frames = seen.shape[1]
        misfit = np.sqrt(squares[best, :n_frames].sum() / max(n_frames - FREE_PARAMETERS, 1))
        return _Fit(self.tissue, self.priors, unknowns, log_evidence, variance, misfit)


class Response:
    """One heart's response to an `arterial` input.

    Parameters
    ----------
    curves
        (region, frame): the normal wall, and then any weaker regions, at `time_s`.
    pools
        (frame, pool): what blood would add to a pixel that it filled.
    flow_model
        One of `FLOW_MODELS`.

    Attributes
    ----------
    log_flow, log_sd
        The logarithm of the normal wall's flow in mL/min/g, and its SD. That covers the models which were not used.
    model
        The name of the one that had most weight.
    """

    def __init__(
        self, arterial: ArterialInput, time_s: Doubles, curves: Doubles, pools: Doubles, flow_model: str
    ) -> None:
        self._input = arriving = _Input.of(arterial)
        used = (time_s >= arriving.start_s) & (time_s <= min(arterial.risen_s + AFTER_S, arterial.time_s[-1] + 1))
        curves, pools, inverse = curves[:, used], pools[used], arriving.inverse(time_s[used])
        peak, relative = curves[0].max(), bool(arterial.why_relative)

        def improved(fits: list[_Fit], noise: float) -> list[_Fit]:
            noises = [noise, *(max(noise, WEAK_NOISE * peak, CORRELATION * white_noise(each)) for each in curves[1:])]
            whiten = np.array(
                [
                    whitening(np.hypot(sd, MOTION_SD * pools[:, 0]), (WEAK_SPILL_SD if n else SPILL_SD) * pools)
                    for n, sd in enumerate(noises)
                ]
            )
            inverses, seen = inverse @ whiten.swapaxes(1, 2), (whiten @ curves[..., None])[..., 0]
            return [fit.improved(arriving, inverses, seen) for fit in fits]

        chosen = FLOW_MODELS[flow_model]
        tissues = chosen if relative else dict.fromkeys((*chosen, EXCHANGE, DISTRIBUTED, FERMI))
        fits = improved([_start(each, arriving, inverse, curves, relative) for each in tissues], FIRST_NOISE * peak)
        fits = improved(fits, max(CORRELATION * min(fit.misfit for fit in fits) * FIRST_NOISE, LEAST_NOISE) * peak)

        evidence, log_flows = np.transpose([(fit.log_evidence + fit.tissue.log_odds, fit.log_flow) for fit in fits])
        if not relative:
            # Student's tail leaves a flow that is far too high as it is, so that a wrong scale shows.
            beyond = np.maximum(log_flows - LOG_HIGHEST.mean, 0) / LOG_HIGHEST.sd
            evidence -= 1.5 * np.log1p(beyond**2 / 2)
        weights = special.softmax(evidence[: len(chosen)])
        weights *= weights > LEAST_WEIGHT
        self._fits = [(fit, weight / weights.sum()) for fit, weight in zip(fits, weights) if weight]
        self.log_flow, self.model = (
            sum(weight * fit.log_flow for fit, weight in self._fits),
            chosen[weights.argmax()].name,
        )
        rivals = evidence > evidence[: len(chosen)].max() - RIVAL_ODDS
        between = RIVAL_SHARE * np.abs(log_flows - self.log_flow)[rivals].max()
        self.log_sd = float(
            np.sqrt(INPUT_SD**2 + between**2 + sum(weight * fit.log_flow_variance for fit, weight in self._fits))
        )

    def curves(self, time_s: Doubles, log_shares: Doubles, later_s: Doubles) -> Doubles:
        """The curves (region, frame) of tissue with these shares of the normal flow, and these delays after it."""
        spectra = sum(
            weight
            * self._input.through(
                fit.tissue, fit.values(fit.unknowns[None])[:, :_N_SHARED], log_shares[None], later_s[None]
            )[0]
            for fit, weight in self._fits
        )
        return np.asarray((spectra @ self._input.inverse(time_s)).real)


def _start(tissue: Tissue, arriving: _Input, inverse: Spectrum, curves: Doubles, relative: bool) -> _Fit:
    """The usual parameters, with the flow or the gain, and the shares, that give about the curves' heights."""
    of_input = (SIGNAL_LOG_GAIN, SIGNAL_PEAK_ERROR) if relative else (LOG_GAIN, PEAK_ERROR)
    regions = (LOG_SHARE, LATER_S) * (len(curves) - 1)
    priors = np.transpose([LOG_FLOW, *of_input, DELAY_S, tissue.log_dispersion_s, *tissue.priors, *regions])
    fit, heights = _Fit(tissue, priors, np.zeros(priors.shape[1])), np.maximum(curves.max(axis=1), TINY)
    scaling = _GAIN if relative else _FLOW
    usual = (fit.spectra(arriving, fit.unknowns[None])[0, 0] @ inverse).real.max()
    fit.unknowns[scaling] = np.log(heights[0] / usual) / priors[1, scaling]
    fit.unknowns[_N_SHARED::2] = (np.log(heights[1:] / heights[0]) - LOG_SHARE.mean) / LOG_SHARE.sd
    return fit
