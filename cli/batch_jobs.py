"""A cohort's inputs as jobs: the name and settings of each, and digests of all that decides its result."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stillheart.cli import sheet_rules
from stillheart.cli.results.batch_tables import TABLE
from stillheart.cli.results.folder import REPORT, ResultFolder
from stillheart.cli.sheet import NO_CHAIN, Row, digest_of
from stillheart.gadgets.files.found import Origin
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import Settings

SCAN_SUFFIXES = (".h5", ".hdf5", ".mrd", ".npz", ".nii", ".nii.gz")


class Job(NamedTuple):
    """One scan, or one exam. Every path is absolute: a worker has its own working folder.

    Attributes
    ----------
    settings
        Those of the scan or, for an exam, those of each chain before its `rows` are applied.
    origin
        Digests, since paths may hold a patient's name: of its `path`, of the `recipe` that its files and the command
        line make, and of its rows of the `sheet` and the `normals` if it has any.
    """

    settings: Settings | dict[str, Settings]
    rows: list[Row]
    source: Path
    choice: Mapping[str, Any]
    folder: ResultFolder
    origin: dict[str, str]


class Request(NamedTuple):
    """What the command line asks of every job. `output` is the folder of the whole cohort."""

    changes: dict[str, str]
    choice: Mapping[str, Any]
    output: ResultFolder

    def job(self, name: str, source: Path, settings: Settings | dict[str, Settings], rows: list[Row]) -> Job:
        """The job of one input, with the `settings` of the command line."""
        every = list(settings.values()) if isinstance(settings, dict) else [settings]
        named = [path for each in every for path in each.paths().values()]
        sidecar = [] if source.is_dir() else [source.with_name(f"{sheet_rules.stem_of(source)}.json")]
        recipe = [list(map(vars, every)), self.choice, sorted(self.output.formats), _state([source, *named, *sidecar])]
        origin = {"path": digest_of(str(source)), "recipe": digest_of(recipe)}
        if rows:
            origin["sheet"] = digest_of([sorted({row.digest() for row in rows}), _state(sheet_rules.named_files(rows))])
        if normals := self.output.normals:
            ranges = [str((kind, *each)) for kind in normals for each in normals[kind].items()]
            origin["normals"] = digest_of(sorted(ranges))
        inputs = (source, *named, *sheet_rules.named_files(rows))
        folder = dataclasses.replace(self.output, path=self.output.path / name, inputs=inputs, by_sheet=bool(rows))
        return Job(settings, rows, source, self.choice, folder, origin)


def exam_jobs(sources: Sequence[Path], rows: list[Row], request: Request) -> tuple[dict[str, Job], list[Row]]:
    """Each source is an exam. Also gives the rows for all exams, which only the results can show to match a scan."""
    if request.choice["series"] or request.choice["group_name"]:
        raise ValueError("An exam takes every scan of its input, so it has no --series or --group")
    settings = {name: _absolute(each) for name, each in Defaults(request.changes).of_all().items()}
    no_inputs = _no_inputs(rows, request)
    inputs = {source: source.resolve() for source in sources if source.resolve() not in no_inputs}
    rows, jobs = _with_sources(rows, inputs, request), {}
    for name, source in _named(list(dict.fromkeys(inputs.values()))).items():
        files = list(source.rglob("*")) if any(row.scan and not row.source for row in rows) else []
        own = [row for row in rows if sheet_rules.may_hold(row, source, files)]
        jobs[name] = request.job(name, source, settings, own)
    givers = [str(row) for job in jobs.values() for row in job.rows if sheet_rules.MASK in row.settings]
    if any(sheet_rules.MASK in each.paths() for each in settings.values()):
        givers += ["--set"] * len(jobs)
    sheet_rules.refuse_shared_masks(givers)
    for_all = [row for row in rows if not row.source]
    # If the folder holds the results of other exams too, a row that matches nothing here may be for one of those.
    if all(path.name in jobs for path in request.output.path.glob("[!.]*/") if path.is_dir()):
        sheet_rules.refuse_unused(for_all, (row for job in jobs.values() for row in job.rows))
    return jobs, for_all


def scan_jobs(chain: str, sources: Sequence[Path], rows: list[Row], request: Request) -> dict[str, Job]:
    """Each source is a scan, or a folder of scans."""
    settings, no_inputs = _absolute(settings_of(chain, request.changes)), _no_inputs(rows, request)
    scans = [path for path in _scans(sources, request.output.path) if path not in no_inputs]
    rows = _with_sources(rows, {path: path.resolve() for path in sources} | {path: path for path in scans}, request)
    jobs, used, givers = {}, [], []
    for name, source in _named(scans).items():
        series = request.choice["series"] or _series_named(rows, source)
        numbers = tuple(int(word) for word in (series or "").split(",") if word.strip().isdecimal())
        origin = Origin(name, (source,), series=numbers)
        # An input that is one scan is named as well by `exam` as by `scan`.
        own = [row._replace(scan=row.scan or origin.label) if row.source == source else row for row in rows]
        other_chain = sheet_rules.chain_for(own, origin)
        used += [row for row in own if row.scan and sheet_rules.reaches(row, origin)]
        if other_chain == NO_CHAIN:
            continue
        base = settings
        if other_chain not in ("", settings.pipeline):
            base = _absolute(settings_of(other_chain, request.changes))
        chosen = sheet_rules.choose(base, own, origin)
        job = request.job(name, source, settings, chosen.rows)
        jobs[name] = job._replace(settings=chosen.settings, choice={**request.choice, "series": series})
        used += chosen.rows
        givers.append(chosen.mask_giver)
    others = Origin("", tuple(sheet_rules.neighbours(scans) if rows else ()))  # one sheet serves the whole study
    used += [row for row in rows if row.scan and not row.source and sheet_rules.reaches(row, others)]
    sheet_rules.refuse_unused(rows, used)
    sheet_rules.refuse_shared_masks(givers)
    return jobs


def _series_named(rows: list[Row], source: Path) -> str | None:
    """The series number that the sheet gives an export, which then serves as `--series`."""
    numbers = {sheet_rules.series_of(row) for row in rows if row.source == source and source.is_dir()} - {None}
    if len(numbers) > 1:
        raise ScanError(f"The sheet names several series of {source.name}, but only batch exam takes more than one")
    return next(iter(numbers), None)


def _with_sources(rows: list[Row], inputs: Mapping[Path, Path], request: Request) -> list[Row]:
    if not rows:
        return []
    return sheet_rules.with_sources(rows, inputs, [*sheet_rules.neighbours(inputs), *request.output.path.glob("*")])


def _no_inputs(rows: list[Row], request: Request) -> set[Path]:
    """A shell's `cohort/*` also names the results, the sheet and the masks, if they lie there."""
    return {request.output.path, *(path.resolve() for path in request.output.inputs), *sheet_rules.named_files(rows)}


def _absolute(settings: Settings) -> Settings:
    return settings.changed({name: str(path.resolve()) for name, path in settings.paths().items()})


def _scans(sources: Sequence[Path], output: Path) -> list[Path]:
    """A folder that holds scan files stands for them and for its subfolders. Any other is one DICOM export."""
    scans = []
    for source in (path.resolve() for path in sources):
        members = sorted(source.glob("[!.]*")) if source.is_dir() else []
        files = [
            path for path in members if path.name.lower().endswith(SCAN_SUFFIXES) and not path.stem.endswith("_truth")
        ]
        folders = [path for path in members if path.is_dir() and output not in (source, path)]
        scans += files + folders if files else [source]
    return list(dict.fromkeys(scans))


def _named(scans: list[Path]) -> dict[str, Path]:
    """Each scan by its own name or, if another has that too, with a digest of its path added."""
    stems = [path.name if path.is_dir() else sheet_rules.stem_of(path) for path in scans]
    uses = Counter(stem.casefold() for stem in [*stems, TABLE, REPORT])
    return {
        stem if uses[stem.casefold()] == 1 else f"{stem}-{digest_of(str(path))}": path
        for stem, path in zip(stems, scans)
    }


def _state(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """What changes if one of these files does, or any in one of these folders."""
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
