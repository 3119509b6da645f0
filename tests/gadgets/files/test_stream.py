"""A file that holds an MRD stream reads as the same scan in HDF5 does."""

import pytest

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.survey import survey
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.wire import CLOSE, ChainName, encode
from stillheart.simulator.exam import simulate_from


@pytest.fixture(scope="module", params=[False, True], ids=["raw", "images"])
def messages(request):
    scan = simulate_from("molli", 0, shape=(48, 64)).scan(images=request.param)
    return [encode(each) for each in (scan.header, *scan.items)]


@pytest.mark.parametrize(
    ("start", "end"), [(b"", CLOSE), (b"", b""), (encode(ChainName("molli")), CLOSE)], ids=range(3)
)
def test_a_stream_is_read_and_recognised(tmp_path, messages, start, end):
    (path := tmp_path / "scan.h5").write_bytes(start + b"".join(messages) + end)
    ((chain, found),) = survey([tmp_path]).scans
    scan = read_scan(path, "molli")
    assert (chain, found.traits.n_frames) == ("molli", 8)
    assert [encode(each) for each in (scan.header, *scan.items)] == messages


def test_a_cut_stream_and_a_second_scan_are_errors(tmp_path, messages):
    whole = b"".join(messages)
    for content, cause in ((whole[:-9], "ends within a message"), (2 * (whole + CLOSE), "goes on after its first")):
        (path := tmp_path / "scan").write_bytes(content)
        with pytest.raises(ScanError, match=cause):
            list(read_scan(path, "molli").items)
