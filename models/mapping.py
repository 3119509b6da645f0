"""Motion correction of a prepared series, followed by its map of T1 or T2."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stillheart.models.anatomy.segmentation import segment_heart
from stillheart.models.core.arrays import Floats, Mask, PixelSize, checked_pixel_size, checked_pixels, checked_times
from stillheart.models.correction import Correction, correct_series
from stillheart.models.quality.inversions import Inversions, t1_fit
from stillheart.models.quality.judgement import Fit, Quality, judge
from stillheart.models.quality.recovery import recovery_doubt
from stillheart.models.quality.relaxations import Relaxations, sasha_fit, t2_fit
from stillheart.models.relaxometry.recovery import check_inversion_times
from stillheart.models.relaxometry.relaxation import RelaxationMap
from stillheart.models.relaxometry.sasha import SashaMap, fit_sasha, sasha_model
from stillheart.models.relaxometry.t1 import T1Map, check_efficiency, fit_t1
from stillheart.models.relaxometry.t2 import T2Map, fit_t2, t2_model

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

AXES = ("frame", "row", "column")


@dataclass(frozen=True)
class MapCorrection(Correction, ABC):
    """A corrected series that has a map.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, why_misaligned
        As in `Correction`.
    sd_ms
        (row, column): the standard deviation of the map, on the pixels of `images`. It is NaN where not `valid`.
    valid
        (row, column): where the fit can be used.
    pixel_mm
        The (row, column) pixel size.
    """

    sd_ms: Floats
    valid: Mask
    pixel_mm: PixelSize

    @property
    def quality(self) -> Quality:
        """The figures and the judgement that the chain gives. The heart is segmented when they are first asked for."""
        return self._quality

    @property
    def doubt(self) -> str:
        """Why the map should not be used and what to do, or an empty string if it can be."""
        if self.worse:
            return "registration made the frames agree less; repeat the scan"
        return self.why_misaligned or self.quality.doubt

    @functools.cached_property
    def _quality(self) -> Quality:
        return self._judge()

    @abstractmethod
    def _judge(self) -> Quality: ...

    def _judged(self, used: Mask, fit: Fit, t1_ms: Floats | None) -> Quality:
        heart = segment_heart(self.images[used], self.pixel_mm, t1_ms=t1_ms)
        return judge(self.images, self.displacement_mm, used, self.pixel_mm, heart, fit)


@dataclass(frozen=True)
class MolliCorrection(MapCorrection):
    """A corrected inversion-recovery series, and its maps.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, why_misaligned, sd_ms, valid, pixel_mm
        As in `MapCorrection`.
    t1_ms
        (row, column): T1, on the pixels of `images`. It is NaN where not `valid`.
    fit
        The whole result of `fit_t1`, which used the frames that were not left out.
    """

    t1_ms: Floats
    fit: T1Map

    def _judge(self) -> Quality:
        return self._judged(self.fit.recovery.used, t1_fit(self.images, self.fit), self.t1_ms)


@dataclass(frozen=True)
class SashaCorrection(MapCorrection):
    """A corrected saturation-recovery series, and its maps.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, why_misaligned, sd_ms, valid, pixel_mm
        As in `MapCorrection`.
    t1_ms
        (row, column): T1, on the pixels of `images`. It is NaN where not `valid`.
    fit
        The whole result of `fit_sasha`, which used the frames that were not left out.
    """

    t1_ms: Floats
    fit: SashaMap

    def _judge(self) -> Quality:
        return self._judged(self.fit.used, sasha_fit(self.images, self.fit), self.t1_ms)


@dataclass(frozen=True)
class T2Correction(MapCorrection):
    """A corrected T2-prepared series, and its maps.

    Attributes
    ----------
    images, displacement_mm, worse, why_left_out, why_misaligned, sd_ms, valid, pixel_mm
        As in `MapCorrection`.
    t2_ms
        (row, column): T2, on the pixels of `images`. It is NaN where not `valid`.
    fit
        The whole result of `fit_t2`, which used the frames that were not left out.
    why_biased
        What the frames' times say against the map, or an empty string.
    """

    t2_ms: Floats
    fit: T2Map
    why_biased: str

    @property
    def doubt(self) -> str:
        """Why the map should not be used and what to do, or an empty string if it can be."""
        return self.why_biased or super().doubt

    def _judge(self) -> Quality:
        return self._judged(self.fit.used, t2_fit(self.images, self.fit), None)


def correct_molli(
    images: ArrayLike,
    ti_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
    look_locker: bool | None = None,
    short_rests: bool = True,
    inversion_efficiency: float = 1.0,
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
    frames = checked_pixels(images, AXES)
    check_inversion_times(checked_times(ti_ms, len(frames), "ti_ms"))
    check_efficiency(inversion_efficiency)
    corrected = correct_series(
        frames, pixel_mm, rpca=rpca, backbone=backbone, model=Inversions(ti_ms, time_s), method=method
    )
    maps = fit_t1(
        corrected.images,
        ti_ms,
        time_s=time_s,
        look_locker=look_locker,
        short_rests=short_rests,
        inversion_efficiency=inversion_efficiency,
        used=~corrected.left_out,
    )
    return MolliCorrection(**_shared(corrected, maps, pixel_mm), t1_ms=maps.t1_ms)


def correct_sasha(
    images: ArrayLike,
    ts_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    n_parameters: int = 3,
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
    frames = checked_pixels(images, AXES)
    model = Relaxations(sasha_model(ts_ms, np.ones(len(frames), bool), n_parameters))
    corrected = correct_series(frames, pixel_mm, rpca=rpca, backbone=backbone, model=model)
    maps = fit_sasha(corrected.images, ts_ms, n_parameters=n_parameters, used=~corrected.left_out)
    return SashaCorrection(**_shared(corrected, maps, pixel_mm), t1_ms=maps.t1_ms)


def correct_t2(
    images: ArrayLike,
    te_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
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
        (frame,): when each frame was taken, from any origin. With it, unequal rests give a `doubt`.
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
    frames = checked_pixels(images, AXES)
    model = Relaxations(t2_model(te_ms, np.ones(len(frames), bool)))
    times_s = np.zeros(len(frames)) if time_s is None else checked_times(time_s, len(frames), "time_s")
    why_biased = recovery_doubt(times_s, np.asarray(te_ms, float))
    corrected = correct_series(frames, pixel_mm, rpca=rpca, backbone=backbone, model=model)
    maps = fit_t2(corrected.images, te_ms, used=~corrected.left_out)
    return T2Correction(**_shared(corrected, maps, pixel_mm), t2_ms=maps.t2_ms, why_biased=why_biased)


def _shared(corrected: Correction, maps: T1Map | RelaxationMap, pixel_mm: ArrayLike) -> dict[str, Any]:
    """The fields that every kind of `MapCorrection` has."""
    return vars(corrected) | {
        "sd_ms": maps.sd_ms,
        "valid": maps.valid,
        "fit": maps,
        "pixel_mm": checked_pixel_size(pixel_mm),
    }
