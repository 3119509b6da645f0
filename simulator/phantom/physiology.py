"""A subject's heartbeats and breaths over time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.anatomy import HEART_AXES
from stillheart.simulator.phantom.motion import BASAL_DESCENT_MM, Pose
from stillheart.simulator.phantom.traits import Traits

MAX_BEATS = 4096
REFRACTORY_S = 0.03  # after the end of systole, before which no beat can start
ECTOPIC_COUPLING = 0.47  # from the last R wave to an ectopic one, as a share of the mean beat
FIBRILLATION_VARIATION = 0.22  # the SD of the logarithm of the beats' lengths

BREATH_S, BREATH_VARIATION, MAX_BREATH_MM = 4.2, 0.12, 40.0
DRIFT_MM_S = 0.15  # of the diaphragm in an expiratory breath-hold (PMID 9807578)
MAX_DRIFT_MM = 4.0
GASP_DEPTH = 2.0
BREATHLESS_MM = 22.0  # the breaths after a hold is lost
COUGH_S, COUGH_DIAPHRAGM_MM = 0.8, -15.0
COUGH_IN_PLANE_MM, COUGH_THROUGH_PLANE_MM = (6.0, 14.0), (7.0, 13.0)  # the jolt, for a short-axis slice
SLIP_S, SLIP_MM = 0.5, 7.0  # how long and how far a heart lies aside within a short-axis slice


@dataclass(frozen=True)
class Subject:
    """Who is in the scanner, and what befalls them. Times count from the start of the scan.

    Attributes
    ----------
    breath_mm
        The diaphragm's travel. Zero is a breath-hold, which still drifts, at first by `drift_mm_s`.
    lesions
        Whether the wall has any. With `anatomy.FOCAL_LESIONS`, they are so short that a slice can miss them.
    ectopic_s
        The beat that is under way at each of these times is cut short by an ectopic one, and a pause follows.
    fibrillation
        Beats of random length, each of which may start before the ventricle has filled.
    cough_s
        The height of each cough, which jolts the heart in and through the plane.
    slip_s
        At each of these times the heart lies aside, while the chest stays where it is.
    hold_lost_s
        The breath is held until then, and deep breaths follow.
    step_s, step_mm
        From then on the diaphragm lies that much lower, as after a fresh breath-hold.
    earlier_dose
        Contrast is left from an earlier first pass.
    contrast_blood_t1_ms
        The blood's T1 in a post-contrast scan, if it is not the usual one of about 300 ms.
    individual
        The seed draws this heart's own `Traits`, and each kind of scan has other breaths and beats and its own time
        of day. Unless it is stated, that is so for scans with navigators.
    """

    heart_rate_bpm: float = 65.0
    rate_variation: float = 0.04
    missed_trigger_share: float = 0.03
    breath_mm: float = 10.0
    gasp_share: float = 0.07
    descent_mm: float = BASAL_DESCENT_MM
    lesions: int = True
    ectopic_s: Sequence[float] = ()
    fibrillation: bool = False
    cough_s: Sequence[float] = ()
    hold_lost_s: float | None = None
    step_s: float | None = None
    step_mm: float = 30.0
    earlier_dose: bool = False
    individual: bool | None = None
    drift_mm_s: float = DRIFT_MM_S
    slip_s: Sequence[float] = ()
    contrast_blood_t1_ms: float | None = None

    def __post_init__(self) -> None:
        if not 30 <= self.heart_rate_bpm <= 150:
            raise ValueError(f"The heart rate is {self.heart_rate_bpm:g}; it must be from 30 to 150 a minute")
        if not 0 <= self.breath_mm <= MAX_BREATH_MM:
            raise ValueError(f"The breath is {self.breath_mm:g} mm; it must be from 0 to {MAX_BREATH_MM:g}")
        if not 0 <= self.descent_mm <= 20:
            raise ValueError(f"The basal descent is {self.descent_mm:g} mm; it must be from 0 to 20")
        if not abs(self.step_mm) <= MAX_BREATH_MM:
            raise ValueError(f"The step is {self.step_mm:g} mm; it must be at most {MAX_BREATH_MM:g} either way")
        if self.contrast_blood_t1_ms is not None and not 50 <= self.contrast_blood_t1_ms <= 1000:
            raise ValueError(f"The blood's T1 is {self.contrast_blood_t1_ms:g} ms; it must be from 50 to 1000")
        longest_s = MAX_BEATS // 2 * self.beat_s
        for time_s in (*self.ectopic_s, *self.cough_s, *self.slip_s, self.hold_lost_s, self.step_s):
            if time_s is not None and not 0 <= time_s <= longest_s:
                raise ValueError(f"An event is at {time_s:g} s; it must be from 0 to {longest_s:.0f}")

    @property
    def beat_s(self) -> float:
        """The length of the mean beat."""
        return 60 / self.heart_rate_bpm

    def steady(self) -> "Subject":
        """The same subject in a breath-hold with an even pulse, whom nothing disturbs."""
        return Subject(
            self.heart_rate_bpm,
            rate_variation=0,
            missed_trigger_share=0,
            breath_mm=0,
            descent_mm=self.descent_mm,
            lesions=self.lesions,
            earlier_dose=self.earlier_dose,
            individual=self.individual,
            drift_mm_s=self.drift_mm_s,
            contrast_blood_t1_ms=self.contrast_blood_t1_ms,
        )


class Physiology:
    """One seeded history of a subject. `beats_s` are the R waves, and `triggers_s` those that the scanner can see."""

    def __init__(self, subject: Subject, random: np.random.Generator, traits: Traits | None = None) -> None:
        self.subject, self.traits = subject, traits or Traits()
        self._draw_beats(random)
        self._draw_breaths(random)
        self._jolts_mm = [_draw_jolt_mm(random) for _ in subject.cough_s]
        self._slips_mm = [_draw_slip_mm(random) for _ in subject.slip_s]

    def triggers(self, busy_s: float) -> Iterator[float]:
        """The R waves that start a sequence which is deaf for `busy_s` after each."""
        free_s = 0.0
        for trigger_s in self.triggers_s:
            if trigger_s >= free_s:
                free_s = trigger_s + busy_s
                yield float(trigger_s)

    def pose(self, time_s: float) -> Pose:
        """The state of the body at any time after the first beat."""
        coughs = self._coughs(time_s)
        squeeze_mm = COUGH_DIAPHRAGM_MM * sum(coughs)
        x, y, z = sum((share * jolt_mm for share, jolt_mm in zip(coughs, self._jolts_mm)), np.zeros(3)).tolist()
        diaphragm_mm = self._diaphragm_mm(time_s) + squeeze_mm
        ribs_mm = self._diaphragm_mm(time_s - self.traits.lag_s) + squeeze_mm
        own_mm = np.array(self.traits.own_shift_mm(diaphragm_mm, ribs_mm))
        for at_s, slip_mm in zip(self.subject.slip_s, self._slips_mm):
            own_mm += slip_mm * (abs(time_s - at_s) < SLIP_S / 2)
        return Pose(
            diaphragm_mm,
            ribs_mm,
            self._contraction(time_s) * self.traits.depth(self.subject.heart_rate_bpm),
            float(self.subject.descent_mm),
            (x, y, z),
            tuple(own_mm.tolist()),
        )

    def planned_contraction(self, trigger_ms: float) -> float:
        """The contraction at a time after the R wave of the mean beat."""
        subject = self.subject
        return self.traits.contraction(trigger_ms / 1000, subject.beat_s) * self.traits.depth(subject.heart_rate_bpm)

    def _draw_beats(self, random: np.random.Generator) -> None:
        """`_natural_s` is how long each beat would last if no other cut it short or were dropped."""
        subject, spread = self.subject, random.normal(size=MAX_BEATS).clip(-2, 2)
        shortest_s = self.traits.systole_s(subject.beat_s) + REFRACTORY_S
        lengths_s = subject.beat_s * (1 + subject.rate_variation * spread)
        self._natural_s = lengths_s[1:]
        if subject.fibrillation:
            shares = np.exp(FIBRILLATION_VARIATION * spread - FIBRILLATION_VARIATION**2 / 2)
            lengths_s = np.maximum(subject.beat_s * shares, shortest_s)
            self._natural_s = np.maximum(lengths_s[1:], subject.beat_s)
        self.beats_s: Doubles = np.cumsum(lengths_s)
        seen = random.random(MAX_BEATS) >= subject.missed_trigger_share
        for early in np.unique(np.searchsorted(self.beats_s, subject.ectopic_s, "right").clip(1)):
            self.beats_s[early] = self.beats_s[early - 1] + max(ECTOPIC_COUPLING * subject.beat_s, shortest_s)
            seen[early] = True
        self.triggers_s: Doubles = self.beats_s[seen]

    def _draw_breaths(self, random: np.random.Generator) -> None:
        subject, spread = self.subject, 1 + BREATH_VARIATION * random.normal(size=(2, MAX_BEATS)).clip(-2, 2)
        self._breaths_s = np.cumsum(BREATH_S * spread[0]) - BREATH_S * random.uniform(2, 3)
        depths = np.where(random.random(MAX_BEATS) < subject.gasp_share, GASP_DEPTH, spread[1])
        if subject.hold_lost_s is None:
            self._depths_mm = np.minimum(subject.breath_mm * depths, MAX_BREATH_MM)
        else:  # breath 0 is the hold
            self._breaths_s[1:] += subject.hold_lost_s - self._breaths_s[1]
            self._depths_mm = np.minimum(max(subject.breath_mm, BREATHLESS_MM) * depths, MAX_BREATH_MM)
            self._depths_mm[0] = 0

    def _contraction(self, time_s: float) -> float:
        """A beat that comes early starts from as far as the last one had relaxed."""
        beat = int(np.searchsorted(self.beats_s, time_s, "right")) - 1
        start_s, start = self.beats_s[beat], 0.0
        if beat > 0:
            start = self.traits.contraction(start_s - self.beats_s[beat - 1], self._natural_s[beat - 1])
        return self.traits.contraction(time_s - start_s, self._natural_s[beat], start)

    def _coughs(self, time_s: float) -> list[float]:
        """How far each cough has gone, from 0 to 1 and back."""
        return [math.cos(math.pi * min(abs(time_s - at_s) / COUGH_S, 0.5)) ** 2 for at_s in self.subject.cough_s]

    def _diaphragm_mm(self, time_s: float) -> float:
        """Each breath is sin^4, which dwells at expiration."""
        n = int(np.searchsorted(self._breaths_s, time_s, "right")) - 1
        phase = (time_s - self._breaths_s[n]) / (self._breaths_s[n + 1] - self._breaths_s[n])
        drift_mm = MAX_DRIFT_MM * np.tanh(self.subject.drift_mm_s * time_s / MAX_DRIFT_MM)
        stepped = self.subject.step_s is not None and time_s >= self.subject.step_s
        lowered_mm = self._depths_mm[n] * np.sin(np.pi * phase) ** 4 + stepped * self.subject.step_mm
        return float(min(lowered_mm, MAX_BREATH_MM) - drift_mm)


def _draw_jolt_mm(random: np.random.Generator) -> Doubles:
    """Along the long axis it adds to the diaphragm's rise; across it, it goes any way."""
    angle, in_plane_mm = random.uniform(0, 2 * np.pi), random.uniform(*COUGH_IN_PLANE_MM)
    in_heart_mm = [in_plane_mm * np.cos(angle), in_plane_mm * np.sin(angle), random.uniform(*COUGH_THROUGH_PLANE_MM)]
    return np.asarray(in_heart_mm @ HEART_AXES)


def _draw_slip_mm(random: np.random.Generator) -> Doubles:
    angle = random.uniform(0, 2 * np.pi)
    return np.asarray(SLIP_MM * np.array([np.cos(angle), np.sin(angle), 0]) @ HEART_AXES)
