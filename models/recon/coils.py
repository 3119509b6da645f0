"""Receive coils: their noise, and their sensitivities."""

import numpy as np

from stillheart.models.core.arrays import LAST_INDEX_GAP, Complexes, Floats, Shape
from stillheart.models.core.filters import WEIGHT_DECIMALS, gaussian
from stillheart.models.core.fourier import frequencies, resized, to_image

MIN_SQUARED_NORM = 1e-36  # keeps an empty pixel from dividing by zero, and is a normal number in single precision

# The rest are empirical.
DEAD_COIL_POWER = 1e-6  # of the mean noise power; a combination of coils with less is left out
MAP_MATRIX = 48  # the side at which the maps are found, since sensitivities vary slowly
MAP_WINDOW_PX = 1.2  # the sigma of the window for the local covariance, in those pixels
POWER_ITERATIONS = 3
VIRTUAL_COIL_ITERATIONS = 20
BLIND_SPOT_FLOOR = 0.01  # added to a squared overlap, which limits the pull of a pixel that the coil hardly sees


def whitening(covariance: Complexes) -> Complexes:
    """The matrix (coil, coil) that makes noise of this `covariance` equal and independent, at its mean power.

    So the image scale owes nothing to the noise scan's dwell time, which converters often get wrong.
    """
    powers, axes = np.linalg.eigh(covariance.astype(complex))
    if not powers.mean() > 0:
        return np.eye(len(covariance), dtype=np.complex64)
    alive = powers > DEAD_COIL_POWER * powers.mean()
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
    window = gaussian(positions, positions, MAP_WINDOW_PX).round(WEIGHT_DECIMALS).astype(np.float32)
    products = pixels[..., None] * pixels[..., None, :].conj()
    # The window is real, so it smooths the real and imaginary parts faster as plain floats.
    covariance = products.view(np.float32).reshape(MAP_MATRIX, MAP_MATRIX, -1)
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
    squared_norm = np.einsum("...i,...i", parts, parts)[..., None]
    return np.asarray(vectors * (1 / np.sqrt(squared_norm + np.float32(MIN_SQUARED_NORM))))


def _upsampled(maps: Complexes, shape: Shape) -> Complexes:
    """Linear interpolation of maps (row, column, coil). Neighbours are first turned to one phase, lest they cancel."""
    for axis, count in enumerate(shape):
        maps = maps.swapaxes(0, axis)
        at = np.clip(frequencies(count) * len(maps) / count + len(maps) // 2, 0, len(maps) - LAST_INDEX_GAP)
        phase_step = np.angle(np.sum(maps[:-1] * maps[1:].conj(), axis=-1))
        turned = maps[1:] * np.exp(1j * phase_step)[..., None]
        before, share = at.astype(int), (at % 1).astype(np.float32)[:, None, None]
        maps = (maps[before] + share * (turned - maps[:-1])[before]).swapaxes(0, axis)
    return _unit(maps)


def _virtual_coil(maps: Complexes, brightness: Floats) -> Complexes:
    """The combination of coils with the fewest blind spots, where its phase, which the image takes, would jump."""
    vectors, weights = maps.reshape(-1, maps.shape[-1]), np.sqrt(brightness.ravel())
    coil = _unit(np.linalg.eigh((vectors.T * weights) @ vectors.conj())[1][:, -1])
    for _ in range(VIRTUAL_COIL_ITERATIONS):  # climbs the sum of log |overlap|
        overlap = vectors.conj() @ coil
        coil = _unit(coil + _unit((weights * overlap / (np.abs(overlap) ** 2 + BLIND_SPOT_FLOOR)) @ vectors))
    return coil
