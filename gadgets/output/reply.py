"""A finished result, and how its identity, verdict and measurements are written into MRD meta and read back.

Within one process the typed record is handed on. Only a client on the far side of a socket reads the meta.
"""

import ast
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from stillheart.gadgets.measurements import Cell, Chart, Figure, Line, Measurement, Table
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.identity import ROLE_KEY, WHOLE_SCAN, Role, SliceKey
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.results import LEFT_OUT_KEY, SERIES_KEY, SLICE_UPDATE, Result
from stillheart.gadgets.verdict import Finding, Outcome, Verdict

VERDICT_KEY, REASON_KEY, REVISION_KEY = "StillheartVerdict", "StillheartReason", "StillheartRevision"
REPEAT_KEY, FINDING_KEY, MEASUREMENT_KEY = "StillheartRepeat", "StillheartFinding", "StillheartMeasurement"
OWN_KEYS = (
    REASON_KEY,
    REPEAT_KEY,
    ROLE_KEY,
    FINDING_KEY,
    MEASUREMENT_KEY,
    LEFT_OUT_KEY,
)  # never handed down by an input


@dataclass(frozen=True)
class Reply:
    """A result as it leaves a chain.

    Attributes
    ----------
    image
        The MRD image, whose meta says all of the rest too.
    name
        That of its series, such as T1.
    key
        The series of frames that it belongs to, or None if it belongs to the whole scan.
    revision, verdict, measurements
        As in `Result`.
    """

    image: Image
    name: str
    key: SliceKey | None
    revision: int = 0
    verdict: Verdict = Verdict()
    measurements: tuple[Measurement, ...] = ()

    @classmethod
    def read(cls, image: Image) -> "Reply":
        """What an image from any server says of itself. Raises `ScanError` if our own attributes are garbled."""
        meta = image.meta
        name = str(meta.get(SERIES_KEY) or f"series {image.head.image_series_index}")
        try:
            key = _key(image.head.slice, meta.get(REPEAT_KEY, 0), meta.get(ROLE_KEY, Role.MYOCARDIAL))
            verdict = Verdict(tuple(map(_finding, _numbered(image, FINDING_KEY))))
            outcome = Outcome(meta.get(VERDICT_KEY, Outcome.OK))
            if outcome is not verdict.outcome:  # a server that lists no findings
                verdict |= Finding("reported", str(meta.get(REASON_KEY, "")), outcome, key=key)
            measurements = tuple(map(_measurement, _numbered(image, MEASUREMENT_KEY)))
            return cls(image, name, key, int(meta.get(REVISION_KEY, 0)), verdict, measurements)
        except (LookupError, SyntaxError, TypeError, ValueError):
            raise ScanError(f"The Stillheart attributes of an image of {name} cannot be read") from None

    @property
    def is_picture(self) -> bool:
        """Whether it is a 2D image of the slice, and not a pose or a note."""
        return self.key is not None and self.image.data.shape[1] == 1 and self.name != SLICE_UPDATE.name


def own_meta(result: Result) -> Meta:
    """The attributes from which `Reply.read` gets everything back. Each finding and measurement is a list."""
    _, repeat, role = _key_cells(result.source.key)
    meta: Meta = {
        SERIES_KEY: result.series.name,
        REPEAT_KEY: str(repeat),
        ROLE_KEY: role,
        REVISION_KEY: str(result.revision),
        VERDICT_KEY: result.verdict.outcome.value,
    }
    if result.verdict.reason:
        meta[REASON_KEY] = result.verdict.reason
    for n, finding in enumerate(result.verdict.findings):
        cells = (finding.code, finding.severity.value, finding.message, *_key_cells(finding.key), *finding.frames)
        meta[f"{FINDING_KEY}{n}"] = list(map(str, cells))
    for n, measurement in enumerate(result.measurements):
        meta[f"{MEASUREMENT_KEY}{n}"] = list(map(_literal, _cells(measurement)))
    return meta


def _key_cells(key: SliceKey | None) -> tuple[int, int, str]:
    return (0, 0, WHOLE_SCAN) if key is None else (key.slice, key.repeat, key.role.value)


def _key(number: Any, repeat: Any, role: Any) -> SliceKey | None:
    return None if role == WHOLE_SCAN else SliceKey(int(number), int(repeat), Role(role))


def _numbered(image: Image, prefix: str) -> Iterator[list[str]]:
    return itertools.takewhile(bool, (image.texts(f"{prefix}{n}") for n in itertools.count()))


def _finding(texts: list[str]) -> Finding:
    code, severity, message, number, repeat, role, *frames = texts
    return Finding(code, message, Outcome(severity), tuple(map(int, frames)), _key(number, repeat, role))


def _cells(item: Measurement) -> Iterable[Cell]:
    """Its type, its key, its texts, a count that gives the shape, and then its values."""
    rest: Iterable[Cell]
    match item:
        case Figure():
            listed = isinstance(item.value, tuple)
            values = item.value if isinstance(item.value, tuple) else (item.value,)
            rest = (item.title, item.units, item.attribute, listed, len(item.name), *item.name, *values)
        case Table():
            rest = itertools.chain((item.name, item.title, len(item.columns)), item.columns, *item.rows)
        case Chart():
            lines: list[tuple[Cell, ...]] = [(line.name, *line.values) for line in item.lines]
            rest = itertools.chain((item.name, item.x_label, item.y_label, len(item.x)), item.x, *lines)
    return itertools.chain((type(item).__name__, *_key_cells(item.key)), rest)


def _measurement(texts: list[str]) -> Measurement:
    kind, number, repeat, role, *rest = map(_cell, texts)
    key = _key(number, repeat, role)
    if kind == "Figure":
        title, units, attribute, listed, count, *rest = rest
        value = tuple(rest[count:]) if listed else rest[count]
        return Figure(key, tuple(rest[:count]), value, title, units, attribute)
    if kind == "Table":
        name, title, count, *rest = rest
        columns, *rows = _batches(rest, count)
        return Table(key, name, columns, tuple(rows), title)
    name, x_label, y_label, count, *rest = rest
    lines = tuple(Line(cells[0], cells[1:]) for cells in _batches(rest[count:], count + 1))
    return Chart(key, name, x_label, y_label, tuple(rest[:count]), lines)


def _batches(cells: list[Any], length: int) -> list[tuple[Any, ...]]:
    return [tuple(cells[start : start + length]) for start in range(0, len(cells), length)]


def _literal(cell: Cell) -> str:
    """Text is quoted, so that it stays apart from numbers and from what is not known."""
    return repr(str(cell)) if isinstance(cell, str) else str(cell)


def _cell(text: str) -> Any:
    return float(text) if text.lstrip("-") in ("nan", "inf") else ast.literal_eval(text)
