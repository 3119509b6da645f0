"""T1 from the inversion-recovery curve of each of a list of pixels."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import TINY, Floats, Mask, checked_marks, checked_pixels
from stillheart.models.relaxometry.curve_model import CurveModel
from stillheart.models.relaxometry.exponential import ExponentialFit, Polarity, signals
from stillheart.models.relaxometry.readouts import RestFactors
from stillheart.models.relaxometry.signal_models import inversion_recovery
from stillheart.models.relaxometry.steps import Timing

MIN_INVERSION_TIMES = 4  # three parameters, and one residual for the SD
MIN_LONGEST_TI_MS = 50.0
# B / A is 1 + efficiency T1 / T1*. The limits allow an inversion that turns over only 0.3 of the magnetisation, and
# readouts that hold it at 0.4 of equilibrium.
INVERSIONS = inversion_recovery(ratio=(1.3, 3.5))
FULL_INVERSIONS = inversion_recovery(ratio=(2.0, 2.0))
CHANCE_GAIN = 25.0  # in variances: by chance, a third parameter gains more than this in under 1 pixel of 200
# Both are empirical. Near an edge, real curves misfit by this share of A, and a free fit then finds too low a B / A.
MODEL_ERROR, SHALLOWEST = 0.025, 1.6
UNSURE_DEPTH = 0.5  # empirical: of A. A first sample that lies further below zero shows the inversion beyond doubt
NO_INVERSIONS = inversion_recovery(ratio=(0.0, 1.1))  # from a constant to just past saturation


@dataclass(frozen=True)
class PixelFit:
    """The fit of a list of pixels. No value is withheld, not even that of air.

    Attributes
    ----------
    t1_ms, sd_ms
        (pixel,): T1 and its standard deviation.
    residuals
        (frame, pixel): the magnitude of each sample less that of the curve, in the samples' units. For a frame that
        was not used, this is the error with which the others predict it.
    """

    t1_ms: Floats
    sd_ms: Floats
    residuals: Floats


@dataclass(frozen=True)
class Recovery(CurveModel):
    """The `CurveModel` of an inversion recovery.

    Attributes
    ----------
    look_locker
        Whether T1 is T1* (B / A - 1) / efficiency, and not T1* itself.
    efficiency
        That of the inversion.
    polarity
        Whether the phase or sign of the frames is to be believed.
    """

    look_locker: bool
    efficiency: float
    polarity: Polarity
    inverts: ClassVar[bool] = True

    @property
    def n_parameters(self) -> int:
        """Three."""
        return INVERSIONS.n_parameters

    def as_fitted(self, samples: NDArray[Any]) -> Floats:
        """With their signs, if those are believed."""
        if self.polarity is Polarity.LOST:
            return super().as_fitted(samples)
        return signed(samples, self.in_order(self.used)[-1])

    def can_fit(self, used: Mask) -> bool:
        """Whether these frames have enough different times."""
        return len(np.unique(self.timing.time_ms[used])) >= MIN_INVERSION_TIMES

    def fit(self, samples: ArrayLike, used: ArrayLike | None = None) -> PixelFit:
        """Fit chosen pixels, such as `images[:, wall]`. A few hundred take a fraction of a millisecond.

        To try two frames with their inversion times exchanged, exchange their rows of `samples`.

        Parameters
        ----------
        samples
            (frame, pixel): all frames of the series, in their order. Those that are not used must be finite too.
        used
            (frame,): the frames that enter this fit. By default, those that entered the map.

        Raises
        ------
        ValueError
            If the samples have another shape or are not finite, or fewer than four inversion times are used.
        """
        values = checked_pixels(samples, ("frame", "pixel"))
        if len(values) != len(self.used):
            raise ValueError(f"the samples have {len(values)} frames, but the series has {len(self.used)}")
        chosen = self.used if used is None else checked_marks(used, len(values), "used")
        check_inversion_times(self.timing.time_ms[chosen])
        scale = max(np.abs(values[chosen]).max(), np.float32(TINY))
        curves = self.curves(values / scale, chosen)
        fitted = signals(curves.a, curves.b, curves.time_ms, self.timing)
        return PixelFit(*self.time_and_sd_ms(curves), np.abs(values) - scale * np.abs(fitted))

    def curves(self, samples: NDArray[Any], used: Mask) -> ExponentialFit:
        """The curves of `samples` (frame, pixel) that are scaled to about 1."""
        frames = self.in_order(used)
        ordered, timing = self.as_fitted(samples)[frames], self.timing.of(frames)
        curves = INVERSIONS.fit(ordered, timing, self.polarity)
        _hold_unseen_inversions(curves, ordered, timing, self.polarity)
        return curves

    def closest_curves(self, samples: NDArray[Any], used: Mask) -> ExponentialFit:
        """With B / A free in every pixel."""
        frames = self.in_order(used)
        return INVERSIONS.fit(self.as_fitted(samples)[frames], self.timing.of(frames), self.polarity)

    def time_and_sd_ms(self, curves: ExponentialFit) -> tuple[Floats, Floats]:
        """T1 and its standard deviation. They may be NaN for a pixel without signal."""
        if not self.look_locker:
            return super().time_and_sd_ms(curves)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratio, by_ratio = curves.b / curves.a, curves.time_ms / np.float32(self.efficiency)
            if len(self.timing.rest_ms) > 1:
                by_ratio *= self._rest_factors.at(curves.time_ms, ratio)
            t1_ms, by_b = by_ratio * (ratio - 1), by_ratio / curves.a
            return t1_ms, curves.sd(-ratio * by_b, by_b, t1_ms)

    @functools.cached_property
    def _rest_factors(self) -> RestFactors:
        frames = self.in_order(self.used)

        def t1_of(samples: Floats, timing: Timing) -> Floats:
            curves = INVERSIONS.fit(samples[frames], timing.of(frames), Polarity.LIKELY)
            return np.asarray(curves.time_ms * (curves.b / curves.a - 1))

        return RestFactors.simulate(self.timing, self.efficiency, t1_of)


def _hold_unseen_inversions(curves: ExponentialFit, samples: Floats, timing: Timing, polarity: Polarity) -> None:
    """Replace the `curves` that cross zero before their first sample by ones with B / A = 2, if those fit as well.

    Without a negative sample, B is a long extrapolation and the Look-Locker factor is mostly noise. But T1 is then so
    short, as in blood after contrast, that the readouts hardly drive it, and the factor is known to be near 1.
    """
    first_ti_ms = timing.time_ms.min()
    short = np.flatnonzero(curves.b * np.exp(-first_ti_ms / curves.time_ms) < (1 + UNSURE_DEPTH) * curves.a)
    if not len(short):
        return
    held = FULL_INVERSIONS.fit(samples.take(short, axis=1), timing, polarity)
    freedom = len(samples) - INVERSIONS.n_parameters
    shallow = curves.b[short] < SHALLOWEST * curves.a[short]
    usual = np.maximum(curves.residual[short], shallow * MODEL_ERROR * curves.a[short])
    as_good = (freedom + 1) * held.residual**2 <= (freedom + CHANCE_GAIN) * usual**2
    curves.replace_at(short, held, as_good & (held.time_ms * np.log(2) < first_ti_ms))


def without_inversion(magnitudes: Floats, ti_ms: NDArray[Any]) -> ExponentialFit:
    """The best curves that no inversion gives, for `magnitudes` (frame, pixel) that are scaled to about 1."""
    return NO_INVERSIONS.fit(magnitudes, Timing.at_equilibrium(ti_ms), Polarity.KNOWN)


def signed(samples: NDArray[Any], last: int | np.intp = -1) -> Floats:
    """Real `samples` (frame, pixel) as they are, and complex ones negative where they point away from the `last`."""
    if not np.iscomplexobj(samples):
        return samples.copy()
    return np.asarray(np.copysign(np.abs(samples), (samples * samples[last].conj()).real))


def check_inversion_times(ti_ms: NDArray[Any]) -> None:
    """Refuse times that cannot give a T1 map."""
    if (count := len(np.unique(ti_ms))) < MIN_INVERSION_TIMES:
        raise ValueError(
            f"there are {count} different inversion times with an image; "
            f"a T1 map with SD needs at least {MIN_INVERSION_TIMES}"
        )
    if ti_ms.min() < 0 or ti_ms.max() < MIN_LONGEST_TI_MS:
        raise ValueError(f"the inversion times run from {ti_ms.min():g} to {ti_ms.max():g}; are they in milliseconds?")
