"""`stillheart exam`."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from stillheart.cli.exam_scans import Task, run_all
from stillheart.cli.results.exam import summarise_exam, write_exam
from stillheart.cli.results.folder import REPORT, ResultFolder
from stillheart.cli.results.summary import Summary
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
    timing: str | None,
    formats: list[str],
    output: Path,
    force: bool,
) -> None:
    """Process an export. Only the terminal names the files of each scan, since their names may be a patient's."""
    settings = Defaults(dict(changes)).of_all()
    folder = ResultFolder(output, force, tuple(formats), (*sources, *named_files(settings)))
    summary, origins = run_exam(settings, sources, timing, folder)
    for entry, origin in zip([*summary["scans"], *summary["passed_over"]], origins):
        what = f"{entry['name']}: {entry['verdict']}" if "name" in entry else "passed over"
        where = f"{origin.paths[0]}{' and others' * (len(origin.paths) > 1)}"
        remarks = "; ".join(filter(None, (entry["reason"], entry.get("note"))))
        print(one_line(f"{what}: {entry['source']}, in {where}" + f": {remarks}" * bool(remarks)))
    if summary["verdict"] == Outcome.FAILED.value:
        raise ValueError(f"{summary['reason']}; the other results are in {output / REPORT}")
    print(f"{summary['verdict']}: {output / REPORT}")


def named_files(settings: Mapping[str, Settings]) -> list[Path]:
    """The files that any of the settings name."""
    return [path for each in settings.values() for path in each.paths().values()]


def run_exam(
    settings: Mapping[str, Settings],
    sources: Sequence[Path],
    timing: str | None,
    folder: ResultFolder,
    about: Summary | None = None,
) -> tuple[Summary, list[Origin]]:
    """An export from its inputs to its folder. Gives the summary, and the origin of each entry in its two lists."""
    whole = dataclasses.replace(folder, formats=())  # the exports go into the scans' folders
    whole.check()
    started = time.perf_counter()
    n_given_times = {name: len(each.prepared_ms()) for name, each in settings.items() if each.prepared_ms()}
    left_alone = [folder.path.resolve(), *(path.resolve() for path in named_files(settings))]

    def is_no_input(path: Path) -> bool:
        return path.resolve() in left_alone or (path.is_dir() and "verdict" in ResultFolder(path).summary())

    found = survey(sources, timing=timing, n_given_times=n_given_times, skip=is_no_input)
    if not found.scans:
        reasons = "; ".join(f"{each.origin.label}: {each.reason}" for each in found.passed_over)
        raise ScanError(f"No scan of the input is for any chain. {reasons or 'It holds no files'}")
    studies = {study: n for n, study in enumerate(dict.fromkeys(scan.study for _, scan in found.scans), start=1)}
    tasks = _tasks(found, studies, settings)
    with whole.writing() as partial:
        entries = run_all(tasks, timing, partial, folder.formats)
        passed_over = [_passed_over(each, studies) for each in found.passed_over]
        summary = summarise_exam([entries[task.name] for task in tasks], passed_over)
        summary |= {"timings": {"scan_s": round(time.perf_counter() - started, 3)}} | (about or {})
        write_exam(partial, summary)
    return summary, [task.scan.origin for task in tasks] + [each.origin for each in found.passed_over]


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
        prefix = f"study{number}_" * (len(studies) > 1)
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
