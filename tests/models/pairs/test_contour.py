"""A contour that has bent round a scar is mended by that of an earlier scan."""

import numpy as np
import pytest
from scipy import ndimage

from stillheart.models import WALL, Segmentation, SliceMap
from stillheart.models.pairs.contour import carried_contour

PIXEL_MM = (1.5, 1.5)
ROWS_MM, COLUMNS_MM = 1.5 * (np.indices((96, 96)) - 48)
RADIUS_MM = np.hypot(ROWS_MM, COLUMNS_MM)
LABELS = np.select([RADIUS_MM < 22, RADIUS_MM < 33, np.hypot(ROWS_MM, COLUMNS_MM + 38) < 20], [1, 2, 3])
SCAR = (LABELS == WALL) & (RADIUS_MM < 30) & (np.abs(np.arctan2(ROWS_MM, COLUMNS_MM)) < 0.6)


def later_heart(contour, shift_px=3):
    """The heart that the later scan gets, its own, and its scar."""

    def scan(labels, found, scar, seed):
        levels = np.array([[0.3, 1, 0.2, 0.9], [0.4, 0.5, 0.9, 0.5], [0.1, 0.8, 0.6, 0.8]])
        frames = ndimage.gaussian_filter(levels[:, np.where(scar, 1, labels)], (0, 0.7, 0.7))
        frames += np.random.default_rng(seed).normal(0, 0.01, frames.shape)
        return SliceMap.of(frames[0], frames, found, PIXEL_MM)

    true, contour, scar = (np.roll(each, shift_px, axis=0) for each in (LABELS, contour, SCAR))
    own = Segmentation.of_labels(contour, PIXEL_MM)
    native = scan(LABELS, Segmentation.of_labels(LABELS, PIXEL_MM), np.zeros_like(SCAR), 0)
    return carried_contour(native, scan(true, own, scar, 1), own), own, scar


def test_a_scar_that_was_taken_for_blood_comes_back_into_the_wall_and_is_doubtful():
    heart, _, scar = later_heart(np.where(SCAR, 1, LABELS))
    assert np.mean(heart.labels[scar] == WALL) > 0.85
    assert np.mean(heart.doubtful[scar]) > 0.7
    assert not heart.doubtful[:, :48].any()


@pytest.mark.parametrize("shift_px", [0, 3])
def test_a_contour_that_agrees_is_not_doubted(shift_px):
    heart, own, _ = later_heart(LABELS, shift_px)
    assert np.mean(heart.labels != own.labels) < 0.003
    assert heart.doubtful is None
