"""One verdict, whichever way it is read."""

import csv
import dataclasses
import io

import disc
import numpy as np
import pytest
from support import exchange, mrd_header, mrd_images, stillheart, stored, summary

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.measurements import Chart, Figure, Line, Table
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import Role, SliceKey
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.output.gather import GatherStage
from stillheart.gadgets.output.labels import LabelStage
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.results import ORIG, Result
from stillheart.gadgets.stage import flow
from stillheart.gadgets.verdict import Finding, Outcome

MOLLI = disc.molli()


def with_an_untimed_inversion():
    """Only the T1 stage can know that this is incomplete: by Gadgetron's rule, the second inversion has no start."""
    images = mrd_images(np.abs(MOLLI.images), MOLLI.pixel_mm, "set")
    for n, (image, time_s) in enumerate(zip(images, disc.MOLLI_TIME_S)):
        image.acquisition_time_stamp, image.user_int[4:6] = 400 * round(time_s), (180, 1) if n > 4 else (100, 0)
        image.set = 2 * n if n > 4 else n
        image.repetition = n
    return images


def test_a_finding_of_a_map_reaches_the_images_the_client_the_summary_the_table_and_the_report(port, tmp_path, capsys):
    images, header, message = with_an_untimed_inversion(), mrd_header(repetition=8), "first frame may be missing"
    series = exchange(port, "molli", header, images)
    assert {image.meta["StillheartVerdict"] for image in series["MOCO"] + series["T1"]} == {"incomplete"}
    assert [message in text for text in series["text"]] == [True]

    items = [Image(image.getHead(), image.data) for image in images]
    write_scan(tmp_path / "scan.h5", Scan(Header(header.toXML().encode()), items))
    assert stillheart("run", "molli", tmp_path / "scan.h5", "-o", tmp_path / "run") == 0
    assert capsys.readouterr().out.startswith("incomplete")
    found = next(each for each in summary(tmp_path / "run")["findings"] if each["code"] == "inversion_untimed")
    assert (found["severity"], found["frames"], found["slice"]) == ("incomplete", [5, 6, 7], 0)
    assert message in (tmp_path / "run" / "report.html").read_text()
    assert message in stored(tmp_path / "run", 4)[0].meta["ImageComments"]

    assert stillheart("batch", "molli", tmp_path / "scan.h5", "-o", tmp_path / "batch") == 0
    (row,) = csv.DictReader((tmp_path / "batch" / "batch.csv").read_text().splitlines())
    assert (row["verdict"], "inversion_untimed" in row["findings"]) == ("incomplete", True)


@pytest.mark.parametrize("cell", ["a, 'b'", "1.5", "", "nan", "two\nlines", 1.5, 7, float("inf"), None, True])
def test_identity_findings_and_measurements_cross_the_wire_whole_even_after_the_last_image(cell):
    key = SliceKey(0, 2, Role.ARTERIAL)
    source = dataclasses.replace(scan_from_arrays(MOLLI.images, 2.0).items[0], key=key)
    finding = Finding("late", "<found> & left", Outcome.UNRELIABLE, (1, 4), key)
    measurements = (
        Figure(key, ("a", "b"), cell, "Title", "ms"),
        Figure(None, ("c",), (cell,)),
        Table(key, "t", ("x", "y"), ((cell, 1), (2, cell))),
        Chart(None, "chart", "x", "y", (0.0, 1.0), (Line("l", (2.0, 3.0)),)),
    )
    sent = list(flow([Result(ORIG, source.data, source), finding, *measurements], [GatherStage(), LabelStage()]))
    data = b"".join(wire.encode(reply.image) for reply in sent) + wire.CLOSE
    original, notes = map(Reply.read, wire.Reader(io.BytesIO(data)))
    assert (original.key, notes.key, notes.verdict.findings, notes.measurements) == (
        key,
        None,
        (finding,),
        measurements,
    )
