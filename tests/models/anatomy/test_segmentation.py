import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import disc
import numpy as np
import pydicom
import pytest
from scipy import ndimage
from support import sample

from stillheart.models import LEFT_CAVITY, RIGHT_CAVITY, WALL, Segmentation, correct_molli, fit_t1, segment_heart
from stillheart.models.anatomy.wall import midwall
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.anatomy import FIRST_WALL_TISSUE, Tissue
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom import thorax
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.frames import truth_of


def dice(found, true):
    return 2 * np.sum(found & true) / (found.sum() + true.sum())


def held_molli(plane, shape=(144, 192), **options):
    """The frames, their pixel size, and the tissue in each pixel."""
    scanner = simulate("molli", 3, Subject(breath_mm=0), Sampling(shape), **options)
    scanner.protocol = dataclasses.replace(scanner.protocol, planes=[plane])
    truth = truth_of(scanner)
    frames = np.array([image.physical() for image in scanner.scan(images=True).items])
    return frames, truth.pixel_mm, truth.tissue[0, 0]


@pytest.fixture(scope="module")
def mid():
    return held_molli(thorax.short_axis(0.55))


@pytest.mark.parametrize(
    ("share", "shape", "post_contrast"),
    [(0.2, (144, 192), False), (0.35, (96, 128), True), (0.55, (64, 96), False), (0.9, (144, 192), True)],
)
def test_the_wall_is_found_from_apex_to_base(share, shape, post_contrast):
    frames, pixel_mm, tissue = held_molli(thorax.short_axis(share), shape, post_contrast=post_contrast)
    found = segment_heart(frames, pixel_mm)
    assert (found.why_no_wall, found.labels.dtype) == ("", np.uint8)
    assert dice(found.labels == WALL, tissue >= FIRST_WALL_TISSUE) > 0.82
    assert (tissue[midwall(found.labels, pixel_mm)] >= FIRST_WALL_TISSUE).mean() > 0.97


def test_the_cavities_are_told_apart_and_the_papillary_muscles_belong_to_the_left(mid):
    frames, pixel_mm, tissue = mid
    labels = segment_heart(frames, pixel_mm).labels
    assert dice(labels == RIGHT_CAVITY, tissue == Tissue.RIGHT_BLOOD) > 0.85
    assert (labels[tissue == Tissue.PAPILLARY] == LEFT_CAVITY).mean() > 0.9


def test_order_scale_phase_and_blank_frames_change_nothing(mid):
    frames, pixel_mm, _ = mid
    expected = segment_heart(frames, pixel_mm).labels
    for changed in (frames[::-1], frames * 2.0**-60, frames * 2.0**60, frames * 1j, np.insert(frames, 2, 0, axis=0)):
        np.testing.assert_array_equal(segment_heart(changed, pixel_mm).labels, expected)


@pytest.mark.parametrize("turns", range(4))
def test_a_turned_or_mirrored_image_gives_the_same_heart(mid, turns):
    frames, pixel_mm, _ = mid
    expected = np.rot90(segment_heart(frames, pixel_mm).labels.T, turns)
    found = segment_heart(
        np.rot90(frames.transpose(0, 2, 1), turns, (1, 2)), pixel_mm[::-1] if turns % 2 == 0 else pixel_mm
    )
    assert np.sum(found.labels != expected) <= 2  # rounding may tip a pixel


def test_one_frame_is_enough(mid):
    frames, pixel_mm, tissue = mid
    assert dice(segment_heart(frames[:1], pixel_mm).labels == WALL, tissue >= FIRST_WALL_TISSUE) > 0.85


def test_a_map_with_holes_does_no_harm():
    series = disc.molli(breath_mm=0)
    t1_ms = fit_t1(series.images, disc.MOLLI_TI_MS).t1_ms
    t1_ms[np.random.default_rng(0).random(t1_ms.shape) < 0.4] = np.nan
    for given in (t1_ms, np.full_like(t1_ms, np.nan)):
        labels = segment_heart(series.images, series.pixel_mm, t1_ms=given).labels
        assert (labels[disc.myocardium(series.material_mm[0])] == WALL).all()


def test_a_tight_crop_keeps_its_wall_until_the_edge_cuts_the_cavity(mid):
    frames, pixel_mm, tissue = mid
    ((rows, columns),) = ndimage.find_objects((tissue >= FIRST_WALL_TISSUE).astype(int))
    tight = np.s_[rows.start - 5 : rows.stop + 5, columns.start - 5 : columns.stop + 5]
    assert (
        dice(segment_heart(frames[:, tight[0], tight[1]], pixel_mm).labels == WALL, tissue[tight] >= FIRST_WALL_TISSUE)
        > 0.85
    )
    cut = segment_heart(frames[:, :, columns.start + 10 :], pixel_mm)
    assert "edge of the image" in cut.why_no_wall
    assert not (cut.labels == WALL).any()


@pytest.mark.parametrize(
    "plane",
    [*thorax.long_axes(), thorax.short_axis(0.03), thorax.short_axis(1.15)],
    ids=["four chambers", "two chambers", "very apex", "atria"],
)
def test_other_planes_get_no_wall(plane):
    found = segment_heart(*held_molli(plane)[:2])
    assert found.why_no_wall
    assert not (found.labels == WALL).any()


def test_noise_and_blank_images_get_no_wall():
    noise = np.random.default_rng(0).normal(size=(8, 96, 128))
    for images in (noise, np.abs(noise), ndimage.gaussian_filter(noise[:1], (0, 4, 4)), 0 * noise, 0 * noise + 5):
        assert segment_heart(images, 2.5).why_no_wall


def test_a_phantom_gets_no_wall(shared):
    files = [pydicom.dcmread(path) for path in (shared / "data/dicom/siemens_shmolli_phantom/magnitude").iterdir()]
    frames = np.array([file.pixel_array for file in files])
    t1_ms = fit_t1(frames, [file.InversionTime for file in files]).t1_ms
    assert segment_heart(frames, list(files[0].PixelSpacing), t1_ms=t1_ms).why_no_wall


@pytest.mark.parametrize("name", ["stone_11", "stone_15", "stone_21", "stone_24"])
def test_the_wall_is_where_readers_drew_it_in_vivo(case, name):
    data = case(name)
    corrected = correct_molli(data["images"], data["ti_ms"], data["pixel_mm"], look_locker=False)
    masks = [
        sample(1.0 * (m > 0), field, data["pixel_mm"]) for m, field in zip(data["mask"], corrected.displacement_mm)
    ]
    found = segment_heart(corrected.images, data["pixel_mm"], t1_ms=corrected.t1_ms)
    assert dice(found.labels == WALL, np.mean(masks, axis=0) > 0.5) > 0.8


@pytest.mark.parametrize("name", ["molli_native_t1net_2", "molli_post_t1net_2"])
def test_the_mid_wall_has_the_t1_of_the_supplied_labels(shared, name):
    with np.load(shared / "cases" / "invivo" / f"{name}.npz") as data:
        corrected = correct_molli(data["images"], data["ti_ms"], data["pixel_mm"])
        found = segment_heart(corrected.images, data["pixel_mm"], t1_ms=corrected.t1_ms)
        ours, theirs = midwall(found.labels, data["pixel_mm"]), data["midwall_sectors"] > 0
    assert np.nanmedian(corrected.t1_ms[ours]) == pytest.approx(np.nanmedian(corrected.t1_ms[theirs]), rel=0.015)


def test_several_threads_get_the_same_bits(mid):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: segment_heart(*mid[:2]), range(8)))
    assert len({(each.labels.tobytes(), each.certainty) for each in found}) == 1


def test_segmenting_needs_no_pytorch_and_leaves_no_telemetry(tmp_path):
    program = (
        "import sys, numpy; from stillheart.models import segment_heart; "
        "segment_heart(numpy.ones((1, 32, 32)), 4); assert 'torch' not in sys.modules"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"images": np.ones((32, 32))}, "frame, row, column"),
        ({"images": np.full((1, 32, 32), np.nan)}, "NaN"),
        ({"pixel_mm": 1400}, "millimetres"),
        ({"t1_ms": np.ones((16, 16))}, "t1_ms"),
    ],
)
def test_wrong_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        segment_heart(**({"images": np.ones((1, 32, 32)), "pixel_mm": 4} | arguments))


def test_a_users_mask_is_kept_as_it_is_unless_its_wall_is_open():
    rows, columns = np.indices((64, 64)) - 32
    labels = np.select([np.hypot(rows, columns) < 12, np.hypot(rows, columns) < 17], [LEFT_CAVITY, WALL])
    labels[30:33, 36:39] = 0  # a papillary muscle that was left out
    whole = Segmentation.of_labels(labels.astype(float), 1.5)
    assert (whole.why_no_wall, whole.certainty) == ("", None)
    np.testing.assert_array_equal(whole.labels, labels)

    opened = Segmentation.of_labels(np.where((labels == WALL) & (np.abs(rows) < 4) & (columns > 0), 0, labels), 1.5)
    assert "does not close" in opened.why_no_wall
    np.testing.assert_array_equal(opened.labels, labels == LEFT_CAVITY)
    assert "needs a left cavity" in Segmentation.of_labels(WALL * (labels == WALL), 1.5).why_no_wall
    with pytest.raises(ValueError, match="2 wall"):
        Segmentation.of_labels(255 * labels, 1.5)
