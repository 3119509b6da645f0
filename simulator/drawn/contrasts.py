"""The signal of each drawn tissue in each frame, for every kind of series that is segmented."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stillheart.models.core.arrays import Doubles, Mask
from stillheart.simulator.drawn.canvas import Dice
from stillheart.simulator.drawn.tissues import RANGES, Tissue

HEART_TISSUES = (Tissue.LEFT_BLOOD, Tissue.RIGHT_BLOOD, Tissue.MYOCARDIUM)
UNPREPARED_MS = 30000.0  # the time since the pulse, for a frame that has none


@dataclass(frozen=True)
class Patient:
    """The values (layer,) of the tissue in each layer of a canvas, as in `Ranges`."""

    tissues: list[Tissue]
    brightness: Doubles
    t1_ms: Doubles
    t2_ms: Doubles
    uptake: Doubles
    flow_per_s: Doubles

    @classmethod
    def drawn(cls, dice: Dice, tissues: list[Tissue]) -> "Patient":
        """All layers of the heart's muscle are alike, and those of its blood nearly so. Others differ."""
        shared = {tissue: _values(dice, tissue) for tissue in (*HEART_TISSUES, Tissue.FAT)}
        blood, muscle = shared[Tissue.LEFT_BLOOD], shared[Tissue.MYOCARDIUM]
        muscle[1] = np.clip(muscle[1], 0.5 * blood[1], 0.8 * blood[1])
        venous = [dice.between(0.8, 1.1), dice.about(0.98, 0.03), dice.between(0.6, 1), 1, 1]
        shared[Tissue.RIGHT_BLOOD] = blood * venous
        values = np.array([shared[tissue] if tissue in shared else _values(dice, tissue) for tissue in tissues])
        if dice.chance(0.6):  # scar is mostly about as dense as the muscle that it replaces
            values[[tissue is Tissue.SCAR for tissue in tissues], 0] = muscle[0] * dice.between(0.95, 1.35)
        values[:, 0] *= [dice.between(0.7, 1.2) if tissue is Tissue.FAT else 1 for tissue in tissues]
        return cls(tissues, *values.T)

    def made_of(self, *tissues: Tissue) -> Mask:
        """Which layers are of these tissues."""
        return np.array([tissue in tissues for tissue in self.tissues])

    def after_contrast(self, dice: Dice) -> "Patient":
        """The same some minutes after a dose, which also makes the muscle brighter in a balanced readout."""
        rate_per_ms = 1 / self.t1_ms + self.uptake * dice.scale(1, 4.5) / 1000
        gain = (rate_per_ms * self.t1_ms) ** dice.between(0, 0.3)
        return replace(self, t1_ms=1 / rate_per_ms, brightness=self.brightness * gain)

    def density(self, power: float) -> Doubles:
        """The brightness under a readout that weighs relaxation less, so that soft tissues are more alike."""
        return np.where(self.made_of(Tissue.LUNG, Tissue.DARK, Tissue.AIR), self.brightness, self.brightness**power)

    def typical(self, values: Doubles, tissue: Tissue) -> float:
        """A tissue's value, or the median of all if the slice does not show it."""
        return float(np.median(values[self.made_of(tissue)] if tissue in self.tissues else values))


@dataclass(frozen=True)
class Contrast:
    """Signed `signals` (frame, layer).

    `recovery_ms` (frame,) holds the times since an inversion or saturation, if T1 can be fitted from them. A `signed`
    series keeps its polarity, as a phase-sensitive one does.
    """

    signals: Doubles
    recovery_ms: Doubles | None = None
    inverted: bool = True
    signed: bool = False


def molli(dice: Dice, patient: Patient) -> Contrast:
    """Look-Locker recovery, native or after contrast. The readouts hold muscle further from equilibrium than blood."""
    if dice.chance(0.45):
        patient = patient.after_contrast(dice)
    schemes = ((5, 3), (3, 3, 5), (4, 3, 2), (5, 1, 1), (7, 3), (5, 4, 3))
    beat_ms, first_ms = dice.between(550, 1300), dice.between(90, 200)
    ti_ms = np.concatenate(
        [first_ms + 90 * n + beat_ms * np.arange(count) for n, count in enumerate(schemes[dice.count(0, 5)])]
    )
    held = 1 / (1 + dice.between(0, 0.4) * patient.t1_ms / 1000 * np.minimum(50 / patient.t2_ms, 1))
    recovered = held - (held + dice.between(0.8, 1)) * np.exp(-ti_ms[:, None] / (patient.t1_ms * held))
    return Contrast(patient.density(dice.between(0.4, 1)) * recovered, ti_ms, signed=dice.chance(0.1))


def stone(dice: Dice, patient: Patient) -> Contrast:
    """One frame without an inversion, and ten that each follow their own."""
    if dice.chance(0.15):
        patient = patient.after_contrast(dice)
    beats_ms = dice.between(600, 1300) * np.arange(5)
    ti_ms = np.concatenate([[UNPREPARED_MS], dice.between(100, 160) + beats_ms, dice.between(180, 400) + beats_ms])
    # Blood that flows in has met the pulse less fully, which shortens its apparent T1.
    blood = patient.made_of(Tissue.LEFT_BLOOD, Tissue.RIGHT_BLOOD)
    t1_ms = patient.t1_ms * np.where(blood, dice.between(0.8, 1), 1)
    return Contrast(patient.brightness * (1 - dice.between(1.6, 2) * np.exp(-ti_ms[:, None] / t1_ms)), ti_ms)


def sasha(dice: Dice, patient: Patient) -> Contrast:
    """One frame without saturation, and others within a beat of theirs."""
    if dice.chance(0.3):
        patient = patient.after_contrast(dice)
    ts_ms = np.append(UNPREPARED_MS, np.linspace(dice.between(90, 400), dice.between(500, 900), dice.count(4, 10)))
    recovered = 1 - dice.between(0.85, 1) * np.exp(-ts_ms[:, None] / patient.t1_ms)
    return Contrast(patient.brightness * recovered, ts_ms, inverted=False)


def t2_prepared(dice: Dice, patient: Patient) -> Contrast:
    """Three or four echo times, and at times a saturated frame."""
    te_ms = np.linspace(0, dice.between(40, 75), dice.count(3, 4))
    decayed = np.exp(-te_ms[:, None] / patient.t2_ms)
    if dice.chance(0.2):
        decayed = np.vstack([decayed, 1 - np.exp(-dice.between(20, 120) / patient.t1_ms)])
    return Contrast(patient.brightness * decayed)


def multimapping(dice: Dice, patient: Patient) -> Contrast:
    """Ten beats without rest, with inversions before two and T2 preparations before the last three."""
    beat_ms, ti_ms, left = dice.between(600, 1200), dice.between(120, 420), dice.between(0.6, 0.95)
    magnetisation, signals = np.ones_like(patient.t1_ms), []
    for beat, te_ms in enumerate((0, 0, 0, 0, 0, 0, 0, 30, 50, 70)):
        if beat in (0, 4):
            magnetisation = 1 - (1 + magnetisation) * np.exp(-ti_ms / patient.t1_ms)
        signals.append(magnetisation * np.exp(-te_ms / patient.t2_ms))
        magnetisation = 1 - (1 - left * signals[-1]) * np.exp(-beat_ms / patient.t1_ms)
    return Contrast(patient.brightness * np.array(signals))


def late_enhancement(dice: Dice, patient: Patient) -> Contrast:
    """One or several shots near the null of healthy muscle, as magnitudes or phase-sensitive."""
    patient, signed = patient.after_contrast(dice), dice.chance(0.6)
    null_ms = np.log(2) * patient.typical(patient.t1_ms, Tissue.MYOCARDIUM)
    ti_ms = null_ms * (dice.between(0.75, 1.8) if signed else dice.between(0.93, 1.45))
    shot = patient.density(dice.between(0.2, 0.8)) * (1 - 2 * np.exp(-ti_ms / patient.t1_ms))
    signals = np.tile(shot, (1 if dice.chance(0.5) else dice.count(2, 12), 1))
    if len(signals) > 2 and dice.chance(0.3):
        signals[1::2] = dice.between(0.1, 0.5) * patient.density(0.3)  # the reference of each phase-sensitive shot
    return Contrast(signals, signed=signed)


def first_pass(dice: Dice, patient: Patient) -> Contrast:
    """Saturation recovery while a bolus passes through the right heart, the lungs, the left heart and the tissues."""
    step_s, transit_s, width_s = 0.5, dice.between(2.5, 10), dice.between(2, 7)
    time_s = np.arange(-dice.between(2, 12), transit_s + dice.between(12, 55), step_s)

    def bolus(arrival_s: float, rise_s: float) -> Doubles:
        since = np.maximum(time_s - arrival_s, 0) / rise_s
        return np.asarray(since**2 * np.exp(2 - 2 * since) + 0.2 * (1 - np.exp(-since / 2)))

    right, left = dice.between(1, 1.6) * bolus(0, 0.75 * width_s), bolus(transit_s, width_s)
    since_s = np.maximum(time_s[:, None] - time_s - dice.between(0.5, 3), 0)
    washout_per_s = patient.flow_per_s / patient.uptake * dice.between(0.6, 2)
    responses = np.exp(-washout_per_s[:, None] * since_s[:, 0]) * (since_s[:, 0] > 0) * patient.flow_per_s[:, None]
    concentration = step_s * np.transpose([np.convolve(left, response)[: len(time_s)] for response in responses])
    concentration[:, patient.made_of(Tissue.LEFT_BLOOD)] = left[:, None]
    concentration[:, patient.made_of(Tissue.RIGHT_BLOOD)] = right[:, None]
    concentration[:, patient.made_of(Tissue.LUNG)] = bolus(transit_s / 2, width_s)[:, None]

    taken = np.linspace(0, len(time_s) - 1, dice.count(10, 18)).astype(int)
    earlier_dose = dice.between(0, 1.5) if dice.chance(0.3) else 0
    rate_per_s = 1000 / patient.t1_ms + earlier_dose * patient.uptake + dice.scale(5, 30) * concentration[taken]
    density = patient.density(dice.between(0.1, 0.8))
    signals = density * (1 - dice.between(0.9, 1) * np.exp(-dice.between(0.06, 0.16) * rate_per_s))
    if dice.chance(0.15):
        signals[0] = dice.between(0.15, 0.6) * density  # a proton-density frame
    if dice.chance(0.1):
        signals /= signals.max(axis=1, keepdims=True)  # as an export scales each frame for display
    return Contrast(signals)


def bright_blood(dice: Dice, patient: Patient) -> Contrast:
    """A single balanced frame, such as one phase of a cine."""
    decayed = np.exp(-dice.between(0, 65) / patient.t2_ms)
    lung = np.where(patient.made_of(Tissue.LUNG), dice.between(1, 2), 1)
    return Contrast((patient.brightness * decayed * lung)[None])


def arbitrary(dice: Dice, patient: Patient) -> Contrast:
    """Frames in which each tissue has any brightness, for the sequences that nobody has thought of here."""
    n_frames = dice.count(2, 6)
    curves = {tissue: dice.generator.uniform(0.05, 1, n_frames) for tissue in Tissue}
    curves[Tissue.RIGHT_BLOOD] = curves[Tissue.LEFT_BLOOD]
    curves[Tissue.SCAR] = (curves[Tissue.SCAR] + curves[Tissue.MYOCARDIUM]) / 2
    return Contrast(patient.density(0.5) * np.transpose([curves[tissue] for tissue in patient.tissues]))


SHARES: dict[Callable[[Dice, Patient], Contrast], float] = {
    molli: 0.24,
    stone: 0.1,
    sasha: 0.04,
    t2_prepared: 0.07,
    multimapping: 0.04,
    late_enhancement: 0.27,
    first_pass: 0.15,
    bright_blood: 0.07,
    arbitrary: 0.02,
}


def _values(dice: Dice, tissue: Tissue) -> Doubles:
    return np.array([dice.scale(low, high) for low, high in RANGES[tissue]])
