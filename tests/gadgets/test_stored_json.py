"""The records that are read from stored JSON."""

import dataclasses
import json

import numpy as np
import pytest

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.pairs.record import SliceRecord
from stillheart.gadgets.tracking.breathing_file import Scouting
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.gadgets.verdict import Outcome
from stillheart.models import NavigatorModel, SliceMap, SlicePlane
from stillheart.models.tracking.diaphragm import DiaphragmEdge

EXAM = Exam("digest", "HFS", [0.0, 0.0, -12.5], 1234)
EDGE = DiaphragmEdge(64, True, 5.0, (10.0, 50.0), np.linspace(0, 1, 9), 0.1)
MODEL = NavigatorModel(EDGE, 30.0, 2.0, (-1.0, 2.0), 4.0, np.ones((2, 3)), np.ones(2), 0.2)
PLANE = SlicePlane(np.array([1.0, 2, 3]), np.array([1.0, 0, 0]), np.array([0, 1.0, 0]), (3.0, 6.0), 8.0)


@pytest.mark.parametrize(("kind", "name"), [(Tagging, "planes.json"), (Scouting, "2e8fc0e/breathing.json")])
def test_a_released_model_opens_whole(shared, kind, name):
    content = (shared / "cases" / "released" / name).read_bytes()
    stored = json.loads(content)
    stored["exam"].setdefault("placeholder_digest", "")
    if kind is Scouting:  # its end-expiration is the lowest place of its scout
        stored["breathing"]["expiration"] = stored["breathing"]["learned"][0]
    assert json.loads(kind.from_json(content).to_json()) == stored


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda document: document["breathing"]["edge"].pop("reach"), "missing required field `reach`"),
        (lambda document: document["breathing"].update(learned=[1]), "learned"),
        (lambda document: document["breathing"].update(response_mm="none"), "response_mm"),
        (lambda document: document["exam"].update(table_mm="0, 0, 0"), "table_mm"),
    ],
)
def test_a_damaged_model_is_refused_by_the_name_of_its_entry(damage, cause):
    document = json.loads(Scouting(EXAM, MODEL).to_json())
    damage(document)
    with pytest.raises(ScanError, match=f"not a breathing model: .*{cause}"):
        Scouting.from_json(json.dumps(document).encode())


@pytest.mark.parametrize("plane", [PLANE, None])
def test_a_slice_comes_back_from_the_store_as_it_was(plane):
    values = np.array([[1, np.nan, 3], [4, 5, 6]], np.float32)
    found = SliceMap(values, values[None], np.ones((2, 3), np.uint8), values > 4, (1.5, 2.0), plane)
    record = SliceRecord(found, 2, EXAM, Outcome.UNRELIABLE, "a reason", {"field_t": 3.0, "named": None})
    opened = SliceRecord.from_bytes(record.to_bytes())
    np.testing.assert_equal(dataclasses.asdict(opened), dataclasses.asdict(record))
    assert (opened.map.values.dtype, opened.map.labels.dtype, opened.map.suspect.dtype) == (np.float32, np.uint8, bool)
