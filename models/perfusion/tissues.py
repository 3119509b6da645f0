"""The kinds of tissue that a curve is held against, and what is usual in each.

The parameters are those of `responses`. Every value here is empirical. Those of muscle are round values for the human
heart: of the agent that passes, 63% stays behind at 1 mL/min/g and 45% at 3, and the vessels widen as the flow rises.
"""

from typing import NamedTuple

import numpy as np


class Prior(NamedTuple):
    """A normal distribution. Its `mean` holds at 1 mL/min/g, and changes by `slope` times ln F."""

    mean: float
    sd: float
    slope: float = 0.0


def _log(median: float, log_sd: float, exponent: float = 0.0) -> Prior:
    return Prior(float(np.log(median)), log_sd, exponent)


class Kind(NamedTuple):
    """One kind of tissue, with the `odds` of meeting it."""

    odds: float
    log_transit_s: Prior
    shoulder: Prior
    logit_extraction: Prior
    log_washout_per_s: Prior
    log_dispersion_s: Prior


_EXPONENTIAL, _PLUG = Prior(-3, 0.5), Prior(7, 3)  # shoulders
_NO_EXTRACTION, _SOME_EXTRACTION = Prior(-6, 0.5), Prior(-0.7, 0.8)
_MUSCLE_WASHOUT, _SLOW_WASHOUT = _log(0.028, 0.35, 0.55), _log(0.018, 0.55)
_NO_DISPERSION = _log(0.1, 0.5)

KINDS = (
    # Heart muscle. Under stress, blood passes faster than a bolus can show, and the flow then rests on these values.
    # The transit times vary widely from one capillary to the next.
    Kind(1.0, _log(1.9, 0.2, -0.45), _EXPONENTIAL, Prior(0.55, 0.2, -0.7), _MUSCLE_WASHOUT, _log(0.5, 0.35)),
    # They are all alike, which extracts more.
    Kind(0.4, _log(5.7, 0.25, -0.9), _PLUG, Prior(1.5, 0.4, -1.3), _MUSCLE_WASHOUT, _log(0.15, 0.5)),
    # These have a transit that the bolus can show, and nothing in them depends on the flow.
    Kind(0.3, _log(12, 0.8), _EXPONENTIAL, _NO_EXTRACTION, _SLOW_WASHOUT, _NO_DISPERSION),  # one compartment
    Kind(0.3, _log(8, 0.7), Prior(0, 1.5), _NO_EXTRACTION, _SLOW_WASHOUT, _NO_DISPERSION),  # the plain Fermi model
    Kind(0.2, _log(8, 0.4), _EXPONENTIAL, _SOME_EXTRACTION, _SLOW_WASHOUT, _NO_DISPERSION),
    Kind(0.1, _log(5, 0.4), _PLUG, _SOME_EXTRACTION, _SLOW_WASHOUT, _NO_DISPERSION),
)
