import copy
import dataclasses

import h5py
import ismrmrd
import numpy as np
import pytest
from support import by_name

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts import chain_xml
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import CALIBRATION, CALIBRATION_AND_IMAGING, LAST_OF_FRAME, NOISE, flags
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import flow
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.acquisition.scanner import image_of
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject

SMALL = Sampling((72, 96), noise=0.001)


def reconstruct(header, items):
    return np.array([item.data[0, 0] for item in flow(items, [ReconStage(header)]) if isinstance(item, Image)])


def ideal(scanner):
    shading = np.linalg.norm(scanner.sampling.sensitivities(scanner.protocol.planes[0].points_mm(SMALL.shape)), axis=0)
    return np.array([image_of(shot, scanner.look(shot)) * shading for shot in scanner.protocol.shots])


def error(found, wanted):
    return np.linalg.norm(np.abs(found) - np.abs(wanted)) / np.linalg.norm(wanted)


def altered(readout, data=None, **fields):
    data = readout.data if data is None else data
    head = copy.copy(readout.head)
    for name, value in (fields | {"number_of_samples": data.shape[1]}).items():
        setattr(head, name, value)
    return Readout(head, data)


@pytest.fixture(scope="module")
def molli():
    scanner = simulate("molli", sampling=SMALL)
    readouts = [item for item in scanner.scan().items if isinstance(item, Readout)]
    return scanner, scanner.scan().header, readouts, reconstruct(scanner.scan().header, readouts)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"acceleration": 1}, 0.02),
        ({"acceleration": 1, "n_coils": 1}, 0.02),
        ({}, 0.04),
        ({"acceleration": 3, "n_coils": 16}, 0.06),
        ({"calibration": "separate"}, 0.04),
        ({"calibration": "interleaved"}, 0.05),
        ({"calibration": "interleaved", "acceleration": 3, "n_coils": 16}, 0.08),
        ({"partial_fourier": 0.75}, 0.05),
        ({"asymmetric_echo": 0.75}, 0.05),
    ],
    ids=str,
)
def test_every_kind_of_sampling_gives_the_true_image(options, limit):
    sampling = dataclasses.replace(SMALL, noise=0.0003, **options)
    scanner = simulate("perfusion", 0, Subject(breath_mm=2), sampling, n_slices=1, n_beats=14)
    scan = scanner.scan()
    assert error(reconstruct(scan.header, scan.items), ideal(scanner)) < limit


def test_the_inversion_sign_survives(molli):
    scanner, _, _, images = molli
    truth = ideal(scanner).real
    strong = (np.abs(truth[0]) > 0.2) & (truth[4] > 0.2)
    assert np.mean(np.sign((images[0] * images[4].conj()).real)[strong] == np.sign(truth[0])[strong]) > 0.99


@pytest.mark.parametrize("keep_flags", [True, False])
def test_a_frame_leaves_with_its_last_line(molli, keep_flags):
    _, header, readouts, _ = molli
    stage = ReconStage(header)
    for readout in readouts:
        sent = readout if keep_flags else altered(readout, flags=readout.head.flags & ~LAST_OF_FRAME)
        assert sum(isinstance(out, Image) for out in stage.push(sent)) == bool(readout.head.flags & LAST_OF_FRAME)


def test_other_readouts_never_become_image_lines(molli):
    _, header, readouts, images = molli
    kinds = [
        flags(ismrmrd.ACQ_IS_DUMMYSCAN_DATA),
        flags(ismrmrd.ACQ_IS_NAVIGATION_DATA),
        flags(ismrmrd.ACQ_IS_PHASECORR_DATA),
        CALIBRATION,
    ]
    junk = np.full((8, 50), 99, np.complex64)
    mixed = [
        each
        for n, readout in enumerate(readouts)
        for each in (altered(readout, junk, flags=kinds[n % 4], center_sample=25), readout)
    ]
    np.testing.assert_array_equal(reconstruct(header, mixed), images)


def test_prewhitening_tames_a_noisy_coil_whatever_the_dwell_time(molli):
    scanner, header, readouts, _ = molli
    random = np.random.default_rng(0)
    extra = np.eye(8, 1, dtype="f") * 0.05
    noisy = [
        altered(r, r.data + extra * random.standard_normal((1, 384), "f").view("c8"), sample_time_us=0)
        for r in readouts
    ]

    def background(items):
        images = np.abs(reconstruct(header, items))
        return images[:, :3].mean() / images[4][np.abs(ideal(scanner)[4]) > 0.3].mean()

    assert background(noisy) < 0.5 * background([r for r in noisy if not r.head.flags & NOISE])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_k_space_only_scales_the_image(molli, scale):
    _, header, readouts, images = molli
    assert error(reconstruct(header, [altered(r, r.data * np.float32(scale)) for r in readouts]) / scale, images) < 1e-3


def test_a_frame_that_lacks_lines_is_an_error(molli):
    _, header, readouts, _ = molli
    with pytest.raises(ScanError, match=r"lack lines.*set 7"):
        reconstruct(header, readouts[:-10])


def test_undersampled_data_without_calibration_is_refused(molli):
    _, header, readouts, _ = molli
    bare = [
        altered(r, flags=r.head.flags & (NOISE | LAST_OF_FRAME)) for r in readouts if not r.head.flags & CALIBRATION
    ]
    with pytest.raises(ScanError, match="to calibrate"):
        reconstruct(header, bare)


def test_an_inversion_recovery_cannot_calibrate_itself_over_time():
    scan = simulate("molli", sampling=dataclasses.replace(SMALL, calibration="interleaved")).scan()
    with pytest.raises(ScanError, match="steady contrast"):
        reconstruct(scan.header, scan.items)


def test_3d_data_is_refused(molli):
    _, header, readouts, _ = molli
    with pytest.raises(ScanError, match="3D"):
        reconstruct(Header(header.document.replace(b"<z>1</z>", b"<z>16</z>")), readouts)


def test_spiral_data_is_refused(shared):
    scan = read_scan(shared / "data/mrd/bonn_spiral.h5")
    with pytest.raises(ScanError, match="non-Cartesian"):
        reconstruct(scan.header, scan.items)


def test_real_siemens_data_matches_gadgetrons_image(shared):
    scan = read_scan(shared / "data/mrd/siemens_grappa3_phantom.h5")
    (ours,) = np.abs(reconstruct(scan.header, scan.items))
    theirs = np.abs(np.load(shared / "data/mrd/siemens_grappa3_phantom_by_gadgetron.npy"))
    inside = theirs > 0.15 * theirs.max()
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.99
    assert ours[theirs < 0.01 * theirs.max()].mean() < 0.02 * ours[inside].mean()
    ratio = (ours / theirs)[40:85, 25:85]  # the inside of one bottle, where a fault in the coil map leaves a hole
    assert ratio.min() > 0.8 * np.median(ratio)


def test_a_header_that_ismrmrd_rejects_still_reconstructs(shared):
    scan = read_scan(shared / "data/mrd/julia_incomplete_header.h5")
    (image,) = np.abs(reconstruct(scan.header, scan.items))
    assert image[100:156, 100:156].mean() > 20 * image[:16, :16].mean()


def test_raw_molli_from_another_simulator_gives_its_t1(shared):
    scan = read_scan(shared / "data/known_motion/molli_raw.h5")
    (t1,) = by_name(process(scan.items, scan.header, Settings("molli")))["T1"]
    with np.load(shared / "data/known_motion/molli_raw_truth.npz") as truth:
        assert np.median((t1.data[0, 0] / np.maximum(truth["true_t1_ms"], 1))[truth["myocardium"]]) == pytest.approx(
            1, abs=0.02
        )


@pytest.mark.parametrize("options", [["-C"], ["-a", "2"], ["-a", "2", "-w", "24"]], ids=str)
def test_we_reconstruct_what_ismrmrd_tools_write(tool, tmp_path, options):
    tool("ismrmrd_generate_cartesian_shepp_logan", "-m", 128, "-n", 0.002, "-o", tmp_path / "scan.h5", *options)
    scan = read_scan(tmp_path / "scan.h5")
    with h5py.File(tmp_path / "scan.h5") as file:
        coils = file["dataset/coil_images"][0]
    truth = np.linalg.norm(np.hypot(coils["real"], coils["imag"]), axis=0)[:, 64:192]
    images = reconstruct(scan.header, scan.items)
    assert len(images) == (2 if "-a" in options else 1)
    assert max(error(image, truth) for image in images) < 0.06


def test_a_frames_own_calibration_lines_are_kept_as_they_were_acquired():
    scan = simulate("t2", sampling=dataclasses.replace(SMALL, noise=0.01, acceleration=1)).scan()
    full = [item for item in scan.items if isinstance(item, Readout)]
    header = Header(scan.header.document.replace(b"step_1>1<", b"step_1>3<"))
    noise, kept = [r for r in full if r.head.flags & NOISE], []
    for readout in full[: len(noise) - 1 : -1]:  # backwards, so that each frame ends on the pattern
        off_pattern = readout.head.idx.kspace_encode_step_1 % 3
        kept.append(altered(readout, flags=CALIBRATION if off_pattern else CALIBRATION_AND_IMAGING))
    kept.sort(key=lambda readout: readout.head.idx.set)
    assert error(reconstruct(header, noise + kept), reconstruct(scan.header, full)) < 1e-4


@pytest.mark.parametrize("mode", [b"separate", b"embedded"])
def test_the_lines_of_a_reference_scan_enter_no_frame_whatever_the_header_calls_it(mode):
    scanner = simulate("molli", sampling=dataclasses.replace(SMALL, calibration="separate"))
    scan = scanner.scan()
    images = reconstruct(Header(scan.header.document.replace(b"separate", mode)), scan.items)
    assert error(images[0], ideal(scanner)[0]) < 0.04


@pytest.fixture(scope="module")
def interleaved():
    sampling = dataclasses.replace(SMALL, noise=0.0003, calibration="interleaved", acceleration=3, n_coils=16)
    scanner = simulate("perfusion", 0, Subject(breath_mm=2), sampling, n_slices=1, n_beats=14)
    return scanner.scan().header, [item for item in scanner.scan().items if isinstance(item, Readout)], ideal(scanner)


def test_interleaved_lines_that_are_flagged_for_calibration_give_the_same_frames(interleaved):
    header, readouts, _ = interleaved
    flagged = [altered(r, flags=r.head.flags | CALIBRATION_AND_IMAGING) for r in readouts]
    np.testing.assert_array_equal(reconstruct(header, flagged), reconstruct(header, readouts))


def test_the_refined_series_gets_the_calibration_of_all_frames(interleaved):
    header, readouts, truth = interleaved
    undeclared = Header(header.document.replace(b"NumOfProtonDensityImages", b"Other"))  # which spoils the first one
    results = by_name(process(readouts, undeclared, chain_xml.settings_of("moco", {})))
    original, refined = ([image.data[0, 0] for image in results[name]] for name in ("ORIG", "MOCO"))
    assert error(original[2], truth[2]) > 0.15
    assert error(original[-1], truth[-1]) < 0.03
    assert error(refined[2], truth[2]) < 0.08
