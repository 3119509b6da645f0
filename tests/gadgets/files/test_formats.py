import base64
import gzip
import json
import shutil
import subprocess

import disc
import exports
import h5py
import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest
from exports import MOLLI, save, siemens
from scipy import ndimage
from support import pixels, stillheart, stored, summary

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.mrd import read_series, write_scan
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.models import correct_molli

VIALS = [(row, column) for row in (129, 163, 196) for column in (153, 184, 216)]


def assert_is_the_phantom(scan):
    np.testing.assert_array_equal(
        [np.abs(image.physical()).round() for image in scan.items], np.rint(exports.magnitudes())
    )
    assert [image.number("InversionTime") for image in scan.items] == pytest.approx(disc.MOLLI_TI_MS)
    shape = MOLLI.images.shape[1:]
    expected_mm = (
        (-40, 10, 25) + 7 * MOLLI.pixel_mm[1] * exports.ORIENTATION[0] + 3 * MOLLI.pixel_mm[0] * exports.ORIENTATION[1]
    )
    np.testing.assert_allclose(scan.items[0].plane().to_patient(np.array([3, 7]), shape), expected_mm, atol=1e-3)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    options = ["--export", "dicom", "--export", "nifti", "--set", "displacement=true"]
    assert stillheart("run", "molli", save(folder / "export", siemens()), "-o", folder / "out", *options) == 0
    return folder / "out"


@pytest.mark.parametrize("vendor", [siemens, exports.philips, exports.enhanced])
def test_each_vendors_export_gives_the_same_scan(tmp_path, vendor):
    assert_is_the_phantom(read_scan(save(tmp_path, vendor()), "molli"))


@pytest.mark.parametrize("compressor", ["dcmcjpeg", "dcmcjpls", "dcmcrle"])
def test_compressed_pixels_are_read(tmp_path, tool, compressor):
    for path in save(tmp_path, exports.philips()).glob("*/Z*"):
        tool(compressor, path, path)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert_is_the_phantom(read_scan(tmp_path, "molli"))


def test_phase_joins_its_magnitude_while_copies_and_other_series_are_passed_over(tmp_path):
    timing = {"InversionTime": list(disc.MOLLI_TI_MS), "RescaleSlope": [2] * 8, "RescaleIntercept": [-4096] * 8}
    phase = exports.datasets(
        (np.angle(MOLLI.images) / np.pi + 1) * 2047.5,
        6,
        ImageType=[["ORIGINAL", "PRIMARY", "PHASE MAP", "P"]] * 8,
        **timing,
    )
    cine = exports.datasets(exports.magnitudes(), 2, TriggerTime=[100 * n for n in range(8)])
    save(tmp_path / "all", siemens(SeriesDescription=["MOLLI_T1map"] * 8), phase, cine, siemens(number=7, kind="MOCO"))
    shutil.copytree(tmp_path / "all" / "part 1", tmp_path / "all" / "copy")
    scan = read_scan(tmp_path / "all", "molli")
    assert_is_the_phantom(scan)
    turn = np.angle([image.physical() for image in scan.items] * MOLLI.images.conj())
    assert np.abs(turn[exports.magnitudes() > 1]).max() < 0.01


def test_slices_are_joined_and_repeats_must_be_chosen(tmp_path):
    save(tmp_path / "a", siemens(), siemens(number=6, corner_mm=(-32, 4, 25)))
    assert {image.head.slice for image in read_scan(tmp_path, "molli").items} == {0, 1}
    save(tmp_path / "b", siemens(number=9))
    with pytest.raises(ScanError, match=r"same slice, so pick with --series: 5 \(heart, 8 images\); 6 .*; 9"):
        read_scan(tmp_path, "molli")
    assert_is_the_phantom(read_scan(tmp_path, "molli", series="9"))
    save(tmp_path / "c", siemens(number=11, corner_mm=(9, 9, 9), PatientID=["other"] * 8))
    with pytest.raises(ScanError, match="different patients"):
        read_scan(tmp_path, "molli", series="9, 11")


def test_a_series_for_each_inversion_time_is_one_scan(tmp_path):
    split = [
        exports.datasets([frame], 20 + n, InversionTime=[ti])
        for n, (frame, ti) in enumerate(zip(exports.magnitudes(), disc.MOLLI_TI_MS))
    ]
    assert_is_the_phantom(read_scan(save(tmp_path, *split), "molli"))


def test_a_slice_that_follows_the_heart_stays_one_slice(tmp_path):
    places = {0: [0, 0, 9, 9.4], 1: [12, 12, 17, 16.5]}
    frames = [(n, beat) for beat in range(4) for n in places]
    each = {
        "ImagePositionPatient": [[0.8 * places[n][beat], -0.6 * places[n][beat], 0] for n, beat in frames],
        "TriggerTime": [150 + 200 * n for n, _ in frames],
        "AcquisitionTime": [f"09000{beat}.{2 * n}" for n, beat in frames],
    }
    scan = read_scan(save(tmp_path, exports.datasets(exports.magnitudes(), **each)), "perfusion")
    assert [(image.head.slice, image.head.repetition) for image in scan.items] == frames


def test_our_own_export_inside_the_input_is_passed_over(result):
    assert_is_the_phantom(read_scan(result.parent, "molli"))
    assert_is_the_phantom(read_scan(result / "dicom", "molli"))


def test_trigger_delays_are_inversion_times_only_when_the_user_says_so(tmp_path):
    save(tmp_path, exports.datasets(exports.magnitudes(), TriggerTime=list(disc.MOLLI_TI_MS)))
    with pytest.raises(ScanError, match="--timing trigger"):
        read_scan(tmp_path, "molli")
    assert_is_the_phantom(read_scan(tmp_path, "molli", timing="trigger"))


def test_uneven_acquisition_times_run_on_past_midnight(tmp_path):
    clock = ["235958.5", "235959.4", "000001.1", "000002"]
    scan = read_scan(save(tmp_path, exports.datasets(exports.magnitudes()[:4], AcquisitionTime=clock)), "perfusion")
    assert times_s(scan.items, scan.items[0].head.acquisition_time_stamp) == pytest.approx([0, 0.9, 2.6, 3.5])


@pytest.mark.parametrize("keep_bytes", [400, -500])
def test_a_cut_file_is_named_and_not_passed_over(tmp_path, keep_bytes):
    path = save(tmp_path, siemens()) / "part 0" / "Z3"
    path.write_bytes(path.read_bytes()[:keep_bytes])
    with pytest.raises(ScanError, match="Z3"):
        read_scan(tmp_path, "molli")


def test_the_ge_export_has_its_times_and_field_strength(shared, case):
    scan, expected = read_scan(shared / "data" / "dicom" / "ge_perfusion", "perfusion"), case("perfusion_ge_1")
    np.testing.assert_array_equal([image.physical() for image in scan.items], expected["images"])
    assert times_s(scan.items, scan.items[0].head.acquisition_time_stamp) == pytest.approx(
        expected["time_s"], abs=0.003
    )
    assert scan.header.number("acquisitionSystemInformation/systemFieldStrength_T") == 1.5


def test_the_siemens_phantom_matches_its_scanner(shared, tmp_path):
    folder = shared / "data" / "dicom" / "siemens_shmolli_phantom"
    scanner_ms = pydicom.dcmread(folder / "scanner_t1" / "IM001").pixel_array
    shutil.copytree(folder / "magnitude", tmp_path / "five", ignore=shutil.ignore_patterns("IM005", "IM006"))
    for name, source in (("five", tmp_path / "five"), ("seven", folder)):
        assert stillheart("run", "molli", source, "-o", tmp_path / f"{name}.out") == 0
    five_ms, seven_ms = (pixels(stored(tmp_path / f"{name}.out", 4))[0] for name in ("five", "seven"))
    frames = list(read_scan(folder, "molli").items)
    untimed_ms = correct_molli(
        [i.physical() for i in frames], [i.number("InversionTime") for i in frames], 0.9375
    ).t1_ms

    assert np.median(np.abs(five_ms - scanner_ms)[110:215, 135:235]) < 5
    for row, column in VIALS:
        vial = np.s_[row - 6 : row + 7, column - 6 : column + 7]
        assert five_ms[vial].all()
        for t1_ms in (seven_ms, untimed_ms):
            assert np.nanmedian(t1_ms[vial]) == pytest.approx(np.median(scanner_ms[vial]), rel=0.01)
    assert (five_ms[165, 60], seven_ms[165, 60]) == (0, pytest.approx(scanner_ms[165, 60], abs=3))


def test_exported_dicom_is_filed_in_the_same_study_with_its_units(result):
    (t1,), source = map(pydicom.dcmread, (result / "dicom" / "T1").iterdir()), siemens()[0]
    for keyword in (
        "PatientName",
        "PatientID",
        "StudyInstanceUID",
        "StudyDate",
        "FrameOfReferenceUID",
        "AccessionNumber",
    ):
        assert t1[keyword].value == source[keyword].value
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
        np.testing.assert_allclose(list(t1[keyword].value), list(source[keyword].value), atol=1e-3)
    assert (t1.RescaleType, t1.RescaleSlope, t1.SeriesNumber, t1.WindowWidth) == ("ms", 1, 5004, 1300)
    np.testing.assert_allclose(t1.pixel_array, pixels(stored(result, 4))[0], atol=0.5)
    everything = [pydicom.dcmread(path) for path in result.glob("dicom/*/*")]
    assert len({each.SOPInstanceUID for each in everything}) == len(everything) == 27
    assert len({each.SeriesInstanceUID for each in everything}) == 6


def test_dciodvfy_finds_no_error(result, tool):
    tool("dciodvfy", result / "dicom" / "T1" / "00001.dcm")
    for path in result.glob("dicom/*/00001.dcm"):
        assert (
            "Error" not in subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
        )


@pytest.mark.parametrize("path", ["dicom/ORIG", "nifti/ORIG_slice0.nii.gz"])
def test_an_export_reads_back_as_the_same_scan(result, path):
    assert_is_the_phantom(read_scan(result / path, "molli"))


def test_nifti_is_ras(result):
    affine = nibabel.load(result / "nifti" / "T1_slice0.nii.gz").affine
    np.testing.assert_allclose(affine @ [0, 0, 0, 1], [40, -10, 25, 1], atol=1e-3)


def test_a_nifti_sidecar_may_be_saved_by_any_editor_but_must_fit(result, tmp_path):
    (tmp_path / "a.b.nii").write_bytes(gzip.decompress((result / "nifti" / "ORIG_slice0.nii.gz").read_bytes()))
    with pytest.raises(ScanError, match=r"a\.b\.json must lie beside"):
        read_scan(tmp_path / "a.b.nii", "molli")
    (tmp_path / "a.b.json").write_text(
        json.dumps({"InversionTime": list(map(float, disc.MOLLI_TI_MS))}), encoding="utf-16"
    )
    assert_is_the_phantom(read_scan(tmp_path / "a.b.nii", "molli"))
    (tmp_path / "a.b.json").write_text('{"InversionTime": [0.1, 0.2]}', encoding="utf-8-sig")
    with pytest.raises(ScanError, match="2 values of InversionTime for 8 frames"):
        read_scan(tmp_path / "a.b.nii", "molli")


def test_plain_scipy_applies_the_exported_fields(result):
    with np.load(result / "displacement.npz") as fields:
        at = np.indices(MOLLI.images.shape[1:]) + fields["displacement_mm_0"] / fields["pixel_mm_0"][:, None, None]
    again = [
        ndimage.map_coordinates(frame, each, float, mode="nearest")
        for frame, each in zip(pixels(stored(result, 1)), at)
    ]
    np.testing.assert_allclose(again, pixels(stored(result, 3)), atol=0.5)


def test_force_replaces_only_what_an_earlier_result_wrote(result, tmp_path, capsys):
    out = shutil.copytree(result, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert stillheart("run", "molli", out / "dicom" / "ORIG", "-o", out, "--force") == 1
    assert stillheart("run", "molli", result / "images.h5", "-o", out, "--force") == 0
    assert sorted(path.name for path in out.iterdir()) == [
        "images.h5",
        "notes.txt",
        "report.html",
        "segments.csv",
        "summary.json",
    ]
    save(out / "dicom", siemens())
    assert stillheart("run", "molli", result / "images.h5", "-o", out, "--force", "--export", "dicom") == 1
    assert "not part of an earlier result" in capsys.readouterr().err
    assert summary(out)["verdict"] == "ok"


def test_images_converted_by_python_ismrmrd_server_get_their_true_geometry():
    images = []
    for dataset in siemens():
        swapped = (*np.multiply(dataset.pixel_array.shape, MOLLI.pixel_mm), 8)
        read_dir, phase_dir = map(tuple, exports.ORIENTATION)
        head = ismrmrd.ImageHeader(
            field_of_view=swapped, position=(-40, 10, 25), read_dir=read_dir, phase_dir=phase_dir
        )
        images.append(
            Image.of(dataset.pixel_array, head, {"DicomJson": base64.b64encode(dataset.to_json().encode()).decode()})
        )
    assert_is_the_phantom(Scan(Header(), list(process(images, Header(), Settings("recon")))))


def test_an_mrd_scan_is_found_in_any_group(tmp_path):
    write_scan(tmp_path / "scan.h5", read_scan(save(tmp_path / "export", siemens()), "molli"))
    with h5py.File(tmp_path / "scan.h5", "r+") as file:
        file.move("dataset", "exam/first")
    assert_is_the_phantom(read_scan(tmp_path / "scan.h5"))
    with h5py.File(tmp_path / "scan.h5", "r+") as file:
        file.copy("exam/first", "exam/second")
    with pytest.raises(ScanError, match="--group; it has exam/first, exam/second"):
        read_scan(tmp_path / "scan.h5")
    assert_is_the_phantom(read_scan(tmp_path / "scan.h5", group_name="exam/second"))


def test_a_series_is_read_back_whole_although_its_slices_differ_in_matrix(tmp_path):
    written = [(1, (4, 6)), (1, (6, 4)), (12, (4, 6))]
    images = [
        Image.of(np.zeros(shape, np.float32), ismrmrd.ImageHeader(), {}, image_series_index=index, slice=number)
        for number, (index, shape) in enumerate(written)
    ]
    write_scan(tmp_path / "images.h5", Scan(Header(), images))
    assert [image.head.slice for image in read_series(tmp_path / "images.h5", 1)] == [0, 1]
