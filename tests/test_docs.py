import csv
import re
import shlex
from pathlib import Path

import disc
import numpy as np
import pytest
from support import stillheart

from stillheart.gadgets import chain
from stillheart.gadgets.settings import all_kinds

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(name), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target)


def test_the_page_on_gadgets_quotes_the_example_as_it_is_and_its_program_runs(tmp_path, monkeypatch):
    *quoted, program = blocks("gadgets.md", "python")
    example = (ROOT / "examples" / "mean_gadget" / "mean_gadget" / "mean.py").read_text()
    assert [block in example for block in quoted] == [True] * 3
    series, names = disc.molli(), {}
    monkeypatch.chdir(tmp_path)
    np.savez("scan.npz", images=series.images, pixel_mm=series.pixel_mm)
    exec(program, names)
    assert [found.images.shape for found in names["slices"]] == [series.images.shape]


def test_the_worked_example_prints_and_measures_what_its_page_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("example.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "stillheart":
            assert stillheart(*arguments) == 0
    printed = capsys.readouterr().out
    assert [block in printed for block in blocks("example.md", "text")] == [True] * 2

    def medians(table):
        rows = csv.DictReader(table.splitlines())
        return {(row["scan"], row["name"], row["quantity"]): float(row["median"]) for row in rows}

    shown, measured = medians(*blocks("example.md", "csv")), medians(Path("result/segments.csv").read_text())
    assert len(shown) == 6
    assert {key: measured[key] for key in shown} == pytest.approx(shown, rel=0.02)
    exec(*blocks("example.md", "python"), {})


def test_every_chain_and_setting_is_listed():
    listed = set(re.findall(r"`(\w+)`", text_of("usage.md") + text_of("perfusion.md")))
    assert {*chain.names(), *all_kinds()} - {"pipeline"} - listed == set()


def test_every_finding_whose_code_is_spelled_out_in_the_source_has_a_row():
    folders = ("chains", "cli", "gadgets")
    source = "".join(path.read_text(encoding="utf-8") for folder in folders for path in (ROOT / folder).rglob("*.py"))
    codes = set(re.findall(r'(?:[Ff]inding\(|_noted\(item,)\s*"(\w+)"', source))
    first_cells = "".join(re.findall(r"^\|(.*?)\|", text_of("verdicts.md"), re.MULTILINE))
    assert "frames_left_out" in codes
    assert codes - set(re.findall(r"`(\w+)`", first_cells)) == set()
