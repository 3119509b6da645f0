import numpy as np
import pytest

from stillheart.models import SaturationRecovery
from stillheart.models.perfusion.concentration import BLOOD_T2_MS, Conversion


def test_a_spoiled_readout_follows_its_closed_form():
    sequence, rate = SaturationRecovery(110, 14, 2.5, 30, 5), 6.0
    for density, flip, start in ((False, np.radians(14), 1 - np.exp(-rate * 0.0375)), (True, np.radians(5), 1)):
        e = np.exp(-rate * 0.0025)
        a = e * np.cos(flip)
        expected = np.sin(flip) * (start * a**29 + (1 - e) * (1 - a**29) / (1 - a))
        assert sequence.signal(rate, proton_density=density) == pytest.approx(expected)


def test_a_long_balanced_readout_reaches_the_steady_state():
    e1, e2, flip = np.exp(-0.0019 * 20), np.exp(-1.9 / BLOOD_T2_MS), np.radians(50)
    steady = np.sin(flip) * (1 - e1) * np.sqrt(e2) / (1 - (e1 - e2) * np.cos(flip) - e1 * e2)
    assert SaturationRecovery(1000, 50, 1.9, 500, balanced=True).signal(20.0, blood=True) == pytest.approx(steady, 1e-3)


def test_balanced_proton_density_frames_have_half_the_signal_of_spoiled_ones():
    balanced, spoiled = (
        SaturationRecovery(110, 50, 2.5, 8, 5, balanced=True, pd_spoiled=each) for each in (False, True)
    )
    ratio = balanced.signal(1.0, proton_density=True) / spoiled.signal(1.0, proton_density=True)
    assert ratio == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("t1_ms", [400, 1900])
@pytest.mark.parametrize("readout", [{"te_ms": 1.0}, {"balanced": True}])
def test_proton_density_or_the_baseline_t1_give_the_concentration_whatever_that_t1(readout, t1_ms):
    sequence = SaturationRecovery(100, 20, 2.5, 30, 5, baseline_t1_ms=(1000, t1_ms), **readout)
    agent_mmol_l, rate = np.array([0, 0, 0.3, 3.0]), 1000 / t1_ms
    signal = 7 * sequence.signal(rate + 4.5 * agent_mmol_l, blood=True, added_per_s=4.5 * agent_mmol_l)
    for density in (None, 7 * sequence.signal(rate, proton_density=True, blood=True)):
        found = Conversion(sequence, signal[0], density, blood=True).concentration_mmol_l(signal, 2)
        assert found == pytest.approx(agent_mmol_l, rel=2e-3)


@pytest.mark.parametrize(
    "wrong",
    [{"baseline_t1_ms": (1.05, 1.6)}, {"baseline_t1_ms": (1050,)}, {"te_ms": 0.001}, {"n_ramp_pulses": 0}],
    ids=str,
)
def test_a_wrong_parameter_is_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        SaturationRecovery(110, **wrong)
