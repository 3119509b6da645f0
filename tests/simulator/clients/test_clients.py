"""`replay` and `check`, against our server and against servers that misbehave."""

import contextlib
import socket
import threading
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from support import pixels, stillheart, stored, summary

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.models import alignment
from stillheart.simulator.clients import check, neutral
from stillheart.simulator.clients.replay import Replay

NO_TIME_LIMIT = ["--latency-ms", 5000]


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    path = tmp_path_factory.mktemp("raw") / "scan.h5"
    assert stillheart("simulate", "molli", "-o", path, "--matrix", 72, 96) == 0
    path.chmod(0o444)
    return path


@contextlib.contextmanager
def fake_server(answer, ending=wire.CLOSE, n_scans=1):
    def serve(listener):
        for _ in range(n_scans):
            with listener.accept()[0] as sock, contextlib.suppress(OSError, ValueError):
                for message in open_reader(sock):
                    sock.sendall(b"".join(map(wire.encode, answer(message))))
                sock.sendall(ending)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1]


def echo(message):
    return [message] if isinstance(message, Image) else []


def test_replayed_and_offline_results_are_the_same(raw, port, tmp_path):
    before = raw.read_bytes()
    change = ["--set", "look_locker=false"]
    assert stillheart("run", "molli", raw, "-o", tmp_path / "run", *change) == 0
    assert stillheart("replay", raw, "--chain", "molli", "--port", port, "-o", tmp_path / "replay", *change) == 0
    for index in range(1, 6):
        np.testing.assert_array_equal(*(pixels(stored(tmp_path / name, index)) for name in ("run", "replay")))
    assert summary(tmp_path / "replay")["timings"]["latency_p99_ms"] > 0
    assert raw.read_bytes() == before


def test_a_servers_error_is_a_failure(raw, port, tmp_path, capsys):
    assert stillheart("replay", raw, "--chain", "nonsense", "--port", port, "-o", tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "Unknown chain 'nonsense'" in line


def test_a_missing_close_is_a_failure(raw, tmp_path, capsys):
    with fake_server(echo, ending=b"") as port:
        assert stillheart("replay", raw, "--chain", "molli", "--port", port, "-o", tmp_path) == 1
    assert "before the close" in capsys.readouterr().err


def test_gadgetrons_recorded_error_is_a_failure(raw, transcript, tmp_path, capsys):
    with fake_server(echo, ending=transcript("error.to_client.bin")) as port:
        assert stillheart("replay", raw, "--chain", "molli.xml", "--port", port, "-o", tmp_path) == 1
    assert "gadget failed" in capsys.readouterr().err


def test_another_servers_images_and_logs_are_taken(raw, transcript, tmp_path):
    ending = wire.encode(wire.Text("INFO <b>done</b>\0")) + transcript("images.to_client.bin")
    with fake_server(echo, ending=ending) as port:
        assert stillheart("replay", raw, "--chain", "<i>x", "--port", port, "-o", tmp_path) == 0
    assert (len(stored(tmp_path, 2)), len(stored(tmp_path, 900))) == (3, 3)
    assert "<i>" not in (tmp_path / "report.html").read_text()


def test_replay_asks_gadgetron_in_terms_that_it_takes(tmp_path):
    scan, heard = scan_from_arrays(np.ones((3, 8, 8)), 2), []
    signed = [Image.of(np.full((8, 8), -5, np.int16), image.head, {}) for image in scan.items]
    np.savez(tmp_path / "scan.npz", images=np.ones((3, 8, 8)), pixel_mm=[2, 2])

    def hear(message):
        heard.append(message)
        return echo(message)

    with fake_server(hear) as port:
        list(Replay(Scan(scan.header, signed), wire.ChainName("recon_images.xml"), ("127.0.0.1", port)))
    np.testing.assert_array_equal(heard[-1].data, signed[-1].data.astype(np.float32), strict=True)
    for n, words in enumerate((["recon"], ["recon_connect.xml", "--set", "bits=12", "--gadget-port", 1234])):
        with fake_server(hear) as port:
            assert (
                stillheart("replay", tmp_path / "scan.npz", "--port", port, "-o", tmp_path / str(n), "--chain", *words)
                == 0
            )
    assert wire.ChainName("recon.xml") in heard
    (external,) = (
        ElementTree.fromstring(each.document).find("stream/external")
        for each in heard
        if isinstance(each, wire.ChainXml)
    )
    assert external.find("connect").get("port") == "1234"
    assert external.find("configuration/property[@name='bits']").get("value") == "12"


def test_real_time_replay_never_runs_ahead_of_the_stamps():
    scan = scan_from_arrays(np.ones((3, 8, 8)), 2, time_s=[86399.9, 86400.0, 86400.2])
    with fake_server(echo) as port:
        replay = Replay(scan, wire.ChainName("any"), ("127.0.0.1", port), realtime=True)
        started = time.perf_counter()
        assert len(list(replay)) == len(replay.latencies_ms) == 3
    assert time.perf_counter() - started >= 0.3


@pytest.mark.parametrize("kind", [[], ["--images"]], ids=["raw", "images"])
def test_our_server_passes_the_check(port, tmp_path, kind):
    assert stillheart("check", "--port", port, "--junit", tmp_path / "junit.xml", *NO_TIME_LIMIT, *kind) == 0
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().attrib.items() >= {("tests", "22"), ("failures", "0")}


def failures(path):
    return {(case.get("classname"), case.get("name")) for case in ElementTree.parse(path).iterfind("testcase[failure]")}


def test_a_server_that_only_echoes_fails_the_check(tmp_path, monkeypatch):
    monkeypatch.setattr(neutral, "REPLY_LIMIT_S", 0.1)
    with fake_server(echo, n_scans=4) as port:
        assert stillheart("check", "--port", port, "--images", "--junit", tmp_path / "junit.xml") == 1
    assert {name for _, name in failures(tmp_path / "junit.xml")} == {
        "series",
        "meta",
        "online motion",
        "refined motion",
        "T1",
        "flow",
        "planes",
        "model",
        "slice",
        "latency",
    }


def test_a_server_that_only_labels_its_images_as_corrected_fails_the_check(port, tmp_path, monkeypatch):
    monkeypatch.setattr(check, "check_steering", lambda *a, **k: ())
    monkeypatch.setattr(alignment, "warp_cubic", lambda frame, displacement_mm, pixel_mm: frame)
    monkeypatch.setattr(alignment, "align_heart", lambda _, frames, *a: np.stack([0 * frames.real] * 2, axis=1))
    assert stillheart("check", "--port", port, "--images", "--junit", tmp_path / "junit.xml", *NO_TIME_LIMIT) == 1
    assert failures(tmp_path / "junit.xml") >= {("molli", "refined motion"), ("perfusion", "refined motion")}
