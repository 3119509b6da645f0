"""The curves of an image's pixels: first each alone, and then with the neighbours that are like it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stillheart.models.core.arrays import Floats, Mask, rms
from stillheart.models.relaxometry import validity
from stillheart.models.relaxometry.curve_model import CurveModel, RelaxationMap
from stillheart.models.relaxometry.exponential import ExponentialFit, signals
from stillheart.models.relaxometry.layout import laid_out
from stillheart.models.relaxometry.neighbours import average_alike
from stillheart.models.relaxometry.noise import local_noise

CHANCE_OF_MISFIT = 0.001  # a residual that noise gives less often than this is the pixel's own
NEAR_CEILING = 0.98  # resampling leaves a clipped sample above this share of the ceiling


@dataclass(frozen=True)
class PixelCurves:
    """The fit of the pixels that are `tissue` (row, column). The other arrays are (..., pixel), in the samples' scale.

    Attributes
    ----------
    magnitudes
        Those of the frames in use that the `curves` were fitted to, in the order of their times.
    noise, noise_share
        The SD of the noise that is left in them, and that as a share of the frames' own.
    fixed
        Whether enough of them lie under the ceiling.
    """

    tissue: Mask
    curves: ExponentialFit
    magnitudes: Floats
    noise: Floats
    noise_share: Floats
    fixed: Mask

    def as_map(self, values: NDArray[Any], where: Mask | bool = True) -> Floats:
        """(row, column), with NaN for the pixels that are not tissue, or not marked in `where`."""
        whole = np.full(self.tissue.shape, np.nan, np.float32)
        whole[self.tissue] = np.where(where, values, np.nan)
        return whole

    def map_of(self, time_ms: Floats, sd_ms: Floats, good: Mask, scale: float, model: CurveModel) -> RelaxationMap:
        """The map that has these values where they are `good`, for images whose samples were divided by `scale`."""
        values_ms = self.as_map(time_ms, good)
        sizes = (self.as_map(scale * each) for each in (self.curves.residual, self.noise, self.magnitudes.max(axis=0)))
        residual, noise, amplitude = sizes
        return RelaxationMap(
            values_ms, self.as_map(sd_ms, good), ~np.isnan(values_ms), residual, noise, amplitude, model
        )

    def with_noise(self, freedom: int) -> ExponentialFit:
        """The curves, with an SD from the noise around them or else from a residual that noise cannot explain.

        A smaller residual is mostly the model's own error, which repeats of the scan share.
        """
        least_to_explain = self.curves.residual / float(np.sqrt(special.chdtri(freedom, CHANCE_OF_MISFIT) / freedom))
        return self.curves._replace(robust_residual=np.maximum(self.noise, least_to_explain * self.noise_share))


def fit_pixels(frames: NDArray[Any], model: CurveModel, tissue: Mask, ceiling: float, denoise: bool) -> PixelCurves:
    """Fit the `tissue` in `frames` (frame, row, column) that are scaled to about 1, and clipped at a `ceiling`."""
    order, pixels = model.in_order(model.used), np.flatnonzero(tissue)
    samples = model.as_fitted(frames.reshape(len(frames), -1).take(pixels, axis=1))
    clipped = (np.abs(samples) > NEAR_CEILING * ceiling) & model.used[:, None]
    curves = model.closest_curves(samples, model.used)

    def as_images(values: Floats) -> Floats:
        return laid_out(values, pixels, tissue.size).reshape(-1, *tissue.shape)

    given, whole = samples[order], np.asarray(~clipped.any(axis=0))
    fitted = signals(curves.a, curves.b, curves.time_ms, model.timing.of(order))
    fitted[:, ~np.isfinite(fitted.sum(axis=0))] = 0
    flat = np.zeros_like(tissue)
    flat[tissue] = whole & validity.shows_a_curve(fitted, curves.residual)
    errors, (brightness,) = as_images(np.copysign(given, fitted) - fitted), as_images(rms(given)[None])
    noise, correlation = local_noise(errors, model.freedom, brightness, flat)
    floor, share = noise.take(pixels), np.ones(len(pixels), np.float32)
    if denoise:
        averaged = average_alike(given, np.abs(fitted), floor, correlation, tissue, whole)
        samples[order], share = averaged.samples, np.sqrt(averaged.variance_share)
    if denoise or not model.inverts:
        # Noise lifts a magnitude to about the root of S^2 + noise^2, which would flatten the dark part of the curve.
        samples = np.copysign(np.sqrt(np.maximum(samples**2 - floor**2, 0)), samples)
    curves, fixed = _unclipped_curves(samples, model, clipped)
    return PixelCurves(tissue, curves, np.abs(samples[order]), floor * share, share, fixed)


def _unclipped_curves(samples: Floats, model: CurveModel, clipped: Mask) -> tuple[ExponentialFit, Mask]:
    """The curves without the samples that are `clipped` (frame, pixel), and whether the others fix them."""
    curves, fixed = model.curves(samples, model.used), np.ones(samples.shape[1], bool)
    if len(affected := np.flatnonzero(clipped.any(axis=0))):
        patterns, numbers = np.unique(clipped[:, affected], axis=1, return_inverse=True)
        for n, pattern in enumerate(patterns.T):
            pixels, rest = affected[numbers == n], model.used & ~pattern
            if model.can_fit(rest):
                curves.replace_at(pixels, model.curves(samples[:, pixels], rest), np.ones(len(pixels), bool))
            else:
                fixed[pixels] = False
    return curves, fixed
