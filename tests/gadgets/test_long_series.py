"""What a series holds in memory, and what happens to one that would hold too much."""

import pickle

import numpy as np
import pytest

from stillheart.gadgets.mrd import limits
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.models import correct_series
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate


@pytest.fixture(scope="module")
def scan():
    scan = simulate("perfusion", 6, sampling=Sampling((72, 96)), n_slices=1, n_beats=30).scan(images=True)
    return Scan(scan.header, list(scan.items))


def test_displacements_are_an_ordinary_array(scan):
    found = correct_series([image.physical() for image in scan.items[-3:]], 3.75, rpca=False)
    sent = pickle.loads(pickle.dumps(found))
    assert type(found.displacement_mm) is np.ndarray
    assert found.displacement_mm[..., 1, 1].shape == (3, 2)
    assert found.displacement_mm.any()
    np.testing.assert_array_equal(sent.displacement_mm, found.displacement_mm)


def test_a_scan_too_large_to_refine_is_cut_short_and_what_came_is_refined(scan, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REFINING_BYTES", 5 * limits.USUAL_COPIES * 72 * 96 * 4)
    found = []
    with pytest.raises(ScanError, match="needed to refine"):
        found.extend(replies(scan.items, scan.header, Settings("moco")))
    assert [reply.verdict.outcome.value for reply in found if reply.name == "MOCO"] == ["incomplete"] * 5
