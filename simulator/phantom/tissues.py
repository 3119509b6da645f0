"""The tissues of one subject, drawn from the ranges found in people. Arrays are indexed by `Tissue`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.anatomy import Tissue

Range = tuple[float, float]

FIELDS_T = (1.5, 3.0)
BLOOD = [Tissue.RIGHT_BLOOD, Tissue.LEFT_BLOOD]
_HEART_MUSCLE = slice(Tissue.RIGHT_WALL, None)

# Each range is given at 1.5 T and at 3 T. The wall's T1 is the true one, which saturation recovery measures (1170 ms
# at 1.5 T, Chow, MRM 2014;71:2082). MOLLI reads about a tenth less (doi 10.1007/s00508-018-1411-3).
WALL_T1_MS = ((1020, 1190), (1250, 1480))
WALL_T2_MS = ((44, 56), (38, 50))  # doi 10.1148/radiol.2020200989
BLOOD_T1_MS = ((1450, 1720), (1750, 2080))
BLOOD_T2_MS = ((190, 260), (140, 200))
RELAXIVITY_L_MMOL_S = ((3.6, 5.2), (3.4, 5.0))  # r1 of the usual agents
R2_PRIME_PER_S = ((8, 14), (18, 30))  # what an uneven field adds to R2

WALL_ECV = (0.21, 0.30)  # doi 10.1186/1532-429X-14-64
SCAR_ECV, SCAR_T1_RATIO = (0.45, 0.7), (1.12, 1.25)
HAEMATOCRIT = (0.35, 0.48)
STRESS_FLOW_ML_MIN_G, REST_FLOW_ML_MIN_G = (2.0, 3.7), (0.6, 1.1)  # doi 10.1002/mrm.27954
FLOW_SHARES = {
    Tissue.RIGHT_WALL: (0.6, 0.8),
    Tissue.TRANSMURAL_DEFECT: (0.28, 0.36),
    Tissue.SUBENDOCARDIAL_DEFECT: (0.38, 0.46),
    Tissue.SCAR: (0.18, 0.25),
}
R2_OVER_R1 = 1.2  # of the agent
R2_STAR_L_MMOL_S = (14, 22)  # blood's T2* falls to about 10 ms at the peak (doi 10.1186/s12968-017-0355-5)
VENOUS_T1_SHARE, VENOUS_T2_SHARE = 0.96, 0.7
OTHER_SPREAD = 0.08  # of the tissues in `_AROUND_THE_HEART`, either way

# An adiabatic inversion misses by a little, and loses more by T2 decay while the spins are tipped.
INVERSION_REACH, INVERSION_TIPPED_MS = (0.97, 1.0), 1.8
SATURATION_RESIDUAL = (-0.01, 0.02)

# Usual values: T1 at 1.5 and at 3 T (ms), T2 (ms), extracellular fraction, and flow (mL/min/g).
_AROUND_THE_HEART = {
    Tissue.AIR: (1000, 1000, 50, 0.1, 0.0),
    Tissue.FAT: (280, 370, 80, 0.1, 0.05),
    Tissue.MUSCLE: (1000, 1350, 38, 0.12, 0.1),
    Tissue.RIB: (450, 560, 55, 0.1, 0.05),
    Tissue.LUNG: (1200, 1370, 45, 0.35, 2.0),
    Tissue.LIVER: (590, 810, 44, 0.27, 0.8),
    Tissue.VESSEL: (1500, 1850, 180, 0.55, 3.0),
    Tissue.STOMACH: (2200, 2500, 300, 0.1, 0.0),
}
_DENSITIES = {
    Tissue.AIR: 0.0,
    Tissue.FAT: 1.0,
    Tissue.MUSCLE: 0.45,
    Tissue.RIB: 0.25,
    Tissue.LUNG: 0.05,
    Tissue.LIVER: 0.6,
    Tissue.VESSEL: 0.8,
    Tissue.STOMACH: 0.9,
    Tissue.RIGHT_BLOOD: 0.95,
    Tissue.LEFT_BLOOD: 0.95,
    Tissue.RIGHT_WALL: 0.6,
    Tissue.PAPILLARY: 0.6,
    Tissue.MYOCARDIUM: 0.6,
    Tissue.TRANSMURAL_DEFECT: 0.6,
    Tissue.SUBENDOCARDIAL_DEFECT: 0.6,
    Tissue.SCAR: 0.65,
}
DENSITY = np.array([_DENSITIES[tissue] for tissue in Tissue])


class Relaxation(NamedTuple):
    """The rates 1 / T1, 1 / T2 and 1 / T2* by tissue."""

    r1_per_s: Doubles
    r2_per_s: Doubles
    r2_star_per_s: Doubles


@dataclass(frozen=True)
class Tissues:
    """One subject's tissues in one scanner.

    Attributes
    ----------
    native
        The relaxation without any agent.
    relaxivities_l_mmol_s
        What 1 mmol/L of the agent adds to each of those three rates.
    ecv
        The share of the volume that the agent can reach. In blood it is 1 - haematocrit.
    flow_ml_min_g
        The blood flow under stress.
    inversion_efficiency, saturation_residual
        The shares of the magnetisation that an inversion turns over, and that a saturation leaves.
    """

    field_t: float
    native: Relaxation
    relaxivities_l_mmol_s: tuple[float, float, float]
    ecv: Doubles
    flow_ml_min_g: Doubles
    inversion_efficiency: Doubles
    saturation_residual: float

    @property
    def haematocrit(self) -> float:
        """The share of the blood's volume that is cells."""
        return float(1 - self.ecv[Tissue.LEFT_BLOOD])

    def relaxation(self, agent_mmol_l: Doubles) -> Relaxation:
        """The rates with the agent in each tissue, R = R native + r C. Water is taken to exchange fast."""
        return Relaxation(*(rate + r * agent_mmol_l for rate, r in zip(self.native, self.relaxivities_l_mmol_s)))

    def settled_mmol_l(self, blood_mmol_l: float) -> Doubles:
        """The agent minutes after a dose, when plasma and interstitium are alike: C = C blood ECV / (1 - Hct)."""
        reached = self.flow_ml_min_g > 0
        reached[BLOOD] = True
        return np.asarray(reached * blood_mmol_l * self.ecv / (1 - self.haematocrit))

    def flows_with(self, normal_ml_min_g: float) -> Doubles:
        """The flows when normal heart muscle has another. The lesions keep their share of it."""
        flows = self.flow_ml_min_g.copy()
        flows[_HEART_MUSCLE] *= normal_ml_min_g / flows[Tissue.MYOCARDIUM]
        return flows


def draw_tissues(random: np.random.Generator, field_t: float) -> Tissues:
    """Draw each value evenly from its range. One state of `random` gives the same subject at either field."""
    if field_t not in FIELDS_T:
        raise ValueError(f"The field is {field_t:g} T; it must be 1.5 or 3")
    field = FIELDS_T.index(field_t)

    def within(limits: Range) -> float:
        return random.uniform(*limits)

    t1_ms, t2_ms, ecv, flow = np.zeros((4, len(Tissue)))
    for tissue, (*t1_by_field_ms, usual_t2_ms, usual_ecv, usual_flow) in _AROUND_THE_HEART.items():
        usual = np.array([t1_by_field_ms[field], usual_t2_ms, usual_ecv, usual_flow])
        t1_ms[tissue], t2_ms[tissue], ecv[tissue], flow[tissue] = usual * (1 + OTHER_SPREAD * random.uniform(-1, 1, 4))

    t1_ms[BLOOD] = within(BLOOD_T1_MS[field]) * np.array([VENOUS_T1_SHARE, 1])
    t2_ms[BLOOD] = within(BLOOD_T2_MS[field]) * np.array([VENOUS_T2_SHARE, 1])
    ecv[BLOOD] = 1 - within(HAEMATOCRIT)

    t1_ms[_HEART_MUSCLE], t2_ms[_HEART_MUSCLE] = within(WALL_T1_MS[field]), within(WALL_T2_MS[field])
    ecv[_HEART_MUSCLE], flow[_HEART_MUSCLE] = within(WALL_ECV), within(STRESS_FLOW_ML_MIN_G)
    t1_ms[Tissue.SCAR] *= within(SCAR_T1_RATIO)
    ecv[Tissue.SCAR] = within(SCAR_ECV)
    for tissue, shares in FLOW_SHARES.items():
        flow[tissue] *= within(shares)

    r1 = within(RELAXIVITY_L_MMOL_S[field])
    return Tissues(
        field_t,
        Relaxation(1000 / t1_ms, 1000 / t2_ms, 1000 / t2_ms + within(R2_PRIME_PER_S[field])),
        (r1, R2_OVER_R1 * r1, within(R2_STAR_L_MMOL_S)),
        ecv,
        flow,
        within(INVERSION_REACH) * np.exp(-INVERSION_TIPPED_MS / t2_ms),
        within(SATURATION_RESIDUAL),
    )
