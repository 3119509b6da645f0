"""Preparation times from the header's list."""

import disc
import ismrmrd
import numpy as np
import pytest
from support import by_name, mrd_header

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import SATURATION, T2_PREPARATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings

TI_MS = [float(ti_ms) for ti_ms in disc.MOLLI_TI_MS]


def listing(ti_ms, **counts):
    return Header(ismrmrd.xsd.ToXML(mrd_header(ti_ms, **counts)).encode())


def numbered(numbers, counter="set", meta=None):
    return [Image.of(np.ones((2, 2)), ismrmrd.ImageHeader(), meta or {}, **{counter: n}) for n in numbers]


@pytest.mark.parametrize("counter", ["set", "contrast", "repetition"])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("lost", [0, 3, 7])
def test_a_lost_frame_shifts_no_inversion_time(counter, declared, lost):
    header, numbers = listing(TI_MS, **{counter: 8} if declared else {}), [n for n in range(8)[::-1] if n != lost]
    assert preparation_times_ms(INVERSION, numbered(numbers, counter), header).tolist() == [TI_MS[n] for n in numbers]


@pytest.mark.parametrize(("ti_ms", "counts"), [(TI_MS * 2, {"set": 8}), (TI_MS * 2, {}), (TI_MS[:7], {"set": 8})])
def test_a_list_of_another_length_than_the_series_gives_no_inversion_times(ti_ms, counts):
    with pytest.raises(ScanError, match="no inversion times"):
        preparation_times_ms(INVERSION, numbered(range(8)), listing(ti_ms, **counts))


def test_frames_that_count_from_one_get_the_list_in_their_order():
    times_ms = preparation_times_ms(SATURATION, numbered([3, 1, 2]), listing([10000, 200, 400]))
    assert times_ms.tolist() == [400, 10000, 200]


def test_a_garbled_time_of_another_kind_stops_no_scan():
    images = numbered(range(8), meta={T2_PREPARATION.keys[0]: "none", "EchoTime": "short"})
    assert preparation_times_ms(INVERSION, images, listing(TI_MS)).tolist() == TI_MS


def test_a_molli_that_has_lost_a_frame_keeps_its_map():
    series = disc.molli()
    head = ismrmrd.ImageHeader(field_of_view=(*np.multiply(series.images.shape[1:], series.pixel_mm)[::-1], 8))
    images = [Image.of(np.abs(frame), head, {}, set=n) for n, frame in enumerate(series.images)]
    (whole,), (short,) = (
        by_name(process(frames, listing(TI_MS, set=8), Settings("molli")))["T1"]
        for frames in (images, images[:2] + images[3:])
    )
    assert short.meta["StillheartVerdict"] == "incomplete"
    fitted = whole.data > 0
    assert np.median(np.abs(short.data[fitted] / whole.data[fitted] - 1)) < 0.02


def with_parameters(name, first, values, ti_ms=(), **counts):
    header = mrd_header(list(ti_ms), **counts)
    parameters = [ismrmrd.xsd.userParameterDoubleType(name=f"{name}_{n}", value=v) for n, v in enumerate(values, first)]
    header.userParameters = ismrmrd.xsd.userParametersType(userParameterDouble=parameters)
    return Header(ismrmrd.xsd.ToXML(header).encode())


@pytest.mark.parametrize(("first", "values"), [(0, [0, 25, 55]), (1, [0, 25, 55]), (1, [0, 25, 55, 0]), (1, [25, 55])])
def test_t2_preparation_times_may_count_from_zero_or_one(first, values):
    header = with_parameters("T2PrepDuration", first, values, set=3)
    assert preparation_times_ms(T2_PREPARATION, numbered([2, 0, 1]), header).tolist() == [55, 0, 25]


@pytest.mark.parametrize(
    ("listed_ms", "own_us", "wanted_ms"),
    [
        ([], [0, 200_000, 400_500], [10000, 200, 400.5]),
        ([], [600_000] * 3, [10000, 600, 600]),
        ([], [200_000, 400_000, 0], [200, 400, 10000]),
        ([200, 400], [0, 0, 0], [10000, 200, 400]),
        ([200, 400, 0, 0], [0, 1, 2], [10000, 200, 400]),
        ([0, 200, 400], [0, 0, 0], [10000, 200, 400]),
        ([200, 400], [0, 0, 1_300_000], [10000, 200, 1300]),
    ],
)
def test_saturation_times_come_from_user_int_7_or_else_sat_rec_time(listed_ms, own_us, wanted_ms):
    images = numbered(range(3))
    for image, time_us in zip(images, own_us):
        image.head.user_int[7] = time_us
    header = with_parameters("SatRecTime", 1, listed_ms, set=3)
    assert preparation_times_ms(SATURATION, images, header).tolist() == wanted_ms


def along_contrast(beats, lost=None):
    images = numbered(range(len(beats)), "contrast")
    for image, beat in zip(images, beats):
        image.head.acquisition_time_stamp = 400 * beat
    return [image for image in images if image.head.contrast != lost]


@pytest.mark.parametrize(
    ("beats", "first_ms", "lost", "wanted_ms"),
    [
        ([0, 1, 2, 6, 7], [100, 180], None, [100, 1100, 2100, 180, 1180]),
        ([0, 1, 3, 7, 8], [100, 180], None, [100, 1100, 3100, 180, 1180]),
        ([0, 1, 3, 4, 6], [100, 180, 260], None, [100, 1100, 180, 1180, 260]),
        ([0, 1, 2, 6, 7], [100, 180], 1, [100, 2100, 180, 1180]),
        ([0, 1, 2, 6, 7], [100, 180], 3, [100, 1100, 2100, np.nan]),
        ([0, 1, 2, 6, 7], [100, 180], 0, [np.nan, np.nan, 180, 1180]),
    ],
)
def test_one_listed_time_for_each_inversion_goes_on_by_the_stamps(beats, first_ms, lost, wanted_ms):
    found_ms = preparation_times_ms(INVERSION, along_contrast(beats, lost)[::-1], listing(first_ms, contrast=5))
    np.testing.assert_array_equal(found_ms[::-1], wanted_ms)


@pytest.mark.parametrize("beats", [[0] * 5, [0, 1, 2, 3, 4], [0, 2, 3, 5, 6]])
def test_stamps_that_do_not_show_the_listed_inversions_give_no_times(beats):
    with pytest.raises(ScanError, match=r"do not show 2 trains.*ti_ms="):
        preparation_times_ms(INVERSION, along_contrast(beats), listing([100, 180], contrast=5))
