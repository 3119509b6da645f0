"""Maps of a time constant from frames that never change sign, as after a T2 preparation or a saturation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats, Mask
from stillheart.models.core.storage import ceiling_of
from stillheart.models.relaxometry import validity
from stillheart.models.relaxometry.curve_model import CurveModel, RelaxationMap
from stillheart.models.relaxometry.exponential import ExponentialFit, Exponentials, Polarity
from stillheart.models.relaxometry.noise import rough_noise
from stillheart.models.relaxometry.pixels import fit_pixels

NEARLY_BRIGHTEST = 0.9  # empirical: an incomplete recovery or a breath may dim a frame by less


@dataclass(frozen=True)
class Relaxation(CurveModel):
    """The `CurveModel` of frames that never change sign. `family` holds the curves to choose from.

    For the map, each frame is divided by its share in `gains` (frame,), for the signal that short rests cost.
    """

    family: Exponentials
    gains: Floats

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


def fit_relaxation(frames: NDArray[Any], model: Relaxation, ceiling: float | None, denoise: bool) -> RelaxationMap:
    """Fit the magnitude of every pixel of the `frames` (frame, row, column) that the `model` uses."""
    used, magnitudes = model.used, np.abs(frames)
    scale = magnitudes[used].max()
    magnitudes[~used] = 0
    magnitudes /= scale * model.gains[:, None, None]
    brightest = magnitudes.max(axis=0)
    tissue = brightest > validity.MIN_PEAK_TO_NOISE * rough_noise(magnitudes[used], brightest >= brightest.mean())

    found = fit_pixels(magnitudes, model, tissue, ceiling_of(frames, ceiling) / scale, denoise)
    time_ms, sd_ms = model.time_and_sd_ms(found.with_noise(model.freedom))
    shortest_ms, longest_ms = model.family.time_range_ms
    good = (time_ms > validity.AT_LIMIT * shortest_ms) & (time_ms < longest_ms / validity.AT_LIMIT)
    good &= found.fixed & validity.shows_a_curve(found.magnitudes, found.noise) & np.isfinite(sd_ms)
    return found.map_of(time_ms, sd_ms, good, scale, model)
