"""A still, drawn ventricle whose every pixel is known, to see what a filter does to lesions and edges."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

FINE = 4  # it is drawn on pixels so many times finer
CAVITY_MM, LESION_DEG = 24.0, 35.0
TI_MS = np.array([100.0, 1100, 2100, 3100, 4100, 180, 1180, 2180])
TS_MS, TE_MS = np.append(10_000, np.linspace(130, 690, 9)), np.array([0.0, 25, 55])
# For the surroundings, the wall and the blood.
DENSITY, T1_MS, T2_MS = np.array([0.4, 0.7, 1.0]), np.array([600.0, 1000, 1600]), np.array([40.0, 48, 220])


@dataclass(frozen=True)
class Ring:
    """A lesion of `excess_ms` reaches `depth_mm` into the wall. With `filled` over 1, k-space is zero-filled."""

    kind: str = "molli"
    wall_mm: float = 10.0
    excess_ms: float = 0.0
    depth_mm: float = 6.0
    noise: float = 0.012
    pixel_mm: float = 1.4
    filled: float = 1.0
    side_px: int = 72

    @property
    def times_ms(self):
        return {"molli": TI_MS, "sasha": TS_MS, "t2": TE_MS}[self.kind]

    def polar(self, fine=1):
        """Each pixel's depth in mm below the inner border, and its angle in degrees from the lesion's middle."""
        rows, columns = (np.indices((self.side_px * fine,) * 2) + 0.5 - self.side_px * fine / 2) * self.pixel_mm / fine
        return np.hypot(rows, columns) - CAVITY_MM, np.abs(np.degrees(np.arctan2(rows, columns)))

    def frames(self, seed=None):
        """Magnitudes (frame, row, column), without noise if there is no seed."""
        depth_mm, angle_deg = self.polar(FINE)
        tissue = (depth_mm < self.wall_mm).astype(int) + (depth_mm < 0)
        lesion = (tissue == 1) & (depth_mm < self.depth_mm) & (angle_deg < LESION_DEG)
        time_ms = (T2_MS if self.kind == "t2" else T1_MS)[tissue] + self.excess_ms * lesion
        left = np.exp(-self.times_ms[:, None, None] / time_ms)
        fine = DENSITY[tissue] * {"molli": 1 - 2 * left, "sasha": 1 - left, "t2": left}[self.kind]
        signal = fine.reshape(len(fine), self.side_px, FINE, self.side_px, FINE).mean(axis=(2, 4))
        kept = np.abs(fft.fftfreq(self.side_px)) <= 0.5 / self.filled
        noise = np.zeros(signal.shape, complex)
        if seed is not None:
            real, imaginary = np.random.default_rng(seed).normal(size=(2, *signal.shape))
            noise = self.noise / kept.mean() * (real + 1j * imaginary)
        blurred = ndimage.gaussian_filter(signal, (0, 0.4 * self.filled, 0.4 * self.filled))
        return np.abs(blurred + fft.ifft2(fft.fft2(noise) * np.outer(kept, kept))).astype(np.float32)

    def middle(self, lesion):
        """The middle half of the lesion, or of the wall far from it."""
        depth_mm, angle_deg = self.polar()
        thickness_mm = min(self.depth_mm, self.wall_mm) if lesion else self.wall_mm
        return (np.abs(depth_mm / thickness_mm - 0.5) < 0.25) & (angle_deg < 25 if lesion else angle_deg > 60)
