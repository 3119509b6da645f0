"""STONE, MOLLI and saturation recovery are told apart."""

import magnetisation
import numpy as np
import pytest

from stillheart.models import fit_t1


@pytest.mark.parametrize(
    ("timed", "first"), [(False, 0), (True, 0), (True, 1)], ids=["untimed", "timed", "no reference"]
)
def test_one_image_to_an_inversion_gets_no_look_locker_correction(timed, first):
    curves = magnetisation.stone(1200)
    frames, time_s = np.abs(curves.frames(0.02))[first:], curves.time_s[first:] if timed else None
    fit = fit_t1(frames, curves.ti_ms[first:], time_s=time_s)
    assert not fit.recovery.look_locker
    assert np.median(fit.t1_ms) == pytest.approx(1200, rel=0.005)


def test_the_setting_overrules_what_is_recognised():
    curves = magnetisation.stone(1200)
    fit = fit_t1(np.abs(curves.frames(0.02)), curves.ti_ms, time_s=curves.time_s, look_locker=True)
    assert np.median(fit.t1_ms) == pytest.approx(0.9 * 1200, rel=0.005)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(("scheme", "rate"), [("5(3)3", 70), ("5(3)5", 70), ("5(1)1(1)1", 70), ("8", 30)])
def test_a_molli_is_never_taken_for_it(scheme, rate, timed):
    curves = magnetisation.molli(scheme, rate, 1500, 250, flip_deg=5)  # whose B / A is that of STONE
    fit = fit_t1(np.abs(curves.frames(0.02)), curves.ti_ms, time_s=curves.time_s if timed else None)
    assert fit.recovery.look_locker


@pytest.mark.parametrize("time_s", [None, -5.0, 20.0], ids=["untimed", "first", "last"])
def test_nor_is_a_molli_with_a_frame_at_equilibrium(time_s):
    curves = magnetisation.molli("5(3)3", 70, 1100, 45)
    frames = np.abs(curves.frames(0.02))
    times_s = None if time_s is None else [*curves.time_s, time_s]
    fit = fit_t1([*frames, frames[0] * 1.2], [*curves.ti_ms, 30000], time_s=times_s)
    assert fit.recovery.look_locker
    assert fit.valid.all()


@pytest.mark.parametrize("noise", [0.005, 0.08])
@pytest.mark.parametrize("t1_ms", [400, 1200])
def test_saturation_recovery_is_refused_by_name(t1_ms, noise):
    ts_ms = np.array([10000, *range(130, 700, 70)], float)
    curves = magnetisation.Curves(1 - 0.97 * np.exp(-ts_ms[:, None] / t1_ms), ts_ms, None)
    with pytest.raises(ValueError, match=r"saturation recovery.*chain sasha"):
        fit_t1(np.abs(curves.frames(noise)), ts_ms)


@pytest.mark.parametrize(("t1_ms", "efficiency"), [(120, 0.96), (180, 0.6), (1000, 0.6)])
def test_a_very_short_t1_or_a_poor_inversion_is_not(t1_ms, efficiency):
    curves = magnetisation.molli("4(1)3(1)2", 60, t1_ms, 60, efficiency=efficiency)
    assert fit_t1(np.abs(curves.frames(0.05)), curves.ti_ms, time_s=curves.time_s).valid.mean() > 0.99


def test_every_stone_series_is_recognised_and_no_real_molli(shared):
    paths = [*shared.glob("*/invivo/stone_*.npz"), *shared.glob("*/invivo/molli_*.npz")]
    assert len(paths) > 10
    for path in paths:
        data = np.load(path)
        assert fit_t1(data["images"], data["ti_ms"]).recovery.look_locker == path.name.startswith("molli")
