import csv
import dataclasses
import functools
import itertools
import os
import time

import numpy as np
import pytest
from support import stillheart, stored, summary

from stillheart.gadgets import store as stores
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.maps.segments import MappedSlice
from stillheart.gadgets.mrd.condition import condition_named
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.exam import Exam, for_replay
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.output.gather import GatherStage
from stillheart.gadgets.pairs.stage import PairStage
from stillheart.gadgets.recon.identity import IdentityStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import flow
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding, Outcome, Verdict
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.pairs import ecv_pair, reserve_pair

SMALL = {"shape": (90, 120), "lesions": False, "noise": 0.003}
ECV_PAIR = ecv_pair(1, **SMALL)
FLOW_PAIR = reserve_pair(1, breath_mm=0, n_beats=40, **SMALL)
NATIVE, POST, STRESS, REST = (*ECV_PAIR, *FLOW_PAIR)
EXAM = Exam("a" * 64, "HFS", [0, 0, 0], 0)


def is_no_pairing(stage):
    return not isinstance(stage, PairStage)


@functools.cache
def mapped(scanner):
    """The header, and all that comes before the stages of the pairs."""
    scan, settings = scanner.scan(images=True), Settings(scanner.protocol.name)
    stages = itertools.takewhile(is_no_pairing, settings.chain.stages(scan.header, settings, None))
    return scan.header, list(flow(scan.items, [IdentityStage(scan.header, settings.chain.frames), *stages]))


def judged(item, findings):
    refined = dataclasses.replace(item.refined, verdict=item.refined.verdict | Verdict(tuple(findings)))
    return dataclasses.replace(item, refined=refined)


def inline(scanner, store, edit=lambda header: header, before=(), **changes):
    """The last result of each series."""
    (header, items), settings = mapped(scanner), Settings(scanner.protocol.name, **changes)
    pairing = itertools.dropwhile(is_no_pairing, settings.chain.stages(edit(header), settings, store))
    items = [judged(item, before) if isinstance(item, MappedSlice) else item for item in items]
    results = flow(items, [*pairing, GatherStage()])
    return {result.series.name: result for result in results}


def replaced(old, new):
    return lambda header: Header(header.document.replace(old, new))


def said(results):
    return " ".join(finding.message for finding in results["MOCO"].verdict.findings)


def wall(results, name):
    return np.median(results[name].pixels[results["SEGMENTATION"].pixels == 2])


def test_each_scan_after_contrast_finds_the_native_map_and_a_synthetic_ecv_says_so(tmp_path):
    store = Store(tmp_path)
    assert "no native T1 map" in said(inline(POST, store))
    assert "ECV" not in inline(NATIVE, store) | inline(NATIVE, store)
    given, synthetic = inline(POST, store, haematocrit=POST.patient.tissues.haematocrit), inline(POST, store)
    assert wall(given, "ECV") == pytest.approx(100 * POST.patient.tissues.ecv[Tissue.MYOCARDIUM], abs=2)
    assert "synthetic" not in said(given)
    assert all("synthetic" in synthetic[name].meta["ImageComments"] for name in ("ECV", "BULLSEYE"))
    assert "inversion_efficiency=1.0" in said(inline(POST, store, inversion_efficiency=0.9))
    assert not any(b"simulated" in path.read_bytes() + path.name.encode() for path in tmp_path.iterdir())


@pytest.mark.parametrize("edit", [for_replay, replaced(b"simulated-1", b"simulated-2"), replaced(b"2.25.21", b"")])
def test_no_replay_other_patient_or_bare_header_reaches_an_exams_maps(tmp_path, edit):
    inline(NATIVE, Store(tmp_path))
    assert "ECV" not in inline(POST, Store(tmp_path), edit)


def test_an_unreliable_native_scan_spoils_the_ecv_unless_a_sound_one_is_there(tmp_path):
    store, spoiled = Store(tmp_path), [Finding("motion_left", "it moved", Outcome.UNRELIABLE)]
    inline(NATIVE, store, before=spoiled)
    assert inline(POST, store)["ECV"].verdict.outcome is Outcome.UNRELIABLE
    inline(NATIVE, store)
    inline(NATIVE, store, before=spoiled)
    next(tmp_path.iterdir()).with_name(f"ecv_0-{Exam.named_by(mapped(POST)[0]).digest}.npz").write_bytes(b"damaged")
    assert inline(POST, store)["ECV"].verdict.outcome is Outcome.OK


@pytest.mark.parametrize("pair", [(STRESS, REST), (REST, STRESS)])
def test_a_clear_response_shows_which_scan_was_under_stress(tmp_path, pair):
    results = [inline(scanner, Store(tmp_path)) for scanner in pair][-1]
    stress, rest = (each.protocol.flow_ml_min_g[Tissue.MYOCARDIUM] for each in FLOW_PAIR)
    assert wall(results, "RESERVE") == pytest.approx(stress / rest, rel=0.15)
    assert "inferred" in said(results)


def test_without_a_response_only_the_names_give_a_reserve(tmp_path):
    def second(folder, *names):
        edits = [replaced(b"simulated perfusion", name) for name in names]
        return [inline(REST, Store(tmp_path / folder), edit) for edit in edits][-1]

    assert "which scan was under stress" in said(second("unnamed", b"perf", b"perf"))
    assert "both say" in said(second("copied", b"perf_stress", b"perf_stress"))
    assert wall(second("named", b"perf_REST", b"StressPerf"), "RESERVE") == pytest.approx(1, abs=0.05)


def test_without_absolute_flow_the_reserve_is_an_index_under_its_own_name(tmp_path):
    def relative(scanner):
        scan, settings = scanner.scan(images=True), Settings("perfusion")
        header = replaced(b"n_pulses", b"unknown")(scan.header)
        stages = settings.chain.stages(header, settings, Store(tmp_path))
        results = flow(scan.items, [IdentityStage(header, settings.chain.frames), *stages, GatherStage()])
        return {result.series.name: result for result in results}

    results = [relative(scanner) for scanner in FLOW_PAIR][-1]
    stress, rest = (each.protocol.flow_ml_min_g[Tissue.MYOCARDIUM] for each in FLOW_PAIR)
    assert "RESERVE" not in results
    assert 1.2 < wall(results, "RESERVE_INDEX") < stress / rest


def test_a_damaged_store_is_not_taken_for_an_empty_one(tmp_path):
    inline(NATIVE, Store(tmp_path))
    for path in tmp_path.iterdir():
        path.write_bytes(b"damaged")
    assert "damaged" in said(inline(POST, Store(tmp_path)))


@pytest.mark.parametrize("name", ["stress_rest", "interest", "no stress", "post-adenosine"])
def test_an_unclear_name_states_no_condition(name):
    assert not condition_named(name)


@pytest.mark.parametrize("haematocrit", [1, 4.2, 0.042, 420])
def test_a_haematocrit_that_no_one_has_is_refused(haematocrit):
    with pytest.raises(ScanError, match="haematocrit"):
        Settings("molli", haematocrit=haematocrit)


def test_offline_a_setting_names_the_native_result_which_must_be_this_patients(tmp_path, capsys):
    post = POST.scan(images=True)
    other = dataclasses.replace(POST.scan(images=True), header=replaced(b"simulated-1", b"another")(post.header))
    for name, scan in (("native", NATIVE.scan(images=True)), ("post", post), ("other", other)):
        write_scan(tmp_path / f"{name}.h5", scan)

    def run(name, *more):
        return stillheart("run", "molli", tmp_path / f"{name}.h5", "-o", tmp_path / name, *more)

    assert run("native", "--set", "bits=12") == run("post", "--set", f"native={tmp_path / 'native'}") == 0
    assert summary(tmp_path / "post")["slices"][0]["ecv"]["synthetic"]
    assert stored(tmp_path / "post", 17)[0].meta["Units"] == "%"
    rows = csv.DictReader((tmp_path / "post" / "segments.csv").read_text().splitlines())
    assert {(row["quantity"], row["note"]) for row in rows} == {("T1", ""), ("ECV", "synthetic")}
    assert run("other", "--set", f"native={tmp_path / 'native'}")
    assert "another patient" in capsys.readouterr().err
    native = tmp_path / "native"
    assert stillheart("run", "molli", tmp_path / "post.h5", "-o", native, "--force", "--set", f"native={native}")
    assert "is the input" in capsys.readouterr().err


def test_a_result_of_the_first_release_can_be_the_native_scan(tmp_path, shared):
    post, native = shared / "cases/patients/ecv_post.npz", shared / "cases/released/result"
    assert not stillheart("run", "molli", post, "-o", tmp_path, "--set", f"native={native}", "--set", "haematocrit=42")
    rows = summary(tmp_path)["slices"][0]["segments"]
    assert [row["median"] for row in rows if row["name"] == "wall"][-1] == pytest.approx(26, abs=2)


def test_the_store_is_private_in_an_open_folder_and_drops_old_maps_before_any_model(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "MAX_BYTES", 350)
    tmp_path.chmod(0o777)
    store = Store(tmp_path)
    for age_s, name in zip((40, 30, 20, 10), ("model.json", "ecv_1.npz", "ecv_2.npz", "ecv_3.npz")):
        store.save(EXAM, name, bytes(100))
        os.utime(next(tmp_path.glob(f"{name.partition('.')[0]}*")), (time.time() - age_s,) * 2)
    assert store.names(EXAM, "") == ["model.json", "ecv_2.npz", "ecv_3.npz"]
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path, *tmp_path.iterdir()))


def test_an_idle_server_deletes_what_expires_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr("stillheart.gadgets.hosts.server.SWEEP_S", 0.01)
    monkeypatch.setattr("stillheart.gadgets.hosts.server.warm_up", lambda: None)
    Store(tmp_path).save(EXAM, "ecv_1.npz", b"pixels")
    (record,), own = tmp_path.iterdir(), tmp_path / "notes.txt"
    own.touch()
    with listening("127.0.0.1", 0, state=tmp_path):
        for path in (own, record):
            os.utime(path, (0, 0))
        for _ in range(1000):
            time.sleep(0.01 * record.exists())
    assert list(tmp_path.iterdir()) == [own]
