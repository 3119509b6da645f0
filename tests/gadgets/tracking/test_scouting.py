import json
import re

import numpy as np
import pytest
from support import stillheart, summary

from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.exam import Exam, for_replay
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.placeholders import is_placeholder
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.breathing_file import Scouting
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate


@pytest.fixture(scope="module")
def scout():
    scan = simulate("breathing", sampling=Sampling((72, 96), n_coils=2), n_beats=20).scan(images=True)
    return Scan(scan.header, list(scan.items))


def run(chain, header, items, store):
    return list(process(items, header, Settings(chain), store))


def test_a_scout_stores_its_model_until_a_repeat_fails(scout, tmp_path):
    store, exam = Store(tmp_path), Exam.named_by(scout.header)
    run("breathing", scout.header, scout.items, store)
    assert Scouting.stored(store, exam).model.response_mm[0, 2] < 0  # breathing in lowers the heart
    with pytest.raises(ScanError, match="no navigators"):
        run("breathing", scout.header, [item for item in scout.items if isinstance(item, Image)], store)
    assert Scouting.stored(store, exam).refusal == "the last breathing scout gave no breathing model"


@pytest.mark.parametrize(("chain", "kind"), [("breathing", Scouting), ("tracking", Tagging)])
def test_a_repeat_that_fails_before_its_first_image_withdraws_the_model(scout, tmp_path, chain, kind):
    store, exam = Store(tmp_path), Exam.named_by(scout.header)
    store.save(exam, kind.file, kind(None, None, "earlier").to_json().encode())
    with pytest.raises(ScanError):
        run(chain, scout.header, [], store)
    assert kind.stored(store, exam).refusal.startswith("the last")


def test_the_direction_of_an_independent_phantom_is_learned(shared, tmp_path):
    assert stillheart("run", "breathing", shared / "cases" / "raw" / "breathing_scout.h5", "-o", tmp_path / "out") == 0
    true = np.array([0.1, -0.25, -0.8])
    assert summary(tmp_path / "out")["breathing"]["direction"] @ true / np.linalg.norm(true) > np.cos(np.radians(3))


def test_run_and_replay_write_the_same_model(scout, tmp_path):
    write_scan(path := tmp_path / "scout.h5", scout)
    assert stillheart("run", "breathing", path, "-o", tmp_path / "run") == 0
    with listening("127.0.0.1", 0, state=tmp_path / "state") as port:
        assert stillheart("replay", path, "--chain", "breathing", "--port", port, "-o", tmp_path / "replay") == 0
    offline, replayed = ((tmp_path / name / "breathing.json").read_bytes() for name in ("run", "replay"))
    assert offline == replayed == Scouting.from_json(offline).to_json().encode()
    assert Scouting.stored(Store(tmp_path / "state"), Exam.named_by(scout.header)).model is None
    assert summary(tmp_path / "replay")["breathing"]["error_mm"] < 0.5
    assert "The heart in the scout" in (tmp_path / "replay" / "report.html").read_text()
    damaged = json.loads(offline)
    damaged["breathing"]["spread"] = 0
    with pytest.raises(ScanError, match="not a breathing model"):
        Scouting.from_json(json.dumps(damaged).encode())


@pytest.mark.parametrize(
    ("field", "text"), [("patientID", "ANON"), ("studyInstanceUID", "1.2.3"), ("frameOfReferenceUID", "0.0.0")]
)
def test_a_placeholder_identifies_no_exam(scout, field, text):
    header = Header(re.sub(f"(?<=<{field}>)[^<]+".encode(), text.encode(), scout.header.document))
    assert Exam.named_by(scout.header).digest
    assert not Exam.named_by(header).digest
    assert not Exam.named_by(for_replay(header)).digest


def test_placeholders_are_told_from_ids():
    words = ["ANON", "Anonymous", "anonymized", "UNKNOWN", "N/A", "Patient ID", "ANON_0000", "Doe^John", "None"]
    fillers = ["0", "000", "xxxx", "XX", "---", "999999", "12345"]
    uids = ["1.2.3", "1.2.3.4.5.6.7.8.9.0", "0.0.0", "9.9.9", "1.1", "2.25.0", "1.2.840.10008"]
    assert [text for text in words + fillers + uids if not is_placeholder(text)] == []
    real = ["ANON0412", "4", "8841207", "AB-1234", "山田", "2.25.10", "2.25.55", "1.3.12.2.1107.5.2.30.25654.1"]
    assert [text for text in real if is_placeholder(text)] == []


def test_a_model_of_the_first_release_opens(shared):
    (path, *_) = (path for path in (shared / "cases" / "released").rglob("*.json") if b'"phases"' in path.read_bytes())
    assert Tagging.from_json(path.read_bytes()).model.position_mm.ndim == 3
