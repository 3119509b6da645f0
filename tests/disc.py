"""A small 2D phantom with known motion: a heart and a liver that breathe inside a still chest wall.

Each frame is drawn from analytic shapes at analytically moved positions, so it owes nothing to B-splines.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize, Shape

T1_MS = {
    "chest": 900.0,
    "fat": 280.0,
    "liver": 600.0,
    "vessel": 1400.0,
    "muscle": 1000.0,
    "left": 1600.0,
    "right": 1550.0,
}
MOLLI_TI_MS = (100.0, 1100.0, 2100.0, 3100.0, 4100.0, 180.0, 1180.0, 2180.0)
MOLLI_TIME_S = (0.0, 1.0, 2.0, 3.0, 4.0, 8.0, 9.0, 10.0)
BREATH_S = 4.3
# Tissue, centre (row, column) and semi-axes in mm; later ellipses cover earlier ones.
_ELLIPSES = (
    ("fat", 0, 0, 92, 112),
    ("chest", 0, 0, 84, 104),
    ("lung", 0, 0, 74, 94),
    ("liver", 44, 14, 24, 52),
    ("vessel", 46, 30, 6, 9),
    ("vessel", 42, -8, 5, 4),
    ("fat", -14, -18, 34, 42),
    ("right", -14, -26, 29, 31),
    ("muscle", -12, 4, 30, 30),
    ("left", -12, 4, 20, 20),
    ("muscle", -5, 14, 4, 4),
)


@dataclass(frozen=True)
class DiscSeries:
    """Signed frames (frame, row, column), and `material_mm` (frame, 2, row, column): the tissue in each pixel."""

    images: Floats
    time_s: Doubles
    pixel_mm: PixelSize
    material_mm: Doubles


def myocardium(material_mm: Doubles) -> Mask:
    """Where tissue positions (2, ...) lie in the middle of the ventricle's wall."""
    radius_mm = np.hypot(material_mm[0] + 12, material_mm[1] - 4)
    return np.asarray((radius_mm > 23) & (radius_mm < 27))


def molli(
    shape: Shape = (96, 128), pixel_mm: PixelSize = (2.1, 1.9), breath_mm: float = 8.0, seed: int = 0
) -> DiscSeries:
    """A 5(3)3 series at `MOLLI_TI_MS`."""
    signals = [{name: 1 - 2 * np.exp(-ti_ms / t1_ms) for name, t1_ms in T1_MS.items()} for ti_ms in MOLLI_TI_MS]
    density = dict.fromkeys(T1_MS, 1.0) | {"muscle": 0.6, "chest": 0.5, "liver": 0.7}
    weighted = [{name: density[name] * value for name, value in signal.items()} for signal in signals]
    return _draw(weighted, np.array(MOLLI_TIME_S), shape, pixel_mm, breath_mm, seed)


def perfusion(
    n_frames: int = 30,
    shape: Shape = (96, 128),
    pixel_mm: PixelSize = (2.1, 1.9),
    breath_mm: float = 8.0,
    seed: int = 0,
) -> DiscSeries:
    """A first pass at one frame a second. The heart has no contrast in the first eight."""

    def bolus(time_s: float, arrival_s: float, rise_s: float) -> float:
        x = max(time_s - arrival_s, 0) / rise_s
        return float(x**2 * np.exp(2 - 2 * x) + 0.25 * (1 - np.exp(-x)))

    signals = [
        {
            "fat": 0.3,
            "chest": 0.12,
            "liver": 0.16 + 0.15 * bolus(t, 16, 14),
            "vessel": 0.07 + 0.4 * bolus(t, 14, 8),
        }
        | {
            "right": 0.08 + bolus(t, 8, 3),
            "left": 0.08 + bolus(t, 12, 4),
            "muscle": 0.09 + 0.2 * bolus(t, 14, 8),
        }
        for t in range(n_frames)
    ]
    return _draw(signals, np.arange(float(n_frames)), shape, pixel_mm, breath_mm, seed)


def _draw(
    signals: list[dict[str, float]],
    time_s: Doubles,
    shape: Shape,
    pixel_mm: PixelSize,
    breath_mm: float,
    seed: int,
) -> DiscSeries:
    random = np.random.default_rng(seed)
    row, column = (np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2) * np.array(pixel_mm)[:, None, None]
    inside = expit((0.86 - np.hypot(row / 84, column / 104)) / 0.06)
    phase = 2 * np.pi * (time_s / BREATH_S + random.uniform())[:, None, None]
    down = breath_mm * np.sin(phase) * inside * (0.6 + row / 200)
    across = breath_mm * np.sin(phase + 0.7) * inside * (0.25 - row / 400)
    material_mm = np.stack([row - down, column - across], axis=1)
    images = np.array([_paint(signal, at_mm) for signal, at_mm in zip(signals, material_mm)])
    images += random.normal(0, 0.012, images.shape)
    return DiscSeries(images.astype(np.float32), time_s, pixel_mm, material_mm)


def _paint(signal: Mapping[str, float], at_mm: Doubles) -> Doubles:
    image = np.zeros(at_mm.shape[1:])
    for name, row, column, height, width in _ELLIPSES:
        depth_mm = (1 - np.hypot((at_mm[0] - row) / height, (at_mm[1] - column) / width)) * min(height, width)
        image += expit(depth_mm / 0.6) * (signal.get(name, 0.0) - image)
    return image
