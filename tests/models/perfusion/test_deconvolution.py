import numpy as np
import passes
import pytest
from concentrations import fit_concentrations

from stillheart.models import ArterialInput, NoBolusError, fit_flow
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.cohort import draw

TIME_S = np.cumsum(np.random.default_rng(0).choice([0.6, 0.8, 1.5], 48))
INPUT = ArterialInput(passes.bolus_mmol_l(TIME_S), TIME_S)
RESIDUE = passes.fermi(1, np.random.default_rng(1))


def errors(residue, flow):
    fits = [
        fit_flow(wall, t, ArterialInput(blood, t))
        for wall, blood, t in (passes.curves(residue, flow, n) for n in range(5))
    ]
    return np.array([fit.flow / flow - 1 for fit in fits]), np.array([fit.shared_sd for fit in fits])


@pytest.mark.parametrize("flow", [0.6, 2, 4])
@pytest.mark.parametrize("residue", [passes.fermi, passes.two_exponentials, passes.two_compartments])
def test_the_usual_models_of_muscle_give_their_flow(residue, flow):
    assert abs(errors(residue, flow)[0].mean()) < 0.1


def test_twice_the_shared_sd_covers_nine_flows_of_ten_over_all_models():
    found = np.array([errors(residue, flow) for residue in passes.RESIDUES for flow in (0.6, 2, 4)])
    assert np.mean(np.abs(np.log1p(found[:, 0])) < 2 * found[:, 1]) >= 0.9


@pytest.mark.parametrize("flow", [0.6, 2, 4])
def test_distributed_tissue_has_its_flow_when_that_model_is_asked_for(flow):
    scans = [passes.curves(passes.distributed, flow, seed) for seed in range(5)]
    fits = [fit_flow(wall, t, ArterialInput(blood, t), flow_model="distributed") for wall, blood, t in scans]
    assert np.median([fit.flow for fit in fits]) == pytest.approx(flow, rel=0.1)
    assert {fit.model for fit in fits} == {"distributed"}


@pytest.mark.parametrize("loss", [0.2, 0.4, 0.7])
@pytest.mark.parametrize("residue", [passes.fermi, passes.two_compartments, passes.distributed])
def test_a_defect_has_its_true_depth(residue, loss):
    found = [passes.measured_loss(residue, loss, seed) for seed in range(3)]
    assert np.mean(found) == pytest.approx(loss, abs=0.1)


@pytest.mark.parametrize("residue", passes.RESIDUES[4:])
def test_a_faster_transit_leaves_the_flow_uncertain_and_the_fit_says_how_far(residue):
    (at_rest, rest_sd), (stressed, stress_sd) = errors(residue, 0.6), errors(residue, 3)
    assert np.median(np.abs(np.log1p(at_rest)) / rest_sd) < 1.5
    assert np.median(np.abs(np.log1p(stressed)) / stress_sd) < 1.5
    assert stress_sd.mean() > 1.5 * rest_sd.mean()


@pytest.mark.parametrize("flow", [0.6, 2, 4])
def test_the_simulators_exchanging_tissue_has_its_flow_on_average(flow):
    flows, time_s = [], np.arange(0, 50, 0.9)
    for seed in range(5):
        patient = draw("perfusion", seed, n_beats=3).patient
        curves = patient.agent.first_pass_mmol_l(time_s, patient.tissues, patient.tissues.flows_with(flow))
        arterial = ArterialInput(curves[:, Tissue.LEFT_BLOOD], time_s)
        flows.append(fit_flow(curves[:, Tissue.MYOCARDIUM], time_s, arterial).flow)
    assert np.mean(flows) == pytest.approx(flow, rel=0.1)


@pytest.mark.parametrize(("name", "usual"), [("qperf_1", (0.6, 2)), ("qperf_stress", (2, 5))])
def test_concentrations_in_vivo_give_flows_that_muscle_has(shared, name, usual):
    """They have no reference flow."""
    fit, wall = fit_concentrations(shared / "cases" / "invivo" / f"{name}.npz")
    low, high = np.quantile(fit.flow[wall], [0.1, 0.9], method="nearest")
    assert usual[0] < low < high < usual[1]


def test_each_pixel_has_its_own_flow_and_delay_and_blood_in_it_does_not_count():
    flows, delays_s = np.array([3, 3, 3, 3, 1.5, 0.6]), [1, 1, 1, 2, 1, 1.5]
    tissue = np.transpose([passes.tissue_mmol_l(TIME_S, f, RESIDUE, delay_s=d) for f, d in zip(flows, delays_s)])
    tissue[:, 2] += 0.1 * INPUT.curve
    assert fit_flow(tissue.reshape(-1, 2, 3), TIME_S, INPUT).flow.ravel() == pytest.approx(flows, rel=0.06)


@pytest.mark.parametrize("n_lost", [1, 2])
def test_frames_that_are_lost_at_the_peak_are_bridged(n_lost):
    time_s = np.delete(np.arange(0, 45, 0.85), range(16, 16 + n_lost))
    arterial = ArterialInput(passes.bolus_mmol_l(time_s), time_s)
    assert arterial.at(np.array(14.0)) == pytest.approx(passes.bolus_mmol_l(14.0), rel=0.03)
    assert fit_flow(passes.tissue_mmol_l(time_s, 2, RESIDUE), time_s, arterial).flow == pytest.approx(2, rel=0.05)


def test_a_flow_that_no_muscle_has_is_no_value():
    tissue = passes.tissue_mmol_l(TIME_S, 1, RESIDUE)[:, None] * [2, 2, 130]
    for arterial in (INPUT, ArterialInput(INPUT.curve, TIME_S, "it is a signal")):
        flow = fit_flow(tissue, TIME_S, arterial, wall=[True, True, False]).flow
        assert np.isnan(flow).tolist() == [False, False, True]


def test_the_sd_of_a_pixel_is_the_error_that_its_noise_gives():
    random = np.random.default_rng(2)
    flows = random.normal(2, 0.2, 400)
    tissue = passes.tissue_mmol_l(TIME_S, 1, RESIDUE)[:, None] * flows + random.normal(0, 0.03, (48, 400))
    fit = fit_flow(tissue, TIME_S, INPUT)
    assert (fit.flow.mean(), fit.noise) == pytest.approx((2, 0.03), rel=0.1)
    assert np.median(fit.sd) == pytest.approx(np.std(fit.flow - flows), rel=0.4)


def test_curves_that_cannot_be_fitted_say_why():
    wall = passes.tissue_mmol_l(TIME_S, 2, RESIDUE)
    for arguments, error, cause in [
        ((wall[:18], TIME_S[:18]), NoBolusError, "ends before"),
        ((0 * wall, TIME_S), NoBolusError, "does not enhance"),
        ((-wall, TIME_S), NoBolusError, "does not enhance"),
        ((wall, TIME_S[::-1]), ValueError, "must rise"),
        ((np.where(wall > 0.3, np.nan, wall), TIME_S), ValueError, "finite"),
        ((wall, TIME_S[1:]), ValueError, "time_s"),
    ]:
        with pytest.raises(error, match=cause):
            fit_flow(*arguments, INPUT)
    with pytest.raises(ValueError, match="times that rise"):
        ArterialInput(INPUT.curve, TIME_S[::-1])
    with pytest.raises(NoBolusError, match="input does not rise"):
        fit_flow(wall, TIME_S, ArterialInput(0 * wall, TIME_S))
