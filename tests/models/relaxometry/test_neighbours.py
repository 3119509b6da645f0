"""Fitting with the neighbours lowers the noise, and keeps what a reader looks for."""

import numpy as np
import pytest

from benchmarks import precision
from benchmarks.ring import Ring
from stillheart.models import WALL, correct_molli, correct_t2, fit_t1, fit_t2


@pytest.mark.parametrize("filled", [1, 2])
@pytest.mark.parametrize("kind", precision.FITS)
def test_the_spread_is_nearly_halved_even_after_zero_filling_and_the_sd_map_says_so(kind, filled):
    _, _, alone_ms, alone_stated, ours_ms, stated = precision.honesty(kind, filled)
    assert ours_ms < 0.5 * alone_ms
    assert [alone_stated, stated] == pytest.approx([1, 1], abs=0.3)


def test_a_small_lesion_keeps_its_contrast_a_scar_its_edge_and_a_thin_wall_its_value():
    lesion, scar, thin = Ring(excess_ms=100), Ring(excess_ms=300, depth_mm=10), Ring(wall_mm=5)
    assert precision.contrast_kept(lesion, precision.mean_ms(lesion, "ours")) > 0.9
    ours_mm, alone_mm = (precision.edge_mm(scar, precision.mean_ms(scar, name)) for name in ("ours", "pixelwise"))
    assert ours_mm < alone_mm + 0.2
    assert precision.mean_ms(thin, "ours")[thin.middle(False)].mean() == pytest.approx(1000, abs=5)


def test_the_frames_are_never_filtered(case):
    data = case("molli_free")
    ours, alone = (correct_molli(data["images"], data["ti_ms"], data["pixel_mm"], denoise=on) for on in (True, False))
    np.testing.assert_array_equal(ours.images, alone.images)
    assert np.nanmedian(ours.sd_ms) < 0.5 * np.nanmedian(alone.sd_ms)


def test_no_pixel_of_a_real_septum_takes_the_wrong_sign(shared):
    data = np.load(shared / "cases/real/molli_philips_native_1.npz")
    result = correct_molli(data["images"], data["ti_ms"], data["pixel_mm"])
    assert np.nanmin(result.t1_ms[result.heart.labels == WALL]) > 600


def test_clipped_samples_stay_out_of_the_fit(shared):
    data = np.load(shared / "cases/real/nist_t1_3t_clipped.npz")
    t1_ms = fit_t1(data["images"], data["ti_ms"], look_locker=False).t1_ms
    rows, columns = np.rint(data["sphere_rc"][:10]).astype(int).T
    assert t1_ms[rows, columns] == pytest.approx(data["nominal_ms"][:10], rel=0.07)


def test_signed_frames_keep_their_sign_even_where_the_last_is_negative():
    ti_ms = np.array([50.0, 100, 200, 400, 600, 800])
    frames = (1 - 2 * np.exp(-ti_ms / 1400))[:, None, None] + np.random.default_rng(0).normal(0, 0.003, (6, 20, 20))
    for polarity in (1, -1):
        assert np.median(fit_t1(polarity * frames, ti_ms).t1_ms) == pytest.approx(1400, rel=0.02)


@pytest.mark.parametrize("name", ["ge", "siemens"])
def test_a_real_spin_echo_train_is_mapped(shared, name):
    data = np.load(shared / f"cases/real/nist_t2_{name}.npz")
    result = correct_t2(data["images"], data["te_ms"], data["pixel_mm"])
    spheres = [result.t2_ms[r - 2 : r + 3, c - 2 : c + 3] for r, c in np.rint(data["sphere_rc"][1:9]).astype(int)]
    assert np.isnan(spheres).sum(axis=(1, 2)).max() <= 1  # a corner may lie on the sphere's shell
    assert np.nanmedian(spheres, axis=(1, 2)) == pytest.approx(data["plain_fit_ms"][1:9], rel=0.08)
    assert (result.doubt, result.fit.used[0]) == ("", name == "ge")


def test_a_transverse_view_gets_a_map_of_its_dim_wall_too(shared):
    data = np.load(shared / "cases/real/t2_chuv_transverse.npz")
    assert correct_t2(data["images"], data["te_ms"], data["pixel_mm"]).doubt == ""
    assert np.isfinite(fit_t2(data["images"], data["te_ms"]).t2_ms[80:85, 138:145]).mean() > 0.7
