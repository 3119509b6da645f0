"""report.html, in a real browser."""

import csv
import dataclasses
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import exports
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import require, stillheart, stored, summary

from stillheart.cli.commands.demo import tissue_exam
from stillheart.cli.results.collect import collect
from stillheart.cli.results.exam import summarise_exam
from stillheart.cli.results.folder import ResultFolder
from stillheart.cli.results.normals import add_z
from stillheart.cli.results.report import exam_page, gallery
from stillheart.cli.results.slices import ScanResults
from stillheart.gadgets import chain
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.files.mrd import read_series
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

        def opened(folder, anchor="", **options):
            for context in browser.contexts:
                context.close()
            page, address = (
                browser.new_page(**{"reduced_motion": "reduce"} | options),
                (folder / "report.html").as_uri(),
            )
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(("data:", address)) or faults.append(request.url))
            page.goto(f"{address}#{anchor}")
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
    assert page.title().startswith("Stillheart: Native T1, 09:")
    written = page.get_by_label("Bull's-eye of Native T1, mid-wall").locator("text:not(.side)").all_text_contents()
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
        page.get_by_label(switch).last.check()  # beside the cines
        expect(shown).to_have_count(count)
    head, letters = stored(demo / "molli", 4)[0].getHead(), figure(page, "T1").locator(".right").inner_text()
    axis = np.abs(head.read_dir).argmax()
    assert letters[0] == ("LPH" if head.read_dir[axis] > 0 else "RAF")[axis]


def test_before_and_after_play_and_scrub_together_unless_motion_is_reduced(visit, demo):
    expect(visit(demo / "molli").locator(".player button")).to_have_text("Play")
    page = visit(demo / "molli", reduced_motion="no-preference")
    expect(page.locator(".now")).not_to_contain_text("Frame 0")
    page.get_by_label("Frame", exact=True).fill("5")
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
    page.get_by_label("Frame", exact=True).first.fill("59")
    assert (
        chart.locator(".cursor").get_attribute("d").split()[1]
        == chart.locator(".line").first.get_attribute("d").split()[-2]
    )
    expect(page.get_by_text("60 frames", exact=True)).to_have_count(3)
    expect(page.get_by_text("planned slice stands")).to_have_count(0)
    settings = dict(each.split("\n") for each in page.locator(".settings dl div").all_inner_texts())
    assert float(settings["saturation_ms"]) > 50  # from the header
    assert not {"device", "bits", "arterial_saturation_ms"} & set(settings)


def test_the_planes_move_with_the_tagged_cines_in_the_colours_of_the_chart(visit, demo):
    page = visit(demo / "tracking")
    section, drawn = page.locator("section").first, []
    lines = section.locator(".planes polyline")
    for frame in ("0", "8"):
        page.get_by_label("Frame", exact=True).first.fill(frame)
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
    page.get_by_role("link", name="Frame 3").click()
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
    page.get_by_role("button", name="Whole image").first.click()
    page.get_by_label("series 70").click()
    for text in (f"-40? '{MARKUP}", f"0? '{MARKUP}", "no value"):  # the slice has failed
        expect(page.locator("output b")).to_have_text(text)
        page.keyboard.press("ArrowRight")
    opacities = page.evaluate(
        "[4, 5].map((x) => document.querySelector('canvas').getContext('2d').getImageData(x, 2, 1, 1).data[3])"
    )
    assert opacities == [255, 0]
    assert page.title() == f"Stillheart: {MARKUP}"


MAPS = ["Native T1", "T2", "Stress flow", "Rest flow", "Flow reserve", "Late enhancement", "Post-contrast T1", "ECV"]


def wedges(page, title):
    """The numbers of a bull's-eye, by the names of its parts."""
    texts = page.get_by_label(f"Bull's-eye of {title}").locator("path title").all_text_contents()
    return {name: float(text.rstrip("?")) for name, text in (each.split(": ") for each in texts)}


def point_at(page, title, x, y):
    """Move the pointer to shares of a view."""
    view = page.get_by_label(title, exact=True)
    view.scroll_into_view_if_needed()
    box = view.bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])


def rewritten(demo, folder, change):
    """The demo's exam, with its page written anew after `change` has had each row of segments."""
    shutil.copytree(demo / "exam", folder)
    exam = summary(folder)
    for scan in exam["scans"]:
        for row in scan["slices"][0]["segments"]:
            change(row)
    (folder / "report.html").write_text(exam_page.render(exam, folder), encoding="utf-8")
    return folder


def test_the_exam_has_a_row_of_bullseyes_that_shows_the_scar_and_both_defects(visit, demo):
    page = visit(demo / "exam")
    for kind in (".bullseye svg", ".map .view"):
        assert len({each.bounding_box()["y"] for each in page.locator(kind).all()}) == 1
    assert [each.get_attribute("aria-label") for each in page.locator(".map .view").all()] == MAPS
    expect(page.locator(".meaning")).to_contain_text(re.compile("Technical quality: ok.*no diagnosis"))
    ecv, flow = wedges(page, "ECV"), wedges(page, "Stress flow")
    assert ecv["7 anterior inner"] > 38 > 30 > ecv["7 anterior outer"]
    assert max(flow["10 inferior outer"], flow["11 inferolateral inner"]) < 0.7 * flow["11 inferolateral outer"]
    stress = summary(demo / "exam")["scans"][2]["slices"][0]["quality"]
    expect(figure(page, "Stress flow")).to_contain_text(f"±{stress['flow_shared_sd_percent']}%")


def test_the_exams_maps_are_turned_as_the_bullseye_is_and_share_a_probe(visit, demo):
    page = visit(demo / "exam")
    page.get_by_label("Segment numbers").check()
    for title in MAPS:
        marks = figure(page, title).locator(".names")
        at = {each.inner_text(): each.bounding_box() for each in marks.all()}
        assert at["7"]["y"] < at["8"]["y"] < at["9"]["y"] < at["10"]["y"]
        assert at["8"]["x"] < at["7"]["x"] < at["12"]["x"]
    point_at(page, "T2", 0.5, 0.84)
    inferior = wedges(page, "Stress flow")["10 inferior inner"]
    assert read(page, "Stress flow")[0] == pytest.approx(inferior, abs=0.3)
    row, column = re.findall(r"\d+", figure(page, "Native T1").locator(".pixel").text_content())
    t1_ms = read(page, "Native T1")[0]
    assert t1_ms == pytest.approx(stored(demo / "exam/01_molli", 4)[0].data[0, 0, int(row), int(column)], rel=1e-3)
    probe = figure(page, "Native T1").locator(".probe rect").bounding_box()
    view = page.get_by_label("Native T1", exact=True).bounding_box()
    drawn_at = [(probe[at] + probe[size] / 2 - view[at]) / view[size] for at, size in (("x", "width"), ("y", "height"))]
    assert drawn_at == pytest.approx([0.5, 0.84], abs=0.03)


def test_a_lone_slice_stands_beside_the_nearest_of_a_stack_and_never_beside_another_studys(visit, demo, tmp_path):
    scans = [
        summary(demo / chain) | {"name": f"{n}", "folder": demo / chain, "study": study, "chain": chain, "source": ""}
        for n, (study, chain) in enumerate([(1, "molli"), (1, "perfusion"), (1, "molli"), (2, "molli")])
    ]
    (tmp_path / "report.html").write_text(exam_page.render(summarise_exam(scans, []), demo), encoding="utf-8")
    sections = visit(tmp_path).locator(".slice").all()
    shown = {each.get_attribute("data-name"): each.locator("figcaption a").all_inner_texts() for each in sections}
    assert shown == {
        "Study 1: Base slice": ["Flow"],
        "Study 1: Mid slice": ["Native T1 #1", "Native T1 #2", "Flow"],
        "Study 1: Apex slice": ["Flow"],
        "Study 2: Mid slice": ["Native T1"],
    }


def test_of_two_slices_that_are_as_near_the_one_of_the_same_level_stands_beside_it(demo):
    def stack(places_mm):
        scan = summary(demo / "molli") | {"folder": ""}
        results = ScanResults(Reply.read(each) for n in (4, 13) for each in read_series(demo / "molli/images.h5", n))
        (one,) = gallery.members(scan, "", results, chain.find("molli"))
        for level, place_mm in places_mm.items():
            plane = one.layout.plane
            plane = dataclasses.replace(plane, position_mm=plane.position_mm + place_mm * plane.normal)
            wall = one.wall._replace(layout=one.layout._replace(plane=plane))
            yield dataclasses.replace(one, entry=one.entry | {"level": level}, suffix=f" {level}", wall=wall)

    first = list(stack({"mid": 0, "base": 16}))
    sections = gallery.sections([first, list(stack({"apex": -7.9, "mid": 8.1, "base": 24}))])
    assert {each["name"]: [one["title"].split()[-1] for one in each["maps"]] for each in sections} == {
        "Base slice": ["base", "base"],
        "Mid slice": ["mid", "mid"],
        "Apex slice": ["apex"],
    }
    _, mid = gallery.sections([first, list(stack({"apex": -2}))])
    assert mid["maps"][1]["notes"] == ["Its segments are numbered as apex"]


def test_an_exam_says_among_its_bullseyes_why_it_has_no_z_scores(visit, demo, tmp_path):
    exam = summary(demo / "exam")
    add_z(exam["scans"][1], {})
    (tmp_path / "report.html").write_text(exam_page.render(exam, demo / "exam"), encoding="utf-8")
    section = visit(tmp_path).locator("section", has_text="Against your site's normal ranges")
    expect(section).to_contain_text("no z-score for T2: the normal ranges have none for it")


def test_a_map_without_a_heart_is_still_on_the_exams_page(visit, tmp_path):
    te_ms, disc = np.array([0, 25, 55]), np.hypot(*np.ogrid[-24:24, -24:24]) < 18
    images = 1000 * disc * np.exp(-te_ms / 50)[:, None, None] + np.random.default_rng(0).uniform(0, 2, (3, 48, 48))
    np.savez(tmp_path / "phantom.npz", images=images, te_ms=te_ms, pixel_mm=(2, 2))
    stillheart("exam", tmp_path / "phantom.npz", "-o", tmp_path / "out")
    page = visit(tmp_path / "out")
    expect(page.get_by_role("heading", name="T2 without a contour")).to_be_visible()
    assert read(page, "T2, slice 0")[0] == pytest.approx(50, abs=1)


def test_z_scores_are_shown_and_the_probe_marks_only_what_is_not_reliable(visit, demo, tmp_path):
    def change(row):
        if (row["quantity"], row["segment"]) == ("T2", 10):
            row.update(z=-2.46, reliable=False, doubt="it is striped")

    page = visit(rewritten(demo, tmp_path / "exam", change))
    expect(page.get_by_label("Bull's-eye of T2, z-score").locator("text:not(.side)")).to_have_text(["-2.5?"])
    expect(page.locator(".findings").first).to_contain_text("T2 ok 1 segment with a question mark")
    expect(page.get_by_role("cell", name="-2.5?")).to_have_count(1)
    point_at(page, "T2", 0.5, 0.86)
    expect(figure(page, "T2").locator("output")).to_contain_text(re.compile(r"\? ms.*Not reliable.*it is striped"))
    point_at(page, "T2", 0.5, 0.14)
    expect(figure(page, "T2").locator("output")).not_to_contain_text("?")


def test_drawn_regions_are_kept_and_leave_as_csv_with_the_maps_own_values(visit, demo):
    page = visit(demo / "molli", permissions=["clipboard-read", "clipboard-write"])
    for _ in range(2):
        page.get_by_role("button", name="Keep circle").click()
    page.get_by_label("Remove region 1").click()
    page.get_by_text("Region 2").fill('=septum, "mid"')
    page.get_by_label("Draw regions").check()
    point_at(page, "T1", 0.4, 0.45)
    page.mouse.down()
    for corner in ((0.65, 0.45), (0.65, 0.6), (0.4, 0.6)):
        point_at(page, "T1", *corner)
    page.mouse.up()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    text = download.value.path().read_text()
    circle, _, drawn, _ = csv.DictReader(text.splitlines())
    assert (circle["region"], circle["map"], drawn["region"]) == ('\'=septum, "mid"', "T1", "Region 3")
    points = figure(page, "T1").locator(".outlines polygon").get_attribute("points")
    corners = np.array([each.split(",") for each in points.split()], float)
    (left, top), (right, bottom) = np.rint([corners.min(axis=0), corners.max(axis=0)]).astype(int)
    t1_ms = stored(demo / "molli", 4)[0].data[0, 0, top:bottom, left:right]
    t1_ms = t1_ms[t1_ms != 0]
    expected = [t1_ms.size, t1_ms.mean(), t1_ms.std(ddof=1), np.median(t1_ms)]
    assert [float(drawn[name]) for name in ("n_pixels", "mean", "sd", "median")] == pytest.approx(expected, rel=1e-4)
    page.get_by_role("button", name="Copy CSV").click()
    expect(page.get_by_text("Copied 2 regions")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == text.splitlines()


def test_each_page_of_an_exam_leads_to_the_others_and_to_its_csv(visit, demo):
    page = visit(demo / "exam" / "03_perfusion")
    assert page.title().startswith("Stillheart: Stress flow")
    expect(page.get_by_label("Bull's-eye of Stress flow")).to_have_count(
        2
    )  # only the later scan showed it to be stress
    links = {each.inner_text(): each.get_attribute("href") for each in page.locator("nav a").all()}
    assert {"← Exam", "T2", "Rest flow", "segments.csv"} <= set(links)
    assert all((demo / "exam" / "03_perfusion" / link).is_file() for link in links.values())
    page = visit(demo / "exam")
    links = [link.get_attribute("href") for link in page.get_by_role("link", name="Images and maps").all()]
    assert [(demo / "exam" / link).is_file() for link in links] == [True] * 6


def test_the_row_that_a_page_writes_leaves_out_the_frame_that_the_keys_went_to(visit, tmp_path):
    source, out, sheet = exports.save(tmp_path / "in", exports.siemens()), tmp_path / "out", tmp_path / "study.csv"
    assert stillheart("exam", source, "-o", out) == 0
    page = visit(out / "01_molli")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.get_by_label("Refined").press(key)
    page.get_by_label("Leave out this frame").check()
    heading, _, row = page.locator("#correcting pre").inner_text().splitlines()
    sheet.write_text(f"{heading}\n{row}\n")
    assert stillheart("exam", source, "-o", out, "--sheet", sheet, "--force") == 0
    link = visit(out).locator("p", has_text="Frames left out").get_by_role("link")
    expect(link).to_have_text("2")
    page = visit(out / "01_molli", anchor=link.get_attribute("href").partition("#")[2])
    expect(page.locator(".now")).to_contain_text(re.compile("Frame 2 .*left out"))
    expect(page.get_by_label("Leave out this frame")).to_be_checked()
    page.get_by_label("Refined").press("ArrowRight")
    page.get_by_label("Leave out this frame").check()
    expect(page.locator("#correcting pre")).to_contain_text('"2,3"')


@pytest.mark.parametrize(
    ("name", "paper"), [("exam", "A4"), ("exam", "Letter"), ("molli", "A4"), ("tracking", "Letter")]
)
def test_each_printed_sheet_is_titled_numbered_and_legible_and_holds_no_path(visit, demo, tmp_path, name, paper):
    require(shutil.which("pdftohtml"), "poppler-utils is not installed")
    page = visit(demo / name)
    pdf = page.pdf(path=tmp_path / "page.pdf", format=paper, display_header_footer=True)
    words = ["pdftohtml", "-xml", "-i", "-stdout", "-zoom", "3", tmp_path / "page.pdf"]
    document = ElementTree.fromstring(subprocess.run(words, capture_output=True, check=True).stdout)
    assert b"file:" not in pdf + ElementTree.tostring(document)
    sheets = [["".join(each.itertext()) for each in sheet.iter("text")] for sheet in document.iter("page")]
    for number, lines in enumerate(sheets, start=1):
        for text in (page.title(), "Technical quality: ok", f"Page {number} of {len(sheets)}"):
            assert text in " ".join(lines)
        assert len(lines) > 8
    assert min(float(font.get("size")) for font in document.iter("fontspec")) > 3 * 7  # they are rounded


def test_neither_the_report_nor_the_summary_names_the_patient(tmp_path):
    assert stillheart("run", "molli", exports.save(tmp_path / "Müller", exports.siemens()), "-o", tmp_path / "out") == 0
    for name in ("report.html", "summary.json"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert not any(secret in text for secret in ("Müller", "M\\u00fcller", "secret-77", exports.STUDY))
