"""Running the scans of an exam side by side, so that those of a pair meet and a bad one fails alone."""

import errno
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from stillheart.cli.results.collect import run_scan
from stillheart.cli.results.folder import ResultFolder
from stillheart.cli.results.normals import Normals, add_z
from stillheart.cli.results.summary import Summary, failure, verdict_entries
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.classification import TO_CHOOSE
from stillheart.gadgets.files.found import Candidate
from stillheart.gadgets.maps.segments import TABLE, SegmentSettings
from stillheart.gadgets.mrd.condition import REST, STRESS
from stillheart.gadgets.mrd.errors import ScanError, describe, reading
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.records import Data, Scan
from stillheart.gadgets.pairs.ecv import EcvSettings
from stillheart.gadgets.pairs.reserve import ReserveSettings
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding, Verdict
from stillheart.models.core.compute import serial_blas

N_THREADS = 3  # scans at once, of which one may be waiting for its pair; more only wait for the interpreter
NO_ECV = "no_ecv"
KIND_UNSURE, NO_FLOW_MAP = "kind_unsure", "no_flow_map"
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


class _StoreInTurn(Store):
    """The store of one study, as one scan sees it. Up to its first use, the scan runs beside earlier ones."""

    def __init__(self, folder: Path, earlier: list[Future[Summary]]) -> None:
        super().__init__(folder, of_one_exam=True)
        self._earlier = earlier

    def names(self, exam: Exam, start: str) -> list[str]:
        wait(self._earlier)
        return super().names(exam, start)

    def save(self, exam: Exam, name: str, content: bytes) -> None:
        wait(self._earlier)
        super().save(exam, name, content)


def run_all(tasks: list[Task], timing: str | None, output: ResultFolder) -> dict[str, Summary]:
    """The entries by name. The scans of one study meet as they do inline, but in a store of their own."""
    queues = defaultdict(list)
    for task in tasks:
        queues[task.study, task.settings.pipeline].append(task)
    ambiguous = {task.name for queue in queues.values() if _is_ambiguous(queue) for task in queue}
    unsafe_studies = {task.study for task in tasks if task.name in ambiguous}
    runs: dict[str, Future[Summary]] = {}
    with serial_blas(), tempfile.TemporaryDirectory(dir=output.path) as state, ThreadPoolExecutor(N_THREADS) as pool:

        def start(task: Task) -> None:
            """The pool starts them in this order, so none waits for one that has no thread."""
            queue = queues[task.study, task.settings.pipeline]
            # In files that may be of several patients, only a pair of one chain meets.
            met = queue if task.study in unsafe_studies else [each for each in tasks if each.study == task.study]
            earlier = [runs[each.name] for each in met if each.name in runs]
            meets = isinstance(task.settings, SegmentSettings) and task.name not in ambiguous
            store = _StoreInTurn(Path(state, met[0].name), earlier) if meets else None
            folder = ResultFolder(output.path / task.name, True, output.formats, normals=output.normals)
            runs[task.name] = pool.submit(_run_one, task, timing, folder, store)

        try:
            for task in tasks:
                start(task)
            wait(runs.values())
            # Without a clock, a scan after contrast may have run before its native one. It is then run again.
            for queue in queues.values():
                untimed = any(task.scan.start_s is None for task in queue) and not _is_ambiguous(queue)
                for task in queue[:-1] if untimed else ():
                    if any(each["code"] == NO_ECV for each in runs[task.name].result()["findings"]):
                        start(task)
            entries = {name: run.result() for name, run in runs.items()}
        finally:  # after Ctrl-C, only the scans under way are waited for
            pool.shutdown(cancel_futures=True)
    for queue in queues.values():
        _share_condition([entries[task.name] for task in queue], output.normals)
    for name in ambiguous:
        entries[name]["findings"] += verdict_entries(Verdict() | NOT_PAIRED)["findings"]
    return entries


def _share_condition(scans: list[Summary], normals: Normals | None) -> None:
    """A reserve that has inferred the condition of the later of two first passes has shown that of the earlier too."""
    shown = {each["reserve"]["this_scan"] for scan in scans for each in scan["slices"] if "reserve" in each}
    if len(scans) != 2 or len(shown) != 1:
        return
    (condition,) = {STRESS, REST} - shown
    for scan in scans:
        if not any("reserve" in each or each.get("condition") for each in scan["slices"]):
            for each in scan["slices"]:
                for record in (each, *each.get(TABLE, ())):
                    record["condition"] = condition
            if normals is not None:  # a flow of unknown condition had no range
                add_z(scan, normals)


def _is_ambiguous(queue: list[Task]) -> bool:
    """Whether the scans of one chain and study are to be paired, but may be of several patients."""
    return (
        isinstance(queue[0].settings, EcvSettings | ReserveSettings)
        and len(queue) > 2
        and not queue[0].scan.study.is_identified
    )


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
    findings = list(summary["findings"])
    if task.scan.traits.warning and not settings.prepared_ms():  # who gives the times has chosen
        findings += verdict_entries(Verdict() | Finding(KIND_UNSURE, task.scan.traits.warning))["findings"]
    return {
        "name": task.name,
        "folder": task.name if "files" in summary else None,
        "study": task.study,
        "chain": settings.pipeline,
        "source": origin.label,
        "description": task.scan.description,
        **{key: value for key, value in summary.items() if key not in ("version", "files")},
        "findings": findings,
        "note": _note(findings),
    }


def _note(findings: list[Summary]) -> str:
    """What the list of an exam must say beside a verdict, which may be `ok` although there is no map."""
    messages = {each["message"]: each["code"] for each in findings if each["code"] in (NO_FLOW_MAP, KIND_UNSURE)}
    remedy = [f"if it is no first pass, {TO_CHOOSE.format('CHAIN')}"] if set(messages.values()) == {NO_FLOW_MAP} else []
    return "; ".join([*messages, *remedy])
