"""Reading a table as spreadsheets, R and pandas save it, and writing one for them."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from stillheart.gadgets.mrd.errors import ScanError, printable

SPELLINGS = {"hematocrit": "haematocrit"}
DELIMITERS = ";\t,|"  # a lone column has none, and its comma is then a decimal one
FORMULA_STARTS = ("=", "+", "-", "@")
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "-")


def read_table(path: Path, known: Sequence[str], name: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The headings, and the numbered lines under them. They are the line with most `known` names, under any title.

    Raises `ScanError`, which calls the file by this `name` and gives the first known headings as examples.
    """
    content = path.read_bytes()
    if zipfile.is_zipfile(path):
        raise ScanError(f"{name} is a workbook; save it as CSV UTF-8")
    text = content.decode(json.detect_encoding(content), errors="replace")  # which knows every byte order mark
    best: tuple[int, list[list[str]], int] = (0, [], 0)
    for delimiter in DELIMITERS:
        try:
            lines = list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise ScanError(f"{name} cannot be read ({error}); save it as CSV UTF-8") from None
        for n, cells in enumerate(lines):
            if (n_known := len(set(map(_heading, cells)).intersection(known))) > best[0]:
                best = (n_known, lines, n)
    n_known, lines, first = best
    if not n_known:
        raise ScanError(f"{name} has no row of headings, such as {', '.join(known[:3])}; it must be a CSV file")
    numbered = list(enumerate(lines, start=1))[first + 1 :]
    return list(map(_heading, lines[first])), [(number, cells) for number, cells in numbered if cells != lines[first]]


def _heading(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", cell.strip().casefold())
    return SPELLINGS.get(name, name)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table in which text stays text, even in a spreadsheet."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *(map(csv_cell, row) for row in rows)])


def csv_cell(value: object) -> object:
    """A value as `write_csv` writes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
