"""The rPCA paper's scheme, as `method=paper` for MOLLI."""

import disc
import numpy as np
import pytest
from support import configuration, exchange, mrd_header, mrd_images, pixels, residual_mm

from stillheart.gadgets.output.reply import REASON_KEY, VERDICT_KEY
from stillheart.models import correct_molli, correct_series
from stillheart.models.core.rpca import converged_low_rank, low_rank
from stillheart.models.deformation.spline import SplineGrid
from stillheart.models.registration import progressive

SERIES = disc.molli(pixel_mm=(2.25, 1.75))  # which an MRD header holds exactly


def mapped(images=SERIES.images):
    return correct_molli(images, disc.MOLLI_TI_MS, SERIES.pixel_mm, method="paper")


def served(port):
    images = mrd_images(np.abs(SERIES.images), SERIES.pixel_mm, "set", disc.MOLLI_TI_MS)
    return exchange(port, configuration(pipeline="molli", method="paper"), mrd_header(), images)


def test_converged_godec_recovers_a_low_rank_matrix_that_plain_pca_does_not():
    random = np.random.default_rng(0)
    truth = (random.normal(size=(12, 2)) @ random.normal(size=(2, 2000))).astype("f")
    spiked = truth + 10 * (random.random(truth.shape) < 0.003).astype("f")
    plain_error = np.abs(low_rank(spiked, 2) - truth).mean()
    assert np.abs(converged_low_rank(spiked, 2, 0.005) - truth).mean() < 0.05 * plain_error


def test_a_stretch_and_then_a_shift_compose_to_more_than_their_sum():
    grid = SplineGrid((140.0, 140.0), 14.0)
    stretch_mm, shift_mm = np.zeros((2, 2, *grid.shape), "f")
    stretch_mm[0], shift_mm[0] = 0.2 * 14 * np.arange(grid.shape[0])[:, None], 5
    extra_mm = grid.composed(stretch_mm, shift_mm) - stretch_mm - shift_mm
    np.testing.assert_allclose(extra_mm[0, 1:-1], 0.2 * 5, atol=1e-3)


def test_the_rounds_remove_breathing_that_one_round_leaves(monkeypatch):
    result = mapped()
    left_mm = residual_mm(SERIES, result.displacement_mm).mean()
    assert left_mm < 0.25 * residual_mm(SERIES, 0 * result.displacement_mm).mean()
    assert not result.worse
    assert not result.why_misaligned
    monkeypatch.setattr(progressive, "N_ROUNDS", 1)
    assert residual_mm(SERIES, mapped().displacement_mm).mean() > 1.2 * left_mm


def test_the_chain_takes_the_method_as_a_setting(port):
    expected = mapped(np.abs(SERIES.images)).images
    np.testing.assert_allclose(pixels(served(port)["MOCO"]), expected, atol=1e-5)


def test_motion_that_the_low_rank_frames_hide_makes_the_map_unreliable(port, monkeypatch):
    def motionless(matrix, *_):
        return np.tile(matrix.mean(axis=0), (len(matrix), 1))

    monkeypatch.setattr(progressive, "converged_low_rank", motionless)
    assert "use method=groupwise" in mapped().doubt
    (t1,) = served(port)["T1"]
    assert t1.meta[VERDICT_KEY] == "unreliable"
    assert "use method=groupwise" in t1.meta[REASON_KEY]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "best"}, "method is 'best'"),
        ({"method": "paper", "backbone": "cnn"}, "no backbone"),
        ({"method": "paper", "start_mm": [None] * 8}, "no start_mm"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        correct_series(SERIES.images, SERIES.pixel_mm, **options)
