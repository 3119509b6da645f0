import pickle

import disc
import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from support import residual_mm

from stillheart.models import OnlineRegistration
from stillheart.models.core import plsr
from stillheart.models.registration.navigator import BreathingModel


def follow(images, pixel_mm, **options):
    online = OnlineRegistration(pixel_mm=pixel_mm, **options)
    return np.array([online.push(image, time_s=float(t)).displacement_mm for t, image in enumerate(images)])


@pytest.mark.parametrize(("seed", "breath_mm"), [(0, 8), (1, 8), (2, 5), (3, 0)])
def test_the_arriving_bolus_does_not_drag_the_heart(seed, breath_mm):
    series = disc.perfusion(seed=seed, breath_mm=breath_mm)
    assert residual_mm(series, follow(series.images, series.pixel_mm)).mean() < 0.3


def test_later_frames_cannot_change_an_earlier_result():
    series = disc.perfusion(16)
    other = np.concatenate([series.images[:10], disc.perfusion(16, seed=5).images[10:]])
    first, second = follow(series.images, series.pixel_mm), follow(other, series.pixel_mm)
    np.testing.assert_array_equal(first[:10], second[:10])
    assert np.abs(first[10:] - second[10:]).max() > 1


def test_the_state_stops_growing():
    series = disc.perfusion(100, shape=(48, 64), pixel_mm=(4.0, 4.0))
    online, sizes = OnlineRegistration(series.pixel_mm), []
    for image in series.images:
        online.push(image)
        sizes.append(len(pickle.dumps(online)))
    assert sizes[-1] == sizes[60]


def test_a_blank_or_refused_frame_leaves_no_trace():
    series = disc.perfusion(6)
    online = OnlineRegistration(series.pixel_mm)
    assert not online.push(0 * series.images[0]).image.any()
    for image in series.images:
        with pytest.raises(ValueError, match="NaN"):
            online.push(image * np.nan)
        last = online.push(image)
    np.testing.assert_array_equal(last.displacement_mm, follow(series.images, series.pixel_mm)[-1])


def test_a_changed_matrix_is_refused():
    online = OnlineRegistration((2, 2))
    online.push(np.eye(32))
    with pytest.raises(ValueError, match="earlier ones"):
        online.push(np.eye(48))


def test_plsr_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 6)) * np.arange(1, 7)
    y = x @ random.normal(size=(6, 9)) + random.normal(size=(20, 9))
    reference = PLSRegression(3, scale=False, tol=1e-14, max_iter=5000).fit(x[1:], y[1:]).predict(x[:1])[0]
    np.testing.assert_allclose(plsr.predict(x[1:], y[1:], x[0], 3), reference, atol=1e-4)


def test_plsr_predicts_the_mean_from_a_constant_input():
    outputs = np.arange(6.0).reshape(3, 2)
    np.testing.assert_allclose(plsr.predict(np.ones((3, 5)), outputs, np.full(5, 9.0), 4), [2, 3])


def test_the_navigator_ignores_windows_without_a_clear_edge():
    random, model = np.random.default_rng(0), BreathingModel()
    clear = np.arange(100) < 20
    pattern = random.normal(size=(2, 5, 5)).astype("f")

    def reading(depth):
        return np.where(clear, depth, random.normal(0, 3, (2, 100))).astype("f")

    assert model.predict(reading(1.0)) is None
    for depth in np.sin(np.arange(8)):
        model.learn(reading(depth), clear.astype("f"), depth * pattern)
    np.testing.assert_allclose(model.predict(reading(2.0)), 2 * pattern, atol=1e-3)
