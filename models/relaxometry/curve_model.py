"""What MOLLI, SASHA and T2 have in common: curves that their frames sample, and the map that those give."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import Floats, Mask, checked_marks
from stillheart.models.relaxometry.exponential import ExponentialFit, signals
from stillheart.models.relaxometry.steps import Timing

MAX_LEVERAGE = 0.75  # empirical; the others say next to nothing of a frame with more

Model = TypeVar("Model", bound="CurveModel")


@dataclass(frozen=True)
class CurveModel(ABC):
    """How the frames of one series are fitted.

    Attributes
    ----------
    timing
        Where each frame samples the curve, and any rests that the fit allows for.
    used
        (frame,): the frames that enter the map.
    name
        What a user calls those times.
    inverts
        Whether the signal changes sign.
    """

    timing: Timing
    used: Mask
    name: str
    inverts: ClassVar[bool] = False

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """Two or three."""

    @property
    def freedom(self) -> int:
        """The degrees of freedom of a pixel's residual."""
        return int(self.used.sum()) - self.n_parameters

    def as_fitted(self, samples: NDArray[Any]) -> Floats:
        """New real samples (frame, pixel) that give the same curves, and can be averaged."""
        return np.asarray(np.abs(samples))

    @abstractmethod
    def can_fit(self, used: Mask) -> bool:
        """Whether these frames fix the parameters, and leave a residual for the SD."""

    @abstractmethod
    def curves(self, samples: NDArray[Any], used: Mask) -> ExponentialFit:
        """The curves of `samples` (frame, pixel) that are scaled to about 1, from the frames that are `used`."""

    def closest_curves(self, samples: NDArray[Any], used: Mask) -> ExponentialFit:
        """The same by least squares alone, if `curves` knows more than that."""
        return self.curves(samples, used)

    def time_and_sd_ms(self, curves: ExponentialFit) -> tuple[Floats, Floats]:
        """The relaxation time and its standard deviation. They may be NaN for a pixel without signal."""
        with np.errstate(invalid="ignore", over="ignore"):
            return curves.time_ms, curves.sd(0.0, 0.0, curves.time_ms)

    def fitted(self, samples: NDArray[Any], used: Mask) -> Floats:
        """The signed curves (frame, pixel) that the `used` frames give, at the times of all."""
        curves = self.curves(samples, used)
        return signals(curves.a, curves.b, curves.time_ms, self.timing)

    def predicted(self, magnitudes: Floats) -> Floats:
        """For each sample of `magnitudes` (frame, pixel), the signed value that the fit of the other frames predicts.

        One fit serves all. Without frame t, its residual r would be r / (1 - h), where the leverage h is the variance
        of the fitted value under noise of SD 1.
        """
        curves = self.curves(magnitudes, self.used)
        fitted = signals(curves.a, curves.b, curves.time_ms, self.timing)
        elapsed = self.timing.time_ms[:, None] / curves.time_ms
        remaining = np.exp(-elapsed)
        with np.errstate(invalid="ignore", over="ignore"):
            leverage = curves.variance(1.0, -remaining, -curves.b * elapsed * remaining)
        samples = np.copysign(magnitudes, fitted)
        return np.asarray(samples - (samples - fitted) / (1 - np.nan_to_num(leverage).clip(0, MAX_LEVERAGE)))

    def precision_lost(self, magnitudes: Floats, used: Mask) -> float:
        """The usual SD of `magnitudes` (frame, pixel) from the frames that are `used`, over that from all frames."""
        exact = np.abs(self.fitted(magnitudes / magnitudes[used].max(), used))

        def sd_ms(frames: Mask) -> Floats:
            curves = self.curves(exact, frames)
            return self.time_and_sd_ms(curves._replace(robust_residual=np.ones_like(curves.residual)))[1]

        with np.errstate(divide="ignore", invalid="ignore"):
            return max(float(np.median(np.nan_to_num(sd_ms(used) / sd_ms(np.ones_like(used)), nan=1))), 1.0)

    def in_order(self, used: Mask) -> NDArray[np.intp]:
        """The numbers of these frames by their times, so that the order in which they came changes no bit."""
        order = np.argsort(self.timing.time_ms, kind="stable")
        return order[used[order]]

    def of(self: Model, numbers: NDArray[np.intp]) -> Model:
        """The model of some of the frames."""
        return dataclasses.replace(self, timing=self.timing.of(numbers), used=self.used[numbers])


@dataclass(frozen=True)
class RelaxationMap:
    """A map of T1 or T2, and how it was made.

    Attributes
    ----------
    time_ms, sd_ms
        (row, column): the relaxation time and its standard deviation. Both are NaN where not `valid`.
    valid
        (row, column): where the signal stands above the noise and follows a curve that the times can fix. A noisy pixel
        is valid, and has a large `sd_ms`.
    residual
        (row, column): the RMS misfit in the images' units, per degree of freedom, so that it is about `noise` where
        the model holds. Failed fits have one too. It is NaN in air, which is not fitted.
    noise
        (row, column): the standard deviation of the noise in the images' units, as far as it is left in the samples
        that were fitted.
    amplitude
        (row, column): the greatest magnitude of those samples.
    model
        The curves that were fitted.
    """

    time_ms: Floats
    sd_ms: Floats
    valid: Mask
    residual: Floats
    noise: Floats
    amplitude: Floats
    model: CurveModel

    @property
    def used(self) -> Mask:
        """(frame,): the frames that entered the fit."""
        return self.model.used


def frames_to_use(frames: NDArray[Any], used: ArrayLike | None) -> Mask:
    """(frame,): those of the `frames` that are marked as `used`, or all, but for the blank ones."""
    shown = np.asarray(frames.any(axis=(1, 2)))
    return shown if used is None else shown & checked_marks(used, len(frames), "used")
