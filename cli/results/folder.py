"""Writing results so that none is replaced unasked or left half written."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stillheart.cli.results.file_names import exported_paths
from stillheart.cli.results.scratch import remove_abandoned, scratch_folder
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.verdict import Outcome

if TYPE_CHECKING:
    from stillheart.cli.results.normals import Normals

IMAGES, SUMMARY, REPORT = "images.h5", "summary.json", "report.html"


def refuse_existing(paths: Iterable[Path], force: bool) -> None:
    """Fail before any work is done if an earlier result would be replaced unasked."""
    for path in paths:
        if path.exists() and not force:
            raise FileExistsError(f"{path} exists; --force replaces it")


def refuse_foreign(path: Path, is_ours: Callable[[bytes], bool], force: bool) -> None:
    """The same for a file that each run writes anew: only one whose content is not ours needs `force`."""
    if path.exists() and not is_ours(path.read_bytes()):
        refuse_existing([path], force)


@contextlib.contextmanager
def all_at_once(folder: Path, replacing: Callable[[list[str]], Iterable[Path]] = lambda _: ()) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only when all of them are whole.

    `replacing` gets their names, and says which files must go first. A subfolder that this leaves empty goes too.
    The summary comes last, so a folder with a summary is a whole result.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder) as partial:
        yield partial
        written = [path.relative_to(partial) for path in partial.rglob("*") if path.is_file()]
        for path in sorted(replacing(list(map(str, written))), key=lambda path: path.name != SUMMARY):
            path.unlink(missing_ok=True)
            for subfolder in path.relative_to(folder).parents[:-1]:
                with contextlib.suppress(OSError):  # it still holds something
                    (folder / subfolder).rmdir()
        for path in sorted(written, key=lambda path: (path.name == SUMMARY, -len(path.parts))):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (partial / path).replace(folder / path)


@dataclass(frozen=True)
class ResultFolder:
    """Where a scan's results go, and in which `formats` besides MRD. `inputs` must survive the writing."""

    path: Path
    force: bool = False
    formats: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()
    normals: "Normals | None" = None  # the ranges by which its segments get z-scores
    by_sheet: bool = False  # rows of a sheet bear on the new result

    def scored_by(self, normals: Path | None) -> "ResultFolder":
        """The same, with the ranges in the file `normals` if there is one. Raises `ScanError` if that is at fault."""
        if normals is None:
            return self
        from stillheart.cli.results.normals_file import read_normals

        return replace(self, inputs=(*self.inputs, normals), normals=read_normals(normals))

    def summary(self) -> Summary:
        """That of the result that is there now, or nothing."""
        try:
            return dict(json.loads((self.path / SUMMARY).read_bytes()))
        except (OSError, TypeError, ValueError):
            return {}

    def check(self) -> None:
        """Fail before any work is done if the folder cannot take a result. What a killed run left there goes."""
        remove_abandoned(self.path)
        self._replaced([IMAGES, SUMMARY, REPORT, *self.formats])

    def spare_earlier(self, new: Summary) -> None:
        """Raise `ScanError` if a mistake in a sheet may be about to replace a sound result by a `new` failed one."""
        failed = Outcome.FAILED.value
        if self.by_sheet and new["verdict"] == failed and self.summary().get("verdict", failed) != failed:
            raise ScanError(f"{new['reason']}; the earlier result stays, in case a row of the sheet is wrong")

    def writing(self) -> contextlib.AbstractContextManager[Path]:
        """A scratch folder whose files replace the earlier result when all are whole."""
        return all_at_once(self.path, self._replaced)

    def _replaced(self, names: list[str]) -> list[Path]:
        """The files that a result with these `names` replaces. It raises if that was not asked for, or is not ours."""
        summary, present = self.summary(), [path.name for path in self.path.glob("*")]
        earlier = [name for name in summary.get("files", ()) if name in present]
        scans = [scan["folder"] for scan in summary.get("scans", ()) if scan["folder"] in earlier]
        paths = [self.path / name for name in dict.fromkeys([*names, *earlier, *map(str, exported_paths(summary))])]
        for source in (path.resolve() for path in self.inputs):
            if any(source.is_relative_to(path.resolve()) for path in paths):
                raise FileExistsError(f"{source} is the input; choose another output folder")
        for path in paths:
            if path.is_dir() and path.name not in earlier:
                raise FileExistsError(f"{path} is not part of an earlier result; choose another output folder")
        paths = [path for path in paths if not path.is_dir()]
        refuse_existing(paths, self.force)
        for name in scans:  # of an exam
            paths += ResultFolder(self.path / name, self.force, inputs=self.inputs)._replaced([SUMMARY])
        return paths


def write_summary(folder: Path, summary: Summary) -> None:
    """Write a result's last file. The `summary` gains the names of the others, by which a rerun knows them as ours."""
    summary["files"] = sorted(path.name for path in folder.iterdir())
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
