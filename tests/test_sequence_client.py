"""The example of a sequence's side of steering, and the header that its page shows."""

import re
import runpy
import sys
from pathlib import Path

import ismrmrd
import pytest

from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.tracking.course import Course
from stillheart.gadgets.tracking.plan import stated_plan
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject

ROOT = Path(__file__).resolve().parents[1]
CLIENT = ROOT / "examples" / "sequence_client" / "client.py"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder, subject = tmp_path_factory.mktemp("recordings"), Subject(breath_mm=14, gasp_share=0, individual=True)
    write_scan(folder / "scout.h5", simulate("breathing", 0, subject, Sampling((48, 64), n_coils=2), n_beats=20).scan())
    sampling = Sampling((48, 64), n_coils=2, lost_navigators=(3,))
    write_scan(folder / "molli.h5", simulate("molli", 0, subject, sampling, navigators=1).scan())
    return folder


def run_client(monkeypatch, state, *arguments):
    with listening("127.0.0.1", 0, state=state) as port:
        monkeypatch.setattr(sys, "argv", ["client.py", *map(str, arguments), "--port", str(port)])
        runpy.run_path(str(CLIENT), run_name="__main__")


def test_the_client_takes_each_shot_where_it_was_told_to(recordings, tmp_path, monkeypatch, capsys):
    moved, take = {}, Course.take

    def noting(course, image):
        track = take(course, image)
        moved[image.head.set] = abs(image.plane().position_mm - track.planned.position_mm).max() > 0.001
        return track

    monkeypatch.setattr(Course, "take", noting)
    run_client(monkeypatch, tmp_path, recordings / "scout.h5", recordings / "molli.h5")
    assert "molli: 7 shots were steered" in capsys.readouterr().out
    assert moved == {n: n != 3 for n in range(8)}
    assert not re.search(r"(import|from) stillheart", CLIENT.read_text())


def test_the_client_ends_with_the_servers_error(recordings, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match=r"ERROR.*No breathing model"):
        run_client(monkeypatch, tmp_path, recordings / "molli.h5", recordings / "molli.h5")


def test_the_sample_header_is_valid_names_its_exam_and_states_a_plan():
    (document,) = re.findall(r"```xml\n(.*?)```", (ROOT / "docs" / "sequence.md").read_text("utf-8"), re.DOTALL)
    assert ismrmrd.xsd.CreateFromDocument(document).userParameters
    header = Header(document.encode())
    assert Exam.named_by(header).digest
    assert stated_plan(header, ismrmrd.ImageHeader()).plane().position_mm == pytest.approx([33.2, -24.5, 6.4])
