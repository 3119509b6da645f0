"""The arterial input: the left ventricle's enhancement, and whether it can be known as a concentration."""

from dataclasses import dataclass

import numpy as np
import scipy

from stillheart.models.core.arrays import TINY, Doubles, checked_times
from stillheart.models.perfusion.concentration import TOO_NOISY, Conversion, SaturationRecovery, UnknownScaleError

# All are empirical.
FIRST_PASS_RANGE_S = (18.0, 25.0)  # after the input has risen halfway; with less, a low flow is ill determined
FIRST_SIGN, TROUGH = 0.06, 0.02  # of the peak: where the bolus starts, and how near its lowest it has stopped falling
MAX_RECOVERY = 0.95  # of the highest possible signal; beyond it, the least error decides the concentration
MAX_NOISE_ERROR = 0.07  # the SD of the input's area that the noise of its scale may cause
SATURATED = "the arterial input is saturated"


@dataclass(frozen=True)
class ArterialInput:
    """The left ventricle's enhancement over time. Frames may be missing.

    Attributes
    ----------
    curve
        (frame,): the concentration in whole blood in mmol/L or, with a reason `why_relative`, the rise of the signal.
    time_s
        (frame,): when each value was measured, rising.
    why_relative
        Why the signal could not be converted to a concentration. It is empty if it was.
    caveat
        What that conversion had to take for granted, if anything.

    Raises
    ------
    ValueError
        Unless there are two or more finite values, each with its time, and the times rise.
    """

    curve: Doubles
    time_s: Doubles
    why_relative: str = ""
    caveat: str = ""

    def __post_init__(self) -> None:
        curve = np.asarray(self.curve, float)
        time_s = checked_times(self.time_s, curve.size, "time_s")
        if curve.ndim != 1 or curve.size < 2 or not np.isfinite(curve).all() or not (np.diff(time_s) > 0).all():
            raise ValueError("an arterial input must be two or more finite values, at times that rise")
        object.__setattr__(self, "curve", curve)
        object.__setattr__(self, "time_s", time_s)

    def at(self, time_s: Doubles) -> Doubles:
        """The curve between its frames, by a cubic spline, which also restores a peak whose frame was lost.

        Parameters
        ----------
        time_s
            Of any shape. Beyond the frames, the curve is held at its ends.

        Returns
        -------
        numpy.ndarray
            In that shape.
        """
        return np.asarray(
            scipy.interpolate.CubicSpline(self.time_s, self.curve)(np.clip(time_s, self.time_s[0], self.time_s[-1]))
        )

    @property
    def risen_s(self) -> float:
        """The time of the first frame above half the peak."""
        return float(self.time_s[np.argmax(self.curve > self.curve.max() / 2)])

    @property
    def arrival_s(self) -> float:
        """The time of the last frame before the bolus."""
        before = (self.time_s < self.risen_s) & (self.curve <= FIRST_SIGN * self.curve.max())
        return float(self.time_s[before].max(initial=self.time_s[0]))

    @property
    def passed_s(self) -> float:
        """When the first pass has ended: the curve has stopped falling, and recirculation takes over."""
        earliest_s, latest_s = np.add(self.risen_s, FIRST_PASS_RANGE_S)
        window = (self.time_s >= earliest_s) & (self.time_s <= latest_s)
        if not window.any():
            return float(min(self.time_s[-1], latest_s))
        tail = self.curve[window]
        return float(self.time_s[window][np.argmax(tail <= tail.min() + TROUGH * self.curve.max())])


def converted(
    signal: Doubles,
    time_s: Doubles,
    n_baseline: int,
    sequence: SaturationRecovery,
    proton_density: float | None,
    baseline_sd: float,
) -> ArterialInput:
    """The input in mmol/L from the blood's `signal` (frame,), whose mean before the bolus has the SD `baseline_sd`.

    Raises `UnknownScaleError` if the signal has no known scale, or is too saturated or too noisy to be converted.
    """
    baseline = float(signal[:n_baseline].mean())
    conversion = Conversion(sequence, baseline, proton_density, blood=True)
    if conversion.recovery(signal.max()) > MAX_RECOVERY:
        raise UnknownScaleError(SATURATED)
    found = ArterialInput(conversion.concentration_mmol_l(signal, n_baseline), time_s)
    if conversion.by_proton_density:
        return found

    # The baseline is the faintest part of the curve, and near saturation an error in it grows several times over.
    dimmer = Conversion(sequence, baseline - baseline_sd, None, blood=True)
    passing = time_s <= found.passed_s
    ratio = dimmer.concentration_mmol_l(signal, n_baseline)[passing].sum() / (found.curve[passing].sum() + TINY)
    if ratio > 1 + MAX_NOISE_ERROR:
        raise UnknownScaleError(TOO_NOISY)
    return found


def without_decay(first: Doubles, second: Doubles, te_ms: tuple[float, float]) -> Doubles:
    """The signal at an echo time of zero, from that of two echoes: S0 = S1 (S1 / S2)^(TE1 / (TE2 - TE1))."""
    ratio = np.divide(first, second, out=np.ones_like(first), where=(first > 0) & (second > 0))
    return np.asarray(first * ratio ** (te_ms[0] / (te_ms[1] - te_ms[0])))
