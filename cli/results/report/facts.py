"""The page's lists of names and values: a slice's figures, the settings that applied, and the timings."""

from collections.abc import Iterable, Sequence

from stillheart.cli.results.summary import Summary
from stillheart.gadgets.measurements import USED, Figure, rounded
from stillheart.gadgets.tracking.exam_record import ABSENCES
from stillheart.gadgets.tracking.steering import SWITCHED_OFF
from stillheart.gadgets.verdict import counted

Fact = tuple[str, str]

COUNTED_UNITS = ("frames", "shots", "beats")
# These say how results travel, and are worth a place only if they were asked for.
OF_TRANSPORT = ("bits", "feedback", "displacement", "realtime")
TIMING_TITLES = {
    "scan_s": "Whole scan",
    "latency_p50_ms": "Median frame",
    "latency_p90_ms": "90th percentile",
    "latency_p99_ms": "99th percentile",
    "latency_p100_ms": "Slowest frame",
    "worst_send_lag_ms": "Worst lag in sending",
}


def of_figures(figures: Iterable[Figure], *, with_tracking: bool) -> list[Fact]:
    """The figures that have a title."""
    shown = [each for each in figures if each.title and (with_tracking or each.name[0] != "tracking")]
    return [(each.title, _with_units(each)) for each in shown]


def uses_tracking(summary: Summary) -> bool:
    """Whether the scan was steered, or had a model that was refused. Most scans have none, and need not hear of it."""
    notes = [note for entry in summary["slices"] for note in entry.get("tracking", ())]
    return any(not note.endswith((*ABSENCES, SWITCHED_OFF)) for note in notes)


def of_settings(summary: Summary) -> list[Fact]:
    """The settings that bore on the result. A value that a stage says it has used stands in place of the one given."""
    given = summary["settings"]
    idle = {"pipeline", "calibrates_each_frame", *(name for name in OF_TRANSPORT if not given.get(name))}
    if given.get("backbone") == "optimiser":
        idle |= {"weights", "device"}
    if not uses_tracking(summary):
        idle |= {"track"}
    used: dict[str, list[object]] = {}
    for entry in summary["slices"]:
        for name, value in entry.get(USED, {}).items():
            used.setdefault(name, []).append(value)
    applied = {name: [value] for name, value in given.items() if name not in idle} | used
    texts = {name: dict.fromkeys(filter(None, map(_text, values))) for name, values in applied.items()}
    return [(name, " or ".join(each)) for name, each in texts.items() if each]


def of_timings(summary: Summary) -> list[Fact]:
    """Each timing, whose name ends in its units."""
    timings = summary["timings"].items()
    return [
        (TIMING_TITLES.get(name, name), f"{rounded(value, 3):g} {name.rpartition('_')[2]}") for name, value in timings
    ]


def _with_units(figure: Figure) -> str:
    if figure.value is None:
        return "not known"
    if figure.units in COUNTED_UNITS and isinstance(figure.value, int):
        return counted(figure.value, figure.units.removesuffix("s"))
    return f"{_text(figure.value)} {figure.units}".strip()


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ", ".join(map(_text, value))
    return "" if value is None else str(value)
