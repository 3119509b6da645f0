"""`stillheart check`."""

from pathlib import Path
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stillheart.gadgets.mrd.errors import printable
from stillheart.simulator.clients.check import check
from stillheart.simulator.clients.claims import Claim


def main(host: str, port: int, images: bool, chain_suffix: str, latency_ms: float, junit: Path | None) -> None:
    """Print the findings, and fail if any did."""
    findings = list(check((host, port), images=images, chain_suffix=chain_suffix, latency_ms=latency_ms))
    table = Table("Chain", "Check", "Result", "Measured")
    for finding in findings:
        result = Text("pass", "green") if finding.passed else Text("FAIL", "bold red")
        table.add_row(finding.chain, finding.claim, result, Text(printable(finding.detail)))
    Console().print(table)
    if junit:
        _write_junit(junit, findings)
    if failed := [f"{finding.chain} {finding.claim}" for finding in findings if not finding.passed]:
        raise ValueError(f"{len(failed)} of {len(findings)} checks failed: {', '.join(failed)}")


def _write_junit(path: Path, findings: list[Claim]) -> None:
    n_failed = sum(not finding.passed for finding in findings)
    suite = ElementTree.Element("testsuite", name="stillheart check", tests=str(len(findings)), failures=str(n_failed))
    for finding in findings:
        case = ElementTree.SubElement(suite, "testcase", classname=finding.chain, name=finding.claim)
        detail = printable(finding.detail)
        if not finding.passed:
            ElementTree.SubElement(case, "failure", message=detail)
        ElementTree.SubElement(case, "system-out").text = detail
    ElementTree.indent(suite)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)
