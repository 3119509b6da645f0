"""A site's normal ranges: which values have one, how they are made, and the z-scores that they give."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from stillheart.cli.results.names import CONDITIONS, quantity_name
from stillheart.cli.results.summary import Summary, is_usable, segment_rows, verdict_entries
from stillheart.gadgets.verdict import Finding, Verdict, counted

ADVISED_SUBJECTS = 15  # by the SCMR's consensus on mapping, doi 10.1186/s12968-017-0389-8
FEWEST_SUBJECTS = 5  # with five, 14% of healthy people already fall outside two SD, by Student's t
LIMIT_SD = 2.0
# Late enhancement and a relative flow have a scale of their own in each scan, so they have no range.
UNITS = {"T1": "ms", "T2": "ms", "ECV": "%", "FLOW": "mL/min/g", "RESERVE": "ratio", "RESERVE_INDEX": "ratio"}
NO_Z, FEW_NORMALS = "no_z", "few_normals"


class Measurement(NamedTuple):
    """What was measured, and how. `field_t` is unknown only in a protocol that the user has named."""

    quantity: str
    condition: str
    field_t: float | None
    protocol: str

    @property
    def name(self) -> str:
        """As a reader calls the map."""
        return quantity_name(self.quantity, self.condition)

    @property
    def how(self) -> str:
        """The field and the protocol, as part of a sentence."""
        return f"at {f'{self.field_t:g} T' if self.field_t else 'an unknown field'} by '{self.protocol}'"


class Region(NamedTuple):
    """An AHA number, or `wall`, `septum` or `blood`, and the level of its slice, which may be empty."""

    segment: str
    level: str

    @classmethod
    def of(cls, row: Summary) -> "Region":
        """That of a row of segments."""
        return cls(str(row["segment"]), row["level"] or "")


class Range(NamedTuple):
    """The `mean` and `sd` of healthy subjects. They are None where there were too few."""

    n_subjects: int
    mean: float | None = None
    sd: float | None = None


Normals = dict[Measurement, dict[Region, Range]]


class NoRangeError(ValueError):
    """A value cannot be compared with a range. The message says why."""


def measurement_of(scan: Summary, entry: Summary, row: Summary) -> Measurement:
    """That of a `row` of segments in a slice's `entry` of a `scan`. Raises `NoRangeError` if it is not fully known."""
    quantity, protocol = row["quantity"], scan.get("protocol")
    if row["units"] != UNITS.get(quantity):
        raise NoRangeError("its scale differs from scan to scan")
    if not protocol:
        raise NoRangeError("the result is from an earlier release, and states no protocol; run the scan again")
    if not protocol["name"] or not (protocol["field_t"] or protocol["given"]):
        unknown = "field" if protocol["name"] else "protocol"
        raise NoRangeError(f"the scan states no {unknown}; name its scanner and sequence with the setting protocol")
    named = CONDITIONS.get(quantity, ())
    condition = row.get("condition") if row.get("condition") in named else ""
    if len(named) > 1 and not condition:
        raise NoRangeError(f"it is not known whether the scan is {' or '.join(named)}; give the setting condition")
    synthetic = quantity == "ECV" and entry.get("ecv", {}).get("synthetic", False)
    name = f"{protocol['name']} / synthetic haematocrit" if synthetic else protocol["name"]
    return Measurement(quantity, condition or "", protocol["field_t"], " ".join(name.lower().split()))


def make_ranges(scans: Iterable[tuple[object, Summary]]) -> tuple[Normals, dict[str, set[object]]]:
    """The ranges of `scans`, each given after its subject, and the subjects whose maps were left out, by the reason.

    A subject counts once in a range, with the mean of its reliable slices, repeats and visits.
    """
    values: dict[tuple[Measurement, Region], dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    left_out: dict[str, set[object]] = defaultdict(set)
    for subject, scan in scans:
        for entry, row in segment_rows(scan):
            if row["quantity"] not in UNITS:
                continue
            try:
                by_subject = values[measurement_of(scan, entry, row), Region.of(row)]
            except NoRangeError as error:
                left_out[f"{_name(row)}: {error}"].add(subject)
            else:
                if is_usable(row):
                    by_subject[subject].append(row["median"])
    normals: Normals = defaultdict(dict)
    for (measurement, region), by_subject in values.items():
        normals[measurement][region] = _range([float(np.mean(each)) for each in by_subject.values()])
    return dict(normals), dict(left_out)


def _range(values: list[float]) -> Range:
    if len(values) < FEWEST_SUBJECTS or len(set(values)) == 1:
        return Range(len(values))
    return Range(len(values), float(np.mean(values)), float(np.std(values, ddof=1)))


def add_z(scan: Summary, normals: Normals) -> None:
    """Give each row of segments in a scan's summary its `z` or None, and say in the findings why any has none.

    It may be called again once more is known, such as which scan of a pair was the stress.
    """
    lacking: dict[tuple[str, str], list[str]] = defaultdict(list)  # the regions, by map and reason
    n_behind: dict[str, list[int]] = defaultdict(list)  # the subjects of each range that was applied, by map
    for entry, row in segment_rows(scan):
        row["z"] = None
        try:
            ranges = _ranges_of(measurement_of(scan, entry, row), normals)
        except NoRangeError as error:
            lacking[_name(row), str(error)] = []
            continue
        if not is_usable(row):
            continue
        found = ranges.get(Region.of(row), Range(0))
        if found.mean is None or found.sd is None:
            where = " ".join(filter(None, (row["level"], row["name"])))
            lacking[_name(row), "the normal ranges have too few subjects there"].append(where)
        else:
            row["z"] = round((row["median"] - found.mean) / found.sd, 2)
            n_behind[_name(row)].append(found.n_subjects)
    findings = []
    for (name, reason), regions in lacking.items():
        listed = f" ({', '.join(dict.fromkeys(regions))})" if regions else ""
        findings.append(Finding(NO_Z, f"no z-score for {name}{listed}: {reason}"))
    for name, counts in n_behind.items():
        if min(counts) < ADVISED_SUBJECTS:
            basis = f"as few as {counted(min(counts), 'subject')}, where {ADVISED_SUBJECTS} are advised"
            findings.append(Finding(FEW_NORMALS, f"the z-scores of {name} are provisional: a range has {basis}"))
    others = [each for each in scan["findings"] if not is_about_z(each)]
    scan["findings"] = others + verdict_entries(Verdict(tuple(findings)))["findings"]


def is_about_z(finding: Summary) -> bool:
    """Whether a finding is one that `add_z` makes."""
    return finding["code"] in (NO_Z, FEW_NORMALS)


def _ranges_of(wanted: Measurement, normals: Normals) -> Mapping[Region, Range]:
    if wanted in normals:
        return normals[wanted]
    others = [each.how for each in normals if (each.quantity, each.condition) == (wanted.quantity, wanted.condition)]
    if others:
        raise NoRangeError(f"it was measured {wanted.how}, and the normal ranges {' or '.join(others)}")
    raise NoRangeError("the normal ranges have none for it")


def _name(row: Summary) -> str:
    return quantity_name(row["quantity"], row.get("condition"))
