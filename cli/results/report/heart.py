"""Where the heart lies in each slice, so that its images open on it and its time profiles run through it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from stillheart.cli.results.report.cines import finite_magnitude
from stillheart.cli.results.report.layout import Layout
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.models import MotionModel, segment_heart
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.geometry import angle_deg
from stillheart.models.tracking.scout import ScoutFrame, find_ventricle

VIEW_MM = 160.0  # the side of the square that opens; it holds both ventricles and their breathing
PARALLEL_DEG = 20.0
PROBE_PX = 7  # the probe starts where a square of this side holds most wall
N_SEARCHED_FRAMES, SMALLEST_SEARCHED_MM = 8, 100.0


class Heart(NamedTuple):
    """A point (3,) in the left ventricle. With a `normal`, it holds only for slices parallel to its own."""

    position_mm: Doubles
    normal: Doubles | None = None


def locate(
    frames: Mapping[SliceKey, Sequence[Image]],
    labels: Mapping[SliceKey, Labels],
    model: MotionModel | None,
) -> list[Heart]:
    """What a scan's results say of the heart's place.

    If they say nothing, it is sought here: along the line where two crossed views meet, or else in the middle slice.
    """
    if model:
        return [Heart(model.position_mm.mean(axis=(0, 1)))]
    if labels:
        return [heart for key, each in labels.items() for heart in _in_labels(each, Layout.of(frames[key][0]))]
    views = [_sample(images) for images in frames.values()]
    with contextlib.suppress(ValueError):  # the frames may be anything at all
        if len(views) == 2 and angle_deg(*(Layout.of(view[0]).plane.normal for view in views)) > PARALLEL_DEG:
            scout = [[ScoutFrame(finite_magnitude(image), image.plane(), (), ()) for image in view] for view in views]
            return [Heart(find_ventricle(scout).centre_mm)]
        if views:
            layout = Layout.of((middle := views[len(views) // 2])[0])
            if layout.units == "mm" and min(layout.plane.size_mm) >= SMALLEST_SEARCHED_MM:
                found = segment_heart(np.array(list(map(finite_magnitude, middle))), layout.pixel)
                return [] if found.why_no_wall else _in_labels(found.labels, layout)
    return []


def _sample(images: Sequence[Image]) -> list[Image]:
    alike = [image for image in images if image.data.shape == images[0].data.shape]
    return alike[:: (len(alike) - 1) // N_SEARCHED_FRAMES + 1]


def _in_labels(labels: Labels, layout: Layout) -> list[Heart]:
    cavity = np.argwhere(labels == LEFT_CAVITY)
    if not cavity.size:
        return []
    return [Heart(layout.plane.to_patient(cavity.mean(axis=0), layout.shape), layout.plane.normal)]


def in_wall(labels: Labels) -> Doubles:
    """The (row, column) of a pixel well inside the wall."""
    wall = labels == WALL
    share_around = ndimage.uniform_filter(wall.astype(np.float32), PROBE_PX)
    return np.array(np.argwhere(wall)[share_around[wall].argmax()], float)


def opening(layout: Layout, labels: Labels | None, hearts: Sequence[Heart]) -> dict[str, Any]:
    """How a slice is first seen: the `centre` and `zoom` of its view, and the place of its `probe`, in the wall.

    A slice without a heart of its own takes the nearest one's place. With none at all, it is seen whole.
    """
    plane = layout.plane
    usable = [each for each in hearts if each.normal is None or angle_deg(each.normal, plane.normal) < PARALLEL_DEG]
    own = [] if labels is None else _in_labels(labels, layout)
    nearest = min(
        own or usable, key=lambda each: abs((each.position_mm - plane.position_mm) @ plane.normal), default=None
    )
    centre = probe = plane.to_pixels(nearest.position_mm if nearest else plane.position_mm, layout.shape)
    if labels is not None and (labels == WALL).any():
        probe = in_wall(labels)
    return {
        "found": nearest is not None,
        "centre": layout.place(centre),
        "probe": layout.place(probe),
        "zoom": max(plane.size_mm) / VIEW_MM if nearest else 1,
    }
