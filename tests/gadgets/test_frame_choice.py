"""The settings leave_out and keep."""

import disc
import exports
import numpy as np
import pytest
from support import stillheart, summary

from stillheart.gadgets.mrd.identity import Role, SliceKey
from stillheart.gadgets.settings import Settings


def run(chain, images, tmp_path, *settings):
    times = {"molli": {"ti_ms": disc.MOLLI_TI_MS}}.get(chain, {})
    np.savez(tmp_path / "scan.npz", images=images, pixel_mm=exports.MOLLI.pixel_mm, **times)
    options = [word for setting in settings for word in ("--set", setting)]
    return stillheart("run", chain, tmp_path / "scan.npz", "-o", tmp_path / "out", "--force", *options)


def left_out(tmp_path):
    return summary(tmp_path / "out")["slices"][0]["quality"]["frames_left_out"]


def test_a_blank_frame_that_the_reader_leaves_out_does_not_make_the_scan_incomplete(tmp_path):
    images = exports.magnitudes().copy()
    images[3] = 0
    for settings, verdict in (((), "incomplete"), (("keep=3",), "incomplete"), (("leave_out=3",), "ok")):
        assert run("molli", images, tmp_path, *settings) == 0
        assert (summary(tmp_path / "out")["verdict"], left_out(tmp_path)) == (verdict, [3])


@pytest.mark.parametrize("chain", ["molli", "average", "moco"])
def test_keep_overrules_our_choice_and_leave_out_adds_to_it(chain, tmp_path):
    images = exports.magnitudes().astype(float)
    random = np.random.default_rng(0)
    if chain != "molli":
        images = np.abs(images[-1] + random.normal(0, 0.01 * images.max(), images.shape))
    images[5] = np.abs(random.normal(0, 0.3 * images.max(), images.shape[1:]))
    run(chain, images, tmp_path, "leave_out=2")
    assert left_out(tmp_path) == [2, 5]
    run(chain, images, tmp_path, "keep=5")
    assert left_out(tmp_path) == []


def test_a_frame_may_be_named_for_one_slice_alone():
    settings = Settings.parse({"pipeline": "perfusion", "leave_out": "0, 2@1"})
    keys = (SliceKey(0, 0, Role.MYOCARDIAL), SliceKey(1, 0, Role.MYOCARDIAL), SliceKey(1, 0, Role.ARTERIAL))
    assert [np.flatnonzero(settings.chosen_frames(key, 4)[0]).tolist() for key in keys] == [[0], [0, 2], [0]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["leave_out=8"], "frames 0 to 7"),
        (["keep=1@2"], "in slice 0"),
        (["leave_out=0.3"], "takes frame numbers"),
        (["leave_out=1", "keep=1@0"], "both name frame 1"),
    ],
)
def test_a_frame_that_cannot_be_meant_is_refused(settings, cause, tmp_path, capsys):
    assert run("molli", exports.magnitudes(), tmp_path, *settings) == 1
    assert cause in capsys.readouterr().err
