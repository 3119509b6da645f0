import csv
import shutil

import disc
import exports
import numpy as np
import pytest
from pydicom import uid
from support import stillheart, summary

from stillheart.gadgets.files.survey import survey

MARKUP = "=<b>T1</b> Müller"


def at(minutes, n_frames=8, step_s=1):
    """The frames of a MOLLI have a long rest before the sixth."""
    return [f"09{minutes:02d}{n * step_s + 9 * (n_frames == 8 and n > 4):09.6f}" for n in range(n_frames)]


def changed(datasets, **attributes):
    for dataset in datasets:
        dataset.update(attributes)
    return datasets


def frames(count):
    return [exports.magnitudes()[-1]] * count


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def quantities(folder):
    return {(row["scan"], row["quantity"]) for row in rows(folder / "segments.csv")}


def test_what_is_no_tissue_scan_is_passed_over_with_its_reason(tmp_path):
    delays_ms = [40 * n for n in range(10)]
    folder = exports.save(
        tmp_path,
        exports.datasets(frames(1), 1, AcquisitionTime=at(0)),
        exports.datasets(frames(20), 2, TriggerTime=[30 * n for n in range(20)], AcquisitionTime=at(2, 20, 0)),
        exports.datasets(frames(20), 3, TriggerTime=delays_ms * 2, AcquisitionTime=at(7, 20, 0)),
        exports.datasets(frames(20), 4, AcquisitionTime=at(12, 20, 0.05)),
        exports.datasets(frames(16), 5, EchoTime=list(np.arange(1.0, 17)), AcquisitionTime=at(17, 16, 0)),
        exports.siemens(number=6, AcquisitionTime=at(22)),
        changed(exports.siemens(number=7, AcquisitionTime=at(22)), SeriesDescription="heart_MOCO"),
        exports.datasets(frames(1), 8, kind="T1 MAP"),
    )
    found = survey([folder])
    assert [(chain, scan.origin.label) for chain, scan in found.scans] == [("molli", "series 6")]
    reasons = {each.origin.label: each.reason for each in found.passed_over}
    for number, word in {
        1: "localiser",
        2: "cine",
        3: "flow",
        4: "real-time",
        5: "T2*",
        7: "corrected",
        8: "map",
    }.items():
        assert word in reasons.pop(f"series {number}")
    assert list(reasons) == ["1 other file"]


def test_patients_stay_apart_and_unnamed_and_a_bad_scan_fails_alone(tmp_path):
    other = {"PatientID": "other-5", "StudyInstanceUID": uid.generate_uid()}
    cut = exports.siemens(number=9, AcquisitionTime=at(30))
    cut[3].PixelData = cut[3].PixelData[:100]
    first = changed(exports.siemens(AcquisitionTime=at(10)), SeriesDescription=MARKUP)
    elsewhere = changed(exports.siemens(corner_mm=(-40, 30, 25), AcquisitionTime=at(11)), **other)
    folder, out = exports.save(tmp_path / "Müller", first, cut, elsewhere), tmp_path / "Müller" / "out"
    (folder / "Müller.npz").write_text("cut short")
    for force in ([], ["--force"]):  # the second run does not take the first one's results for scans
        assert stillheart("exam", folder, "-o", out, "--set", "molli.rpca=false", *force) == 1
    scans = summary(out)["scans"]
    verdicts = {(scan["source"], len(scan["slices"]), scan["verdict"]) for scan in scans}
    assert len(scans) == 3
    assert verdicts == {("series 5", 1, "ok"), ("series 9", 0, "failed")}
    assert len({scan["study"] for scan in scans if scan["folder"]}) == 2
    assert all(summary(out / scan["folder"])["settings"]["rpca"] is False for scan in scans if scan["folder"])
    assert [each["verdict"] for each in summary(out)["passed_over"] if "NumPy" in each["source"]] == ["failed"]
    for path in (path for path in out.rglob("*") if path.suffix in (".html", ".json", ".csv")):
        assert not any(secret in path.read_text(encoding="utf-8") for secret in ("ller", "secret-77", "other-5"))
    assert "=&lt;b&gt;T1&lt;/b&gt;" in (out / "report.html").read_text(encoding="utf-8")


def test_force_removes_the_earlier_exam_and_nothing_else(tmp_path):
    scan, out = tmp_path / "scan.npz", tmp_path / "out"
    np.savez(scan, images=exports.magnitudes(), pixel_mm=exports.MOLLI.pixel_mm, ti_ms=disc.MOLLI_TI_MS)
    second = shutil.copy(scan, tmp_path / "second.npz")
    assert stillheart("exam", scan, second, "-o", out, "--export", "nifti") == 0
    (out / "02_molli" / "nifti" / "mine.txt").write_text("mine")
    assert stillheart("exam", scan, "-o", out) == 1
    assert stillheart("exam", scan, "-o", out, "--force") == 0
    assert [path.name for path in (out / "02_molli").rglob("*")] == ["nifti", "mine.txt"]
    assert not (out / "01_molli" / "nifti").exists()


@pytest.fixture
def pair(shared, tmp_path):
    """By their names, the scan after contrast comes first."""
    (folder := tmp_path / "patient").mkdir()
    for name, source in (("post", "ecv_post"), ("pre", "ecv_native")):
        shutil.copy(shared / "cases" / "patients" / f"{source}.npz", folder / f"{name}.npz")
    return folder


def test_a_cohort_of_exams_gives_each_its_ecv_whatever_the_order_of_its_files(pair, tmp_path):
    assert stillheart("batch", "exam", pair, "-o", tmp_path / "out", "--set", "haematocrit=0.42") == 0
    (wall,) = (
        row for row in rows(tmp_path / "out" / "segments.csv") if (row["quantity"], row["segment"]) == ("ECV", "wall")
    )
    assert (wall["exam"], wall["scan"]) == ("patient", "01_molli")
    assert float(wall["median"]) == pytest.approx(26, abs=1.5)


def test_files_that_name_no_study_pair_neither_across_folders_nor_among_more_than_two(pair, tmp_path):
    (pair / "other").mkdir()
    shutil.copy(pair / "post.npz", pair / "other")
    shutil.copy(pair / "pre.npz", pair / "third.npz")
    assert stillheart("exam", pair, "-o", tmp_path / "out", "--set", "haematocrit=0.42") == 0
    assert [quantity for _, quantity in quantities(tmp_path / "out")] == ["T1"] * 4
    assert sum(each["code"] == "not_paired" for each in summary(tmp_path / "out")["findings"]) == 3
