"""GRAPPA (Griswold et al., 2002), applied in image space.

Filling in the skipped lines is a convolution, so it is a product in the image. Joined with the coil combination
and the noise whitening, it leaves one weight for each coil and pixel.
"""

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from stillheart.models.core.arrays import Complexes
from stillheart.models.core.fourier import frequencies

# All are empirical.
KERNEL_SAMPLES = 5  # along the readout
AMPLE_COILS = 8  # for each step of acceleration; with that many, a kernel of two source lines is enough
# The places along the phase direction at which a kernel must fit into the calibration, for two and four source lines.
MIN_PLACES_FOR_TWO, MIN_PLACES_FOR_FOUR = 4, 9
CALIBRATION_SAMPLES = 96  # further out along the readout there is mostly noise
REGULARISATION = 5e-4  # of the mean eigenvalue
MIN_REGULARISATION = 1e-20  # keeps a blank calibration solvable


def min_calibration_lines(acceleration: int) -> int:
    """The fewest adjacent lines that a kernel can be fitted to, when a frame has every `acceleration`th line."""
    return acceleration + MIN_PLACES_FOR_TWO if acceleration > 1 else 1


def unmixing(kernel: Complexes, maps: Complexes) -> Complexes:
    """Weights (coil, row, column) whose sum with the zero-filled, aliased coil images is the combined image.

    The `kernel` was fitted to k-space with the field of view of `maps` (coil, row, column).
    """
    n_coils, n_rows, n_columns = maps.shape
    along_rows = _waves(n_rows, kernel.shape[2])
    by_column = np.einsum("tsyx,cx->ctys", kernel, _waves(n_columns, KERNEL_SAMPLES), optimize=True)
    by_column = by_column.reshape(n_columns, -1, n_coils)
    combine = np.ascontiguousarray(maps.conj().transpose(2, 1, 0))
    weights = [
        (combine[c, :, :, None] * along_rows[:, None]).reshape(n_rows, -1) @ by_column[c] for c in range(n_columns)
    ]
    return np.ascontiguousarray(np.transpose(weights, (2, 1, 0)))


def filled_in(kernel: Complexes, hybrid: Complexes, steps: list[int]) -> Complexes:
    """The kernel's estimate (coil, step, column) of the skipped lines at `steps`.

    `hybrid` (coil, line, column) is zero-filled and transformed along the readout. Its lines are in the FFT's order.
    """
    _, n_lines, n_columns = hybrid.shape
    sources = hybrid[:, (frequencies(kernel.shape[2])[:, None] + steps) % n_lines]
    by_sample = np.tensordot(kernel.transpose(3, 0, 1, 2), sources, 2)
    return np.asarray((by_sample * _waves(n_columns, KERNEL_SAMPLES).T[:, None, None]).sum(axis=0))


def _waves(n_pixels: int, taps: int) -> Complexes:
    """(pixel, tap): what a step to each tap of a kernel does to the image."""
    return np.exp(-2j * np.pi * np.outer(frequencies(n_pixels), frequencies(taps)) / n_pixels).astype(np.complex64)


def fitted_kernel(centre: Complexes, acceleration: int) -> Complexes:
    """The weights (target coil, source coil, line offset, sample offset) that fill in zero-filled k-space.

    `centre` (coil, line, sample) is fully sampled.
    """
    n_coils, n_lines, n_samples = centre.shape
    # Two source lines are enough with many coils, and all that a short calibration can determine.
    room_for_four = n_lines >= 3 * acceleration + MIN_PLACES_FOR_FOUR
    n_sources = 4 if room_for_four and n_coils < AMPLE_COILS * acceleration else 2
    span, before = (n_sources - 1) * acceleration + 1, (n_sources // 2 - 1) * acceleration
    first = max(0, (n_samples - CALIBRATION_SAMPLES) // 2)
    block = centre[:, :, first : first + CALIBRATION_SAMPLES] / (np.abs(centre).max() or 1)
    patches = sliding_window_view(block, (span, KERNEL_SAMPLES), axis=(1, 2)).transpose(1, 2, 0, 3, 4)
    count = patches.shape[0] * patches.shape[1]
    sources = patches[:, :, :, ::acceleration].reshape(count, -1)
    targets = patches[:, :, :, before + 1 : before + acceleration, KERNEL_SAMPLES // 2].reshape(count, -1)

    normal = (sources.conj().T @ sources).astype(complex)
    normal += (REGULARISATION * np.trace(normal).real / len(normal) + MIN_REGULARISATION) * np.eye(len(normal))
    fitted = scipy.linalg.cho_solve(scipy.linalg.cho_factor(normal), sources.conj().T @ targets)
    fitted = fitted.reshape(n_coils, n_sources, KERNEL_SAMPLES, n_coils, acceleration - 1)

    reach = n_sources // 2 * acceleration - 1
    kernel = np.zeros((n_coils, n_coils, 2 * reach + 1, KERNEL_SAMPLES), np.complex64)
    kernel[:, :, reach, KERNEL_SAMPLES // 2] = np.eye(n_coils)
    for gap in range(1, acceleration):
        offsets = reach + acceleration * np.arange(n_sources) - before - gap
        kernel[:, :, offsets] = fitted[..., gap - 1].transpose(3, 0, 1, 2)
    return kernel
