"""Perfusion: defects in the factor images, flow, and the paper's dispersion."""

import importlib.util

import numpy as np

from benchmarks.common import SHARED, cases, on_all_cores, show, timed
from benchmarks.first_passes import SHAPE, through_the_chain
from stillheart.models import ArterialInput, FirstPass, correct_perfusion, fit_flow, map_perfusion
from stillheart.models.anatomy.bearings import find_bearings
from stillheart.models.anatomy.sectors import dispersion, sectors
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.cohort import draw
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.motion import Pose
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth import perfusion as judge
from tests import passes
from tests.concentrations import fit_concentrations

SEEDS = (11, 12, 13)
FLOWS, N_PATIENTS, FLOW_SEED = (0.6, 1.2, 2.5, 4.0), 6, 1000  # no prior was chosen on these seeds
PROTOCOLS = {
    "single": {},
    "dual": {"dual": True},
    "single, by baseline T1": {"proton_density": False},
}
METHODS = {
    "none": None,
    "free-form": {"method": "paper", "plsr": False},
    "the paper's PLSR": {"method": "paper"},
    "default": {},
}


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
        moving = through_the_chain(simulate("perfusion", seed, n_slices=1), images=False)
        still = through_the_chain(frozen(simulate("perfusion", seed, n_slices=1)), images=False)
        contrast = judge.defect_contrast(moving.series["MOCO"], moving.labels, 2)
        change = 100 * (contrast / judge.defect_contrast(np.abs(still.series["ORIG"]), still.truth.tissue[0, 0], 2) - 1)
        rows.append([seed, *judge.defect_dice(moving.series["FACTOR"][3], moving.labels), *change])
    columns = ["seed", "Dice, transmural", "subendocardial", "change of contrast (%), transmural", "subendocardial"]
    show("Defects under free breathing", columns, rows)


def flow_errors(protocol, flow, seed):
    """Of the normal wall and the transmural defect, in percent."""
    options = PROTOCOLS[protocol] | {"shape": SHAPE, "flow_ml_min_g": flow}
    scanner, settings = draw("perfusion", seed, **options), {}
    if not options.get("proton_density", True):
        settings["baseline_t1_ms"] = tuple(scanner.protocol.true_t1_ms[[Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD]])
    found = through_the_chain(scanner, **settings)
    return [found.error_percent(tissue) for tissue in (Tissue.MYOCARDIUM, Tissue.TRANSMURAL_DEFECT)]


def mean_and_sd(errors):
    return f"{np.nanmean(errors):+.0f} +/- {np.nanstd(errors):.0f}"


def flows():
    rows = []
    for protocol in PROTOCOLS:
        scans = [
            (protocol, flow, FLOW_SEED + N_PATIENTS * n + k) for n, flow in enumerate(FLOWS) for k in range(N_PATIENTS)
        ]
        normal, defect = np.reshape(on_all_cores(flow_errors, scans), (len(FLOWS), -1, 2)).transpose(2, 0, 1)
        counts = [f"{np.sum(np.abs(normal) <= 10)} of {np.isfinite(normal).sum()}", np.isnan(normal).sum()]
        rows.append([protocol, *map(mean_and_sd, normal), *counts, np.nanmax(np.abs(normal)), mean_and_sd(defect[-2:])])
    columns = ["protocol", *map(str, FLOWS), "within 10%", "relative", "worst (%)", "defect at the last two"]
    show("Error (%) of the normal wall by true flow (mL/min/g), over patients", columns, rows)

    case = cases("perfusion_still")["perfusion_still"]
    flow = map_perfusion(FirstPass(corrected(case), case["time_s"], case["pixel_mm"])).flow
    defect = case["defect"] > 0
    ratio = np.nanmean(flow[defect]) / np.nanmean(flow[case["myocardium"] & ~defect])
    show("Relative flow, perfusion_still", ["defect / remote (true: 0.32)"], [[float(ratio)]])


def responses():
    def error_and_sd(residue, flow, seed):
        wall, blood, time_s = passes.curves(residue, flow, seed)
        fit = fit_flow(wall, time_s, ArterialInput(blood, time_s))
        return fit.flow / flow - 1, fit.shared_sd

    rows, seeds = [], range(FLOW_SEED, FLOW_SEED + 30)
    for residue in passes.RESIDUES:
        errors, sds = np.array([[error_and_sd(residue, flow, seed) for seed in seeds] for flow in FLOWS]).transpose(
            2, 0, 1
        )
        shares = np.mean(np.abs(errors) <= 0.1), np.mean(np.abs(np.log1p(errors)) <= 2 * sds)
        rows.append([residue.__name__, *map(mean_and_sd, 100 * errors), *shares])
    columns = ["response", *map(str, FLOWS), "within 10%", "within twice the SD"]
    show("Error (%) on curves by true flow (mL/min/g)", columns, rows)


def defect_depths():
    losses = (0.2, 0.3, 0.4, 0.5, 0.7)
    rows = []
    for residue in (passes.fermi, passes.two_compartments, passes.distributed):
        seeds = range(FLOW_SEED, FLOW_SEED + 10)
        errors = [[100 * (passes.measured_loss(residue, loss, seed) - loss) for seed in seeds] for loss in losses]
        rows.append([residue.__name__, *map(mean_and_sd, errors), np.abs(errors).max()])
    show("Error (points) of a defect's depth, by its true loss", ["response", *map(str, losses), "worst"], rows)


def outside_curves():
    """Two-compartment curves from dcmri, whose code nobody here wrote."""
    if not importlib.util.find_spec("dcmri"):
        return
    import dcmri

    def error_percent(flow, seed):
        random, fine_s, time_s = np.random.default_rng(seed), np.arange(0, 50, 0.05), np.arange(0, 48, 0.9)
        inflow, volume, leak, interstitium = passes.muscle(flow, random)
        blood = passes.bolus_mmol_l(fine_s, random.uniform(3, 5.5))
        rates = np.array([[inflow / volume, leak / interstitium], [leak / volume, 0]])
        transit_s, shares = 1 / rates.sum(axis=0), rates / rates.sum(axis=0)
        influx = np.array([inflow * blood / passes.PLASMA, 0 * blood])
        tissue = dcmri.conc_ncomp(influx, transit_s, shares, t=fine_s).sum(axis=0)
        wall = np.interp(time_s - 1, fine_s, tissue) + random.normal(0, 0.002, len(time_s))
        return 100 * (fit_flow(wall, time_s, ArterialInput(np.interp(time_s, fine_s, blood), time_s)).flow / flow - 1)

    row = [mean_and_sd([error_percent(flow, FLOW_SEED + n) for n in range(10)]) for flow in FLOWS]
    show("Error (%) on dcmri's curves by true flow (mL/min/g)", list(map(str, FLOWS)), [row])


def concentrations():
    rows = []
    for name in ("qperf_1", "qperf_stress"):
        fit, wall = fit_concentrations(SHARED / "cases" / "invivo" / f"{name}.npz")
        rows.append([name, *np.nanquantile(fit.flow[wall], [0.5, 0.1, 0.9]), 100 * fit.shared_sd])
    show("Flow of the mid-wall (mL/min/g)", ["series", "median", "10%", "90%", "SD of the level (%)"], rows)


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
    responses()
    defect_depths()
    outside_curves()
    concentrations()
    dispersions()
    speed()
