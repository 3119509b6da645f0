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
from stillheart.models.core.filters import WEIGHT_DECIMALS, gaussian
from stillheart.models.deformation.solver import REACH, WIDTH, multiply
from stillheart.models.deformation.spline import Separable, SplineGrid

# All are empirical.
ANCHOR_PER_MM2 = 1e-4  # a faint pull toward no displacement, which keeps the equations solvable without data
# s = (sqrt(energy) / typical + ADAPTATION_OFFSET) ^ -ADAPTATION_POWER, which is 24 where nothing has deformed.
ADAPTATION_OFFSET, ADAPTATION_POWER = 0.12, 1.5
ENERGY_BLUR_POINTS = 0.5  # the sigma by which the energy is smoothed first, in control points
MODE_SHARE = 0.75  # the prior's SD along a shared mode of motion, as a share of that mode's amplitude

# The order of the difference along rows and along columns, for the terms u_rr, u_cc, u_rc, u_r, u_c and u.
_ORDERS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))
_DIFFERENCES = ((1,), (-1, 1), (1, -2, 1))  # the coefficients for each order
# Rows of (term, row offset, column offset, coefficient). Those of one term begin at its _FIRST_TAP.
_TAPS = np.array(
    [
        (term, i, j, a * b)
        for term, (row_order, column_order) in enumerate(_ORDERS)
        for i, a in enumerate(_DIFFERENCES[row_order])
        for j, b in enumerate(_DIFFERENCES[column_order])
    ],
    np.int64,
)
_FIRST_TAP = np.searchsorted(_TAPS[:, 0], np.arange(len(_ORDERS) + 1))


class Stiffness:
    """The penalty on one control grid, as a stencil (offset, point; see `solver`). `uniform` is that for s = 1."""

    def __init__(self, grid: SplineGrid, bending: float, membrane_per_mm2: float) -> None:
        h = grid.spacing_mm
        self._area_mm2 = h**2
        bend = bending / h**2
        self._weights = np.array(
            [bend, bend, 2 * bend, membrane_per_mm2, membrane_per_mm2, ANCHOR_PER_MM2 * h**2], np.float32
        )
        points = [np.arange(float(n)) for n in grid.shape]
        self._blur = Separable(*(gaussian(axis, axis, ENERGY_BLUR_POINTS).round(WEIGHT_DECIMALS) for axis in points))
        self.uniform = _stencil(np.ones(grid.shape, np.float32), self._weights)

    def energy(self, control_mm: Floats) -> Floats:
        """The integrand without s (control row, control column), averaged over the deformations `control_mm`."""
        fields = control_mm.reshape(-1, *control_mm.shape[-2:])
        return _energy(fields, self._weights) * np.float32(2 / (len(fields) * self._area_mm2))

    def adapted(self, energy: Floats, typical: float) -> Floats:
        """The stencil for a subject whose deformations have had this `energy` (control row, control column).

        s is near 1 where the square root of the energy equals `typical`, and falls as it grows.
        """
        scale = (np.sqrt(self._blur(energy)) / typical + ADAPTATION_OFFSET) ** -ADAPTATION_POWER
        return _stencil(scale.astype(np.float32), self._weights)


def restoring_force(stencil: Floats, control_mm: Floats) -> Floats:
    """The gradient of the penalty at each deformation `control_mm` (..., 2, control row, control column)."""
    return multiply(stencil, control_mm.reshape(-1, *control_mm.shape[-2:])).reshape(control_mm.shape)


def low_rank_downdate(modes_mm: Floats, forces: Floats) -> Floats:
    """The low-rank part U that frees known modes of motion from the penalty Q.

    A prior with covariance Q^-1 + M'M has the precision Q - U'U, where U = (I + M Q M')^-1/2 M Q (Woodbury).
    M is `MODE_SHARE` times `modes_mm`, and `forces` is `modes_mm` times Q. Both, and U, are (frame, mode, 2 x point).
    """
    coupling = np.eye(modes_mm.shape[1]) / MODE_SHARE**2 + forces @ modes_mm.transpose(0, 2, 1)
    return np.linalg.inv(np.linalg.cholesky(coupling)).astype(np.float32) @ forces


@kernel
def _taps(term: int) -> tuple[NDArray[Any], int]:
    """The taps of one difference, and the sum of their coefficients' magnitudes."""
    taps = _TAPS[_FIRST_TAP[term] : _FIRST_TAP[term + 1]]
    total = 0
    for k in range(len(taps)):
        total += abs(taps[k, 3])
    return taps, total


@kernel
def _energy(fields: Floats, weights: Floats) -> Floats:
    """The weighted squared differences of all `fields`, each shared among the control points that it spans."""
    _, n_rows, n_columns = fields.shape
    out = np.zeros((n_rows, n_columns), np.float32)
    difference, squares = np.empty(out.size, np.float32), np.empty(out.size, np.float32)
    for term in range(len(weights) - 1):  # the last is the anchor, which is no deformation
        taps, total = _taps(term)
        count = out.size - taps[-1, 1] * n_columns - taps[-1, 2]
        squares[:] = 0
        for t in range(len(fields)):
            difference[:] = 0
            for k in range(len(taps)):
                shifted = fields[t].ravel()[taps[k, 1] * n_columns + taps[k, 2] :]
                coefficient = np.float32(taps[k, 3])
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
    """The sum over terms of D' diag(weight s) D, where D takes the term's differences and s is `scale`."""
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
