"""Where the diaphragm lies in a navigator, which is the k-space of a beam from the lung into the liver.

The beam's pixel size and direction are not known, so every length here is in samples of its profile.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from stillheart.models.core.arrays import Complexes, Doubles
from stillheart.models.core.medians import MAD_TO_SD
from stillheart.models.tracking.motion_model import UnsafePoseError

STEPS = 4  # points of a profile for each sample
MIN_SAMPLES = 16
# All of these are empirical.
MIN_EDGE_TO_NOISE = 5.0
MIN_EDGE_SHARE = 0.25  # of the liver's brightness, by which the lung must be darker
MIN_CORRELATION = 0.9  # with the scout's edge
MIN_UNSHADED = 0.4  # the share of the edge's height that a saturation band must leave
MIN_PART_OF_STEEPEST = 0.3
SHIFT_BY_FLOOR, SHIFT_BY_SHADE = 0.25, 0.8  # half widths by which a wholly changed floor or height moves the edge
BAND_DEPTH, BAND_MEMORY = 0.45, 8  # the share of the signal that a band takes, on average over so many navigators


class Sighting(NamedTuple):
    """The diaphragm's place along the beam and its standard deviation, in samples."""

    position: float
    sd: float


class SaturationBands:
    """The dark bands that a scan's slices leave where they cross the beam.

    They stay in place, and show as dips while the liver covers them. When the diaphragm enters one, the band's far side
    looks just like it, and only the memory of the dip tells the two apart.
    """

    def __init__(self, n_samples: int) -> None:
        self._depth, self._n_seen = np.zeros(STEPS * n_samples), np.zeros(STEPS * n_samples)

    def see(self, profile: Doubles, filled: Doubles, first: int) -> None:
        """Note the dips of a profile below its `filled` form, from the `first` point that is surely liver."""
        self._n_seen[first:] = np.minimum(self._n_seen[first:] + 1, BAND_MEMORY)
        depth = 1 - profile[first:] / np.maximum(filled[first:], 1e-6)
        self._depth[first:] += (depth - self._depth[first:]) / self._n_seen[first:]

    def widened(self, seen: Sighting, blur: float) -> Sighting:
        """A sighting, with a wider uncertainty if it lies within `blur` samples of a band."""
        shaded = np.concatenate([[False], self._depth > BAND_DEPTH, [False]])
        ends = np.flatnonzero(shaded[1:] != shaded[:-1]) / STEPS
        for near, far in ends.reshape(-1, 2):
            if near - 2 * blur < seen.position < far + blur:
                anywhere_sd = (far - near + blur) / np.sqrt(12)
                return Sighting(min(seen.position, (near + far) / 2), float(np.hypot(seen.sd, anywhere_sd)))
        return seen


@dataclass(frozen=True)
class DiaphragmEdge:
    """What the edge between lung and liver looked like in the scout.

    Attributes
    ----------
    n_samples
        The length of a navigator.
    reversed
        The beam runs from the liver to the lung. Positions are counted from the lung's end in either case.
    reach
        How far to each side lung and liver are compared. Saturation bands that are narrower are bridged.
    search
        The first and last position at which the edge is sought.
    shape
        The profile round the edge, at `STEPS` points a sample, in units of the step from lung to liver.
    floor
        The lung's brightness over the liver's.
    """

    n_samples: int
    reversed: bool
    reach: float
    search: tuple[float, float]
    shape: Doubles
    floor: float

    def __post_init__(self) -> None:
        fits = 1 <= self.reach <= self.n_samples and 0 <= self.search[0] < self.search[1] <= self.n_samples
        if not (fits and self.shape.ndim == 1 and 3 <= len(self.shape) < STEPS * self.n_samples):
            raise ValueError("the diaphragm's edge does not lie within the navigator")
        if not (np.isfinite(self.shape).all() and np.ptp(self.shape) > 0 and np.isfinite(self.floor)):
            raise ValueError("the diaphragm's edge has no shape")

    def find(self, samples: Complexes, bands: SaturationBands) -> Sighting:
        """The edge in one navigator (coil, sample) of the scan that has these `bands`.

        The step from lung to liver gives the place roughly. The scout's edge is then fitted there with a free gain and
        offset, over so short a stretch that the brightness of the rest of the beam does not matter.
        Raises `UnsafePoseError` if the edge cannot be told.
        """
        if samples.shape[-1] != self.n_samples:
            raise UnsafePoseError(
                f"the navigator has {samples.shape[-1]} samples, and the scout's had {self.n_samples}"
            )
        profile = _profile(samples)[:: -1 if self.reversed else 1]
        step = _find_step(profile, self.reach, self.search)
        half = len(self.shape) // 2
        start = step.point - 2 * half
        stretch = profile.take(np.arange(start, start + 4 * half + 1), mode="clip")
        shape, ones = self.shape - self.shape.mean(), np.ones(len(self.shape))
        products = np.correlate(stretch, shape)
        energies = np.correlate(stretch**2, ones) - np.correlate(stretch, ones) ** 2 / len(ones)
        correlation = products / np.sqrt(np.maximum(energies, 1e-12) * (shape @ shape))
        best = int(correlation.argmax())
        if correlation[best] < MIN_CORRELATION or best in (0, len(correlation) - 1):
            raise UnsafePoseError("the navigator's edge is not like the scout's")
        gain = products[best] / (shape @ shape)
        if (unshaded := gain / step.height) < MIN_UNSHADED:
            raise UnsafePoseError("a dark band hides the diaphragm in the navigator")

        # The top of a parabola through the best correlation and its two neighbours.
        before, peak, after = correlation[best - 1 : best + 2]
        fraction = (after - before) / (2 * (2 * peak - before - after))
        misfit = np.sqrt(energies[best] * max(1 - peak**2, 0) / (len(shape) - 3 * STEPS))
        sd_by_noise = max(misfit, step.noise) / (gain * np.sqrt(STEPS * np.sum(np.diff(shape) ** 2)))
        bias = SHIFT_BY_FLOOR * abs(step.floor - self.floor) + SHIFT_BY_SHADE * max(0.95 - unshaded, 0)
        point = start + half + best
        seen = Sighting(float(point + fraction) / STEPS, float(np.hypot(sd_by_noise, bias * half / STEPS)))
        bands.see(profile, step.filled, max(point + half // 2, 0))
        return bands.widened(seen, half / STEPS / 3)


class _Step(NamedTuple):
    """The rise from lung to liver in a profile, and that profile with its dark bands `filled`."""

    point: int
    height: float
    floor: float
    noise: float
    filled: Doubles


def _profile(samples: Complexes) -> Doubles:
    """The beam's magnitude over all coils, with a mean of one. A phase, or a phase ramp along the beam, is lost."""
    if not np.isfinite(samples).all() or not samples.any():
        raise UnsafePoseError("the navigator is lost: it holds no signal")
    n_samples = samples.shape[1]
    # The taper damps the ringing of the edge. The power has twice the beam's bandwidth, so it is formed on twice the
    # points, and only their sum over the coils is interpolated further.
    taper = np.hamming(n_samples).astype(np.float32) ** 0.5 / np.abs(samples).max()
    beams = fft.ifft(samples * taper, 2 * n_samples)
    power = (beams.real**2 + beams.imag**2).sum(axis=0, dtype=float)
    magnitude = np.sqrt(np.abs(fft.fftshift(fft.irfft(fft.rfft(power), STEPS * n_samples))))
    return np.asarray(magnitude / magnitude.mean())


def _find_step(profile: Doubles, reach: float, search: tuple[float, float]) -> _Step:
    """The rise from a long dark stretch to a bright one. Bands in the liver are filled first, since each has a rise."""
    width = round(STEPS * reach)
    filled = ndimage.minimum_filter1d(ndimage.maximum_filter1d(profile, width | 1), width | 1)
    sums = np.cumsum(filled.take(np.arange(-width - 1, len(profile) + width), mode="clip"))
    means = (sums[width:] - sums[:-width]) / width
    first, last = (round(STEPS * end) for end in search)
    lung, liver = means[first:last], means[first + width : last + width]
    best = int((liver - lung).argmax())
    height, point = liver[best] - lung[best], first + best
    around = profile[max(point - 2 * width, 0) : point + 2 * width : STEPS]
    differences = np.sort(np.abs(around[2:] - around[:-2]))
    noise = MAD_TO_SD * differences[len(differences) // 2] / np.sqrt(2)
    if height < MIN_EDGE_TO_NOISE * noise:
        raise UnsafePoseError("the navigator is too noisy to show the diaphragm")
    if height < MIN_EDGE_SHARE * liver[best] or best in (0, len(lung) - 1):
        raise UnsafePoseError("the diaphragm is lost: the navigator has no edge near those of the scout")
    return _Step(point, height, lung[best] / liver[best], noise, filled)


def learn_edge(navigators: list[Complexes]) -> DiaphragmEdge:
    """The edge that moves most in a scout's navigators, each (coil, sample). Raises `ValueError` if there is none."""
    lengths = {navigator.shape[1] for navigator in navigators}
    if len(lengths) != 1 or min(lengths) < MIN_SAMPLES:
        raise ValueError(f"the navigators must have one length of at least {MIN_SAMPLES}, not {sorted(lengths)}")
    (n_samples,) = lengths
    profiles = np.array([_profile(each) for each in navigators if np.isfinite(each).all() and each.any()])
    if 2 * len(profiles) < len(navigators):
        raise ValueError("most navigators hold no signal")
    backwards, positions = _moving_edge(profiles)
    low, high = np.percentile(positions, [5, 95])
    reach = float(np.clip(1.5 * (high - low), n_samples / 12, n_samples / 6))
    margin = 2.5 * (high - low) + reach / 2
    search = (float(max(low - margin, 0)), float(min(high + margin, n_samples)))

    width, stretches, floors = round(STEPS * reach), [], []
    for profile in profiles[:, :: -1 if backwards else 1]:
        try:
            step = _find_step(profile, reach, search)
        except UnsafePoseError:
            continue
        stretches.append(profile.take(np.arange(-width, width + 1) + step.point, mode="clip") / step.height)
        floors.append(step.floor)
    if 2 * len(stretches) < len(navigators):
        raise ValueError("most navigators show no edge between lung and liver")
    return DiaphragmEdge(n_samples, backwards, reach, search, _edge_of(stretches), float(np.median(floors)))


def _moving_edge(profiles: Doubles) -> tuple[bool, Doubles]:
    """Whether the edge falls along the beam, and its rough position in each profile, counted from its dark side."""
    scale = profiles.shape[1] / 100
    smooth = ndimage.gaussian_filter1d(profiles, scale)
    mean = smooth.mean(axis=0)
    # A still edge is in every profile's slope, so it is gone once their median is taken away.
    slopes = np.gradient(smooth, axis=1)
    moving = ndimage.gaussian_filter1d(np.abs(slopes - np.median(slopes, axis=0)).mean(axis=0), 2 * scale)
    zones, _ = ndimage.label(moving > np.median(moving) + MIN_PART_OF_STEEPEST * (moving.max() - np.median(moving)))
    zone = np.flatnonzero(zones == zones[moving.argmax()])
    backwards = bool(mean[zone[-1]] < mean[zone[0]])
    steepest = zone[(-slopes if backwards else slopes)[:, zone].argmax(axis=1)]
    return backwards, (profiles.shape[1] - 1 - steepest if backwards else steepest) / STEPS


def _edge_of(stretches: list[Doubles]) -> Doubles:
    """The typical stretch, cut to its rise and as much again on each side."""
    typical = np.median(stretches, axis=0)
    centre = len(typical) // 2
    rise = 1 / np.gradient(typical)[centre // 2 : centre + centre // 2].max()
    half = min(max(round(1.25 * rise), 3 * STEPS), centre)
    return np.asarray(typical[centre - half : centre + half + 1])
