"""A noise scan that is a measurement of its own, as Siemens sends it."""

import io
import socket

import h5py
import numpy as np
import pytest
from support import configuration, exchange_bytes

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.raw import write_raw
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import NOISE
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.recon.noise import keep_noise
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.stage import flow
from stillheart.gadgets.store import Store
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SCAN = simulate("t2", sampling=Sampling((48, 64), n_coils=4)).scan()
READOUTS = [item for item in SCAN.items if isinstance(item, Readout)]
NOISE_SCAN, LINES = ([r for r in READOUTS if bool(r.head.flags & NOISE) == wanted] for wanted in (True, False))


def header(own, needs=None, *, patient="simulated-0", coils="abcd", protocol="t2"):
    dependency = f"<dependencyType>Noise</dependencyType><measurementID>{needs}</measurementID>"
    labels = "".join(f"<coilLabel><coilName>{name}</coilName></coilLabel>" for name in coils)
    text = SCAN.header.document.decode().replace("simulated_0_0_t2", own).replace("simulated-0", patient)
    text = text.replace("simulated t2", protocol).replace("</receiverChannels>", f"</receiverChannels>{labels}")
    if needs:
        text = text.replace(
            "</protocolName>", f"</protocolName><measurementDependency>{dependency}</measurementDependency>"
        )
    return Header(text.encode())


def pixels(items):
    return np.abs([item.data for item in items if isinstance(item, Image)])


def assert_whitened(images, whitened):
    with_noise, without = (pixels(flow(items, [ReconStage(SCAN.header)])) for items in (READOUTS, LINES))
    assert np.abs(with_noise - without).max() > 0.01
    np.testing.assert_allclose(images, with_noise if whitened else without, atol=1e-4)


@pytest.mark.parametrize(
    ("chain", "protocol"),
    [
        (wire.ChainName("default_measurement_dependencies.xml"), "noise"),
        (wire.ChainXml(configuration(pipeline="recon").encode()), "AdjCoilSens"),
        (wire.ChainXml(configuration(pipeline="molli").encode()), "noise"),
    ],
)
def test_the_noise_of_an_earlier_connection_whitens_the_scan_that_names_it(gadget_port, chain, protocol):
    def send(*messages):
        data = b"".join(map(wire.encode, messages)) + wire.CLOSE
        sock = socket.create_connection(("127.0.0.1", gadget_port))
        return list(wire.Reader(io.BytesIO(exchange_bytes(sock, data))))

    name = f"noise_{type(chain).__name__}_{protocol}"
    assert send(chain, header(name, protocol=protocol), *NOISE_SCAN) == []
    replies = send(wire.ChainXml(configuration(pipeline="recon").encode()), header("scan", name), *LINES)
    assert_whitened(pixels(replies), True)


CASES = [
    ({"coils": "dcba"}, "noise_7", True),
    ({"coils": "abce"}, "noise_7", False),
    ({"patient": "another"}, "noise_7", False),
    ({}, "noise_8", False),
]


def noise_scan(stated):
    return [Readout(r.head, r.data[::-1].copy()) for r in NOISE_SCAN] if stated.get("coils") == "dcba" else NOISE_SCAN


@pytest.mark.parametrize(("stated", "name", "used"), CASES)
def test_a_stored_noise_scan_serves_only_its_patient_and_coils(tmp_path, stated, name, used):
    keep_noise(header(name, **stated), noise_scan(stated), Store(tmp_path))
    assert_whitened(pixels(flow(LINES, [ReconStage(header("scan", "noise_7"), Store(tmp_path))])), used)


@pytest.mark.parametrize(("stated", "name", "used"), CASES)
def test_so_does_one_in_another_group_of_the_file(tmp_path, stated, name, used):
    groups = {
        "dataset_1": (header(name, **stated), noise_scan(stated)),
        "dataset_2": (header("scan", "noise_7"), LINES),
    }
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        for group_name, (own, items) in groups.items():
            file.create_dataset(f"{group_name}/xml", data=[own.document], dtype=h5py.string_dtype("ascii"))
            write_raw(file[group_name], items)
    scan = read_scan(tmp_path / "scan.h5", group_name="dataset_2")
    assert_whitened(pixels(flow(scan.items, [ReconStage(scan.header)])), used)


def test_a_stream_file_of_noise_alone_keeps_its_readouts(tmp_path):
    messages = [wire.encode(each) for each in (header("noise_7"), *NOISE_SCAN)]
    (tmp_path / "noise.mrd").write_bytes(b"".join(messages))
    assert [wire.encode(each) for each in read_scan(tmp_path / "noise.mrd").items] == messages[1:]


def test_the_noise_of_an_unnamed_patient_is_not_stored(tmp_path):
    keep_noise(header("noise_7", patient="xxxxxxxx"), NOISE_SCAN, Store(tmp_path))
    assert not list(tmp_path.iterdir())
