"""How the scanner receives: its matrix, its coils, and the lines that it acquires."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.mrd.readouts import CALIBRATION, CALIBRATION_AND_IMAGING
from stillheart.models.core.arrays import Complexes, Doubles, Shape

CALIBRATION_MODES = ("embedded", "separate", "interleaved")
N_CALIBRATION_LINES = 24
OVERSAMPLING = 2
COIL_RING_MM, COIL_REACH_MM = (165.0, 130.0), 150.0
NOISE_CORRELATION = 0.35  # between neighbouring coils


@dataclass(frozen=True)
class Sampling:
    """The acquisition. `partial_fourier` and `asymmetric_echo` are the shares of lines and samples that are kept.

    `spike_frames` get a spike in k-space, and `noise_frames` hold only noise. Frames count from 0 in the order of
    their acquisition, across all slices. The navigators ahead of a frame are drowned in noise if it is among
    `noisy_navigators`, hold no signal if among `lost_navigators`, show the diaphragm far too low if among
    `stray_navigators`, and are not sent if among `missing_navigators`.
    """

    shape: Shape = (144, 192)
    n_coils: int = 8
    acceleration: int = 2
    calibration: str = "embedded"
    partial_fourier: float = 1.0
    asymmetric_echo: float = 1.0
    noise: float = 0.006
    spike_frames: Sequence[int] = ()
    noise_frames: Sequence[int] = ()
    noisy_navigators: Sequence[int] = ()
    lost_navigators: Sequence[int] = ()
    stray_navigators: Sequence[int] = ()
    missing_navigators: Sequence[int] = ()

    def __post_init__(self) -> None:
        if any(n % 2 or not 32 <= n <= 1024 for n in self.shape):
            raise ValueError("The matrix must be even, from 32 to 1024")
        if not 1 <= self.n_coils <= 64:
            raise ValueError("There must be 1 to 64 coils")
        if not 1 <= self.acceleration <= min(4, self.n_coils):
            raise ValueError("The acceleration must be 1 to 4, and at most the coils")
        if self.calibration not in CALIBRATION_MODES:
            raise ValueError(f"The calibration must be one of {', '.join(CALIBRATION_MODES)}")
        if not all(0.6 <= share <= 1 for share in (self.partial_fourier, self.asymmetric_echo)):
            raise ValueError("Shares must be 0.6 to 1")
        if not self.noise >= 0:
            raise ValueError("The noise cannot be negative")

    def arterial(self) -> "Sampling":
        """The coarse matrix of a dual sequence's frames for the arterial input."""
        return dataclasses.replace(self, shape=(max(32, self.shape[0] // 6 * 2), max(32, self.shape[1] // 6 * 2)))

    @property
    def first_line(self) -> int:
        """The first line that partial Fourier keeps."""
        return round((1 - self.partial_fourier) * self.shape[0])

    @property
    def first_sample(self) -> int:
        """The first sample that an asymmetric echo keeps."""
        return 2 * round((1 - self.asymmetric_echo) * self.shape[1])

    @property
    def calibration_lines(self) -> range:
        """The fully sampled centre."""
        centre = self.shape[0] // 2
        return range(max(centre - N_CALIBRATION_LINES // 2, self.first_line), centre + N_CALIBRATION_LINES // 2)

    def lines(self, frame_number: int) -> list[tuple[int, int]]:
        """The lines of a slice's nth frame in order, each with its flags."""
        offset = self.shape[0] // 2 + (frame_number if self.calibration == "interleaved" else 0)
        embedded = self.calibration_lines if self.calibration == "embedded" and self.acceleration > 1 else ()
        lines = []
        for line in range(self.first_line, self.shape[0]):
            imaging = (line - offset) % self.acceleration == 0
            if line in embedded:
                lines.append((line, CALIBRATION_AND_IMAGING if imaging else CALIBRATION))
            elif imaging:
                lines.append((line, 0))
        return lines

    def sensitivities(self, points_mm: Doubles) -> Complexes:
        """The coils (coil, ...) at patient positions (..., 3). They ring the chest in two staggered rows."""
        n = np.arange(self.n_coils)
        angle = 2 * np.pi * (n + 0.3) / self.n_coils
        centres_mm = np.stack(
            [COIL_RING_MM[0] * np.cos(angle), COIL_RING_MM[1] * np.sin(angle), 70.0 * (-1) ** n], axis=-1
        )
        away = (points_mm - centres_mm.reshape(-1, *[1] * (points_mm.ndim - 1), 3)) / COIL_REACH_MM
        distance = np.linalg.norm(away, axis=-1)
        phase = np.arctan2(away[..., 1], away[..., 0]) + 0.8 * distance
        return np.asarray(3.5 / np.sqrt(self.n_coils) * np.exp(1j * phase) / (1 + distance**2) ** 1.5, np.complex64)

    def noise_mixing(self) -> Complexes:
        """The matrix that turns independent unit noise into the coils' unequal, correlated noise."""
        n = np.arange(self.n_coils)
        apart, gains = n[:, None] - n, 1 + 0.25 * np.sin(1.7 * n)
        covariance = NOISE_CORRELATION ** np.abs(apart) * np.exp(0.5j * apart) * np.outer(gains, gains)
        return np.asarray(self.noise * np.linalg.cholesky(covariance), np.complex64)
