"""The example package, installed as a user would install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import disc
import numpy as np
import pytest
from hosts import server_process
from support import configuration, exchange, mrd_header, mrd_images, pixels, stored, summary

SERIES = disc.perfusion(6)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(Path(__file__).parents[2] / "examples" / "mean_gadget", folder / "source")
    install = ["install", "--no-index", "--no-build-isolation", "--target", folder / "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), os.environ.get("PYTHONPATH", "")])}


def test_its_chain_runs_offline_and_every_output_shows_what_it_found(env, tmp_path):
    np.savez(tmp_path / "scan.npz", images=SERIES.images, pixel_mm=SERIES.pixel_mm)
    words = ["run", "mean", tmp_path / "scan.npz", "-o", tmp_path, "--set", "fewest_frames=7"]
    done = subprocess.run([sys.executable, "-m", "stillheart.cli", *words], env=env, capture_output=True, text=True)
    assert done.stdout.startswith("unreliable"), done.stderr
    expected = np.abs(pixels(stored(tmp_path, 3))).mean(axis=0)
    np.testing.assert_allclose(pixels(stored(tmp_path, 50))[0], expected, atol=1e-6)
    assert summary(tmp_path)["slices"][0]["n_averaged"] == 6
    report = (tmp_path / "report.html").read_text()
    assert all(text in report for text in ("Mean of the refined frames", "Averaged", "fewer than 7"))


def test_a_client_names_it_like_any_other(env):
    images = mrd_images(np.abs(SERIES.images), SERIES.pixel_mm, "repetition")
    with server_process(env) as (_, port):
        plain, strict = (
            exchange(port, chain, mrd_header(), images)
            for chain in ("mean", configuration(pipeline="mean", fewest_frames=7))
        )
    np.testing.assert_allclose(pixels(plain["MEAN"])[0], np.abs(pixels(plain["MOCO"])).mean(axis=0), atol=1e-6)
    assert (plain["text"], strict["text"]) == (
        [],
        ["WARNING Slice 0 is unreliable: the mean is of fewer than 7 frames"],
    )
