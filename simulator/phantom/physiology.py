"""A subject's heartbeats and breaths over time."""

from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.phantom.motion import BASAL_DESCENT_MM, Pose

MAX_BEATS = 4096
BREATH_S, BREATH_VARIATION = 4.2, 0.12
DRIFT_MM_S = 0.15  # of the diaphragm in an expiratory breath-hold (PMID 9807578)
MAX_DRIFT_MM = 4.0
HYSTERESIS_S = 0.4
GASP_DEPTH = 2.0
SYSTOLE_AT_60_S = 0.35  # scales with the root of the beat's length


@dataclass(frozen=True)
class Subject:
    """Who is in the scanner. A `breath_mm` of zero is a breath-hold, which still drifts."""

    heart_rate_bpm: float = 65.0
    rate_variation: float = 0.04
    missed_trigger_share: float = 0.03
    breath_mm: float = 10.0
    gasp_share: float = 0.07
    descent_mm: float = BASAL_DESCENT_MM
    lesions: bool = True

    def __post_init__(self) -> None:
        if not 30 <= self.heart_rate_bpm <= 150:
            raise ValueError(f"The heart rate is {self.heart_rate_bpm:g}; it must be from 30 to 150 a minute")
        if not 0 <= self.breath_mm <= 30:
            raise ValueError(f"The breath is {self.breath_mm:g} mm; it must be from 0 to 30")
        if not 0 <= self.descent_mm <= 20:
            raise ValueError(f"The basal descent is {self.descent_mm:g} mm; it must be from 0 to 20")


class Physiology:
    """One seeded history of a subject. `triggers_s` are the R waves that the scanner sees."""

    def __init__(self, subject: Subject, random: np.random.Generator) -> None:
        self.subject = subject
        lengths_s = (
            60 / subject.heart_rate_bpm * (1 + subject.rate_variation * random.normal(size=MAX_BEATS).clip(-2, 2))
        )
        self.beats_s: Doubles = np.cumsum(lengths_s)
        self.triggers_s: Doubles = self.beats_s[random.random(MAX_BEATS) >= subject.missed_trigger_share]
        spread = 1 + BREATH_VARIATION * random.normal(size=(2, MAX_BEATS)).clip(-2, 2)
        self._breaths_s = np.cumsum(BREATH_S * spread[0]) - BREATH_S * random.uniform(2, 3)
        self._depths_mm = subject.breath_mm * np.where(
            random.random(MAX_BEATS) < subject.gasp_share, GASP_DEPTH, spread[1]
        )

    def pose(self, time_s: float) -> Pose:
        """The state of the body at any time after the first beat."""
        beat = int(np.searchsorted(self.beats_s, time_s, "right")) - 1
        since_s, length_s = time_s - self.beats_s[beat], self.beats_s[beat + 1] - self.beats_s[beat]
        return Pose(
            self._diaphragm_mm(time_s),
            self._diaphragm_mm(time_s - HYSTERESIS_S),
            contraction(since_s, length_s),
            float(self.subject.descent_mm),
        )

    def _diaphragm_mm(self, time_s: float) -> float:
        """Each breath is sin^4, which dwells at expiration."""
        n = int(np.searchsorted(self._breaths_s, time_s, "right")) - 1
        phase = (time_s - self._breaths_s[n]) / (self._breaths_s[n + 1] - self._breaths_s[n])
        return float(
            self._depths_mm[n] * np.sin(np.pi * phase) ** 4 - MAX_DRIFT_MM * np.tanh(DRIFT_MM_S * time_s / MAX_DRIFT_MM)
        )


def contraction(since_s: float, length_s: float) -> float:
    """Systole, fast filling, a slow diastasis and the atrial kick."""
    systole_s = SYSTOLE_AT_60_S * np.sqrt(length_s)
    if since_s < systole_s:
        return float(np.sin(np.pi / 2 * since_s / systole_s) ** 2)
    return float(
        np.interp((since_s - systole_s) / (length_s - systole_s), [0, 0.08, 0.35, 0.8, 1], [1, 0.92, 0.25, 0.15, 0])
    )


def ecg(since_s: Doubles, length_s: float) -> Doubles:
    """One beat of an ECG lead, with an R wave of height one."""
    waves = [
        (0.0, 0.012, 1.0),
        (0.035, 0.012, -0.2),
        (0.3 * np.sqrt(length_s), 0.04, 0.25),
        (length_s - 0.15, 0.025, 0.12),
    ]
    return np.asarray(sum(height * np.exp(-0.5 * ((since_s - at_s) / width_s) ** 2) for at_s, width_s, height in waves))
