"""ECV and the flow reserve of simulated pairs, through the whole chains and an exam's store."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.common import SHARED, on_all_cores, show
from benchmarks.first_passes import SHAPE
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.models import SliceMap, correct_molli, map_ecv, segment_heart
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.pairs import ecv_pair, reserve_pair
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.perfusion import inner
from stillheart.simulator.truth.wall import shown_tissue

SEEDS = range(7000, 7012)  # nothing was chosen on these
STORED_MUSCLE, STORED_SCAR = 5, 8


def paired(chain, pair, name, settings):
    """The map `name` with NaN for no value, the tissue of its pixels, and the later scan's verdict."""
    with tempfile.TemporaryDirectory() as state:
        for scanner, own in zip(pair, settings):
            scan = scanner.scan(images=True)
            found = list(
                replies(scan.items, scan.header, Settings(chain, displacement=True, **own), Store(Path(state)))
            )
    of_slice = [each for each in found if each.key and not each.key.arterial]
    fields_mm = np.array([each.image.data.squeeze() for each in of_slice if each.name == "DISPLACEMENT"])
    labels = shown_tissue(fields_mm, truth_of(pair.later), len(pair.later.protocol.planes) - 1)
    values = next((each.image.physical() for each in of_slice if each.name == name), np.zeros(labels.shape))
    verdict = next(each.verdict for each in of_slice if each.name == "MOCO")
    return np.where(values, values, np.nan), labels, verdict


def _valid(values, region):
    return values[region & np.isfinite(values)]


def _mean(values):
    return float(values.mean()) if values.size else np.nan


def ecv_errors(seed, apart_mm):
    """Whether it is `ok`, the wall's mean pixel error and the scar's bias.

    Those two come first against the ECV that exact MOLLI maps give, and then against the tissue's own.
    """
    pair = ecv_pair(seed, apart_mm, lesions=True)
    tissues = pair.later.patient.tissues
    values, labels, verdict = paired("molli", pair, "ECV", [{}, {"haematocrit": tissues.haematocrit}])
    rise = 1 / pair.later.protocol.t1_ms - 1 / pair.earlier.protocol.t1_ms
    wall, scar = (_valid(values, inner(labels, tissue)) for tissue in (Tissue.MYOCARDIUM, Tissue.SCAR))
    errors = []
    for wanted in (100 * (1 - tissues.haematocrit) * rise / rise[Tissue.LEFT_BLOOD], 100 * tissues.ecv):
        errors += [_mean(np.abs(wall - wanted[Tissue.MYOCARDIUM])), _mean(scar - wanted[Tissue.SCAR])]
    return verdict.outcome.value == "ok", *errors


def reserve_error(seed, stress_first, responds=True):
    """Whether it is `ok`, and the error of the normal wall's median in percent."""
    pair = reserve_pair(seed, stress_first=stress_first, responds=responds, shape=SHAPE)
    order = slice(None, None, 1 if stress_first else -1)
    values, labels, verdict = paired(
        "perfusion", pair, "RESERVE", [{"condition": "stress"}, {"condition": "rest"}][order]
    )
    stress, rest = (each.protocol.flow_ml_min_g[Tissue.MYOCARDIUM] for each in pair[order])
    wall = _valid(values, inner(labels, Tissue.MYOCARDIUM))
    return verdict.outcome.value == "ok", 100 * (np.median(wall) * rest / stress - 1) if wall.size else np.nan


def stored_errors():
    """The mean pixel error of the wall and the bias of the scar, in the stored pair."""
    slices = []
    for name in ("native", "post"):
        case = dict(np.load(SHARED / "cases" / "patients" / f"ecv_{name}.npz"))
        result = correct_molli(case["images"], case["ti_ms"], case["pixel_mm"], time_s=case["time_s"])
        heart = segment_heart(result.images, case["pixel_mm"], t1_ms=result.t1_ms)
        slices.append(SliceMap.of(result.t1_ms, result.images, heart, case["pixel_mm"]))
    shape, pixel_mm = np.array(case["labels"].shape)[:, None, None], case["pixel_mm"][:, None, None]
    at = np.indices(case["labels"].shape) + result.displacement_mm / pixel_mm
    places_mm = [
        [ndimage.map_coordinates(each, pixels, order=1) for each in both]
        for both, pixels in zip(case["material_mm"], at)
    ]
    labels = ndimage.map_coordinates(case["labels"], np.median(places_mm, axis=0) / pixel_mm + (shape - 1) / 2, order=0)
    values = map_ecv(*slices, 0.42).values
    wall, scar = (
        _valid(values, ndimage.binary_erosion(labels == label)) - case["truth"][case["labels"] == label].mean()
        for label in (STORED_MUSCLE, STORED_SCAR)
    )
    return np.abs(wall).mean(), scar.mean()


def _spread(errors):
    sizes = np.abs(errors[np.isfinite(errors)])
    return f"{np.median(sizes):.2f} / {sizes.max():.2f}"


def main(each_of=on_all_cores):
    show("ECV of the stored pair, in points", ["Wall, mean pixel error", "Scar, bias"], [stored_errors()])
    rows = []
    for apart_mm in (0, 9):
        ok, *errors = np.transpose(each_of(ecv_errors, [(seed, apart_mm) for seed in SEEDS]))
        kept = (ok == 1) & np.isfinite(errors[0])
        rows.append([apart_mm, f"{kept.sum()} of {len(ok)}", *(_spread(each[kept]) for each in errors)])
    columns = ["Holds apart, mm", "Mapped and ok", "Wall", "Scar", "Wall, to the tissue", "Scar, to the tissue"]
    show("ECV error in points, median / worst", columns, rows)
    rows = []
    for name, stress_first in (("Stress first", True), ("Rest first", False)):
        ok, errors = np.transpose(each_of(reserve_error, [(seed, stress_first) for seed in SEEDS]))
        kept = errors[(ok == 1) & np.isfinite(errors)]
        rows.append([name, f"{len(kept)} of {len(ok)}", np.sum(np.abs(kept) <= 10), np.median(kept), _spread(kept)])
    show("Reserve error in percent", ["Order", "Mapped and ok", "Within 10%", "Median", "Size, median / worst"], rows)
