"""One scan is of one kind, whatever format holds it."""

import json

import exports
import nibabel
import numpy as np
import pytest

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.files.survey import survey
from stillheart.gadgets.mrd.errors import ScanError

TEXTURE = np.random.default_rng(0).uniform(2000, 4000, (24, 24))


def clock(times_s):
    return [f"10{time_s // 60:02.0f}{time_s % 60:06.3f}" for time_s in times_s]


def chains(source, **options):
    return [chain for chain, _ in survey([source], **options).scans]


@pytest.mark.parametrize(
    ("ti_ms", "name", "expected"),
    [
        ([100, 1100, 2100, 3100, 180, 1180], "heart", ["molli"]),
        ([100, 1100, 2100, 100, 1100, 2100], "heart", []),
        ([0, 600, 600, 600, 600, 600], "SASHA", ["sasha"]),
        ([250, 0, 260, 0, 270, 0, 280, 0], "heart", ["average"]),
        (list(range(1000, 21000, 1000)), "heart", ["perfusion"]),
    ],
    ids=["molli", "too few times", "sasha of one time", "a drifting null and references", "a count of the time"],
)
def test_dicom_mrd_and_nifti_agree_on_the_kind_of_a_scan(tmp_path, ti_ms, name, expected):
    frames, time_s = np.array([TEXTURE] * len(ti_ms)), np.arange(len(ti_ms))
    if expected == ["perfusion"]:
        frames[8:, :12] /= 4
    each = {"InversionTime": ti_ms, "SeriesDescription": [name] * len(ti_ms), "AcquisitionTime": clock(time_s)}
    exports.save(tmp_path / "dicom", exports.datasets(frames, **each))
    scan = scan_from_arrays(frames, (2, 2), ti_ms, time_s)
    for image in scan.items:
        image.meta["SeriesDescription"], image.head.repetition, image.head.set = name, image.head.set, 0
    write_scan(tmp_path / "scan.h5", scan)
    nibabel.Nifti1Image(frames.T[:, :, None], np.eye(4)).to_filename(tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text(json.dumps({"InversionTime": ti_ms, "SeriesDescription": name}))
    assert [chains(tmp_path / each) for each in ("dicom", "scan.h5", "scan.nii")] == [expected] * 3


def test_a_first_pass_that_counts_its_time_in_the_trigger_delays_is_no_molli(tmp_path):
    series = exports.datasets([TEXTURE] * 20, TriggerTime=list(range(200, 20000, 1000)))
    assert chains(exports.save(tmp_path, series), timing="trigger") == ["perfusion"]


@pytest.mark.parametrize(
    ("n_frames", "step_s", "expected"), [(32, 1.8, ["average"]), (33, 1.8, ["perfusion"]), (32, 0.04, []), (32, 0, [])]
)
def test_arrays_of_one_contrast_are_shots_if_they_are_few_and_beats_apart(tmp_path, n_frames, step_s, expected):
    np.savez(tmp_path / "scan.npz", images=[TEXTURE] * n_frames, pixel_mm=(2, 2), time_s=step_s * np.arange(n_frames))
    assert chains(tmp_path) == expected


def test_the_scanners_tags_vouch_for_any_number_of_shots(tmp_path):
    series = exports.datasets([TEXTURE] * 40, InversionTime=[300] * 40, AcquisitionTime=clock(range(0, 80, 2)))
    assert chains(exports.save(tmp_path, series)) == ["average"]


def test_one_inversion_time_in_an_archive_is_a_parameter_for_the_survey_and_the_reader(tmp_path):
    np.savez(tmp_path / "scan.npz", images=[TEXTURE] * 8, pixel_mm=(2, 2), ti_ms=300, time_s=1.8 * np.arange(8))
    assert chains(tmp_path) == ["average"]
    assert len(read_scan(tmp_path / "scan.npz", "average").items) == 8
    with pytest.raises(ScanError, match="ti_ms must hold one finite number for each"):
        read_scan(tmp_path / "scan.npz", "molli")


def test_a_folder_and_a_link_to_it_give_their_scan_once(tmp_path):
    (tmp_path / "first").mkdir()
    np.savez(tmp_path / "first" / "scan.npz", images=[TEXTURE] * 40, pixel_mm=(2, 2))
    (tmp_path / "latest").symlink_to(tmp_path / "first")
    assert chains(tmp_path) == ["perfusion"]
