import numpy as np
import pytest
from scipy import integrate

from stillheart.simulator.anatomy import HEART_AXES, HEART_CENTRE_MM, Tissue
from stillheart.simulator.phantom.agent import Exchange
from stillheart.simulator.phantom.motion import at_rest
from stillheart.simulator.phantom.patient import draw_patient
from stillheart.simulator.phantom.physiology import Subject

WALL, BLOOD = Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD


def physiology(**options):
    return draw_patient(Subject(**options), 0, 1.5).physiology


def test_the_residue_solves_the_equations_of_exchange():
    flow, permeability, plasma, interstitium = exchange = Exchange(0.03, 0.02, 0.07, 0.2)

    def slopes(_, c):
        leak = permeability * (c[0] - c[1])
        return [(-flow * c[0] - leak) / plasma, leak / interstitium]

    age_s = np.linspace(0, 40, 21)
    solved = integrate.solve_ivp(slopes, (0, 40), [1 / plasma, 0], t_eval=age_s, rtol=1e-8, atol=1e-10).y
    assert exchange.residue(age_s) == pytest.approx([plasma, interstitium] @ solved, rel=1e-5)


def test_the_wall_takes_up_what_flow_brings_and_settles_at_its_extracellular_fraction():
    patient, time_s = draw_patient(Subject(), 3, 1.5), np.arange(0, 2500, 0.1)
    tissues, agent = patient.tissues, patient.agent
    curves = agent.first_pass_mmol_l(time_s, tissues, tissues.flows_with(1.0))
    blood, wall = curves[:, BLOOD], curves[:, WALL]
    share = tissues.ecv[WALL] / (1 - tissues.haematocrit)
    assert wall.sum() / blood.sum() == pytest.approx(share, rel=1e-3)
    # The centroid of a convolution is the sum of those of its parts.
    volume, flow_per_s = tissues.ecv[WALL], 1.05 / 60 * (1 - tissues.haematocrit)
    interstitium = volume - agent.blood_volume * (1 - tissues.haematocrit)
    lag_s = volume / flow_per_s + interstitium**2 / (volume * 1.05 / 60 * agent.permeability_ml_min_g)
    lag_s += agent.delay_s + np.sqrt(2) * agent.dispersion_sd_s
    assert np.average(time_s, weights=wall) - np.average(time_s, weights=blood) == pytest.approx(lag_s, abs=0.05)


def test_each_seed_is_another_patient_who_keeps_their_tissues_at_either_field():
    low, high = ([draw_patient(Subject(), seed, field_t).tissues for seed in range(20)] for field_t in (1.5, 3))
    assert np.std([1000 / each.native.r1_per_s[WALL] for each in low]) > 30
    assert np.std([each.flow_ml_min_g[WALL] for each in low]) > 0.3
    for weak, strong in zip(low, high):
        assert strong.native.r1_per_s[WALL] < 0.85 * weak.native.r1_per_s[WALL]
        assert (strong.ecv == weak.ecv).all()


def test_an_ectopic_beat_comes_early_and_a_full_pause_follows():
    usual, early = physiology(), physiology(ectopic_s=[5.0])
    (moved,) = np.flatnonzero(usual.beats_s != early.beats_s)
    assert early.beats_s[moved - 1] < 5 < usual.beats_s[moved]
    assert early.beats_s[moved] < usual.beats_s[moved] - 0.4
    assert np.abs(np.diff([early.pose(time_s).contraction for time_s in np.arange(3, 8, 0.01)])).max() < 0.06


def test_fibrillation_keeps_the_mean_rate_and_loses_the_rhythm():
    lengths_s = np.diff(physiology(fibrillation=True, heart_rate_bpm=80).beats_s)
    assert (lengths_s.mean(), lengths_s.std()) == pytest.approx((0.75, 0.16), abs=0.015)


def test_a_cough_moves_the_heart_in_and_through_the_plane_for_a_moment():
    usual, coughing = physiology(), physiology(cough_s=[5.0])
    before, after = (np.array(at_rest(tuple(HEART_CENTRE_MM), each.pose(5.0))[0]) for each in (usual, coughing))
    *in_plane_mm, through_mm = HEART_AXES @ (after - before)
    assert (np.hypot(*in_plane_mm) > 2, abs(through_mm) > 10) == (True, True)
    assert coughing.pose(5.5)[:3] == pytest.approx(usual.pose(5.5)[:3])


def test_a_lost_hold_and_a_step_begin_when_they_are_told_to():
    def travel_mm(history, start_s, end_s):
        return np.ptp([history.pose(time_s).diaphragm_mm for time_s in np.arange(start_s, end_s, 0.1)])

    lost, stepped = physiology(hold_lost_s=6.0), physiology(breath_mm=0, step_s=6.0)
    assert max(travel_mm(lost, 1, 6), travel_mm(stepped, 1, 5.9), travel_mm(stepped, 6, 10)) < 1
    assert travel_mm(lost, 6, 10) > 15
    assert travel_mm(stepped, 5, 7) == pytest.approx(30, abs=0.5)
