"""The tissues of a drawn slice, and the ranges from which each patient's values are drawn."""

import enum
from typing import NamedTuple

Range = tuple[float, float]


class Tissue(enum.Enum):
    """What a layer of paint is made of. ORGAN stands for any that has no entry of its own."""

    LEFT_BLOOD = enum.auto()
    RIGHT_BLOOD = enum.auto()
    VEIN = enum.auto()
    MYOCARDIUM = enum.auto()
    SCAR = enum.auto()
    CLOT = enum.auto()  # a thrombus, or the core of an infarct that no blood reaches
    FAT = enum.auto()
    MUSCLE = enum.auto()
    LIVER = enum.auto()
    SPLEEN = enum.auto()
    ORGAN = enum.auto()
    FLUID = enum.auto()
    LUNG = enum.auto()
    DARK = enum.auto()  # bone, gas and fibrous sheets
    AIR = enum.auto()


class Ranges(NamedTuple):
    """A tissue's values at 1.5 to 3 T, in health and disease.

    `brightness` is the fully recovered signal over that of blood. `uptake` is the late concentration of the agent over
    that in blood, and `flow_per_s` the rate at which a first pass brings it in.
    """

    brightness: Range
    t1_ms: Range
    t2_ms: Range
    uptake: Range
    flow_per_s: Range


BLOOD = Ranges((1, 1), (1350, 2100), (120, 280), (1, 1), (1, 1))
RANGES = {
    Tissue.LEFT_BLOOD: BLOOD,
    Tissue.RIGHT_BLOOD: BLOOD,
    Tissue.VEIN: Ranges((0.6, 1.2), (1300, 2000), (80, 220), (0.9, 1), (0.05, 0.2)),
    Tissue.MYOCARDIUM: Ranges((0.3, 0.95), (850, 1400), (35, 65), (0.3, 0.68), (0.008, 0.07)),
    Tissue.SCAR: Ranges((0.45, 1), (1000, 1650), (45, 90), (0.7, 2.7), (0.002, 0.015)),
    Tissue.CLOT: Ranges((0.3, 0.9), (650, 1400), (25, 80), (0.01, 0.3), (0.0001, 0.001)),
    Tissue.FAT: Ranges((0.9, 2.8), (200, 420), (60, 140), (0.02, 0.15), (0.0002, 0.002)),
    Tissue.MUSCLE: Ranges((0.2, 0.8), (800, 1400), (25, 50), (0.1, 0.3), (0.0005, 0.004)),
    Tissue.LIVER: Ranges((0.25, 1.1), (450, 950), (28, 60), (0.3, 0.65), (0.002, 0.02)),
    Tissue.SPLEEN: Ranges((0.5, 1.2), (950, 1550), (55, 120), (0.4, 1.1), (0.015, 0.09)),
    Tissue.ORGAN: Ranges((0.2, 1.3), (500, 1800), (30, 150), (0.1, 1), (0.001, 0.05)),
    Tissue.FLUID: Ranges((0.6, 2.2), (1500, 3800), (150, 1200), (0.001, 0.1), (0.00001, 0.0001)),
    Tissue.LUNG: Ranges((0.02, 0.45), (900, 1600), (30, 80), (0.6, 1), (0.05, 0.3)),
    Tissue.DARK: Ranges((0.01, 0.25), (400, 1200), (15, 50), (0.05, 0.5), (0.0002, 0.003)),
    Tissue.AIR: Ranges((1e-4, 1e-4), (1000, 1000), (50, 50), (1e-3, 1e-3), (1e-5, 1e-5)),
}
