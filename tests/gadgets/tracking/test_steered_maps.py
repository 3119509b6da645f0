"""What registration and the maps make of a slice that was steered."""

import dataclasses

import disc
import numpy as np
import pytest
from support import by_name

from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import LEFT_OUT_KEY, TRACKING_KEY, UNITS_KEY
from stillheart.gadgets.settings import Settings
from stillheart.models import OnlineRegistration
from stillheart.models.quality.positions import off_plane
from stillheart.simulator.exam import simulate_from

BREATHS_MM = 10 * np.sin(np.arange(40) / 1.4) ** 4


@pytest.mark.parametrize(
    ("heights_mm", "expected"),
    [
        ([0] * 40, []),
        (BREATHS_MM, []),
        ([0, 0] + [6, 6.3] * 19, [0, 1]),
        ([0, 0] + [6] * 30 + [0] * 8, [0, 1, *range(32, 40)]),
        ([0, 0] + [6] * 30 + [15] * 8, [0, 1, *range(32, 40)]),
        ([0] * 30 + [6] * 10, list(range(30, 40))),
        ([0, 0] + [1.5] * 38, []),
    ],
    ids=["still", "breathing", "tracked", "withdrawn", "moved", "late", "slight"],
)
def test_only_a_change_of_position_sets_frames_apart(heights_mm, expected):
    assert np.flatnonzero(off_plane(np.array(heights_mm, float) - 40)).tolist() == expected


def test_the_maps_are_of_the_steered_position_and_keep_the_proton_density_frames():
    options = {"shape": (108, 144), "n_slices": 1, "n_beats": 50, "breath_mm": 0, "missed_trigger_share": 0}
    scanner = simulate_from("perfusion", 4, **options)
    (planned,) = scanner.protocol.planes
    steered = dataclasses.replace(planned, position_mm=planned.position_mm - 6 * planned.normal)
    scanner.steered = {(0, beat): steered for beat in range(3, 46)}
    scan = scanner.scan(images=True)
    series = by_name(process(scan.items, scan.header, Settings("perfusion")))
    assert [n for n, image in enumerate(series["MOCO"]) if LEFT_OUT_KEY in image.meta] == [2, 46, 47, 48, 49]
    (flow,) = series["FLOW"]
    assert (flow.meta[UNITS_KEY], flow.meta["StillheartVerdict"]) == ("mL/min/g", "ok")
    np.testing.assert_allclose(flow.head.position[:], steered.position_mm, atol=1e-3)
    assert flow.meta[TRACKING_KEY] == series["MOCO"][20].meta[TRACKING_KEY]


def test_a_known_move_of_the_field_of_view_is_not_searched_for():
    series = disc.perfusion(4, breath_mm=0)
    online, move_px = OnlineRegistration(series.pixel_mm), np.array([24, -8])  # beyond the reach of the search
    for frame in series.images[:3]:
        online.push(frame)
    moved_mm = move_px * series.pixel_mm
    found = online.push(np.roll(series.images[3], -move_px, axis=(0, 1)), moved_mm=moved_mm)
    heart_mm = found.displacement_mm[:, disc.myocardium(series.material_mm[0])].mean(axis=1)
    np.testing.assert_allclose(heart_mm, -moved_mm, atol=0.5)
