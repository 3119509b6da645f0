"""A study's sheet: its rows, and the settings in their cells."""

import difflib
import hashlib
import json
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stillheart.cli.spreadsheet import NO_VALUE, read_table
from stillheart.gadgets import chain as chains
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import all_kinds, kinds_of, parse_value, refuse_renamed

EXAM, SCAN, CHAIN = "exam", "scan", "chain"
NO_CHAIN = "none"
# These columns, and those that start with #, are the user's own.
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks")


class Row(NamedTuple):
    """One row of a sheet. An empty `exam`, `scan` or `chain` was not given.

    Attributes
    ----------
    number
        As a spreadsheet shows it.
    settings
        As `--set` takes them, with absolute paths.
    source
        The input that `exam` names, once that has been looked for.
    """

    number: int
    exam: str
    scan: str
    chain: str
    settings: Mapping[str, str]
    source: Path | None = None

    def __str__(self) -> str:
        return f"Row {self.number} of the sheet"

    def digest(self) -> str:
        """That of what it says, wherever it stands and however its exam is spelt."""
        return digest_of([bool(self.exam), self.scan.casefold(), self.chain, sorted(self.settings.items())])


def digest_of(value: object) -> str:
    """A short hash, which a summary can hold in place of names that may be a patient's."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:12]


def read_sheet(path: Path | None) -> list[Row]:
    """The rows under a sheet's headings, of which None has none. Raises `ScanError` with the row at fault."""
    if path is None:
        return []
    kinds = {name: kind for name, kind in all_kinds().items() if name != "pipeline"}
    known = [EXAM, SCAN, CHAIN, *kinds]
    headings, lines = read_table(path, known, "The sheet")
    _check_headings(headings, set(known))
    rows = []
    for number, cells in lines:
        try:
            rows.append(_row(number, _by_heading(headings, cells), kinds, path.parent))
        except ScanError as error:
            raise ScanError(f"Row {number} of the sheet: {error}") from None
    return [row for row in rows if row.exam or row.scan or row.chain or row.settings]


def _is_remark(heading: str) -> bool:
    return heading in REMARKS or heading.startswith("#")


def _check_headings(headings: list[str], known: set[str]) -> None:
    """A mistyped setting that was passed over would change the numbers unseen."""
    for heading in headings:
        if not heading or _is_remark(heading):
            continue
        if heading not in known:
            meant = "".join(f"did you mean {name}? " for name in difflib.get_close_matches(heading, known, 1))
            raise ScanError(
                f"The sheet's column {heading!r} is not exam, scan, chain or a setting; "
                f"{meant}# before a heading marks a column of your own"
            )
        if headings.count(heading) > 1:
            raise ScanError(f"The sheet has two columns called {heading}")


def _by_heading(headings: list[str], cells: list[str]) -> dict[str, str]:
    """A first column without a heading holds the row numbers of R or pandas."""
    found = {}
    for n, cell in enumerate(cell.strip() for cell in cells):
        heading = headings[n] if n < len(headings) else ""
        if cell and not heading and (n > 0 or not cell.isdecimal()):
            raise ScanError(f"{cell!r} stands under no heading; put a value that holds a comma in quotes")
        # An exam may be called NA, and must not stand for all.
        if heading == EXAM or (heading and not _is_remark(heading) and cell.casefold() not in NO_VALUE):
            found[heading] = cell
    return found


def _row(number: int, cells: dict[str, str], kinds: Mapping[str, Any], folder: Path) -> Row:
    exam, scan, chain = (cells.pop(name, "") for name in (EXAM, SCAN, CHAIN))
    if (chain := chain.casefold()) not in ("", NO_CHAIN):
        chains.find(chain)
    settings = {name: _as_set(name, kinds[name], cell, folder) for name, cell in cells.items()}
    for name, text in settings.items():
        refuse_renamed(name, text)
        _check_value(name, text)
    return Row(number, exam, scan, chain, settings)


def _check_value(name: str, text: str) -> None:
    """Chains may differ in what a setting takes, and the row's chain may not be known yet."""
    refusals = []
    for kinds in map(kinds_of, chains.names()):
        if name in kinds:
            try:
                parse_value(name, kinds[name], text)
                return
            except ScanError as error:
                refusals.append(error)
    raise refusals[0]


def _as_set(name: str, kind: Any, cell: str, folder: Path) -> str:
    """A cell as `--set` takes it, and spelt alike however it was saved."""
    parts = set(_parts(kind))
    if Path in parts:
        return str(_path(name, cell, folder))
    if tuple in parts:
        words = cell.replace(";", " ").split()
        with_decimal_commas = float in parts and len(words) > 1 and not any(word.endswith(",") for word in words)
        if not with_decimal_commas:
            words = " ".join(words).replace(",", " ").split()
        return " ".join(_number(word.casefold()) for word in words)
    if parts & {int, float}:
        return _number(cell)
    return re.sub(r"[\s_]+", "-", cell.casefold()) if name == "condition" else cell.casefold()


def _parts(kind: Any) -> Iterator[Any]:
    """Each type that a type is made of."""
    yield typing.get_origin(kind) or kind
    for argument in typing.get_args(kind):
        yield from _parts(argument)


def _number(text: str) -> str:
    """With a decimal point, and a percentage as a fraction. What is no number stays as it is."""
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return text
    return f"{number / 100 if text.endswith('%') else number:.12g}"


def _path(name: str, cell: str, folder: Path) -> Path:
    """From the sheet's folder or, failing that, from the working folder."""
    for path in (Path(cell).expanduser(), Path(cell.replace("\\", "/"))):
        for start in (folder, Path()):
            if (start / path).exists():
                return (start / path).resolve()
    raise ScanError(f"the {name} {cell} is not there; a path starts from the sheet's folder")
