"""The file of a site's normal ranges, which users open and save in a spreadsheet."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from stillheart.cli.results.names import CONDITIONS, reading_order
from stillheart.cli.results.normals import (
    ADVISED_SUBJECTS,
    FEWEST_SUBJECTS,
    LIMIT_SD,
    UNITS,
    Measurement,
    Normals,
    Range,
    Region,
)
from stillheart.cli.results.protocol import nominal_field_t
from stillheart.cli.spreadsheet import NO_VALUE, read_table, write_csv
from stillheart.gadgets.maps.bullseye import N_SEGMENTS
from stillheart.gadgets.maps.segments import LEVEL_NAMES
from stillheart.gadgets.mrd.errors import ScanError

NEEDED = ("quantity", "condition", "field", "protocol", "segment", "level", "units", "n_subjects", "mean", "sd")
LIMITS = {"low": -LIMIT_SD, "high": LIMIT_SD}
COLUMNS = (*NEEDED, *LIMITS, "note")
SEGMENTS = (*map(str, range(1, N_SEGMENTS + 1)), "wall", "septum", "blood")
UNKNOWN_FIELD = "unknown"
LIMIT_TOLERANCE_SD = 0.5  # a spreadsheet may save its numbers as it shows them, rounded


def write_normals(path: Path, normals: Normals) -> None:
    """One row for each range. The field has its unit, or a German spreadsheet would take 1.5 for the first of May."""
    rows = []
    for each in sorted(normals, key=lambda each: (reading_order(each.quantity, each.condition), each.how)):
        kind = (each.quantity, each.condition, f"{each.field_t:g} T" if each.field_t else UNKNOWN_FIELD, each.protocol)
        for region in sorted(normals[each], key=lambda region: (SEGMENTS.index(region.segment), region.level)):
            found = normals[each][region]
            rows.append((*kind, *region, UNITS[each.quantity], found.n_subjects, *_numbers(found), _note(found)))
    write_csv(path, COLUMNS, rows)


def _numbers(found: Range) -> list[float | None]:
    """Each is written to a hundredth of the SD or finer."""
    if found.mean is None or found.sd is None:
        return [None] * 4
    values = [found.mean, found.sd, *(found.mean + n_sd * found.sd for n_sd in LIMITS.values())]
    return [round(value, 2 if found.sd >= 1 else 4) for value in values]


def _note(found: Range) -> str:
    if found.n_subjects < FEWEST_SUBJECTS:
        return f"too few subjects: a range needs {FEWEST_SUBJECTS}"
    if found.sd is None:
        return "no range: all subjects have the same value"
    return (
        f"provisional: too few subjects ({ADVISED_SUBJECTS} are advised)" if found.n_subjects < ADVISED_SUBJECTS else ""
    )


def read_normals(path: Path) -> Normals:
    """The ranges in a file. Raises `ScanError` with the row at fault."""
    headings, lines = read_table(path, COLUMNS, str(path))
    for name in NEEDED:
        if headings.count(name) != 1:
            raise ScanError(f"{path} needs one column called {name}, as `stillheart normals` writes it")
    normals: Normals = defaultdict(dict)
    for number, line in lines:
        texts = [" ".join(cell.casefold().split()) for cell in line]
        cells = defaultdict(str, {name: text for name, text in zip(headings, texts) if text not in NO_VALUE})
        if not any(cells[name] for name in NEEDED[1:]):  # an empty row, or a remark
            continue
        try:
            measurement, region = _measurement(cells), _region(cells)
            found = _range(cells)
            if normals[measurement].setdefault(region, found) != found:
                raise ScanError(f"it is a second range for {measurement.name} in segment {region.segment}")
        except ScanError as error:
            raise ScanError(f"{path}, row {number}: {error}") from None
    if not normals:
        raise ScanError(f"{path} holds no ranges")
    return dict(normals)


def _measurement(cells: Mapping[str, str]) -> Measurement:
    quantity = _choice(cells, "quantity", *UNITS)
    _choice(cells, "units", UNITS[quantity])
    named = CONDITIONS.get(quantity, ())
    condition = _choice(cells, "condition", *(named if len(named) > 1 else (*named, "")))
    if not cells["protocol"]:
        raise ScanError("protocol is empty; it must be as the summary of a result names it")
    field = {"field": cells["field"].removesuffix("t")}
    field_t = None if cells["field"] == UNKNOWN_FIELD else nominal_field_t(_number(field, "field"))
    return Measurement(quantity, condition, field_t, cells["protocol"])


def _region(cells: Mapping[str, str]) -> Region:
    if (segment := re.sub(r"^0|[.,]0+$", "", cells["segment"])) not in SEGMENTS:
        raise ScanError(f"segment is {cells['segment']!r}; it must be from 1 to {N_SEGMENTS}, or wall, septum or blood")
    return Region(segment, _choice(cells, "level", *LEVEL_NAMES, ""))


def _range(cells: Mapping[str, str]) -> Range:
    """`low` and `high` must agree with the mean and SD. That catches a misread number, or edited limits."""
    n_subjects = _number(cells, "n_subjects")
    if not n_subjects.is_integer():
        raise ScanError(f"n_subjects is {cells['n_subjects']!r}; it must be a whole number")
    if not (cells["mean"] or cells["sd"]):
        return Range(int(n_subjects))
    mean, sd = _number(cells, "mean"), _number(cells, "sd")
    if not sd:
        raise ScanError("sd is zero; save the file with more decimals")
    for name, n_sd in LIMITS.items():
        if cells[name] and abs((_number(cells, name, -math.inf) - mean) / sd - n_sd) > LIMIT_TOLERANCE_SD:
            raise ScanError(
                f"{name} is {cells[name]}, but a mean of {mean:g} and an sd of {sd:g} give {mean + n_sd * sd:g}; "
                "see whether a spreadsheet has changed them or, if you have, empty low and high"
            )
    return Range(int(n_subjects), mean, sd) if n_subjects >= FEWEST_SUBJECTS else Range(int(n_subjects))


def _choice(cells: Mapping[str, str], name: str, *choices: str) -> str:
    for choice in choices:
        if cells[name] == choice.casefold():
            return choice
    raise ScanError(f"{name} is {cells[name]!r}; it must be {' or '.join(each or 'empty' for each in choices)}")


def _number(cells: Mapping[str, str], name: str, least: float = 0) -> float:
    """Of a point and a comma in one number, the last is the decimal one."""
    text = re.sub(r"[\s'\u2019]|[.,](?=\d{3}[.,])", "", cells[name]).replace(",", ".").replace("\u2212", "-")
    try:
        if math.isfinite(number := float(text)) and number >= least:
            return number
    except ValueError:
        pass
    wanted = "a number that is not negative" if least == 0 else "a number"
    raise ScanError(f"{name} is {cells[name]!r}; it must be {wanted}")
