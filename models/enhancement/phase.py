"""The mean of registered complex shots that each have their own background phase, and its sign.

Breathing changes the field, so shot t is z_t = m exp(i (phi + delta_t)), with m real and delta_t smooth. The product
z_t conj(z_u) holds m only as its square. So it can be smoothed even where the tissue changes sign.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.core.arrays import Complexes, Floats, PixelSize

# All are empirical. The first two are the SD of a Gaussian.
PHASE_MM = 6.0  # reaches across a nulled wall to the blood, and holds too many pixels to follow their noise
SHADING_MM = 15.0  # wider than a wall, and narrower than a coil
SHADING_FLOOR = 0.05  # of the highest shading, so that the air is not amplified without bound


class Coherent(NamedTuple):
    """Shots in one phase.

    Attributes
    ----------
    shots
        (frame, row, column): z_t exp(-i delta_t).
    turns
        (frame, row, column): exp(i delta_t), which was taken out.
    """

    shots: Complexes
    turns: Complexes


def in_one_phase(shots: Complexes, pixel_mm: PixelSize) -> Coherent:
    """Turn each of the `shots` (frame, row, column) to the phase of the first, and then to that of all the others.

    A shot is left out of its own target, or its noise would be turned to add up.
    """
    scaled = shots / (np.abs(shots).max() or 1)
    turns = _turn(scaled * scaled[0].conj(), pixel_mm)
    if len(shots) > 1:
        turned = scaled * turns.conj()
        turns = _turn(scaled * (turned.sum(axis=0) - turned).conj(), pixel_mm)
    return Coherent(turns.conj() * shots, turns)


class Signed(NamedTuple):
    """A phase-sensitive image.

    Attributes
    ----------
    percent
        (row, column): the signed signal, in percent of the smoothed reference.
    agreement
        From 0 to 1: how well the pairs of a shot and its reference agree on the phase between them, and so on the sign.
    """

    percent: Floats
    agreement: float


def phase_sensitive(shots: Coherent, references: Coherent, partners: NDArray[np.intp], pixel_mm: PixelSize) -> Signed:
    """PSIR = 100 Re(S conj(R) / |R|) / smoothed |R|, from the mean S of the shots and R of the references.

    `partners` (shot,) numbers the reference that was taken next to each shot. S is first turned by the mean difference
    of the pairs' own phases, which settles the sign. A reference is a beat later in the breath, so a smooth phase is
    left. Up to a quarter turn, that is half the phase of the squared product, and is taken out too.
    """
    between = np.mean(shots.turns * references.turns[partners].conj(), axis=0)
    reference = references.shots.mean(axis=0)
    scale = np.abs(reference).max() or 1
    strength = np.abs(reference / scale)
    product = shots.shots.mean(axis=0) / scale * _unit(between) * _unit(reference).conj()
    product *= np.sqrt(_turn(product**2, pixel_mm)).conj()

    # Weighted by itself, so that lung and air do not make the tissue beside them look bright.
    sigma_px = np.divide(SHADING_MM, pixel_mm)
    squares, weights = (ndimage.gaussian_filter(each, sigma_px) for each in (strength**2, strength))
    shading = np.divide(squares, weights, out=np.zeros_like(weights), where=weights > 0)
    percent = 100 * product.real / np.maximum(shading, SHADING_FLOOR * shading.max())
    return Signed(percent.astype(np.float32), float(np.average(np.abs(between), weights=np.abs(product) ** 2)))


def _turn(products: NDArray[Any], pixel_mm: PixelSize) -> Complexes:
    """The smooth phase of complex images (..., row, column), as numbers of magnitude one."""
    sigma_px = (*[0] * (products.ndim - 2), *np.divide(PHASE_MM, pixel_mm))
    return _unit(ndimage.gaussian_filter(products, sigma_px, truncate=3))


def _unit(values: NDArray[Any]) -> Complexes:
    return np.asarray(np.exp(1j * np.angle(values)), np.complex64)
