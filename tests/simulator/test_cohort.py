import numpy as np
import pytest

from stillheart.simulator.cohort import DISTURBANCES, draw
from stillheart.simulator.truth.frames import is_bad

SPOILING = ("ectopic", "cough", "spike", "noise")
SEQUENCES = ("molli", "perfusion")


def bad_frames(scanner):
    return [n for n, shot in enumerate(scanner.protocol.shots) if is_bad(shot, scanner.physiology)]


def images(scanner):
    return np.array([image.physical() for image in scanner.scan(images=True).items])


@pytest.mark.parametrize("sequence", SEQUENCES)
def test_only_what_should_spoil_frames_spoils_one_or_two(sequence):
    for seed in range(8):
        for disturbance in {None, *DISTURBANCES} - {"fibrillation"}:
            count = len(bad_frames(draw(sequence, seed, disturbance)))
            assert count in ((1, 2) if disturbance in SPOILING else (0,)), (seed, disturbance)


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_a_disturbance_changes_the_images_of_the_same_patient(disturbance):
    clean, disturbed = (draw("molli", 4, each, shape=(32, 48), scheme="5(3)3") for each in (None, disturbance))
    assert clean.patient.agent == disturbed.patient.agent
    changed = np.abs(images(disturbed) - images(clean)).max(axis=(1, 2)) > 0.02
    assert changed.any()
    if disturbance in ("cough", "spike", "noise"):
        assert np.flatnonzero(changed).tolist() == bad_frames(disturbed)


def test_the_cohort_is_varied_and_any_option_can_be_fixed():
    scanners = [draw("molli", seed) for seed in range(40)]
    rates = [each.physiology.subject.heart_rate_bpm for each in scanners]
    assert 45 <= min(rates) < 55 < 100 < max(rates) <= 110
    assert {each.patient.tissues.field_t for each in scanners} == {1.5, 3}
    assert {len(each.protocol.shots) for each in scanners} == {8, 9, 11}
    fixed = draw("perfusion", 0, "deep_breaths", heart_rate_bpm=120, breath_mm=33, n_coils=4)
    assert (len(fixed.protocol.shots), fixed.physiology.subject.breath_mm, fixed.sampling.n_coils) == (100, 33, 4)


def test_an_unknown_disturbance_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="ectopic, fibrillation"):
        draw("molli", 0, "sneeze")
