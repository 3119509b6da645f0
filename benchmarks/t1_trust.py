"""Whether a T1 map that is `ok` is right: a simulated cohort, the stored patients, and real series that we spoil."""

from typing import NamedTuple

import numpy as np

from benchmarks.common import SHARED, on_all_cores, roc_area, score, show
from stillheart.models import correct_molli, segment_heart
from stillheart.models.anatomy.wall import midwall
from stillheart.simulator.cohort import BAD_FRAMES, DISTURBANCES, draw
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.wall import wall_t1_error_ms

SEEDS = range(4000, 4108)  # no limit was chosen on these
WRONG_MS, RIGHT_MS = 50, 35


class Scan(NamedTuple):
    """A scan is flagged if its risk is over 1."""

    error_ms: float
    risk: float
    n_left_out: int

    @classmethod
    def of(cls, result, error_ms):
        return cls(error_ms, result.risk, int(result.left_out.sum()))


def scanned(seed, disturbance):
    """The scan by default, and with its odd frames left in, which gives the verdict wrong maps to find."""
    scanner = draw("molli", seed, disturbance)
    truth, frames = truth_of(scanner), np.array([image.physical() for image in scanner.scan(images=True).items])
    results = [correct_molli(frames, truth.ti_ms[0], truth.pixel_mm, time_s=truth.time_s[0])]
    if results[0].left_out.any():
        results.append(correct_molli(frames, truth.ti_ms[0], truth.pixel_mm, time_s=truth.time_s[0], rpca=False))
    scans = [Scan.of(each, wall_t1_error_ms(each.t1_ms, each.displacement_mm, truth)) for each in results]
    return scans[0], scans[-1]


def cohort():
    cases = [(seed, None) for seed in SEEDS]
    cases += [(seed, DISTURBANCES[(2 * seed + n) % len(DISTURBANCES)]) for seed in SEEDS for n in range(2)]
    by_default, left_in = np.transpose(on_all_cores(scanned, cases), (1, 2, 0))
    error_ms, risk, n_left_out = by_default
    kinds, ok = np.array([kind or "clean" for _, kind in cases]), risk <= 1
    groups = {kind: kinds == kind for kind in ("clean", *DISTURBANCES)}
    groups |= {"one or two bad frames": np.isin(kinds, BAD_FRAMES), "all disturbed": kinds != "clean"}
    counted = {
        "lost a frame": n_left_out > 0,
        "flagged": ~ok,
        "right and ok": ok & (error_ms <= RIGHT_MS),
        "wrong": error_ms > WRONG_MS,
        "wrong and ok": ok & (error_ms > WRONG_MS),
    }
    rows = []
    for name, among in groups.items():
        trusted_ms = error_ms[among & ok]
        counts = [each[among].sum() for each in counted.values()]
        rows.append([name, among.sum(), *counts, np.median(trusted_ms), trusted_ms.max()])
    show("Simulated MOLLI", ["disturbance", "scans", *counted, "median ok error (ms)", "worst (ms)"], rows)
    rows = [
        [name, np.sum(error_ms > WRONG_MS), roc_area(risk, error_ms > WRONG_MS)]
        for name, (error_ms, risk, _) in {"by default": by_default, "odd frames left in": left_in}.items()
    ]
    show("The risk as a test of a wrong wall", ["maps", "wrong", "area under the ROC curve"], rows)


def corrected(data, **changed):
    """The stored series that have times are synthetic, and recover fully whatever those say."""
    data = {**data, **changed}
    return correct_molli(
        data["images"], data["ti_ms"], data["pixel_mm"], time_s=data.get("time_s"), short_rests="time_s" not in data
    )


def patients():
    rows = []
    for name in ("systole", "noise", "spike", "deep", "step"):
        data = dict(np.load(SHARED / f"cases/patients/molli_{name}.npz"))
        result = corrected(data)
        kept = {"material_mm": data["material_mm"][~result.left_out], "pixel_mm": data["pixel_mm"]}
        material_mm = score().corrected_material(kept, result.displacement_mm[~result.left_out])
        rows.append([name, *Scan.of(result, score().t1_error(data, result.t1_ms, material_mm))])
    show("Stored patients", ["scan", "T1 error (ms)", "risk", "frames left out"], rows)


def wall_t1_ms(result):
    heart = segment_heart(result.images[~result.left_out], result.pixel_mm, t1_ms=result.t1_ms)
    values = result.t1_ms[midwall(heart.labels, result.pixel_mm) & result.valid]
    return float(np.median(values)) if values.size else np.nan


def spoiled(data, random):
    """The series with a frame of other anatomy, with one of noise, and with two inversion times exchanged."""
    frames, ti_ms = data["images"].astype(np.float32), data["ti_ms"]
    foreign, noisy, exchanged_ms = frames.copy(), frames.copy(), ti_ms.copy()
    n = random.integers(len(frames))
    foreign[n] = frames[n, ::-1, ::-1]
    n = random.integers(len(frames))
    noisy[n] = np.abs(frames[n] + frames.mean() * random.normal(size=frames[n].shape))
    pair = random.choice(len(frames), 2, replace=False)
    exchanged_ms[pair] = ti_ms[pair[::-1]]
    return {"foreign": {"images": foreign}, "noisy": {"images": noisy}, "exchanged": {"ti_ms": exchanged_ms}}


def real(path, seed):
    """A series as it is, and each spoiled form with the change in its wall's median T1."""
    data = dict(np.load(path))
    result = corrected(data)
    scans = {"as it is": Scan.of(result, 0.0)}
    for name, changed in spoiled(data, np.random.default_rng(seed)).items():
        other = corrected(data, **changed)
        scans[name] = Scan.of(other, abs(wall_t1_ms(other) - wall_t1_ms(result)))
    return scans


def in_vivo():
    paths = sorted([*SHARED.glob("*/invivo/stone_*.npz"), *SHARED.glob("cases/invivo/molli_*.npz")])
    found = on_all_cores(real, [(path, seed) for seed, path in enumerate(paths)])
    rows = [[path.stem, *scans["as it is"][1:]] for path, scans in zip(paths, found)]
    show("Real series", ["series", "risk", "frames left out"], rows)
    rows = []
    for name in list(found[0])[1:]:
        change_ms, risk, _ = np.transpose([scans[name] for scans in found])
        ok = risk <= 1
        rows.append([name, len(ok), np.sum(~ok), np.sum(ok & (change_ms <= RIGHT_MS)), change_ms[ok].max(initial=0)])
    show("The same, spoiled", ["fault", "scans", "flagged", "right and ok", "worst ok change (ms)"], rows)


def main():
    patients()
    in_vivo()
    cohort()
