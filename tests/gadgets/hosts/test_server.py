"""The embedded server, as a client made of the `ismrmrd` package sees it."""

import disc
import ismrmrd
import numpy as np
import pytest
from support import Client, configuration, exchange, mrd_header, mrd_images, pixels, residual_mm, sample

from stillheart.gadgets import online
from stillheart.models import alignment

MOLLI = disc.molli()
WALL = disc.myocardium(MOLLI.material_mm.mean(axis=0))


def molli_images(frames=None, **fields):
    return mrd_images(
        np.abs(MOLLI.images) if frames is None else frames, MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS, **fields
    )


def verdicts(images):
    return [image.meta["StillheartVerdict"] for image in images]


def label(image):
    return image.meta["SeriesDescriptionAdditional"], image.slice


def test_a_molli_scan_comes_back_with_originals_and_maps(port):
    sent = molli_images(position=(1, 2, 3), read_dir=(0, 1, 0))
    series = exchange(port, "molli.xml", mrd_header(set=8), sent)
    assert {name: len(images) for name, images in series.items()} == {
        "ORIG": 8,
        "MOCO_ONLINE": 8,
        "MOCO": 8,
        "T1": 1,
        "T1SD": 1,
        "SEGMENTATION": 1,
    }
    assert len({image.image_series_index for images in series.values() for image in images}) == 6
    np.testing.assert_array_equal(pixels(series["ORIG"]), pixels(sent))
    (t1,) = series["T1"]
    assert np.abs(t1.data[0, 0][WALL] - 1000).mean() < 40
    assert t1.data[0, 0, 0, 0] == 0
    assert (tuple(t1.position), tuple(t1.read_dir), verdicts([t1])) == ((1, 2, 3), (0, 1, 0), ["ok"])


def test_each_frame_of_interleaved_slices_is_answered_before_the_next_is_sent(port):
    slices = [disc.perfusion(8, seed=seed) for seed in range(3)]
    frames = [mrd_images(one.images, one.pixel_mm, "repetition", slice=n) for n, one in enumerate(slices)]
    client = Client(port, configuration(pipeline="perfusion", displacement="true"), mrd_header(repetition=8, slice=3))
    for beat in zip(*frames):
        for image in beat:
            client.send(image)
            assert [label(next(client.replies)) for _ in range(2)] == [
                ("ORIG", image.slice),
                ("MOCO_ONLINE", image.slice),
            ]
    refined = [next(client.replies) for _ in range(48)]
    assert not client.finish()
    for n, one in enumerate(slices):
        fields = np.array([image.data[:, 0] for image in refined if label(image) == ("DISPLACEMENT", n)])
        assert residual_mm(one, fields).mean() < 0.15 * residual_mm(one, 0 * fields).mean()
        last = [image for image in refined if label(image) == ("MOCO", n)][-1]
        np.testing.assert_allclose(last.data[0, 0], sample(one.images[-1], fields[-1], one.pixel_mm, 3), atol=1e-3)


def test_an_in_vivo_series_streams_through_and_comes_back_corrected(port, case, score):
    data = case("stone_23")
    sent = mrd_images(data["images"], data["pixel_mm"], "set", data["ti_ms"])
    chain = configuration(pipeline="molli", look_locker="false", displacement="true")
    series = exchange(port, chain, mrd_header(set=11), sent)
    fields = np.array([image.data[:, 0] for image in series["DISPLACEMENT"]])
    assert score.dice(data, fields) > 0.92
    wall = sample(data["mask"][0].astype(float), fields[0], data["pixel_mm"]) > 0.5
    assert 1000 < np.median(series["T1"][0].data[0, 0][wall]) < 1700


def test_a_client_that_sends_everything_before_reading_does_not_deadlock(port):
    frames = np.tile(np.abs(MOLLI.images[1]).repeat(4, 0).repeat(4, 1), (30, 1, 1))
    series = exchange(port, "perfusion", mrd_header(), mrd_images(frames, (0.5, 0.5), "repetition"))
    assert len(series["MOCO"]) == 30


def test_integer_pixels_are_rescaled(port):
    sent = molli_images(np.round(1000 * np.abs(MOLLI.images) + 2048).astype(np.uint16))
    for image in sent:
        image.meta.update(RescaleSlope="0.5", RescaleIntercept="-1024")
    series = exchange(port, "molli", mrd_header(), sent)
    assert np.median(series["T1"][0].data[0, 0][WALL]) == pytest.approx(1000, rel=0.02)
    assert (series["ORIG"][0].meta["RescaleSlope"], series["MOCO"][0].meta["RescaleSlope"]) == ("0.5", "1")


def test_a_failure_on_one_frame_is_stated_and_the_scan_goes_on(port, monkeypatch):
    push = online.OnlineRegistration.push

    def failing(self, image, time_s, **known):
        if 4 < time_s < 15:
            raise RuntimeError("out of luck")
        return push(self, image, time_s, **known)

    monkeypatch.setattr(online.OnlineRegistration, "push", failing)
    series = exchange(port, "molli", mrd_header(set=8), molli_images())
    assert verdicts(series["MOCO_ONLINE"]) == ["ok"] * 5 + ["failed"] + ["ok"] * 2
    assert "out of luck" in series["MOCO_ONLINE"][5].meta["ImageComments"]
    assert verdicts(series["T1"]) == ["ok"]


@pytest.mark.parametrize(
    ("made_worse", "verdict"), [(lambda *arguments: 1 / 0, "failed"), (lambda *arguments: True, "worse")]
)
def test_a_slice_that_is_not_improved_comes_back_uncorrected_and_says_so(port, monkeypatch, made_worse, verdict):
    for judge in ("_heart_made_worse", "images_made_worse"):
        monkeypatch.setattr(alignment, judge, made_worse)
    series = exchange(port, "molli", mrd_header(set=8), molli_images())
    assert verdicts(series["MOCO"] + series["T1"]) == [verdict] * 9
    np.testing.assert_array_equal(pixels(series["MOCO"]), pixels(series["ORIG"]))


def test_a_frame_with_nan_is_left_out_of_the_map(port):
    frames = np.abs(MOLLI.images)
    frames[3, 5, 5] = np.nan
    (t1,) = exchange(port, "molli", mrd_header(set=8), molli_images(frames))["T1"]
    assert verdicts([t1]) == ["incomplete"]
    assert np.median(t1.data[0, 0][WALL]) == pytest.approx(1000, rel=0.03)


def test_a_cut_series_is_not_passed_off_as_whole(port):
    (t1,) = exchange(port, "molli", mrd_header(set=8), molli_images()[:6])["T1"]
    assert "only 6 of 8 frames" in t1.meta["ImageComments"]


def test_frames_beyond_those_that_the_header_expects_give_a_revised_series(port):
    series = exchange(port, "molli", mrd_header(set=5), molli_images())
    assert [image.image_series_index for image in series["MOCO"]] == [3] * 5 + [103] * 8
    assert [image.meta["StillheartRevision"] for image in series["T1"]] == ["0", "1"]


def test_two_shapes_never_share_a_series(port):
    sent = molli_images() + molli_images(np.abs(MOLLI.images[:, :80]), slice=1)
    assert [image.image_series_index for image in exchange(port, "molli", mrd_header(set=8), sent)["T1"]] == [
        4,
        104,
    ]


@pytest.mark.parametrize(
    ("chain", "images", "message"),
    [
        ("../../molli", molli_images(), "Unknown chain"),
        ("<configuration", [], "not valid XML"),
        (configuration(pipeline="molli", colour="red"), molli_images(), "Unknown setting 'colour'"),
        (configuration(pipeline="molli", rpca="perhaps"), [], "true or false"),
        ("molli", [], "no images"),
        ("molli", molli_images()[:3], "needs at least 4"),
        ("molli", mrd_images(MOLLI.images, MOLLI.pixel_mm, "set"), "no inversion times"),
        ("molli", molli_images(field_of_view=(0, 0, 0)), "no field of view"),
        ("molli", molli_images()[:2] + molli_images(MOLLI.images[:, :80]), "matrix of slice 0 changed"),
        ("molli", [ismrmrd.Image.from_array(np.ones((4, 1, 16, 16), "f"), transpose=False)], "4 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_error_and_the_next_scan_is_unaffected(port, chain, images, message):
    before = exchange(port, "molli", mrd_header(), molli_images())
    (text,) = exchange(port, chain, mrd_header(), images)["text"]
    assert text.startswith("ERROR")
    assert message in text
    after = exchange(port, "molli", mrd_header(), molli_images())
    np.testing.assert_array_equal(pixels(after["T1"]), pixels(before["T1"]))
