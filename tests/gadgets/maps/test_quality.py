"""Frames that are left out, and the verdict that has looked at the result, as a chain gives them."""

import csv

import disc
import numpy as np
import pytest
from support import exchange, mrd_header, mrd_images, stillheart, summary

from stillheart.models import correct_molli

MOLLI = disc.molli()
NOISE = np.abs(np.random.default_rng(0).normal(size=MOLLI.images.shape)).astype(np.float32)


def test_a_frame_that_is_left_out_comes_back_marked(port):
    frames = np.abs(MOLLI.images)
    frames[2] = NOISE[2]
    refined = exchange(port, "molli", mrd_header(set=8), mrd_images(frames, MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS))[
        "MOCO"
    ]
    assert [n for n, image in enumerate(refined) if "StillheartLeftOut" in image.meta] == [2]
    assert "noisier" in refined[2].meta["StillheartLeftOut"]
    assert "LEFT OUT: it is much noisier" in refined[2].meta["ImageComments"]
    assert refined[0].meta["StillheartVerdict"] == "ok"
    assert refined[0].meta["StillheartFinding0"][:2] == ["frames_left_out", "ok"]


def test_pure_noise_is_unreliable_on_the_images_at_the_client_and_in_a_batch(port, tmp_path):
    series = exchange(port, "molli", mrd_header(set=8), mrd_images(NOISE, MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS))
    assert {image.meta["StillheartVerdict"] for image in series["MOCO"] + series["T1"]} == {"unreliable"}
    assert "only noise" in series["T1"][0].meta["ImageComments"]
    (warning,) = series["text"]
    assert warning.startswith("WARNING")
    assert "check the coils" in warning

    np.savez(tmp_path / "noise.npz", images=NOISE, ti_ms=disc.MOLLI_TI_MS, pixel_mm=MOLLI.pixel_mm)
    stillheart("batch", "molli", tmp_path / "noise.npz", "-o", tmp_path / "batch")
    (row,) = csv.DictReader((tmp_path / "batch" / "batch.csv").read_text().splitlines())
    assert (row["verdict"], "only noise" in row["reason"]) == ("unreliable", True)


def test_the_summary_has_the_figures_that_python_gives(shared, tmp_path):
    path = shared / "cases/patients/molli_systole.npz"
    assert stillheart("run", "molli", path, "-o", tmp_path / "run") == 0
    (figures,) = (each["quality"] for each in summary(tmp_path / "run")["slices"])
    data = np.load(path)
    result = correct_molli(data["images"], data["ti_ms"], data["pixel_mm"], time_s=data["time_s"])
    assert figures.pop("frames_left_out") == np.flatnonzero(result.left_out).tolist() != []
    quality = result.quality
    assert figures == pytest.approx(
        {
            "motion_found_mm": quality.motion_found_mm,
            "motion_left_mm": quality.motion_left_mm,
            "worst_frame": quality.worst_frame,
            "worst_frame_mm": quality.worst_frame_mm,
            "wall_valid_share": quality.valid_share,
            "wall_sd": quality.sd,
            "misfit": quality.misfit,
        },
        rel=0.02,
    )
