"""Residual motion, Dice and time beside every rival. The rivals take about ten minutes."""

import numpy as np

from benchmarks import rivals
from benchmarks.common import cases, refined, residual, score, show, timed

METHODS = {
    "none": lambda case: np.zeros((len(case["images"]), 2, *case["images"].shape[1:])),
    "Stillheart": refined,
    "OpenCV DIS": rivals.dis,
    "elastix pairwise": rivals.elastix_pairwise,
    "elastix groupwise": rivals.elastix_groupwise,
    "mdreg": rivals.mdreg_optical_flow,
}
# The slow rivals take minutes a series, so every method sees this sample. `ablation` covers all series.
SAMPLE = ("molli_free", "molli_still", "perfusion_gasp", "stone_13", "multimapping_11")


def main():
    data = {name: cases(name)[name] for name in SAMPLE}
    for warming in (refined, rivals.elastix_pairwise):
        warming(data[SAMPLE[0]])
    rows = []
    for method, correct in METHODS.items():
        cells = []
        for case in data.values():
            if method == "elastix groupwise" and len(case["images"]) > 20:
                cells.append("not run")
                continue
            field_mm, seconds = timed(lambda correct=correct, case=case: correct(case))
            figure = f"{score().dice(case, field_mm):.3f}" if "mask" in case else residual(case, field_mm)
            cells.append(f"{figure} ({seconds:.2f} s)")
        rows.append([method, *cells])
    show("Mean / worst-frame residual in mm, or Dice (and time)", ["method", *SAMPLE], rows)
