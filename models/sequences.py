"""MOLLI, SASHA and T2 preparation as three records: what each is given, how it is fitted, and what it must check."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import Doubles, Floats, Mask, PixelSize
from stillheart.models.core.storage import ceiling_of, scaled_one_by_one
from stillheart.models.quality.curves import USUAL_GAIN, Curves
from stillheart.models.quality.maps import Regions, map_checks, misfit_of
from stillheart.models.quality.outliers import MIN_FRAMES, Signal
from stillheart.models.relaxometry.curve_model import CurveModel, RelaxationMap
from stillheart.models.relaxometry.rests import Rests, uninverted
from stillheart.models.relaxometry.sasha import UNPREPARED_TS_MS, SashaMap, fit_sasha, sasha_model
from stillheart.models.relaxometry.t1 import T1Map, fit_t1, survey
from stillheart.models.relaxometry.t2 import SATURATED_TE_MS, T2Map, fit_t2, t2_model
from stillheart.models.relaxometry.tissues import MIN_NATIVE_BLOOD_MS, WALL_T2_MS, impossible_t1, inversion_loss
from stillheart.models.relaxometry.untimed import rest_bias
from stillheart.models.relaxometry.validity import SAMPLE_PIXELS

FIRST_BEAT_MS = 400.0  # a heartbeat at 150 a minute; the first frames of all inversions lie closer together
PIXELWISE_SD = 2.5  # so many times a denoised pixel's SD is as good for a segment's median
# Shares of the inversion. A sound real wall seems to lose up to 0.10 somewhere, and sound blood 0.02.
WEAK_WALL, WEAK_BLOOD, SLIGHTLY_WEAK = 0.16, 0.07, 0.03
SOUND_SHARE = 0.25  # of the blood or the wall: at least this much escapes flow and bands
SLIGHT_LOSS = 0.02  # of the signal, to short rests; more than this matters to the long T2 of blood
# Both are empirical. Without its uninverted frame, a real STONE series reads 100 ms lower at much the same SD.
MAX_EXTRAPOLATION = 2.0  # the longest inversion time, over the longest that remains
UNINVERTED_GAIN = 1.25  # by which a clean series fits better without its uninverted frame

Map = TypeVar("Map", bound=RelaxationMap)


@dataclass(frozen=True)
class Sequence(ABC, Generic[Map]):
    """A series of prepared frames. `prepared_ms` (frame,) is each one's time since its preparation, or its duration.

    A denoised pixel's SD may be `max_sd_share` of its `quantity`. `denoise` and `ceiling` are as in `fit_t1`, and with
    `scaled` each frame was stored at a scale of its own.
    """

    prepared_ms: Doubles
    denoise: bool = field(default=True, kw_only=True)
    ceiling: float = field(default=math.inf, kw_only=True)
    scaled: bool = field(default=False, kw_only=True)
    quantity: ClassVar[str] = "T1"
    max_sd_share: ClassVar[float] = 0.06

    @abstractmethod
    def fit(self, images: NDArray[Any], used: Mask) -> Map:
        """The map of aligned `images` (frame, row, column). Raises `ValueError` if those that are `used` give none."""

    @abstractmethod
    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The curves that `fit` would choose for these images. It raises as `fit` does."""

    def checks(self, images: NDArray[Any], found: Map, regions: Regions, pixel_mm: PixelSize) -> Iterator[Check]:
        """The checks on the map that was `found`. Each sequence adds its own."""
        yield Rule.FRAMES_SCALED.check(self.scaled)
        yield from map_checks(images, found, regions, self.max_sd_share * (1 if self.denoise else PIXELWISE_SD))
        if self.quantity == "T1" and (blood := regions.blood & found.valid).any():
            yield Rule.BLOOD_MISFIT.check(float(np.quantile(misfit_of(found)[blood], SOUND_SHARE)))
            impossible = impossible_t1(found.time_ms, _of_sound_part(found.time_ms, blood))
            yield regions.check(Rule.NO_SUCH_TISSUE, impossible & regions.tissue)

    def notes(self, found: Map) -> dict[str, str]:
        """What the fit has decided by itself, as messages by their codes."""
        return {}

    def stored_as(self, acquired: NDArray[Any]) -> "Sequence[Map]":
        """The same, knowing what storing has done to the `acquired` frames (frame, row, column)."""
        return dataclasses.replace(self, ceiling=ceiling_of(acquired), scaled=scaled_one_by_one(acquired))

    def of(self, kept: Mask) -> "Sequence[Map]":
        """The sequence of some of the frames."""
        return dataclasses.replace(self, prepared_ms=self.prepared_ms[kept])

    def unpredictable(self) -> Mask:
        """(frame,): those for which the others cannot vouch: a lone one at the end of the curve, or all of a few."""
        last = self.prepared_ms == self.prepared_ms.max()
        return np.asarray((last & (last.sum() == 1)) | (len(last) < MIN_FRAMES))

    def expected_gains(self) -> Doubles:
        """(frame,): how much better the others may fit without a frame that is sound."""
        return np.where(self.unpredictable(), np.inf, USUAL_GAIN)

    def signal(self, images: NDArray[Any], numbers: NDArray[np.intp]) -> Signal:
        """A `SignalModel`: the curves of magnitude `images`, which are the frames with these `numbers`."""
        step = max(1, int(np.sqrt(images[0].size / SAMPLE_PIXELS)))
        sample = np.zeros((len(self.prepared_ms), *images[0, ::step, ::step].shape), np.float32)
        sample[numbers] = images[:, ::step, ::step]
        try:
            model = self.model(sample, np.isin(np.arange(len(sample)), numbers))
        except ValueError:  # these frames allow no map, which the map's own fit will report
            return Signal()
        return Curves(model.of(numbers), self.expected_gains()[numbers])


@dataclass(frozen=True)
class Molli(Sequence[T1Map]):
    """Inversion recovery. With `one_image_each`, the scan says that it is STONE. `fit_t1` describes the rest."""

    time_s: Doubles | None = None
    look_locker: bool | None = None
    short_rests: bool = True
    inversion_efficiency: float = 1.0
    one_image_each: bool = False

    def fit(self, images: NDArray[Any], used: Mask) -> T1Map:
        """By `fit_t1`."""
        return fit_t1(
            images,
            self.prepared_ms,
            time_s=self.time_s,
            look_locker=self._look_locker,
            short_rests=self.short_rests,
            inversion_efficiency=self.inversion_efficiency,
            used=used,
            denoise=self.denoise,
            ceiling=self.ceiling,
        )

    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The pixels show what kind of series it is."""
        options = self._look_locker, self.short_rests, self.inversion_efficiency
        return survey(images, used, self.prepared_ms, self.time_s, *options).recovery

    @property
    def _look_locker(self) -> bool | None:
        return False if self.one_image_each else self.look_locker

    def of(self, kept: Mask) -> "Molli":
        """The rests stay known only if the other frames came last: nobody knows what their inversion left."""
        time_s = self.time_s
        if time_s is not None:
            time_s = time_s[kept] if time_s[~kept].min(initial=np.inf) > time_s[kept].max(initial=-np.inf) else None
        return dataclasses.replace(self, prepared_ms=self.prepared_ms[kept], time_s=time_s)

    def unpredictable(self) -> Mask:
        """None is: the frames near full recovery vouch for each other."""
        return np.zeros(len(self.prepared_ms), bool)

    def expected_gains(self) -> Doubles:
        """A frame without inversion fits the curve least well."""
        return np.where(uninverted(self.prepared_ms), UNINVERTED_GAIN, USUAL_GAIN)

    def checks(self, images: NDArray[Any], found: T1Map, regions: Regions, pixel_mm: PixelSize) -> Iterator[Check]:
        """Both ends of the curve must be sampled, the inversion whole, and rests that are not known harmless."""
        yield from super().checks(images, found, regions, pixel_mm)
        ti_ms, used_ms = self.prepared_ms, self.prepared_ms[found.used]
        early, late = used_ms.min() > ti_ms.min() + FIRST_BEAT_MS, ti_ms.max() > MAX_EXTRAPOLATION * used_ms.max()
        yield Rule.CURVE_UNSAMPLED.check(early, lost="every frame from soon after an inversion")
        yield Rule.CURVE_UNSAMPLED.check(late, lost="the only frame near full recovery")
        if found.rests is Rests.UNKNOWN:
            yield _rests_unknown(images, found, regions)
        wall, blood = found.valid & regions.tissue, found.valid & regions.blood
        native = blood.any() and _of_sound_part(found.time_ms, blood) >= MIN_NATIVE_BLOOD_MS
        if found.recovery.look_locker and wall.any() and native:
            yield from _weak_inversion(found, wall, blood, regions, pixel_mm)

    def notes(self, found: T1Map) -> dict[str, str]:
        """Whether the Look-Locker correction was left out unasked, or the stated times were overruled."""
        notes = {}
        if self.look_locker is None and not found.recovery.look_locker:
            message = "each image has an inversion of its own, as in STONE, so T1 has no Look-Locker correction"
            notes["no_look_locker"] = message
        if found.retimed_ms:
            notes["times_from_stamps"] = (
                f"the time stamps contradict the stated inversion times by up to {found.retimed_ms:.0f} ms, as after "
                "a missed trigger or with an uneven pulse, and were used in their place"
            )
        return notes


def _of_sound_part(values: Floats, tissue: Mask) -> float:
    """A `tissue`'s value in a map that faults can only lower."""
    return float(np.quantile(values[tissue], 1 - SOUND_SHARE))


def _weak_inversion(found: T1Map, wall: Mask, blood: Mask, regions: Regions, pixel_mm: PixelSize) -> Iterator[Check]:
    """The wall is held against its own best part. Fresh blood has felt no readout, so its B / A is known.

    A slight loss counts only in a heart that has a clear one too.
    """
    whole = _of_sound_part(found.depth, blood)
    # Short rests that the fit does not allow for make the blood's inversion look weak too.
    if found.rests is Rests.TIMED and whole - 1 < (1 - WEAK_BLOOD) * found.recovery.efficiency:
        whole = 1 + found.recovery.efficiency
    best = max(_of_sound_part(found.depth, wall), whole)
    in_wall = inversion_loss(found.time_ms, found.depth, wall, best, pixel_mm)
    in_blood = inversion_loss(found.time_ms, found.depth, blood, min(whole, 2.0), pixel_mm)
    in_wall += wall * max(in_blood[blood].min(), 0)  # what even the wall's best part has lost
    clear = in_wall.max() > WEAK_WALL or in_blood.max() > WEAK_BLOOD
    yield regions.check(Rule.WEAK_INVERSION, clear & (in_wall + in_blood > SLIGHTLY_WEAK))


def _rests_unknown(images: NDArray[Any], found: T1Map, regions: Regions) -> Check:
    """The most that the rests can have cost the wall."""
    wall, blood = found.valid & regions.tissue, found.valid & regions.blood
    if not (wall.any() and blood.any()):
        return Rule.RESTS_UNKNOWN.check(0, evidence="a long T1 reads low at a high heart rate")
    if not (bias := rest_bias(found.recovery, images[:, wall], images[:, blood])):
        return Rule.RESTS_UNKNOWN.check(0, evidence="the blood's curve shows no trace of any")
    evidence = (
        f"the blood's curve allows rests as short as {bias.rest_beats} beat{'s' * (bias.rest_beats > 1)} at "
        f"{bias.beats_a_minute:.0f} a minute, after which the wall would read about {bias.wall_ms:.0f} ms low "
        f"and the blood {bias.blood_ms:.0f} ms"
    )
    return Rule.RESTS_UNKNOWN.check(bias.wall_ms, evidence=evidence)


@dataclass(frozen=True)
class Sasha(Sequence[SashaMap]):
    """Saturation recovery. `fit_sasha` describes the attributes."""

    n_parameters: int = 3

    def fit(self, images: NDArray[Any], used: Mask) -> SashaMap:
        """By `fit_sasha`."""
        return fit_sasha(
            images,
            self.prepared_ms,
            n_parameters=self.n_parameters,
            used=used,
            denoise=self.denoise,
            ceiling=self.ceiling,
        )

    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The times alone decide."""
        return sasha_model(self.prepared_ms, used, self.n_parameters)

    def checks(self, images: NDArray[Any], found: SashaMap, regions: Regions, pixel_mm: PixelSize) -> Iterator[Check]:
        """A frame without saturation must not be lost."""
        yield from super().checks(images, found, regions, pixel_mm)
        yield _end_sampled(self.prepared_ms >= UNPREPARED_TS_MS, found.used, "the frame without saturation")

    def notes(self, found: SashaMap) -> dict[str, str]:
        """Whether the times allowed fewer parameters than were asked for."""
        if found.model.n_parameters < self.n_parameters:
            return {"two_parameters": "all saturated frames have one saturation time, so the fit has two parameters"}
        return {}


@dataclass(frozen=True)
class T2Prepared(Sequence[T2Map]):
    """T2 preparation. `time_s` (frame,) is when each frame was taken."""

    time_s: Doubles | None = None
    quantity: ClassVar[str] = "T2"
    max_sd_share: ClassVar[float] = 0.09

    def fit(self, images: NDArray[Any], used: Mask) -> T2Map:
        """By `fit_t2`."""
        return fit_t2(
            images, self.prepared_ms, time_s=self.time_s, used=used, denoise=self.denoise, ceiling=self.ceiling
        )

    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The times alone decide."""
        return t2_model(self.prepared_ms, used)

    def checks(self, images: NDArray[Any], found: T2Map, regions: Regions, pixel_mm: PixelSize) -> Iterator[Check]:
        """A saturated frame must not be lost. Short rests are allowed for as in muscle, and not as in blood."""
        yield from super().checks(images, found, regions, pixel_mm)
        yield _end_sampled(self.prepared_ms >= SATURATED_TE_MS, found.used, "the saturated frame")
        loss = 1 - t2_model(self.prepared_ms, found.used, self.time_s).gains.min()
        yield Rule.RESTS_SHORT.check(loss, pixels=regions.blood & (loss > SLIGHT_LOSS))
        if regions.blood.any():
            impossible = (found.time_ms < WALL_T2_MS[0]) | (found.time_ms > WALL_T2_MS[1])
            yield regions.check(Rule.NO_SUCH_TISSUE, impossible & regions.tissue)

    def notes(self, found: T2Map) -> dict[str, str]:
        """Whether the fit has a constant."""
        if (self.prepared_ms[found.used] >= SATURATED_TE_MS).any():
            return {"three_parameters": "there is a saturated frame, so the fit has three parameters"}
        return {}


def _end_sampled(at_the_end: Mask, used: Mask, name: str) -> Check:
    lost = bool(at_the_end.any()) and not used[at_the_end].any()
    return Rule.CURVE_UNSAMPLED.check(lost, frames=np.flatnonzero(at_the_end), lost=name)
