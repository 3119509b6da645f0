import re

import disc
import ismrmrd
import numpy as np
import pytest
from hosts import server_process
from support import exchange, mrd_header, mrd_images, pixels, stillheart, stored, summary

from stillheart.cli.main import INTERRUPTED, main
from stillheart.gadgets.hosts import chain_xml

MOLLI = disc.molli()


@pytest.fixture
def archive(tmp_path):
    np.savez(tmp_path / "scan.npz", images=np.abs(MOLLI.images), pixel_mm=MOLLI.pixel_mm, ti_ms=disc.MOLLI_TI_MS)
    return tmp_path / "scan.npz"


def test_run_maps_an_archive(archive, tmp_path):
    assert stillheart("run", "molli", archive, "-o", tmp_path / "out", "--set", "rpca=off") == 0
    wall = disc.myocardium(MOLLI.material_mm.mean(axis=0))
    assert np.median(pixels(stored(tmp_path / "out", 4))[0][wall]) == pytest.approx(1000, rel=0.02)
    assert (summary(tmp_path / "out")["verdict"], summary(tmp_path / "out")["settings"]["rpca"]) == (
        "ok",
        False,
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "images.h5",
        "report.html",
        "segments.csv",
        "summary.json",
    ]


def test_offline_and_streamed_results_are_the_same(port, tmp_path):
    images = mrd_images(MOLLI.images.astype(np.complex64), MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS)
    with ismrmrd.Dataset(tmp_path / "scan.h5", "exam") as file:
        file.write_xml_header(mrd_header(set=8).toXML())
        for image in images:
            file.append_image("frames", image)
    (tmp_path / "mine.xml").write_bytes(b"\xef\xbb\xbf" + chain_xml.shipped("molli").replace(b"\n", b"\r\n"))
    assert stillheart("run", tmp_path / "mine.xml", tmp_path / "scan.h5", "-o", tmp_path / "out") == 0
    streamed = exchange(port, "molli", mrd_header(set=8), images)
    for index, name in enumerate(["ORIG", "MOCO_ONLINE", "MOCO", "T1", "T1SD"], start=1):
        np.testing.assert_array_equal(pixels(stored(tmp_path / "out", index)), pixels(streamed[name]))


def test_an_earlier_result_is_an_input_but_is_not_overwritten_unasked(archive, tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    assert stillheart("run", "molli", archive, "-o", first) == 0
    assert stillheart("run", "molli", archive, "-o", first) == 1
    assert stillheart("run", "molli", first / "images.h5", "-o", first, "--force") == 1
    assert re.search("--force replaces it\n.*is the input", capsys.readouterr().err)
    assert stillheart("run", "molli", first / "images.h5", "-o", second) == 0
    np.testing.assert_array_equal(pixels(stored(first, 4)), pixels(stored(second, 4)))


def test_a_failure_is_one_line_and_keeps_what_was_done(tmp_path, capsys):
    np.savez(tmp_path / "scan.npz", images=MOLLI.images, pixel_mm=MOLLI.pixel_mm)
    assert stillheart("run", "molli", tmp_path / "scan.npz", "-o", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "no inversion times" in line
    assert (summary(tmp_path / "out")["verdict"], len(stored(tmp_path / "out", 3))) == ("failed", 8)


def test_an_interruption_while_a_command_is_imported_is_one_line(capsys):
    def interrupted(name):
        raise KeyboardInterrupt

    try:
        status = main(["health"], interrupted)
    except KeyboardInterrupt:  # which would end the whole test run
        status = None
    assert (status, capsys.readouterr().err) == (INTERRUPTED, "stillheart: interrupted\n")


def test_a_mistyped_input_creates_nothing(tmp_path, capsys):
    assert stillheart("run", "molli", tmp_path / "scna.h5", "-o", tmp_path / "out") == 1
    assert "scna.h5 is not a file" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_serve_listens_on_loopback_and_answers():
    with server_process() as (_, port):
        series = exchange(port, "perfusion", mrd_header(), mrd_images(MOLLI.images, MOLLI.pixel_mm, "repetition"))
    assert len(series["MOCO"]) == 8


def test_install_chains_writes_every_form_and_spares_an_edited_one(tmp_path):
    assert stillheart("install-chains", tmp_path) == 0
    assert b'port="9003"' in (tmp_path / "molli_images_connect.xml").read_bytes()
    (tmp_path / "molli.xml").write_text("mine")
    assert stillheart("install-chains", tmp_path) == 1
    assert (tmp_path / "molli.xml").read_text() == "mine"
