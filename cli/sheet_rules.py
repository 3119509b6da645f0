"""Which rows of a sheet hold for which scan, and the settings that follow from them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stillheart.cli.sheet import CHAIN, NO_CHAIN, Row
from stillheart.gadgets import chain as chains
from stillheart.gadgets.files.found import Origin
from stillheart.gadgets.maps.segments import SegmentSettings
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import Settings, kinds_of, path_names

MASK, CONDITION, HAEMATOCRIT = "mask", "condition", "haematocrit"
ROWS_USED = "sheet_rows"  # in an exam's summary: the digests of the rows that matched
_LABEL = re.compile(r"(series|file) \d.*")  # what a report calls a scan


class Chosen(NamedTuple):
    """A scan's settings, the rows that hold for it, and who gave its mask: a row, `--set`, or nobody."""

    settings: Settings
    rows: list[Row]
    mask_giver: str


def with_sources(rows: Iterable[Row], inputs: Mapping[Path, Path], beside: Iterable[Path]) -> list[Row]:
    """The rows for these inputs, each with the `source` that its `exam` names.

    `inputs` leads from each path as it was typed to the one that is read. One sheet serves a whole study, so a row
    may also be for something that lies `beside` them, and is then dropped. Any other raises `ScanError`.
    """
    exact, loose = defaultdict(set), defaultdict(set)
    for typed, source in inputs.items():
        for name in _names(typed.absolute()) | _names(source.resolve()):
            exact[name].add(source)
            loose[_loosely(name)].add(source)
    others = {_loosely(name) for path in beside for name in _names(path.absolute())}
    placed = []
    for row in rows:
        named = exact.get(_as_path(row.exam)) or loose.get(_loosely(row.exam), set())
        named = {path for path in named if not any(path in other.parents for other in named)}
        if len(named) > 1:
            raise ScanError(f"{row} names the exam {row.exam!r}, as several inputs are called; add its folder")
        if named or not row.exam:
            placed.append(row._replace(source=next(iter(named), None)))
        elif _loosely(row.exam) not in others:
            raise ScanError(f"{row} matches nothing: no input is called {row.exam!r}{_encoding_hint(row.exam)}")
    return placed


def neighbours(sources: Iterable[Path]) -> list[Path]:
    """What lies in the same folders as the `sources`."""
    return [path for folder in {each.absolute().parent for each in sources} for path in folder.glob("*")]


def stem_of(file: Path) -> str:
    """A file's name without its extension, which may be a double one such as .nii.gz."""
    return Path(file.name.removesuffix(".gz")).stem


def named_files(rows: Iterable[Row]) -> list[Path]:
    """The files and folders that the rows' settings name."""
    texts = [(name, text) for row in rows for name, text in row.settings.items()]
    names = {name for pipeline in chains.names() for name in path_names(pipeline)} if texts else set()
    return sorted({Path(text) for name, text in texts if name in names})


def series_of(row: Row) -> str | None:
    """The row's `scan`, if that is a number."""
    return scan if (scan := _loosely(row.scan)).isdecimal() else None


def may_hold(row: Row, source: Path, files: Sequence[Path]) -> bool:
    """Whether a row can be for one exam of a cohort, as far as the names of its `files` tell."""
    if row.source or not row.scan:
        return row.source in (None, source)
    scan = _loosely(row.scan)
    return bool(scan.isdecimal() or _LABEL.fullmatch(scan)) or _any_is_called(scan, [source, *files])


def reaches(row: Row, origin: Origin) -> bool:
    """Whether a scan is of the row's exam, and is the row's scan."""
    if row.source and not any(path.is_relative_to(row.source) for path in origin.paths):
        return False
    scan = _loosely(row.scan)
    if scan in ("", _loosely(origin.label)) or scan in map(str, origin.series):
        return True
    if not origin.series:
        return _any_is_called(scan, origin.paths)
    # A DICOM file may be called 12 without being of that series.
    return not scan.isdecimal() and _any_is_called(scan, {*origin.paths, *(path.parent for path in origin.paths)})


def chain_for(rows: Iterable[Row], origin: Origin) -> str:
    """The chain that the sheet chooses for a scan, `NO_CHAIN`, or an empty string."""
    choosers = [row for row in rows if row.chain and row.scan and reaches(row, origin)]
    return _winner(choosers, CHAIN).chain if choosers else ""


def chains_of_times(rows: Iterable[Row], origin: Origin) -> list[str]:
    """The chains whose preparation times, such as `ti_ms`, the scan's own rows give. Who gives them has chosen."""
    given = {name for row in rows if row.scan and reaches(row, origin) for name in row.settings}
    preparations = {name: chains.find(name).frames.preparation for name in chains.names()}
    return [name for name, preparation in preparations.items() if preparation and preparation.array in given]


def times_for_all(settings: Settings, rows: Iterable[Row]) -> tuple[float, ...]:
    """The preparation times that a chain is given, by its `settings` or by rows that name no scan."""
    name = preparation.array if (preparation := settings.chain.frames.preparation) else ""
    givers = [row for row in rows if not row.scan and row.chain in ("", settings.pipeline) and name in row.settings]
    given = {name: max(givers, key=_particularity).settings[name]} if givers else {}
    return settings.changed(given).prepared_ms()


def choose(settings: Settings, rows: Iterable[Row], origin: Origin, of_study: Iterable[Row] = ()) -> Chosen:
    """The `settings` of a scan's chain, as its rows change them.

    A haematocrit is the patient's, so one in a row of the same study serves where the scan's own rows have none.
    """
    own = [row for row in rows if row.chain in ("", settings.pipeline) and reaches(row, origin)]
    givers = defaultdict(list)
    for row in own:
        for name in row.settings:
            givers[name].append(row)
    if HAEMATOCRIT not in givers and (lenders := [row for row in of_study if HAEMATOCRIT in row.settings]):
        givers[HAEMATOCRIT] = lenders
    winners = {name: _winner(found, name) for name, found in givers.items() if name in kinds_of(settings.pipeline)}
    try:
        chosen = settings.changed({name: row.settings[name] for name, row in winners.items()})
    except ScanError as error:
        numbers = " and ".join(map(str, sorted({row.number for row in winners.values()})))
        raise ScanError(f"Row {numbers} of the sheet: {error}") from None
    giver = winners.get(CONDITION)
    if giver and giver.scan and isinstance(chosen, SegmentSettings) and not chosen.stated_condition():
        raise ScanError(f"{giver} gives the condition {chosen.condition} to a {chosen.pipeline} scan, not a first pass")
    return Chosen(chosen, own, str(winners.get(MASK, "--set")) if MASK in chosen.paths() else "")


def refuse_shared_masks(givers: Iterable[str]) -> None:
    """`givers` has an entry for each scan. Breathing leaves the heart elsewhere in each, so no mask fits two."""
    found = [giver for giver in givers if giver]
    for giver in found:
        if found.count(giver) > 1:
            raise ScanError(
                f"{giver} gives one mask to {found.count(giver)} scans, but a mask belongs to the scan that it was "
                "drawn on; give it in a row of --sheet that names that exam and scan"
            )


def refuse_unused(rows: Iterable[Row], used: Iterable[Row], scans: str = "") -> None:
    """Raise `ScanError` for the first row that is not among the `used`. `scans` says which there are."""
    numbers = {row.number for row in used}
    for row in rows:
        if row.number in numbers or not (row.scan or row.chain):
            continue
        if row.scan:
            subject = "no scan that a chain can take" if row.chain else "no scan"
            lack = f"{subject} has the series number or file name {row.scan!r}"
            raise ScanError(f"{row} matches nothing: {lack}{_encoding_hint(row.scan)}{scans}")
        remedy = "name the scan" if row.chain == NO_CHAIN else "to choose a scan's chain, name the scan"
        raise ScanError(f"{row} matches nothing: no scan is for the chain {row.chain}; {remedy}")


def _winner(rows: Sequence[Row], name: str) -> Row:
    """The most particular of the `rows` that fill the column `name`. Its equals must agree with it there."""
    values = {row.number: row.chain if name == CHAIN else row.settings[name] for row in rows}
    first = max(rows, key=_particularity)
    for row in rows:
        if _particularity(row) == _particularity(first) and values[row.number] != values[first.number]:
            raise ScanError(f"Rows {first.number} and {row.number} of the sheet differ in the {name} of one scan")
    return first


def _particularity(row: Row) -> tuple[bool, bool, bool]:
    """Beside a scan, a chain is chosen for it, and narrows nothing."""
    return bool(row.scan), bool(row.exam), bool(row.chain and not row.scan)


def _any_is_called(name: str, paths: Iterable[Path]) -> bool:
    return any(name in map(_loosely, _names(path)) for path in paths)


def _names(path: Path) -> set[str]:
    """A path's name with any number of its folders, and with or without its extension."""
    bare = path.with_name(stem_of(path)) if path.is_file() else path
    return {Path(*each.parts[n:]).as_posix() for each in (path, bare) for n in range(len(each.parts))}


def _as_path(name: str) -> str:
    return Path(name.replace("\\", "/")).as_posix() if name else ""


def _loosely(name: str) -> str:
    """Without letter case. A spreadsheet turns 007 into 7, and pandas 7 into 7.0."""
    if number := re.fullmatch(r"(\d+)([.,]0+)?", name):
        return str(int(number[1]))
    return unicodedata.normalize("NFKC", _as_path(name)).casefold()


def _encoding_hint(name: str) -> str:
    return "; save the sheet as CSV UTF-8" if "\N{REPLACEMENT CHARACTER}" in name else ""
