"""T1 after short rests, against curves from the Bloch equations."""

import magnetisation
import numpy as np
import pytest

from stillheart.models import fit_t1
from stillheart.models.relaxometry.rests import Rests, trains_of
from stillheart.models.relaxometry.untimed import rest_bias

SCHEMES = ("5(3)3", "3(3)3(3)5", "4(1)3(1)2")
NATIVE, POST_CONTRAST = ([1150, 1900], [45, 200]), ([480, 300], [42, 150])  # T1 and T2 of muscle and blood


def medians(fit):
    return np.median(fit.t1_ms.reshape(2, -1), axis=1)


def fitted(scheme, rate, tissues=NATIVE, rest_beats=None, **options):
    curves = magnetisation.molli(scheme, rate, *tissues, rest_beats=rest_beats)
    return fit_t1(np.abs(curves.frames(0.005)), curves.ti_ms, time_s=curves.time_s, **options)


@pytest.mark.parametrize("tissues", [NATIVE, POST_CONTRAST], ids=["native", "post-contrast"])
@pytest.mark.parametrize("rate", [40, 60, 80, 100, 120])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_short_rests_read_as_long_ones(scheme, rate, tissues):
    fit, wanted = fitted(scheme, rate, tissues), fitted(scheme, rate, tissues, rest_beats=60, short_rests=False)
    assert (fit.rests, fit.valid.all()) == (Rests.TIMED, True)
    assert (np.abs(medians(fit) / medians(wanted) - 1) < [0.02, 0.04]).all()


def test_after_long_rests_the_fit_is_the_plain_one():
    carried, plain = (fitted("3(3)3(3)5", 90, rest_beats=60, short_rests=on) for on in (True, False))
    np.testing.assert_allclose(carried.t1_ms, plain.t1_ms, rtol=1e-3)


def test_the_plain_fit_reads_a_long_t1_low_as_a_scanner_does():
    plain = fitted("3(3)3(3)5", 90, short_rests=False)
    assert plain.rests is Rests.IGNORED
    assert (medians(plain) / medians(fitted("3(3)3(3)5", 90)) < [0.97, 0.88]).all()


def test_a_frame_that_is_left_out_still_counts_as_a_readout():
    curves = magnetisation.molli("4(1)3(1)2", 100, *NATIVE)
    frames, used = np.abs(curves.frames(0.005)), np.arange(9) != 3
    whole = fit_t1(frames, curves.ti_ms, time_s=curves.time_s)
    frames[3] = 50
    left_out = fit_t1(frames, curves.ti_ms, time_s=curves.time_s, used=used)
    np.testing.assert_array_equal(left_out.recovery.timing.rest_ms, whole.recovery.timing.rest_ms)
    np.testing.assert_allclose(medians(left_out), medians(whole), rtol=0.02)


def test_the_frames_times_are_believed_whatever_the_pixels_show():
    rested = magnetisation.molli("5(3)3", 90, *NATIVE, rest_beats=60)
    frames, short_s = np.abs(rested.frames(0.02, n_columns=40)), magnetisation.molli("5(3)3", 90, *NATIVE).time_s
    assert fit_t1(frames, rested.ti_ms, time_s=short_s).rests is Rests.TIMED


@pytest.mark.parametrize("time_s", [None, np.zeros(8), np.arange(8.0)], ids=["none", "all equal", "even steps"])
def test_rests_are_never_assumed(time_s):
    curves = magnetisation.molli("5(3)3", 90, *NATIVE)
    fit = fit_t1(np.abs(curves.frames(0.005)), curves.ti_ms, time_s=time_s)
    assert (fit.rests, fit.recovery.look_locker) == (Rests.UNKNOWN, True)
    np.testing.assert_array_equal(fit.t1_ms, fitted("5(3)3", 90, short_rests=False).t1_ms)


def test_one_inversion_has_no_rests_to_know():
    curves = magnetisation.molli("6", 70, *NATIVE)
    assert fit_t1(np.abs(curves.frames(0.005)), curves.ti_ms).rests is Rests.IGNORED


def test_shmolli_needs_no_times():
    curves = magnetisation.molli("5(1)1(1)1", 70, *NATIVE)
    untimed = fit_t1(np.abs(curves.frames(0.005)), curves.ti_ms)
    assert untimed.rests is Rests.SHMOLLI
    np.testing.assert_allclose(untimed.t1_ms, fitted("5(1)1(1)1", 70).t1_ms, rtol=1e-3)


def test_the_inversion_times_give_the_trains_in_any_order():
    ti_ms = np.array([100, 180, 260, 765, 845, 918, 1430, 1502, 2093.0])[::-1]
    assert [ti_ms[train].tolist() for train in trains_of(ti_ms)] == [
        [100, 765, 1430, 2093],
        [180, 845, 1502],
        [260, 918],
    ]


def test_frames_in_the_order_of_the_scan_keep_their_trains_despite_an_uneven_pulse():
    assert trains_of(np.array([100, 700, 1400, 180, 760, 1290, 1990.0])) == [[0, 1, 2], [3, 4, 5, 6]]


@pytest.mark.parametrize("rest_beats", [2, 3, 4, 60])
def test_untimed_blood_shows_its_rests_and_what_they_cost(rest_beats):
    curves = magnetisation.molli("5(3)3", 90, *NATIVE, flip_deg=20, rest_beats=rest_beats)
    frames = np.abs(curves.frames(0.01))
    plain, carried = fit_t1(frames, curves.ti_ms), fit_t1(frames, curves.ti_ms, time_s=curves.time_s)
    bias = rest_bias(plain.recovery, *frames.reshape(8, 2, -1).swapaxes(0, 1))
    if rest_beats == 60:
        assert bias is None
    else:
        assert (bias.rest_beats, bias.beats_a_minute) == (rest_beats, pytest.approx(90))
        assert (bias.wall_ms, bias.blood_ms) == pytest.approx(medians(carried) - medians(plain), abs=1)


def test_the_fast_heart_reads_as_its_twin_with_long_rests(shared):
    found_ms = []
    for name in ("molli_fast_heart", "molli_fast_heart_long_rests"):
        data = np.load(shared / "cases" / "patients" / f"{name}.npz")
        fit = fit_t1(data["images"], data["ti_ms"], time_s=data["time_s"])
        found_ms.append([np.median(fit.t1_ms[data["labels"] == label]) for label in (5, 6)])
    np.testing.assert_allclose(*found_ms, rtol=0.01)
