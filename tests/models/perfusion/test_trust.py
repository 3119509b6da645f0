"""Flow is absolute only when it is known, and is in doubt when it may be wrong."""

from dataclasses import replace

import numpy as np
import passes
import pytest

from stillheart.models import FirstPass, SaturationRecovery, Segmentation, correct_perfusion, map_perfusion

SEQUENCE = SaturationRecovery(passes.SATURATION_MS, baseline_t1_ms=passes.BASELINE_T1_MS)
PEAK_FRAME = 14


def first_pass(ring, sequence=SEQUENCE, **options):
    mask = Segmentation.of_labels(ring.labels, passes.PIXEL_MM)
    return FirstPass(ring.images, ring.time_s, passes.PIXEL_MM, sequence, segmentation=mask, **options)


def mapped(ring, sequence=SEQUENCE, **options):
    found = first_pass(ring, sequence, **options)
    maps = map_perfusion(found, flow_model="fermi")  # which the ring's tissue is
    return np.nanmedian(maps.flow[found.heart.midwall]), maps


def with_proton_density(ring, levels=(1, 1)):
    """Two frames at 5 degrees in place of the first, when the others have 15."""
    images = ring.images.copy()
    density = np.take([0.5, 1, 0.8, 1], ring.labels) * np.sin(np.radians(5)) / np.sin(np.radians(15))
    images[:2] = np.multiply.outer(levels, density)
    return replace(ring, images=images)


@pytest.mark.parametrize("t1_ms", [(1100, 1700), (600, 450)], ids=["native", "earlier dose"])
def test_no_native_t1_is_assumed(t1_ms):
    ring = passes.ring(baseline_t1_ms=t1_ms)
    for frames, sequence in [
        (ring, replace(SEQUENCE, baseline_t1_ms=t1_ms)),
        (with_proton_density(ring), replace(SEQUENCE, baseline_t1_ms=t1_ms)),
        (with_proton_density(ring), SaturationRecovery(100, 15, pd_flip_deg=5)),
    ]:
        flow, maps = mapped(frames, sequence)
        assert (flow, maps.why_relative, maps.doubt) == (pytest.approx(2, rel=0.05), "", "")
    for frames, sequence, reason in [
        (ring, SaturationRecovery(100), "baseline_t1_ms"),
        (ring, SaturationRecovery(100, 15, pd_flip_deg=5), "no proton-density frames"),
        (with_proton_density(ring), SaturationRecovery(100, 15), "pd_flip_deg"),
        (with_proton_density(ring, (1, 0.7)), SaturationRecovery(100, 15, pd_flip_deg=5), "disagree"),
    ]:
        flow, maps = mapped(frames, sequence, n_proton_density=None if frames is ring else 2)
        assert reason in maps.why_relative
        assert flow == pytest.approx(1, rel=0.05)


def test_proton_density_frames_that_are_far_brighter_than_stated_give_no_flow():
    maps = mapped(with_proton_density(passes.ring(), (2, 2)), SaturationRecovery(100, 15, pd_flip_deg=5))[1]
    assert "T1 came out above" in maps.why_relative


def test_a_proton_density_frame_may_be_left_out():
    ring, lost = with_proton_density(passes.ring(), (0.1, 1)), np.arange(48) == 0
    assert mapped(ring, SaturationRecovery(100, 15, pd_flip_deg=5), left_out=lost)[0] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(("noise", "n_channels"), [(0.025, 1), (0.006, 16)])
def test_the_noise_floor_does_not_inflate_the_flow(noise, n_channels, monkeypatch):
    ring = passes.ring(noise, n_channels)
    flow, maps = mapped(ring)
    assert (flow, maps.why_relative) == (pytest.approx(2, rel=0.1), "")
    monkeypatch.setattr("stillheart.models.perfusion.first_pass.noise_floor", lambda *_: 0.0)
    assert mapped(ring)[0] > 2.25


def test_a_baseline_that_is_lost_in_noise_sets_no_scale():
    assert "too noisy" in mapped(passes.ring(0.07))[1].why_relative


def test_a_second_echo_takes_out_any_decay_and_one_echo_only_the_usual():
    usual, strong = 0.019, 0.04  # by the millisecond
    first, second = (passes.ring(decay_per_mmol_l=te_ms * strong, seed=n) for n, te_ms in enumerate((1, 2.2)))
    two_echoes = {"second_echo": second.images, "echo_times_ms": (1, 2.2)}
    peak_mmol_l, with_te = passes.bolus_mmol_l(first.time_s).max(), replace(SEQUENCE, te_ms=1)
    corrected, plain = first_pass(first, with_te, **two_echoes).arterial_input(), first_pass(first).arterial_input()
    assert corrected.curve.max() == pytest.approx(peak_mmol_l, rel=0.05)
    assert plain.curve.max() < 0.8 * peak_mmol_l
    assert ("T2*" in corrected.caveat, "no T2*" in plain.caveat) == (False, True)
    one_echo = first_pass(passes.ring(decay_per_mmol_l=usual), with_te).arterial_input()
    assert one_echo.curve.max() == pytest.approx(peak_mmol_l, rel=0.06)
    assert "usual" in one_echo.caveat
    for wrong in ({"echo_times_ms": None}, {"echo_times_ms": (2, 1)}, {"second_echo": second.images[1:]}):
        with pytest.raises(ValueError, match=r"second.echo"):
            first_pass(first, **two_echoes | wrong)


SPOILERS = {
    "moved": lambda image: np.roll(image, 4, axis=0),
    "noise": lambda image: np.random.default_rng(0).rayleigh(0.003, image.shape),
    "striped": lambda image: np.abs(image + 0.3 * np.sin(np.arange(72))),
    "unsaturated": lambda image: np.full_like(image, 0.9),
}


@pytest.mark.parametrize("frame", [3, PEAK_FRAME - 2, PEAK_FRAME, PEAK_FRAME + 6])
@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_bad_frame_that_slipped_through_does_no_harm(spoil, frame):
    ring = passes.ring()
    ring.images[frame] = SPOILERS[spoil](ring.images[frame])
    found = first_pass(ring)
    maps = map_perfusion(found, flow_model="fermi")  # which the ring's tissue is
    assert set(np.flatnonzero(found.outliers)) <= {frame}
    assert np.quantile(maps.flow[found.heart.midwall], [0.02, 0.98]) == pytest.approx([2, 2], rel=0.12)
    assert not maps.doubt


def test_frames_that_are_left_out_are_not_read_and_too_long_a_gap_is_a_doubt():
    for n_lost, doubted in ((2, False), (5, True)):
        ring, lost = passes.ring(), np.isin(np.arange(48), range(PEAK_FRAME - 1, PEAK_FRAME - 1 + n_lost))
        ring.images[lost] *= 0.9  # too little to be found
        flow, maps = mapped(ring, left_out=lost)
        assert ("in a row" in maps.doubt) == doubted == (maps.risk > 1)
        assert doubted or flow == pytest.approx(2, rel=0.06)
    with pytest.raises(ValueError, match="left_out"):
        first_pass(ring, left_out=[3, 4])


def test_a_scan_that_ends_soon_after_the_bolus_is_a_doubt():
    ring, n_frames = passes.ring(), PEAK_FRAME + 10
    cut = replace(ring, images=ring.images[:n_frames], time_s=ring.time_s[:n_frames])
    assert "ends too soon" in mapped(cut)[1].doubt


def test_a_lasting_change_in_part_of_the_wall_marks_that_part():
    ring = passes.ring()
    assert not mapped(ring)[1].suspect.any()
    ring.images[PEAK_FRAME + 2 :, :24] += 0.05 * (ring.labels[:24] == 2)
    maps = mapped(ring)[1]
    assert "repeat the scan" in maps.doubt
    assert maps.suspect[:22].any()
    assert not maps.suspect[30:].any()


def test_a_lasting_change_in_the_whole_image_is_a_doubt():
    ring = passes.ring()
    ring.images[PEAK_FRAME + 6 :] *= 0.8
    assert "repeat the scan" in mapped(ring)[1].doubt


def test_a_dark_frame_does_not_hide_the_baseline():
    ring = passes.ring(baseline_t1_ms=(600, 450))
    ring.images[8] = 0.01
    assert first_pass(ring).heart.n_baseline == first_pass(passes.ring()).heart.n_baseline


def in_shared(shared, name, sequence=None):
    with np.load(next(shared.glob(f"*/*/{name}.npz"))) as archive:
        data = dict(archive)
    corrected = correct_perfusion(data["images"], data.get("time_s"), pixel_mm=data["pixel_mm"])
    found = FirstPass(corrected.images, data.get("time_s"), data["pixel_mm"], sequence, left_out=corrected.left_out)
    return map_perfusion(found), found.heart.midwall


@pytest.mark.parametrize("name", ["clean", "ectopic", "cough", "second_dose"])
def test_the_reference_patients_have_their_flow(shared, name):
    t1_ms = (866, 930) if name == "second_dose" else (1050, 1600)
    maps, midwall = in_shared(shared, f"perfusion_{name}", SaturationRecovery(110, baseline_t1_ms=t1_ms))
    assert np.quantile(maps.flow[midwall], [0.3, 0.7]) == pytest.approx([2.1, 2.1], rel=0.1)
    assert np.nanmax(maps.flow[midwall]) < 1.25 * 2.1
    assert (maps.why_relative, maps.doubt) == ("", "")


@pytest.mark.parametrize(("name", "doubted"), [("siemens_rest", True), ("ge_1", False), ("ptvreg_1", False)])
def test_in_vivo_only_the_series_whose_plane_changes_is_in_doubt(shared, name, doubted):
    assert bool(in_shared(shared, f"perfusion_{name}")[0].doubt) == doubted
