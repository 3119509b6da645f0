import csv
import re
import shlex
from fractions import Fraction
from pathlib import Path

import disc
import numpy as np
import pytest
from support import stillheart

from stillheart.cli.results.summary import DETAILS
from stillheart.gadgets import chain
from stillheart.gadgets.settings import all_kinds
from stillheart.models import Rule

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


def rows_under(heading):
    """The code and the second cell of each row under a heading of the page on verdicts."""
    section = text_of("verdicts.md").split(f"\n{heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)`[ †]*\| (.*?) \|", section, re.MULTILINE)


def codes_on_the_page():
    findings = text_of("verdicts.md").split("\n## Checks\n")[1].split("\n## What `ok`")[0]
    return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|(.*?)\|", findings, re.MULTILINE))))


def source_of(*folders):
    return "".join(path.read_text(encoding="utf-8") for folder in folders for path in (ROOT / folder).rglob("*.py"))


def test_every_finding_whose_code_is_spelled_out_in_the_source_has_a_row():
    source = source_of("chains", "cli", "gadgets")
    codes = set(re.findall(r'(?:[Ff]inding\(|_noted\(item,)\s*"(\w+)"', source))
    notes = set(re.findall(r'(?:notes\[|return \{)"(\w+)"', (ROOT / "models" / "sequences.py").read_text()))
    assert "frames_left_out" in codes
    assert "times_from_stamps" in notes
    assert (codes | notes) - codes_on_the_page() == set()


def test_no_row_is_for_a_finding_that_is_gone():
    spelled = set(re.findall(r'"(\w+)"', source_of("chains", "cli", "gadgets", "models")))
    assert codes_on_the_page() - spelled - {rule.code for rule in Rule} <= {"no_ecv", "no_reserve"}  # built from parts


def test_the_checks_on_the_page_are_the_rules():
    assert sorted(code for code, _ in rows_under("## Checks")) == sorted(rule.code for rule in Rule)


@pytest.mark.parametrize("rule", Rule, ids=lambda rule: rule.code)
def test_the_page_states_a_rules_limit(rule):
    stated = dict(rows_under("## Checks"))[rule.code]
    if rule.limit == rule.ideal:
        assert stated == "if so"
        return
    side, number, percent = re.match(r"(over|under) ([\d./]+)(%?)", stated).groups()
    assert side == ("over" if rule.limit > rule.ideal else "under")
    assert float(Fraction(number)) / (100 if percent else 1) == pytest.approx(rule.limit)


def test_the_page_lists_the_notes_that_are_only_details():
    assert {code for code, _ in rows_under("### Details")} == set(DETAILS)
