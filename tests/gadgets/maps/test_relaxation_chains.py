"""The chains `t2` and `sasha`: where their times come from, and what they doubt."""

import functools
import json

import exports
import nibabel
import numpy as np
import pytest
from support import by_name, stillheart, stored, summary

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.models import WALL, correct_sasha, correct_t2
from stillheart.models.anatomy.wall import midwall
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate_from

SMALL = {"shape": (96, 128), "lesions": False, "n_coils": 4}
TE_MS, TS_MS = [0.0, 25.0, 55.0], [10000.0, 150.0, 300.0, 450.0, 600.0]
TEXTURE = np.random.default_rng(0).uniform(2000, 4000, (32, 32))
DECAY = TEXTURE * np.exp(-np.array(TE_MS) / 48)[:, None, None]
RECOVERY = TEXTURE * (1 - np.exp(-np.array(TS_MS) / 1000))[:, None, None]


@functools.cache
def simulated(sequence, **options):
    scanner = simulate_from(sequence, 3, **SMALL, **options)
    frames = np.array([image.physical() for image in scanner.scan(images=True).items])
    times_ms = [shot.prepared_ms for shot in scanner.protocol.shots]
    return scanner, (frames, times_ms, scanner.protocol.planes[0].pixel_mm(frames.shape[1:]))


def wall_ms(series, name):
    labels = series["SEGMENTATION"][0].physical().astype(np.uint8)
    assert WALL in labels
    return np.median(series[name][0].physical()[midwall(labels, simulated("t2")[1][2])])


@pytest.mark.parametrize(("chain", "name", "options"), [("t2", "T2", {"saturated": True}), ("sasha", "T1", {})])
def test_raw_data_gives_the_wall_its_value_from_the_times_in_the_header(chain, name, options):
    scanner, _ = simulated(chain, **options)
    scan = scanner.scan()
    series = by_name(process(scan.items, scan.header, Settings(chain)))
    wanted_ms = (scanner.protocol.t2_ms if chain == "t2" else scanner.protocol.t1_ms)[Tissue.MYOCARDIUM]
    assert wall_ms(series, name) == pytest.approx(wanted_ms, rel=0.04)
    assert series[f"{name}SD"][0].meta["StillheartVerdict"] == "ok"


def test_a_lost_frame_shifts_no_time_in_the_header_list():
    scanner, _ = simulated("sasha")
    scan = scanner.scan(images=True)
    series = by_name(process([each for each in scan.items if each.head.set != 2], scan.header, Settings("sasha")))
    assert wall_ms(series, "T1") == pytest.approx(scanner.protocol.t1_ms[Tissue.MYOCARDIUM], rel=0.04)
    assert series["T1"][0].meta["StillheartVerdict"] == "incomplete"


@pytest.mark.parametrize(("sequence", "correct", "frame"), [("t2", correct_t2, 1), ("sasha", correct_sasha, 0)])
def test_a_systolic_frame_that_the_others_cannot_predict_casts_doubt(sequence, correct, frame):
    scanner, clean = simulated(sequence)
    result = correct(*clean)
    assert not result.doubt
    assert not result.left_out.any()
    _, spoiled = simulated(sequence, ectopic_s=(scanner.protocol.shots[frame].time_s - 0.2,))
    assert "cavity" in correct(*spoiled).doubt


def test_sasha_loses_a_striped_frame_and_keeps_its_map():
    result = correct_sasha(*simulated("sasha", spike_frames=(4,))[1])
    assert np.flatnonzero(result.left_out).tolist() == [4]
    assert not result.doubt


def test_sasha_gives_ecv_with_a_native_sasha_and_never_with_a_molli(tmp_path):
    def run(chain, **options):
        scanner = simulate_from(chain, 3, **SMALL, **options)
        scan, settings = scanner.scan(images=True), Settings(chain, haematocrit=scanner.patient.tissues.haematocrit)
        return by_name(process(scan.items, scan.header, settings, Store(tmp_path)))

    run("molli")
    assert "ECV" not in run("sasha", post_contrast=True, start_s=900)
    run("sasha")
    wanted = 100 * simulated("sasha")[0].patient.tissues.ecv[Tissue.MYOCARDIUM]
    assert wall_ms(run("sasha", post_contrast=True, start_s=900), "ECV") == pytest.approx(wanted, abs=1.5)


def median_ms(source, chain, folder):
    assert stillheart("run", chain, source, "-o", folder / "result") == 0
    return np.median(stored(folder / "result", 15 if chain == "t2" else 4)[0].data)


BEATS = ["093000", "093004", "093008"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"ImageComments": [f"T2 prep. duration = {te_ms:g} ms" for te_ms in TE_MS], "EchoTime": [1.1] * 3},
        {"EchoTime": TE_MS, "AcquisitionTime": BEATS},
        {"EchoTime": TE_MS, "ScanningSequence": ["SE"] * 3},
    ],
)
def test_dicom_gives_t2_its_times_beside_a_molli(tmp_path, attributes):
    folder = exports.save(tmp_path / "export", exports.datasets(DECAY, number=9, **attributes), exports.siemens())
    assert median_ms(folder, "t2", tmp_path) == pytest.approx(48, rel=0.01)
    assert len(list(read_scan(folder, "molli").items)) == 8


def test_a_molli_that_follows_a_t2_scan_of_its_slice_is_not_joined_to_it(tmp_path):
    comments = [f"T2 prep. duration = {te_ms:g} ms" for te_ms in TE_MS]
    earlier = exports.datasets(exports.magnitudes()[:3], number=4, ImageComments=comments, AcquisitionTime=BEATS)
    later = exports.siemens(AcquisitionTime=[f"09310{n}" for n in range(8)])
    folder = exports.save(tmp_path, earlier, later)
    assert [len(list(read_scan(folder, chain).items)) for chain in ("t2", "molli")] == [3, 8]


@pytest.mark.parametrize("echoes_ms", [[2.3, 4.6, 6.9], [5, 20, 35]])
def test_gradient_echoes_are_no_t2_preparation(tmp_path, echoes_ms):
    series = exports.datasets(DECAY, EchoTime=echoes_ms, ScanningSequence=["GR"] * 3, AcquisitionTime=BEATS[:1] * 3)
    with pytest.raises(ScanError, match="without 3 T2 preparation times"):
        read_scan(exports.save(tmp_path, series), "t2")


@pytest.mark.parametrize("name", ["SASHA mid", "heart"])
def test_dicom_gives_sasha_its_times_as_inversion_times(tmp_path, name):
    series = exports.datasets(RECOVERY, number=9, InversionTime=[0, *TS_MS[1:]], SeriesDescription=[name] * 5)
    folder = exports.save(tmp_path / "export", series, *[exports.siemens()] * ("SASHA" in name))
    assert median_ms(folder, "sasha", tmp_path) == pytest.approx(1000, rel=0.01)


@pytest.mark.parametrize(
    ("chain", "frames", "sidecar", "wanted_ms"),
    [
        ("t2", DECAY, {"T2PrepDuration": [0, 0.025, 0.055]}, 48),
        ("t2", DECAY, {"EchoTime": TE_MS}, 48),
        ("sasha", RECOVERY, {"SaturationTime": [100, 0.15, 0.3, 0.45, 0.6]}, 1000),
    ],
)
def test_a_sidecar_gives_the_times_in_either_unit(tmp_path, chain, frames, sidecar, wanted_ms):
    nibabel.Nifti1Image(frames.T[:, :, None], np.diag([2, 2, 8, 1])).to_filename(tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text(json.dumps(sidecar))
    assert median_ms(tmp_path / "scan.nii", chain, tmp_path) == pytest.approx(wanted_ms, rel=0.01)


def test_times_are_never_guessed_but_may_be_given(tmp_path):
    np.savez(tmp_path / "scan.npz", images=DECAY, pixel_mm=(2, 2))
    assert stillheart("run", "t2", tmp_path / "scan.npz", "-o", tmp_path / "bare") == 1
    assert "--set te_ms" in summary(tmp_path / "bare")["reason"]
    assert stillheart("run", "t2", tmp_path / "scan.npz", "-o", tmp_path / "given", "--set", "te_ms=0,25,55") == 0
    assert np.median(stored(tmp_path / "given", 15)[0].data) == pytest.approx(48, rel=0.01)


@pytest.mark.parametrize(("time_s", "verdict"), [([0, 4, 9], "ok"), ([0, 4, 6.2], "ok"), ([0, 4, 5], "unreliable")])
def test_only_a_rest_too_short_to_allow_for_makes_t2_unreliable(tmp_path, time_s, verdict):
    frames, te_ms, pixel_mm = simulated("t2")[1]
    np.savez(tmp_path / "scan.npz", images=frames, te_ms=te_ms, pixel_mm=pixel_mm, time_s=time_s)
    assert stillheart("run", "t2", tmp_path / "scan.npz", "-o", tmp_path / "out") == 0
    assert summary(tmp_path / "out")["verdict"] == verdict
    doubt = correct_t2(frames, te_ms, pixel_mm, time_s=time_s).doubt
    assert set(doubt.split("; ")) == set(summary(tmp_path / "out")["reason"].split("; "))
