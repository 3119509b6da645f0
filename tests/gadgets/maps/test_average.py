"""The chains `average` and `moco`."""

import functools
import json

import disc
import exports
import nibabel
import numpy as np
import pytest
from scipy import ndimage
from support import stillheart, stored, summary

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.models import average_shots
from stillheart.models.averaging import mean_of_shots
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.truth.frames import truth_of

SMALL = {"shape": (72, 96), "n_coils": 4}
PIXEL_MM = (2.0, 2.0)


def run(scan, chain, **settings):
    found = {}
    for reply in replies(scan.items, scan.header, Settings(chain, **settings)):
        found.setdefault(reply.name, []).append(reply)
    return found


def codes(reply):
    return {finding.code: finding for finding in reply.verdict.findings}


@functools.cache
def shots(**options):
    scanner = simulate_from("average", 2, **SMALL | {"n_shots": 6} | options)
    scan = scanner.scan(images=True)
    return np.array([image.data[0, 0] for image in scan.items]), scanner.protocol.planes[0].pixel_mm(SMALL["shape"])


def rings(rng, signal, phases_rad):
    """A disc of 1 in a ring of `signal`. Each frame has noise, and a phase that slopes in its own way."""
    down, across = np.mgrid[-32:32, -32:32]
    radius = np.hypot(down, across)
    clean = np.select([radius < 12, radius < 18, radius < 28], [1, signal, 0.6])
    frames = np.array([clean * np.exp(1j * (offset + slope * across / 32)) for offset, slope in phases_rad])
    noise = rng.normal(0, 0.1, (2, *frames.shape))
    return (frames + noise[0] + 1j * noise[1]).astype(np.complex64), radius < 10, (radius > 13) & (radius < 17)


def test_shots_of_any_phase_neither_cancel_nor_keep_the_noise_floor_of_magnitudes():
    rng = np.random.default_rng(0)
    frames, blood, wall = rings(rng, 0, rng.uniform(-3, 3, (9, 2)))
    mean = mean_of_shots(frames, np.zeros(9, bool), np.ones(9, bool), PIXEL_MM).average
    assert mean[blood].mean() == pytest.approx(1, abs=0.02)
    assert mean[wall].mean() < 0.45 * np.abs(frames)[:, wall].mean()


@pytest.mark.parametrize(("apart_rad", "known"), [(0.5, True), (np.pi, False)])
def test_psir_keeps_the_sign_unless_the_references_have_unrelated_phases_and_then_says_so(apart_rad, known):
    rng = np.random.default_rng(1)
    phases_rad = rng.uniform(-3, 3, (12, 2))
    inverted, blood, wall = rings(rng, -0.5, phases_rad)
    references = rings(rng, 1, phases_rad + rng.uniform(-apart_rad, apart_rad, (12, 2)))[0]
    means = mean_of_shots(np.concatenate([inverted, references]), np.arange(24) >= 12, np.ones(24, bool), PIXEL_MM)
    assert ("sign of PSIR" in means.doubt) != known
    if known:
        assert means.psir_percent[wall].mean() / means.psir_percent[blood].mean() == pytest.approx(-0.5, abs=0.08)
        assert means.psir_percent[blood].min() > 0


@pytest.mark.parametrize(("counter", "references"), [("average", "set"), ("repetition", "contrast")])
def test_raw_shots_and_references_give_a_signed_mean_without_the_systolic_shot(counter, references):
    options = {"counter": counter, "references": references, "systolic_shots": (3,), "ti_offset_ms": -40}
    scanner = simulate_from("average", 2, n_shots=6, breath_mm=4, **SMALL, **options)
    found, tissue = run(scanner.scan(), "average"), truth_of(scanner).still_tissue[0, 0]
    assert len(found["ORIG"]) == len(found["MOCO"]) == 12
    (psir,) = found["PSIR"]
    assert list(codes(psir)) == ["frames_left_out"]
    assert 6 in codes(psir)["frames_left_out"].frames
    wall, blood = (
        np.median(psir.image.physical()[ndimage.binary_erosion(tissue == kind)])
        for kind in (Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD)
    )
    assert wall < -0.2 * blood < 0


def test_phase_images_that_follow_their_magnitudes_give_the_psir_of_the_complex_frames():
    scan = simulate_from("average", 2, n_shots=3, references="set", **SMALL).scan()
    direct = run(scan, "average")
    frames = [reply.image for reply in direct["ORIG"]]
    parts = [
        Image.of(part(frame.data), frame.head, {}, image_type=kind, image_series_index=kind)
        for kind, part in ((1, np.abs), (2, lambda data: np.uint16(2048 + 2047.5 * np.angle(data) / np.pi)))
        for frame in frames
    ]
    (psir,), (expected,) = run(Scan(scan.header, parts), "average")["PSIR"], direct["PSIR"]
    assert np.median(np.abs(psir.image.data - expected.image.data)) < 0.1
    assert "phase_unused" in codes(run(Scan(scan.header, parts[:-1]), "average")["NOTES"][0])


def test_shots_and_references_are_not_merged_into_one_calibration():
    scan = simulate_from("average", 2, n_shots=2, references="set", calibration="interleaved", **SMALL).scan()
    with pytest.raises(ScanError, match="steady contrast"):
        run(scan, "average")


def test_other_chains_still_average_k_space():
    scan = simulate_from("average", 2, n_shots=3, counter="average", **SMALL).scan()
    assert len(run(scan, "recon")["ORIG"]) == 1


def test_unmarked_references_are_known_by_their_contrast_and_stay_out_of_the_mean():
    frames, pixel_mm = shots(references="set")
    (mean,) = run(scan_from_arrays(frames, pixel_mm), "average")["AVERAGE"]
    assert np.allclose(mean.image.physical(), average_shots(frames[::2], pixel_mm).average, atol=1e-6)
    assert "no phase" in codes(mean)["no_psir"].message


def test_frames_of_changing_contrast_are_not_passed_off_as_an_average():
    series = disc.molli()
    assert "differ in contrast" in average_shots(np.abs(series.images), series.pixel_mm).doubt
    with pytest.raises(ScanError, match="not repeats"):
        run(scan_from_arrays(series.images, series.pixel_mm, disc.MOLLI_TI_MS), "average")


def test_an_export_gives_each_chain_its_own_scan_although_both_state_one_inversion_time(tmp_path):
    first_pass = simulate_from("perfusion", 2, n_slices=1, n_beats=30, **SMALL).scan(images=True)
    series = {5: shots()[0], 9: np.array([image.data[0, 0] for image in first_pass.items])}
    folder = exports.save(
        tmp_path,
        *(
            exports.datasets(
                4000 * frames / frames.max(),
                number,
                InversionTime=[250] * len(frames),
                AcquisitionTime=[f"10{5 * number}{n:02}" for n in range(len(frames))],
            )
            for number, frames in series.items()
        ),
    )
    assert (read_scan(folder, "average").n_items, read_scan(folder, "perfusion").n_items) == (6, 30)
    assert read_scan(folder, "moco", series="9").n_items == 30
    with pytest.raises(ScanError, match="--series"):
        read_scan(folder, "moco")


def test_a_nifti_file_gives_the_mean_of_its_array(tmp_path):
    frames, (row_mm, column_mm) = shots()
    nibabel.save(nibabel.Nifti1Image(frames.T[:, :, None], np.diag([column_mm, row_mm, 8, 1])), tmp_path / "a.nii")
    (tmp_path / "a.json").write_text(json.dumps({"InversionTime": 0.3}))
    assert stillheart("run", "average", tmp_path / "a.nii", "-o", tmp_path / "out") == 0
    (mean,) = stored(tmp_path / "out", 19)
    assert np.allclose(mean.data[0, 0], average_shots(frames, (row_mm, column_mm)).average, atol=2e-3)
    assert summary(tmp_path / "out")["verdict"] == "ok"


@pytest.mark.parametrize("counter", ["average", "set", "contrast", "phase"])
def test_moco_takes_frames_along_any_counter_and_misses_one_that_is_lost(counter):
    scan = scan_from_arrays(*shots())
    items = [Image.of(each.data, each.head, {}, repetition=0, **{counter: n}) for n, each in enumerate(scan.items)]
    header = type(scan.header)(scan.header.document.replace(b"repetition", counter.encode()))
    found = run(Scan(header, items[:2] + items[3:]), "moco")["MOCO"]
    assert len(found) == 5
    assert codes(found[0])["frames_missing"].message == "only 5 of 6 frames arrived"
    assert ("cine" in codes(found[0])) == (counter == "phase")


def test_moco_says_when_it_had_no_heart_to_check():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 4) + 0.3
    found = run(scan_from_arrays(np.array([np.roll(texture, n, 0) for n in range(3)]), PIXEL_MM), "moco")
    assert "not_checked" in codes(found["MOCO"][0])
