"""Whether a flow map that is `ok` is right: disturbed first passes against their clean twins, and real ones."""

from typing import NamedTuple

import numpy as np

from benchmarks.common import SHARED, on_all_cores, roc_area, show
from benchmarks.first_passes import SHAPE, through_the_chain
from stillheart.gadgets.verdict import Outcome
from stillheart.models import FirstPass, NoBolusError, SaturationRecovery, correct_perfusion, map_perfusion
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.cohort import BAD_FRAMES, DISTURBANCES, draw

SEEDS = range(3000, 3108)  # no limit was chosen on these
WRONG_PERCENT, RIGHT_PERCENT = 20, 15
N_SECTORS, MIN_SECTOR_PIXELS = 6, 10
SPOILERS = {
    "moved": lambda frames, n: np.roll(frames[n], frames.shape[1] // 8, axis=0),
    "foreign": lambda frames, n: frames[n, ::-1, ::-1],
    "late": lambda frames, n: frames[-1],
    "striped": lambda frames, n: np.abs(frames[n] + frames[n].mean() * np.sin(np.arange(frames.shape[2]))),
}


class Scan(NamedTuple):
    """The healthy wall's flow and that of its sectors, which are NaN without a map."""

    flows: np.ndarray
    absolute: bool
    flagged: bool
    risk: float
    error_percent: float = np.nan  # of the healthy wall, from the simulator's truth


def sector_flows(flow, wall, centre):
    rows, columns = np.indices(flow.shape) - np.reshape(centre, (2, 1, 1))
    sector = np.floor(np.arctan2(rows, columns) / (2 * np.pi) * N_SECTORS) % N_SECTORS
    parts = [flow[wall & np.isfinite(flow) & (sector == n)] for n in range(N_SECTORS)]
    sectors = [np.median(part) if len(part) >= MIN_SECTOR_PIXELS else np.nan for part in parts]
    return np.array([np.nanmean(flow[wall]) if wall.any() else np.nan, *sectors])


def scanned(seed, disturbance):
    found = through_the_chain(draw("perfusion", seed, disturbance, shape=SHAPE))
    flows = sector_flows(found.flow, found.healthy(), np.argwhere(found.labels == Tissue.LEFT_BLOOD).mean(axis=0))
    flagged = found.verdict.outcome not in (Outcome.OK, Outcome.INCOMPLETE)
    return Scan(flows, found.absolute, flagged, max(found.risk, flagged), found.error_percent(Tissue.MYOCARDIUM))


def off_percent(scan, twin):
    """The wall's distance from its twin's, and the worst sector's. If their units differ, the walls are made equal."""
    ratios = scan.flows / twin.flows
    off = 100 * np.abs((ratios if scan.absolute == twin.absolute else ratios / ratios[0]) - 1)
    return off[0], np.fmax.reduce(off)


def cohort():
    pairs = [(seed, DISTURBANCES[(2 * seed + n) % len(DISTURBANCES)]) for seed in SEEDS for n in range(2)]
    clean = dict(zip(SEEDS, on_all_cores(scanned, [(seed, None) for seed in SEEDS])))
    scans, kinds = on_all_cores(scanned, pairs), np.array([kind for _, kind in pairs])
    twins = [clean[seed] for seed, _ in pairs]
    wall, sector = np.transpose([off_percent(scan, twin) for scan, twin in zip(scans, twins)])
    flagged = np.array([scan.flagged for scan in scans])
    same_units = np.array([scan.absolute == twin.absolute for scan, twin in zip(scans, twins)])
    right = (wall <= RIGHT_PERCENT) & ~flagged & same_units
    counted = {
        "flagged": flagged,
        "no map": np.isnan(wall),
        "other units": ~same_units & np.isfinite(wall),
        "right and ok": right,
        "wall wrong": wall > WRONG_PERCENT,
        "wall wrong, ok": (wall > WRONG_PERCENT) & ~flagged,
        "a sector wrong": sector > WRONG_PERCENT,
        "a sector wrong, ok": (sector > WRONG_PERCENT) & ~flagged,
    }
    groups = {kind: kinds == kind for kind in DISTURBANCES}
    groups |= {"one or two bad frames": np.isin(kinds, BAD_FRAMES), "all": np.ones(len(kinds), bool)}
    rows = [
        [
            name,
            among.sum(),
            *(each[among].sum() for each in counted.values()),
            np.nanmax(wall[among & ~flagged], initial=0),
        ]
        for name, among in groups.items()
    ]
    show("Disturbed first passes", ["disturbance", "scans", *counted, "worst ok wall (%)"], rows)

    mapped = [each for each in clean.values() if np.isfinite(each.flows[0])]
    row = [len(clean), len(mapped), sum(each.absolute for each in mapped), sum(each.flagged for each in clean.values())]
    errors = np.array([each.error_percent for each in mapped if each.absolute])
    row += [np.sum(np.abs(errors) <= 10), errors.mean(), errors.std(), np.abs(errors).max()]
    columns = ["scans", "mapped", "in mL/min/g", "flagged", "within 10% of the truth", "mean error (%)", "SD", "worst"]
    show("Clean first passes", columns, [row])
    known = np.isfinite(wall)
    risks = np.append(np.array([each.risk for each in scans])[known], [each.risk for each in mapped])
    areas = [roc_area(risks, np.pad(off[known] > WRONG_PERCENT, (0, len(mapped)))) for off in (wall, sector)]
    show("Area under the ROC curve of the risk, over all maps", ["a wrong wall", "a wrong sector"], [areas])


def real(path, spoil=None, after_rise=0):
    """A stored series' sectors and maps, with one frame spoiled if asked."""
    data = dict(np.load(path))
    frames, time_s, pixel_mm = data["images"].astype(np.float32), data.get("time_s"), data["pixel_mm"]
    if spoil:
        unspoiled = FirstPass(frames, time_s, pixel_mm)
        rise = np.searchsorted(unspoiled.time_s, unspoiled.arterial_input().risen_s)
        frame = unspoiled.order[rise + after_rise]
        frames[frame] = SPOILERS[spoil](frames, frame)
    t1_ms = (866, 930) if "second_dose" in path.name else (1050, 1600)
    sequence = SaturationRecovery(110, baseline_t1_ms=t1_ms) if path.parent.name == "patients" else None
    corrected = correct_perfusion(frames, time_s, pixel_mm=pixel_mm)
    try:
        first_pass = FirstPass(corrected.images, time_s, pixel_mm, sequence, left_out=corrected.left_out)
        maps = map_perfusion(first_pass)
    except NoBolusError:
        return Scan(np.full(N_SECTORS + 1, np.nan), False, False, 0.0), 0
    flows = sector_flows(maps.flow, first_pass.heart.midwall, np.argwhere(first_pass.heart.left).mean(axis=0))
    n_left_out = int(np.sum(corrected.left_out | first_pass.outliers))
    return Scan(flows, not maps.why_relative, bool(maps.doubt), maps.risk), n_left_out


def stored():
    paths = sorted([*SHARED.glob("*/invivo/perfusion_*.npz"), *SHARED.glob("cases/patients/perfusion_*.npz")])
    found = {path: real(path) for path in paths}
    rows = [
        [path.stem, scan.flows[0], np.nanmin(scan.flows[1:]), np.nanmax(scan.flows[1:]), n_left_out, scan.risk]
        for path, (scan, n_left_out) in found.items()
    ]
    show("Stored first passes", ["series", "wall", "lowest sector", "highest", "frames left out", "risk"], rows)

    rows = []
    for path in (path for path in paths if path.stem[len("perfusion_") :] in ("ge_1", "ptvreg_1", "clean")):
        scans = [scan for scan, _ in on_all_cores(real, [(path, how, at) for how in SPOILERS for at in (-1, 0, 2, 5)])]
        off = np.array([off_percent(scan, found[path][0])[1] for scan in scans])
        ok = np.array([not scan.flagged and scan.absolute == found[path][0].absolute for scan in scans])
        rows.append(
            [path.stem, len(scans), np.sum(ok & (off <= RIGHT_PERCENT)), np.sum(~ok), np.nanmax(off[ok], initial=0)]
        )
    columns = ["series", "scans", "every sector right, and ok", "flagged or relative", "worst ok sector (%)"]
    show("The same with one frame of the bolus spoiled", columns, rows)


def main():
    stored()
    cohort()
