"""Centred Fourier transforms, and partial Fourier completion. The centre of an axis is index size // 2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from stillheart.models.core.arrays import Complexes, Shape

POCS_ITERATIONS = 4
MIN_ASYMMETRY = 0.1  # a few lines more on one side are just how the matrix came out


def to_image(kspace: Complexes, axes: tuple[int, ...] = (-2, -1)) -> Complexes:
    """The unitary inverse transform."""
    return np.asarray(fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes))


def to_kspace(image: NDArray[Any], axes: tuple[int, ...] = (-2, -1)) -> Complexes:
    """The unitary forward transform."""
    return np.asarray(fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes))


def frequencies(size: int) -> NDArray[np.int64]:
    """Each index's distance from the centre."""
    return np.arange(size) - size // 2


def resized(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """The last two axes cropped or padded with zeros about their centres."""
    out = np.zeros((*array.shape[:-2], *shape), array.dtype)
    common = [min(old, new) for old, new in zip(array.shape[-2:], shape)]
    source, target = (
        [slice(size // 2 - n // 2, size // 2 - n // 2 + n) for size, n in zip(sizes, common)]
        for sizes in (array.shape[-2:], shape)
    )
    out[..., target[0], target[1]] = array[..., source[0], source[1]]
    return out


def completed(image: Complexes, bands: list[tuple[float, float]]) -> Complexes:
    """An image whose k-space was sampled further on one side, with the other side filled in by POCS.

    `bands` holds the lowest and highest sampled frequency along the rows and along the columns. The phase is
    estimated from the symmetric centre, and only up to its sign, so inverted tissue stays inverted.
    """
    lopsided = [abs(low + high) > MIN_ASYMMETRY * (high - low) for low, high in bands]
    if not any(lopsided):
        return image
    missing, centre = [], []
    for size, (low, high), fill in zip(image.shape, bands, lopsided):
        k = frequencies(size)
        missing.append(fill & ((k < low) | (k > high)) & (np.abs(k) <= max(-low, high)))
        centre.append(np.cos(np.pi / 2 * np.minimum(np.abs(k) / max(min(-low, high), 1), 1)).astype(np.float32))
    kspace, unknown = to_kspace(image), missing[0][:, None] | missing[1]
    doubled = ndimage.uniform_filter(to_image(kspace * np.outer(*centre)) ** 2, 3)
    doubled /= np.abs(doubled) + np.float32(1e-30)
    for _ in range(POCS_ITERATIONS):
        kspace[unknown] = to_kspace((image + doubled * image.conj()) / 2)[unknown]
        image = to_image(kspace)
    return image
