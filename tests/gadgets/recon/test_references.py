"""Shots and references that nothing marks."""

import functools

import numpy as np
import pytest
from support import by_name

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.files.survey import survey
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.recon.references import references_among
from stillheart.gadgets.settings import Settings
from stillheart.models import average_shots
from stillheart.simulator.exam import simulate_from

SMALL = {"shape": (72, 96), "n_coils": 4}
# The simulator gives each shot an even place, and its reference the next.
ORDERS = {
    "shot first": list(range(12)),
    "reference first": [n ^ 1 for n in range(12)],
    "all references first": [*range(1, 12, 2), *range(0, 12, 2)],
    "first shot lost": list(range(1, 12)),
    "second shot lost": [0, 1, *range(3, 12)],
    "reference lost": [0, *range(2, 12)],
    "a shot of two pairs lost": [0, 1, 3],
}


@functools.cache
def simulated(sequence, **options):
    scanner = simulate_from(sequence, 2, **SMALL, **options)
    frames = np.array([image.data[0, 0] for image in scanner.scan(images=True).items])
    return frames, scanner.protocol.planes[0].pixel_mm(SMALL["shape"])


def pairs(n_shots=6):
    return simulated("average", n_shots=n_shots, references="set")


def found(frames, stated=None, ti_ms=None):
    return references_among(list(scan_from_arrays(frames, (2, 2), ti_ms).items), stated).tolist()


@pytest.mark.parametrize("stated", [None, True])
@pytest.mark.parametrize("gain", [0.2, 1, 5])
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_references_are_known_wherever_they_lie_and_however_bright(order, gain, stated):
    frames = pairs()[0].copy()
    frames[1::2] *= gain
    assert found(frames[order], stated) == [n % 2 == 1 for n in order]


@pytest.mark.parametrize(("order", "settings"), [("reference first", {"references": True}), ("second shot lost", {})])
def test_the_average_of_an_archive_is_that_of_its_shots(tmp_path, order, settings):
    frames, pixel_mm = pairs()
    np.savez(tmp_path / "scan.npz", images=frames[ORDERS[order]], pixel_mm=pixel_mm)
    scan = read_scan(tmp_path / "scan.npz", "average")
    (mean,) = by_name(process(scan.items, scan.header, Settings("average", **settings)))["AVERAGE"]
    shots = frames[[n for n in ORDERS[order] if n % 2 == 0]]
    np.testing.assert_allclose(mean.physical(), average_shots(shots, pixel_mm).average, atol=1e-6)


@pytest.mark.parametrize("spoil", [0, np.nan, 4])
def test_a_spoiled_frame_confuses_no_other(spoil):
    frames = pairs()[0].copy()
    frames[4] *= spoil
    assert np.delete(found(frames), 4).tolist() == [n % 2 == 1 for n in range(12) if n != 4]


def test_neither_shots_alone_nor_a_first_pass_have_references():
    first_pass = simulated("perfusion", n_slices=1, n_beats=30)[0]
    for frames in (pairs()[0][::2], *(first_pass[:end] for end in range(10, 31, 2))):
        assert not any(found(frames))


def test_references_that_are_stated_but_do_not_show_are_refused():
    with pytest.raises(ScanError, match="do not show two contrasts"):
        found(pairs()[0][::2], stated=True)


def test_contrasts_that_differ_only_in_brightness_need_their_inversion_times():
    frames = pairs()[0][::2] * np.array([0.3, 1] * 3)[:, None, None]
    with pytest.raises(ScanError, match="not which of them had the inversion"):
        found(frames)
    assert found(frames, ti_ms=[0, 300] * 3) == [True, False] * 3


@pytest.mark.parametrize("order", [list(range(34)), [n ^ 1 for n in range(34)], [*range(9), *range(10, 34)]])
@pytest.mark.parametrize("timed", [True, False])
def test_an_exam_takes_seventeen_pairs_for_late_enhancement(tmp_path, order, timed):
    frames, pixel_mm = pairs(17)
    times = {"time_s": 0.9 * np.arange(len(order))} if timed else {}
    np.savez(tmp_path / "scan.npz", images=frames[order], pixel_mm=pixel_mm, **times)
    assert [chain for chain, _ in survey([tmp_path]).scans] == ["average"]
