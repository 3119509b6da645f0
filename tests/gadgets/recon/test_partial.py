"""Frames that were reconstructed from part of their k-space, as Gadgetron does when a scan is stopped."""

import dataclasses
import io

import numpy as np
import pytest

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import CALIBRATION, FIRST_OF_FRAME, LAST_OF_FRAME, NOISE, frame_key
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.pipeline import process, replies
from stillheart.gadgets.recon.partial import FOLDED, LACKS_LINES, PartialStage
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.results import LEFT_OUT_KEY, PARTIAL_KEY
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import flow
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.gadgets.verdict import Outcome
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate

SMALL = Sampling((64, 80), n_coils=4)


def reconstructed(sequence):
    scan = simulate(sequence, sampling=SMALL).scan()
    items = list(flow(scan.items, [ReconStage(scan.header)]))
    lines = [item for item in items if isinstance(item, Readout) and not item.head.flags & NOISE]
    return scan.header, lines, [item for item in items if isinstance(item, Image)]


@pytest.fixture(scope="module")
def molli():
    return reconstructed("molli")


@pytest.fixture(scope="module")
def cines():
    return reconstructed("tagging")


def recorded(shared, name):
    data = (shared / "cases" / "gadgetron" / f"{name}.to_gadget.bin").read_bytes()
    _, header, *items = wire.Reader(io.BytesIO(data))
    return header, items


def reasons(header, items):
    return [item.meta.get(PARTIAL_KEY) for item in flow(items, [PartialStage(header)]) if isinstance(item, Image)]


def with_heads(images, lines):
    heads = [line.head for line in lines if not line.head.flags & CALIBRATION]
    return [
        dataclasses.replace(image, readout_heads=tuple(h for h in heads if frame_key(h.idx) == frame_key(image.head)))
        for image in images
    ]


def weighted(image, weights, form=np.asarray):
    spectrum = np.fft.fft2(image.data[0, 0]) * np.fft.ifftshift(weights)[:, None]
    return Image.of(form(np.fft.ifft2(spectrum).astype(np.complex64)), image.head, {})


def test_a_recorded_stopped_molli_is_mapped_without_its_last_frame(shared):
    header, items = recorded(shared, "molli_stopped_in_last_frame")
    results = {reply.name: reply for reply in replies(items, header, Settings("molli"))}
    wall = results["SEGMENTATION"].image.data == 2
    assert np.median(results["T1"].image.data[wall]) == pytest.approx(996, rel=0.05)
    assert results["T1"].verdict.outcome is results["ORIG"].verdict.outcome is Outcome.INCOMPLETE
    assert results["MOCO"].image.meta[LEFT_OUT_KEY] == LACKS_LINES


@pytest.mark.parametrize(
    ("name", "reason"), [("tracking_stopped_in_second_view", LACKS_LINES), ("tracking_separate_calibration", FOLDED)]
)
def test_recorded_cines_that_are_partial_or_folded_give_no_model(shared, name, reason):
    header, items = recorded(shared, name)
    with pytest.raises(ScanError, match=f"No tracking model.*{reason}"):
        list(process(items, header, Settings("tracking")))


def test_recorded_whole_cines_are_sound(shared):
    assert reasons(*recorded(shared, "tracking_whole_no_heart_rate")) == [None] * 40


def test_an_image_array_gives_each_image_its_readouts_headers(transcript):
    *_, last = wire.Reader(io.BytesIO(transcript("imagearray_n3.to_gadget.bin")))
    lines = [(head.idx.repetition, head.idx.kspace_encode_step_1) for head in last.readout_heads]
    assert lines == [(2, line) for line in range(0, 24, 2)]


@pytest.mark.parametrize(("n_lost", "n_partial"), [(0, 0), (1, 1), (30, 8), (400, 20)])
def test_the_readouts_headers_show_where_a_cine_was_stopped(cines, n_lost, n_partial):
    header, lines, images = cines
    found = reasons(header, with_heads(images, lines[: len(lines) - n_lost]))
    assert found == [None] * (40 - n_partial) + [LACKS_LINES] * n_partial


def test_the_readouts_headers_give_the_heart_rate(cines):
    _, lines, images = cines
    direct, behind_gadgetron = Pulse(), Pulse()
    list(flow(lines, [direct]))
    list(flow(with_heads(images, lines), [behind_gadgetron]))
    assert 600 < behind_gadgetron.beat_ms(images[0]) == direct.beat_ms(images[0])


def test_cines_that_end_between_two_phases_give_no_model(cines):
    header, _, images = cines
    with pytest.raises(ScanError, match="after 18 of a view's 20 phases"):
        list(process(images[:-2], header, Settings("tracking")))


@pytest.mark.parametrize(("form", "share"), [(np.asarray, 0.3), (np.asarray, 0.9), (np.abs, 0.2), (np.abs, 0.6)])
def test_the_image_alone_shows_a_stopped_frame(molli, form, share):
    header, _, images = molli
    whole = [weighted(image, np.ones(64), form) for image in images[:-1]]
    assert reasons(header, [*whole, weighted(images[-1], np.arange(64) < share * 64, form)]) == [None] * 7 + [
        LACKS_LINES
    ]


@pytest.mark.parametrize("form", [np.asarray, np.abs])
@pytest.mark.parametrize("weights", [np.arange(64) >= 24, abs(np.arange(64) - 32) < 20, np.hanning(64)])
def test_partial_fourier_interpolation_and_filters_delay_no_frame(molli, weights, form):
    header, _, images = molli
    stage = PartialStage(header)
    for image in (weighted(image, weights, form) for image in images):
        assert [out is image for out in stage.push(image)] == [True]


def test_a_brief_frame_is_partial_only_if_the_scan_ends_with_it(molli):
    images = [
        Image.of(image.data, image.head, {"acquisition_time_range": ["1000", str(1000 + span)]})
        for image, span in zip(molli[2], (80, 60, 60, 55))
    ]
    assert reasons(Header(), images) == [None, None, None, LACKS_LINES]


@pytest.mark.parametrize("flagged", [True, False])
def test_our_own_reconstruction_misses_the_last_line(molli, flagged):
    header, lines, _ = molli
    kept = [Readout(type(line.head).from_buffer_copy(line.head), line.data) for line in lines[:-1]]
    for line in kept * (not flagged):
        line.head.flags &= ~(FIRST_OF_FRAME | LAST_OF_FRAME)
    with pytest.raises(ScanError, match=r"lack lines.*set 7"):
        list(flow(kept, [ReconStage(header)]))
