"""Cartesian reconstruction of one slice, frame after frame, from one calibration."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import fft

from stillheart.models.core.arrays import Complexes, Shape
from stillheart.models.core.compute import serial_blas
from stillheart.models.core.fourier import completed, resized, to_kspace
from stillheart.models.recon.coils import sensitivities
from stillheart.models.recon.grappa import filled_in, fitted_kernel, unmixing

# All are empirical.
CALIBRATION_LINES = 48  # the most that are used, from the middle of those given
MIN_CALIBRATION_SAMPLES = 8  # along the readout, which leaves room for a GRAPPA kernel
PSEUDOINVERSE_CUTOFF = 1e-5  # of the largest singular value; whitening has set those of dead coils to zero


@dataclass(frozen=True)
class Line:
    """One line of k-space: `data` is (coil, sample), and sample `centre` is at frequency zero."""

    data: Complexes
    centre: int


@dataclass(frozen=True)
class Grid:
    """`encoded` is the matrix that covers the encoded field of view with pixels of the `final` image's size."""

    encoded: Shape
    final: Shape

    @property
    def unaliased(self) -> Shape:
        """The matrix without readout oversampling. Phase oversampling must stay until the aliasing is undone."""
        return self.encoded[0], min(self.encoded[1], self.final[1])


class SliceReconstruction:
    """Reconstructs frames with one set of weights, so that the sign of the signal can be compared between them.

    Parameters
    ----------
    calibration
        Adjacent lines around the centre of k-space, in order.
    grid
        The encoded and the final matrix.
    acceleration
        The spacing of the lines in a frame.
    whiten
        The (coil, coil) noise whitening matrix, if there was a noise scan.
    """

    @serial_blas()
    def __init__(self, calibration: list[Line], grid: Grid, acceleration: int, whiten: Complexes | None) -> None:
        self._grid = grid
        first = max(0, (len(calibration) - CALIBRATION_LINES) // 2)
        lines = calibration[first : first + CALIBRATION_LINES]
        columns = grid.unaliased[1]
        reach = min(min(line.centre, line.data.shape[1] - line.centre) for line in lines)
        kept = int(np.clip(2 * reach * columns / grid.encoded[1], MIN_CALIBRATION_SAMPLES, columns))
        centre = resized(to_kspace(self._along_readout(lines), (-1,)), (len(lines), kept))
        if whiten is not None:
            centre = np.tensordot(whiten, centre, 1)
        maps = sensitivities(centre, grid.unaliased)
        self._kernel = fitted_kernel(centre, acceleration) if acceleration > 1 else None
        combination = maps.conj()
        weights = combination if self._kernel is None else unmixing(self._kernel, maps)
        if whiten is not None:
            # The shading is put back to the root sum of squares, so that the noise scan changes only the noise.
            colour = np.linalg.pinv(whiten, PSEUDOINVERSE_CUTOFF)
            shading = np.linalg.norm(np.tensordot(colour, maps, 1), axis=0)
            weights, combination = (np.tensordot(whiten.T, each, 1) * shading for each in (weights, combination))
            if self._kernel is not None:
                self._kernel = np.einsum("at,tsyx,sb->abyx", colour, self._kernel, whiten, optimize=True)
        self._weights, self._combination = np.asarray(fft.ifftshift(weights, 1)), fft.ifftshift(combination, 1)

    @serial_blas()
    def __call__(self, lines: Mapping[int, Line], between: Mapping[int, Line] | None = None) -> Complexes:
        """The complex image (row, column) of a frame, whose lines are keyed by their distance from the centre.

        `lines` lie on the accelerated pattern. Any that were acquired `between` them replace GRAPPA's estimates.
        """
        steps, n_columns = self._within_matrix(lines), self._grid.unaliased[1]
        hybrid = np.zeros(self._weights.shape, np.complex64)
        hybrid[:, steps] = self._along_readout([lines[k] for k in steps])
        correction = self._correction(hybrid, between or {})
        image = fft.fftshift(_combined(hybrid, self._weights) + correction, 0)

        line, scale = lines[steps[0]], n_columns / self._grid.encoded[1]
        row_band = (float(steps[0]), float(steps[-1]))
        column_band = (-line.centre * scale, (line.data.shape[1] - 1 - line.centre) * scale)
        return resized(completed(image, [row_band, column_band]), self._grid.final)

    def _within_matrix(self, lines: Mapping[int, Line]) -> list[int]:
        n_rows = self._grid.unaliased[0]
        return [k for k in sorted(lines) if -(n_rows // 2) <= k < n_rows - n_rows // 2]

    def _correction(self, hybrid: Complexes, between: Mapping[int, Line]) -> Complexes | float:
        """The image of what the lines `between` differ by from their estimates."""
        if self._kernel is None or not (steps := self._within_matrix(between)):
            return 0.0
        difference = np.zeros_like(hybrid)
        difference[:, steps] = self._along_readout([between[k] for k in steps]) - filled_in(self._kernel, hybrid, steps)
        return _combined(difference, self._combination)

    def _along_readout(self, lines: list[Line]) -> Complexes:
        """The lines (coil, line, column), transformed along the readout and cut to the field of view."""
        n_samples = self._grid.encoded[1]
        spectra = np.zeros((len(lines[0].data), len(lines), n_samples), np.complex64)
        for n, line in enumerate(lines):
            # In the order that the FFT takes: zero first, and the negative frequencies last.
            above = line.data[:, line.centre : line.centre + n_samples - n_samples // 2]
            below = line.data[:, max(0, line.centre - n_samples // 2) : line.centre]
            spectra[:, n, : above.shape[1]], spectra[:, n, n_samples - below.shape[1] :] = above, below
        profiles = fft.ifft(spectra, norm="ortho", overwrite_x=True)
        columns = self._grid.unaliased[1]
        return np.concatenate(
            [profiles[..., n_samples - columns // 2 :], profiles[..., : columns - columns // 2]], axis=-1
        )


def _combined(hybrid: Complexes, weights: Complexes) -> Complexes:
    """The weighted sum of the coils' images, with its rows in the FFT's order. `hybrid` is overwritten."""
    images = fft.ifft(hybrid, axis=1, norm="ortho", overwrite_x=True)
    images *= weights
    return np.asarray(images.sum(axis=0))
