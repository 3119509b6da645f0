"""MOLLI, SASHA and T2 preparation as three records: what each is given, how it is fitted, and what it must check."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import Doubles, Mask
from stillheart.models.quality.curves import USUAL_GAIN, Curves
from stillheart.models.quality.outliers import MIN_FRAMES, Signal
from stillheart.models.relaxometry.curve_model import CurveModel, RelaxationMap
from stillheart.models.relaxometry.rests import Rests, uninverted
from stillheart.models.relaxometry.sasha import UNPREPARED_TS_MS, SashaMap, fit_sasha, sasha_model
from stillheart.models.relaxometry.t1 import T1Map, fit_t1
from stillheart.models.relaxometry.t2 import SATURATED_TE_MS, T2Map, fit_t2, t2_model
from stillheart.models.relaxometry.untimed import rest_bias
from stillheart.models.relaxometry.validity import SAMPLE_PIXELS

T1_TOLERANCE_MS, T2_TOLERANCE_MS = 45.0, 5.0  # about two SDs among healthy people
FIRST_BEAT_MS = 400.0  # a heartbeat at 150 a minute; the first frames of all inversions lie closer together
MUSCLE_T1_MS = 1200.0  # native, at 3 T; a shorter one recovers better
# Both are empirical. Without its uninverted frame, a real STONE series reads 100 ms lower at much the same SD.
MAX_EXTRAPOLATION = 2.0  # the longest inversion time, over the longest that remains
UNINVERTED_GAIN = 1.25  # by which a clean series fits better without its uninverted frame

Map = TypeVar("Map", bound=RelaxationMap)


@dataclass(frozen=True)
class Sequence(ABC, Generic[Map]):
    """A series of prepared frames. `prepared_ms` (frame,) is each one's time since its preparation, or its duration.

    The error in its `quantity` that matters is `tolerance_ms`.
    """

    prepared_ms: Doubles
    quantity: ClassVar[str] = "T1"
    tolerance_ms: ClassVar[float] = T1_TOLERANCE_MS

    @abstractmethod
    def fit(self, images: NDArray[Any], used: Mask) -> Map:
        """The map of aligned `images` (frame, row, column). Raises `ValueError` if those that are `used` give none."""

    @abstractmethod
    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The curves that `fit` would choose for these images. It raises as `fit` does."""

    @abstractmethod
    def checks(self, images: NDArray[Any], found: Map, labels: Labels) -> Iterator[Check]:
        """The checks that only this sequence needs, on the map that was `found`."""

    def notes(self, found: Map) -> dict[str, str]:
        """What the fit has decided by itself, as messages by their codes."""
        return {}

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
            look_locker=False if self.one_image_each else self.look_locker,
            short_rests=self.short_rests,
            inversion_efficiency=self.inversion_efficiency,
            used=used,
        )

    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The pixels show what kind of series it is."""
        return self.fit(images, used).recovery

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

    def checks(self, images: NDArray[Any], found: T1Map, labels: Labels) -> Iterator[Check]:
        """Both ends of the curve must be sampled, and rests that are not known must be harmless."""
        ti_ms, used_ms = self.prepared_ms, self.prepared_ms[found.used]
        early, late = used_ms.min() > ti_ms.min() + FIRST_BEAT_MS, ti_ms.max() > MAX_EXTRAPOLATION * used_ms.max()
        yield Rule.CURVE_UNSAMPLED.check(early, lost="every frame from soon after an inversion")
        yield Rule.CURVE_UNSAMPLED.check(late, lost="the only frame near full recovery")
        if found.rests is Rests.UNKNOWN:
            yield _rests_unknown(images, found, labels)

    def notes(self, found: T1Map) -> dict[str, str]:
        """Whether the Look-Locker correction was left out unasked."""
        if self.look_locker is None and not found.recovery.look_locker:
            message = "each image has an inversion of its own, as in STONE, so T1 has no Look-Locker correction"
            return {"no_look_locker": message}
        return {}


def _rests_unknown(images: NDArray[Any], found: T1Map, labels: Labels) -> Check:
    """The most that the rests can have cost the wall."""
    wall, blood = (found.valid & (labels == label) for label in (WALL, LEFT_CAVITY))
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
        return fit_sasha(images, self.prepared_ms, n_parameters=self.n_parameters, used=used)

    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The times alone decide."""
        return sasha_model(self.prepared_ms, used, self.n_parameters)

    def checks(self, images: NDArray[Any], found: SashaMap, labels: Labels) -> Iterator[Check]:
        """A frame without saturation must not be lost."""
        yield _end_sampled(self.prepared_ms >= UNPREPARED_TS_MS, found.used, "the frame without saturation")


@dataclass(frozen=True)
class T2Prepared(Sequence[T2Map]):
    """T2 preparation. `time_s` (frame,) is when each frame was taken."""

    time_s: Doubles | None = None
    quantity: ClassVar[str] = "T2"
    tolerance_ms: ClassVar[float] = T2_TOLERANCE_MS

    def fit(self, images: NDArray[Any], used: Mask) -> T2Map:
        """By `fit_t2`."""
        return fit_t2(images, self.prepared_ms, used=used)

    def model(self, images: NDArray[Any], used: Mask) -> CurveModel:
        """The times alone decide."""
        return t2_model(self.prepared_ms, used)

    def checks(self, images: NDArray[Any], found: T2Map, labels: Labels) -> Iterator[Check]:
        """A saturated frame must not be lost, and the others must have had equal times in which to recover.

        After a rest of length t, a share exp(-t / T1) of what the last frame took is still missing. Where that share is
        the same for every frame it is the sequence's own bias. Where it differs, the fit takes that for decay.
        """
        saturated = self.prepared_ms >= SATURATED_TE_MS
        yield _end_sampled(saturated, found.used, "the saturated frame")
        if self.time_s is not None:
            order = np.argsort(self.time_s)
            rests_ms = 1000 * np.diff(self.time_s[order])[~saturated[order[1:]]]  # a saturation forgets its rest
            yield Rule.RESTS_UNEVEN.check(np.ptp(np.exp(-rests_ms / MUSCLE_T1_MS)))

    def notes(self, found: T2Map) -> dict[str, str]:
        """Whether the fit has a constant."""
        if (self.prepared_ms[found.used] >= SATURATED_TE_MS).any():
            return {"three_parameters": "there is a saturated frame, so the fit has three parameters"}
        return {}


def _end_sampled(at_the_end: Mask, used: Mask, name: str) -> Check:
    lost = bool(at_the_end.any()) and not used[at_the_end].any()
    return Rule.CURVE_UNSAMPLED.check(lost, frames=np.flatnonzero(at_the_end), lost=name)
