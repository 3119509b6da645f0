"""Receive coils: their noise, and their sensitivities."""

import numpy as np

from stillheart.models.core.arrays import Complexes, Floats, Shape
from stillheart.models.core.filters import gaussian
from stillheart.models.core.fourier import frequencies, resized, to_image

MAP_MATRIX = 48
MAP_WINDOW_PX = 1.2
VIRTUAL_COIL_ITERATIONS = 20
POWER_ITERATIONS = 3


def whitening(covariance: Complexes) -> Complexes:
    """The matrix that makes the coils' noise equal and independent, at its mean power.

    So the image scale owes nothing to the noise scan's dwell time, which converters often get wrong.
    """
    powers, axes = np.linalg.eigh(covariance.astype(complex))
    if not powers.mean() > 0:
        return np.eye(len(covariance), dtype=np.complex64)
    alive = powers > 1e-6 * powers.mean()
    gains = np.where(alive, np.sqrt(powers.mean() / np.where(alive, powers, 1)), 0)
    return np.asarray((axes * gains) @ axes.conj().T, np.complex64)


def sensitivities(centre: Complexes, shape: Shape) -> Complexes:
    """Unit-length coil maps (coil, row, column) from the fully sampled `centre` of k-space (coil, line, sample).

    Each is the leading eigenvector of the local coil covariance (Walsh et al., 2000), by power iteration. It
    holds none of the object's phase, and does not break down where tissues of opposite sign meet.
    """
    block = resized(centre, (min(centre.shape[1], MAP_MATRIX), min(centre.shape[2], MAP_MATRIX)))
    taper = np.outer(*(np.hanning(n + 2)[1:-1] for n in block.shape[1:])).astype(np.float32)
    images = to_image(resized(block * taper, (MAP_MATRIX, MAP_MATRIX)))
    images /= np.abs(images).max() or 1
    pixels = np.ascontiguousarray(images.transpose(1, 2, 0))
    positions = np.arange(float(MAP_MATRIX))
    window = gaussian(positions, positions, MAP_WINDOW_PX).round(4).astype(np.float32)
    covariance = (pixels[..., None] * pixels[..., None, :].conj()).view(np.float32).reshape(MAP_MATRIX, MAP_MATRIX, -1)
    covariance = window @ np.tensordot(window, covariance, 1)
    local = covariance.view(np.complex64).reshape(*pixels.shape, -1)
    maps = _unit(pixels)
    for _ in range(POWER_ITERATIONS):
        maps = _unit((local @ maps[..., None])[..., 0])

    fine = _upsampled(maps, shape)
    overlap = fine @ _virtual_coil(maps, np.linalg.norm(pixels, axis=-1)).conj()
    return np.ascontiguousarray((fine * np.exp(-1j * np.angle(overlap))[..., None]).transpose(2, 0, 1))


def _unit(vectors: Complexes) -> Complexes:
    parts = np.ascontiguousarray(vectors, np.complex64).view(np.float32)
    return np.asarray(vectors * (1 / np.sqrt(np.einsum("...i,...i", parts, parts)[..., None] + np.float32(1e-36))))


def _upsampled(maps: Complexes, shape: Shape) -> Complexes:
    """Linear interpolation of maps (row, column, coil). Neighbours are first turned to one phase, lest they cancel."""
    for axis, size in enumerate(shape):
        maps = maps.swapaxes(0, axis)
        at = np.clip(frequencies(size) * len(maps) / size + len(maps) // 2, 0, len(maps) - 1.001)
        turned = maps[1:] * np.exp(1j * np.angle(np.sum(maps[:-1] * maps[1:].conj(), axis=-1)))[..., None]
        before, share = at.astype(int), (at % 1).astype(np.float32)[:, None, None]
        maps = (maps[before] + share * (turned - maps[:-1])[before]).swapaxes(0, axis)
    return _unit(maps)


def _virtual_coil(maps: Complexes, brightness: Floats) -> Complexes:
    """The combination of coils with the fewest blind spots, where its phase, which the image takes, would jump."""
    vectors, weights = maps.reshape(-1, maps.shape[-1]), np.sqrt(brightness.ravel())
    coil = _unit(np.linalg.eigh((vectors.T * weights) @ vectors.conj())[1][:, -1])
    for _ in range(VIRTUAL_COIL_ITERATIONS):  # climbs the sum of log |overlap|
        overlap = vectors.conj() @ coil
        coil = _unit(coil + _unit((weights * overlap / (np.abs(overlap) ** 2 + 0.01)) @ vectors))
    return coil
