"""Numbers that a stage reports beside its images. The summary, the CSV files and the report show them as they are.

Each has the `key` of the series that it was measured on, or None for the whole scan. A later measurement replaces an
earlier one of the same key, type and name.
"""

from dataclasses import dataclass
from typing import SupportsFloat

from stillheart.gadgets.mrd.identity import SliceKey

Cell = str | float | bool | None  # None is a value that is not known
USED = (
    "settings_used"  # a figure named (USED, setting) gives the value that a stage took, or None if it had no use for it
)


@dataclass(frozen=True)
class Figure:
    """An entry of summary.json.

    Attributes
    ----------
    name
        Its place in the summary of its slice or scan: ("curves", "timed") is `["curves"]["timed"]`.
    value
        One value, or a list of them.
    title
        With a title, the report shows it too.
    units
        As the report prints them.
    attribute
        With this name, each of the slice's refined images also carries it as a meta attribute.
    """

    key: SliceKey | None
    name: tuple[str, ...]
    value: Cell | tuple[Cell, ...]
    title: str = ""
    units: str = ""
    attribute: str = ""


@dataclass(frozen=True)
class Table:
    """Rows of the file NAME.csv, which puts the slice's number before each.

    Attributes
    ----------
    name
        Letters, digits and underscores. The tables of all slices with this name share the file.
    columns
        Their headings.
    rows
        One cell for each column.
    title
        With a title, the report shows it too, the summary lists its rows under its name, and `batch` joins it over
        the cohort.
    """

    key: SliceKey | None
    name: str
    columns: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    title: str = ""


@dataclass(frozen=True)
class Line:
    """One curve of a `Chart`, with a value for each of the chart's `x`."""

    name: str
    values: tuple[float, ...]


@dataclass(frozen=True)
class Chart:
    """A line chart in the report.

    Attributes
    ----------
    name
        Its title.
    x_label, y_label
        What each axis shows, with its units.
    x
        The places that all `lines` share.
    """

    key: SliceKey | None
    name: str
    x_label: str
    y_label: str
    x: tuple[float, ...]
    lines: tuple[Line, ...]


Measurement = Figure | Table | Chart


def rounded(value: SupportsFloat, digits: int = 5) -> float:
    """A plain Python number with this many significant digits."""
    return float(f"{float(value):.{digits}g}")
