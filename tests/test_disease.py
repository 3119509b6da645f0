"""The stored faults and diseases: no row that is called reliable is wrong."""

import csv
import json

import pytest
from support import stillheart, summary

TOLERANCE = {"T1": 0.05, "T2": 0.1, "ECV": 0.1, "FLOW": 0.15, "AVERAGE": 0.25}
# The least number of the six segments that must be reliable.
CASES = {
    "molli_missed_fast": 6,
    "molli_fibrillation_nominal": 6,
    "molli_weak_inversion": 2,
    "molli_device_inversion": 2,
    "molli_each_scaled": 0,
    "t2_each_scaled": 0,
    "t2_clipped": 0,
    "t2_fast_heart": 6,
    "sasha_one_time": 6,
    "ecv_child": 4,  # it is so small that it is taken for an apex
    "ecv_low_field": 6,
    "late_scar": 4,
    "late_thrombus": 2,
    "ecv_hcm": 3,
    "molli_thrombus": 3,
    "molli_thin_scar": 3,
    "flow_exchange_moderate": 6,
    "flow_device_void": 3,
}


def run(shared, folder, name):
    cases = shared / "cases/disease"
    truth = json.loads((cases / "truth.json").read_text())[name]
    settings = dict(truth["settings"])
    if truth["quantity"] == "ECV":
        assert stillheart("run", "molli", cases / f"{name}_native.h5", "-o", folder / "native") == 0
        settings["native"] = folder / "native"
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    assert stillheart("run", truth["chain"], cases / f"{name}.h5", "-o", folder / "out", *options) == 0
    with (folder / "out/segments.csv").open(encoding="utf-8-sig") as file:
        return truth, [row for row in csv.DictReader(file) if row["quantity"] == truth["quantity"]]


@pytest.mark.parametrize("name", CASES)
def test_what_is_reliable_is_right(shared, tmp_path, name):
    truth, rows = run(shared, tmp_path, name)
    reliable = [row for row in rows if row["reliable"].lower() == "true"]
    found = {row["name"]: float(row["median"]) for row in reliable if row["name"] in truth["truth"]}
    assert found == pytest.approx({part: truth["truth"][part] for part in found}, rel=TOLERANCE[truth["quantity"]])
    assert sum(row["segment"].isdigit() for row in reliable) >= CASES[name]
    assert CASES[name] or summary(tmp_path / "out")["verdict"] == "unreliable"


def test_stamps_that_overrule_the_stated_times_are_reported(shared, tmp_path):
    run(shared, tmp_path, "molli_missed_fast")
    assert "times_from_stamps" in [each["code"] for each in summary(tmp_path / "out")["findings"]]
