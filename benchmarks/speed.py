"""Time through Python on cohorts, beside the fastest rivals in the same run."""

import numpy as np

from benchmarks import rivals
from benchmarks.common import SHARED, cases, follow, show, timed
from benchmarks.perfusion import as_case
from stillheart.models import WALL, FirstPass, correct_molli, correct_series, map_perfusion
from stillheart.models.quality.gradual import GradualChange
from stillheart.simulator.cohort import draw

REPEATS, SEEDS = 7, range(2100, 2110)  # nothing was tuned on these seeds
TIMES_ELASTIX, TIMES_DIS = 120, 1  # the targets


def real(pattern):
    """The series of patients and volunteers whose names match."""
    folders = ("data/invivo", "cases/invivo", "cases/real")
    return [dict(np.load(path)) for folder in folders for path in sorted((SHARED / folder).glob(f"{pattern}.npz"))]


def simulated_molli(seed):
    scanner = draw("molli", seed)
    return as_case(scanner) | {"ti_ms": np.array([shot.ti_ms for shot in scanner.protocol.shots])}


def molli_times_s(case):
    """Ours, with its map, and that of elastix. That is given a crop round the heart that we have found."""

    def ours():
        return correct_molli(case["images"], case["ti_ms"], case["pixel_mm"])

    marked = case | {"pixel_mm": np.array(case["pixel_mm"]), "myocardium": ours().heart.labels == WALL}
    before_s = timed(ours, REPEATS)[1]
    elastix_s = timed(lambda: rivals.elastix_pairwise(marked))[1]
    return (before_s + timed(ours, REPEATS)[1]) / 2, elastix_s


def perfusion_times(case):
    """Our online frame and DIS's in ms, and the slice's refinement and maps in s."""
    case = case | {"time_s": np.asarray(case.get("time_s", np.arange(len(case["images"]))), float)}
    frames, as_bytes, count = follow(case), rivals.as_bytes(case["images"]), len(case["images"])
    in_turn = [[timed(lambda: follow(case))[1], timed(lambda: rivals.dis_flows(as_bytes, -1))[1]] for _ in range(3)]
    online_s, dis_s = np.median(in_turn, axis=0)

    def rest():
        start_mm, time_s, pixel_mm = [frame.start_mm for frame in frames], case["time_s"], case["pixel_mm"]
        refined = correct_series(case["images"], pixel_mm, start_mm=start_mm, model=GradualChange(time_s))
        found = FirstPass(refined.images, time_s, pixel_mm, left_out=refined.left_out, location=refined.location)
        return map_perfusion(found)

    return 1000 * online_s / count, 1000 * dis_s / count, timed(rest, 3)[1]


def main():
    cohorts = {
        "real": [*real("molli_*"), *real("stone_1?")],
        "known motion": [cases(name)[name] for name in ("molli_free", "molli_deep", "molli_post", "molli_still")],
        "simulated": [simulated_molli(seed) for seed in SEEDS],
    }
    rivals.elastix_pairwise(cohorts["known motion"][0])  # its first use loads ITK
    rows = []
    for name, cohort in cohorts.items():
        ours_s, elastix_s = np.transpose([molli_times_s(case) for case in cohort])
        ratios = elastix_s / ours_s
        rows.append([name, len(cohort), np.median(ours_s), np.median(elastix_s), np.median(ratios), ratios.min()])
    columns = ["cohort", "scans", "ours (s)", "elastix pairwise (s)", "times as fast", "worst"]
    show(f"correct_molli, medians; the target is {TIMES_ELASTIX} times", columns, rows)

    cohorts = {
        "real": real("perfusion_*"),
        "known motion": [cases(name)[name] for name in ("perfusion_gasp", "perfusion_still")],
        "simulated": [as_case(draw("perfusion", seed)) for seed in SEEDS],
    }
    rows = []
    for name, cohort in cohorts.items():
        times = np.array([perfusion_times(case) for case in cohort])
        ratios, (online_ms, dis_ms, rest_s) = times[:, 0] / times[:, 1], np.median(times, axis=0)
        rows.append([name, len(cohort), online_ms, dis_ms, np.median(ratios), ratios.max(), rest_s, times[:, 2].max()])
    columns = ["cohort", "scans", "online frame (ms)", "DIS (ms)", "times as long", "worst"]
    columns += ["refinement and maps (s)", "worst"]
    show(f"First passes, medians; the target is {TIMES_DIS} times", columns, rows)
