"""The segmentation, the segment table and the bull's-eye, through the chains."""

import csv

import disc
import nibabel
import numpy as np
import pytest
from support import pixels, stillheart, stored, summary

from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.maps.bullseye import CENTRE_PX, RADIUS_PX
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.models import measure_segments
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SEGMENTATION, BULLSEYE = 13, 14


def rows(folder):
    return list(csv.DictReader((folder / "segments.csv").read_text().splitlines()))


def run(chain, scan, folder, *options):
    folder.mkdir(exist_ok=True)
    write_scan(folder / "scan.h5", scan)
    assert stillheart("run", chain, folder / "scan.h5", "-o", folder, *options) == 0
    return folder


@pytest.fixture(scope="module")
def molli():
    scan = simulate("molli", 2, post_contrast=True, scheme="4(1)3(1)2").scan(images=True)
    return Scan(scan.header, list(scan.items))


@pytest.fixture(scope="module")
def result(molli, tmp_path_factory):
    return run("molli", molli, tmp_path_factory.mktemp("result"), "--export", "nifti")


def turned(image, transposed, down, across):
    plane, shape, data = image.plane(), image.data.shape[2:], image.physical()[::down, ::across]
    centre = [side // 2 if step > 0 else side - 1 - side // 2 for side, step in zip(shape, (down, across))]
    read, phase, size = across * plane.read_dir, down * plane.phase_dir, image.head.field_of_view[:]
    if transposed:
        data, read, phase, size = data.T, phase, read, (size[1], size[0], size[2])
    position = tuple(plane.to_patient(np.array(centre), shape))
    pose = {"position": position, "read_dir": tuple(read), "phase_dir": tuple(phase), "field_of_view": tuple(size)}
    return Image.of(data, image.head, image.meta, **pose)


@pytest.mark.parametrize("turn", [(False, 1, 1), (True, 1, 1), (False, -1, 1), (True, -1, 1), (False, -1, -1)], ids=str)
def test_the_anterior_scar_is_anterior_in_any_orientation_and_feet_first(molli, tmp_path, turn):
    header = Header(molli.header.document.replace(b"HFS", b"FFS" if turn[1] < 0 else b"HFS"))
    found = rows(run("molli", Scan(header, [turned(image, *turn) for image in molli.items]), tmp_path))
    assert [row["segment"] for row in found] == [*map(str, range(7, 13)), "wall", "septum", "blood"]
    assert min(found[:6], key=lambda row: float(row["inner_median"]))["name"] == "anterior"


def test_the_table_the_summary_and_python_agree(result, molli):
    (labels,), (t1_ms,), plane = pixels(stored(result, SEGMENTATION)), pixels(stored(result, 4)), molli.items[0].plane()
    own = measure_segments(np.where(t1_ms, t1_ms, np.nan), labels, plane.pixel_mm(labels.shape), plane)
    assert [float(row["median"]) for row in rows(result)] == pytest.approx([each.median for each in own], rel=1e-3)
    listed = summary(result)["slices"][0]["segments"]
    assert [(row["median"], row["reliable"]) for row in listed] == [
        (float(row["median"]), True) for row in rows(result)
    ]


def test_three_slices_of_a_first_pass_fill_the_bullseye_and_show_both_defects(tmp_path):
    scan = simulate("perfusion", 3, sampling=Sampling((120, 160)), n_beats=40).scan(images=True)
    found = {row["segment"]: row for row in rows(run("perfusion", scan, tmp_path)) if row["segment"].isdigit()}
    assert list(found) == list(map(str, range(1, 17)))
    flow = {int(number): float(row["median"]) for number, row in found.items()}
    assert max(flow[n] for n in (4, 10, 15)) < 0.6 * min(flow[n] for n in (2, 8, 14))
    assert float(found["16"]["inner_median"]) < 0.8 * float(found["16"]["outer_median"])
    (picture,) = pixels(stored(tmp_path, BULLSEYE))
    x, y = np.array(CENTRE_PX, int)
    assert picture[y + round(0.96 * RADIUS_PX), x] == pytest.approx(flow[4], rel=1e-3)
    assert picture[y - round(0.96 * RADIUS_PX), x] == pytest.approx(flow[1], rel=1e-3)


def test_a_setting_gives_the_level(molli, tmp_path):
    assert [row["segment"] for row in rows(run("molli", molli, tmp_path, "--set", "levels=apex"))][:4] == [
        *map(str, range(13, 17))
    ]


@pytest.mark.parametrize(("lost", "options"), [(0, ("--set", "levels=base,mid,apex")), (0, ()), (1, ()), (2, ())])
def test_a_slice_without_a_map_does_not_change_the_levels_of_the_others(tmp_path, lost, options):
    scan = simulate("perfusion", 3, sampling=Sampling((96, 128)), n_beats=40).scan(images=True)
    images = list(scan.items)
    no_bolus = next(image.data for image in images if image.head.slice == lost)
    images = [Image.of(no_bolus, image.head, image.meta) if image.head.slice == lost else image for image in images]
    found = rows(run("perfusion", Scan(scan.header, images), tmp_path, *options))
    expected = {(n, level) for n, level in enumerate(("base", "mid", "apex")) if n != lost}
    assert {(int(row["slice"]), row["level"]) for row in found} == expected


def test_without_geometry_neither_anterior_nor_inferior_is_named(tmp_path):
    scanner = simulate("perfusion", 3, sampling=Sampling((96, 128)), n_slices=1, n_beats=40)
    frames = [image.physical() for image in scanner.scan(images=True).items]
    np.savez(tmp_path / "scan.npz", images=frames, pixel_mm=270 / 96)
    assert stillheart("run", "perfusion", tmp_path / "scan.npz", "-o", tmp_path) == 0
    curves = summary(tmp_path)["slices"][0]["curves"]
    assert (curves["oriented"], list(curves["sectors"])) == (False, ["side 1", "septal", "side 2", "lateral"])
    assert [row["segment"] for row in rows(tmp_path)] == ["wall", "septum"]


def test_a_phantom_has_its_map_and_no_segments_and_is_ok(shared, tmp_path):
    assert stillheart("run", "molli", shared / "data/dicom/siemens_shmolli_phantom", "-o", tmp_path) == 0
    assert summary(tmp_path)["verdict"] == "ok"
    assert "no_wall" in [finding["code"] for finding in summary(tmp_path)["findings"]]
    assert not (tmp_path / "segments.csv").exists()


def test_a_users_mask_replaces_ours_even_if_their_editor_reoriented_it(molli, result, tmp_path):
    ours = nibabel.squeeze_image(nibabel.load(result / "nifti" / "SEGMENTATION_slice0.nii.gz"))
    labels = np.asarray(ours.dataobj).reshape(*ours.shape[:2], 1).astype(np.int16)
    labels[labels == 3] = 0
    nibabel.as_closest_canonical(nibabel.Nifti1Image(labels, ours.affine)).to_filename(tmp_path / "mine.nii")
    run("molli", molli, tmp_path, "--set", f"mask={tmp_path / 'mine.nii'}")
    np.testing.assert_array_equal(pixels(stored(tmp_path, SEGMENTATION))[0], labels[..., 0].T)
    assert "geometry alone" in rows(tmp_path)[0]["doubt"]


@pytest.mark.parametrize(("scale", "shift_mm", "cause"), [(85, 0, "must be one volume of 0"), (1, 30, "none of the")])
def test_a_mask_that_does_not_fit_is_refused(result, tmp_path, capsys, scale, shift_mm, cause):
    ours = nibabel.load(result / "nifti" / "SEGMENTATION_slice0.nii.gz")
    affine = ours.affine.copy()
    affine[:3, 3] += shift_mm * affine[:3, 2] / 8
    nibabel.Nifti1Image(scale * np.asarray(ours.dataobj), affine).to_filename(tmp_path / "mine.nii")
    assert stillheart("run", "molli", result / "scan.h5", "-o", tmp_path, "--set", f"mask={tmp_path / 'mine.nii'}") == 1
    assert cause in capsys.readouterr().err


def test_a_plain_mask_fits_an_archive_pixel_for_pixel(tmp_path):
    series = disc.molli(breath_mm=0)
    radius_mm = np.hypot(series.material_mm[0, 0] + 12, series.material_mm[0, 1] - 4)
    np.savez(tmp_path / "scan.npz", images=series.images, pixel_mm=series.pixel_mm, ti_ms=disc.MOLLI_TI_MS)
    labels = np.select([radius_mm < 20, radius_mm < 30], [1, 2]).astype(np.uint8)
    nibabel.Nifti1Image(labels.T, np.eye(4)).to_filename(tmp_path / "mine.nii")
    assert (
        stillheart("run", "molli", tmp_path / "scan.npz", "-o", tmp_path, "--set", f"mask={tmp_path / 'mine.nii'}") == 0
    )
    assert [float(row["median"]) for row in rows(tmp_path)] == pytest.approx([1000, 1600], rel=0.02)


def test_a_batch_joins_the_tables_of_its_cohort(result, tmp_path):
    assert stillheart("batch", "molli", result / "scan.h5", result / "images.h5", "-o", tmp_path, "-j", 1) == 0
    assert [(row["scan"], row["median"]) for row in rows(tmp_path)] == [
        (name, row["median"]) for name in ("scan", "images") for row in rows(result)
    ]


def test_a_lone_slice_says_that_its_level_is_assumed_unless_it_is_stated(molli, result, tmp_path):
    assert {(row["level"], row["level_assumed"], row["condition"]) for row in rows(result)} == {
        ("mid", "true", "post-contrast")
    }
    assert "level_assumed" in [each["code"] for each in summary(result)["slices"][0]["findings"]]
    assert rows(run("molli", molli, tmp_path / "listed", "--set", "levels=base,mid,apex")) == rows(result)
    stated = run("molli", molli, tmp_path, "--set", "levels=mid", "--set", "condition=native")
    assert {(row["level_assumed"], row["condition"]) for row in rows(stated)} == {("false", "native")}
    codes = {each["code"] for each in summary(stated)["findings"]}
    assert codes & {"level_assumed", "condition_contradicted"} == {"condition_contradicted"}
