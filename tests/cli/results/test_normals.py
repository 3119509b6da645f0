"""Normal ranges, from summaries whose numbers are known and from simulated subjects."""

import csv
import shutil
import statistics

import pytest
from support import stillheart, summary

from stillheart.cli.results.normals import Measurement, Range, Region, add_z, make_ranges
from stillheart.cli.results.normals_file import read_normals, write_normals
from stillheart.cli.results.protocol import nominal_field_t

T1, SEPTUM = Measurement("T1", "native", 1.5, "molli"), Region("septum", "mid")
SITE = {T1: {SEPTUM: Range(20, 1002.5, 25.0), Region("7", "mid"): Range(3)}}


def scan(*medians, field_t=1.5, protocol="molli", given=False, **changes):
    """A summary with one slice for each median."""
    row = {"segment": "septum", "name": "septum", "level": "mid", "quantity": "T1", "units": "ms"}
    row |= {"condition": "native", "reliable": True} | changes
    return {
        "protocol": {"field_t": field_t, "name": protocol, "given": given},
        "findings": [],
        "slices": [{"segments": [row | {"median": median}]} for median in medians],
    }


def scored(one, normals=SITE):
    add_z(one, normals)
    return one["slices"][0]["segments"][0]["z"], " ".join(each["message"] for each in one["findings"])


def test_a_subject_counts_once_and_only_with_its_reliable_values():
    scans = [(n, scan(median)) for n, median in enumerate((980, 990, 1010, 1020))]
    scans += [("again", scan(900, 1100)), ("again", scan(1000)), ("again", scan(5000, reliable=False))]
    scans += [("doubted", scan(5000, reliable=False))]
    assert make_ranges(scans)[0] == {T1: {SEPTUM: Range(5, 1000, pytest.approx(250**0.5))}}


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ({"field_t": 3.0}, "at 3 T by 'molli', and the normal ranges at 1.5 T"),
        ({"protocol": "sasha"}, "by 'sasha', and the normal ranges at 1.5 T by 'molli'"),
        ({"field_t": None}, "states no field"),
        ({"field_t": None, "given": True}, "at an unknown field"),
        ({"condition": "post-contrast"}, "have none for it"),
        ({"quantity": "FLOW", "units": "mL/min/g", "condition": ""}, "whether the scan is stress or rest"),
        ({"quantity": "FLOW", "units": "relative", "condition": "rest"}, "scale differs"),
        ({"level": "apex"}, "too few subjects"),
        ({"segment": 7}, "too few subjects"),
    ],
)
def test_another_kind_of_value_neither_joins_a_range_nor_is_scored_by_it(other, why):
    healthy = [(n, scan(1000 + n)) for n in range(5)]
    assert make_ranges([*healthy, (9, scan(2000, **other))])[0][T1][SEPTUM].mean == 1002
    z, said = scored(scan(1100, **other))
    assert z is None
    assert why in said


def test_only_a_reliable_value_is_scored():
    assert scored(scan(940)) == (-2.5, "")
    assert scored(scan(940, reliable=False)) == (None, "")


def test_a_synthetic_ecv_is_not_scored_by_measured_ones():
    normals = {Measurement("ECV", "", 1.5, "molli"): {SEPTUM: Range(20, 25, 2)}}
    measured, synthetic = (scan(31, quantity="ECV", units="%", condition="") for _ in range(2))
    synthetic["slices"][0]["ecv"] = {"synthetic": True}
    assert [scored(each, normals)[0] for each in (measured, synthetic)] == [3, None]


def test_a_scan_is_scored_again_once_its_condition_is_known():
    one = scan(1052.5, condition="")
    assert scored(one)[0] is None
    one["slices"][0]["segments"][0]["condition"] = "native"
    assert scored(one) == (2, "")


def test_a_field_is_known_by_its_nominal_strength():
    assert list(map(nominal_field_t, (0, 0.55, 1.494, 2.8936, 3))) == [None, 0.55, 1.5, 3, 3]


def saved(tmp_path, change):
    write_normals(path := tmp_path / "site.csv", SITE)
    path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace(".", ","),
        lambda text: "Our site\n\n" + text.upper() + ",,,\n",
        lambda text: text.replace(",7,", ",7.0,").replace("1.5 T", "1.50"),
    ],
)
def test_ranges_survive_a_spreadsheet(tmp_path, change):
    assert read_normals(saved(tmp_path, change)) == SITE


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("1002.5", "1.0025", "low"),
        ("1002.5", "", "mean"),
        ("25.0", "0", "sd"),
        ("1.5 T", "01-May", "field"),
        (",ms,", ",s,", "units"),
        (",7,", ",septum,", "second range"),
        (",7,", ",front,", "segment"),
        ("native", "natve", "condition"),
        ("protocol", "sequence", "protocol"),
    ],
)
def test_a_damaged_range_is_refused_with_its_cause(tmp_path, old, new, why):
    with pytest.raises(ValueError, match=f"site.csv.*{why}"):
        read_normals(saved(tmp_path, lambda text: text.replace(old, new)))


def simulated(path, seed, *options):
    assert stillheart("simulate", "molli", "--images", "--seed", seed, *options, "-o", path) == 0
    return path


def septum(folder):
    with (folder / "segments.csv").open(newline="", encoding="utf-8") as file:
        return next(row for row in csv.DictReader(file) if row["segment"] == "septum")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Five subjects, of whom one has a second result, and their ranges."""
    folder = tmp_path_factory.mktemp("site")
    for seed in range(1, 6):
        source = simulated(folder / f"{seed}.h5", seed, "--heart-rate", 45 + 10 * seed)
        assert stillheart("run", "molli", source, "-o", folder / "healthy" / str(seed), "--set", "levels=mid") == 0
    shutil.copytree(folder / "healthy" / "1", folder / "healthy" / "again")
    assert stillheart("normals", folder / "healthy", "-o", folder / "site.csv") == 0
    return folder


@pytest.mark.parametrize("command", [("run", "molli"), ("exam",), ("batch", "molli", "-j", 1)])
def test_each_command_gives_z_by_the_sites_subjects(site, tmp_path, command):
    assert stillheart(*command, site / "2.h5", "-o", tmp_path, "--normals", site / "site.csv") == 0
    healthy = [float(septum(site / "healthy" / str(seed))["median"]) for seed in range(1, 6)]
    expected = (healthy[1] - statistics.mean(healthy)) / statistics.stdev(healthy)
    assert float(septum(tmp_path)["z"]) == pytest.approx(expected, abs=0.02)
    assert "as few as 5 subjects" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("options", [("--field", 3), ("--scheme", "3(3)3(3)5")])
def test_a_scan_of_another_field_or_scheme_says_why_it_has_no_z(site, tmp_path, options):
    source = simulated(tmp_path / "scan.h5", 2, *options)
    assert stillheart("run", "molli", source, "-o", tmp_path / "out", "--normals", site / "site.csv") == 0
    assert septum(tmp_path / "out")["z"] == ""
    assert "no_z" in [each["code"] for each in summary(tmp_path / "out")["findings"]]


def test_too_few_subjects_give_no_file_and_earlier_ranges_are_not_replaced_unasked(site, tmp_path, capsys):
    results = [site / "healthy" / name for name in ("1", "2", "3", "4", "again")]
    assert stillheart("normals", *results, "-o", tmp_path / "site.csv") == 1
    assert "4 subjects with numbers in 5 results" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert stillheart("normals", site / "healthy", "-o", site / "site.csv") == 1


def test_a_batch_takes_up_new_ranges_and_does_not_drop_them_unasked(site, tmp_path):
    batch = ("batch", "molli", site / "2.h5", "-o", tmp_path, "-j", 1)
    assert stillheart(*batch) == 0
    assert "z" not in septum(tmp_path)
    assert stillheart(*batch, "--normals", site / "site.csv") == 0
    assert stillheart(*batch) == 1
    assert septum(tmp_path)["z"]
