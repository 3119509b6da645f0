"""The penalty on deformation: bending plus membrane energy, with a stiffness that adapts to the subject.

    penalty = 1/2 integral of  s(x) [ bending (u_rr^2 + 2 u_rc^2 + u_cc^2) + membrane (u_r^2 + u_c^2) ]

The derivatives are differences of control points. Tissue that has been seen to deform, such as the heart or the
sliding chest wall, gets a low s. Tissue that has not gets a high s, so a still scan stays still.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import kernel
from stillheart.models.core.filters import gaussian
from stillheart.models.deformation.solver import REACH, WIDTH, multiply
from stillheart.models.deformation.spline import Separable, SplineGrid

ANCHOR_PER_MM2 = 1e-4  # a faint pull toward no displacement, which keeps the equations solvable without data
STIFFEST = 0.12  # s = (sqrt(energy) / typical + STIFFEST) ^ -ADAPTATION
ADAPTATION = 1.5
ENERGY_BLUR_POINTS = 0.5
MODE_SHARE = 0.75

# Rows of (term, row offset, column offset, coefficient) for u_rr, u_cc, u_rc, u_r, u_c and u.
_TAPS = np.array(
    [
        (term, i, j, a * b)
        for term, orders in enumerate([(2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0)])
        for i, a in enumerate(np.diff(np.eye(orders[0] + 1), orders[0], axis=0)[0])
        for j, b in enumerate(np.diff(np.eye(orders[1] + 1), orders[1], axis=0)[0])
    ],
    np.int64,
)
_FIRST_TAP = np.searchsorted(_TAPS[:, 0], np.arange(7))


class Stiffness:
    """The penalty on one control grid, as a stencil (see `solver`)."""

    def __init__(self, grid: SplineGrid, bending: float, membrane_per_mm2: float) -> None:
        h = grid.spacing_mm
        self._area_mm2 = h**2
        bend = bending / h**2
        self._weights = np.array(
            [bend, bend, 2 * bend, membrane_per_mm2, membrane_per_mm2, ANCHOR_PER_MM2 * h**2], np.float32
        )
        points = [np.arange(float(n)) for n in grid.shape]
        self._blur = Separable(*(gaussian(axis, axis, ENERGY_BLUR_POINTS).round(4) for axis in points))
        self.uniform = _stencil(np.ones(grid.shape, np.float32), self._weights)

    def energy(self, control_mm: Floats) -> Floats:
        """The mean over frames of the integrand, without s, at each control point."""
        fields = control_mm.reshape(-1, *control_mm.shape[-2:])
        return _energy(fields, self._weights) * np.float32(2 / (len(fields) * self._area_mm2))

    def adapted(self, energy: Floats, typical: float) -> Floats:
        """The stencil for a subject whose deformations have had this `energy`."""
        scale = (np.sqrt(self._blur(energy)) / typical + STIFFEST) ** -ADAPTATION
        return _stencil(scale.astype(np.float32), self._weights)


def restoring_force(stencil: Floats, control_mm: Floats) -> Floats:
    """The gradient of the penalty at each of the deformations `control_mm`."""
    return multiply(stencil, control_mm.reshape(-1, *control_mm.shape[-2:])).reshape(control_mm.shape)


def relief(modes_mm: Floats, forces: Floats) -> Floats:
    """The low-rank part U that frees known modes of motion from the penalty Q.

    A prior with covariance Q^-1 + M'M has the precision Q - U'U, where U = (I + M Q M')^-1/2 M Q (Woodbury).
    `modes_mm` is M and `forces` is M Q, each (frame, mode, 2 x point).
    """
    coupling = np.eye(modes_mm.shape[1]) / MODE_SHARE**2 + forces @ modes_mm.transpose(0, 2, 1)
    return np.linalg.inv(np.linalg.cholesky(coupling)).astype(np.float32) @ forces


@kernel
def _taps(term: int) -> tuple[NDArray[Any], int]:
    """The taps of one difference, and the sum of their sizes."""
    taps = _TAPS[_FIRST_TAP[term] : _FIRST_TAP[term + 1]]
    total = 0
    for k in range(len(taps)):
        total += abs(taps[k, 3])
    return taps, total


@kernel
def _energy(fields: Floats, weights: Floats) -> Floats:
    _, n_rows, n_columns = fields.shape
    out = np.zeros((n_rows, n_columns), np.float32)
    difference, squares = np.empty(out.size, np.float32), np.empty(out.size, np.float32)
    for term in range(len(weights) - 1):
        taps, total = _taps(term)
        count = out.size - taps[-1, 1] * n_columns - taps[-1, 2]
        squares[:] = 0
        for t in range(len(fields)):
            difference[:] = 0
            for k in range(len(taps)):
                shifted, coefficient = (
                    fields[t].ravel()[taps[k, 1] * n_columns + taps[k, 2] :],
                    np.float32(taps[k, 3]),
                )
                for j in range(count):
                    difference[j] += coefficient * shifted[j]
            for j in range(count):
                squares[j] += difference[j] ** 2
        for k in range(len(taps)):
            share = weights[term] * abs(taps[k, 3]) / total
            for i in range(n_rows - taps[-1, 1]):
                for j in range(n_columns - taps[-1, 2]):
                    out[i + taps[k, 1], j + taps[k, 2]] += share * squares[i * n_columns + j]
    return out


@kernel
def _stencil(scale: Floats, weights: Floats) -> Floats:
    n_rows, n_columns = scale.shape
    out = np.zeros((WIDTH**2, scale.size), np.float32)
    for term in range(len(weights)):
        taps, total = _taps(term)
        for i in range(n_rows - taps[-1, 1]):
            for j in range(n_columns - taps[-1, 2]):
                weight = 0.0
                for k in range(len(taps)):
                    weight += weights[term] * abs(taps[k, 3]) * scale[i + taps[k, 1], j + taps[k, 2]] / total
                for a in range(len(taps)):
                    point = (i + taps[a, 1]) * n_columns + j + taps[a, 2]
                    for b in range(len(taps)):
                        offset = (taps[b, 1] - taps[a, 1] + REACH) * WIDTH + taps[b, 2] - taps[a, 2] + REACH
                        out[offset, point] += weight * taps[a, 3] * taps[b, 3]
    return out
