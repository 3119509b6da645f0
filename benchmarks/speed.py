"""Time through Python, beside the fastest rivals in the same run."""

import numpy as np

from benchmarks import rivals
from benchmarks.common import cases, follow, show, timed
from stillheart.models import correct_molli, correct_series

REPEATS = 9
TIMES_ELASTIX, TIMES_DIS = 120, 1  # the targets


def molli_s(case):
    return timed(lambda: correct_molli(case["images"], case["ti_ms"], case["pixel_mm"]), REPEATS)[1]


def perfusion_times(case):
    """Our online frame and DIS's in ms, and the refinement in s."""
    frames, as_bytes, count = follow(case), rivals.as_bytes(case["images"]), len(case["images"])
    in_turn = [[timed(lambda: follow(case))[1], timed(lambda: rivals.dis_flows(as_bytes, -1))[1]] for _ in range(5)]
    online_s, dis_s = np.median(in_turn, axis=0)
    start_mm = np.array([frame.control_mm for frame in frames])
    refine_s = timed(lambda: correct_series(case["images"], case["pixel_mm"], start_mm=start_mm), 3)[1]
    return 1000 * online_s / count, 1000 * dis_s / count, refine_s


def main():
    molli = cases("molli_free")["molli_free"]
    ours_s, elastix_s = molli_s(molli), timed(lambda: rivals.elastix_pairwise(molli), 3)[1]
    show(
        "correct_molli, 8 x 192 x 256",
        ["ours (s)", "elastix pairwise (s)", "times as fast", "target, at least"],
        [[ours_s, elastix_s, elastix_s / ours_s, TIMES_ELASTIX]],
    )
    online_ms, dis_ms, refine_s = perfusion_times(cases("perfusion_gasp")["perfusion_gasp"])
    show(
        "perfusion_gasp, 60 x 144 x 192",
        ["online frame (ms)", "DIS (ms)", "times as long", "target, at most", "refinement (s)"],
        [[online_ms, dis_ms, online_ms / dis_ms, TIMES_DIS, refine_s]],
    )
