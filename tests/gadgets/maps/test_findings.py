"""Findings reach the table of segments, wherever and whenever a stage yields them."""

import dataclasses

import disc
import numpy as np
import pytest

from stillheart.cli.results.slices import ScanResults
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.maps.relaxation import RelaxationStage
from stillheart.gadgets.measurements import Table
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Finding, Outcome

MOLLI = disc.molli(breath_mm=0)
ON_THE_SCAN = Finding("wrong_coil", "the wrong coil was used", Outcome.UNRELIABLE)


def reliable(before=()):
    scan = scan_from_arrays(np.abs(MOLLI.images), MOLLI.pixel_mm, disc.MOLLI_TI_MS)
    results = ScanResults(replies([*before, *scan.items], scan.header, Settings("molli")))
    (table,) = results.measured(Table, SliceKey(0))
    return {row[table.columns.index("reliable")] for row in table.rows}


def test_a_finding_on_the_whole_scan_leaves_no_row_reliable():
    assert True in reliable()
    assert reliable(before=[ON_THE_SCAN]) == {False}


def test_so_does_one_that_comes_after_the_table_was_sent(monkeypatch):
    monkeypatch.setattr(RelaxationStage, "close", lambda self: [ON_THE_SCAN])
    assert reliable() == {False}


@pytest.mark.parametrize("last", [False, True])
def test_no_segment_of_an_unreliable_slice_is_reliable_in_whichever_order_its_stage_yields(monkeypatch, last):
    analyse = RelaxationStage.analyse

    def doubting(self, item):
        finding, found = dataclasses.replace(ON_THE_SCAN, key=item.key), list(analyse(self, item))
        return [*found, finding] if last else [finding, *found]

    monkeypatch.setattr(RelaxationStage, "analyse", doubting)
    assert reliable() == {False}
