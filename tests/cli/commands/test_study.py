"""A study through `exam` and `batch`: its sheet, its reruns and its tables."""

import csv
import re
import shutil
import subprocess
import sys

import disc
import exports
import nibabel
import numpy as np
import pytest
from support import stillheart, summary

from stillheart.cli.results.scratch import scratch_folder
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Scan
from stillheart.simulator.pairs import reserve_pair


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch, tmp_path):
    """Starting a worker takes longer than these scans do."""
    monkeypatch.setattr("stillheart.cli.workers.locally", lambda work, jobs, _: ((n, work(j)) for n, j in jobs.items()))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cohort(tmp_path):
    for name in ("a", "b"):
        (tmp_path / "cohort" / name).mkdir(parents=True)
        arrays = {"images": exports.magnitudes(), "pixel_mm": exports.MOLLI.pixel_mm, "ti_ms": disc.MOLLI_TI_MS}
        np.savez(tmp_path / "cohort" / name / f"t1_{name}.npz", **arrays)
    return tmp_path / "cohort"


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def sheet(tmp_path, text):
    (tmp_path / "study.csv").write_text(text)
    return "--sheet", tmp_path / "study.csv"


def written(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/summary.json")}


def save_mask(path, outer_px):
    shape = exports.magnitudes().shape[1:]
    radius = np.hypot(*(np.indices(shape).T - np.array(shape) // 2).T)
    labels = np.select([radius < 6, radius < outer_px], [1, 2]).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(labels.T[..., None], np.eye(4)), path)


def test_a_rerun_redoes_only_the_subjects_whose_rows_or_masks_changed(cohort, tmp_path):
    out, batch = tmp_path / "out", ("batch", "exam", cohort / "a", cohort / "b", "-o", "out")
    save_mask(tmp_path / "b.nii", 10)
    assert stillheart(*batch, *sheet(tmp_path, "exam,scan,haematocrit,mask\na,,0.42,\n,t1_b.npz,,b.nii")) == 0
    first = written(out)
    assert stillheart(*batch, *sheet(tmp_path, "Scan;Exam;Haematocrit;Mask\nt1_b.npz;;;b.nii\n;A;0,420;")) == 0
    assert written(out) == first
    changed = sheet(tmp_path, "exam,scan,haematocrit,mask\na,,0.45,\n,t1_b.npz,,b.nii")
    assert stillheart(*batch, *changed) == 0
    second = written(out)
    assert [name for name in first if first[name] != second[name]] == ["a"]
    assert summary(out / "a")["scans"][0]["settings"]["haematocrit"] == 0.45
    save_mask(tmp_path / "b.nii", 11)
    assert stillheart(*batch, *changed) == 0
    third = written(out)
    assert [name for name in first if third[name] != second[name]] == ["b"]
    assert stillheart("batch", "exam", cohort / "a", "-o", "out", *changed) == 0
    assert stillheart(*batch) == 1  # a sheet that is forgotten costs no result
    assert stillheart(*batch, *sheet(tmp_path, "exam,scan,haematocrit,mask\na,typo,0.45,\n,t1_b.npz,,b.nii")) == 1
    assert written(out) == third
    assert [(row["verdict"], "Row 2" in row["notes"]) for row in rows(out / "batch.csv")] == [
        ("ok", True),
        ("ok", False),
    ]


@pytest.mark.parametrize(("chain", "column", "name"), [("exam", "exam", "a"), ("molli", "scan", "t1_a")])
def test_a_row_that_fails_its_scan_costs_no_earlier_result(cohort, tmp_path, chain, column, name):
    batch = ("batch", chain, cohort / "a", "-o", "out")
    assert stillheart(*batch, *sheet(tmp_path, f"{column},leave_out\n{name},3")) == 0
    first = written(tmp_path / "out")
    assert stillheart(*batch, *sheet(tmp_path, f"{column},leave_out\n{name},33")) == 1
    assert written(tmp_path / "out") == first
    assert [(row["verdict"], "rerun failed" in row["notes"]) for row in rows(tmp_path / "out" / "batch.csv")] == [
        ("ok", True)
    ]


def test_the_tables_cover_every_result_in_the_folder_and_a_changed_setting_fails_none(cohort, tmp_path, capsys):
    (cohort / "broken.h5").write_text("not a scan")
    assert stillheart("batch", "molli", cohort / "a", cohort / "broken.h5", "-o", "out") == 1
    assert stillheart("batch", "molli", cohort / "b", "-o", "out") == 0
    assert stillheart("batch", "molli", cohort / "b", "-o", "out", "--set", "rpca=false") == 1
    assert "--force" in capsys.readouterr().err
    broken, first, second = rows(tmp_path / "out" / "batch.csv")
    assert [(row["scan"], row["verdict"]) for row in (broken, first, second)] == [
        ("broken", "failed"),
        ("t1_a", "ok"),
        ("t1_b", "ok"),
    ]
    assert first["source"] == str(cohort / "a" / "t1_a.npz")
    quality = summary(tmp_path / "out" / "t1_a")["slices"][0]["quality"]
    assert float(first["motion_left_mm"]) == quality["motion_left_mm"]
    assert {row["scan"] for row in rows(tmp_path / "out" / "segments.csv")} == {"t1_a", "t1_b"}


def test_a_mask_reaches_only_the_scan_that_it_was_drawn_on(cohort, tmp_path, capsys):
    shutil.copy(cohort / "b" / "t1_b.npz", cohort / "a")
    save_mask(tmp_path / "mask.nii", 10)
    for command in (["exam", cohort / "a"], ["batch", "molli", cohort / "a"], ["batch", "exam", *cohort.iterdir()]):
        for mask in (("--set", "mask=mask.nii"), sheet(tmp_path, "mask\nmask.nii")):
            assert stillheart(*command, "-o", "out", *mask) == 1
            assert "one mask to 2 scans" in capsys.readouterr().err
    assert stillheart("exam", cohort / "a", "-o", "out", *sheet(tmp_path, "scan,mask\nt1_b,mask.nii")) == 0
    assert [each["scan"] for each in summary(tmp_path / "out")["findings"] if each["code"] == "own_mask"] == [
        "02_molli"
    ]


def test_rows_choose_the_chain_and_the_frames_of_a_dicom_series_by_its_number(tmp_path):
    starts = {
        number: [f"09{10 * n:02d}{s + 9 * (s > 4):09.6f}" for s in range(8)] for n, number in enumerate((5, 7, 9))
    }
    export = exports.save(tmp_path / "export", *(exports.siemens(number=n, AcquisitionTime=starts[n]) for n in starts))
    given = sheet(tmp_path, "scan,chain,leave_out,haematocrit\n5,,3,0.44\n7,moco,,\n9,none,,")
    assert stillheart("exam", export, "-o", "out", *given) == 0
    molli, moco = summary(tmp_path / "out")["scans"]
    assert [(each["chain"], each["source"]) for each in (molli, moco)] == [("molli", "series 5"), ("moco", "series 7")]
    assert (molli["verdict"], molli["slices"][0]["quality"]["frames_left_out"]) == ("ok", [3])
    assert moco["slices"][0]["quality"]["frames_left_out"] == []


@pytest.mark.parametrize("command", [["exam"], ["batch", "exam"], ["batch", "molli"]], ids=" ".join)
@pytest.mark.parametrize("row", ["c,,,0.4", "a,t1_c,,0.4", ",12,,0.4", ",,t2,0.4"])
def test_a_row_that_matches_nothing_is_an_error(cohort, tmp_path, capsys, command, row):
    assert stillheart(*command, cohort / "a", "-o", "out", *sheet(tmp_path, f"exam,scan,chain,haematocrit\n{row}")) == 1
    assert "Row 2 of the sheet matches nothing" in capsys.readouterr().err


def test_a_haematocrit_beside_the_native_scan_gives_the_ecv_and_each_row_has_its_condition(shared, tmp_path):
    scans = [shared / "cases" / "patients" / f"{name}.npz" for name in ("ecv_post", "ecv_native")]
    assert stillheart("exam", *scans, "-o", "out", *sheet(tmp_path, "scan;haematocrit\necv_native.npz;0,42")) == 0
    found = {(row["scan"], row["quantity"], row["condition"]) for row in rows(tmp_path / "out" / "segments.csv")}
    assert found == {("01_molli", "T1", "post-contrast"), ("01_molli", "ECV", ""), ("02_molli", "T1", "native")}
    assert summary(tmp_path / "out")["scans"][0]["slices"][0]["ecv"]["haematocrit"] == 0.42


def test_a_reserve_that_infers_the_stress_scan_gives_both_scans_their_condition(tmp_path):
    for name, scanner in zip(
        "ab", reserve_pair(1, breath_mm=0, n_beats=40, shape=(90, 120), lesions=False, noise=0.003)
    ):
        scan = scanner.scan(images=True)
        unnamed = re.sub(rb"(?i)stress|\brest\b", b"", scan.header.document)
        write_scan(tmp_path / f"{name}.h5", Scan(Header(unnamed), scan.items))
    assert stillheart("exam", "a.h5", "b.h5", "-o", "out") == 0
    assert "inferred" in str(summary(tmp_path / "out")["findings"])
    walls = [row for row in rows(tmp_path / "out" / "segments.csv") if row["segment"] == "wall"]
    flows = {row["condition"]: float(row["median"]) for row in walls if row["quantity"] == "FLOW"}
    assert flows.keys() == {"stress", "rest"}
    assert flows["stress"] > flows["rest"]


KILLED = """
import os, pathlib
from stillheart.cli.results.scratch import scratch_folder
with scratch_folder(pathlib.Path("out")) as scratch:
    (scratch / "left.h5").touch()
    os._exit(9)
"""


def test_a_rerun_removes_the_hidden_folder_of_a_killed_run_but_not_that_of_a_living_one(cohort, tmp_path):
    (out := tmp_path / "out").mkdir()
    with scratch_folder(out) as living:
        subprocess.run([sys.executable, "-I", "-c", KILLED])
        assert list(out.rglob("left.h5"))
        assert stillheart("exam", cohort / "a", "-o", out) == 0
        assert list(out.glob(".*")) == [living.parent]
