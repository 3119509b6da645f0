"""One registration of the frames that are in use, from the coarse levels to the heart."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.location import Location, locate_heart
from stillheart.models.anatomy.wall import Labels
from stillheart.models.core.arrays import Floats, Mask, PixelSize
from stillheart.models.core.compute import in_parallel
from stillheart.models.deformation.resample import warp_cubic, warp_linear
from stillheart.models.quality.outliers import Signal, SignalModel
from stillheart.models.registration.groupwise import Backbone, align, descend, images_made_worse
from stillheart.models.registration.heart import align_heart
from stillheart.models.registration.heart_search import Disc, DiscFit, inside_disc, patches
from stillheart.models.registration.optimiser import Optimiser
from stillheart.models.registration.progressive import align_low_rank
from stillheart.models.registration.pyramid import Pyramid

# All are empirical. Rounds are those at each level, coarsest first.
COARSE_FROM_REST, COARSE_FROM_ONLINE, FINE_WITHOUT_HEART = (3, 6, 0), (2, 3, 0), (0, 0, 6)
ALL_LEVELS = (3, 6, 6)
WORSE_BY = 0.1  # the rise of the frames' mean log residual at the heart


@dataclass(frozen=True)
class Alignment:
    """Registered frames, and what was found in them on the way.

    Attributes
    ----------
    images, displacement_mm, worse
        As in `Correction`, for the whole series. A frame that took no part is as it was acquired.
    numbers
        Those of the frames that took part.
    location
        Where the heart lies in the `images`, if they show one.
    signal
        What is known of how those frames follow each other.
    """

    images: NDArray[Any]
    displacement_mm: Floats
    worse: bool
    numbers: NDArray[np.intp]
    location: Location | None
    signal: Signal

    def magnitudes(self) -> Floats:
        """(frame, row, column): those of the `images` that took part, in the order of their `numbers`."""
        return magnitudes_of(self.images, self.numbers)

    def labels(self, pixel_mm: PixelSize) -> Labels:
        """The left cavity and its wall, roughly. They are all zero without a `location`."""
        shape = (self.images.shape[1], self.images.shape[2])
        return self.location.labels(shape, pixel_mm) if self.location else np.zeros(shape, np.uint8)


@dataclass(frozen=True)
class Aligner:
    """How the frames of one series are registered.

    Attributes
    ----------
    frames
        (frame, row, column), on the `pyramid`'s pixels.
    start_mm
        A deformation for each frame, if they have been registered online.
    model
        What is known of their signal, if anything.
    network
        A backbone that registers the whole image at every level, in place of the optimiser and its window.
    low_rank
        Register their low-rank part, as the rPCA paper does.
    """

    pyramid: Pyramid
    frames: NDArray[Any]
    start_mm: Floats | None
    model: SignalModel | None
    network: Backbone | None
    low_rank: bool

    def __call__(self, numbers: NDArray[np.intp], restarted: Mask) -> Alignment:
        """Register the frames with these `numbers`. Those that are `restarted` try another place for their heart."""
        pyramid, acquired = self.pyramid, magnitudes_of(self.frames, numbers)
        control_mm = self._coarse(acquired, numbers)
        aligned = _roughly_warped(pyramid, acquired, control_mm)
        location = locate_heart(aligned, pyramid.pixel_mm)
        signal = self.model(aligned, numbers) if self.model else Signal()
        heart = location and Disc(location.centre_mm, location.radius_mm)

        by_optimiser = not (self.low_rank or self.network)
        fields_mm: Iterable[Floats]
        if heart and by_optimiser:
            fields_mm = align_heart(pyramid, acquired, control_mm, aligned, heart, signal.predicted, restarted)
        else:
            if by_optimiser:
                control_mm = descend(pyramid, acquired, control_mm, Optimiser(FINE_WITHOUT_HEART))
            fields_mm = map(pyramid.at_pixels, control_mm)
        del acquired, aligned  # the images need their room
        images, displacement_mm = at_rest(self.frames)
        for number, field_mm in zip(numbers, fields_mm):
            displacement_mm[number] = field_mm
        _resample(images, numbers, displacement_mm, pyramid.pixel_mm)
        if heart:
            worse = _heart_made_worse(pyramid, self.frames, images, numbers, heart)
        else:
            worse = images_made_worse(pyramid, self.frames[numbers], images[numbers])
        if worse:
            images[:], displacement_mm[:] = self.frames, 0
        return Alignment(images, displacement_mm, worse, numbers, location, signal)

    def _coarse(self, acquired: Floats, numbers: NDArray[np.intp]) -> Floats:
        """The deformations of the whole image, on the pyramid's grid."""
        if self.low_rank:
            return align_low_rank(self.pyramid, acquired, Optimiser(ALL_LEVELS))
        if self.start_mm is None:
            return align(self.pyramid, acquired, None, self.network or Optimiser(COARSE_FROM_REST))
        return align(self.pyramid, acquired, self.start_mm[numbers], self.network or Optimiser(COARSE_FROM_ONLINE))


def at_rest(frames: NDArray[Any]) -> tuple[NDArray[Any], Floats]:
    """The images and displacements of `frames` (frame, row, column) that have not been moved."""
    return frames.copy(), np.zeros((len(frames), 2, *frames.shape[1:]), np.float32)


def magnitudes_of(frames: NDArray[Any], numbers: NDArray[np.intp]) -> Floats:
    """The same as `np.abs(frames[numbers])`, with one copy less."""
    magnitudes = np.empty((len(numbers), *frames.shape[1:]), np.float32)
    for number, out in zip(numbers, magnitudes):
        np.abs(frames[number], out=out)
    return magnitudes


def _roughly_warped(pyramid: Pyramid, magnitudes: Floats, control_mm: Floats) -> Floats:
    """The frames under their deformations, by linear interpolation."""
    warped = np.empty_like(magnitudes)

    def warp(run: slice) -> None:
        for frame, control, out in zip(magnitudes[run], control_mm[run], warped[run]):
            warp_linear(frame, pyramid.at_pixels(control), pyramid.grid.extent_mm, out)

    in_parallel(warp, len(magnitudes))
    return warped


def _resample(images: NDArray[Any], numbers: NDArray[np.intp], displacement_mm: Floats, pixel_mm: PixelSize) -> None:
    """Deform the `images` with these `numbers` in place."""

    def resample(run: slice) -> None:
        for number in numbers[run]:
            images[number] = warp_cubic(images[number], displacement_mm[number], pixel_mm)

    in_parallel(resample, len(numbers))


def _heart_made_worse(
    pyramid: Pyramid, acquired: NDArray[Any], corrected: NDArray[Any], numbers: NDArray[np.intp], heart: Disc
) -> bool:
    def misfit(images: NDArray[Any]) -> float:
        near = patches((np.abs(images[n]) for n in numbers), pyramid.pixel_mm, heart, np.zeros((len(numbers), 2)))
        fits, discs = DiscFit.of_others(near, heart), inside_disc(near, heart)
        return float(np.mean([np.log(fit.residual_share(disc)) for fit, disc in zip(fits, discs)]))

    return not misfit(corrected) <= misfit(acquired) + WORSE_BY  # NaN is worse too
