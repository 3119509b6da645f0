"""Stream faults, against a server process and against a gadget that Gadgetron would start."""

import contextlib
import io
import resource
import signal
import socket
import struct
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import disc
import ismrmrd
import numpy as np
import pytest
from hosts import TIMEOUT_S, executed, server_process
from support import configuration, exchange_bytes

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.maps.relaxation import RelaxationStage
from stillheart.gadgets.mrd import limits, wire
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

MOLLI = disc.molli()
SCAN = scan_from_arrays(np.abs(MOLLI.images), MOLLI.pixel_mm, disc.MOLLI_TI_MS)
FRAMES = list(SCAN.items)
SILENT = Header(SCAN.header.document.replace(b"<maximum>7<", b"<maximum>0<"))  # it expects no number of frames
MEMORY_CAP_BYTES = 3 * 2**30


def sent(*items, header=SCAN.header, pipeline="molli", close=True):
    messages = [wire.ChainXml(configuration(pipeline=pipeline).encode()), header, *items]
    return b"".join(m if isinstance(m, bytes) else wire.encode(m) for m in messages) + wire.CLOSE * close


def sorted_out(messages):
    """Images by series, with the errors under "error"."""
    found = defaultdict(list)
    for message in messages:
        if isinstance(message, Image):
            found[message.meta["SeriesDescriptionAdditional"]].append(message)
        elif not message.text.startswith("WARNING"):
            found["error"].append(message.text)
    return found


def talk(sock, data):
    return sorted_out(wire.Reader(io.BytesIO(exchange_bytes(sock, data))))


def dial(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT_S)


def changed(image, pixels=None, **fields):
    return Image.of(image.data if pixels is None else pixels.astype(np.float32), image.head, image.meta, **fields)


@pytest.fixture(scope="module")
def capped():
    """A server whose memory is capped, and the T1 map of its first scan."""
    with server_process() as (process, port):
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
        yield port, talk(dial(port), sent(*FRAMES))["T1"][0].data


@pytest.fixture
def served(capped):
    """Talks to that server. Whatever it is told, the next scan must give the same bits as its first."""
    port, first = capped
    yield lambda data: talk(dial(port), data)
    np.testing.assert_array_equal(talk(dial(port), sent(*FRAMES))["T1"][0].data, first)


@pytest.fixture(params=["serve", "execute"])
def host(request, served):
    def through_execute(data):
        with executed() as (_, sock):
            return talk(sock, data)

    return served if request.param == "serve" else through_execute


def assert_is_partial(replies, n_frames, reason):
    assert len(replies["MOCO"]) == n_frames
    for image in replies["MOCO"] + replies["T1"]:
        assert image.meta["StillheartVerdict"] == "incomplete"
        assert reason in image.meta["StillheartReason"]
    wall = disc.myocardium(MOLLI.material_mm.mean(axis=0))
    assert np.median(replies["T1"][0].physical()[wall]) == pytest.approx(1000, rel=0.05)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (wire.encode(FRAMES[6])[:999], "ended before the close"),
        (struct.pack("<H", 77), "Unknown message id 77"),
        (wire.encode(changed(FRAMES[6], FRAMES[6].data[..., :50])), "matrix of slice 0 changed"),
    ],
    ids=["cut", "unknown id", "matrix"],
)
def test_a_broken_stream_returns_what_came_and_then_its_reason(host, fault, reason):
    replies = host(sent(*FRAMES[:6], fault, header=SILENT, close=False))
    assert [reason in text for text in replies["error"]] == [True]
    assert_is_partial(replies, 6, reason)


@pytest.mark.parametrize(
    ("frames", "header", "n_frames", "reason"),
    [
        (FRAMES[:6], SCAN.header, 6, "only 6 of 8"),
        (FRAMES[:3] + FRAMES[4:], SILENT, 7, "lacks 1 frame"),
        (FRAMES[:3] + FRAMES[2:7], SCAN.header, 7, "only 7 of 8"),
        ([*FRAMES[:7], changed(FRAMES[7], set=6)], SILENT, 8, "the set of another"),
        ([*FRAMES[:7], changed(FRAMES[7], 0 * FRAMES[7].data)], SCAN.header, 8, "1 blank"),
        ([changed(FRAMES[0], np.nan * FRAMES[0].data), *FRAMES[1:]], SCAN.header, 8, "NaN"),
    ],
    ids=["early", "missing", "repeat in place of the last", "doubled", "blank", "NaN"],
)
def test_a_series_with_holes_is_never_passed_off_as_whole(host, frames, header, n_frames, reason):
    assert_is_partial(host(sent(*frames, header=header)), n_frames, reason)


def test_repeated_and_shuffled_frames_give_the_same_map(host, capped):
    (found,) = host(sent(*(FRAMES[n] for n in (0, 2, 1, 1, 3, 7, 5, 4, 2, 6))))["T1"]
    wall = disc.myocardium(MOLLI.material_mm.mean(axis=0))
    assert found.meta["StillheartVerdict"] == "ok"
    assert np.median(np.abs(found.data - capped[1])[0, 0][wall]) < 2


def test_a_client_is_warned_of_an_incomplete_slice(port):
    *_, last = wire.Reader(io.BytesIO(exchange_bytes(dial(port), sent(*FRAMES[:6]))))
    assert last == wire.Text("WARNING Slice 0 is incomplete: only 6 of 8 frames arrived")


def test_an_inversion_that_lost_its_first_frame_is_left_out_and_not_mistimed(served):
    scan = simulate("molli", sampling=Sampling((72, 96))).scan()
    items = list(scan.items)
    whole, holed = (
        served(sent(*(r for r in items if not isinstance(r, Readout) or r.head.idx.set != lost), header=scan.header))[
            "T1"
        ][0]
        for lost in (None, 5)
    )
    both = (whole.data > 0) & (holed.data > 0)
    assert np.median(np.abs(holed.data[both] / whole.data[both] - 1)) < 0.05
    assert "first frame may be missing" in holed.meta["StillheartReason"]


def test_a_coarse_matrix_late_in_a_first_pass_is_not_taken_for_arterial_frames(served):
    late = changed(FRAMES[7], FRAMES[7].data[..., ::2, ::2])
    assert "matrix of slice 0 changed" in served(sent(*FRAMES[:7], late, pipeline="perfusion"))["error"][0]


@pytest.mark.parametrize("route", ["serve", "execute"])
def test_sigterm_returns_what_came_and_then_its_reason(route):
    with contextlib.ExitStack() as stack:
        process, end = stack.enter_context(server_process() if route == "serve" else executed())
        sock = stack.enter_context(dial(end)) if route == "serve" else end
        sock.sendall(sent(*FRAMES[:6], close=False))
        replies = iter(open_reader(sock))
        assert len([next(replies) for _ in range(12)]) == 12
        process.send_signal(signal.SIGTERM)
        rest = sorted_out(replies)
        assert process.wait(TIMEOUT_S) == 0
    assert "shutting down" in rest["error"][0]
    assert_is_partial(rest, 6, "shutting down")


@pytest.mark.parametrize("listener", ["port", "gadget_port"])
def test_a_stage_that_raises_costs_only_its_own_results(request, listener, monkeypatch):
    port = request.getfixturevalue(listener)
    monkeypatch.setattr(RelaxationStage, "analyse", lambda *a, **k: 1 / 0)
    replies = talk(dial(port), sent(*FRAMES))
    assert (len(replies["MOCO"]), "ZeroDivisionError" in replies["error"][0]) == (8, True)


@pytest.mark.parametrize(
    ("limit", "data", "n_frames"),
    [
        ("STALL_S", b"", 0),
        ("STALL_S", sent(*FRAMES[:6], wire.encode(FRAMES[6])[:999], close=False), 6),
        ("IDLE_S", sent(*FRAMES[:6], close=False), 6),
    ],
    ids=["before the chain", "inside a message", "between messages"],
)
def test_a_silent_client_is_told_so(port, monkeypatch, limit, data, n_frames):
    monkeypatch.setattr(limits, limit, 0.5)
    with dial(port) as sock, sock.makefile("rb") as stream:
        sock.sendall(data)
        replies = sorted_out(wire.Reader(stream))
    assert (replies["error"], len(replies["MOCO"])) == (["ERROR Nothing arrived for 0.5 s"], n_frames)


def test_a_client_that_never_reads_is_dropped(monkeypatch, caplog):
    monkeypatch.setattr(limits, "STALL_S", 0.5)
    scan = sent(*[changed(FRAMES[0], np.ones((1024, 1024)))] * 8, pipeline="recon")
    with listening("127.0.0.1", 0) as port, dial(port) as sock:
        sock.sendall(scan)
        deadline = time.monotonic() + TIMEOUT_S
        while "has read nothing" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.05)
        assert "has read nothing" in caplog.text


def test_a_connection_beyond_the_limit_is_refused_until_there_is_room(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 1)
    with listening("127.0.0.1", 0) as port, dial(port) as first:
        first.sendall(sent(FRAMES[0], pipeline="recon", close=False))
        next(iter(open_reader(first)))
        assert "busy" in talk(dial(port), sent(*FRAMES))["error"][0]
        exchange_bytes(first, wire.CLOSE)
        assert any(talk(dial(port), sent(*FRAMES))["T1"] for _ in range(20))


def readout(n_coils=4, **counters):
    head = ismrmrd.AcquisitionHeader(
        number_of_samples=8, active_channels=n_coils, idx=ismrmrd.EncodingCounters(**counters)
    )
    return Readout(head, np.ones((n_coils, 8), np.complex64))


def raw_header(side):
    return scan_from_arrays(np.zeros((1, side, side), np.uint16), 0.1).header


def image_head(**fields):
    return struct.pack("<H", 1022) + bytes(ismrmrd.ImageHeader(data_type=5, **fields)) + bytes(8)


TINY = changed(FRAMES[0], np.ones((2, 2)))
BEYOND = {
    "text": lambda: sent(struct.pack("<HI", 5, 2**31)),
    "message": lambda: sent(image_head(channels=999, matrix_size=(2000, 2000, 1))),
    "matrix": lambda: sent(image_head(channels=1, matrix_size=(60000, 8, 1))),
    "image array": lambda: sent(struct.pack("<H8Q", 1024, 7, 0, 1, 1, 1, 2**40, 2**40, 1)),
    "frames": lambda: sent(*[TINY] * 4100, pipeline="recon"),
    "slices": lambda: sent(*(changed(TINY, slice=n) for n in range(200)), pipeline="recon"),
    "nesting": lambda: sent(header=struct.pack("<HI", 3, 700_000) + b"<a>" * 100_000 + b"</a>" * 100_000),
    "coils": lambda: sent(readout(2000), header=raw_header(64)),
    "raw matrix": lambda: sent(readout(), header=raw_header(3000)),
    "k-space": lambda: sent(*(readout(64, slice=n) for n in range(9)), header=raw_header(1024)),
}


@pytest.mark.parametrize("name", BEYOND)
def test_past_a_limit_the_refusal_is_clear_and_needs_little_memory(served, name):
    (text,) = served(BEYOND[name]())["error"]
    assert "limit" in text


def test_xml_entities_are_refused(served):
    bomb = b'<!DOCTYPE a [<!ENTITY b "bbbbbbbb">]><a>&b;</a>'
    assert "DOCTYPE" in served(sent(header=struct.pack("<HI", 3, len(bomb)) + bomb))["error"][0]


def test_four_scans_at_once_give_the_results_of_each_alone(capped):
    scans = [disc.perfusion(20, seed=seed) for seed in range(3)]
    streams = [sent(*scan_from_arrays(s.images, s.pixel_mm).items, header=SILENT, pipeline="perfusion") for s in scans]
    streams.append(sent(*FRAMES))
    alone = [exchange_bytes(dial(capped[0]), data) for data in streams]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda data: exchange_bytes(dial(capped[0]), data), streams)) == alone


@pytest.mark.parametrize("route", ["serve", "execute"])
def test_a_full_disk_costs_the_tracking_model_but_not_the_schedule(route, tmp_path, monkeypatch):
    monkeypatch.setenv("STILLHEART_STATE", str(tmp_path))
    scan = simulate("tagging").scan(images=True)
    with server_process() if route == "serve" else executed() as (process, end):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
        replies = talk(
            dial(end) if route == "serve" else end, sent(*scan.items, header=scan.header, pipeline="tracking")
        )
    assert (len(replies["ORIG"]), len(replies["SLICE_UPDATE"]), list(tmp_path.iterdir())) == (40, 80, [])
    assert "could not be stored" in replies["error"][0]


def test_a_full_disk_leaves_an_earlier_result_whole(tmp_path):
    np.savez(tmp_path / "scan.npz", images=MOLLI.images, pixel_mm=MOLLI.pixel_mm, ti_ms=disc.MOLLI_TI_MS)
    command = [
        sys.executable,
        "-m",
        "stillheart.cli",
        "run",
        "molli",
        tmp_path / "scan.npz",
        "-o",
        tmp_path / "out",
        "--force",
    ]
    subprocess.run(command, check=True)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    failed = subprocess.run(["prlimit", "--fsize=100000", *command], capture_output=True, text=True)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)
    assert "too large" in failed.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_the_log_names_no_patient(port, caplog):
    caplog.set_level("INFO")
    header = Header(
        b"<h><subjectInformation><patientName>Secret</patientName><patientID>Secret</patientID></subjectInformation></h>"
    )
    frames = [Image(image.head, image.data, image.meta | {"patientID": "Secret"}) for image in FRAMES]
    for pipeline in ("molli", "perfusion", "tracking"):
        talk(dial(port), sent(*frames, header=header, pipeline=pipeline))
    assert "Scan failed" in caplog.text
    assert "Secret" not in caplog.text
