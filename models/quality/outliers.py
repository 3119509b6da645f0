"""The frames of a registered series that do not belong with the others.

Aligned frames of any contrast are mixtures of a few tissues, so within a region they form a matrix of low rank. What
the other frames cannot predict of one is its sparse part (`rpca.sparse_part`). That is measured round the wall,
since breathing carries other organs through the slice. Only a frame of other anatomy is sought all over the image.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.anatomy.wall import Labels
from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, PixelSize, rms
from stillheart.models.core.filters import block_sums
from stillheart.models.core.rpca import sparse_part, sparse_part_in_groups
from stillheart.models.quality.regions import box_of, bright_pixels, near_the_wall

FOREIGN = "it shows other anatomy than the rest"
ODD_HEART = "its heart is unlike that of the others, as after an ectopic beat or a cough"

MIN_FRAMES = 5  # two tissues and their surroundings take three frames to predict, and a median needs one more
FOREIGN_SHARE = 0.5**0.5  # of a frame's SD, unexplained: more than half of its variance is not in the other frames

# The rest are empirical. A ratio is that of a frame's sparse part to the median frame's.
SCREEN_PIXEL_MM, TILE_MM = 4.0, 64.0  # tiles overlap by half, and one covers a left ventricle
FOREIGN_RATIO = 1.5  # of the unexplained shares, for a series in which all frames are noisy
HEART_RATIO = 2.7  # most clean series stay under 2.2
HEART_BLUR_MM = 1.4  # takes out most of the noise, and leaves a wall
MAX_SECTORS, FRAME_SECTORS = 4, 48  # a sector has fewer tissues than the ring, but too few pixels for many frames
MIN_SHIFT_MM = 0.4  # a smaller misfit, expressed as a shift of the heart's edges, does no harm
FRAMES_A_FINDING = 10  # an odd frame drags the others, so only the worst one in this many is named at a time

Outliers = dict[int, str]  # why each does not belong, by its place among the frames


class Signal:
    """What is known of how the frames of one series follow each other. This base class knows nothing.

    `samples` are magnitudes (frame, pixel), of at most about 1.
    """

    def signed(self, samples: Floats) -> Floats:
        """The samples with any sign restored, so that a pixel of two tissues is a mixture of their curves."""
        return samples

    def predicted(self, samples: Floats) -> Floats | None:
        """What the other frames predict for each sample, if a signal model says so."""
        return None

    def can_spare(self, samples: Floats, places: list[int]) -> bool:
        """Whether the tissue of these samples can do without the frames in these `places`."""
        return True

    def exchanged(self, samples: Floats) -> Outliers:
        """The frames that would fit another place in the series."""
        return {}

    def runs(self, n_frames: int) -> list[NDArray[np.intp]]:
        """The frames' numbers, in the sets within which each frame's heart is compared with the others."""
        return [np.arange(n_frames)]

    def usual(self, misfits: Doubles) -> Doubles:
        """(frame,): the misfit that each frame would have if it were sound, from those that all have."""
        return np.full(len(misfits), np.median(misfits))

    def corroboration(self, samples: Floats) -> Doubles:
        """(frame,): a factor on the suspicion of each frame, under 1 where a misfit is to be expected."""
        return np.ones(len(samples))


# From aligned magnitudes (frame, row, column) and their numbers in the whole series, to their `Signal`.
SignalModel = Callable[[NDArray[Any], NDArray[np.intp]], Signal]


@dataclass(frozen=True)
class Suspects:
    """The frames that are still in use, with the views of them that several detectors share.

    Attributes
    ----------
    frames
        Magnitudes (frame, row, column), none of them blank.
    pixel_mm
        The (row, column) pixel size.
    signal
        What is known of how they follow each other.
    labels
        The left cavity and its wall, roughly. They are all zero if no heart is known.
    """

    frames: Floats
    pixel_mm: PixelSize
    signal: Signal
    labels: Labels

    @functools.cached_property
    def coarse(self) -> tuple[Floats, Doubles]:
        """The frames in blocks of about `SCREEN_PIXEL_MM`, scaled to at most 1, and the size of those."""
        return _pooled(self.frames, self.pixel_mm)


Detector = Callable[[Suspects], Outliers]


def foreign_frames(suspects: Suspects) -> Outliers:
    """Those that the others cannot explain, judged in the half of the tiles that show the most."""
    coarse, coarse_mm = suspects.coarse
    signed = _signed(coarse, suspects.signal)
    tiles = sparse_part_in_groups(lambda group: _tiles(signed[group], coarse_mm), len(signed))
    detail = np.median(tiles.total, axis=1)
    shown = detail >= np.median(detail)
    shares = rms(tiles.unique[shown]) / (rms(tiles.total[shown]) + TINY)
    limits = np.maximum(FOREIGN_SHARE, FOREIGN_RATIO * suspects.signal.usual(shares))
    return {n: FOREIGN for n in _worst(shares) if shares[n] > limits[n]}


def exchanged_frames(suspects: Suspects) -> Outliers:
    """Those that would fit another place in the series."""
    coarse, _ = suspects.coarse
    return suspects.signal.exchanged(coarse[:, bright_pixels(coarse)])


def odd_hearts(suspects: Suspects) -> Outliers:
    """Those whose heart is in another phase or plane."""
    pixel_mm = suspects.pixel_mm
    return _odd_hearts(suspects.frames, near_the_wall(suspects.labels, pixel_mm), pixel_mm, suspects.signal)


def _pooled(frames: Floats, pixel_mm: PixelSize) -> tuple[Floats, Doubles]:
    n_rows, n_columns = frames.shape[1:]
    down, across = np.clip(np.rint(np.divide(SCREEN_PIXEL_MM, pixel_mm)), 1, (n_rows // 2, n_columns // 2)).astype(int)
    blocks = block_sums(frames, down, across)
    blocks /= max(blocks.max(), np.float32(TINY))
    return blocks, np.multiply(pixel_mm, (down, across))


def _signed(frames: Floats, signal: Signal) -> Floats:
    return signal.signed(frames.reshape(len(frames), -1)).reshape(frames.shape)


def _tiles(frames: Floats, pixel_mm: Doubles) -> Floats:
    """(tile, frame, pixel)."""
    down, across = np.clip(np.rint(TILE_MM / 2 / pixel_mm), 1, np.array(frames.shape[1:]) // 2).astype(int)
    tiles = sliding_window_view(frames, (2 * down, 2 * across), axis=(1, 2))[:, ::down, ::across]
    return np.asarray(np.moveaxis(tiles, 0, 2).reshape(-1, len(frames), 4 * down * across))


def _odd_hearts(frames: Floats, ring: Mask, pixel_mm: PixelSize, signal: Signal) -> Outliers:
    if not ring.any():
        return {}
    rows, columns = box_of(ring, pixel_mm, 2 * HEART_BLUR_MM)
    near: Floats = frames[:, rows, columns]
    inside = ring[rows, columns]
    near = near / max(near.max(), np.float32(TINY))
    blurred = ndimage.gaussian_filter(_signed(near, signal), (0, *np.divide(HEART_BLUR_MM, pixel_mm)))
    sectors = _sectors(inside, int(np.clip(FRAME_SECTORS // len(frames), 1, MAX_SECTORS)))
    samples = blurred[:, inside][:, sectors].swapaxes(0, 1)
    slopes_per_mm = rms(np.hypot(*np.gradient(blurred, *pixel_mm, axis=(1, 2)))[:, inside].T)

    harmful, sizes = np.zeros(len(frames), bool), np.zeros(len(frames))
    for run in signal.runs(len(frames)):
        found = sparse_part(samples[:, run])
        harmful[run], sizes[run] = rms(found.residual) > MIN_SHIFT_MM * slopes_per_mm[run], rms(found.standardised)
    ratios = signal.corroboration(near[:, inside]) * harmful * sizes / np.maximum(signal.usual(sizes), TINY)
    return {n: ODD_HEART for n in _worst(ratios) if ratios[n] > HEART_RATIO}


def _sectors(ring: Mask, count: int) -> NDArray[np.intp]:
    """The numbers (sector, pixel) of a ring's pixels, in sectors of equal area."""
    at_px = np.argwhere(ring)
    by_angle = np.argsort(np.arctan2(*(at_px - at_px.mean(axis=0)).T), kind="stable")
    return by_angle[: len(by_angle) // count * count].reshape(count, -1)


def _worst(sizes: Doubles) -> list[int]:
    return [int(n) for n in np.argsort(-sizes, kind="stable")[: max(1, len(sizes) // FRAMES_A_FINDING)]]
