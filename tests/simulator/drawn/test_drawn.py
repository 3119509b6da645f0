import numpy as np
import pytest

from stillheart.models import Segmentation
from stillheart.simulator.drawn import contrasts, heart
from stillheart.simulator.drawn.canvas import Dice
from stillheart.simulator.drawn.examples import drawn_slice, examples_of
from stillheart.simulator.drawn.tissues import Tissue

LAYERS = [Tissue.LEFT_BLOOD, Tissue.RIGHT_BLOOD, Tissue.MYOCARDIUM, Tissue.AIR]


def dice_of(seed):
    return Dice(np.random.default_rng(seed))


def signals(sequence, seed):
    dice = dice_of(seed)
    return sequence(dice, contrasts.Patient.drawn(dice, LAYERS)).signals


def test_a_slice_depends_only_on_the_seed_and_its_number():
    together, apart = examples_of(5, range(2)), [examples_of(5, range(n, n + 1)) for n in range(2)]
    np.testing.assert_array_equal(together[0], np.concatenate([channels for channels, _ in apart]))
    assert not np.array_equal(examples_of(6, range(1))[0][0], together[0][0])


def test_channels_are_finite_and_labels_are_shares():
    channels, truth = examples_of(1, range(40))
    assert np.abs(channels).max() < 10
    assert truth.min() >= 0
    assert truth.sum(axis=1).max() < 1.0001


@pytest.mark.parametrize(
    ("plane", "least", "most"),
    [(heart.short_axis, 17, 20), (heart.outflow_tract, 0, 0), (heart.long_axis, 0, 0), (heart.very_apex, 0, 0)],
)
def test_only_the_short_axis_has_a_wall_that_closes(plane, least, most):
    n_closed = 0
    for seed in range(20):
        drawn = drawn_slice(dice_of(seed), plane, contrasts.bright_blood)
        labels = np.argmax([1 - drawn.truth.sum(axis=0), *drawn.truth], axis=0)
        n_closed += not Segmentation.of_labels(labels, drawn.pixel_mm).why_no_wall
    assert least <= n_closed <= most  # the field of view cuts a few


@pytest.mark.parametrize("sequence", contrasts.SHARES)
def test_air_has_no_signal(sequence):
    found = np.abs(signals(sequence, 0))
    assert found[:, -1].max() < 0.01 * found.max()


def test_a_bolus_fills_the_right_heart_then_the_left_and_then_the_muscle():
    left, right, muscle, _ = np.mean([signals(contrasts.first_pass, seed)[1:].argmax(axis=0) for seed in range(20)], 0)
    assert right < left < muscle


def test_late_enhancement_leaves_the_muscle_much_darker_than_the_blood():
    shots = np.abs([signals(contrasts.late_enhancement, seed)[0] for seed in range(20)])
    assert np.median(shots[:, 2] / shots[:, 0]) < 0.5
