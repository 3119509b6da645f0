"""Centred Fourier transforms, and partial Fourier completion. The centre of an axis is index size // 2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from stillheart.models.core.arrays import TINY, Complexes, Shape

# All three are empirical.
POCS_ITERATIONS = 4
MIN_ASYMMETRY = 0.1  # of the sampled band; a few lines more on one side are just how the matrix came out
PHASE_SMOOTHING_PX = 3


def to_image(kspace: Complexes, axes: tuple[int, ...] = (-2, -1)) -> Complexes:
    """The image of centred k-space, by a unitary transform along `axes`. The shape is kept."""
    return np.asarray(fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes))


def to_kspace(image: NDArray[Any], axes: tuple[int, ...] = (-2, -1)) -> Complexes:
    """The centred k-space of an image, by a unitary transform along `axes`. It is the inverse of `to_image`."""
    return np.asarray(fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes))


def frequencies(count: int) -> NDArray[np.int64]:
    """The frequency of each of `count` samples of centred k-space, in cycles across the field of view."""
    return np.arange(count) - count // 2


def resized(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """A copy whose last two axes are cropped to `shape`, or padded to it with zeros, about their centres."""
    out = np.zeros((*array.shape[:-2], *shape), array.dtype)
    common = (min(array.shape[-2], shape[0]), min(array.shape[-1], shape[1]))
    _centre(out, common)[...] = _centre(array, common)
    return out


def _centre(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """A view of the middle of the last two axes."""
    top, left = array.shape[-2] // 2 - shape[0] // 2, array.shape[-1] // 2 - shape[1] // 2
    return array[..., top : top + shape[0], left : left + shape[1]]


def completed(image: Complexes, bands: list[tuple[float, float]]) -> Complexes:
    """An image (row, column) whose k-space was sampled further on one side, with the other side filled in by POCS.

    `bands` holds the lowest and highest sampled frequency along the rows and along the columns. The phase is
    estimated from the symmetric centre, and only up to its sign, so inverted tissue stays inverted.
    """
    asymmetric = [abs(low + high) > MIN_ASYMMETRY * (high - low) for low, high in bands]
    if not any(asymmetric):
        return image
    missing, tapers = [], []
    for count, (low, high), fill in zip(image.shape, bands, asymmetric):
        k = frequencies(count)
        longer_side, shorter_side = max(-low, high), max(min(-low, high), 1)
        missing.append(fill & ((k < low) | (k > high)) & (np.abs(k) <= longer_side))
        tapers.append(np.cos(np.pi / 2 * np.minimum(np.abs(k) / shorter_side, 1)).astype(np.float32))
    kspace, unknown = to_kspace(image), missing[0][:, None] | missing[1]
    # Squaring doubles the phase, which removes the sign. What is left is exp(2 i phase).
    doubled = ndimage.uniform_filter(to_image(kspace * np.outer(*tapers)) ** 2, PHASE_SMOOTHING_PX)
    doubled /= np.abs(doubled) + np.float32(TINY)
    for _ in range(POCS_ITERATIONS):
        # The mean of a pixel and its mirror image about that phase is its projection onto it.
        kspace[unknown] = to_kspace((image + doubled * image.conj()) / 2)[unknown]
        image = to_image(kspace)
    return image
