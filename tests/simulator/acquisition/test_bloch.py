import dataclasses

import numpy as np
import pytest

from stillheart.simulator.acquisition.bloch import PulseTrain, Spins
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.phantom.tissues import Relaxation

T1_MS, T2_MS, T2_STAR_MS = 1000.0, 50.0, 20.0
RELAXATION = Relaxation(*(np.full(len(Tissue), 1000 / ms) for ms in (T1_MS, T2_MS, T2_STAR_MS)))
LONG = PulseTrain(flip_deg=35, tr_ms=2.5, te_ms=1.25, n_to_centre=3000, n_pulses=3000)
SHORT = dataclasses.replace(LONG, n_to_centre=30, n_pulses=60, balanced=True)
E1, E2, FLIP = np.exp(-2.5 / T1_MS), np.exp(-2.5 / T2_MS), np.radians(35)
WALL, BLOOD = Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD


def test_a_long_spoiled_readout_reaches_ernsts_steady_state():
    steady = np.sin(FLIP) * (1 - E1) / (1 - E1 * np.cos(FLIP))
    assert Spins(RELAXATION).read(LONG, 0.0) == pytest.approx(steady * np.exp(-1.25 / T2_STAR_MS))


def test_a_long_balanced_readout_reaches_the_steady_state_of_free_precession():
    steady = np.sin(FLIP) * (1 - E1) / (1 - (E1 - E2) * np.cos(FLIP) - E1 * E2)
    assert Spins(RELAXATION).read(dataclasses.replace(LONG, balanced=True), 0.0) == pytest.approx(steady * np.sqrt(E2))


def test_a_balanced_readout_decays_smoothly_and_keeps_its_sign():
    echoes = [Spins(RELAXATION).read(dataclasses.replace(SHORT, n_to_centre=n), 0.0)[WALL] for n in range(20, 40)]
    kept = E1 * np.cos(FLIP / 2) ** 2 + E2 * np.sin(FLIP / 2) ** 2  # of the distance to the steady state, each pulse
    steady = Spins(RELAXATION).read(dataclasses.replace(LONG, balanced=True), 0.0)[WALL]
    n_whole = np.arange(20, 40) - 3  # the five pulses of the ramp cost about as much as two whole ones
    expected = steady + (SHORT.full_signal - steady) * kept**n_whole
    assert echoes == pytest.approx(expected, rel=0.01)


def test_a_readout_dims_the_next_frame_of_muscle_but_not_of_blood_that_flows_in():
    read_twice, read_once = Spins(RELAXATION), Spins(RELAXATION)
    for spins in (read_twice, read_once):
        spins.wait_until(0.0)
        spins.prepare(-1.0)
    read_twice.read(SHORT, 1.5)
    ratio = read_twice.read(SHORT, 2.2) / read_once.read(SHORT, 2.2)
    assert (ratio[WALL] < 0.95, ratio[BLOOD]) == (True, pytest.approx(1))


def test_ideal_readouts_sample_free_recovery():
    spins = Spins(RELAXATION, ideal=True)
    spins.wait_until(0.0)
    spins.prepare(-0.9)
    curve = [spins.read(SHORT, time_s)[WALL] / SHORT.full_signal for time_s in (0.1, 1.0)]
    assert curve == pytest.approx(1 - 1.9 * np.exp([-0.1, -1.0]))


def test_a_pulse_during_a_readout_is_refused():
    spins = Spins(RELAXATION)
    spins.read(SHORT, 1.0)
    with pytest.raises(ValueError, match="overlap"):
        spins.wait_until(1.05)
