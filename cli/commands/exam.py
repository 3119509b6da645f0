"""`stillheart exam`."""

import dataclasses
import errno
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from stillheart.cli.commands.run import run_scan
from stillheart.cli.results.exam import summarise_exam, write_exam
from stillheart.cli.results.folder import REPORT, ResultFolder
from stillheart.cli.results.summary import Summary, failure, verdict_entries
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.dicom.timing import DAY_S
from stillheart.gadgets.files.found import Candidate, Origin, PassedOver, Study
from stillheart.gadgets.files.survey import Survey, survey
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.mrd.errors import ScanError, describe, one_line, reading
from stillheart.gadgets.mrd.records import Data, Scan
from stillheart.gadgets.pairs.ecv import EcvSettings
from stillheart.gadgets.pairs.reserve import ReserveSettings
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding, Outcome, Verdict

N_THREADS = 2  # one scan's files and Python beside another's kernels; more only wait for the interpreter
NO_NATIVE = "no_ecv"
NOT_PAIRED = Finding(
    "not_paired",
    "not paired: these files name no study, and more than two are for this chain, so they may be of several patients; "
    "put each pair in a folder of its own",
)


class Task(NamedTuple):
    """One scan for one chain. `name` is also that of its folder."""

    name: str
    study: int
    settings: Settings
    scan: Candidate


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
        print(one_line(f"{what}: {entry['source']}, in {where}" + f": {entry['reason']}" * bool(entry["reason"])))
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
        entries = _run_all(tasks, timing, partial, folder.formats)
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


def _run_all(tasks: list[Task], timing: str | None, output: Path, formats: tuple[str, ...]) -> dict[str, Summary]:
    """The entries by name. Only scans of one study and one chain can pair, so the others need not wait for them."""
    queues = defaultdict(list)
    for task in tasks:
        queues[task.study, task.settings.pipeline].append(task)
    longest_first = sorted(queues.values(), key=lambda queue: -sum(task.scan.traits.n_frames for task in queue))
    entries: dict[str, Summary] = {}
    stopped = threading.Event()

    def run_queue(queue: list[Task]) -> None:
        for task, entry in _in_turn(queue, timing, output, formats):
            entries[task.name] = entry
            if stopped.is_set():
                return

    with ThreadPoolExecutor(N_THREADS) as pool:
        try:
            list(pool.map(run_queue, longest_first))
        finally:  # after Ctrl-C, only the scans under way are waited for
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return entries


def _in_turn(
    queue: list[Task], timing: str | None, output: Path, formats: tuple[str, ...]
) -> Iterator[tuple[Task, Summary]]:
    """The scans of one study and chain. They meet as they do inline, through a store, but this one is theirs alone."""
    pairs = isinstance(queue[0].settings, EcvSettings | ReserveSettings)
    ambiguous = pairs and len(queue) > 2 and not queue[0].scan.study.is_identified
    with tempfile.TemporaryDirectory(dir=output) as state:
        store = Store(Path(state), of_one_exam=True) if pairs and not ambiguous else None
        too_early, timed = [], all(task.scan.start_s is not None for task in queue)
        for task in queue:
            entry = _run_one(task, timing, ResultFolder(output / task.name, formats=formats), store)
            if ambiguous:
                entry["findings"] += verdict_entries(Verdict() | NOT_PAIRED)["findings"]
            if task is not queue[-1] and any(each["code"] == NO_NATIVE for each in entry["findings"]):
                too_early.append(task)
            yield task, entry
        # Without a clock, only the maps show which scan was the native one.
        for task in too_early if store and not timed else ():
            yield task, _run_one(task, timing, ResultFolder(output / task.name, force=True, formats=formats), store)


def _run_one(task: Task, timing: str | None, folder: ResultFolder, store: Store | None) -> Summary:
    """A scan's entry in the exam's summary: its own summary, and where it came from."""
    settings, origin = task.settings, task.scan.origin

    def items(scan: Scan) -> Iterator[Data]:
        """Raw data is read as it is used, and an error in it would go into the scan's own report."""
        try:
            yield from scan.items
        except ScanError as error:
            raise ScanError(origin.redact(describe(error))) from None

    try:
        with reading(origin.paths[0].name):
            scan = task.scan.read(settings.chain, Choice(None, timing, settings.prepared_ms()))
        summary = run_scan(settings, Scan(scan.header, items(scan)), folder, store=store)
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise  # an exam that lacks a scan for want of room must not replace a whole one
        summary = folder.summary() or failure(origin.redact(describe(error)))
    return {
        "name": task.name,
        "folder": task.name if "files" in summary else None,
        "study": task.study,
        "chain": settings.pipeline,
        "source": origin.label,
        "description": task.scan.description,
        **{key: value for key, value in summary.items() if key not in ("version", "files")},
    }


def _passed_over(item: PassedOver, studies: Mapping[Study, int]) -> Summary:
    return {
        "study": studies.get(item.study) if item.study else None,
        "source": item.origin.label,
        "description": item.description,
        "verdict": item.severity.value,
        "reason": item.reason,
    }
