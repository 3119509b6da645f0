"""Streams as the vendors' converters write them: their clocks, their identity, and their several series."""

import dataclasses

import disc
import ismrmrd
import numpy as np
import pytest
from support import by_name

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import preparation_times_ms
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.timing import INVERSION, Tick, elapsed_ms, times_s
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.recon.clock import ClockStage
from stillheart.gadgets.recon.identity import IdentityStage
from stillheart.gadgets.recon.incoming import Aside
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import flow

BEATS, TRAINS = np.array([0, 1, 2, 3, 4, 8, 9, 10]), np.array([0] * 5 + [1] * 3)
FIRST_TI_MS = 100 + 80 * TRAINS


def header(vendor="", more="", **counts):
    limits = "".join(f"<{name}><maximum>{n - 1}</maximum></{name}>" for name, n in counts.items())
    system = f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation>"
    return Header(f"<h>{system}<encoding><encodingLimits>{limits}</encodingLimits></encoding>{more}</h>".encode())


def image(meta=None, pixels=None, **fields):
    return Image.of(
        np.ones((8, 8), np.float32) if pixels is None else pixels, ismrmrd.ImageHeader(), meta or {}, **fields
    )


def edited(source, meta=None, data=None, **fields):
    return Image.of(source.data if data is None else data, source.head, source.meta if meta is None else meta, **fields)


def true_ti_ms(beat_ms):
    return FIRST_TI_MS + beat_ms * (BEATS - 8 * TRAINS)


def molli(tick_ms, beat_ms=900, stated=False):
    """A 5(3)3 scheme at nine in the morning, timed by Gadgetron's rule."""
    return [
        image(
            {"InversionTime": str(true_ti_ms(beat_ms)[n])} if stated else {},
            set=n,
            acquisition_time_stamp=round((32_400_000 + beat_ms * BEATS[n]) / tick_ms) % 2**32,
            user_int=(0, 0, 0, 0, FIRST_TI_MS[n], TRAINS[n], 0, 0),
        )
        for n in range(8)
    ]


def first_pass(tick_ms, beat_ms, n_turns=1):
    """With two turns, two slices take every second beat each."""
    return [
        image(
            slice=n % n_turns,
            repetition=n // n_turns,
            acquisition_time_stamp=round((32_400_000 + beat_ms * n + 150) / tick_ms),
            physiology_time_stamp=(round(150 / tick_ms), 0, 0),
        )
        for n in range(12)
    ]


def entered(chain, head, items, **settings):
    settings = Settings(chain, **settings)
    return list(flow(items, [IdentityStage(head, settings.chain.frames), ClockStage(head, settings)]))


LISTED = "<sequenceParameters>" + "".join(f"<TI>{ms}</TI>" for ms in true_ti_ms(900)) + "</sequenceParameters>"


@pytest.mark.parametrize(
    ("head", "images", "settings"),
    [
        (header("Siemens Healthineers"), molli(2.5), {}),
        (header(), molli(2.5), {}),
        (header("PHILIPS"), molli(1), {"tick_ms": 1}),
        (header("PHILIPS"), molli(1, stated=True), {}),
        (header("", LISTED, set=8), molli(1), {}),
        (header("UIH"), molli(0.001, stated=True)[::-1], {}),
    ],
)
def test_times_are_right_whatever_gives_the_tick(head, images, settings):
    found = sorted(entered("molli", head, images, **settings), key=lambda each: Tick.of(each).ms > 0)
    numbers = [each.head.set for each in found]
    assert preparation_times_ms(INVERSION, found, head) == pytest.approx(true_ti_ms(900)[numbers], abs=2)
    start = found[numbers.index(0)].head.acquisition_time_stamp
    assert times_s(found, start) == pytest.approx(0.9 * BEATS[numbers], abs=0.002)


@pytest.mark.parametrize(
    ("vendor", "images", "settings", "cause"),
    [
        ("", molli(1), {}, "would last 2250 ms"),
        ("", molli(1, beat_ms=600), {}, "would last 1500 ms"),
        ("", molli(10), {}, "would last 225 ms"),
        ("SIEMENS", molli(1), {}, "would last 2250 ms"),
        ("PHILIPS", molli(1, beat_ms=500), {}, "not on record"),
        ("GE MEDICAL SYSTEMS", molli(1000), {}, "second of the conversion"),
        ("", molli(2.5, beat_ms=600), {"tick_ms": 1}, "would last 240 ms"),
    ],
)
def test_a_doubtful_tick_gives_no_inversion_times(vendor, images, settings, cause):
    with pytest.raises(ScanError, match=f"{cause}.*tick_ms"):
        preparation_times_ms(INVERSION, entered("molli", header(vendor), images, **settings), header(vendor))


def test_stated_inversion_times_outlast_a_setting_that_they_contradict():
    found = entered("molli", header(), molli(2.5, stated=True), tick_ms=1)
    assert "1 ms by the setting tick_ms but 2.5 ms by the inversion times" in Tick.of(found[-1]).note
    assert not times_s(found, 0).any()
    assert preparation_times_ms(INVERSION, found, header()) == pytest.approx(true_ti_ms(900))


@pytest.mark.parametrize(
    ("vendor", "images", "tick_ms"),
    [
        ("", first_pass(1, 900), 0),
        ("", first_pass(2.5, 1000, n_turns=2), 2.5),
        ("SIEMENS", first_pass(2.5, 2000), 2.5),
        ("PHILIPS", [edited(each, {"NominalInterval": "520"}) for each in first_pass(1, 500)], 1),
        ("PHILIPS", [edited(each, {"DicomJson": "e30="}) for each in first_pass(2.5, 900)], 2.5),
    ],
)
def test_the_tick_of_a_first_pass_is_held_against_its_beats(vendor, images, tick_ms):
    assert Tick.of(entered("perfusion", header(vendor), images)[-1]).ms == tick_ms


def test_the_time_from_line_to_line_measures_the_tick():
    heads = (ismrmrd.AcquisitionHeader(acquisition_time_stamp=round(2.7 * n)) for n in range(80))
    items = [*(Readout(head, np.zeros((1, 1), np.complex64)) for head in heads), image()]
    head = header("PHILIPS", "<sequenceParameters><TR>2.7</TR></sequenceParameters>")
    assert Tick.of(entered("perfusion", head, items)[-1]) == Tick(1)


def test_other_ticks_cross_midnight():
    assert elapsed_ms(400, 86_399_500, tick_ms=1) == 900


def exam(measurement, vendor="SIEMENS", table=-1_760_012):
    about = f"<measurementID>{measurement}</measurementID><frameOfReferenceUID>2.25.7</frameOfReferenceUID>"
    head = header(vendor, f"<measurementInformation>{about}</measurementInformation>")
    return Exam.of(head, image(patient_table_position=(0, 0, table)))


def test_siemens_names_the_exam_in_its_measurement_id():
    assert exam("45_10_19_349").digest == exam("45_10_19_352").digest != ""
    assert len({exam(name).digest for name in ("45_10_19_1", "46_10_19_1", "45_11_19_1", "45_10_20_1")}) == 4
    assert not any(exam(name).digest for name in ("45___349", "45_xxxx_xxxx_349", "349"))
    assert not exam("PATIENT_STUDY_", "PHILIPS").digest


def test_a_table_position_may_be_in_micrometres():
    here = exam("45_10_19_1")
    assert not here.mismatch(exam("45_10_19_2", table=-1_760_140))
    assert not here.mismatch(dataclasses.replace(here, table_mm=[0, 0, -1_760_012]))  # as it was once stored
    assert "table has moved" in here.mismatch(exam("45_10_19_2", table=-1_763_012))


def frames_of(items):
    return [each for each in items if isinstance(each, Image)]


@pytest.mark.parametrize("counts", [{}, {"set": 8}], ids=["silent header", "declared"])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("meta", "fields"),
    [
        ({}, {"image_series_index": 2}),
        ({}, {"image_type": ismrmrd.IMTYPE_REAL}),
        ({}, {"contrast": 1}),
        ({"ImageType": ["DERIVED", "PRIMARY", "M", "MOCO"]}, {}),
    ],
)
def test_a_series_that_repeats_the_frames_is_set_aside(meta, fields, interleaved, counts):
    own = molli(2.5, stated=True)
    other = [edited(each, each.meta | meta, 2 * each.data, **fields) for each in own]
    sent = [each for pair in zip(own, other) for each in pair] if interleaved else own + other
    found = entered("molli", header(**counts), sent)
    assert [each.data.max() for each in frames_of(found)] == [1] * 8
    assert sum(isinstance(each, Aside) for each in found) == 8


@pytest.mark.parametrize(
    "unset", [{}, {"set": 0}, {"acquisition_time_stamp": 0}, {"set": 0, "acquisition_time_stamp": 0}]
)
def test_a_series_for_each_inversion_time_is_one_slice(unset):
    sent = [edited(each, image_series_index=n, **unset) for n, each in enumerate(molli(2.5, stated=True))]
    found = frames_of(entered("molli", header(), sent))
    assert (len(found), len({each.key for each in found})) == (8, 1)


def test_echoes_may_be_known_by_their_times_alone():
    sent = [edited(each, {"EchoTime": te_ms}) for each in first_pass(2.5, 900) for te_ms in ("0.8", "1.9")]
    found = entered("perfusion", header(), sent)
    assert [each.meta["EchoTime"] for each in frames_of(found)] == ["0.8"] * 12
    assert sum(isinstance(each, Aside) and each.echo_of is not None for each in found) == 12


def test_series_that_share_a_slice_number_but_lie_apart_are_each_corrected():
    sent = [edited(each, image_series_index=n, position=(0, 0, 10 * n)) for n in (1, 2) for each in molli(2.5)]
    assert [each.key.repeat for each in frames_of(entered("molli", header(set=8), sent))] == [0] * 8 + [1] * 8


def test_the_scanners_corrected_series_and_maps_come_back_and_change_nothing():
    series = disc.molli(breath_mm=0)
    height_mm, width_mm = np.multiply(series.images.shape[1:], series.pixel_mm)
    own = [
        image({"InversionTime": str(ti_ms)}, np.abs(pixels), set=n, field_of_view=(width_mm, height_mm, 8))
        for n, (pixels, ti_ms) in enumerate(zip(series.images, disc.MOLLI_TI_MS))
    ]
    corrected = [edited(each, data=each.data[..., ::-1], image_series_index=2) for each in own]
    named = edited(own[0], {"ImageType": ["DERIVED", "PRIMARY", "T1 MAP"]}, image_series_index=3)
    unnamed = edited(own[0], {}, np.ones((200, 200), np.uint16), image_series_index=4)
    alone, among = (
        by_name(process(sent, header(set=8), Settings("molli"))) for sent in (own, [named, *own, *corrected, unnamed])
    )
    (t1,) = among["T1"]
    assert np.array_equal(t1.data, alone["T1"][0].data)
    assert Reply.read(t1).verdict.outcome is Reply.read(alone["T1"][0]).verdict.outcome
    assert (len(among["ORIG"]), sum(Reply.read(each).is_picture for each in among["ORIG"])) == (18, 8)
    with pytest.raises(ScanError, match="only maps"):
        list(process([named], header(), Settings("molli")))
