"""How one person's heart differs from another's in following the breath and in beating faster."""

from dataclasses import dataclass

import numpy as np

from stillheart.simulator.anatomy import Point
from stillheart.simulator.phantom.motion import HEART_ADVANCE, HEART_DESCENT

USUAL_SYSTOLE_AT_60_S = 0.35
# The end of relaxation and of fast filling, and the length of the atrial kick, as shares of diastole at 60 a minute.
RELAXED, FILLED, KICK = 0.08, 0.35, 0.2
MIN_DIASTASIS = 0.02  # as a share of diastole


@dataclass(frozen=True)
class Traits:
    """The defaults are those of the standard subject.

    Attributes
    ----------
    descent, advance, leftward
        The heart's travel to the feet, the front and the left for each millimetre of the diaphragm's descent.
    lag_s
        How far the ribs lag behind the diaphragm. The forward and sideways travel follow them.
    lagging_share
        The share of the heart's descent that follows the ribs too.
    systole_at_60_s, systole_exponent
        Systole lasts `systole_at_60_s` times the beat's length in seconds to this power.
    filling_exponent
        Fast filling and the atrial kick last as long as diastole to this power. Below 1, diastasis is lost first.
    deepening
        The share by which the contraction is deeper at 120 beats a minute than at 60.
    """

    descent: float = HEART_DESCENT
    advance: float = HEART_ADVANCE
    leftward: float = 0.0
    lag_s: float = 0.4
    lagging_share: float = 0.0
    systole_at_60_s: float = USUAL_SYSTOLE_AT_60_S
    systole_exponent: float = 0.5
    filling_exponent: float = 1.0
    deepening: float = 0.0

    def own_shift_mm(self, diaphragm_mm: float, ribs_mm: float) -> Point:
        """Where this heart lies, from where the standard one does."""
        followed_mm = diaphragm_mm + self.lagging_share * (ribs_mm - diaphragm_mm)
        return (
            self.leftward * ribs_mm,
            (HEART_ADVANCE - self.advance) * ribs_mm,
            HEART_DESCENT * diaphragm_mm - self.descent * followed_mm,
        )

    def systole_s(self, beat_s: float) -> float:
        """From the R wave to the end of the contraction."""
        return float(self.systole_at_60_s * np.sqrt(beat_s) * beat_s ** (self.systole_exponent - 0.5))

    def depth(self, heart_rate_bpm: float) -> float:
        """The depth of the contraction, which is 1 at 60 beats a minute."""
        return 1 + self.deepening * (heart_rate_bpm / 60 - 1)

    def contraction(self, since_s: float, beat_s: float, start: float = 0.0) -> float:
        """Systole from `start` to 1, fast filling, a slow diastasis and the atrial kick."""
        systole_s = self.systole_s(beat_s)
        if since_s < systole_s:
            return float(start + (1 - start) * np.sin(np.pi / 2 * since_s / systole_s) ** 2)
        diastole_s = beat_s - systole_s
        stretch = (diastole_s / (1 - self.systole_at_60_s)) ** (self.filling_exponent - 1)
        stretch = min(stretch, (1 - MIN_DIASTASIS) / (FILLED + KICK))
        shares = [0, RELAXED * stretch, FILLED * stretch, 1 - KICK * stretch, 1]
        return float(np.interp((since_s - systole_s) / diastole_s, shares, [1, 0.92, 0.25, 0.15, 0]))


def draw_traits(random: np.random.Generator) -> Traits:
    """One person's. The ranges are a judgement, set round the usual tracking factor of 0.6 and Bazett's root."""
    return Traits(
        descent=random.uniform(0.3, 0.9),
        advance=random.uniform(0.03, 0.3),
        leftward=random.uniform(-0.15, 0.1),
        lag_s=random.uniform(0.2, 0.5),
        lagging_share=random.uniform(0.1, 0.5),
        systole_at_60_s=random.uniform(0.31, 0.38),
        systole_exponent=random.uniform(0.35, 0.6),
        filling_exponent=random.uniform(0.3, 0.7),
        deepening=random.uniform(-0.15, 0.15),
    )
