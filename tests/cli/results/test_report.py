"""report.html, in a real browser."""

import dataclasses
import json
import re
import shutil

import exports
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import require, stillheart, stored, summary

from stillheart.cli.commands.demo import tissue_exam
from stillheart.cli.results.collect import collect
from stillheart.cli.results.folder import ResultFolder
from stillheart.gadgets import chain
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.truth.frames import truth_of

MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture(scope="module")
def visit():
    """Opens a result's page, which must raise no error, show every image, and ask for nothing else."""
    require(shutil.which("chromium"), "chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):

        def opened(folder, **options):
            for context in browser.contexts:
                context.close()
            page, address = (
                browser.new_page(**{"reduced_motion": "reduce"} | options),
                (folder / "report.html").as_uri(),
            )
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(("data:", address)) or faults.append(request.url))
            page.goto(address)
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
            assert not faults
            return page

        faults = []
        yield opened
    assert not faults


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STILLHEART_STATE", str(folder / "state"))
        assert stillheart("demo", "-o", folder) == 0
    return folder


def test_the_demo_streams_a_whole_exam_with_a_store_of_its_own(demo):
    assert {path.name: summary(path)["verdict"] for path in demo.iterdir()} == dict.fromkeys(
        ("tracking", "breathing", "perfusion", "molli", "exam"), "ok"
    )


def test_the_demos_scar_lies_within_each_of_its_contours(demo):
    folders = sorted(path for path in (demo / "exam").iterdir() if path.is_dir())
    for folder, scanner in zip(folders, tissue_exam(), strict=True):
        scars = truth_of(scanner).tissue[0] == Tissue.SCAR
        centres = np.array([np.argwhere(scar).mean(axis=0) for scar in scars])
        at_mean_pose = scars[np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin()]
        wall = stored(folder, 13)[-1].data[0, 0] == 2
        assert wall[at_mean_pose].mean() > 0.75, folder.name


def test_the_exam_opens_with_both_pairs_and_leads_to_each_scan(visit, demo):
    page = visit(demo / "exam")
    for name in ("T2", "ECV", "RESERVE"):
        expect(page.get_by_label(f"Bull's-eye of {name}").first).to_be_visible()
    links = [link.get_attribute("href") for link in page.get_by_role("link", name="Images and maps").all()]
    assert [(demo / "exam" / link).is_file() for link in links] == [True] * 6


def figure(page, title):
    return page.locator("figure").filter(has=page.get_by_label(title, exact=True)).first


def read(page, title):
    """The numbers under a map: its value, row and column, and the region's count, mean and SD."""
    return [float(each) for each in re.findall(r"-?\d+\.?\d*", figure(page, title).locator("output").inner_text())]


def collected(folder, images, header):
    replies = map(Reply.read, images)
    collect(replies, header, chain.find("recon"), {"pipeline": MARKUP}, ResultFolder(folder), lambda: ([], {}))
    return folder


def test_the_page_opens_with_the_segments_of_the_summary(visit, demo):
    page, rows = visit(demo / "molli"), summary(demo / "molli")["slices"][0]["segments"]
    assert page.title().startswith("Stillheart: molli (T1), 09:")
    written = page.get_by_label("Bull's-eye of T1").locator("text:not(.side)").all_text_contents()
    assert list(map(float, written)) == pytest.approx([row["median"] for row in rows[:6]], abs=1)
    expect(page.get_by_role("row", name=f"{rows[0]['segment']} anterior")).to_contain_text(written[0])


def test_the_probe_gives_a_maps_own_values_by_pointer_and_keyboard(visit, demo):
    page, (image,) = visit(demo / "molli"), stored(demo / "molli", 4)
    t1_ms, view = image.data[0, 0], page.get_by_label("T1", exact=True)
    figure(page, "T1").get_by_label("Upper end").fill("900")  # most of the heart is now one colour
    expect(figure(page, "T1").locator(".key .above")).to_have_text(f"{(t1_ms[t1_ms != 0] > 900).mean():.0%} above")
    view.click()
    _, row, column, *_ = read(page, "T1")
    assert stored(demo / "molli", 13)[0].data[0, 0, int(row), int(column)] == 1  # it opened on the left cavity
    for key in ("+", "Shift+ArrowRight", "Shift+ArrowRight", "ArrowUp"):
        view.press(key)
    row, column, pixel_mm = int(row) - 1, int(column) + 10, image.field_of_view[0] / t1_ms.shape[1]
    rows, columns = np.indices(t1_ms.shape)
    region = t1_ms[(np.hypot(rows - row, columns - column) * pixel_mm <= 3) & (t1_ms != 0)]
    expected = [t1_ms[row, column], row, column, len(region), region.mean(), region.std(ddof=1)]
    assert read(page, "T1") == pytest.approx(expected, rel=6e-4)


def test_contours_names_and_orientation_can_be_switched_on(visit, demo):
    page = visit(demo / "molli")
    for switch, drawn, count in (
        ("Contours", ".contours", 1),
        ("Segment names", ".names", 6),
        ("Orientation", ".orientation", 4),
    ):
        shown = figure(page, "T1").locator(f"{drawn}:visible")
        expect(shown).to_have_count(0)
        page.get_by_label(switch).check()
        expect(shown).to_have_count(count)
    head, letters = stored(demo / "molli", 4)[0].getHead(), figure(page, "T1").locator(".right").inner_text()
    axis = np.abs(head.read_dir).argmax()
    assert letters[0] == ("LPH" if head.read_dir[axis] > 0 else "RAF")[axis]


def test_before_and_after_play_and_scrub_together_unless_motion_is_reduced(visit, demo):
    expect(visit(demo / "molli").locator(".player button")).to_have_text("Play")
    page = visit(demo / "molli", reduced_motion="no-preference")
    expect(page.locator(".now")).not_to_contain_text("Frame 0")
    page.get_by_label("Frame").fill("5")
    expect(page.locator(".player button")).to_have_text("Play")
    shown = page.evaluate(
        "[...document.querySelectorAll('.cine img:not([hidden])')].map((i) => [...i.parentNode.children].indexOf(i))"
    )
    assert shown == [5, 5, 5]
    expect(page.locator(".now")).to_contain_text(re.compile(r"Frame 5 .* \d\.\d\d s · inversion time \d+ ms"))


def test_a_first_pass_shows_its_maps_curves_and_the_settings_that_it_used(visit, demo):
    page = visit(demo / "perfusion")
    for name in ("Flow", "Factor: defect"):
        expect(page.get_by_label(name, exact=True)).to_have_count(3)
    chart = page.get_by_label("Wall after correction").first
    expect(chart.locator(".line")).to_have_count(4)
    expect(chart).to_contain_text("Time (s)")
    page.get_by_label("Frame").first.fill("59")
    assert (
        chart.locator(".cursor").get_attribute("d").split()[1]
        == chart.locator(".line").first.get_attribute("d").split()[-2]
    )
    expect(page.get_by_text("59 frames")).to_have_count(3)
    expect(page.get_by_text("1 frame", exact=True)).to_have_count(3)
    settings = dict(each.split("\n") for each in page.locator(".settings dl div").all_inner_texts())
    assert float(settings["saturation_ms"]) > 50  # from the header
    assert not {"device", "bits", "arterial_saturation_ms"} & set(settings)


def test_the_planes_move_with_the_tagged_cines_in_the_colours_of_the_chart(visit, demo):
    page = visit(demo / "tracking")
    section, drawn = page.locator("section").first, []
    lines = section.locator(".planes polyline")
    for frame in ("0", "8"):
        page.get_by_label("Frame").first.fill(frame)
        expect(lines).to_have_count(4)
        drawn.append(lines.last.get_attribute("points"))
    assert drawn[0] != drawn[1]
    colours = [[line.get_attribute("stroke") for line in each.all()] for each in (lines, section.locator(".line"))]
    assert colours[0] == colours[1]
    assert page.evaluate("new Set(Array.from({length: 30}, (_, n) => lineColour(n))).size") == 30
    path_mm = np.array(
        [
            each["position_mm"]
            for each in json.loads((demo / "tracking" / "planes.json").read_text())["planes"][3]["phases"]
        ]
    )
    travel_mm = np.linalg.norm(path_mm - path_mm[0], axis=1).max()
    assert float(page.get_by_role("row", name="plane 3").locator("td").nth(1).inner_text()) == pytest.approx(
        travel_mm, abs=0.06
    )


@pytest.mark.parametrize("name", ["exam", "molli", "breathing"])
def test_a_phone_needs_no_sideways_scroll_and_paper_has_dark_text_without_controls(visit, demo, name):
    page = visit(demo / name, viewport={"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    if name == "molli":
        assert len({figure(page, title).bounding_box()["y"] for title in ("Original", "Refined")}) == 1
    page.emulate_media(media="print")
    expect(page.locator("h1")).to_have_css("color", "rgb(0, 0, 0)")
    expect(page.locator("button:visible, input:visible")).to_have_count(0)


def test_a_frame_that_was_left_out_is_marked_and_an_untracked_scan_hears_nothing_of_tracking(visit, tmp_path):
    images = exports.magnitudes().astype(float)
    images[3] = 0
    np.savez(tmp_path / "scan.npz", images=images, pixel_mm=exports.MOLLI.pixel_mm)
    stillheart("run", "perfusion", tmp_path / "scan.npz", "-o", tmp_path / "out")
    page = visit(tmp_path / "out")
    expect(page.locator(".marks i")).to_have_attribute("title", re.compile("Frame 3 was left out"))
    page.get_by_label("Frame").fill("3")
    expect(figure(page, "Refined").get_by_text("left out")).to_be_visible()
    assert summary(tmp_path / "out")["slices"][0]["tracking"]
    assert "track" not in page.locator("body").inner_text()


def test_another_servers_map_keeps_its_sign_its_zeros_and_its_text(visit, tmp_path):
    scan = scan_from_arrays(exports.magnitudes(), 2.0)
    meta = {"SeriesDescriptionAdditional": MARKUP, "StillheartVerdict": "failed", "StillheartReason": MARKUP}
    values, head = np.zeros((5, 7), np.float32), scan.items[0].head
    values[2, 3:6] = -40, 0, np.nan
    signed = Image.of(values, head, {"Units": "'" + MARKUP, "WindowCenter": "wide"}, image_series_index=70)
    frames = [dataclasses.replace(image, meta=meta) for image in scan.items]
    page = visit(collected(tmp_path, [*frames, signed], scan.header))
    expect(page.locator(".cine figcaption")).to_have_text(MARKUP)
    expect(page.locator(".findings").first).to_contain_text(MARKUP)
    page.get_by_role("button", name="Whole image").click()
    page.get_by_label("series 70").click()
    for text in (f"-40 '{MARKUP}", f"0 '{MARKUP}", "no value"):
        expect(page.locator("output b")).to_have_text(text)
        page.keyboard.press("ArrowRight")
    opacities = page.evaluate(
        "[4, 5].map((x) => document.querySelector('canvas').getContext('2d').getImageData(x, 2, 1, 1).data[3])"
    )
    assert opacities == [255, 0]
    assert page.title() == f"Stillheart: {MARKUP}"


def test_neither_the_report_nor_the_summary_names_the_patient(tmp_path):
    assert stillheart("run", "molli", exports.save(tmp_path / "Müller", exports.siemens()), "-o", tmp_path / "out") == 0
    for name in ("report.html", "summary.json"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert not any(secret in text for secret in ("Müller", "M\\u00fcller", "secret-77", exports.STUDY))
