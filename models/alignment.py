"""One registration of the frames that are in use, from the coarse levels to the heart."""

from dataclasses import dataclass, replace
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
        As in `Correction`.
    location
        Where the heart lies in the `images`, if they show one.
    signal
        What is known of how they follow each other.
    """

    images: NDArray[Any]
    displacement_mm: Floats
    worse: bool
    location: Location | None
    signal: Signal

    def of_frames(self, places: list[int]) -> "Alignment":
        """The same with only some of its frames."""
        return replace(self, images=self.images[places], displacement_mm=self.displacement_mm[places])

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
        pyramid, frames = self.pyramid, self.frames[numbers]
        start_mm = None if self.start_mm is None else self.start_mm[numbers]
        if self.low_rank:
            control_mm = align_low_rank(pyramid, frames, Optimiser(ALL_LEVELS))
        else:
            coarse = Optimiser(COARSE_FROM_REST if start_mm is None else COARSE_FROM_ONLINE)
            control_mm = align(pyramid, frames, start_mm, self.network or coarse)
        aligned = _roughly_warped(pyramid, frames, control_mm)
        location = locate_heart(aligned, pyramid.pixel_mm)
        signal = self.model(aligned, numbers) if self.model else Signal()
        heart = location and Disc(location.centre_mm, location.radius_mm)

        by_optimiser = not (self.low_rank or self.network)
        if heart and by_optimiser:
            displacement_mm = align_heart(pyramid, frames, control_mm, aligned, heart, signal.predicted, restarted)
        else:
            if by_optimiser:
                control_mm = descend(pyramid, frames, control_mm, Optimiser(FINE_WITHOUT_HEART))
            displacement_mm = np.array([pyramid.at_pixels(control) for control in control_mm])
        del aligned  # the images need its room
        images = _resampled(pyramid, frames, displacement_mm)
        worse = (
            _heart_made_worse(pyramid, frames, images, heart) if heart else images_made_worse(pyramid, frames, images)
        )
        if worse:
            return Alignment(frames, np.zeros_like(displacement_mm), True, location, signal)
        return Alignment(images, displacement_mm, False, location, signal)


def _roughly_warped(pyramid: Pyramid, frames: NDArray[Any], control_mm: Floats) -> Floats:
    """The magnitudes under their deformations, by linear interpolation."""
    warped = np.empty(frames.shape, np.float32)

    def warp(run: slice) -> None:
        for frame, control, out in zip(frames[run], control_mm[run], warped[run]):
            warp_linear(np.abs(frame), pyramid.at_pixels(control), pyramid.grid.extent_mm, out)

    in_parallel(warp, len(frames))
    return warped


def _resampled(pyramid: Pyramid, frames: NDArray[Any], displacement_mm: Floats) -> NDArray[Any]:
    images = np.empty_like(frames)

    def resample(run: slice) -> None:
        for frame, field_mm, image in zip(frames[run], displacement_mm[run], images[run]):
            image[:] = warp_cubic(frame, field_mm, pyramid.pixel_mm)

    in_parallel(resample, len(frames))
    return images


def _heart_made_worse(pyramid: Pyramid, acquired: NDArray[Any], corrected: NDArray[Any], heart: Disc) -> bool:
    def misfit(images: NDArray[Any]) -> float:
        near = patches(images, pyramid.pixel_mm, heart, np.zeros((len(images), 2)))
        fits, discs = DiscFit.of_others(near, heart), inside_disc(near, heart)
        return float(np.mean([np.log(fit.residual_share(disc)) for fit, disc in zip(fits, discs)]))

    return not misfit(corrected) <= misfit(acquired) + WORSE_BY  # NaN is worse too
