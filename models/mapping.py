"""Motion correction of a prepared series, followed by its map of T1 or T2."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.anatomy.segmentation import Segmentation, segment_heart
from stillheart.models.checks import Rule, doubt_of, suspect_pixels
from stillheart.models.core.arrays import (
    TINY,
    Floats,
    Mask,
    PixelSize,
    checked_frames,
    checked_pixel_size,
    checked_times,
    magnitude,
)
from stillheart.models.correction import Correction, correct_series
from stillheart.models.quality.cavity import cavity_ratio
from stillheart.models.quality.judgement import Fit, Quality, judge
from stillheart.models.quality.maps import Regions
from stillheart.models.relaxometry.recovery import check_inversion_times
from stillheart.models.relaxometry.sasha import SashaMap
from stillheart.models.relaxometry.t1 import T1Map, check_efficiency
from stillheart.models.relaxometry.t2 import T2Map
from stillheart.models.sequences import Map, Molli, Sasha, Sequence, T2Prepared

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network


@dataclass(frozen=True)
class MapCorrection(Correction, Generic[Map]):
    """A corrected series with its map. The Python functions and the chains both make and judge their maps here.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, checks, location
        As in `Correction`.
    sequence
        How the frames were prepared.
    fit
        The whole result of `fit_t1`, `fit_sasha` or `fit_t2`, from the frames that were not left out.
    pixel_mm
        The (row, column) pixel size.
    mask
        A user's own segmentation, if there is one.
    """

    sequence: Sequence[Map]
    fit: Map
    pixel_mm: PixelSize
    mask: Segmentation | None = None

    @property
    def sd_ms(self) -> Floats:
        """(row, column): the standard deviation of the map, on the pixels of `images`. It is NaN where not `valid`."""
        return self.fit.sd_ms

    @property
    def valid(self) -> Mask:
        """(row, column): where the map has a value."""
        return self.fit.valid

    @functools.cached_property
    def heart(self) -> Segmentation:
        """The `mask`, or else our segmentation, which is made when it is first asked for."""
        t1_ms = self.fit.time_ms if self.sequence.quantity == "T1" else None
        return self.mask or segment_heart(
            self.images[self.fit.used], self.pixel_mm, t1_ms=t1_ms, location=self.location
        )

    @functools.cached_property
    def quality(self) -> Quality:
        """The figures at the heart, and the checks on the map."""
        sequence, used, labels = self.sequence, self.fit.used, self.heart.labels
        regions = Regions.of(self.images[used], labels, self.pixel_mm)
        checks = list(sequence.checks(self.images, self.fit, regions, self.pixel_mm))
        if (unpredictable := sequence.unpredictable()[used]).any():
            frames = magnitude(self.images[used])
            ratio = cavity_ratio(frames, self.displacement_mm[used], unpredictable, labels, self.pixel_mm)
            checks.append(Rule.CAVITY_CHANGES.check(ratio))
        suspect = suspect_pixels(checks, self.valid.shape)
        misfit = self.fit.residual / (self.fit.noise + np.float32(TINY))
        fit = Fit(self.fit.time_ms, self.sd_ms, misfit, suspect, checks=tuple(checks))
        return judge(self.images, self.displacement_mm, used, self.pixel_mm, self.heart, fit, self.location)

    @property
    def doubt(self) -> str:
        """Why the map should not be used and what to do, or an empty string if it can be."""
        return doubt_of((*self.checks, *self.quality.checks))

    @property
    def risk(self) -> float:
        """The highest `Check.risk`, of the series or of its map."""
        return max(super().risk, self.quality.risk)


class MolliCorrection(MapCorrection[T1Map]):
    """A corrected inversion recovery, with its map.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, checks, location, sequence, fit, pixel_mm, mask
        As in `MapCorrection`.
    """

    @property
    def t1_ms(self) -> Floats:
        """(row, column): T1, on the pixels of `images`. It is NaN where not `valid`."""
        return self.fit.t1_ms


class SashaCorrection(MapCorrection[SashaMap]):
    """A corrected saturation recovery, with its map.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, checks, location, sequence, fit, pixel_mm, mask
        As in `MapCorrection`.
    """

    @property
    def t1_ms(self) -> Floats:
        """(row, column): T1, on the pixels of `images`. It is NaN where not `valid`."""
        return self.fit.t1_ms


class T2Correction(MapCorrection[T2Map]):
    """A corrected T2-prepared series, with its map.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, checks, location, sequence, fit, pixel_mm, mask
        As in `MapCorrection`.
    """

    @property
    def t2_ms(self) -> Floats:
        """(row, column): T2, on the pixels of `images`. It is NaN where not `valid`."""
        return self.fit.t2_ms


def correct_molli(
    images: ArrayLike,
    ti_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
    look_locker: bool | None = None,
    short_rests: bool = True,
    inversion_efficiency: float = 1.0,
    denoise: bool = True,
    rpca: bool = True,
    backbone: "str | Network" = "optimiser",
    method: str = "groupwise",
) -> MolliCorrection:
    """Correct an inversion-recovery series with `correct_series`, and map its T1 with `fit_t1`.

    Parameters
    ----------
    images
        (frame, row, column): magnitude, signed or complex, in any order and at any scale.
    ti_ms
        (frame,): the inversion time of each frame. At least four must differ.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    time_s
        (frame,): when each frame was taken, from any origin. With it, the fit allows for short rests.
    look_locker, short_rests, inversion_efficiency
        As in `fit_t1`. By default, a sequence with one image to an inversion (STONE) is recognised.
    denoise
        Fit each pixel with the neighbours that follow the same curve. If false, fit it alone, as a scanner does.
    rpca, backbone, method
        As in `correct_series`.

    Returns
    -------
    MolliCorrection
        The corrected frames, their displacements in mm, and the maps of T1 and its standard deviation in ms.

    Raises
    ------
    ValueError
        For images, a pixel size or options that `correct_series` refuses, and for whatever `fit_t1` does.
    """
    frames = checked_frames(images)
    times_s = None if time_s is None else checked_times(time_s, len(frames), "time_s")
    sequence = Molli(
        checked_times(ti_ms, len(frames), "ti_ms"),
        times_s,
        look_locker,
        short_rests,
        inversion_efficiency,
        denoise=denoise,
    )
    check_inversion_times(sequence.prepared_ms)
    check_efficiency(inversion_efficiency)
    return MolliCorrection(**_mapped(frames, sequence, pixel_mm, rpca=rpca, backbone=backbone, method=method))


def correct_sasha(
    images: ArrayLike,
    ts_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    n_parameters: int = 3,
    denoise: bool = True,
    rpca: bool = True,
    backbone: "str | Network" = "optimiser",
) -> SashaCorrection:
    """Correct a saturation-recovery series with `correct_series`, and map it with `fit_sasha`.

    Parameters
    ----------
    images
        (frame, row, column): magnitude or complex, in any order and at any scale.
    ts_ms
        (frame,): the saturation time of each frame, with 10000 or more for one without a saturation.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    n_parameters
        As in `fit_sasha`.
    denoise
        Fit each pixel with the neighbours that follow the same curve. If false, fit it alone, as a scanner does.
    rpca, backbone
        As in `correct_series`.

    Returns
    -------
    SashaCorrection
        The corrected frames, their displacements in mm, and the map and its standard deviation in ms.

    Raises
    ------
    ValueError
        For images, a pixel size or options that `correct_series` refuses, and for whatever `fit_sasha` does.
    """
    frames, sequence = checked_frames(images), Sasha(np.asarray(ts_ms, float), n_parameters, denoise=denoise)
    sequence.model(frames, np.ones(len(frames), bool))  # refuses wrong times before the work begins
    return SashaCorrection(**_mapped(frames, sequence, pixel_mm, rpca=rpca, backbone=backbone))


def correct_t2(
    images: ArrayLike,
    te_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
    denoise: bool = True,
    rpca: bool = True,
    backbone: "str | Network" = "optimiser",
) -> T2Correction:
    """Correct a T2-prepared series with `correct_series`, and map it with `fit_t2`.

    Parameters
    ----------
    images
        (frame, row, column): magnitude or complex, in any order and at any scale.
    te_ms
        (frame,): the duration of each frame's T2 preparation: 0 for none, and 1000 or more for a saturated frame.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    time_s
        (frame,): when each frame was taken, from any origin. With it, the fit allows for short rests.
    denoise
        Fit each pixel with the neighbours that follow the same curve. If false, fit it alone, as a scanner does.
    rpca, backbone
        As in `correct_series`.

    Returns
    -------
    T2Correction
        The corrected frames, their displacements in mm, and the map and its standard deviation in ms.

    Raises
    ------
    ValueError
        For images, a pixel size or options that `correct_series` refuses, and for whatever `fit_t2` does.
    """
    frames = checked_frames(images)
    times_s = None if time_s is None else checked_times(time_s, len(frames), "time_s")
    sequence = T2Prepared(np.asarray(te_ms, float), times_s, denoise=denoise)
    sequence.model(frames, np.ones(len(frames), bool))  # refuses wrong times before the work begins
    return T2Correction(**_mapped(frames, sequence, pixel_mm, rpca=rpca, backbone=backbone))


def _mapped(frames: Floats, sequence: Sequence[Any], pixel_mm: ArrayLike, **options: Any) -> dict[str, Any]:
    """The fields of a `MapCorrection`. The `options` are those of `correct_series`."""
    sequence = sequence.stored_as(frames)
    corrected = correct_series(frames, pixel_mm, model=sequence.signal, **options)
    fit = sequence.fit(corrected.images, ~corrected.left_out)
    return vars(corrected) | {"sequence": sequence, "fit": fit, "pixel_mm": checked_pixel_size(pixel_mm)}
