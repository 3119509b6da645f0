"""Each tissue's signal at 1.5 T, and the contrast agent's first pass. Arrays are indexed by `Tissue`."""

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.anatomy import Tissue

# Density, native T1 (ms), post-contrast T1 (ms) and flow under stress (mL/min/g).
_TABLE = {
    Tissue.AIR: (0.0, 1000, 1000, 0.0),
    Tissue.FAT: (1.0, 280, 250, 0.05),
    Tissue.MUSCLE: (0.45, 950, 650, 0.1),
    Tissue.RIB: (0.25, 450, 380, 0.05),
    Tissue.LUNG: (0.05, 1200, 450, 2.0),
    Tissue.LIVER: (0.6, 590, 380, 0.8),
    Tissue.VESSEL: (0.8, 1500, 330, 3.0),
    Tissue.STOMACH: (0.9, 2200, 2200, 0.0),
    Tissue.RIGHT_BLOOD: (0.95, 1500, 320, 0.0),
    Tissue.LEFT_BLOOD: (0.95, 1550, 320, 0.0),
    Tissue.RIGHT_WALL: (0.6, 996, 500, 2.0),
    Tissue.PAPILLARY: (0.6, 996, 500, 2.8),
    Tissue.MYOCARDIUM: (0.6, 996, 500, 2.8),
    Tissue.TRANSMURAL_DEFECT: (0.6, 996, 500, 0.9),
    Tissue.SUBENDOCARDIAL_DEFECT: (0.6, 996, 500, 1.2),
    Tissue.SCAR: (0.65, 1180, 330, 0.6),
}
DENSITY, NATIVE_T1_MS, POST_CONTRAST_T1_MS, FLOW_ML_MIN_G = np.array([_TABLE[tissue] for tissue in Tissue]).T
BLOOD = [Tissue.RIGHT_BLOOD, Tissue.LEFT_BLOOD]

RELAXIVITY_L_MMOL_S = 4.5  # r1, in L / (mmol s)
PEAK_INPUT_MMOL_L = 4.4  # doi 10.1002/mrm.27954
TISSUE_G_PER_ML = 1.05
RIGHT_ARRIVAL_S, LEFT_ARRIVAL_S, TISSUE_DELAY_S = 7.0, 11.0, 1.5
FERMI_SHOULDER_S, FERMI_DECAY_PER_S = 3.0, 0.25


def _bolus_mmol_l(since_s: Doubles, rise_s: float) -> Doubles:
    """A gamma variate, and a plateau from recirculation."""
    x = np.maximum(since_s, 0) / rise_s
    return np.asarray(PEAK_INPUT_MMOL_L * (x**3 * np.exp(3 - 3 * x) + 0.14 * (1 - np.exp(-((x / 3) ** 3)))))


def concentration_mmol_l(time_s: float, flow_ml_min_g: Doubles) -> Doubles:
    """The agent in each tissue: the left ventricle's curve convolved with flow times a Fermi function."""
    step_s = 0.05
    age_s = np.arange(step_s / 2, 60, step_s)
    k = FERMI_DECAY_PER_S
    retained = (1 + np.exp(-k * FERMI_SHOULDER_S)) / (1 + np.exp(k * (age_s - FERMI_SHOULDER_S)))
    uptake = step_s * retained @ _bolus_mmol_l(time_s - LEFT_ARRIVAL_S - TISSUE_DELAY_S - age_s, 4.0)
    concentration = flow_ml_min_g * TISSUE_G_PER_ML / 60 * uptake
    concentration[Tissue.RIGHT_BLOOD] = 1.25 * _bolus_mmol_l(np.array(time_s - RIGHT_ARRIVAL_S), 3.2)
    concentration[Tissue.LEFT_BLOOD] = _bolus_mmol_l(np.array(time_s - LEFT_ARRIVAL_S), 4.0)
    return np.asarray(concentration)
