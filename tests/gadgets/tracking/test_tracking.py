import dataclasses
import json
import os
import socket
import struct
import time

import numpy as np
import pytest
from support import configuration, exchange_bytes, stillheart, stored, summary

from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import TRACKING_KEY
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.simulator import anatomy
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.clients.replay import Replay
from stillheart.simulator.exam import simulate
from stillheart.simulator.loop import ClosedLoop
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.tracking import nulling_variation_percent, plane_errors_mm, rings_mm

HELD = Subject(breath_mm=0, missed_trigger_share=0)


def whole(scanner, images=True):
    scan = scanner.scan(images=images)
    return Scan(scan.header, list(scan.items))


def first_pass(subject=HELD):
    return simulate("perfusion", 0, subject, Sampling((48, 64), n_coils=4), n_slices=2, n_beats=5)


@pytest.fixture(scope="module")
def tagging():
    return whole(simulate("tagging"))


@pytest.fixture(scope="module")
def perfusion():
    return whole(first_pass())


@pytest.fixture
def store(tagging, tmp_path):
    store = Store(tmp_path / "state")
    run("tracking", tagging, store)
    return store


def run(pipeline, scan, store=None):
    return list(process(scan.items, scan.header, Settings(pipeline), store))


def moves(images):
    return [image for image in images if image.meta.get(updates.KIND_KEY) == updates.APPLY]


def edited(scan, old=b"", new=b"", **fields):
    assert old in scan.header.document
    items = [Image.of(image.data, image.head, image.meta, **fields) for image in scan.items]
    return Scan(Header(scan.header.document.replace(old, new)), items)


def refusal(scan, store):
    images = run("perfusion", scan, store)
    assert not moves(images)
    return images[-1].meta[TRACKING_KEY]


def messages(chain, scan):
    return b"".join(map(wire.encode, [wire.ChainXml(chain.encode()), scan.header, *scan.items])) + wire.CLOSE


@pytest.mark.parametrize("pattern", ["comb", "spamm"])
def test_run_fits_the_reference_cines(shared, tmp_path, pattern):
    folder = shared / "data" / "known_motion"
    assert stillheart("run", "tracking", folder / f"tagged_{pattern}.h5", "-o", tmp_path) == 0
    document = json.loads((tmp_path / "planes.json").read_text())
    with np.load(folder / f"tagged_{pattern}_truth.npz") as truth:
        errors = plane_errors_mm(Tagging.from_json((tmp_path / "planes.json").read_bytes()).model, truth["rings_mm"])
        assert [phase["trigger_ms"] for phase in document["planes"][0]["phases"]] == truth["trigger_ms"].tolist()
    assert document["version"] == 1
    assert errors.mean() < 0.25
    assert errors.max() < 1
    assert stored(tmp_path, 9)[5].position[:] == pytest.approx(document["planes"][0]["phases"][5]["position_mm"])


@pytest.mark.parametrize("pattern", ["comb", "grid"])
def test_raw_cines_give_the_planes_and_the_heart_rate(pattern):
    scanner = simulate("tagging", 2, pattern=pattern)
    model = updates.scheduled_model(run("tracking", scanner.scan()))
    errors = plane_errors_mm(model, rings_mm(scanner))
    assert errors.mean() < 0.25
    assert errors.max() < 1
    assert model.beat_ms == pytest.approx(60_000 / 65, abs=5)


def test_tracking_keeps_a_saturated_band_in_the_slice_even_from_a_diagonal_grid():
    scanner = simulate("tagging", 3, pattern="diagonal")
    model = updates.scheduled_model(run("tracking", scanner.scan(images=True)))
    assert nulling_variation_percent(scanner, model) < 9 < 35 < nulling_variation_percent(scanner, None)


def test_the_schedule_does_not_wait_for_the_close(tagging):
    def items():
        yield from tagging.items
        raise AssertionError("read past the last cine image")

    assert any(updates.KIND_KEY in image.meta for image in process(items(), tagging.header, Settings("tracking")))


def test_a_cine_frame_that_is_sent_twice_leaves_the_model_in_the_store(tagging, perfusion, tmp_path):
    run("tracking", Scan(tagging.header, [*tagging.items, tagging.items[-1]]), Store(tmp_path))
    assert moves(run("perfusion", perfusion, Store(tmp_path)))


@pytest.mark.parametrize("images", [False, True])
def test_the_scanner_stays_on_the_same_tissue_in_a_closed_loop(tagging, port, images):
    address, scanner = ("127.0.0.1", port), first_pass()
    list(Replay(tagging, wire.ChainName("tracking"), address))
    loop = ClosedLoop(scanner)
    for reply in Replay(loop.scan(images=images), wire.ChainName("perfusion"), address):
        loop.hear(reply)
    truth = truth_of(scanner)
    wall = truth.tissue[1] >= anatomy.FIRST_WALL_TISSUE
    height_mm = np.einsum("tkrc,k->trc", truth.material_mm[1], anatomy.HEART_AXES[2])
    off_mm = [height[inside].mean() for height, inside in zip(height_mm, wall)]
    off_mm = np.abs(off_mm - scanner.protocol.planes[1].position_mm @ anatomy.HEART_AXES[2])
    assert off_mm[:2].min() > 4
    assert off_mm[2:].max() < 0.6


def test_each_update_precedes_its_frame_and_names_the_next_beat(perfusion, store):
    images = run("perfusion", perfusion, store)
    assert [(m.head.repetition, m.head.slice) for m in moves(images)] == [(r, s) for r in (2, 3, 4, 5) for s in (0, 1)]
    update = moves(images)[0]
    following = images[[image is update for image in images].index(True) + 1]
    assert (following.head.image_series_index, following.head.repetition) == (1, 1)
    assert update.data.dtype == np.float32
    np.testing.assert_allclose(update.data[0, 0, 0], update.head.position)
    np.testing.assert_allclose(np.array(update.meta["SliceDir"], float), update.head.slice_dir, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"old": b"simulated-0", "new": b"another"}, "no tracking model"),
        ({"old": b"2.25.10", "new": b"2.25.99"}, "no tracking model"),
        ({"old": b"2.25.20", "new": b"2.25.99"}, "no tracking model"),
        ({"old": b"2.25.20", "new": b""}, "does not name"),
        ({"old": b"HFS", "new": b"FFS"}, "position has changed"),
        ({"patient_table_position": (0, 0, 50)}, "table has moved"),
        ({"acquisition_time_stamp": 400 * 3600 * 11}, "stale"),
        ({"acquisition_time_stamp": 0}, "heart rate is not known"),
        ({"physiology_time_stamp": (0, 0, 0)}, "no trigger delay"),
        ({"read_dir": (0, 0, 0)}, "lacks its position"),
    ],
)
def test_the_planned_slice_stands_and_says_why(perfusion, store, change, cause):
    assert cause in refusal(edited(perfusion, **change), store)


def test_an_unknown_tick_gives_no_model_and_no_update(tagging, perfusion, store):
    assert "tick_ms" in refusal(
        edited(perfusion, b"Stillheart simulator", b"GE", acquisition_time_stamp=1_700_000_000), store
    )
    with pytest.raises(ScanError, match=r"No tracking model.*tick_ms"):
        run("tracking", edited(tagging, b"Stillheart simulator", b"PHILIPS", acquisition_time_stamp=0), store)


def test_a_heart_of_over_twice_the_rate_is_refused(store):
    assert "from 65 to" in refusal(
        whole(first_pass(dataclasses.replace(HELD, heart_rate_bpm=150, rate_variation=0))), store
    )


def test_an_old_or_damaged_model_is_not_used(perfusion, store):
    (path,) = store.folder.iterdir()
    os.utime(path, (time.time() - 4000,) * 2)
    assert "stale" in refusal(perfusion, store)
    path.write_text(path.read_text()[:500])
    assert "cannot be read" in refusal(perfusion, store)


def test_a_failed_repeat_of_the_tagging_withdraws_the_model(tagging, perfusion, store):
    with pytest.raises(ScanError, match="only one"):
        run("tracking", Scan(tagging.header, tagging.items[:20]), store)
    assert "last tagging scan gave no" in refusal(perfusion, store)


def test_an_earlier_tagging_scan_that_arrives_later_is_ambiguous(tagging, perfusion, store):
    run("tracking", edited(tagging, acquisition_time_stamp=400 * 3600 * 9 - 4000), store)
    assert "ambiguous" in refusal(perfusion, store)


def test_the_store_holds_no_identity_and_nothing_from_a_bare_header(tagging, store, tmp_path):
    (path,) = store.folder.iterdir()
    assert not any(secret in path.name + path.read_text() for secret in ("simulated", "2.25."))
    last = run("tracking", edited(tagging, b"simulated-0", b""), Store(tmp_path / "bare"))[-1]
    assert last.meta["StillheartReason"].startswith("no tracking model was stored: the header does not name")
    assert not list(tmp_path.glob("bare/*"))


def test_a_replay_neither_makes_nor_withdraws_a_real_model(tagging, perfusion, store, tmp_path):
    with listening("127.0.0.1", 0, state=tmp_path / "empty") as port:
        list(Replay(tagging, wire.ChainName("tracking"), ("127.0.0.1", port)))
    assert "no tracking model" in refusal(perfusion, Store(tmp_path / "empty"))
    with listening("127.0.0.1", 0, state=store.folder) as port, pytest.raises(ScanError, match="only one"):
        list(Replay(Scan(tagging.header, tagging.items[:20]), wire.ChainName("tracking"), ("127.0.0.1", port)))
    assert moves(run("perfusion", perfusion, store))


def test_an_offline_run_uses_the_named_planes_and_no_store(tagging, perfusion, tmp_path, monkeypatch):
    monkeypatch.setenv("STILLHEART_STATE", str(tmp_path / "state"))
    for name, scan in {"tags": tagging, "own": perfusion, "other": edited(perfusion, b"simulated-0", b"x")}.items():
        write_scan(tmp_path / f"{name}.h5", scan)
    assert stillheart("run", "tracking", tmp_path / "tags.h5", "-o", tmp_path / "tags") == 0
    planes = f"planes={tmp_path / 'tags' / 'planes.json'}"
    for name in ("own", "other"):
        assert stillheart("run", "perfusion", tmp_path / f"{name}.h5", "-o", tmp_path / name, "--set", planes) == 0
    assert summary(tmp_path / "own")["slices"][0]["tracking"]["tracked"] == 4
    assert "another patient" in (tmp_path / "other" / "report.html").read_text()
    assert summary(tmp_path / "own")["settings"]["planes"] == "given"
    assert not (tmp_path / "state").exists()


def test_message_1028_carries_the_pose_on_a_direct_connection(tagging, perfusion, port):
    def send(chain, scan):
        return exchange_bytes(socket.create_connection(("127.0.0.1", port)), messages(chain, scan))

    send(configuration(pipeline="tracking"), tagging)
    opening = struct.pack("<HI", 1028, 16) + b"StillheartSlice\0" + struct.pack("<I", 60)
    assert opening not in send(configuration(pipeline="perfusion"), perfusion)
    payload = send(configuration(pipeline="perfusion", feedback="true"), perfusion).partition(opening)[2]
    version, number, beat, *pose = struct.unpack_from("<3I12f", payload)
    assert (version, number, beat) == (1, 0, 2)
    assert 0.5 < np.linalg.norm(np.subtract(pose[:3], perfusion.items[0].head.position)) < 10


def test_a_peer_can_name_no_file_and_gadgetron_gets_no_1028(perfusion, port, gadget_port):
    for where, setting, cause in (
        (port, {"planes": "planes.json"}, b"offline"),
        (gadget_port, {"feedback": 1}, b"direct"),
    ):
        data = messages(configuration(pipeline="perfusion", **setting), perfusion)
        assert cause in exchange_bytes(socket.create_connection(("127.0.0.1", where)), data)
