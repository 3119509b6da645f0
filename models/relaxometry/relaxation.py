"""Maps of a time constant from frames that never change sign, as after a T2 preparation or a saturation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stillheart.models.core.arrays import Floats, Mask
from stillheart.models.relaxometry import validity
from stillheart.models.relaxometry.curve_model import CurveModel, RelaxationMap
from stillheart.models.relaxometry.exponential import ExponentialFit, Exponentials, Polarity, signals
from stillheart.models.relaxometry.noise import local_noise

CHANCE_OF_MISFIT = 0.001  # a residual that noise gives less often than this is the pixel's own
NEARLY_BRIGHTEST = 0.9  # empirical: an incomplete recovery or a breath may dim a frame by less
MIN_CHANGE = 2.0  # in SDs of the noise: a pixel whose samples span less shows no curve


@dataclass(frozen=True)
class Relaxation(CurveModel):
    """The `CurveModel` of frames that never change sign. `family` holds the curves to choose from."""

    family: Exponentials

    def __post_init__(self) -> None:
        if not self.can_fit(self.used):
            n_times, n = len(np.unique(self.timing.time_ms[self.used])), self.n_parameters
            raise ValueError(
                f"{self.used.sum()} of the {len(self.used)} frames can be used, at {n_times} different {self.name}s; "
                f"a fit of {n} parameters with an SD needs {n + 1} frames at {n} times or more"
            )

    @property
    def n_parameters(self) -> int:
        """Two or three."""
        return self.family.n_parameters

    def can_fit(self, used: Mask) -> bool:
        """Whether these frames fix the parameters, and leave a residual for the SD."""
        return len(np.unique(self.timing.time_ms[used])) >= self.n_parameters and int(used.sum()) > self.n_parameters

    def curves(self, samples: NDArray[Any], used: Mask) -> ExponentialFit:
        """The curves of magnitude `samples` (frame, pixel) that are scaled to about 1."""
        frames = self.in_order(used)
        return self.family.fit(samples[frames], self.timing.of(frames), Polarity.KNOWN)


def rises(frames: NDArray[Any], times: Floats) -> bool:
    """Whether the `frames` (frame, row, column) grow brighter with their `times`, and are about brightest at the last.

    Motion hardly changes a frame's mean, so this shows times that belong to other frames.
    """
    levels = np.abs(frames).mean(axis=(1, 2), dtype=float)
    first, last = (levels[times == end].max() for end in (times.min(), times.max()))
    return bool(last > first and last > NEARLY_BRIGHTEST * levels.max())


def fit_relaxation(frames: NDArray[Any], model: Relaxation) -> RelaxationMap:
    """Fit the magnitude of every pixel of the `frames` (frame, row, column) that the `model` uses."""
    used = model.used
    shape, magnitudes = (frames.shape[1], frames.shape[2]), np.abs(frames).reshape(len(frames), -1)
    scale = magnitudes[used].max()
    magnitudes = np.where(used[:, None], magnitudes, 0) / scale
    chosen, freedom = magnitudes[used], int(used.sum()) - model.n_parameters
    brightness = np.sqrt(np.mean(chosen**2, axis=0))
    body = magnitudes[:, validity.body_sample(chosen, brightness)]
    rough_noise = validity.noise_level(model.curves(body, used), freedom)

    tissue = (brightness > validity.MIN_SIGNAL_TO_NOISE * rough_noise).reshape(shape)
    samples = magnitudes[:, tissue.ravel()]
    curves = model.curves(samples, used)

    def as_map(values: NDArray[Any]) -> Floats:
        whole = np.full(shape, np.nan, np.float32)
        whole[tissue] = values
        return whole

    def determined(fit: ExponentialFit) -> Mask:
        shortest_ms, longest_ms = model.family.time_range_ms
        inside = (fit.time_ms > validity.AT_LIMIT * shortest_ms) & (fit.time_ms < longest_ms / validity.AT_LIMIT)
        return np.asarray(inside & changing)

    changing = np.ptp(samples[used], axis=0) > MIN_CHANGE * rough_noise
    errors, timing = np.zeros((len(chosen), *shape), np.float32), model.timing.of(used)
    errors[:, tissue] = samples[used] - signals(curves.a, curves.b, curves.time_ms, timing)
    noise = local_noise(errors, freedom, brightness.reshape(shape), as_map(determined(curves)) == 1)[tissue]

    # Noise lifts a magnitude to about the root of S^2 + noise^2, which would flatten the dark end of the curve.
    curves = model.curves(np.sqrt(np.maximum(samples**2 - noise**2, 0)), used)
    good = determined(curves)
    least_to_explain = curves.residual / float(np.sqrt(special.chdtri(freedom, CHANCE_OF_MISFIT) / freedom))
    _, sd_ms = model.time_and_sd_ms(curves._replace(robust_residual=np.maximum(noise, least_to_explain)))
    good &= np.isfinite(sd_ms)
    time_ms, sd_ms = (as_map(np.where(good, values, np.nan)) for values in (curves.time_ms, sd_ms))
    residual, noise = as_map(scale * curves.residual), as_map(scale * noise)
    return RelaxationMap(time_ms, sd_ms, ~np.isnan(time_ms), residual, noise, model)
