"""The models of tissue that a curve is held against, and what is usual in each.

Each gives the Laplace transform of F R, where R(t) is the share of an instant input that is still in the tissue. Flows
and volumes are those of whole blood, for each millilitre of tissue.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stillheart.models.core.arrays import Doubles

Spectrum = NDArray[np.complex128]

ML_MIN_G = 60 / 1.05  # the flow that renews the tissue's volume once a second, at a density of 1.05 g/mL
# The transforms. The damping leaves 0.1% to wrap round the period, and a bolus has next to nothing above 0.7 Hz.
PERIOD_S, DAMPING_PER_S, N_FREQUENCIES = 96.0, 0.07, 68
S = DAMPING_PER_S + 2j * np.pi * np.arange(N_FREQUENCIES) / PERIOD_S
WASHOUT_PER_S = 0.018  # of the agent that has left the vessels
_AGES_S = np.append(0, np.geomspace(0.12, 90, 56))  # a Fermi function is taken as straight between these


class Prior(NamedTuple):
    """A normal distribution."""

    mean: float
    sd: float


def _log(median: float, log_sd: float) -> Prior:
    return Prior(float(np.log(median)), log_sd)


class Tissue(NamedTuple):
    """A model with the priors on its four parameters, and on the SD in seconds by which the arteries spread a bolus.

    `transform` takes ln F in mL/min/g, ln of F over that of the heart's normal wall, and the parameters. All regions
    of one heart share those, and differ only in their flow. The `log_odds` favour one model, so that a noisy scan,
    which cannot choose, reads as a clean one does.
    """

    name: str
    transform: Callable[[Doubles, Doubles, Doubles], Spectrum]
    priors: tuple[Prior, Prior, Prior, Prior]
    log_dispersion_s: Prior
    log_odds: float


def _stored(log_flow: Doubles, log_share: Doubles, parameters: Doubles) -> Spectrum:
    """G / F, where G = s (Vb + PS Ve / (PS + s Ve)) is what vessels and interstitium take up of a unit concentration.

    Vessels widen and open as the flow rises. So Vb and PS grow with a power of it, which may differ within a heart.
    """
    log_volume, log_permeability, log_interstitium, power = parameters
    opened = np.exp(OPENING * (log_flow - log_share - np.log(2)) + power * log_share)
    volume, leak, interstitium = (
        opened * np.exp(log_volume),
        opened * np.exp(log_permeability),
        np.exp(log_interstitium),
    )
    return np.asarray(S * (volume + leak * interstitium / (leak + S * interstitium)) * ML_MIN_G / np.exp(log_flow))


def _exchange(log_flow: Doubles, log_share: Doubles, parameters: Doubles) -> Spectrum:
    """Two well-mixed compartments, from which 1 / (1 + G / F) flows out (Sourbron and Buckley, PMB 2012;57:R1)."""
    stored = _stored(log_flow, log_share, parameters)
    return np.asarray(np.exp(log_flow) / ML_MIN_G * stored / (1 + stored) / S)


def _distributed(log_flow: Doubles, log_share: Doubles, parameters: Doubles) -> Spectrum:
    """A capillary with plug flow, from which exp(-G / F) flows out. It is BTEX (doi 10.1002/mrm.27954) undiffused."""
    return np.asarray(np.exp(log_flow) / ML_MIN_G * -np.expm1(-_stored(log_flow, log_share, parameters)) / S)


def _fermi(log_flow: Doubles, log_share: Doubles, parameters: Doubles) -> Spectrum:
    """R = 1 / (1 + exp(k t - shoulder)), scaled to start at 1 (Jerosch-Herold et al., Med Phys 1998;25:73).

    A share of it leaks out, and returns slowly. The transit time of the rest, its area, goes as a power of the flow.
    """
    log_transit_s, shoulder, logit_kept, power = parameters
    start, kept = special.expit(shoulder), special.expit(logit_kept)
    decay_per_s = np.logaddexp(0, shoulder) / start / np.exp(log_transit_s - power * log_share)
    passing = (special.expit(shoulder - decay_per_s * _AGES_S) / start) @ _OF_STRAIGHT_LINES
    return np.asarray(np.exp(log_flow) / ML_MIN_G * ((1 - kept) * passing + kept / (S + WASHOUT_PER_S)))


def _transform_of_straight_lines() -> Spectrum:
    """The matrix (age, frequency) that transforms a function from its values at `_AGES_S`."""
    ramps = np.diff(np.exp(-_AGES_S[:, None] * S), axis=0) / np.diff(_AGES_S)[:, None] / S**2
    return np.asarray(np.vstack([1 / S, -ramps]) + np.vstack([ramps, np.zeros_like(S)]))


_OF_STRAIGHT_LINES = _transform_of_straight_lines()

# Values for the human heart at 2 mL/min/g and a haematocrit of 0.42: 11% of blood, a PS of 1.1 mL/min/g of plasma
# and 21% of interstitium. Under stress, blood passes faster than a bolus can show, and the flow then rests on these.
OPENING = 0.22
_MUSCLE = (_log(0.11, 0.17), _log(1.1 / 0.58 / ML_MIN_G, 0.22), _log(0.21 / 0.58, 0.22), Prior(0.0, 0.15))
EXCHANGE = Tissue("exchange", _exchange, _MUSCLE, _log(0.3, 0.5), 0.0)
DISTRIBUTED = Tissue("distributed", _distributed, _MUSCLE, _log(0.3, 0.5), -2.5)
FERMI = Tissue("fermi", _fermi, (_log(10, 0.9), Prior(1, 2.5), Prior(-4, 2), Prior(0.2, 0.4)), _log(0.1, 0.5), -2.5)
# By the name of each choice: the models that may give the flow.
FLOW_MODELS = {
    "auto": (EXCHANGE, FERMI, DISTRIBUTED),
    "exchange": (EXCHANGE,),
    "distributed": (DISTRIBUTED,),
    "fermi": (FERMI,),
}
