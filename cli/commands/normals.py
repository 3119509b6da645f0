"""`stillheart normals`."""

import json
from collections.abc import Iterator
from pathlib import Path

from stillheart.cli.results.folder import IMAGES, SUMMARY, ResultFolder, all_at_once, refuse_existing
from stillheart.cli.results.normals import (
    ADVISED_SUBJECTS,
    FEWEST_SUBJECTS,
    Measurement,
    Range,
    make_ranges,
)
from stillheart.cli.results.normals_file import write_normals
from stillheart.cli.results.summary import Summary, scans_of, segment_rows
from stillheart.gadgets.files.mrd import read_header
from stillheart.gadgets.mrd.errors import one_line, reading
from stillheart.gadgets.mrd.exam import subject_of
from stillheart.gadgets.verdict import counted


def main(sources: list[Path], output: Path, force: bool) -> None:
    """Write the ranges of these results, and say what each rests on."""
    if output.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name a file, such as site.csv")
    refuse_existing([output], force)
    results = {folder: summary for source in sources for folder, summary in _results(source).items()}
    scans = [each for folder, summary in results.items() for each in _scans(folder, summary)]
    normals, left_out = make_ranges(scans)
    n_subjects = len({subject for subject, _ in scans})
    tally = f"{counted(n_subjects, 'subject')} with numbers in {counted(len(results), 'result')}"
    lines = [_basis(measurement, list(ranges.values())) for measurement, ranges in normals.items()]
    lines += [f"left out of {counted(len(subjects), 'subject')}: {why}" for why, subjects in left_out.items()]
    if n_subjects < len(results):
        lines.append("results with the same patient id, or without one and with the same numbers, are one subject")
    if len({(each.quantity, each.condition, each.field_t) for each in normals}) < len(normals):
        lines.append("if several of these are one protocol, as 5s(3s)3s is at any pulse, give the setting protocol")
    if not any(each.sd for ranges in normals.values() for each in ranges.values()):
        needed = f"one needs reliable values of {FEWEST_SUBJECTS} subjects, and {ADVISED_SUBJECTS} are advised"
        raise ValueError("; ".join([f"No range can be made from {tally}: {needed}", *lines]))
    with all_at_once(output.parent) as partial:
        write_normals(partial / output.name, normals)
    print(f"{tally}: {output}")
    for line in lines:
        print(f"  {one_line(line)}")


def _results(source: Path) -> dict[Path, Summary]:
    """The result of a scan or an exam, or those in a batch's folder, by folder."""
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
    folder = source.resolve().parent if source.name == SUMMARY else source.resolve()
    folders = [folder] if (folder / SUMMARY).exists() else [path.parent for path in folder.glob(f"[!.]*/{SUMMARY}")]
    found = {each: ResultFolder(each).summary() for each in sorted(folders)}
    for each, summary in found.items():
        if "verdict" not in summary:
            raise ValueError(f"{each / SUMMARY} is damaged, or is not that of a result")
    beside_results = source.is_file() and any(source.parent.glob(f"*/{SUMMARY}"))  # as from results/*
    if not found and not beside_results:
        raise ValueError(f"{source} holds no result; give folders that run, exam or batch has written")
    return found


def _scans(folder: Path, summary: Summary) -> Iterator[tuple[object, Summary]]:
    """The scans that have numbers, each after its subject.

    Where the header names none, the subject is the study of this result. Copies of that have the same numbers.
    """
    scans = [scan for scan in scans_of(summary) if any(segment_rows(scan))]
    for scan in scans:
        with reading(str(images := folder / scan.get("folder", "") / IMAGES)):
            named = subject_of(read_header(images))
        study = [each for each in scans if each.get("study") == scan.get("study")]
        yield named or json.dumps([row["median"] for each in study for _, row in segment_rows(each)]), scan


def _basis(measurement: Measurement, ranges: list[Range]) -> str:
    most = max(each.n_subjects for each in ranges)
    n_without = sum(each.sd is None for each in ranges)
    n_provisional = sum(each.n_subjects < ADVISED_SUBJECTS for each in ranges if each.sd)
    line = f"{measurement.name} {measurement.how}: {counted(most, 'subject')}"
    if n_without:
        line += f"; too few for any range in {n_without} of {len(ranges)} regions (under {FEWEST_SUBJECTS})"
    if n_provisional:
        line += f"; too few for a sound range in {n_provisional} of {len(ranges)} regions (under {ADVISED_SUBJECTS})"
    return line
