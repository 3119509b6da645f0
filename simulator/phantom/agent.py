"""The contrast agent: a bolus in the blood, and its exchange between plasma and interstitium."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import interpolate, signal, special

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.phantom.tissues import Tissues

STEP_S = 0.02  # well under the shortest transit through the capillaries
TISSUE_G_PER_ML = 1.05

PEAK_MMOL_L = (3.2, 5.4)  # in the left ventricle (doi 10.1002/mrm.27954)
N_BEATS_BEFORE_INJECTION = 5
VEIN_TRANSIT_S, LUNG_TRANSIT_S, RISE_S = (1.5, 3.0), (3.3, 4.8), (3.3, 4.6)
RIGHT_RISE_SHARE = 0.8  # the lungs have not yet spread the bolus
SECOND_PASS_S, SECOND_PASS_SHARE, SECOND_PASS_WIDTH = (13.0, 18.0), (0.05, 0.1), 2.0
PLATEAU_SHARE, PLATEAU_DECAY_S = (0.1, 0.16), 200.0
# From the ventricle to the capillaries. Neither can be measured directly, so these ranges are a judgement.
DELAY_S, DISPERSION_SD_S = (0.4, 1.6), (0.3, 0.8)
# At a flow of 1 mL/min/g. Both grow with about the cube root of the flow, as vessels widen and more of them open.
BLOOD_VOLUME, PERMEABILITY_ML_MIN_G, RECRUITMENT = (0.08, 0.11), (0.7, 1.1), 0.3
FERMI_SHOULDER_S, FERMI_DECAY_PER_S = 3.0, 0.25  # of the idealised tissue
# What is left in the blood about a quarter of an hour after a first pass, and after a dose for late enhancement.
EARLIER_DOSE_MMOL_L, POST_CONTRAST_MMOL_L = (0.1, 0.28), (0.42, 0.62)


class Exchange(NamedTuple):
    """Two well-mixed compartments. Volumes are shares of the tissue's, and the two flows are in those shares a second.

    vp dCp/dt = Fp (Ca - Cp) + PS (Ce - Cp)        ve dCe/dt = PS (Cp - Ce)
    """

    plasma_flow_per_s: float
    permeability_per_s: float
    plasma_volume: float
    interstitial_volume: float

    def residue(self, age_s: Doubles) -> Doubles:
        """The share of an instant input that is still in the tissue: two exponentials, which start at 1."""
        flow, permeability, plasma, interstitium = self
        total = (flow + permeability) / plasma + permeability / interstitium
        gap = np.sqrt(total**2 - 4 * flow * permeability / (plasma * interstitium))
        fast, slow = (total + gap) / 2, (total - gap) / 2
        fast_share = (flow / plasma - slow) / gap
        return np.asarray(fast_share * np.exp(-fast * age_s) + (1 - fast_share) * np.exp(-slow * age_s))


@dataclass(frozen=True)
class Agent:
    """How one subject's circulation carries the agent. The constants above give the meaning and range of each value."""

    peak_mmol_l: float
    right_arrival_s: float
    lung_transit_s: float
    rise_s: float
    second_pass_s: float
    second_pass_share: float
    plateau_share: float
    delay_s: float
    dispersion_sd_s: float
    blood_volume: float
    permeability_ml_min_g: float
    earlier_dose_mmol_l: float
    post_contrast_mmol_l: float

    def first_pass_mmol_l(
        self, time_s: Doubles, tissues: Tissues, flow_ml_min_g: Doubles, *, ideal: bool = False
    ) -> Doubles:
        """What the bolus adds, as (..., tissue): C = Fp R * Ca, for the plasma's input Ca and the residue R.

        With `ideal`, the input is not dispersed and R is the Fermi function of the textbooks.
        """
        age_s = np.arange(0, time_s.max() + 2 * STEP_S, STEP_S)
        left_arrival_s = self.right_arrival_s + self.lung_transit_s
        in_plasma = self._blood_mmol_l(age_s - left_arrival_s - self.delay_s, 1) / (1 - tissues.haematocrit)
        if not ideal:
            spread = age_s * np.exp(-np.sqrt(2) * age_s / self.dispersion_sd_s)  # a gamma density of shape 2
            in_plasma = _convolved(in_plasma, spread / (STEP_S * spread.sum()))

        curves = np.zeros((len(Tissue), len(age_s)))
        for tissue in np.flatnonzero(flow_ml_min_g):
            exchange = self._exchange(flow_ml_min_g[tissue], tissues.ecv[tissue], tissues.haematocrit)
            residue = _fermi(age_s) if ideal else exchange.residue(age_s)
            curves[tissue] = exchange.plasma_flow_per_s * _convolved(in_plasma, residue)
        curves[Tissue.RIGHT_BLOOD] = self._blood_mmol_l(age_s - self.right_arrival_s, RIGHT_RISE_SHARE)
        curves[Tissue.LEFT_BLOOD] = self._blood_mmol_l(age_s - left_arrival_s, 1)
        return np.asarray(interpolate.make_interp_spline(age_s, curves.T, k=1)(time_s))

    def _blood_mmol_l(self, since_s: Doubles, rise_share: float) -> Doubles:
        """A gamma variate, its second pass, and a plateau. A shorter rise keeps the area, so its peak is higher."""
        rise_s = rise_share * self.rise_s
        first = _gamma_variate(since_s, rise_s) / rise_share
        second = self.second_pass_share * _gamma_variate(since_s - self.second_pass_s, SECOND_PASS_WIDTH * rise_s)
        since_s = np.maximum(since_s, 0)
        mixed = (1 - np.exp(-((since_s / self.second_pass_s) ** 3))) * np.exp(-since_s / PLATEAU_DECAY_S)
        return np.asarray(self.peak_mmol_l * (first + second + self.plateau_share * mixed))

    def _exchange(self, flow_ml_min_g: float, ecv: float, haematocrit: float) -> Exchange:
        opened, per_s = flow_ml_min_g**RECRUITMENT, TISSUE_G_PER_ML / 60
        plasma_volume = opened * self.blood_volume * (1 - haematocrit)
        plasma_flow_per_s = per_s * flow_ml_min_g * (1 - haematocrit)
        return Exchange(
            plasma_flow_per_s, per_s * opened * self.permeability_ml_min_g, plasma_volume, ecv - plasma_volume
        )


def draw_agent(random: np.random.Generator, beat_s: float) -> Agent:
    """Draw each value evenly from its range. The injection follows the first few beats, which are `beat_s` long."""
    return Agent(
        peak_mmol_l=random.uniform(*PEAK_MMOL_L),
        right_arrival_s=N_BEATS_BEFORE_INJECTION * beat_s + random.uniform(*VEIN_TRANSIT_S),
        lung_transit_s=random.uniform(*LUNG_TRANSIT_S),
        rise_s=random.uniform(*RISE_S),
        second_pass_s=random.uniform(*SECOND_PASS_S),
        second_pass_share=random.uniform(*SECOND_PASS_SHARE),
        plateau_share=random.uniform(*PLATEAU_SHARE),
        delay_s=random.uniform(*DELAY_S),
        dispersion_sd_s=random.uniform(*DISPERSION_SD_S),
        blood_volume=random.uniform(*BLOOD_VOLUME),
        permeability_ml_min_g=random.uniform(*PERMEABILITY_ML_MIN_G),
        earlier_dose_mmol_l=random.uniform(*EARLIER_DOSE_MMOL_L),
        post_contrast_mmol_l=random.uniform(*POST_CONTRAST_MMOL_L),
    )


def _gamma_variate(since_s: Doubles, rise_s: float) -> Doubles:
    """A curve that peaks at 1, `rise_s` after it starts."""
    x = np.maximum(since_s, 0) / rise_s
    return np.asarray(x**3 * np.exp(3 - 3 * x))


def _fermi(age_s: Doubles) -> Doubles:
    retained = special.expit(FERMI_DECAY_PER_S * (FERMI_SHOULDER_S - age_s))
    return np.asarray(retained / retained[0])


def _convolved(curve: Doubles, response: Doubles) -> Doubles:
    """The convolution integral by the trapezium rule, for a `curve` that starts at zero."""
    return np.asarray(STEP_S * (signal.fftconvolve(curve, response)[: len(curve)] - curve * response[0] / 2))
