"""Tracking planes from tagged long-axis cines: one plane for each tag at each phase."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Doubles, checked_pixels, checked_times, magnitude, rms
from stillheart.models.core.compute import map_in_parallel, serial_blas
from stillheart.models.core.geometry import angle_deg, unit
from stillheart.models.tracking.long_axis import MIN_VIEW_ANGLE_DEG, LongAxis
from stillheart.models.tracking.motion_model import MotionModel
from stillheart.models.tracking.ventricle import HALF_LENGTH_MM, Cine, Strip, View, tag_heights_mm, ventricle_height_mm

N_WALLS = 4  # septal, lateral, anterior and inferior
MIN_PLANES = 2  # the fewest that a slice can be interpolated between
MAX_SD_MM = 1.6  # at any phase; one wall that slips by a 7 mm tag leaves 7 / 4 = 1.75 mm

# The rest are empirical.
MAX_MEAN_SD_MM = 0.8  # over the phases
MIN_PHASES = 8
MIN_FADING = 0.3  # of the power of the tags, from the first phase to the last
UNTAGGED_PLANE_SPACING_MM = 10.0
HUBER_MM, REWEIGHTINGS = 0.5, 4  # the misfit beyond which a point's weight falls, and the rounds of that fit
MIN_GOOD_SHARE = 0.6  # of the tags found in all four walls
STRETCH_RANGE = (0.65, 1.2)  # of the gap between two planes, relative to the first phase
# The time between phases may be at most MAX_GAP_MS, and at most GAP_MS_PER_MM for each millimetre between tags.
MAX_GAP_MS, GAP_MS_PER_MM = 90.0, 8.0
DEFAULT_TAG_SPACING_MM = 7.0  # assumed where it cannot be measured


class _Plane(NamedTuple):
    """At each phase: where the plane meets the axis, its normal, and the RMS misfit of the walls."""

    position_mm: Doubles
    normal: Doubles
    sd_mm: Doubles


@serial_blas()
def fit_planes(cines: Sequence[Cine]) -> MotionModel:
    """The motion of the left ventricle's short-axis planes, from a tagged HLA and VLA cine in either order.

    The tags that cut across the long axis are followed in all four walls, and a robust least-squares plane is
    fitted to each at each phase. If the views share no such tags, as with a diagonal grid, planes of tissue
    10 mm apart stand in for them.

    Parameters
    ----------
    cines
        The two views. They cross in the long axis, and each has at least 8 phases.

    Returns
    -------
    MotionModel
        The planes from apex to base, in patient millimetres, at the phases of the view that has more. Its `beat_ms`
        is None, since the cines do not tell it.

    Raises
    ------
    ValueError
        If there are not two views, or they are under 30 degrees apart; if a view has the wrong shape or is not
        finite; if the trigger times are too few, repeat, or are so far apart that a tag could be taken for its
        neighbour; if no tags move and fade; or if too few tags stay planar and move as one muscle.
    """
    if len(cines) != 2:
        found = "is only one" if len(cines) == 1 else f"are {len(cines)}"
        raise ValueError(f"tracking needs two long-axis views, HLA and VLA; there {found}")
    # In order of their normals, so that the order in which they came cannot change the result.
    first, second = sorted(map(_checked, cines), key=lambda cine: np.abs(cine.plane.normal).tolist())
    pair = (first, second)
    trigger_ms = _common_phases(pair)
    if (angle := angle_deg(first.plane.normal, second.plane.normal)) < MIN_VIEW_ANGLE_DEG:
        raise ValueError(
            f"the two views are nearly parallel ({angle:.0f} degrees apart); they must cross in the long axis"
        )
    axis = LongAxis.between(first.plane, second.plane)
    strips = map_in_parallel(lambda cine: Strip(cine, axis), pair)
    centre_mm = ventricle_height_mm(strips)
    axis = axis.centred_at(centre_mm)
    views = map_in_parallel(lambda strip: View(strip, centre_mm), strips)
    if not all(view.fading > MIN_FADING for view in views):
        raise ValueError("the cines show no tags that fade through the beat; tracking needs tagged cines")

    tags_mm = tag_heights_mm(views)
    heights_mm = np.arange(-HALF_LENGTH_MM, HALF_LENGTH_MM, UNTAGGED_PLANE_SPACING_MM) if tags_mm is None else tags_mm
    spacing_mm = DEFAULT_TAG_SPACING_MM if tags_mm is None or len(tags_mm) < 2 else float(np.median(np.diff(tags_mm)))
    _check_gaps(pair, spacing_mm)
    in_first, in_second = (view.crossings(heights_mm, tags_mm is not None, trigger_ms) for view in views)
    walls_by_plane = [first_walls + second_walls for first_walls, second_walls in zip(in_first, in_second)]
    planes = [_fit(walls, axis) for walls in walls_by_plane if len(walls) == N_WALLS]
    planar = [plane for plane in planes if plane.sd_mm.mean() < MAX_MEAN_SD_MM and plane.sd_mm.max() < MAX_SD_MM]
    good = _one_muscle(planar, axis)
    if len(good) < max(MIN_PLANES, MIN_GOOD_SHARE * len(planes)):
        raise ValueError(
            f"the fit is poor: {len(planes)} tags were found in all four walls, "
            f"and {len(good)} of them stay planar and move as one muscle"
        )
    position_mm, normal, sd_mm = map(np.array, zip(*good))
    return MotionModel(trigger_ms, position_mm, normal, sd_mm).apex_first()


def _one_muscle(planes: list[_Plane], axis: LongAxis) -> list[_Plane]:
    """The longest run of planes whose gaps change as a ventricle's do. The atria lengthen while it shortens."""
    runs = [planes[:1]]
    for below, above in itertools.pairwise(planes):
        gap_mm = (above.position_mm - below.position_mm) @ axis.direction
        if not STRETCH_RANGE[0] * gap_mm[0] < gap_mm.min() <= gap_mm.max() < STRETCH_RANGE[1] * gap_mm[0]:
            runs.append([])
        runs[-1].append(above)
    return max(runs, key=len)


def _checked(cine: Cine) -> Cine:
    frames = magnitude(checked_pixels(cine.images, ("phase", "row", "column")))
    trigger_ms = checked_times(cine.trigger_ms, len(frames), "trigger_ms")
    if len(frames) < MIN_PHASES:
        raise ValueError(f"a view has {len(frames)} phases; tracking needs at least {MIN_PHASES}")
    if len(np.unique(trigger_ms)) < len(frames):
        raise ValueError("a view has phases with the same trigger time, or no trigger times")
    order = np.argsort(trigger_ms)
    return Cine(frames[order] / (np.abs(frames).max() or 1), trigger_ms[order], cine.plane)


def _check_gaps(cines: tuple[Cine, Cine], tag_spacing_mm: float) -> None:
    """Tags that move far between phases are taken for their neighbours, in every wall alike."""
    limit_ms = min(MAX_GAP_MS, GAP_MS_PER_MM * tag_spacing_mm)
    if (gap_ms := max(np.diff(cine.trigger_ms, prepend=0).max() for cine in cines)) > limit_ms:
        raise ValueError(
            f"the cines have a gap of {gap_ms:.0f} ms between phases or after the R wave; "
            f"tags {tag_spacing_mm:.0f} mm apart allow {limit_ms:.0f}"
        )


def _common_phases(cines: tuple[Cine, Cine]) -> Doubles:
    """The trigger times of the view with more phases, as far as the other covers them to within half a phase."""
    other, own = sorted((cine.trigger_ms for cine in cines), key=lambda times: (len(times), times[0], times[-1]))
    slack_ms = np.diff(other).mean() / 2
    common = own[(own >= other[0] - slack_ms) & (own <= other[-1] + slack_ms)]
    if len(common) < MIN_PHASES:
        raise ValueError(f"the trigger times of the two views overlap in only {len(common)} phases")
    return np.asarray(common)


def _fit(walls: list[Doubles], axis: LongAxis) -> _Plane:
    """Regress the height of the walls' points (phase, point, 3) on their offset, with Huber's weights.

    Each wall has the same say, however thick it is.
    """
    share = np.concatenate([np.full(wall.shape[1], 1 / wall.shape[1]) for wall in walls])
    points_mm = np.concatenate(walls, axis=1) - axis.centre_mm
    across = np.linalg.svd(axis.direction[None]).Vh[1:]  # two unit vectors, perpendicular to the axis
    height_mm = points_mm @ axis.direction
    design = np.concatenate([np.ones_like(height_mm)[..., None], points_mm @ across.T], axis=-1)
    misfit_mm = np.zeros_like(height_mm)
    for _ in range(REWEIGHTINGS):
        weights = share / np.maximum(np.abs(misfit_mm), HUBER_MM)
        weighted = (design * weights[..., None]).swapaxes(1, 2)
        fitted = np.linalg.solve(weighted @ design, weighted @ height_mm[..., None])[..., 0]
        misfit_mm = height_mm - np.sum(design * fitted[:, None], axis=-1)
    by_wall = np.split(misfit_mm, np.cumsum([wall.shape[1] for wall in walls[:-1]]), axis=1)
    sd_mm = rms(np.array([wall.mean(axis=1) for wall in by_wall]))
    on_axis_mm, slopes = fitted[:, :1], fitted[:, 1:]
    return _Plane(axis.centre_mm + on_axis_mm * axis.direction, unit(axis.direction - slopes @ across), sd_mm)
