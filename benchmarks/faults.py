"""Ordinary faults of a scanner, laid on still hearts of the simulator, and the rows that are still called reliable."""

import dataclasses
import sys

import numpy as np
from scipy import ndimage

from benchmarks.common import on_all_cores, show
from stillheart.models import correct_molli, correct_sasha, correct_t2, measure_segments
from stillheart.simulator.acquisition.molli import molli
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.cohort import draw
from stillheart.simulator.truth.frames import truth_of

SEEDS = range(9000, 9008)
WRONG_SHARE = {"molli": 0.05, "sasha": 0.08, "t2": 0.1}
NOISE, PATCH_MM = 0.012, 22.0  # of the blood's signal; the SD of a local fault's Gaussian
ANY = (None, "void", "band", "clipped", "each scaled")
FAULTS = {
    "molli": (*ANY, "weak inversion", "missed trigger", "fibrillation", "missed, no stamps", "fibrillation, no stamps"),
    "sasha": ANY,
    "t2": (*ANY, "fast heart"),
}


class Scan:
    """A patient's resting heart under one `fault`. `right_ms` is what the wall and the blood read without it."""

    def __init__(self, sequence, seed, fault):
        self.sequence, self.fault, self.random = sequence, fault or "", np.random.default_rng(seed)
        options = {"breath_mm": 0, "lesions": False, "shape": (128, 160), "missed_trigger_share": 0}
        options |= {"scheme": "5(3)3", "post_contrast": False} if sequence == "molli" else {}
        rested = draw(sequence, seed, **options | ({"heart_rate_bpm": 65} if sequence == "t2" else {}))
        options |= {
            "fibrillation": "fibrillation" in self.fault,
            "missed_trigger_share": 0.25 * ("missed" in self.fault),
        }
        if sequence == "t2":
            options["heart_rate_bpm"] = self.random.uniform(100, 135) if fault == "fast heart" else 65
        self.scanner, truth = draw(sequence, seed, **options), truth_of(rested)
        self.tissue, self.pixel_mm = truth.still_tissue[0, 0], truth.pixel_mm
        self.right_ms = (rested.protocol.t2_ms if sequence == "t2" else rested.protocol.t1_ms)[Tissue.MYOCARDIUM]
        wall_px = np.argwhere(self.tissue == Tissue.MYOCARDIUM)
        self.from_fault_mm = (np.indices(self.tissue.shape).T - self.random.choice(wall_px)).T * self.pixel_mm[
            :, None, None
        ]

    def signal(self, protocol):
        density = np.where(self.tissue == Tissue.MYOCARDIUM, 0.65, 1.0) * np.isin(
            self.tissue, (Tissue.AIR, Tissue.LUNG), invert=True
        )
        return ndimage.gaussian_filter([shot.signal[self.tissue] * density for shot in protocol.shots], (0, 0.5, 0.5))

    def frames(self):
        signal, patient = self.signal(self.scanner.protocol), self.scanner.patient
        patch = np.exp(-0.5 * np.sum(self.from_fault_mm**2, axis=0) / PATCH_MM**2)
        noise = NOISE * np.abs(signal[:, self.tissue == Tissue.LEFT_BLOOD]).max()
        if self.fault == "weak inversion":
            tissues = dataclasses.replace(patient.tissues, inversion_efficiency=self.random.uniform(0.2, 0.75))
            signal += patch * (self.signal(molli(dataclasses.replace(patient, tissues=tissues))) - signal)
        elif self.fault == "void":
            signal *= np.clip(1 - 1.6 * patch, 0, 1)
        elif self.fault == "band":  # off resonance, the signal is low and does not settle from frame to frame
            band = np.exp(-0.5 * (self.from_fault_mm[0] / 6) ** 2)
            signal *= 1 - band * self.random.uniform(0.55, 0.9, (len(signal), 1, 1))
        frames = np.abs(
            signal + noise * (self.random.normal(size=signal.shape) + 1j * self.random.normal(size=signal.shape))
        )
        if self.fault == "clipped":
            frames = np.minimum(
                frames, self.random.uniform(0.7, 0.97) * np.median(frames.max(axis=0)[self.tissue == Tissue.MYOCARDIUM])
            )
        return frames / frames.max(axis=(1, 2), keepdims=True) if self.fault == "each scaled" else frames

    def corrected(self):
        shots = self.scanner.protocol.shots
        time_s, prepared_ms = np.array([shot.time_s for shot in shots]), [shot.prepared_ms for shot in shots]
        if self.sequence == "t2":
            return correct_t2(self.frames(), prepared_ms, self.pixel_mm, time_s=time_s)
        if self.sequence == "sasha":
            return correct_sasha(self.frames(), prepared_ms, self.pixel_mm)
        ti_ms = np.array([shot.ti_ms for shot in shots])
        if "missed" in self.fault or "fibrillation" in self.fault:  # the times of an even pulse are stated
            ti_ms = np.repeat([100, 180], [5, 3]) + 1000 * self.scanner.physiology.subject.beat_s * np.r_[:5, :3]
        return correct_molli(self.frames(), ti_ms, self.pixel_mm, time_s=None if "no stamps" in self.fault else time_s)

    def reliable_errors(self):
        """The error of each AHA segment that is reliable, as a share of the right value."""
        try:
            result = self.corrected()
        except ValueError:
            return []
        plane, labels = self.scanner.protocol.planes[0], result.heart.labels
        segments = measure_segments(result.fit.time_ms, labels, self.pixel_mm, plane, suspect=result.quality.suspect)
        reliable = [each for each in segments if isinstance(each.segment, int) and not (each.doubt or result.doubt)]
        return [abs(each.median / self.right_ms - 1) for each in reliable]


def errors(sequence, seed, fault):
    return Scan(sequence, seed, fault).reliable_errors()


def main(first_seed=SEEDS[0]):
    rows, seeds = [], range(int(first_seed), int(first_seed) + len(SEEDS))
    cases = [(sequence, seed, fault) for sequence, faults in FAULTS.items() for fault in faults for seed in seeds]
    found = on_all_cores(errors, cases)
    for n in range(0, len(cases), len(seeds)):
        (sequence, _, fault), shares = cases[n], np.concatenate(found[n : n + len(seeds)])
        wrong = np.sum(shares > WRONG_SHARE[sequence])
        rows.append([sequence, fault or "none", 6 * len(seeds), len(shares), wrong, 100 * shares.max(initial=0)])
    show("Segments", ["map", "fault", "in all", "reliable", "wrong and reliable", "worst reliable (%)"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
