"""Frames that do not belong are found and left out, those that are merely far away are kept, and the rest is judged."""

import disc
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import distance
from support import residual_mm

from stillheart.models import OnlineRegistration, correct_molli, correct_series
from stillheart.models.core.rpca import sparse_part
from stillheart.models.quality import outliers
from stillheart.models.quality.gradual import GradualChange
from stillheart.models.registration.navigator import BreathingModel


@pytest.fixture
def patient(shared):
    return lambda name: dict(np.load(shared / f"cases/patients/molli_{name}.npz"))


def corrected(data, **changed):
    """The stored synthetic scans recover fully, whatever their times say."""
    data = {**data, **changed}
    return correct_molli(data["images"], data["ti_ms"], data["pixel_mm"], short_rests=False)


def t1_error_ms(score, data, result):
    kept = ~result.left_out
    material_mm = score.corrected_material(
        data | {"material_mm": data["material_mm"][kept]}, result.displacement_mm[kept]
    )
    return score.t1_error(data, result.t1_ms, material_mm)


def wall_travel_mm(data, kept):
    """The greatest distance between the wall's centres in two of the frames."""
    wall, centres_mm = data["myocardium"].astype(float), []
    for material_mm in data["material_mm"][kept]:
        at = material_mm / data["pixel_mm"][:, None, None] + np.reshape(wall.shape, (2, 1, 1)) / 2 - 0.5
        centres_mm.append(ndimage.center_of_mass(ndimage.map_coordinates(wall, at, order=1)) * data["pixel_mm"])
    return distance.pdist(centres_mm).max()


@pytest.mark.parametrize(("name", "n_left_out"), [("systole", 1), ("noise", 1), ("spike", 1), ("deep", 0), ("step", 0)])
def test_a_disturbed_patient_gets_the_map_of_a_clean_one(patient, score, name, n_left_out):
    result = corrected(data := patient(name))
    assert result.left_out.sum() == n_left_out
    assert t1_error_ms(score, data, result) < 25
    assert not result.doubt
    assert result.quality.motion_left_mm < 0.5
    assert result.quality.motion_found_mm == pytest.approx(wall_travel_mm(data, ~result.left_out), abs=0.5, rel=0.1)


def test_without_the_sparse_part_a_systolic_frame_spoils_the_map(patient, score, monkeypatch):
    def nothing_sparse(blocks):
        found = sparse_part(blocks)
        return found._replace(residual=0 * found.residual, unique=0 * found.unique, standardised=0 * found.standardised)

    sound_ms = t1_error_ms(score, data := patient("systole"), corrected(data))
    monkeypatch.setattr(outliers, "sparse_part", nothing_sparse)
    assert t1_error_ms(score, data, corrected(data)) > 2 * sound_ms


def test_a_real_series_loses_only_a_foreign_frame_or_two_whose_times_are_exchanged(case):
    data = case("stone_13")
    frames, ti_ms, pair = data["images"].copy(), data["ti_ms"].copy(), np.argsort(data["ti_ms"])[[1, 7]]
    frames[4], ti_ms[pair] = frames[4, ::-1, ::-1], ti_ms[pair[::-1]]
    clean, foreign, exchanged = corrected(data), corrected(data, images=frames), corrected(data, ti_ms=ti_ms)
    assert not clean.left_out.any()
    assert np.flatnonzero(foreign.left_out).tolist() == [4]
    assert np.flatnonzero(exchanged.left_out).tolist() == sorted(pair)
    assert not clean.doubt


def test_a_series_with_most_of_its_frames_spoilt_is_doubted(patient):
    data = patient("deep")
    frames, random = data["images"].astype(float), np.random.default_rng(0)
    frames[::2] = np.abs(frames[::2] + frames.max() / 3 * random.normal(size=frames[::2].shape))
    result = corrected(data, images=frames)
    assert "repeat the scan" in result.doubt
    assert result.quality.risk > 1


def test_a_foreign_frame_does_not_drag_the_others():
    series = disc.molli()
    frames = np.abs(series.images)
    frames[3] = frames[3, ::-1, ::-1]
    result = correct_series(frames, series.pixel_mm)
    assert np.flatnonzero(result.left_out).tolist() == [3]
    others = correct_series(np.delete(frames, 3, axis=0), series.pixel_mm).displacement_mm
    np.testing.assert_array_equal(result.displacement_mm[~result.left_out], others)
    assert np.delete(residual_mm(series, result.displacement_mm), 3).max() < 0.6


@pytest.mark.parametrize("spoilt", [False, True])
def test_the_online_prediction_learns_nothing_from_a_spoilt_frame(monkeypatch, spoilt):
    series, learned, learn = disc.perfusion(8), [], BreathingModel.learn
    monkeypatch.setattr(BreathingModel, "learn", lambda *given: (learned.append(number), learn(*given)))
    frames = np.abs(series.images)
    frames[6] += spoilt * 0.1 * np.sin(np.arange(frames.shape[2]))
    online = OnlineRegistration(series.pixel_mm)
    for number, frame in enumerate(frames):
        online.push(frame, float(number))
    assert (6 in learned) != spoilt
    assert {5, 7} <= set(learned)


def test_the_bolus_is_not_odd_among_hundreds_of_late_frames():
    series = disc.perfusion(600, shape=(48, 64), pixel_mm=(4.2, 3.8), breath_mm=0)
    signal = GradualChange(series.time_s)(series.images, np.arange(600))
    ring = np.abs(np.hypot(series.material_mm[0, 0] + 12, series.material_mm[0, 1] - 4) - 25) < 9
    assert not outliers._odd_hearts(np.abs(series.images), ring, series.pixel_mm, signal)
    assert outliers._odd_hearts(np.abs(series.images), ring, series.pixel_mm, outliers.Signal())
