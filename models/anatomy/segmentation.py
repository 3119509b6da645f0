"""The left cavity, the wall and the right cavity of a short-axis slice, or the reason why it shows no wall."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from stillheart.models.anatomy.inference import MIN_VENTRICLE_MM2, Search, Sighting, largest, left_ventricle
from stillheart.models.anatomy.location import HEART_CERTAINTY, Location
from stillheart.models.anatomy.stretches import stretches_of
from stillheart.models.anatomy.views import t1_layers
from stillheart.models.anatomy.wall import LEFT_CAVITY, NOTHING, RIGHT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import (
    Mask,
    PixelSize,
    Shape,
    check_geometry,
    checked_frames,
    checked_pixel_size,
    magnitude,
)
from stillheart.models.core.compute import serial_blas

# All are empirical.
MAX_GAP_MM = 4.0  # of the cavity's border without a wall; a thin wall may miss a pixel or two
MIN_CAVITY_MM2 = 40.0  # 7 mm across
MAX_ELONGATION = 1.7  # the left ventricle's length over its width; it is about 2 along the long axis
MIN_CERTAINTY = 0.6  # of a wall that is given
HEART_CAVITY_CERTAINTY = 0.92  # below it, a candidate is some other organ
BEYOND_DOUBT = 0.85  # the certainty of a wall that needs no clear cavity, as in a hypertrophic heart
MAX_OPEN_SHARE = 0.1  # of the wall; a shorter stretch that is open may be a scar, and is only doubtful
NEIGHBOUR_MM = 4.0  # the right cavity comes at least this close to the wall

NO_HEART = "no left ventricle was found"
NO_CAVITY = "the muscle has no cavity in it, as at the very apex"
OPEN_WALL = "the wall does not close round the cavity, as in a long-axis view or the outflow tract"
CUT_OFF = "the left ventricle reaches beyond the edge of the image"
ELONGATED = "the left ventricle is too long for its width to be a short-axis view"
UNCERTAIN = "the borders of the wall cannot be made out with certainty"


@dataclass(frozen=True)
class Segmentation:
    """The heart in one slice.

    Attributes
    ----------
    labels
        (row, column), uint8: 0 nothing, 1 left cavity, 2 wall, 3 right cavity. The papillary muscles and the
        trabeculae belong to the cavities.
    why_no_wall
        Empty if a wall closes round a cavity and can be trusted. Otherwise it is the reason, and `labels` hold no wall.
    certainty
        From 0 to 1: the Dice overlap with the true wall that the network's own probabilities lead it to expect. It is
        None for a user's mask.
    doubtful
        (row, column): the stretches of the wall that are open, uncertain or abruptly thin.
    """

    labels: Labels
    why_no_wall: str = ""
    certainty: float | None = None
    doubtful: Mask | None = None

    def with_doubtful(self, suspect: Mask | None) -> Mask:
        """The pixels of a map that are not to be trusted, for their value or for their contour.

        Parameters
        ----------
        suspect
            (row, column): those with a value that cannot be trusted, if any.

        Returns
        -------
        numpy.ndarray
            (row, column), boolean: a `suspect` for `measure_segments`.
        """
        marks = [np.zeros(self.labels.shape, bool), *(each for each in (suspect, self.doubtful) if each is not None)]
        return np.asarray(np.any(marks, axis=0))

    @classmethod
    def of_labels(cls, labels: ArrayLike, pixel_mm: ArrayLike) -> "Segmentation":
        """A user's own mask. The only check of its anatomy is that the wall closes round a cavity.

        Parameters
        ----------
        labels
            (row, column): 0 nothing, 1 left cavity, 2 wall, 3 right cavity.
        pixel_mm
            The (row, column) pixel size, or one number for both.

        Returns
        -------
        Segmentation
            With those labels, less the wall if it does not close.

        Raises
        ------
        ValueError
            If the labels have another shape or other values, or the pixel size is not positive.
        """
        given, sides_mm = np.asarray(labels), checked_pixel_size(pixel_mm)
        if given.ndim != 2 or not np.isin(given, (NOTHING, LEFT_CAVITY, WALL, RIGHT_CAVITY)).all():
            raise ValueError("a mask must be (row, column), with 0 nothing, 1 left cavity, 2 wall and 3 right cavity")
        found, cavity = cls(given.astype(np.uint8)), largest(given == LEFT_CAVITY)
        if not cavity.any() or not (given == WALL).any():
            return found.without_wall("the mask needs a left cavity (1) and a wall (2)")
        if _gap_mm(cavity, given == WALL, sides_mm) > MAX_GAP_MM:
            return found.without_wall("the mask's wall does not close round its cavity")
        return found

    def without_wall(self, reason: str) -> "Segmentation":
        """The same cavities, once the wall has turned out not to be trusted.

        Parameters
        ----------
        reason
            Why not, in plain words.

        Returns
        -------
        Segmentation
            With that `why_no_wall`.
        """
        return Segmentation(self.labels * (self.labels != WALL), reason, self.certainty)


@serial_blas()
def segment_heart(
    images: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    t1_ms: ArrayLike | None = None,
    network: bytes | None = None,
    location: Location | None = None,
) -> Segmentation:
    """Segment a short-axis slice of any contrast, with a network that has learned from drawn slices alone.

    Parameters
    ----------
    images
        (frame, row, column): one or more corrected frames, real or complex, in any order and at any scale.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    t1_ms
        (row, column): the T1 map of those frames if there is one, with NaN where it has no value.
    network
        The content of a file that `stillheart train --network heart` wrote. By default, the shipped network is used.
    location
        That of the frames' `Correction`. The heart is then sought anew only if there is no wall there.

    Returns
    -------
    Segmentation
        On the pixels of `images`. A slice without a trustworthy wall is no error: `why_no_wall` then says why.

    Raises
    ------
    ValueError
        If the images have another shape, are not finite or have a side under 8 pixels; if the map has another shape;
        or if the pixel size is not positive, or gives a field of view outside 8 to 2000 mm.
    """
    frames = magnitude(checked_frames(images))
    if t1_ms is not None and np.shape(t1_ms) != frames.shape[1:]:
        raise ValueError(f"t1_ms is shaped {np.shape(t1_ms)}, and the frames {frames.shape[1:]}")
    t1 = None if t1_ms is None else t1_layers(np.asarray(t1_ms, np.float32))
    hearts = possible_hearts(Search(frames, t1, checked_pixel_size(pixel_mm), network), location)
    return next(hearts)


def possible_hearts(search: Search, location: Location | None = None) -> Iterator[Segmentation]:
    """Segmentations for a caller who has other evidence by which to choose: the best first, and last an empty one."""
    shape = search.shape
    check_geometry(shape, search.pixel_mm)
    if location:
        found = _judged(search.close_up(location.look), location.overview, shape, search.pixel_mm)
        if not found.why_no_wall:
            yield found
    overview = search.overview()
    for look in search.first_looks(overview):
        if (found := _judged(search.close_up(look), overview, shape, search.pixel_mm)).why_no_wall != NO_HEART:
            yield found
    yield _nothing(shape, NO_HEART)


def _nothing(shape: Shape, reason: str, certainty: float = 0.0) -> Segmentation:
    return Segmentation(np.zeros(shape, np.uint8), reason, certainty)


def _judged(close_up: Sighting, overview: Sighting, shape: Shape, pixel_mm: PixelSize) -> Segmentation:
    """The anatomy is judged on the close-up, so that the size of the image's pixels has no say."""
    side_mm, (ventricle, cavity) = close_up.view.pixel_mm, close_up.masks
    certainty = close_up.certainty
    if ventricle.sum() * side_mm**2 < MIN_VENTRICLE_MM2 or certainty < HEART_CERTAINTY:
        return _nothing(shape, NO_HEART)
    if cavity.sum() * side_mm**2 < MIN_CAVITY_MM2:
        return _nothing(shape, NO_CAVITY, certainty)
    if close_up.cavity_certainty < HEART_CAVITY_CERTAINTY and certainty < BEYOND_DOUBT:
        return _nothing(shape, NO_HEART)

    found = Segmentation(_labels(close_up, overview, shape, pixel_mm), "", certainty)
    edges = np.concatenate([found.labels[[0, -1]].ravel(), found.labels[:, [0, -1]].ravel()])
    if (edges == LEFT_CAVITY).any():
        return found.without_wall(CUT_OFF)
    if not (found.labels == LEFT_CAVITY).any():
        return _nothing(shape, NO_CAVITY, certainty)
    stretches = stretches_of(close_up)
    if stretches.open.mean() > MAX_OPEN_SHARE:
        return found.without_wall(OPEN_WALL)
    narrow, wide = np.linalg.eigvalsh(np.cov(np.nonzero(ventricle)))
    if wide > MAX_ELONGATION**2 * narrow:
        return found.without_wall(ELONGATED)
    if certainty < MIN_CERTAINTY:
        return _nothing(shape, UNCERTAIN, certainty)
    return Segmentation(
        found.labels, "", certainty, stretches.doubtful_pixels(shape, pixel_mm) & (found.labels == WALL)
    )


def _gap_mm(cavity: Mask, wall: Mask, pixel_mm: PixelSize) -> float:
    """The length of the cavity's border that has no wall beside it."""
    cavity, wall = np.pad(cavity, 1), np.pad(wall, 1)
    return float(np.sum(ndimage.binary_dilation(cavity) & ~cavity & ~wall) * np.mean(pixel_mm))


def _labels(close_up: Sighting, overview: Sighting, shape: Shape, pixel_mm: PixelSize) -> Labels:
    """The labels on the image's pixels. A right ventricle that reaches beyond the close-up ends as in the overview."""
    reach_mm = close_up.view.pixel_mm * close_up.view.shape[0] * 0.75
    everywhere_mm = [np.arange(count, dtype=np.float64) * side_mm for count, side_mm in zip(shape, pixel_mm)]
    near = [np.abs(at_mm - centre_mm) < reach_mm for at_mm, centre_mm in zip(everywhere_mm, close_up.view.centre_mm)]
    near_mm = [at_mm[kept] for at_mm, kept in zip(everywhere_mm, near)]
    probabilities = close_up.view.onto(close_up.probabilities, near_mm, pixel_mm)
    coarse = overview.view.onto(overview.probabilities[RIGHT_CAVITY:], near_mm, pixel_mm)[0]
    right = np.where(probabilities.any(axis=0), probabilities[RIGHT_CAVITY], coarse) > 0.5

    ventricle, cavity = left_ventricle(probabilities)
    ventricle |= ndimage.binary_dilation(cavity)  # a wall that is thinner than a pixel still closes
    steps = max(1, round(NEIGHBOUR_MM / min(pixel_mm)))
    beside = ndimage.binary_dilation(ventricle, iterations=steps)
    right = largest(right & ~ventricle) & ~ventricle
    if not (right & beside).any():
        right[:] = False
    labels = np.zeros(shape, np.uint8)
    labels[np.ix_(*near)] = np.select([cavity, ventricle, right], [LEFT_CAVITY, WALL, RIGHT_CAVITY])
    return labels
