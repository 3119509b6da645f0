"""What is done a quicker way gives what the plain way gives."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.interpolate import BSpline

from stillheart.models.core.filters import centres_mm
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.registration import guides


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_splines_are_those_of_scipy(degree):
    grid = SplineGrid((100.0, 150.0), 14.0, degree)
    n_points = grid.shape[1]
    knots_mm = centres_mm(n_points + degree + 1, 14.0 * (n_points + degree + 1))
    expected = BSpline(knots_mm, np.eye(n_points), degree)(centres_mm(45, 150.0))
    np.testing.assert_allclose(grid.at_pixels((30, 45)).columns, expected, atol=1e-6)


def test_few_frames_get_the_guides_that_many_would(monkeypatch):
    random = np.random.default_rng(0)
    frames = (random.normal(size=(8, 8)) * 0.7 ** np.arange(8) @ random.normal(size=(8, 320))).astype(np.float32)
    quick = guides.Guides(frames.reshape(8, 16, 20))[2:5]
    monkeypatch.setattr(guides, "FEW_FRAMES", 0)
    plain = guides.Guides(frames.reshape(8, 16, 20))[2:5]
    signs = np.sign(np.sum(quick * plain, axis=2, keepdims=True))  # a component's sign is arbitrary
    np.testing.assert_allclose(quick * signs, plain, atol=1e-3)


def test_the_command_run_starts_without_the_slow_parts_of_scipy():
    program = "import sys, stillheart.cli.commands.run, stillheart.chains.molli; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"scipy.signal", "scipy.interpolate", "scipy.optimize", "pydicom"} & set(imported.split())


def test_no_cached_kernel_brings_in_scipys_linear_algebra():
    program = "import sys; from stillheart.gadgets.hosts.warmup import warm_up; warm_up(); print(*sys.modules)"
    for _ in ("may compile", "loads"):
        imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "numba.np.linalg" not in imported.split()
