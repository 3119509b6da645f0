import numpy as np
import pytest
from scipy import ndimage

from stillheart.models.core.filters import Banded, centres_mm, gaussian, separable
from stillheart.models.core.rpca import without_outliers
from stillheart.models.deformation.solver import overlaps, solve
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.deformation.stiffness import ANCHOR_PER_MM2, Stiffness, restoring_force
from stillheart.models.registration.pyramid import Pyramid
from stillheart.models.registration.similarity import OUTLIER_RATIO, evidence

GRID = SplineGrid((100.0, 130.0), 14.0)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def test_a_banded_filter_is_its_matrix_product():
    rows, columns = (gaussian(centres_mm(m, 100), centres_mm(n, 100), 3.0) for m, n in ((12, 30), (20, 41)))
    image = noise(30, 41)
    np.testing.assert_allclose(
        separable(Banded.of(rows), image, Banded.of(columns)), rows @ image @ columns.T, atol=1e-4
    )


def test_the_spline_map_has_the_right_adjoint():
    forward, x, y = GRID.at_pixels((30, 41)), noise(*GRID.shape), noise(30, 41)
    assert np.vdot(forward(x), y) == pytest.approx(np.vdot(x, forward.adjoint()(y)), rel=1e-4)


def test_the_jacobian_of_a_linear_field_is_known():
    rows, columns = np.indices(GRID.shape) * GRID.spacing_mm
    control = np.array([0.1 * rows + 0.2 * columns, 0.3 * rows - 0.2 * columns], "f")
    np.testing.assert_allclose(GRID.jacobian(control), 1.1 * 0.8 - 0.2 * 0.3, atol=1e-5)


def test_a_fold_is_smoothed_out_and_the_rest_is_kept():
    control = np.ones((2, *GRID.shape), "f")
    control[0, 3, 3] = 40
    unfolded = GRID.unfolded(control)
    assert GRID.jacobian(control).min() < 0 < 0.3 < GRID.jacobian(unfolded).min()
    np.testing.assert_allclose(unfolded[:, :, 8:], 1)


def test_the_restoring_force_is_the_gradient_of_the_energy():
    stiffness, control, direction = (
        Stiffness(GRID, 500.0, 2.0),
        noise(2, *GRID.shape),
        noise(2, *GRID.shape, seed=1),
    )

    def penalty(c):
        return GRID.spacing_mm**2 * (stiffness.energy(c).sum() + ANCHOR_PER_MM2 * np.sum(c**2)) / 2

    slope = (penalty(control + direction) - penalty(control - direction)) / 2
    assert np.vdot(restoring_force(stiffness.uniform, control), direction) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("contrast", [1, -2])
def test_the_force_is_the_gradient_of_the_cost_whatever_the_contrast(contrast):
    guide = 10 * ndimage.gaussian_filter(noise(64, 80), 4, mode="wrap")

    def at(shift_mm):
        frame = contrast * ndimage.shift(guide, (-shift_mm / 2.0, 0), mode="grid-wrap")
        return evidence(frame[None], guide[None, None], (2.0, 1.5))

    inner = (0, ..., slice(2, -2), slice(2, -2))
    usual = 1 / np.mean(1 / at(0.5).residual)
    before, after = (
        np.log(r / (r + OUTLIER_RATIO * usual))[inner].sum() for r in (at(0.45).residual, at(0.55).residual)
    )
    slope = (1 + 1 / OUTLIER_RATIO) * (after - before) / 2 / 0.1
    assert at(0.5).force[:, 0][inner].sum() == pytest.approx(slope, rel=0.05)
    assert slope > 0


def test_the_step_solves_the_normal_equations():
    basis, force = GRID.at_pixels((20, 26)), noise(1, 2, *GRID.shape)
    curvature = np.array([1.0, 0.3, 2.0], "f")[:, None, None] * (1 + noise(20, 26) ** 2)
    # Anchored firmly, so that the solver's fixed number of iterations converges.
    stencil = Stiffness(GRID, 200.0, 1.0).uniform + 20 * (np.arange(25) == 12)[:, None].astype("f")
    downdate = 0.1 * noise(1, 2, force.size, seed=3)
    (step,) = solve(overlaps(basis)(curvature)[None], stencil, downdate, force, 1e9)
    data = basis.adjoint()(np.einsum("ijrc,jrc->irc", curvature[[[0, 1], [1, 2]], ...], basis(step)))
    freed = (downdate[0].T @ downdate[0] @ step.ravel()).reshape(step.shape)
    np.testing.assert_allclose(data + restoring_force(stencil, step) - freed, -force[0], atol=2e-3)


def test_a_translation_passes_between_levels_unchanged():
    pyramid = Pyramid((60, 90), (2.0, 1.5))
    for level in pyramid.levels:
        np.testing.assert_allclose(level.coarsen(np.ones(pyramid.grid.shape, "f")), 1, atol=1e-4)


def test_godec_removes_sparse_outliers_and_nothing_else():
    low_rank = noise(30, 2) @ noise(2, 2000, seed=1)
    spikes = 10 * (np.random.default_rng(2).random(low_rank.shape) < 0.01).astype("f")
    cleaned = without_outliers(low_rank + spikes, rank=2, sparsity=0.015, iterations=5)
    assert np.abs(cleaned - low_rank).mean() < 0.02 * spikes.mean()
