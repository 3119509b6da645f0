"""Whether the frames of a T2 map had equal times in which to recover."""

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry.t2 import SATURATED_TE_MS

MUSCLE_T1_MS = 1200.0  # native, at 3 T; a shorter one recovers better
MAX_UNEVEN_RECOVERY = 0.09  # a frame takes about half the magnetisation, so this changes the signal by about 5%
UNEVEN = "the rests between the frames were unequal, as after an early trigger; check the ECG, and repeat the scan"


def recovery_doubt(time_s: Doubles, te_ms: Doubles) -> str:
    """Why frames with these times and preparations give a biased T2, or an empty string.

    After a rest of length t, a share exp(-t / T1) of what the last frame took is still missing. Where that share is the
    same for every frame it is the sequence's own bias. Where it differs, the fit takes the difference for decay.
    """
    order = np.argsort(time_s)
    rests_ms = 1000 * np.diff(time_s[order])[te_ms[order[1:]] < SATURATED_TE_MS]  # a saturation forgets its rest
    return UNEVEN if len(rests_ms) > 1 and np.ptp(np.exp(-rests_ms / MUSCLE_T1_MS)) > MAX_UNEVEN_RECOVERY else ""
