"""The wire format, against traffic recorded from Gadgetron 4.7.2."""

import io
import struct

import numpy as np
import pytest

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import preparation_times_ms
from stillheart.gadgets.mrd.records import PIXEL_TYPES, Image
from stillheart.gadgets.mrd.timing import INVERSION, TICKS_PER_DAY


def read(data):
    return list(wire.Reader(io.BytesIO(data)))


@pytest.mark.parametrize("name", ["images.to_gadget", "imagearray.to_gadget", "imagearray_n3.to_gadget"])
def test_images_and_image_arrays_give_the_same_frames(transcript, name):
    _, header, *images = read(transcript(f"{name}.bin"))
    assert header.numbers("sequenceParameters/TI") == [100, 180]
    assert [np.unravel_index(np.abs(i.data).argmax(), i.data.shape) for i in images] == [
        (0, 0, 9, 18 + r) for r in range(3)
    ]
    assert [tuple(image.head.position) for image in images] == [(1.5, -2.5, 10 + r) for r in range(3)]
    assert images[0].meta["GADGETRON_DataRole"] == "Image"


@pytest.mark.parametrize("name", ["raw.to_gadget", "images.from_client", "error.from_gadget", "error.to_client"])
def test_recorded_traffic_is_written_back_byte_for_byte(transcript, name):
    data = transcript(f"{name}.bin")
    assert b"".join(map(wire.encode, read(data))) + wire.CLOSE == data


@pytest.mark.parametrize("dtype", PIXEL_TYPES.values())
def test_every_pixel_type_survives(dtype):
    image = Image.of(np.arange(6).reshape(2, 3).astype(dtype), bytes(198), {"note": "a < é"})
    (back,) = read(wire.encode(image) + wire.CLOSE)
    assert (back.data.dtype, back.meta, tuple(back.head.matrix_size)) == (dtype, image.meta, (3, 2, 1))
    np.testing.assert_array_equal(back.data, image.data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "ended before the close"),
        (struct.pack("<HI", 5, 10) + b"abc", "ended before the close"),
        (struct.pack("<H", 77), "Unknown message id 77"),
        (struct.pack("<HI", 3, 2**31), "limit"),
        (struct.pack("<HQ", 1024, 2**40), "dimensions"),
        (struct.pack("<H", 1050), "after Gadgetron's reconstruction"),
    ],
)
def test_a_broken_stream_is_an_error(data, message):
    with pytest.raises(ScanError, match=message):
        read(data)


@pytest.mark.parametrize("offset", [0, TICKS_PER_DAY - 101_000], ids=["by day", "across midnight"])
def test_inversion_times_follow_gadgetrons_rule(transcript, offset):
    _, header, *images = read(transcript("molli.to_gadget.bin"))
    for image in images:
        image.head.acquisition_time_stamp = (image.head.acquisition_time_stamp + offset) % TICKS_PER_DAY
    assert preparation_times_ms(INVERSION, images, header).tolist() == [100, 1100, 2100, 3100, 4100, 180, 1180, 2180]


def test_the_headers_list_is_used_only_if_each_frame_has_an_entry():
    header = Header(b"<h><odd/><sequenceParameters><TI>10</TI><TI>20</TI></sequenceParameters></h>")
    images = [Image.of(np.ones((2, 2)), bytes(198), {}, set=n) for n in (1, 0, 2)]
    assert preparation_times_ms(INVERSION, images[:2], header).tolist() == [20, 10]
    with pytest.raises(ScanError, match="no inversion times"):
        preparation_times_ms(INVERSION, images, header)
