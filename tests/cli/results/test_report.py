"""report.html, in a real browser."""

import shutil

import exports
import pytest
from playwright.sync_api import expect, sync_playwright
from support import require, stillheart, summary

from stillheart.cli.results.collect import collect
from stillheart.cli.results.folder import ResultFolder
from stillheart.gadgets import chain
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply

MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture(scope="module")
def visit():
    """Opens a result's page, which must raise no error, show every image, and ask for nothing else."""
    require(shutil.which("chromium"), "chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):

        def opened(folder):
            page, faults, address = browser.new_page(), [], (folder / "report.html").as_uri()
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(("data:", address)) or faults.append(request.url))
            page.goto(address)
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
            assert not faults
            return page

        yield opened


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


def test_the_exam_opens_with_both_pairs_and_leads_to_each_scan(visit, demo):
    page = visit(demo / "exam")
    for name in ("T2", "ECV", "RESERVE"):
        expect(page.get_by_alt_text(f"Bull's-eye of {name}")).to_be_visible()
    links = [link.get_attribute("href") for link in page.get_by_role("link", name="Images and maps").all()]
    assert [(demo / "exam" / link).is_file() for link in links] == [True] * 6


def test_before_and_after_play_and_scrub_together(visit, demo):
    page = visit(demo / "molli")
    page.wait_for_function("document.querySelector('output').textContent !== '1 / 8'")
    page.get_by_label("Frame").fill("5")
    expect(page.get_by_role("button")).to_have_text("Play")
    shown = page.evaluate(
        "[...document.querySelectorAll('.cine img:not([hidden])')].map((i) => [...i.parentNode.children].indexOf(i))"
    )
    assert shown == [5, 5, 5]
    expect(page.get_by_alt_text("T1 standard deviation")).to_be_visible()


def test_a_first_pass_shows_its_maps_curves_and_latency(visit, demo):
    page = visit(demo / "perfusion")
    for name in ("Flow", "Factor: defect"):
        expect(page.get_by_alt_text(name, exact=True)).to_have_count(3)
    expect(page.get_by_label("Wall after correction").first.locator("polyline")).to_have_count(4)
    expect(page.get_by_label("Latency")).to_be_visible()
    expect(page.get_by_text("tracked: 59 frames")).to_have_count(3)


def test_the_planes_move_with_the_tagged_cines(visit, demo):
    page = visit(demo / "tracking")
    lines, drawn = page.locator("section").first.locator(".cine svg:visible polyline"), []
    for frame in ("0", "8"):
        page.get_by_label("Frame").first.fill(frame)
        expect(lines).to_have_count(4)
        drawn.append(lines.last.get_attribute("points"))
    assert drawn[0] != drawn[1]


def test_a_servers_text_stays_text(visit, tmp_path):
    scan = scan_from_arrays(exports.magnitudes(), 2.0)
    meta = {"SeriesDescriptionAdditional": MARKUP, "StillheartVerdict": "failed", "StillheartReason": MARKUP}
    images = [Reply.read(Image(image.head, image.data, meta)) for image in scan.items]
    collect(images, scan.header, chain.find("recon"), {"pipeline": MARKUP}, ResultFolder(tmp_path), lambda: ([], {}))
    page = visit(tmp_path)
    assert page.title() == f"Stillheart: {MARKUP}"
    expect(page.locator("figcaption")).to_have_text(MARKUP)


def test_neither_the_report_nor_the_summary_names_the_patient(tmp_path):
    assert stillheart("run", "molli", exports.save(tmp_path / "Müller", exports.siemens()), "-o", tmp_path / "out") == 0
    for name in ("report.html", "summary.json"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert not any(secret in text for secret in ("Müller", "M\\u00fcller", "secret-77", exports.STUDY))
