"""`stillheart exam`."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from stillheart.cli import sheet_rules
from stillheart.cli.exam_scans import Task, run_all
from stillheart.cli.results.exam import summarise_exam, write_exam
from stillheart.cli.results.folder import REPORT, ResultFolder
from stillheart.cli.results.normals import is_about_z
from stillheart.cli.results.summary import Summary
from stillheart.cli.sheet import NO_CHAIN, Row, read_sheet
from stillheart.gadgets.files.dicom.timing import DAY_S
from stillheart.gadgets.files.found import Origin, PassedOver, Study
from stillheart.gadgets.files.survey import Survey, survey
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.mrd.errors import ScanError, one_line
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Outcome


def main(
    sources: list[Path],
    changes: list[tuple[str, str]],
    sheet: Path | None,
    normals: Path | None,
    timing: str | None,
    formats: list[str],
    output: Path,
    force: bool,
) -> None:
    """Process an export. Only the terminal names the files of each scan, since their names may be a patient's."""
    settings = Defaults(dict(changes)).of_all()
    if rows := read_sheet(sheet):
        rows = sheet_rules.with_sources(rows, {source: source for source in sources}, sheet_rules.neighbours(sources))
    inputs = (*sources, *named_files(settings, rows), *filter(None, [sheet]))
    folder = ResultFolder(output, force, tuple(formats), inputs, by_sheet=bool(rows)).scored_by(normals)
    summary, origins = run_exam(settings, sources, timing, folder, rows=rows)
    for entry, origin in zip([*summary["scans"], *summary["passed_over"]], origins):
        what = f"{entry['name']}: {entry['verdict']}" if "name" in entry else "passed over"
        where = f"{origin.paths[0]} and others" if len(origin.paths) > 1 else origin.paths[0]
        remarks = "; ".join(filter(None, (entry["reason"], entry.get("note"))))
        print(one_line(": ".join(filter(None, (what, f"{entry['source']}, in {where}", remarks)))))
    for message in dict.fromkeys(each["message"] for each in summary["findings"] if is_about_z(each)):
        print(f"  {one_line(message)}")
    if summary["verdict"] == Outcome.FAILED.value:
        raise ValueError(f"{summary['reason']}; the other results are in {output / REPORT}")
    print(f"{summary['verdict']}: {output / REPORT}")


def named_files(settings: Mapping[str, Settings], rows: Sequence[Row]) -> list[Path]:
    """The files that any of the settings or rows name."""
    return [path for each in settings.values() for path in each.paths().values()] + sheet_rules.named_files(rows)


def run_exam(
    settings: Mapping[str, Settings],
    sources: Sequence[Path],
    timing: str | None,
    folder: ResultFolder,
    about: Summary | None = None,
    *,
    rows: Sequence[Row] = (),
    in_cohort: bool = False,
) -> tuple[Summary, list[Origin]]:
    """An export from its inputs to its folder. Gives the summary, and the origin of each entry in its two lists.

    Each of the sheet's `rows` must match a scan, unless it is for all exams and this one is `in_cohort`.
    """
    whole = dataclasses.replace(folder, formats=())  # the exports go into the scans' folders
    whole.check()
    started = time.perf_counter()
    found = _survey(settings, rows, sources, timing, folder)
    if not found.scans:
        reasons = "; ".join(f"{each.origin.label}: {each.reason}" for each in found.passed_over)
        raise ScanError(f"No scan of the input is for any chain. {reasons or 'It holds no files'}")
    studies = {study: n for n, study in enumerate(dict.fromkeys(scan.study for _, scan in found.scans), start=1)}
    tasks, used = _with_rows(_tasks(found, studies, settings), rows, found.passed_over)
    scans = f"; the scans are {'; '.join(dict.fromkeys(task.scan.origin.label for task in tasks))}"
    sheet_rules.refuse_unused((row for row in rows if row.source or not in_cohort), used, scans)
    if rows:
        about = (about or {}) | {sheet_rules.ROWS_USED: sorted({row.digest() for row in used})}
    with whole.writing() as partial:
        entries = run_all(tasks, timing, dataclasses.replace(folder, path=partial))
        passed_over = [_passed_over(each, studies) for each in found.passed_over]
        summary = summarise_exam([entries[task.name] for task in tasks], passed_over)
        summary |= {"timings": {"scan_s": round(time.perf_counter() - started, 3)}} | (about or {})
        whole.spare_earlier(summary)
        write_exam(partial, summary)
    return summary, [task.scan.origin for task in tasks] + [each.origin for each in found.passed_over]


def _survey(
    settings: Mapping[str, Settings],
    rows: Sequence[Row],
    sources: Sequence[Path],
    timing: str | None,
    folder: ResultFolder,
) -> Survey:
    times_ms = {name: sheet_rules.times_for_all(each, rows) for name, each in settings.items()}
    n_given_times = {name: len(each) for name, each in times_ms.items() if each}
    left_alone = [folder.path.resolve(), *(path.resolve() for path in named_files(settings, rows))]

    def is_no_input(path: Path) -> bool:
        return path.resolve() in left_alone or (path.is_dir() and "verdict" in ResultFolder(path).summary())

    def chosen(origin: Origin) -> list[str] | None:
        if not (chain := sheet_rules.chain_for(rows, origin)):
            return sheet_rules.chains_of_times(rows, origin) or None
        return [] if chain == NO_CHAIN else [chain]

    return survey(sources, timing=timing, n_given_times=n_given_times, skip=is_no_input, chosen=chosen)


def _with_rows(tasks: list[Task], rows: Sequence[Row], passed_over: list[PassedOver]) -> tuple[list[Task], list[Row]]:
    """The tasks with the settings that the sheet gives them, and the rows that matched something."""
    changed, used, mask_givers = [], [], []
    for task in tasks:
        origins = [each.scan.origin for each in tasks if each.study == task.study]
        of_study = [row for row in rows if row.scan and any(sheet_rules.reaches(row, each) for each in origins)]
        chosen = sheet_rules.choose(task.settings, rows, task.scan.origin, of_study)
        changed.append(task._replace(settings=chosen.settings))
        used += [*chosen.rows, *of_study]
        mask_givers.append(chosen.mask_giver)
    sheet_rules.refuse_shared_masks(mask_givers)
    for item in passed_over:  # a file that cannot be read fails alone, whatever its row asks for
        named = [row for row in rows if row.scan and sheet_rules.reaches(row, item.origin)]
        used += [row for row in named if row.chain in ("", NO_CHAIN) or item.severity is not Outcome.OK]
    return changed, used


def _tasks(found: Survey, studies: Mapping[Study, int], settings: Mapping[str, Settings]) -> list[Task]:
    """By study, and then by the clock, also across midnight. Scans without one follow, in the order of the inputs."""
    tasks = []
    for study, number in studies.items():
        members = [(chain, scan) for chain, scan in found.scans if scan.study == study]
        timed = [(chain, scan) for chain, scan in members if scan.start_s is not None]
        starts_s = [scan.start_s or 0.0 for _, scan in timed]
        since_s = [(start_s - starts_s[0] + DAY_S / 2) % DAY_S for start_s in starts_s]
        ordered = [timed[n] for n in sorted(range(len(timed)), key=since_s.__getitem__)]
        ordered += [(chain, scan) for chain, scan in members if scan.start_s is None]
        prefix = f"study{number}_" if len(studies) > 1 else ""
        for n, (chain, scan) in enumerate(ordered, start=1):
            tasks.append(Task(f"{prefix}{n:02d}_{chain}", number, settings[chain], scan))
    return tasks


def _passed_over(item: PassedOver, studies: Mapping[Study, int]) -> Summary:
    return {
        "study": studies.get(item.study) if item.study else None,
        "source": item.origin.label,
        "description": item.description,
        "verdict": item.severity.value,
        "reason": item.reason,
    }
