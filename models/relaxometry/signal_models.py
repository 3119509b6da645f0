"""The signal models, each as the family of curves S = A - B exp(-t / T) that the solver may choose from.

Each argument is a range. If its two ends are equal, that parameter is held, and the model has two free ones.
"""

from stillheart.models.relaxometry.exponential import Exponentials

APPARENT_T1_RANGE_MS = (30.0, 6000.0)
T1_RANGE_MS = (30.0, 5000.0)  # beyond pure water
T2_RANGE_MS = (4.0, 1000.0)


def inversion_recovery(ratio: tuple[float, float]) -> Exponentials:
    """S = A - B exp(-TI / T1*), with B / A = 1 + efficiency T1 / T1* within `ratio` (Messroghli, MRM 2004;52:141)."""
    return Exponentials((1.0, ratio[0]), (1.0, ratio[1]), APPARENT_T1_RANGE_MS)


def saturation_recovery(efficiency: tuple[float, float]) -> Exponentials:
    """S = A (1 - eta exp(-TS / T1)), with eta within `efficiency` (Chow et al., MRM 2014;71:2082)."""
    return Exponentials((1.0, efficiency[0]), (1.0, efficiency[1]), T1_RANGE_MS)


def t2_decay(constant: tuple[float, float]) -> Exponentials:
    """S = M (exp(-TE / T2) + c), with c within `constant` (Akcakaya et al., doi 10.1002/mrm.25377)."""
    return Exponentials((constant[0], -1.0), (constant[1], -1.0), T2_RANGE_MS)
