"""The page of an exam: its bull's-eyes, each slice's maps side by side, and then each scan's answer."""

import re
from pathlib import Path
from typing import Any

from stillheart.cli.results.folder import IMAGES, REPORT
from stillheart.cli.results.names import QUANTITY_NAMES, scan_names, scan_suffix
from stillheart.cli.results.normals import is_about_z
from stillheart.cli.results.report import answer, bullseyes, gallery
from stillheart.cli.results.report.templating import page, refill
from stillheart.cli.results.slices import ScanResults
from stillheart.cli.results.summary import Summary
from stillheart.gadgets import chain as chains
from stillheart.gadgets.files.mrd import read_series
from stillheart.gadgets.maps.segments import BULLSEYE, SEGMENT_SERIES
from stillheart.gadgets.output.reply import Reply

ANY_EXAM = "EXAM"  # in a row for the sheet; a page holds no input's name, which may be a patient's


def render(summary: Summary, folder: Path) -> str:
    """The page of an exam whose scans' results are in `folder`."""
    scans = summary["scans"]
    cards = [_card(scan, name, _row(scan, summary), folder) for scan, name in zip(scans, scan_names(scans))]
    studies = []
    for number in dict.fromkeys(scan["study"] for scan in scans):
        own = [card for card in cards if card["scan"]["study"] == number]
        drawn = sorted((each for card in own for each in card["bullseyes"]), key=lambda each: each["order"])
        slices = gallery.sections(card["members"] for card in own)
        slices += [section for card in own for section in card["without_contour"]]
        about_z = [each for card in own for each in card["scan"]["findings"] if is_about_z(each)]
        studies.append(
            {"number": number, "bullseyes": drawn, "slices": slices, "about_z": answer.findings(about_z, placed=False)}
        )
    return page(
        "exam.html",
        title="exam",
        summary=summary,
        meaning=answer.meaning(summary),
        motion=answer.motion([entry for scan in scans for entry in scan["slices"]]),
        cards=cards,
        studies=studies,
    )


def link_scans(summary: Summary, folder: Path) -> None:
    """Give each scan's page what only the whole exam knows: its name, its neighbours and its row in a sheet.

    Its answer is drawn anew, since a first pass may only now be known as stress, and so have z-scores.
    """
    named = [(scan, name) for scan, name in zip(summary["scans"], scan_names(summary["scans"])) if scan["folder"]]
    for scan, name in named:
        path, images = folder / scan["folder"] / REPORT, read_series(folder / scan["folder"] / IMAGES, BULLSEYE.index)
        text = refill(
            path.read_text(encoding="utf-8"),
            "in_exam.html",
            scan=scan,
            name=name,
            neighbours=[(other, its_name) for other, its_name in named if other["study"] == scan["study"]],
            row=_row(scan, summary),
            findings=answer.findings(scan["findings"], placed=len(scan["slices"]) > 1),
            bullseyes=bullseyes.figures(images, chains.find(scan["chain"]), scan),
            tables=answer.segment_tables(scan),
        )
        path.write_text(text, encoding="utf-8")


def _row(scan: Summary, exam: Summary) -> str:
    """The cells `exam` and `scan` of a sheet. An empty `exam` would reach the other subjects of a batch too."""
    series = re.match(r"series (\d+)", scan["source"])
    exam_cell = ANY_EXAM if exam["studies"] > 1 or "origin" in exam else ""
    scan_cell = series[1] if series else f'"{scan["source"]}"'
    return f"{exam_cell},{scan_cell}"


def _card(scan: Summary, name: str, row: str, folder: Path) -> dict[str, Any]:
    chain, suffix = chains.find(scan["chain"]), scan_suffix(name)
    shown = {*QUANTITY_NAMES, *(each for entry in scan["slices"] for each in answer.quantities(entry))}
    wanted = [*(series for series in chain.series if series.name in shown), *SEGMENT_SERIES] if scan["folder"] else []
    images = [image for series in wanted for image in read_series(folder / scan["folder"] / IMAGES, series.index)]
    results = ScanResults(map(Reply.read, images))
    return {
        "scan": scan,
        "name": name,
        "row": row,
        "warnings": list(filter(None, (scan["reason"], scan.get("note"), answer.segment_warning(scan)))),
        "motion": answer.motion(scan["slices"]),
        "left_out": answer.left_out(scan),
        "findings": answer.findings(scan["findings"], placed=len(scan["slices"]) > 1),
        "bullseyes": [each | {"title": each["title"] + suffix} for each in bullseyes.figures(images, chain, scan)],
        "members": list(gallery.members(scan, suffix, results, chain)),
        "without_contour": gallery.without_contour(name, scan, results, chain),
        "tables": answer.segment_tables(scan),
    }
