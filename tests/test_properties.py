"""Properties that hold for any input. Hypothesis draws the same examples on every run."""

import io

import disc
import ismrmrd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.spatial.transform import Rotation

from stillheart.gadgets.files.arrays import Picture, scan_of
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import PIXEL_TYPES, Image, format_meta
from stillheart.gadgets.mrd.timing import TICKS_PER_DAY, elapsed_ms
from stillheart.gadgets.output.integers import as_integers, step_for
from stillheart.models import SlicePlane, correct_molli
from stillheart.models.core.geometry import shortest_rotation, unit

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

MOLLI = disc.molli()
WALL = disc.myocardium(MOLLI.material_mm.mean(axis=0))
text = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)
vectors = arrays.arrays(float, 3, elements=st.floats(-300, 300))
shapes = st.tuples(st.integers(1, 40), st.integers(1, 40))


@st.composite
def images(draw):
    pixels = draw(
        arrays.arrays(
            st.sampled_from(list(PIXEL_TYPES.values())), arrays.array_shapes(min_dims=4, max_dims=4, max_side=4)
        )
    )
    meta = draw(st.dictionaries(text, text | st.lists(text, min_size=2, max_size=3), max_size=4))
    return Image.of(pixels, ismrmrd.ImageHeader(slice=draw(st.integers(0, 65535))), meta)


@st.composite
def planes(draw):
    axes = Rotation.from_rotvec(draw(vectors)).as_matrix()
    return SlicePlane(draw(vectors), axes[0], axes[1], (draw(st.floats(50, 500)), draw(st.floats(50, 500))), 8.0)


@pytest.fixture(scope="module")
def reference():
    return correct_molli(MOLLI.images, disc.MOLLI_TI_MS, MOLLI.pixel_mm)


@given(st.lists(images(), max_size=3))
def test_images_cross_the_wire_whole(sent):
    data = b"".join(map(wire.encode, sent)) + wire.CLOSE
    for image, found in zip(sent, wire.Reader(io.BytesIO(data)), strict=True):
        assert (found.meta, found.head.slice, found.data.shape) == (image.meta, image.head.slice, image.data.shape)
        assert (found.data.dtype, found.data.tobytes()) == (image.data.dtype, image.data.tobytes())


@given(images())
def test_meta_is_written_as_the_ismrmrd_package_writes_it(image):
    assert format_meta(image.meta) == ismrmrd.Meta(image.meta).serialize()


@given(images(), st.floats(0, 1, exclude_max=True))
def test_a_stream_cut_anywhere_is_an_error(image, share):
    data = wire.encode(image) + wire.CLOSE
    with pytest.raises(ScanError, match="ended before"):
        list(wire.Reader(io.BytesIO(data[: int(share * len(data))])))


@given(planes(), shapes)
def test_pixels_and_patient_positions_map_to_each_other_through_an_image_header(plane, shape):
    (image,) = scan_of([[Picture(np.zeros(shape, np.float32), plane)]], "set").items
    found = image.plane().to_pixels(plane.points_mm(shape), shape)
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), np.indices(shape), atol=1e-3)
    np.testing.assert_allclose(plane.points_mm(shape)[shape[0] // 2, shape[1] // 2], plane.position_mm, atol=1e-9)


@given(planes(), vectors)
def test_the_shortest_rotation_is_a_rotation_without_spin(plane, lean):
    end = unit(plane.normal + lean / 600)
    rotation, hinge = shortest_rotation(plane.normal, end), np.cross(plane.normal, end)
    np.testing.assert_allclose([rotation @ plane.normal, rotation @ hinge], [end, hinge], atol=1e-9)
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-9)


@given(st.integers(0, TICKS_PER_DAY - 1), st.integers(-(10**6), 10**6))
def test_elapsed_time_ignores_midnight(stamp, step):
    assert elapsed_ms((stamp + step) % TICKS_PER_DAY, stamp) == 2.5 * step


@given(arrays.arrays(np.float32, (1, 3, 3), elements=st.floats(-(2.0**40), 2.0**40, width=32)), st.integers(8, 16))
def test_integers_fit_their_bits_and_keep_their_values(values, bits):
    step = step_for(values, bits)
    image = as_integers(Image.of(values, ismrmrd.ImageHeader(), {}), step)
    assert image.data.max() < 2**bits
    np.testing.assert_allclose(image.physical(), values[0], rtol=1e-6, atol=0.51 * step)


@settings(max_examples=12)
@given(st.floats(-12, 12), st.permutations(range(8)), st.booleans())
def test_t1_does_not_depend_on_scale_frame_order_or_transposition(reference, decades, order, transposed):
    frames, pixel_mm = (MOLLI.images * 10**decades)[order], MOLLI.pixel_mm
    if transposed:
        frames, pixel_mm = frames.swapaxes(1, 2), pixel_mm[::-1]
    found = correct_molli(frames, np.array(disc.MOLLI_TI_MS)[order], pixel_mm)
    t1_ms, field_mm = found.t1_ms, found.displacement_mm[np.argsort(order)]
    if transposed:
        t1_ms, field_mm = t1_ms.T, field_mm[:, ::-1].swapaxes(2, 3)
    assert np.nanmedian(np.abs(t1_ms - reference.t1_ms)[WALL]) < 1
    assert np.abs(field_mm - reference.displacement_mm)[..., WALL].max() < 0.1
