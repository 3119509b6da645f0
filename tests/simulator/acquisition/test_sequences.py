import numpy as np
import pytest

from stillheart.simulator.acquisition.molli import look_locker_t1_ms
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate, simulate_from

WALL, BLOOD = Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD


def curves(protocol):
    return np.array([shot.ti_ms for shot in protocol.shots]), np.array([shot.signal for shot in protocol.shots]).T


def test_the_look_locker_fit_recovers_a_known_curve():
    ti_ms = np.array([100.0, 180, 1000, 1100, 1900, 2800])
    assert look_locker_t1_ms(ti_ms, 0.7 - 1.6 * np.exp(-ti_ms / 800)) == pytest.approx(800 * (1.6 / 0.7 - 1))


@pytest.mark.parametrize("field_t", [1.5, 3])
def test_molli_reads_muscle_lower_than_blood_and_both_rightly_if_ideal(field_t):
    real, ideal = (simulate("molli", field_t=field_t, ideal=ideal).protocol for ideal in (False, True))
    shares = real.t1_ms / real.true_t1_ms
    assert 0.85 < shares[WALL] < 0.94 < shares[BLOOD] < 1
    assert ideal.t1_ms == pytest.approx(real.true_t1_ms, rel=1e-4)


def test_short_rests_shorten_the_curve_of_blood_but_not_its_truth():
    slow, fast = (simulate_from("molli", 0, heart_rate_bpm=rate, scheme="3(3)3(3)5").protocol for rate in (35, 110))
    ti_ms, signal = curves(fast)
    assert look_locker_t1_ms(ti_ms, signal[BLOOD]) < 0.9 * fast.t1_ms[BLOOD]
    assert fast.t1_ms[BLOOD] == pytest.approx(slow.t1_ms[BLOOD], rel=1e-3)


def test_stone_has_one_image_to_an_inversion_and_recovers_with_the_true_t1():
    protocol = simulate("molli", scheme="stone").protocol
    ti_ms, signal = curves(protocol)
    assert len({shot.user_int[5] for shot in protocol.shots}) == len(ti_ms) == 11
    slope = np.polyfit(ti_ms[1:], np.log(signal[WALL, 0] - signal[WALL, 1:]), 1)[0]
    assert -1 / slope == pytest.approx(protocol.t1_ms[WALL], rel=0.01)
    assert protocol.t1_ms[WALL] == protocol.true_t1_ms[WALL]


def test_a_native_and_a_post_contrast_scan_give_the_patients_extracellular_fraction():
    native, post = (simulate("molli", 5, post_contrast=post) for post in (False, True))
    rise, tissues = 1 / post.protocol.true_t1_ms - 1 / native.protocol.true_t1_ms, native.patient.tissues
    assert (1 - tissues.haematocrit) * rise[WALL] / rise[BLOOD] == pytest.approx(tissues.ecv[WALL])
    assert 250 < post.protocol.true_t1_ms[BLOOD] < post.protocol.true_t1_ms[WALL] < 700


def test_a_first_pass_starts_from_what_an_earlier_dose_left():
    first, second = (simulate_from("perfusion", 1, n_slices=1, earlier_dose=dosed).protocol for dosed in (False, True))
    assert second.true_t1_ms[BLOOD] < 0.7 * first.true_t1_ms[BLOOD]
    assert second.shots[3].signal[BLOOD] > 1.3 * first.shots[3].signal[BLOOD]


def test_proton_density_frames_are_not_saturated_and_can_be_left_out():
    with_them, without = (simulate("perfusion", n_slices=1, proton_density=pd).protocol for pd in (True, False))
    assert with_them.shots[1].signal[WALL] > 4 * without.shots[1].signal[WALL]
    assert with_them.shots[5].signal == pytest.approx(without.shots[5].signal, rel=1e-3)
    assert (with_them.n_proton_density, without.n_proton_density) == (2, 0)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"proton_density": False}, set()),
        ({"balanced": True, "dual": True}, {"balanced", "pd_flip_deg", "arterial_saturation_ms"}),
    ],
)
def test_the_header_states_the_field_and_the_sequence_and_no_more(options, names):
    scanner = simulate("perfusion", field_t=3, **options)
    header, stated = scanner.scan().header, scanner.protocol.stated
    assert header.number("acquisitionSystemInformation/systemFieldStrength_T", 0) == 3
    assert set(stated) == {"saturation_ms", "flip_deg", "tr_ms", "n_pulses", "te_ms"} | names
    assert {name: header.user_number(name) for name in stated} == stated
    assert (stated["n_pulses"] - 1) * stated["tr_ms"] < stated.get("arterial_saturation_ms", stated["saturation_ms"])


@pytest.mark.parametrize("options", [{"scheme": "4(1)3(1)2"}, {"n_slices": 5, "dual": True}])
def test_the_fastest_and_most_uneven_pulse_can_be_scanned(options):
    sequence = "molli" if "scheme" in options else "perfusion"
    scanner = simulate_from(sequence, 0, heart_rate_bpm=150, fibrillation=True, ectopic_s=(1.0, 1.3), **options)
    assert (np.diff([shot.time_s for shot in scanner.protocol.shots]) > 0.05).all()
