"""T2 and SASHA under free breathing: bias, pixel error, the SD map, and whether a map that is `ok` is right."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks.common import SHARED, on_all_cores, score, show
from stillheart.models import correct_sasha, correct_t2, fit_sasha, fit_t2
from stillheart.models.deformation.resample import warp_cubic
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.cohort import BREATH_MM, draw
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.perfusion import inner
from stillheart.simulator.truth.wall import shown_tissue

SEEDS, TRUST_SEEDS = range(7020, 7028), range(7100, 7108)  # no limit was chosen on these
N_REPEATS, N_STEPS = 8, 8
WRONG_SHARE = 0.1  # of the wall's value, in the mean over the worst sixth of the wall
DISTURBANCES = (None, "deep_breaths", "ectopic", "fibrillation", "cough", "spike", "noise")


class Kind(NamedTuple):
    """A sequence with its options, and the functions that map it."""

    sequence: str
    correct: Callable
    fit: Callable
    options: dict


KINDS = {
    "T2": Kind("t2", correct_t2, fit_t2, {}),
    "T2, saturated frame": Kind("t2", correct_t2, fit_t2, {"saturated": True}),
    "SASHA": Kind("sasha", correct_sasha, fit_sasha, {}),
}


class Scan:
    """A patient of the simulator's cohort, who breathes freely."""

    def __init__(self, name, seed, disturbance=None, **options):
        self.kind = kind = KINDS[name]
        breath = {} if disturbance == "deep_breaths" else {"breath_mm": np.random.default_rng(seed).uniform(*BREATH_MM)}
        self.scanner = draw(kind.sequence, seed, disturbance, **kind.options, **breath, **options)
        protocol = self.scanner.protocol
        self.times_ms = [shot.prepared_ms for shot in protocol.shots]
        mapped_ms, true_ms = (
            (protocol.t2_ms, protocol.true_t2_ms) if kind.sequence == "t2" else (protocol.t1_ms, protocol.true_t1_ms)
        )
        self.mapped_ms, self.true_ms = mapped_ms[Tissue.MYOCARDIUM], true_ms[Tissue.MYOCARDIUM]

    @functools.cached_property
    def truth(self):
        return truth_of(self.scanner)

    def corrected(self, frames):
        return self.kind.correct(frames, self.times_ms, self.truth.pixel_mm)

    def wall(self, result):
        return inner(shown_tissue(result.displacement_mm, self.truth), Tissue.MYOCARDIUM)

    def with_true_motion(self, frames, result):
        """The map on the pixels of `result`, from the displacements that align the tissue within the plane."""
        pixel_mm, grid = self.truth.pixel_mm, np.indices(frames.shape[1:])
        places_mm = np.einsum("ax,txrc->tarc", self.scanner.protocol.planes[0].axes, self.truth.material_mm[0])

        def shown_mm(fields_mm):
            at = grid + fields_mm / pixel_mm[:, None, None]
            return np.array(
                [[ndimage.map_coordinates(axis, px, order=1) for axis in each] for each, px in zip(places_mm, at)]
            )

        fields_mm = result.displacement_mm
        wanted_mm = np.median(shown_mm(fields_mm), axis=0)
        for _ in range(N_STEPS):
            fields_mm = np.float32(fields_mm + np.clip(wanted_mm - shown_mm(fields_mm), -1, 1))
        aligned = [warp_cubic(frame, field_mm, tuple(pixel_mm)) for frame, field_mm in zip(frames, fields_mm)]
        return self.kind.fit(aligned, self.times_ms).time_ms


def frames_of(scanner):
    return np.array([image.physical() for image in scanner.scan(images=True).items])


def accuracy(name, seed):
    """Percentages. The repeats have the same breaths and other noise, and each is registered anew."""
    scan = Scan(name, seed)
    clean, random = frames_of(Scan(name, seed, noise=0.0).scanner), np.random.default_rng(seed)
    sampling = scan.scanner.sampling
    noise_sd = np.std((frames_of(scan.scanner) - clean)[clean > 10 * sampling.noise * sampling.acceleration])
    noises = noise_sd * random.standard_normal((N_REPEATS, 2, *clean.shape), np.float32)
    repeats = np.hypot(clean + noises[:, 0], noises[:, 1])
    results = [scan.corrected(frames) for frames in repeats]
    wall = scan.wall(results[0])
    values_ms = np.array([result.fit.time_ms[wall] for result in results])
    best_ms = scan.with_true_motion(repeats[0], results[0])[wall]
    error_ms, least_ms = (np.abs(np.nan_to_num(each) - scan.mapped_ms).mean() for each in (values_ms[0], best_ms))
    stated_ms = np.sqrt(np.nanmean([result.sd_ms[wall] ** 2 for result in results]))
    spread_ms = np.sqrt(np.nanvar(values_ms, axis=0, ddof=1).mean())
    median_ms = np.nanmedian(values_ms)
    ratios = [median_ms / scan.mapped_ms, median_ms / scan.true_ms, error_ms / least_ms, stated_ms / spread_ms]
    return 100 * (np.array(ratios) - 1)


def worst_sector_error(scan, result):
    """The greatest error of the median in a sixth of the inner wall, as a share of the right value."""
    wall = scan.wall(result)
    at_px = np.argwhere(wall)
    if len(at_px) < 6:
        return np.inf
    by_angle = np.argsort(np.arctan2(*(at_px - at_px.mean(axis=0)).T))
    sectors = np.array_split(np.nan_to_num(result.fit.time_ms[wall])[by_angle], 6)
    return max(abs(np.median(each) / scan.mapped_ms - 1) for each in sectors)


def trust(name, seed, disturbance):
    """Whether there is a map without a doubt, and its error."""
    scan = Scan(name, seed, disturbance, lesions=False)
    try:
        result = scan.corrected(frames_of(scan.scanner))
    except ValueError:
        return False, np.inf
    return not result.doubt, worst_sector_error(scan, result)


def stored_patients():
    rows = []
    for name, times in (("T2", "te_ms"), ("SASHA", "ts_ms")):
        data = dict(np.load(SHARED / f"cases/patients/{name.lower()}.npz"))
        result = KINDS[name].correct(data["images"], data[times], data["pixel_mm"])
        at = score().corrected_material(data, result.displacement_mm) / data["pixel_mm"][:, None, None]
        at += np.array(result.valid.shape)[:, None, None] / 2 - 0.5
        muscle = ndimage.map_coordinates(ndimage.binary_erosion(data["labels"] == 5), at, order=0)
        true_ms = np.median(data["truth"][data["labels"] == 5])
        rows.append([name, f"{np.nanmedian(result.fit.time_ms[muscle]):.1f}", f"{true_ms:.1f}", result.doubt or "ok"])
    show("Stored patients", ["scan", "muscle (ms)", "truth (ms)", "verdict"], rows)


def accuracies(run=on_all_cores):
    rows = []
    for name in KINDS:
        found = np.transpose(run(accuracy, [(name, seed) for seed in SEEDS]))
        rows.append([name, *(f"{each.mean():+.1f} ({each.min():+.1f} to {each.max():+.1f})" for each in found)])
    columns = ["against the sequence's value", "against the tissue's", "error over true motion's", "SD over spread"]
    show("Mean and range (%)", ["map", *columns], rows)


def verdicts(run=on_all_cores):
    rows = []
    for name in ("T2", "SASHA"):
        for disturbance in DISTURBANCES:
            ok, error = np.transpose(run(trust, [(name, seed, disturbance) for seed in TRUST_SEEDS]))
            ok, wrong = ok.astype(bool), error > WRONG_SHARE
            worst = 100 * error[ok].max(initial=0)
            rows.append([name, disturbance or "none", len(ok), np.sum(~ok), wrong.sum(), np.sum(wrong & ok), worst])
    show("Verdicts", ["map", "disturbance", "scans", "flagged", "wrong", "wrong and ok", "worst ok (%)"], rows)


def main():
    stored_patients()
    accuracies()
    verdicts()
