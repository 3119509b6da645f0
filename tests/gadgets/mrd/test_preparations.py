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
