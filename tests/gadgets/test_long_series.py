"""A long series is worked on without copies of it. Here a short one is made to count as long."""

import dataclasses
import pickle

import numpy as np
import pytest
from support import stillheart

from stillheart.cli.results import spool
from stillheart.gadgets.files.mrd import read_images, write_scan
from stillheart.gadgets.mrd import limits
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.models import correct_series
from stillheart.models.core import stacks
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate


@pytest.fixture(scope="module")
def scan():
    scan = simulate("perfusion", 6, sampling=Sampling((72, 96)), n_slices=1, n_beats=30).scan(images=True)
    return Scan(scan.header, list(scan.items))


def count_as_long(monkeypatch):
    monkeypatch.setattr(stacks, "LONG_PIXELS", 50_000)
    monkeypatch.setattr(stacks, "RUN_PIXELS", 30_000)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 100_000)


@pytest.mark.parametrize(("chain", "option"), [("perfusion", "displacement=true"), ("average", "references=true")])
def test_a_long_series_gives_what_a_short_one_would(scan, chain, option, tmp_path, monkeypatch):
    items = list(scan.items)
    items[25] = dataclasses.replace(items[25], data=items[25].data * np.nan)
    write_scan(tmp_path / "scan.h5", Scan(scan.header, items))
    status = stillheart("run", chain, tmp_path / "scan.h5", "-o", tmp_path / "short", "--set", option)
    count_as_long(monkeypatch)
    assert stillheart("run", chain, tmp_path / "scan.h5", "-o", tmp_path / "long", "--set", option) == status
    short, long = (read_images(tmp_path / name / "images.h5").items for name in ("short", "long"))
    assert len(long) == len(short) > 3 * len(items)
    assert long[-1].meta["StillheartVerdict"] != "failed"
    for one, other in zip(short, long):
        assert one.meta["StillheartVerdict"] == other.meta["StillheartVerdict"]
        np.testing.assert_allclose(other.data, one.data, rtol=1e-3, atol=1e-5)


def test_displacements_reach_the_user_as_one_array_that_can_be_pickled(scan):
    found = correct_series([image.physical() for image in scan.items[-3:]], 3.75, rpca=False)
    sent = pickle.loads(pickle.dumps(found))
    assert isinstance(found.displacement_mm, np.ndarray)
    assert found.displacement_mm is found.displacement_mm
    assert found.displacement_mm.any()
    np.testing.assert_array_equal(sent.displacement_mm, found.displacement_mm)


def test_a_scan_too_large_to_refine_is_cut_short_and_what_came_is_refined(scan, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REFINING_BYTES", 5 * limits.USUAL_COPIES * 72 * 96 * 4)
    found = []
    with pytest.raises(ScanError, match="needed to refine"):
        found.extend(replies(scan.items, scan.header, Settings("moco")))
    assert [reply.verdict.outcome.value for reply in found if reply.name == "MOCO"] == ["incomplete"] * 5
