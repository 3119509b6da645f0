"""Navigators, the breathing scout, and the individual hearts that they are for."""

import dataclasses

import numpy as np
import pytest
from support import stillheart

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.mrd.readouts import NAVIGATOR, frame_key
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.models.core.fourier import to_image
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.truth.steering import heart_shift_mm, muscle_mm, off_plane_mm

SMALL = {"shape": (32, 32), "n_coils": 4, "breath_mm": 20}


def is_navigator(item):
    return isinstance(item, Readout) and bool(item.head.flags & NAVIGATOR)


def profiles(scanner):
    readouts = filter(is_navigator, scanner.scan(images=True).items)
    return np.array([np.linalg.norm(to_image(readout.data, (-1,)), axis=0) for readout in readouts])


def edge_mm(profile):
    """How far the top of the liver lies above the middle of the beam."""
    start = len(profile) // 2 - 65
    return np.argmax(profile[start:] < profile[start : start + 10].mean() / 2) - 65


def test_a_navigator_shows_the_diaphragm_when_it_is_read():
    scanner = simulate_from("breathing", 2, n_beats=12, **SMALL)
    times_s = [scanner.navigator_times_s(shot)[0] for shot in scanner.protocol.shots]
    true_mm = np.array([scanner.physiology.pose(time_s).diaphragm_mm for time_s in times_s])
    assert np.ptp(true_mm) > 12
    assert np.std([edge_mm(profile) for profile in profiles(scanner)] + true_mm) < 0.6


def test_navigators_come_before_their_shot_and_leave_its_data_alone():
    options = {"n_beats": 3, "heart_rate_bpm": 120, **SMALL}
    readouts, twin = (
        [item for item in simulate_from("perfusion", 1, **options, **more).scan().items if isinstance(item, Readout)]
        for more in ({"navigators": 2}, {"individual": True})
    )
    at = np.flatnonzero([is_navigator(readout) for readout in readouts])
    assert len(at) == 18
    for n in at[::2]:
        assert len({frame_key(readout.head.idx) for readout in readouts[n : n + 3]}) == 1
        stamps = [readout.head.acquisition_time_stamp for readout in readouts[n - 1 : n + 3]]
        assert np.all(np.diff(stamps) > 0)
        assert 2.5 * (stamps[3] - stamps[2]) == pytest.approx(30, abs=2.5)
    np.testing.assert_array_equal([r.data for r in readouts if not is_navigator(r)], [r.data for r in twin])


def test_a_heart_keeps_its_ways_from_scan_to_scan_but_not_its_breaths():
    scout, later = (simulate_from(name, 4, navigators=1, **SMALL).physiology for name in ("breathing", "molli"))
    assert scout.traits == later.traits == simulate_from("tagging", 4, individual=True).physiology.traits
    assert max(abs(scout.pose(time_s).diaphragm_mm - later.pose(time_s).diaphragm_mm) for time_s in range(2, 20)) > 5


def test_each_heart_follows_the_diaphragm_by_its_own_ratio_and_with_a_lag():
    ratios = []
    for seed in range(8):
        scanner = simulate_from("breathing", seed, **SMALL)
        poses = [scanner.physiology.pose(shot.time_s) for shot in scanner.protocol.shots[::2]]
        terms = [(pose.diaphragm_mm, pose.ribs_mm - pose.diaphragm_mm) for pose in poses]
        ratio, lagging = np.linalg.lstsq(terms, -heart_shift_mm(scanner)[0, :, 2], rcond=None)[0]
        assert ratio == pytest.approx(scanner.physiology.traits.descent, abs=0.02)
        assert lagging > 0.02
        ratios.append(ratio)
    assert np.ptp(ratios) > 0.3


def test_only_the_named_navigators_are_spoiled():
    faults = {"noisy_navigators": [1], "lost_navigators": [2], "stray_navigators": [3], "missing_navigators": [5]}
    clean, spoiled = (profiles(simulate_from("breathing", 2, n_beats=6, **SMALL, **more)) for more in ({}, faults))
    np.testing.assert_array_equal(spoiled[[0, 4]], clean[[0, 4]])
    assert len(spoiled) == 5
    assert np.corrcoef(spoiled[1], clean[1])[0, 1] < 0.6
    assert spoiled[2].max() < 0.2 * clean[2].max()
    assert edge_mm(clean[3]) - edge_mm(spoiled[3]) > 35


def test_a_slice_that_moves_with_the_heart_stays_on_its_muscle():
    scanner = simulate_from("molli", 1, navigators=1, rate_variation=0, **SMALL)
    muscle, shifts_mm, planned = muscle_mm(scanner), heart_shift_mm(scanner)[0], scanner.protocol.planes[0]
    for frame, shift_mm in enumerate(shifts_mm):
        scanner.steered[0, frame] = dataclasses.replace(planned, position_mm=planned.position_mm + shift_mm)
    still, steered = (np.abs(off_plane_mm(scanner, muscle, steered=each)[0].mean(axis=1)) for each in (False, True))
    assert still.min() < 0.5
    assert still.max() > 3
    assert steered.max() < 0.5


def test_the_command_writes_a_scout_with_its_truth(tmp_path):
    assert stillheart("simulate", "breathing", "-o", tmp_path / "s.h5", "--beats", 4, "--matrix", 32, 32) == 0
    items = list(read_scan(tmp_path / "s.h5").items)
    assert [item.head.idx.slice for item in items if is_navigator(item)] == [0, 1, 0, 1]
    assert not any(isinstance(item, Image) for item in items)
    assert np.load(tmp_path / "s_truth.npz")["heart_shift_mm"].shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("sequence", "options", "message"),
    [
        ("tagging", {"navigators": 1}, "a cine has none"),
        ("perfusion", {"navigators": 8}, "no time for 8 navigators"),
        ("molli", {"lost_navigators": [1]}, "no navigators to spoil"),
        ("breathing", {"n_beats": 21}, "even number of beats"),
    ],
)
def test_navigators_that_cannot_be_played_are_refused(sequence, options, message):
    with pytest.raises(ValueError, match=message):
        simulate_from(sequence, 0, **options)
