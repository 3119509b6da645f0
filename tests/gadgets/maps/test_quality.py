"""Frames that are left out, and the verdict that has looked at the result, as a chain gives them."""

import dataclasses

import disc
import numpy as np
from support import exchange, mrd_header, mrd_images

from stillheart.gadgets import refine
from stillheart.models import correct_series

MOLLI = disc.molli()


def test_a_frame_that_is_left_out_comes_back_marked(port, monkeypatch):
    def without_the_third(*arguments, **options):
        return dataclasses.replace(correct_series(*arguments, **options), why_left_out=("", "", "it is odd", *[""] * 5))

    monkeypatch.setattr(refine, "correct_series", without_the_third)
    images = mrd_images(np.abs(MOLLI.images), MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS)
    refined = exchange(port, "molli", mrd_header(set=8), images)["MOCO"]
    assert [n for n, image in enumerate(refined) if "StillheartLeftOut" in image.meta] == [2]
    assert refined[2].meta["StillheartLeftOut"] == "it is odd"
    assert "LEFT OUT: it is odd" in refined[2].meta["ImageComments"]
    assert refined[0].meta["StillheartVerdict"] == "ok"
    assert refined[0].meta["StillheartFinding0"][:2] == ["frames_left_out", "ok"]
