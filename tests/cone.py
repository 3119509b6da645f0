"""A second tagged heart, of random build and orientation, whose base tilts. It shares nothing with the simulator."""

import numpy as np
from scipy.spatial.transform import Rotation

from stillheart.models import Cine, SlicePlane

SHAPE = (150, 190)


class TaggedHeart:
    """Heart coordinates are x, y and the height above the apex. The right ventricle is at -x, the liver at -y."""

    def __init__(self, seed, pattern="comb", descent_mm=12.0, snr=20.0, tilt=0.04):
        self.random = uniform = np.random.default_rng(seed)
        self.pattern, self.descent_mm, self.snr, self.tilt = pattern, descent_mm, snr, tilt
        self.length, self.radius, self.wall = uniform.uniform([75, 27, 8], [100, 38, 12])
        self.axes, self.apex = Rotation.random(random_state=seed).as_matrix(), uniform.uniform(-80, 80, 3)
        self.period = uniform.uniform(6.5, 9)
        self.heights = np.linspace(0.3, 0.88, 4) * self.length
        if pattern == "spamm":
            self.heights = self.period * np.arange(
                np.ceil(self.heights[0] / self.period), self.heights[-1] / self.period
            )

    def cines(self, first_ms=None, second_ms=None):
        default = 20 + 35.0 * np.arange(20)
        return [self._cine(view, default if ms is None else ms) for view, ms in enumerate((first_ms, second_ms))]

    def rings_mm(self, trigger_ms, heights=None):
        angle = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        height = np.array(self.heights if heights is None else heights)[:, None, None]
        squeeze = self._squeeze(np.asarray(trigger_ms))[:, None]
        radius = (self.radius - self.wall / 2) * np.sqrt(1 - (1 - height / self.length) ** 2) * (1 - 0.18 * squeeze)
        x, y = radius * np.cos(angle), radius * np.sin(angle)
        return self.apex + np.stack([x, y, height * self._stretch(x, y, squeeze)], axis=-1) @ self.axes

    def short_axis(self, height):
        centre = self.apex + np.array([14.0, -9.0, height]) @ self.axes
        return SlicePlane(centre, self.axes[0], self.axes[1], (270.0, 360.0), 8.0)

    def _squeeze(self, trigger_ms):
        return np.sin(np.pi / 2 * np.interp(trigger_ms, [0, 320, 540, 900], [0, 1, 1.75, 2])) ** 2

    def _stretch(self, x, y, squeeze):
        return 1 - squeeze * (self.descent_mm + self.tilt * (x + y)) / self.length

    def _cine(self, view, trigger_ms):
        turn, shift = self.random.uniform(0, 2 * np.pi), self.random.uniform(-25, 25, 2)
        across, up = self.axes[view], self.axes[2]
        read, phase = np.cos(turn) * across + np.sin(turn) * up, np.cos(turn) * up - np.sin(turn) * across
        centre = self.apex + (self.length / 2 + shift[0]) * up + shift[1] * across
        plane = SlicePlane(centre, read, phase, tuple(np.multiply(SHAPE, self.random.uniform(1.3, 1.8, 2))), 8.0)
        x, y, z = np.moveaxis((plane.points_mm(SHAPE) - self.apex) @ self.axes.T, -1, 0)
        frames = np.array([self._frame(x, y, z, ms) for ms in trigger_ms])
        noise = self.random.normal(0, 0.6 / self.snr, (2, *frames.shape))
        return Cine(np.hypot(frames + noise[0], noise[1]).astype(np.float32), trigger_ms, plane)

    def _frame(self, x, y, z, ms):
        squeeze = self._squeeze(ms)
        height, narrow = z / self._stretch(x, y, squeeze), 1 - 0.18 * squeeze
        right_height = z / (1 - 1.5 * squeeze * self.descent_mm / self.length)

        def cup(offset, radius, height, lift):
            inside = (np.hypot(x + offset, y) / narrow / radius) ** 2 + (
                (self.length - height) / (self.length - lift)
            ) ** 2
            return (inside < 1) & (height < self.length)

        def tagged(level, height, fading_ms):
            depth = np.cos(np.pi * height / self.period) ** 2
            if self.pattern == "comb":
                depth = sum(np.exp(-0.5 * ((height - at) / 1.5) ** 2) for at in self.heights)
            return level * (1 - (self.pattern is not None) * 0.9 * depth * np.exp(-ms / fading_ms))

        chest = np.hypot(np.hypot(x, y) / 105, (z - 60) / 75)
        blood = tagged(0.9, z, 70)
        layers = [
            (cup(0, self.radius - self.wall, height, self.wall), blood),
            (cup(0, self.radius, height, 0), tagged(0.6, height, 700)),
            (cup(20, self.radius - 4, right_height, 18), blood),
            (cup(20, self.radius, right_height, 14), tagged(0.6, right_height, 700)),
            ((np.hypot(x, y) < 22) & (height >= self.length) & (height < self.length + 40), blood),
            ((y < -self.radius - 1) & (chest < 1), tagged(0.75, z, 550)),
            ((chest >= 1) & (chest < 1.25), tagged(0.8, z, 500)),
        ]
        return np.select(*zip(*layers), 0.03)
