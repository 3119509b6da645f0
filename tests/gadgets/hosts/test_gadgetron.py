"""The two Gadgetron hosts. The test plays Gadgetron's side from its recorded traffic."""

import contextlib
import io
import socket
import struct
import threading
from dataclasses import replace
from xml.etree import ElementTree

import ismrmrd
import numpy as np
import pytest
from hosts import executed
from support import configuration, exchange_bytes

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts import chain_xml, stock_forms
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.hosts.session import Host, serve_scan
from stillheart.gadgets.mrd import limits, wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import NAVIGATOR
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.settings import Settings
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate


@pytest.fixture(params=["connect", "execute"])
def gadget(request, gadget_port):
    """Sends bytes to the gadget, and returns its messages once it has closed exactly once."""

    @contextlib.contextmanager
    def dialled():
        yield None, socket.create_connection(("127.0.0.1", gadget_port))

    def talk(data):
        with dialled() if request.param == "connect" else executed() as (_, sock):
            replies = io.BytesIO(exchange_bytes(sock, data))
        messages = list(wire.Reader(replies))
        assert replies.read() == b""
        return messages

    return talk


def with_properties(recording, **properties):
    (length,) = struct.unpack_from("<I", recording, 2)
    return wire.encode(wire.ChainXml(configuration(**properties).encode())) + recording[6 + length :]


def test_the_tracking_model_outlives_the_gadget_that_made_it(gadget):
    for sequence, pipeline, options in (("tagging", "tracking", {}), ("perfusion", "perfusion", {"n_beats": 2})):
        scan = simulate(sequence, 5, **options).scan(images=True)
        opening = [wire.ChainXml(configuration(pipeline=pipeline).encode()), scan.header]
        replies = gadget(b"".join(map(wire.encode, [*opening, *scan.items])) + wire.CLOSE)
    assert names(replies).count("SLICE_UPDATE") == 3


def names(messages):
    return [message.meta["GADGETRON_SeqDescription"] for message in messages]


def test_a_recorded_molli_array_comes_back_as_maps(gadget, transcript):
    replies = gadget(with_properties(transcript("molli.to_gadget.bin"), pipeline="molli"))
    assert names(replies) == ["ORIG", "MOCO_ONLINE"] * 8 + ["MOCO"] * 8 + ["T1", "T1SD", "SEGMENTATION"]
    t1_ms = replies[-3].data[0, 0]
    assert np.median(t1_ms[22:27, 30:35]) == pytest.approx(1600, rel=0.03)
    assert np.median(t1_ms[22:27, 44:48]) == pytest.approx(600, rel=0.03)
    assert {reply.data.dtype.name for reply in replies} == {"float32", "complex64", "uint16"}
    assert all(reply.head.image_type for reply in replies)


def test_recorded_images_come_back_corrected(gadget, transcript):
    replies = gadget(with_properties(transcript("images.to_gadget.bin"), pipeline="perfusion"))
    assert names(replies) == ["ORIG", "MOCO_ONLINE"] * 3 + ["MOCO"] * 3
    assert replies[0].data[0, 0, 9, 18] == pytest.approx(281.8376 - 3.55163j)


def test_a_bad_configuration_is_an_error_and_not_a_success(gadget, transcript):
    (reply,) = gadget(transcript("molli.to_gadget.bin"))
    assert isinstance(reply, wire.GadgetError)
    assert "pipeline" in reply.text


def test_a_stream_cut_inside_a_message_ends_with_its_reason(gadget, transcript):
    *images, error = gadget(with_properties(transcript("images.to_gadget.bin"), pipeline="perfusion")[:-500])
    assert names(images).count("ORIG") == 2
    assert error == wire.GadgetError("The connection ended before the close message")


@pytest.mark.parametrize("name", ["molli", "perfusion"])
def test_the_shipped_chains_use_the_gadgets_that_were_seen_to_work(shared, name):
    ours, verified = (
        [node.text for node in ElementTree.fromstring(document).iterfind("stream/gadget/classname")]
        for document in (chain_xml.shipped(name), (shared / "gadgetron" / "full_recon.xml").read_bytes())
    )
    assert [*ours, "ImageArraySplitGadget"] == verified


def test_a_rest_after_a_header_that_the_host_has_read_does_not_end_the_scan(monkeypatch):
    monkeypatch.setattr(limits, "STALL_S", 0.01)
    scan = scan_from_arrays(np.ones((1, 8, 8)), 2)
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as peer:
        data = b"".join(map(wire.encode, scan.items)) + wire.CLOSE
        threading.Timer(0.4, peer.sendall, [data]).start()
        opening = [wire.ChainXml(configuration(pipeline="recon").encode()), scan.header]
        serve_scan(listener.accept()[0], Host(for_gadgetron=True), iter(opening))
        assert [type(message) for message in open_reader(peer)] == [Image]


def test_a_derived_chain_keeps_its_settings():
    document = chain_xml.derive("molli", form="_images", connect=("127.0.0.1", 9003))
    root = ElementTree.fromstring(document)
    assert [node.tag for node in root.find("stream/external")] == ["connect", "configuration"]
    assert root.find("stream/gadget") is None
    assert root.findtext("readers/reader/classname") == "ImageReader"
    assert chain_xml.properties(document) == {"pipeline": "molli"}


@pytest.mark.parametrize("name", ["breathing", "perfusion"])
def test_the_form_for_images_reads_the_navigators_beside_them(name):
    root = ElementTree.fromstring(chain_xml.derive(name, form="_images"))
    assert {"ImageReader", "AcquisitionReader"} <= {node.text for node in root.iterfind("readers/reader/classname")}


def stock_replies(port, header, items=()):
    chain = configuration(**chain_xml.properties(chain_xml.derive("perfusion"))).encode()
    data = b"".join(map(wire.encode, [wire.ChainXml(chain), header, *items])) + wire.CLOSE
    return list(wire.Reader(io.BytesIO(exchange_bytes(socket.create_connection(("127.0.0.1", port)), data))))


@pytest.mark.parametrize("mode", ["external", "interleaved"])
@pytest.mark.parametrize("n_embedded", [0, 1])
def test_the_stock_form_refuses_calibration_from_elsewhere_in_any_encoding(gadget_port, mode, n_embedded):
    parts = simulate("perfusion", dual=True, n_beats=3).scan().header.document.split(b"embedded")
    parts[n_embedded : n_embedded + 2] = [mode.encode().join(parts[n_embedded : n_embedded + 2])]
    (error,) = stock_replies(gadget_port, Header(b"embedded".join(parts)))
    assert f"{mode} calibration aliased; use perfusion_raw.xml" in error.text


def test_the_stock_form_refuses_navigators_by_the_header_alone(gadget_port):
    (error,) = stock_replies(gadget_port, simulate("perfusion", navigators=1, n_beats=3).scan().header)
    assert "navigators for lines of an image; use perfusion_raw.xml" in error.text


def test_an_image_that_was_made_with_a_navigator_is_refused():
    (image,) = scan_from_arrays(np.ones((1, 8, 8)), 2).items
    sound, spoilt = (replace(image, readout_heads=(ismrmrd.AcquisitionHeader(flags=f),)) for f in (0, NAVIGATOR))
    messages = stock_forms.checked([sound, spoilt], Settings("recon"))
    assert next(messages) is sound
    with pytest.raises(ScanError, match=r"use recon_raw\.xml"):
        next(messages)


def test_calibration_that_gadgetrons_gadgets_would_get_wrong_is_left_to_the_raw_form(gadget):
    scan = simulate("perfusion", sampling=Sampling((48, 64), calibration="separate"), n_slices=1, n_beats=2).scan()
    data = b"".join(map(wire.encode, [scan.header, *scan.items])) + wire.CLOSE
    refused, taken = (
        gadget(
            wire.encode(
                wire.ChainXml(configuration(**chain_xml.properties(chain_xml.derive("perfusion", form=form))).encode())
            )
            + data
        )
        for form in ("", "_raw")
    )
    assert "use perfusion_raw.xml" in refused[0].text
    assert names(taken).count("MOCO") == 2


def test_our_hosts_refuse_gadgets_that_they_would_not_run():
    with pytest.raises(ScanError, match="only Gadgetron"):
        chain_xml.properties(chain_xml.shipped("molli").replace(b"KSpaceFiltering", b"Other"))
