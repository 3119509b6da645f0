import re
from pathlib import Path

import disc
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
    *quoted, program = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "gadgets.md").read_text(), re.DOTALL)
    example = (ROOT / "examples" / "mean_gadget" / "mean_gadget" / "mean.py").read_text()
    assert [block in example for block in quoted] == [True] * 3
    series, names = disc.molli(), {}
    monkeypatch.chdir(tmp_path)
    np.savez("scan.npz", images=series.images, pixel_mm=series.pixel_mm)
    exec(program, names)
    assert [found.images.shape for found in names["slices"]] == [series.images.shape]
