"""`stillheart batch`."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from stillheart.cli import workers
from stillheart.cli.batch_jobs import Job, Request, exam_jobs, scan_jobs
from stillheart.cli.commands.run import run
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
    if chain == EXAM:
        jobs, for_all = exam_jobs(sources, rows, request)
    else:
        jobs, for_all = scan_jobs(chain, sources, rows, request), []
    check_table(output, unit, force)
    cohort_page.check_page(output, force)
    for folder in output.glob("*/"):
        remove_abandoned(folder)

    waiting, held = _sorted_out(jobs, with_sheet=sheet is not None)
    outcomes = _run(waiting, len(jobs), n_jobs, scheduler)
    subjects = _subjects(earlier_subjects(output, unit), jobs, outcomes, held)
    with all_at_once(output) as partial:
        write_tables(partial, output, unit, subjects, force)
        page = cohort_page.render({name: each.summary for name, each in subjects.items()}, output, unit)
        (partial / REPORT).write_text(page, encoding="utf-8")
    verdicts = Counter(each.summary["verdict"] for each in subjects.values())
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    print(f"{counts} ({len(subjects) - len(waiting)} done before): {output / TABLE}, {output / REPORT}")

    if failed := [name for name, summary in outcomes.items() if summary["verdict"] == FAILED]:
        cause = (
            f"{failed[0]}: {outcomes[failed[0]]['reason']}"
            if len(failed) == 1
            else f"{output / TABLE} gives the reasons"
        )
        raise ValueError(f"{len(failed)} of {counted(len(jobs), unit)} failed; {cause}")
    if held:
        name, *rest = held
        others = f", like {len(rest)} more" if rest else ""
        raise ValueError(f"{output / name} was left as it is{others}, though {held[name]}; --force replaces it")
    _refuse_unused(for_all, [each.summary for each in subjects.values()])


def _sorted_out(jobs: dict[str, Job], *, with_sheet: bool) -> tuple[dict[str, Job], dict[str, str]]:
    """The jobs that are to be run, and why any other result that is not up to date must stay as it is."""
    waiting, held = {}, {}
    for name, job in jobs.items():
        earlier = job.folder.summary()
        if job.folder.force or not earlier:
            waiting[name] = job
        elif why := _why_held(job, earlier, with_sheet=with_sheet):
            held[name] = why
        elif not _is_done(job, earlier):
            waiting[name] = job._replace(folder=dataclasses.replace(job.folder, force=True))
    return waiting, held


def _run(jobs: dict[str, Job], n_in_all: int, n_jobs: int | None, scheduler: str | None) -> dict[str, Summary]:
    summaries = {}
    with progress_bar() as progress:
        task = progress.add_task("batch", total=n_in_all, completed=n_in_all - len(jobs))
        outcomes = workers.on_cluster(work, jobs, scheduler) if scheduler else workers.locally(work, jobs, n_jobs)
        for name, outcome in outcomes:
            summaries[name] = failure(outcome) if isinstance(outcome, BaseException) else outcome
            progress.advance(task)
    return summaries


def _subjects(
    found: dict[str, Subject], jobs: dict[str, Job], outcomes: dict[str, Summary], held: dict[str, str]
) -> dict[str, Subject]:
    """Those that were `found` in the folder and are no job's, and then the jobs' own, in their order."""
    subjects = {name: each for name, each in found.items() if name not in jobs}
    for name, job in jobs.items():
        if name in held:
            remark = f"not run again, though {held[name]}; --force replaces it"
            subjects[name] = found.get(name, Subject(failure(remark), str(job.source)))._replace(remark=remark)
            continue
        summary, remark = outcomes.get(name) or job.folder.summary(), ""
        if summary["verdict"] == FAILED and not job.folder.force and job.folder.by_sheet:
            earlier = job.folder.summary()  # which `spare_earlier` has kept
            if earlier.get("verdict", FAILED) != FAILED:
                summary, remark = earlier, f"this is the earlier result, since its rerun failed: {summary['reason']}"
        subjects[name] = Subject(summary, str(job.source), remark)
    return subjects


def work(job: Job) -> Summary:
    """The summary of one scan or exam."""
    about = {"origin": job.origin}
    try:
        if isinstance(job.settings, dict):
            from stillheart.cli.commands.exam import run_exam  # it imports every reader, which a scan need not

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
