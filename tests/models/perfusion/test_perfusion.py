from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from stillheart.models import FirstPass, NoBolusError, SaturationRecovery, correct_perfusion, map_perfusion
from stillheart.models.anatomy.sectors import dispersion
from stillheart.models.perfusion.factors import _positive_weights
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject

SEQUENCE, PIXEL_MM = SaturationRecovery(110, 14, 2.4, 22, pd_flip_deg=5, te_ms=1.0), (270 / 96, 360 / 128)
FLOW_ML_MIN_G = 2.8


def held(seed=4, **options):
    subject = Subject(breath_mm=0, lesions=options.pop("lesions", True))
    options |= {"flow_ml_min_g": FLOW_ML_MIN_G}
    scanner = simulate("perfusion", seed, subject, Sampling((96, 128), noise=0.003), n_slices=1, n_beats=40, **options)
    frames = np.array([image.physical() for image in scanner.scan(images=True).items])
    return frames, np.array([shot.time_s for shot in scanner.protocol.shots])


@pytest.fixture(scope="module")
def series():
    return held()


def normal_flow(first_pass):
    maps = map_perfusion(first_pass)
    return np.quantile(maps.flow[first_pass.heart.midwall], 0.7), maps.why_relative


def test_the_weights_are_those_of_non_negative_least_squares():
    factors, curves = np.random.default_rng(1).random((12, 4)), np.random.default_rng(2).normal(0.5, 1, (12, 30))
    expected = np.transpose([optimize.nnls(factors, curve)[0] for curve in curves.T])
    np.testing.assert_allclose(_positive_weights(factors, curves, np.ones((4, 30), bool)), expected, atol=1e-9)


def test_dispersion_sees_breathing_but_not_the_bolus():
    time_s = np.arange(60.0)
    bolus = 1 / (1 + np.exp(-(time_s - 20) / 3))
    assert dispersion(bolus, time_s) < 0.002
    assert dispersion(bolus + 0.1 * np.sin(2 * np.pi * time_s / 4.3), time_s) == pytest.approx(0.07, abs=0.01)


def test_proton_density_frames_are_recognised_and_kept_out(series):
    first_pass = FirstPass(*series, PIXEL_MM, SEQUENCE)
    assert first_pass.order.tolist() == list(range(2, 40))
    assert FirstPass(series[0][2:], series[1][2:], PIXEL_MM).proton_density is None
    assert normal_flow(first_pass) == (pytest.approx(FLOW_ML_MIN_G, rel=0.08), "")


def test_coil_shading_scale_and_frame_order_do_not_change_the_flow(series):
    (frames, time_s), order = series, np.random.default_rng(0).permutation(40)
    plain = FirstPass(frames, time_s, PIXEL_MM, SEQUENCE)
    shaded = FirstPass(1e-6 * (frames * np.exp(np.linspace(-1, 1, 128)))[order], time_s[order], PIXEL_MM, SEQUENCE)
    ratio = map_perfusion(shaded).flow[plain.heart.midwall] / map_perfusion(plain).flow[plain.heart.midwall]
    assert np.quantile(np.abs(ratio - 1), 0.9) < 0.06


def test_flow_is_relative_unless_it_can_be_converted(series):
    frames, time_s = series
    for arguments, reason in [
        ((frames, time_s, PIXEL_MM), "not known"),
        ((frames.clip(0, 0.7 * frames.max()), time_s, PIXEL_MM, SEQUENCE), "clipped"),
        ((frames, time_s / 2.4, PIXEL_MM, SEQUENCE), "above 5.5"),
        ((frames, None, PIXEL_MM, SEQUENCE), "no time stamps"),
        ((frames, 1000 * time_s, PIXEL_MM, SEQUENCE), "no time stamps"),
        ((frames, time_s, PIXEL_MM, replace(SEQUENCE, pd_flip_deg=6)), "saturated"),
        (
            (frames[2:] / frames[2:].max(axis=(1, 2), keepdims=True), time_s[2:], PIXEL_MM, SEQUENCE),
            "scaled on its own",
        ),
    ]:
        flow, why_relative = normal_flow(FirstPass(*arguments))
        assert flow == pytest.approx(1)
        assert reason in why_relative


def test_factors_peak_in_their_stated_order_and_a_healthy_heart_has_no_defect():
    first_pass = FirstPass(*held(lesions=False), PIXEL_MM)
    maps = map_perfusion(first_pass)
    assert (np.diff(maps.factor_curves[:3].argmax(axis=1)) > 0).all()
    assert maps.factor_images.min() >= 0
    assert not maps.factor_images[3].any()
    assert np.isnan(maps.flow[first_pass.heart.left]).all()


def test_the_maps_of_enhancement_match_the_wall_curve(series):
    first_pass = FirstPass(*series, PIXEL_MM)
    maps, time_s = map_perfusion(first_pass), first_pass.time_s
    normal = first_pass.heart.midwall & (maps.factor_images[2] > 0.8)
    curve = first_pass.curve(normal) / first_pass.baseline[normal].mean() - 1
    assert np.median(maps.peak[normal]) == pytest.approx(curve.max(), rel=0.1)
    assert np.median(maps.upslope_per_s[normal]) == pytest.approx(np.gradient(curve, time_s).max(), rel=0.15)
    agent = simulate("perfusion", 4).patient.agent
    half_rise_s = agent.right_arrival_s + agent.lung_transit_s + agent.rise_s / 2
    assert np.median(maps.time_to_peak_s[normal]) == pytest.approx(time_s[curve.argmax()] - half_rise_s, abs=1.5)


def test_without_frame_times_nothing_is_in_seconds(series):
    maps = map_perfusion(FirstPass(series[0], None, PIXEL_MM))
    assert np.isnan([maps.upslope_per_s, maps.time_to_peak_s]).all()
    assert np.nanmedian(maps.time_to_peak) > 0


def test_a_series_without_a_whole_first_pass_says_why(series):
    frames, time_s = series
    for cut, cause in [
        (held(bolus=False), "no bolus"),
        ((np.ones_like(frames), time_s), "no bolus"),
        ((frames[:6], time_s[:6]), "too few"),
        ((frames[:17], time_s[:17]), "ends before"),
        ((frames[13:], time_s[13:]), "bolus"),
    ]:
        with pytest.raises(NoBolusError, match=cause):
            map_perfusion(FirstPass(*cut, PIXEL_MM))


@pytest.mark.parametrize("saturation_ms", [None, 110])
def test_the_reference_defect_has_a_third_of_the_flow(case, saturation_ms):
    data = case("perfusion_still")
    frames = correct_perfusion(data["images"], data["time_s"], pixel_mm=data["pixel_mm"]).images
    sequence = saturation_ms and SaturationRecovery(saturation_ms)
    maps, defect = map_perfusion(FirstPass(frames, data["time_s"], data["pixel_mm"], sequence)), data["defect"] > 0
    ratio = np.nanmean(maps.flow[defect]) / np.nanmean(maps.flow[data["myocardium"] & ~defect])
    assert 0.22 < ratio < 0.5
    shown = maps.factor_images[3] > 0.5
    assert 2 * np.sum(shown & defect) / (shown.sum() + defect.sum()) > 0.8


def test_the_heart_is_found_in_vivo(case):
    data = case("perfusion_ge_1")
    heart = FirstPass(data["images"], data["time_s"], data["pixel_mm"]).heart
    blood = data["blood_mask"] > 0
    assert 2 * np.sum(heart.left & blood) / (heart.left.sum() + blood.sum()) > 0.8
    assert heart.right[data["rv_mask"] > 0].mean() > 0.5
    assert heart.wall[data["mask"] > 0].mean() > 0.8
    data = case("perfusion_ptvreg_1")
    heart = FirstPass(correct_perfusion(data["images"], pixel_mm=1.25).images, None, 1.25).heart
    assert np.linalg.norm(np.argwhere(heart.left).mean(axis=0) - data["heart_centre_rc"]) < 6


@pytest.mark.parametrize("options", [{"plsr": False}, {}, {"navigator": (85, 110, 115, 150)}])
def test_the_papers_method_registers_to_the_last_frame(case, score, options):
    data = case("perfusion_gasp")
    result = correct_perfusion(data["images"], data["time_s"], pixel_mm=data["pixel_mm"], method="paper", **options)
    assert score.residual_motion(data, result.displacement_mm)["mean_mm"] < 2.0  # of 3.5
    assert not result.displacement_mm[-1].any()
