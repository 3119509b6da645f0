"""The page of an exam: each scan's answer, and a link to its own page."""

from pathlib import Path
from typing import Any

from stillheart.cli.results.folder import IMAGES
from stillheart.cli.results.report import answer
from stillheart.cli.results.report.templating import page
from stillheart.cli.results.summary import Summary
from stillheart.gadgets import chain as chains
from stillheart.gadgets.files.mrd import read_series
from stillheart.gadgets.maps.segments import BULLSEYE


def render(summary: Summary, folder: Path) -> str:
    """The page of an exam whose scans' results are in `folder`."""
    cards = [_card(scan, folder) for scan in summary["scans"]]
    return page("exam.html", title="exam", summary=summary, meaning=answer.meaning(summary), cards=cards)


def _card(scan: Summary, folder: Path) -> dict[str, Any]:
    images = read_series(folder / scan["folder"] / IMAGES, BULLSEYE.index) if scan["folder"] else []
    return {
        "scan": scan,
        "findings": answer.findings(scan["findings"], placed=len(scan["slices"]) > 1),
        "bullseyes": answer.bullseyes(images, chains.find(scan["chain"])),
        "tables": answer.segment_tables(scan),
    }
