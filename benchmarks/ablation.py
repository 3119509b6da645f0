"""Stillheart's accuracy on every reference case, with and without PLSR and rPCA."""

import numpy as np

from benchmarks.common import cases, online, refined, residual, score, show, timed
from stillheart.models import correct_molli

FRAMES_BEFORE_CONTRAST = 10  # the bolus has not reached the left ventricle


def main():
    known = cases("molli_*") | cases("perfusion_gasp") | cases("perfusion_still")
    rows = []
    for name, case in known.items():
        field_mm = refined(case)
        anatomy = score().residual_motion(case, field_mm)
        rows.append(
            [
                name,
                residual(case, field_mm),
                residual(case, refined(case, rpca=False)),
                residual(case, online(case)),
                residual(case, online(case, plsr=False)),
                anatomy["area_ratio"],
                anatomy["min_jacobian"],
                _t1_error(case) if "ti_ms" in case else "",
            ]
        )
    columns = ["case", "refined", "no rPCA", "online", "no PLSR", "area", "Jacobian", "T1 error (ms)"]
    show("Mean / worst-frame residual in mm", columns, rows)

    rows = []
    for pattern in ("stone_*", "multimapping_*"):
        dice = np.array(
            [[score().dice(case, refined(case, rpca=on)) for on in (True, False)] for case in cases(pattern).values()]
        )
        rows.append([pattern, *(f"{column.mean():.3f} / {column.min():.3f}" for column in dice.T)])
    show("In-vivo Dice, mean / worst", ["cases", "refined", "no rPCA"], rows)

    case = known["perfusion_gasp"]
    early = case | {"material_mm": case["material_mm"][:FRAMES_BEFORE_CONTRAST]}
    rows = []
    for plsr in (True, False):
        field_mm, seconds = timed(lambda plsr=plsr: online(case, plsr), 5)
        rows.append([plsr, residual(early, field_mm[:FRAMES_BEFORE_CONTRAST]), 1000 * seconds / len(field_mm)])
    show("Online, perfusion_gasp", ["PLSR", f"first {FRAMES_BEFORE_CONTRAST} frames (mm)", "ms a frame"], rows)


def _t1_error(case):
    result = correct_molli(case["images"], case["ti_ms"], case["pixel_mm"])
    return score().t1_error(case, result.t1_ms, score().corrected_material(case, result.displacement_mm))
