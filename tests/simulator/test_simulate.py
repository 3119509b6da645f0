import h5py
import ismrmrd
import numpy as np
import pytest
from scipy import ndimage
from support import pixels, stillheart, stored

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.mrd.preparations import preparation_times_ms
from stillheart.gadgets.mrd.records import Waveform
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.simulator import anatomy
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.anatomy import FIRST_WALL_TISSUE, Tissue
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom import thorax
from stillheart.simulator.phantom.motion import Pose, at_rest
from stillheart.simulator.phantom.physiology import Physiology, Subject
from stillheart.simulator.truth.frames import truth_of

SMALL = ["--matrix", 72, 96, "--coils", 4]
SCANS = [
    ["molli"],
    ["perfusion", "--beats", 4, "--calibration", "interleaved"],
    ["tagging", "--calibration", "separate"],
]


def area(pose, *kinds):
    return np.isin(thorax.section(thorax.short_axis(0.55), (144, 192), pose, False).tissue, kinds).sum()


def test_the_base_descends_and_the_apex_stays():
    for height_mm, travel_mm in ((77.2, 12.8), (2.0, 0.3)):
        resting, _ = at_rest(anatomy.to_patient((26.0 * (height_mm > 9), 0.0, height_mm)), Pose(contraction=1.0))
        assert anatomy.to_heart(resting)[2] - height_mm == pytest.approx(travel_mm, abs=0.1)


def test_the_wall_thickens_and_twists_in_systole():
    assert area(Pose(contraction=1.0), Tissue.MYOCARDIUM) > 1.1 * area(Pose(), Tissue.MYOCARDIUM)
    x, y, _ = anatomy.to_heart(at_rest(anatomy.to_patient((15.0, 0.0, 12.0)), Pose(contraction=1.0))[0])
    assert 5 < abs(np.degrees(np.arctan2(y, x))) < 12


def test_a_breath_moves_the_heart_half_as_far_as_the_liver_and_slides_past_the_ribs():
    def descent_mm(*point):
        return at_rest(point, Pose(diaphragm_mm=10.0))[0][2] - point[2]

    assert descent_mm(*anatomy.HEART_CENTRE_MM) == pytest.approx(5, abs=0.1)
    assert descent_mm(-100.0, 0.0, -60.0) == pytest.approx(10, abs=0.1)
    assert descent_mm(-106.0, 0.0, -60.0) == 0


def test_a_subject_has_uneven_beats_missed_triggers_gasps_and_hysteresis():
    physiology = Physiology(Subject(), np.random.default_rng(0))
    intervals_s = np.diff(physiology.triggers_s)
    assert 0.01 < np.mean(intervals_s > 1.5 * np.median(intervals_s)) < 0.06
    assert np.std(np.diff(physiology.beats_s)) > 0.02
    diaphragm, ribs = np.array([physiology.pose(t)[:2] for t in np.arange(2, 400, 0.2)]).T
    assert 17 < np.ptp(diaphragm) < 25
    assert 0.5 < np.corrcoef(diaphragm, ribs)[0, 1] < 0.9


@pytest.mark.parametrize(("scheme", "n_frames"), [("5(3)3", 8), ("3(3)3(3)5", 11), ("stone", 11), ("4(1)3(1)2", 9)])
def test_gadgetrons_rule_gives_the_true_inversion_times(scheme, n_frames):
    scanner = simulate(
        "molli", 0, Subject(missed_trigger_share=0.2, rate_variation=0.15), Sampling((32, 32)), scheme=scheme
    )
    scan = scanner.scan(images=True)
    images = list(scan.items)
    stated = [float(image.meta.pop("InversionTime")) for image in images]
    assert len(stated) == n_frames
    np.testing.assert_allclose(preparation_times_ms(INVERSION, images, scan.header), stated)


@pytest.mark.parametrize("options", [[], ["--post-contrast", "--scheme", "4(1)3(1)2"], ["--field", 3]])
def test_a_simulated_molli_file_gives_back_its_t1(tmp_path, options):
    assert stillheart("simulate", "molli", "-o", tmp_path / "scan.h5", "--breath-mm", 0, *options) == 0
    assert stillheart("run", "molli", tmp_path / "scan.h5", "-o", tmp_path) == 0
    with np.load(tmp_path / "scan_truth.npz") as truth:
        wall = ndimage.binary_erosion((truth["tissue"][0] == Tissue.MYOCARDIUM).all(axis=0))
        t1_ms = truth["t1_ms_by_tissue"][Tissue.MYOCARDIUM]
    assert np.median(pixels(stored(tmp_path, 4))[0][wall]) == pytest.approx(t1_ms, rel=0.02)


def test_the_bolus_passes_right_then_left_then_muscle_and_spares_the_defect():
    truth = truth_of(simulate("perfusion", sampling=Sampling((72, 96)), n_slices=1, n_beats=32))
    curves = {
        kind: np.median(truth.still_images[0, 2:][:, truth.still_tissue[0, 0] == kind], axis=1)
        for kind in (Tissue.RIGHT_BLOOD, Tissue.LEFT_BLOOD, Tissue.MYOCARDIUM, Tissue.TRANSMURAL_DEFECT)
    }
    right, left, muscle, defect = curves.values()
    assert right.argmax() < left.argmax() < muscle.argmax()
    assert np.ptp(defect) < 0.6 * np.ptp(muscle)
    assert truth.still_images[0, 0].mean() > 1.5 * truth.still_images[0, 2].mean()


@pytest.mark.parametrize(("pattern", "tag_mm"), [("comb", 59), ("spamm", 56)])
def test_tags_move_with_the_muscle(pattern, tag_mm):
    scanner = simulate("tagging", pattern=pattern)
    shot = scanner.protocol.shots[7]
    seen = scanner.look(shot)
    height_mm = (seen.material_mm - anatomy.APEX_MM) @ anatomy.HEART_AXES[2]
    wall, tags = seen.tissue >= FIRST_WALL_TISSUE, shot.tags(seen)
    assert tags[wall & (np.abs(height_mm - tag_mm) < 0.5)].mean() < 0.4
    assert tags[wall & (np.abs(height_mm - tag_mm - 4) < 0.5)].mean() > 0.9


def test_the_same_seed_gives_the_same_file(tmp_path):
    for name, seed in (("a", 3), ("b", 3), ("c", 4)):
        assert stillheart("simulate", "molli", "-o", tmp_path / f"{name}.h5", "--seed", seed, *SMALL) == 0
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes() != (tmp_path / "c.h5").read_bytes()
    assert stillheart("simulate", "molli", "-o", tmp_path / "a.h5") == 1


@pytest.mark.parametrize("kind", [[], ["--images"]], ids=["raw", "images"])
def test_the_truth_names_the_frames_that_the_options_spoil(tmp_path, kind):
    spoiled = ["--spike", 2, "--noise-frame", 4, "--cough", 9.05, "--ectopic", 10.5]
    for name, options in (("clean", []), ("spoiled", spoiled)):
        assert stillheart("simulate", "molli", "-o", tmp_path / f"{name}.h5", *options, *kind, *SMALL) == 0
        assert stillheart("run", "recon", tmp_path / f"{name}.h5", "-o", tmp_path / name) == 0
    with np.load(tmp_path / "spoiled_truth.npz") as truth:
        assert np.flatnonzero(truth["bad_frames"]).tolist() == [2, 4, 5, 7]
    frames = zip(*(np.abs(pixels(stored(tmp_path / name, 1))) for name in ("clean", "spoiled")))
    likeness = np.array([np.corrcoef(clean.ravel(), other.ravel())[0, 1] for clean, other in frames])
    assert likeness[[0, 1, 3, 6]].min() > 0.995 > likeness[[2, 4, 5, 7]].max()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["molli", "--field", 7], "1.5 or 3"),
        (["molli", "--spike", 8], "no frame 8"),
        (["molli", "--cough", "nan"], "An event is at nan"),
        (["molli", "--level", 2], "The level is 2"),
        (["perfusion", "--level", 0.5], "single slice"),
        (["perfusion", "--breath-mm", 41], "0 to 40"),
    ],
)
def test_an_impossible_option_is_refused_by_its_cause(tmp_path, capsys, words, cause):
    assert stillheart("simulate", *words, "-o", tmp_path / "scan.h5") == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("scan", SCANS, ids=lambda words: words[0])
def test_the_ismrmrd_package_reads_what_we_write(tmp_path, scan):
    assert stillheart("simulate", *scan, "-o", tmp_path / "scan.h5", *SMALL) == 0
    ours = list(read_scan(tmp_path / "scan.h5").items)
    readouts = [item for item in ours if not isinstance(item, Waveform)]
    with ismrmrd.Dataset(tmp_path / "scan.h5", mode="r") as file:
        assert ismrmrd.xsd.CreateFromDocument(file.read_xml_header()).encoding[0].encodedSpace.matrixSize.x == 192
        assert file.read_acquisition(0).is_flag_set(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
        np.testing.assert_array_equal(file.read_acquisition(99).data, readouts[99].data)
        assert file.read_waveform(0).data[0].max() > 3000
        assert file.number_of_waveforms() == len(ours) - len(readouts)
    assert np.diff([readout.head.acquisition_time_stamp for readout in readouts]).min() >= 0


@pytest.mark.parametrize("scan", SCANS, ids=lambda words: words[0])
def test_the_header_is_valid_against_the_schema(tool, tmp_path, scan):
    assert stillheart("simulate", *scan, "-o", tmp_path / "scan.h5", "--images", *SMALL) == 0
    (tmp_path / "header.xml").write_bytes(read_scan(tmp_path / "scan.h5").header.document)
    tool("xmllint", "--noout", "--schema", "/usr/share/ismrmrd/schema/ismrmrd.xsd", tmp_path / "header.xml")


def test_ismrmrd_tools_reconstruct_what_we_write(tool, tmp_path):
    path = tmp_path / "scan.h5"
    assert (
        stillheart("simulate", "perfusion", "--slices", 1, "--beats", 1, "--acceleration", 1, "-o", path, *SMALL) == 0
    )
    assert stillheart("run", "recon", path, "-o", tmp_path) == 0
    tool("ismrmrd_recon_cartesian_2d", path)
    with h5py.File(path) as file:
        theirs = file["dataset/cpp/data"][0, 0, 0]
    assert np.corrcoef(theirs.ravel(), np.abs(pixels(stored(tmp_path, 1))).ravel())[0, 1] > 0.98


def test_an_unknown_sequence_is_refused_with_the_names_of_the_known_ones():
    with pytest.raises(ValueError, match="'moli'; it must be one of tagging, breathing, molli"):
        simulate("moli")
