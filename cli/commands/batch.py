"""`stillheart batch`."""

import dataclasses
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stillheart.cli import workers
from stillheart.cli.progress import progress_bar
from stillheart.cli.results.folder import ResultFolder, all_at_once, refuse_existing, write_csv
from stillheart.cli.results.summary import Summary, failure, notes, tables_of
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Outcome

TABLE = "batch.csv"
COLUMNS = ("scan", "verdict", "reason", "slices", "flow", "seconds", "source", "findings", "notes")
SCAN_SUFFIXES = (".h5", ".hdf5", ".mrd", ".npz", ".nii", ".nii.gz")
EXAM = "exam"
FAILED = Outcome.FAILED.value


class Job(NamedTuple):
    """One scan, or one exam with its settings by chain. Every path is absolute: a worker has its own working folder."""

    settings: Settings | dict[str, Settings]
    source: Path
    choice: Mapping[str, Any]
    folder: ResultFolder


def main(
    chain: str,
    sources: list[Path],
    changes: list[tuple[str, str]],
    output: Path,
    force: bool,
    formats: list[str],
    n_jobs: int | None,
    scheduler: str | None,
    **choice: Any,
) -> None:
    """Run every scan that has no result yet, write the table, and fail if any scan did."""
    output = output.resolve()
    settings: Settings | dict[str, Settings]
    if chain == EXAM:
        if choice["series"] or choice["group_name"]:
            raise ValueError("An exam takes every scan of its input, so it has no --series or --group")
        settings = {name: _absolute(each) for name, each in Defaults(dict(changes)).of_all().items()}
        inputs = [path for path in dict.fromkeys(source.resolve() for source in sources) if path != output]
        named = [path for each in settings.values() for path in each.paths().values()]
    else:
        settings = _absolute(settings_of(chain, dict(changes)))
        inputs, named = _scans(sources, output), list(settings.paths().values())
    table, unit = output / TABLE, EXAM if chain == EXAM else "scan"
    _refuse_foreign(table, (unit, *COLUMNS[1:3]), force)
    jobs = {
        name: Job(settings, source, choice, ResultFolder(output / name, force, tuple(formats), (source, *named)))
        for name, source in _named(inputs).items()
    }
    summaries = {name: job.folder.summary() for name, job in jobs.items() if not force and _is_done(job)}
    n_kept, waiting = len(summaries), {name: job for name, job in jobs.items() if name not in summaries}
    with progress_bar() as progress:
        task = progress.add_task("batch", total=len(jobs), completed=n_kept)
        outcomes = workers.on_cluster(work, waiting, scheduler) if scheduler else workers.locally(work, waiting, n_jobs)
        for name, outcome in outcomes:
            summaries[name] = failure(outcome) if isinstance(outcome, BaseException) else outcome
            progress.advance(task)

    with all_at_once(output) as partial:
        write_csv(
            partial / TABLE, (unit, *COLUMNS[1:]), (_row(name, job, summaries[name]) for name, job in jobs.items())
        )
        joined = defaultdict(list)
        for name in jobs:
            for kind, row in tables_of(summaries[name]):
                joined[f"{kind}.csv"].append({unit: name, **row})
        for file, rows in joined.items():
            _refuse_foreign(output / file, list(rows[0])[:2], force)
            write_csv(partial / file, list(rows[0]), ([row.get(column) for column in rows[0]] for row in rows))
    verdicts = Counter(summary["verdict"] for summary in summaries.values())
    print(f"{', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())} ({n_kept} done before): {table}")
    if failed := verdicts[FAILED]:
        raise ValueError(f"{failed} of {len(jobs)} {unit}s failed; {table} gives the reasons")


def _absolute(settings: Settings) -> Settings:
    return dataclasses.replace(settings, **{name: path.resolve() for name, path in settings.paths().items()})  # type: ignore[arg-type]


def work(job: Job) -> Summary:
    """The summary of one scan or exam. A failed result of the same input is replaced."""
    from stillheart.cli.commands.exam import run_exam
    from stillheart.cli.commands.run import run  # only the workers pay for importing the numerics

    try:
        earlier, origin = job.folder.summary(), _origin(job)
        retry = earlier.get("verdict") == FAILED and earlier.get("origin", {}).get("path") == origin["path"]
        folder = dataclasses.replace(job.folder, force=job.folder.force or retry)
        if isinstance(job.settings, dict):
            return run_exam(job.settings, [job.source], job.choice["timing"], folder, {"origin": origin})[0]
        return run(job.settings, job.source, job.choice, folder, {"origin": origin})
    except Exception as error:
        return failure(error)


def _refuse_foreign(table: Path, first_columns: Sequence[str], force: bool) -> None:
    """A table of ours is written anew by each run. Any other file of that name is the user's."""
    if table.exists() and not table.read_bytes().startswith(",".join(first_columns).encode()):
        refuse_existing([table], force)


def _scans(sources: list[Path], output: Path) -> list[Path]:
    """A folder that holds scan files stands for them and for its subfolders. Any other is one DICOM export."""
    scans = []
    for source in (path.resolve() for path in sources):
        members = sorted(source.glob("[!.]*")) if source.is_dir() else []
        files = [
            path for path in members if path.name.lower().endswith(SCAN_SUFFIXES) and not path.stem.endswith("_truth")
        ]
        folders = [path for path in members if path.is_dir() and output not in (source, path)]
        scans += files + folders if files else [source]
    return [path for path in dict.fromkeys(scans) if path != output]


def _named(scans: list[Path]) -> dict[str, Path]:
    """Each scan by its own name or, if another has that too, with a digest of its path added."""
    stems = [path.name if path.is_dir() else _stem(path) for path in scans]
    uses = Counter(stem.casefold() for stem in [*stems, TABLE])
    return {
        stem if uses[stem.casefold()] == 1 else f"{stem}-{_digest(str(path))}": path for stem, path in zip(stems, scans)
    }


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _origin(job: Job) -> dict[str, str]:
    """Digests of where a scan came from, and of all that decides its result. Paths may hold a patient's name."""
    sidecar = job.source.with_name(f"{_stem(job.source)}.json")
    files = sorted(job.source.rglob("*")) if job.source.is_dir() else [*job.folder.inputs, sidecar]
    state = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.is_file()]
    settings = list(map(vars, job.settings.values())) if isinstance(job.settings, dict) else vars(job.settings)
    recipe = [settings, job.choice, sorted(job.folder.formats), state]
    return {"path": _digest(str(job.source)), "recipe": _digest(recipe)}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:12]


def _is_done(job: Job) -> bool:
    earlier = job.folder.summary()
    whole = all((job.folder.path / name).exists() for name in earlier.get("files", ()))
    return whole and earlier.get("origin") == _origin(job) and earlier["verdict"] != FAILED


def _row(name: str, job: Job, summary: Summary) -> tuple[object, ...]:
    scans = summary.get("scans", [summary])
    slices = [entry for scan in scans for entry in scan["slices"]]
    flow = "; ".join(dict.fromkeys(entry["flow"] for entry in slices if "flow" in entry))
    return (
        name,
        summary["verdict"],
        summary["reason"],
        len(slices),
        flow,
        summary["timings"].get("scan_s"),
        str(job.source),
        " ".join(dict.fromkeys(finding["code"] for finding in summary["findings"])),
        "; ".join(notes(summary)),
    )
