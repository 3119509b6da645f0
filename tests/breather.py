"""A breathing patient and a navigator in closed form, which share nothing with the simulator."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from stillheart.models import ScoutFrame, SlicePlane

AXIS = np.array([0.64, -0.6, -0.48])
SIDE = np.array([0.6, 0.0, 0.8])
UP = np.cross(AXIS, SIDE)


@dataclass(frozen=True)
class Beam:
    n_samples: int = 128
    pixel_mm: float = 2.0
    n_coils: int = 3
    direction: int = 1
    edge_mm: float = 1.5
    liver: float = 1.0
    lung: float = 0.08
    noise: float = 0.02
    bands_mm: tuple = ()
    ramp: float = 0.0

    def samples(self, diaphragm_mm, random):
        x = self.direction * (np.arange(4 * self.n_samples) / 4 - self.n_samples / 2) * self.pixel_mm
        moved = x + 12 - diaphragm_mm
        profile = self.lung + (self.liver * (1 + 0.1 * np.sin(moved / 6)) - self.lung) * expit(moved / self.edge_mm)
        profile = profile * expit((105 - x) / 4) + 1.2 * np.exp(-(((x + 100) / 7) ** 2))  # and a still shoulder
        for band_mm in self.bands_mm:
            profile = profile * (1 - 0.85 * np.exp(-(((x - band_mm) / 5) ** 4)))
        places = np.linspace(-60, 90, self.n_coils + 2)[1:-1, None]
        coils = np.exp(-(((x - places) / 130) ** 2) + 1j * (places + (self.ramp + places / 4000) * x))
        fine = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(coils * profile, 1)), 1) / 4
        kspace = fine[:, 2 * self.n_samples - self.n_samples // 2 :][:, : self.n_samples]
        noise = random.normal(size=(*kspace.shape, 2)) @ [1, 1j]
        return (kspace + self.noise * np.sqrt(self.n_samples) * noise).astype(np.complex64)


@dataclass(frozen=True)
class Breather:
    depth_mm: float = 16.0
    period_s: float = 3.7
    lag_s: float = 0.25
    drift_mm_s: float = 0.03
    ratio: tuple = (0.08, -0.2, -0.45)
    off_centre_mm: float = 35.0

    def diaphragm_mm(self, time_s):
        phase = np.pi * time_s / self.period_s + 0.4 * np.sin(time_s / 2.9)
        return self.depth_mm * (1 + 0.15 * np.sin(time_s / 2.1)) * np.cos(phase) ** 4 + self.drift_mm_s * time_s

    def heart_mm(self, time_s):
        now, earlier = self.diaphragm_mm(time_s), self.diaphragm_mm(time_s - self.lag_s)
        return np.multiply(self.ratio, [earlier, earlier, (now + earlier) / 2])

    def image(self, plane, time_s, random):
        """A ventricle and its atrium, between a brighter liver that moves further and brighter fat that stays."""
        points = plane.points_mm((96, 112))
        heart = (points - self.heart_mm(time_s)) @ np.array([AXIS, SIDE, UP]).T

        def inside(points, centre, radii):
            return expit((1 - np.linalg.norm((points - centre) / radii, axis=-1)) * min(radii))

        pixels = 0.05 + 1.4 * expit(3 - np.abs(points @ AXIS - 62) / 2)
        liver = inside(points + np.array([0, 0, self.diaphragm_mm(time_s)]), [-20, 10, -100], [120, 110, 70])
        pixels += 0.9 * liver * (1.2 - pixels)
        for centre, radii, value in ((0, [50, 33, 33], 0.3), (0, [42, 23, 23], 1), ([-66, 0, 0], [20, 22, 22], 1)):
            pixels += inside(heart, centre, radii) * (value - pixels)
        return np.abs(pixels + 0.04 * random.normal(size=pixels.shape))

    def scout(self, beam, n_beats=24, beat_s=0.93, n_readouts=1, seed=0):
        random, frames = np.random.default_rng(seed), []
        for beat in range(n_beats):
            across, time_s = (SIDE, UP)[beat % 2], beat * beat_s
            turned = np.array([[0.8, 0.6], [-0.6, 0.8]]) @ [AXIS, across]
            plane = SlicePlane(15 * across - self.off_centre_mm * AXIS, *turned, (250.0, 270.0), 8.0)
            times_s = time_s - 0.02 * np.arange(n_readouts, 0, -1)
            navigators = [beam.samples(self.diaphragm_mm(each), random) for each in times_s]
            frames.append(ScoutFrame(self.image(plane, time_s, random), plane, navigators, times_s))
        return frames
