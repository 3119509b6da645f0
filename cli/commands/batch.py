"""`stillheart batch`."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from stillheart.cli import workers
from stillheart.cli.batch_jobs import Job, Request, exam_jobs, scan_jobs
from stillheart.cli.progress import progress_bar
from stillheart.cli.results.batch_tables import TABLE, Subject, check_table, earlier_subjects, write_tables
from stillheart.cli.results.folder import REPORT, ResultFolder, all_at_once
from stillheart.cli.results.report import cohort_page
from stillheart.cli.results.scratch import remove_abandoned
from stillheart.cli.results.summary import Summary, failure
from stillheart.cli.sheet import Row, read_sheet
from stillheart.cli.sheet_rules import ROWS_USED, refuse_unused
from stillheart.gadgets.verdict import Outcome, counted

EXAM = "exam"
FAILED = Outcome.FAILED.value


def main(
    chain: str,
    sources: list[Path],
    changes: list[tuple[str, str]],
    sheet: Path | None,
    normals: Path | None,
    output: Path,
    force: bool,
    formats: list[str],
    n_jobs: int | None,
    scheduler: str | None,
    **choice: Any,
) -> None:
    """Run every scan that has no result yet or whose rows have changed, write the tables, and fail if any scan did."""
    output, unit = output.resolve(), EXAM if chain == EXAM else "scan"
    whole = ResultFolder(output, force, tuple(formats), (sheet,) if sheet else ()).scored_by(normals)
    request = Request(dict(changes), choice, whole)
    rows = read_sheet(sheet)
    jobs, for_all = (
        exam_jobs(sources, rows, request) if chain == EXAM else (scan_jobs(chain, sources, rows, request), [])
    )
    check_table(output, unit, force)
    cohort_page.refuse_foreign(output, force)
    subjects = earlier_subjects(output, unit)
    for folder in output.glob("*/"):
        remove_abandoned(folder)

    waiting, held = {}, {}
    for name, job in jobs.items():
        earlier = job.folder.summary()
        if force or not earlier:
            waiting[name] = job
        elif why := _why_held(job, earlier, with_sheet=sheet is not None):
            held[name] = why
        elif _is_done(job, earlier):
            subjects[name] = Subject(earlier, str(job.source))
        else:
            waiting[name] = job._replace(folder=dataclasses.replace(job.folder, force=True))
    for name in held.keys() & subjects.keys():
        subjects[name] = subjects[name]._replace(remark=f"not run again, though {held[name]}; --force replaces it")
    with progress_bar() as progress:
        task = progress.add_task("batch", total=len(jobs), completed=len(jobs) - len(waiting))
        outcomes = workers.on_cluster(work, waiting, scheduler) if scheduler else workers.locally(work, waiting, n_jobs)
        for name, outcome in outcomes:
            summary = failure(outcome) if isinstance(outcome, BaseException) else outcome
            subjects[name] = Subject(summary, str(jobs[name].source))
            progress.advance(task)

    # Another batch into this folder may have ended meanwhile.
    subjects = dict(sorted((earlier_subjects(output, unit) | subjects).items()))
    with all_at_once(output) as partial:
        write_tables(partial, output, unit, subjects, force)
        page = cohort_page.render({name: each.summary for name, each in subjects.items()}, output, unit)
        (partial / REPORT).write_text(page, encoding="utf-8")
    verdicts = Counter(each.summary["verdict"] for each in subjects.values())
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    print(f"{counts} ({len(subjects) - len(waiting)} done before): {output / TABLE}, {output / REPORT}")
    summaries = [subjects[name].summary for name in jobs if name not in held]
    if failed := [each for each in summaries if each["verdict"] == FAILED]:
        cause = failed[0]["reason"] if len(failed) == 1 else f"{output / TABLE} gives the reasons"
        raise ValueError(f"{len(failed)} of {counted(len(jobs), unit)} failed; {cause}")
    for name, why in held.items():
        others = f", like {len(held) - 1} more" * (len(held) > 1)
        raise ValueError(f"{output / name} was left as it is{others}, though {why}; --force replaces it")
    _refuse_unused(for_all, [each.summary for each in subjects.values()])


def work(job: Job) -> Summary:
    """The summary of one scan or exam."""
    from stillheart.cli.commands.exam import run_exam
    from stillheart.cli.commands.run import run  # only the workers pay for importing the numerics

    about = {"origin": job.origin}
    try:
        if isinstance(job.settings, dict):
            timing = job.choice["timing"]
            return run_exam(job.settings, [job.source], timing, job.folder, about, rows=job.rows, in_cohort=True)[0]
        return run(job.settings, job.source, job.choice, job.folder, about)
    except Exception as error:
        return failure(error)


def _why_held(job: Job, earlier: Summary, *, with_sheet: bool) -> str:
    """Why an `earlier` result is not this job's, and may not be replaced unasked; or else an empty string."""
    origin = earlier.get("origin", {})
    if origin.get("path") != job.origin["path"]:
        return "it was made from another input of that name, or not by batch"
    if earlier["verdict"] == FAILED:
        return ""
    if origin["recipe"] != job.origin["recipe"]:
        return "its files or the settings have changed"
    if "normals" in origin and "normals" not in job.origin:
        return "it was made with normal ranges"
    return "it was made with a sheet" if "sheet" in origin and not with_sheet else ""


def _is_done(job: Job, earlier: Summary) -> bool:
    whole = all((job.folder.path / name).exists() for name in earlier.get("files", ()))
    return whole and earlier["origin"] == job.origin and earlier["verdict"] != FAILED


def _refuse_unused(for_all: list[Row], summaries: list[Summary]) -> None:
    """A row for every exam need not match a scan in each, but must in one."""
    used = {digest for summary in summaries for digest in summary.get(ROWS_USED, ())}
    refuse_unused(for_all, (row for row in for_all if row.digest() in used))
