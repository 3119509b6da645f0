"""Finding the left ventricle and its tags in two long-axis views, with no user input.

The views meet in the ventricle's long axis. Places are given as a height along that axis and an offset from it.
Going outward from the axis, the cavity has lost its tags, and the first tags that last and move are the left
ventricle's wall. The right ventricle, liver and chest wall all lie beyond it.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.models.core.geometry import SlicePlane
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.tracking.long_axis import LongAxis
from stillheart.models.tracking.tags import moving, sampled, tag_depth, track_tags

# All are empirical. For the geometry:
HALF_LENGTH_MM, HALF_WIDTH_MM = 72.0, 48.0  # of a box that holds a dilated ventricle
STRIP_LENGTH_MM, PIXEL_MM = 340.0, 1.25
HEIGHT_STEP_MM = 0.5
HEIGHTS_MM = np.arange(-HALF_LENGTH_MM, HALF_LENGTH_MM, HEIGHT_STEP_MM)
OFFSETS_MM = np.arange(-HALF_WIDTH_MM + 0.5, HALF_WIDTH_MM)  # 1 mm apart, so millimetres also count columns

# For finding the ventricle and its walls:
TAG_BLUR_MM = 4.0  # a sigma along the axis that merges neighbouring tags
STRIP_BLUR_PX, WALL_BLUR_MM = 1.0, 1.2  # the sigmas across the axis, for the ventricle and for its walls
SIDE_BLUR_MM = 6.0  # along the axis, so that the four sides need not show tags at quite the same height
CAVITY_PENALTY = 2.0  # how much a line in the cavity counts against one in the wall
THICKEST_WALL_MM, THINNEST_WALL_MM = 13, 2
GRID_GAP_MM = 7  # where a line of a grid runs along the wall, it hides the tags that cross it
WALL_SHARE, WALL_QUANTILE = 0.4, 0.8  # a wall has that share of the typical strength: that quantile over heights

# For finding the tags. A slope is the rise in height for each millimetre of offset.
MAX_TAG_SLOPE = 0.4
ROUGH_SLOPES = np.arange(-MAX_TAG_SLOPE, MAX_TAG_SLOPE, 0.02)
SLOPE_CORRECTIONS = np.arange(-0.04, 0.0401, 0.002)  # up to two rough steps either way
PROFILE_BLUR_MM = 1.0
PEAK_WINDOW_MM = 7.5  # a tag is the deepest point of this stretch around it
MIN_TAG_SHARE = 0.3  # of the deepest tag
MIN_AGREEMENT = 0.65  # the correlation of the two views' profiles, and each view's coherence


@dataclass(frozen=True)
class Cine:
    """One tagged long-axis view, for `fit_planes`, which checks it and puts its phases in order.

    Attributes
    ----------
    images
        (phase, row, column), at any scale. The tags are laid at the R wave.
    trigger_ms
        (phase,): the time of each image after the R wave.
    plane
        Where the images lie in the patient.
    """

    images: Floats
    trigger_ms: Doubles
    plane: SlicePlane


class Strip:
    """A cine resampled along the axis: `frames` is (phase, height, offset), with pixels of `PIXEL_MM`.

    `moving_tags` (height, offset) is the power of the tags that move, and that last to the middle of the cine.
    """

    def __init__(self, cine: Cine, axis: LongAxis) -> None:
        self.trigger_ms = cine.trigger_ms
        self._shape = (2 * round(STRIP_LENGTH_MM / PIXEL_MM / 2), 2 * round(HALF_WIDTH_MM / PIXEL_MM))
        size_mm = (self._shape[0] * PIXEL_MM, self._shape[1] * PIXEL_MM)
        across = np.cross(axis.direction, cine.plane.normal)
        self._plane = SlicePlane(axis.centre_mm, across, axis.direction, size_mm, 0)
        shape = (cine.images.shape[1], cine.images.shape[2])
        source = cine.plane.to_pixels(self._plane.points_mm(self._shape), shape)
        inside = ((source >= 0) & (source <= np.subtract(shape, 1))).all(axis=-1)
        shift = np.ascontiguousarray(np.moveaxis(source, -1, 0) - np.indices(self._shape), np.float32)
        self.frames = np.array([warp_cubic(frame, shift, (1.0, 1.0)) for frame in cine.images]) * inside

        pixel_mm, middle = (PIXEL_MM, PIXEL_MM), len(cine.images) // 2
        lasting = tag_depth(self.frames[[middle // 2, middle]], pixel_mm, long_axis=True)
        self.moving_tags = moving(self.frames, self.trigger_ms, pixel_mm) * np.sum(lasting**2, axis=0)

    def pixels(self, heights_mm: Doubles, offsets_mm: Doubles) -> Doubles:
        """The fractional pixel indices (..., 2) of heights and offsets, which are broadcast against each other."""
        places_mm = np.stack(np.broadcast_arrays(heights_mm, offsets_mm), -1)
        return np.asarray(places_mm / PIXEL_MM + np.divide(self._shape, 2))

    def to_patient(self, pixels: Doubles) -> Doubles:
        """Patient positions (..., 3) of pixel indices (..., 2)."""
        return self._plane.to_patient(pixels, self._shape)


def ventricle_height_mm(strips: list[Strip]) -> float:
    """The height of the middle of the stretch of the axis that has lasting, moving tags on all four sides.

    Raises `ValueError` if there is no such stretch.
    """
    tags = np.array([strip.moving_tags for strip in strips], float)
    tags = ndimage.gaussian_filter(tags, (0, TAG_BLUR_MM / PIXEL_MM, STRIP_BLUR_PX))
    # A dark line that crosses the cavity too, such as the apical wall, is anatomy.
    in_cavity = tags[..., tags.shape[2] // 2]
    sides = np.concatenate([half.max(axis=2) - CAVITY_PENALTY * in_cavity for half in np.split(tags, 2, axis=2)])
    sides = ndimage.gaussian_filter1d(sides.clip(0), SIDE_BLUR_MM / PIXEL_MM, mode="constant")
    score = np.prod(sides ** (1 / len(sides)), axis=0)  # the geometric mean, which is zero if any side has no tags
    if not score.any():
        raise ValueError("no tags move where the two views cross, so they are not tagged long-axis cines of one heart")
    heights_mm = PIXEL_MM * (np.arange(len(score)) - len(score) // 2)
    peak_mm = heights_mm[ndimage.uniform_filter1d(score, round(HALF_LENGTH_MM / PIXEL_MM), mode="constant").argmax()]
    near = np.abs(heights_mm - peak_mm) < HALF_LENGTH_MM
    return float(np.average(heights_mm[near], weights=score[near]))


class View:
    """One cine, tracked around the ventricle, from whose middle its heights count.

    Attributes
    ----------
    fading
        The share of the tags' power that is lost from the first phase to the last.
    strength, walls
        (`HEIGHTS_MM`, `OFFSETS_MM`), as the tissue lies in the first phase: the RMS depth of the lasting tags, and
        the mask of the left ventricle's walls.
    profile
        (`HEIGHTS_MM`,): the depth of the tags in the walls, summed along them.
    coherence
        From 0 to 1, and near 1 if each tag runs straight through both walls.
    """

    def __init__(self, strip: Strip, centre_mm: float) -> None:
        self._strip, self._centre_mm, self.trigger_ms = strip, centre_mm, strip.trigger_ms
        upright = strip.pixels(centre_mm + HEIGHTS_MM[:, None], OFFSETS_MM)
        top, bottom = max(int(upright[0, 0, 0]), 0), int(upright[-1, 0, 0]) + 2
        frames, pixel_mm, self._origin = strip.frames[:, top:bottom], (PIXEL_MM, PIXEL_MM), np.array([top, 0])
        upright -= self._origin
        self._motion = track_tags(frames, self.trigger_ms, pixel_mm, long_axis=True)

        first, last = (_high_pass(sampled(depth, upright)) for depth in tag_depth(frames[[0, -1]], pixel_mm, True))
        self.fading = float(1 - np.sum(last**2) / (np.sum(first**2) or 1))
        lasting = _high_pass(sampled(self._motion.template, self._motion.located(upright)))
        self.strength = np.sqrt(ndimage.gaussian_filter(lasting**2, (TAG_BLUR_MM / HEIGHT_STEP_MM, WALL_BLUR_MM)))
        self.walls = _walls(self.strength)
        # The walls alone would let the tags be joined a period apart; in the first phase the blood links them.
        rough = _best_slope(first, ROUGH_SLOPES)
        self._slope = _best_slope(lasting * self.walls, rough + SLOPE_CORRECTIONS)
        self.profile = _sheared(lasting * self.walls, np.array([self._slope]))[0]
        self.coherence = np.linalg.norm(self.profile) / (np.linalg.norm(np.abs(lasting * self.walls).sum(axis=1)) or 1)

    def crossings(self, heights_mm: Doubles, along_tags: bool, trigger_ms: Doubles) -> list[list[Doubles]]:
        """For each of `heights_mm` and each side with a wall there, the patient positions (phase, point, 3) of it.

        The points start on a line that follows the tags' slope if `along_tags`, and else cuts the axis squarely.
        """
        lines_mm = heights_mm[:, None] + (self._slope if along_tags else 0.0) * OFFSETS_MM
        rows = np.rint((lines_mm - HEIGHTS_MM[0]) / HEIGHT_STEP_MM).clip(0, len(HEIGHTS_MM) - 1).astype(int)
        found = self._motion.follow(self._strip.pixels(self._centre_mm + lines_mm, OFFSETS_MM) - self._origin)
        points_mm = self._strip.to_patient(
            scipy.interpolate.PchipInterpolator(self.trigger_ms, found)(trigger_ms) + self._origin
        )
        crossings = []
        for line_mm, in_wall in zip(points_mm.swapaxes(0, 1), self.walls[rows, np.arange(len(OFFSETS_MM))]):
            sides = (in_wall & (OFFSETS_MM < 0), in_wall & (OFFSETS_MM > 0))
            crossings.append([line_mm[:, side] for side in sides if side.sum() >= THINNEST_WALL_MM])
        return crossings


def tag_heights_mm(views: list[View]) -> Doubles | None:
    """The heights of the tags that cut across the axis in both views, or None if the views share no such tags."""
    first, second = (view.profile for view in views)
    agreement = first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1)
    if min(agreement, *(view.coherence for view in views)) < MIN_AGREEMENT:
        return None
    profile = ndimage.gaussian_filter1d(first + second, PROFILE_BLUR_MM / HEIGHT_STEP_MM)
    highest = profile == ndimage.maximum_filter1d(profile, round(PEAK_WINDOW_MM / HEIGHT_STEP_MM))
    is_tag = highest & (profile > MIN_TAG_SHARE * profile.max())
    peaks = 1 + np.flatnonzero(is_tag[1:-1])
    # The top of a parabola through each peak and its two neighbours.
    before, at, after = profile[peaks - 1], profile[peaks], profile[peaks + 1]
    return np.asarray(HEIGHTS_MM[peaks] + HEIGHT_STEP_MM * (after - before) / (2 * (2 * at - before - after)))


def _high_pass(depth: Doubles) -> Doubles:
    """What varies along the axis as fast as tags do. A thin, dark wall that runs along it does not."""
    return np.asarray(depth - ndimage.gaussian_filter1d(depth, TAG_BLUR_MM / HEIGHT_STEP_MM, axis=0))


def _sheared(tags: Doubles, slopes: Doubles) -> Doubles:
    """The sums (slope, height) along the lines that meet the axis at each of `HEIGHTS_MM` and rise by `slopes`."""
    per_mm = np.fft.rfftfreq(len(tags), HEIGHT_STEP_MM)
    per_mm = per_mm[per_mm < 1 / (2 * PIXEL_MM)]
    angles = np.multiply.outer(slopes, 2 * np.pi * np.outer(per_mm, OFFSETS_MM)).astype(np.float32)
    waves = np.cos(angles) + 1j * np.sin(angles)
    return np.fft.irfft(np.sum(np.fft.rfft(tags, axis=0)[: len(per_mm)] * waves, axis=-1), len(tags))


def _best_slope(tags: Doubles, slopes: Doubles) -> float:
    return float(slopes[np.sum(_sheared(tags, slopes) ** 2, axis=1).argmax()])


def _walls(strength: Doubles) -> Mask:
    """At each height that has a cavity, the first run of strong tags on each side of the axis."""
    strength = ndimage.grey_closing(strength, (1, GRID_GAP_MM))
    outward = np.array([strength[:, OFFSETS_MM < 0][:, ::-1], strength[:, OFFSETS_MM > 0]])
    on_weaker_side = outward.max(axis=2).min(axis=0)
    strong = outward > WALL_SHARE * np.quantile(on_weaker_side, WALL_QUANTILE)
    run_starts = np.diff(strong, axis=2, prepend=False) & strong
    first_run = strong & (np.cumsum(run_starts, axis=2) == 1)
    thin_enough = np.cumsum(strong, axis=2) <= THICKEST_WALL_MM
    has_cavity = ~strong[..., :1]
    left, right = first_run & thin_enough & has_cavity
    return np.concatenate([left[:, ::-1], right], axis=1)
