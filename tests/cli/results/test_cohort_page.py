"""The page of a cohort, in a real browser."""

import base64
import io
import shutil

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import sync_playwright
from support import require, stillheart, summary

from stillheart.cli.results.report import cohort_page
from stillheart.cli.results.report.thumbnails import SIDE_PX, thumbnails
from stillheart.gadgets.maps.relaxation import T1
from stillheart.gadgets.maps.segments import SEGMENTATION

ODD_NAME = "<b>x #1 100%"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Two batches into one folder: two subjects at different fields, and a file that is no scan."""
    scans, out = tmp_path_factory.mktemp("scans"), tmp_path_factory.mktemp("out")
    for name, field_t in ((ODD_NAME, 3), ("s2", 1.5)):
        assert stillheart("simulate", "molli", "--images", "--field", field_t, "-o", scans / f"{name}.h5") == 0
    (scans / "s10.h5").write_text("not a scan")
    assert stillheart("batch", "molli", scans / f"{ODD_NAME}.h5", "-o", out, "-j", 1) == 0
    assert stillheart("batch", "molli", scans / "s2.h5", scans / "s10.h5", "-o", out, "-j", 1) == 1
    return out


def test_every_result_has_a_row_that_sorts_filters_and_leads_to_its_scan(cohort):
    require(chromium := shutil.which("chromium"), "chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.goto((cohort / "report.html").as_uri())
        names = page.locator("tbody th:visible").all_inner_texts
        assert names()[0] == "s10"
        page.get_by_role("button", name="Native T1").click()
        assert names() == [ODD_NAME, "s2", "s10"]
        page.get_by_role("button", name="Native T1").click()
        assert names() == ["s2", ODD_NAME, "s10"]
        page.fill("#find", "#1")
        assert names() == [ODD_NAME]
        page.wait_for_function("document.querySelector('tr:not([hidden]) img').naturalWidth > 0")
        page.click("img:visible")
        assert page.url == (cohort / ODD_NAME / "report.html").as_uri()


def test_a_thumbnail_is_light_and_has_the_right_ventricle_on_its_left(cohort):
    drawn, labels = thumbnails(cohort / "s2" / "images.h5", [T1, SEGMENTATION])
    assert len(drawn.address) < 6000
    rgb = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(labels.address.partition(",")[2]))), int)
    right_cavity = np.argwhere(np.abs(rgb - (216, 226, 25)).max(axis=-1) < 60) / SIDE_PX  # the top of viridis
    assert right_cavity.mean(axis=0) == pytest.approx((0.5, 0.15), abs=0.12)


def test_a_result_without_its_images_keeps_its_numbers_and_goes_first(cohort, tmp_path):
    shutil.copytree(cohort / "s2", tmp_path / "intact")
    one = summary(cohort / "s2")
    text = cohort_page.render({"intact": one, "lost": one}, tmp_path, "scan")
    wall = next(row for row in one["slices"][0]["segments"] if row["segment"] == "wall")
    assert text.index("cannot be read") < text.index(">intact<")
    assert text.count(f">{wall['median']:.0f}</b>") == 2


def test_two_patients_that_were_given_as_one_exam_are_marked_in_the_page_and_the_table(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for seed in (1, 2):
        options = ("--images", "--seed", seed, "--matrix", 96, 128, "--coils", 2)
        assert stillheart("simulate", "molli", *options, "-o", scans / f"{seed}.h5") == 0
    assert stillheart("batch", "exam", scans, "-o", tmp_path / "out", "-j", 1) == 0
    for name in ("report.html", "batch.csv"):
        assert "2 studies, perhaps of different patients" in (tmp_path / "out" / name).read_text(encoding="utf-8")


def test_a_page_that_is_not_a_cohorts_is_not_replaced_unasked(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert stillheart("batch", "molli", tmp_path / "scan.h5", "-o", tmp_path) == 1
    assert (tmp_path / "report.html").read_text() == "mine"
