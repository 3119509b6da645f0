"""Perfusion: defects in the factor images, flow, and the paper's dispersion."""

import numpy as np

from benchmarks.common import cases, show, timed
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import SERIES_KEY
from stillheart.gadgets.settings import Settings
from stillheart.models import FirstPass, correct_perfusion, map_perfusion
from stillheart.models.anatomy.bearings import find_bearings
from stillheart.models.anatomy.sectors import dispersion, sectors
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.motion import Pose
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth import perfusion as judge
from stillheart.simulator.truth.frames import truth_of

SEEDS = (11, 12, 13)
METHODS = {
    "none": None,
    "free-form": {"method": "paper", "plsr": False},
    "the paper's PLSR": {"method": "paper"},
    "default": {},
}


def through_the_chain(scanner):
    """The results of the last slice by series, its truth, and the tissue that they show."""
    scan, last, series = scanner.scan(), len(scanner.protocol.planes) - 1, {}
    for image in process(scan.items, scan.header, Settings("perfusion", displacement=True)):
        if image.head.slice == last:
            series.setdefault(image.meta[SERIES_KEY], []).append(image.data.squeeze())
    series, truth = {name: np.array(images) for name, images in series.items()}, truth_of(scanner)
    return series, truth, judge.corrected_tissue(truth, last, series["DISPLACEMENT"])


def frozen(scanner):
    """The same scan with no breathing, and every beat alike."""
    pose = Pose(
        contraction=float(np.median([scanner.physiology.pose(s.time_s).contraction for s in scanner.protocol.shots]))
    )
    scanner.physiology.pose = lambda _: pose
    return scanner


def defects():
    rows = []
    for seed in SEEDS:
        series, _, labels = through_the_chain(simulate("perfusion", seed, n_slices=1))
        still, truth, _ = through_the_chain(frozen(simulate("perfusion", seed, n_slices=1)))
        contrast = judge.defect_contrast(series["MOCO"], labels, 2)
        change = 100 * (contrast / judge.defect_contrast(np.abs(still["ORIG"]), truth.tissue[0, 0], 2) - 1)
        rows.append([seed, *judge.defect_dice(series["FACTOR"][3], labels), *change])
    columns = ["seed", "Dice, transmural", "subendocardial", "change of contrast (%), transmural", "subendocardial"]
    show("Defects under free breathing", columns, rows)


def flows():
    rows = []
    for flow in (0.6, 1.2, 2.0, 3.5):
        for dual in (False, True):
            found = []
            for seed in SEEDS:
                series, truth, labels = through_the_chain(
                    simulate("perfusion", seed, n_slices=1, flow_ml_min_g=flow, dual=dual)
                )
                found.append(
                    judge.flow_errors_percent(np.where(series["FLOW"][0], series["FLOW"][0], np.nan), labels, truth)
                )
            true = truth.flow_ml_min_g_by_tissue[list(judge.REGIONS)]
            cells = [f"{f:.2f}: {e.min():+.0f} to {e.max():+.0f}" for f, e in zip(true, np.transpose(found))]
            rows.append(["dual" if dual else "single", *cells])
    show(
        "True flow (mL/min/g): error (%) over three seeds", ["sequence", "normal", "transmural", "subendocardial"], rows
    )

    case = cases("perfusion_still")["perfusion_still"]
    flow = map_perfusion(FirstPass(corrected(case), case["time_s"], case["pixel_mm"])).flow
    defect = case["defect"] > 0
    ratio = np.nanmean(flow[defect]) / np.nanmean(flow[case["myocardium"] & ~defect])
    show("Relative flow, perfusion_still", ["defect / remote (true: 0.32)"], [[float(ratio)]])


def corrected(case, **options):
    return correct_perfusion(case["images"], case.get("time_s"), pixel_mm=case["pixel_mm"], **options).images


def as_case(scanner):
    return {
        "images": np.array([image.physical() for image in scanner.scan(images=True).items]),
        "time_s": [shot.time_s for shot in scanner.protocol.shots],
        "pixel_mm": scanner.protocol.planes[0].pixel_mm(scanner.sampling.shape),
    }


def mean_dispersion(frames, case, regions_from=None):
    """Over the four sectors, which are found in the frames themselves unless others are given."""
    found = FirstPass(frames if regions_from is None else regions_from, case.get("time_s"), case["pixel_mm"])
    masks = sectors(
        found.heart.midwall, found.pixel_mm, find_bearings(found.segmentation.labels, found.pixel_mm, None)
    ).values()
    return np.mean([dispersion(frames[found.order][:, m].mean(axis=1) / found.gains, found.time_s) for m in masks])


def dispersions():
    data = {f"simulated {seed}": as_case(simulate("perfusion", seed, n_slices=1)) for seed in SEEDS}
    data |= cases("perfusion_ptvreg_1")
    rows = {name: [] for name in [*METHODS, "motion-free"]}
    for number, case in enumerate(data.values()):
        original = mean_dispersion(case["images"], case, corrected(case))
        for name, options in METHODS.items():
            if options is None:
                rows[name].append("100%")
                continue
            frames, seconds = timed(lambda case=case, options=options: corrected(case, **options))
            rows[name].append(f"{100 * mean_dispersion(frames, case) / original:.0f}% ({seconds:.2f} s)")
        still = as_case(frozen(simulate("perfusion", SEEDS[number], n_slices=1))) if number < len(SEEDS) else None
        rows["motion-free"].append(f"{100 * mean_dispersion(still['images'], still) / original:.0f}%" if still else "")
    show(
        "Dispersion, as a share of the original (and time)",
        ["method", *data],
        [[name, *row] for name, row in rows.items()],
    )


def speed():
    data = cases("perfusion_gasp") | cases("perfusion_ge_1")
    for shape, n_beats in (((96, 128), 60), ((384, 512), 60), ((96, 128), 600)):
        scanner = simulate("perfusion", 7, Subject(), Sampling(shape), n_slices=1, n_beats=n_beats)
        data[shape, n_beats] = as_case(scanner)
    rows = []
    for case in data.values():
        frames = corrected(case)
        seconds = timed(lambda c=case, f=frames: map_perfusion(FirstPass(f, c["time_s"], c["pixel_mm"])), 3)[1]
        rows.append([" x ".join(map(str, frames.shape)), seconds])
    show("Heart, factors, flow and maps", ["series", "seconds"], rows)


def main():
    defects()
    flows()
    dispersions()
    speed()
