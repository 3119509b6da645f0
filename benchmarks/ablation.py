"""What PLSR and rPCA gain, and how the rPCA paper's own scheme compares. Accuracy only."""

import numpy as np
from scipy import ndimage

from benchmarks.common import SHARED, cases, online, refined, residual, score, show
from benchmarks.perfusion import as_case
from stillheart.gadgets.output.reply import VERDICT_KEY
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import SERIES_KEY
from stillheart.gadgets.settings import Settings
from stillheart.models import correct_molli, correct_series
from stillheart.simulator.anatomy import FIRST_WALL_TISSUE
from stillheart.simulator.cohort import draw
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.wall import healthy_flow, shown_tissue, wall_t1_error_ms

FRAMES_BEFORE_CONTRAST = 10  # the bolus has not reached the left ventricle
SETTINGS = {"default": {}, "rpca=false": {"rpca": False}, "method=paper": {"method": "paper"}}
MOLLI_SEEDS, PERFUSION_SEEDS = range(700, 712), range(700, 706)
MOLLI_DISTURBANCES = (None, "ectopic", "cough", "spike", "noise", "step", "deep_breaths")
WRONG_MS = 50.0


def _mapped(case, options):
    return correct_molli(
        case["images"],
        case["ti_ms"],
        case["pixel_mm"],
        time_s=case["time_s"],
        **options,
    )


def _motion_left_mm(displacement_mm, scanner, truth):
    """The wall's mean distance from its median place, within the slice's plane, in the frames that are not bad."""
    good = ~truth.bad_frames[0]
    wall = shown_tissue(displacement_mm, truth) >= FIRST_WALL_TISSUE
    at = (np.indices(wall.shape) + displacement_mm / truth.pixel_mm[:, None, None])[:, :, wall]
    places_mm = np.array(
        [
            [ndimage.map_coordinates(coordinate_mm, pixels, order=1, mode="nearest") for coordinate_mm in material_mm]
            for material_mm, pixels in zip(truth.material_mm[0, good], at[good])
        ]
    )
    offsets_mm = places_mm - np.median(places_mm, axis=0)
    return np.linalg.norm(np.cross(offsets_mm, scanner.protocol.planes[0].normal, axisa=1), axis=-1).mean()


def simulated_molli():
    rows = []
    for disturbance in MOLLI_DISTURBANCES:
        figures = {name: [] for name in SETTINGS}
        for seed in MOLLI_SEEDS:
            scanner = draw("molli", seed, disturbance)
            truth = truth_of(scanner)
            case = as_case(scanner) | {"ti_ms": truth.ti_ms[0]}
            for name, options in SETTINGS.items():
                result = _mapped(case, options)
                error_ms = wall_t1_error_ms(result.t1_ms, result.displacement_mm, truth)
                left_mm = _motion_left_mm(result.displacement_mm, scanner, truth)
                figures[name].append((error_ms, left_mm, bool(result.doubt)))
        rows.append([disturbance or "clean", *(_cohort_cell(*np.transpose(each)) for each in figures.values())])
    title = f"{len(MOLLI_SEEDS)} scans a row. Median T1 error (ms); median motion (mm); wrong (unflagged); flagged"
    show(title, ["MOLLI", *SETTINGS], rows)


def _cohort_cell(errors_ms, left_mm, flagged):
    wrong = errors_ms > WRONG_MS
    medians = f"{np.median(errors_ms):.0f}; {np.median(left_mm):.2f}"
    return f"{medians}; {wrong.sum()} ({np.sum(wrong & (flagged == 0))}); {flagged.sum():.0f}"


def reference_molli():
    """These cases do not name their bad frames, so all settings are scored on those that the default keeps."""
    patients = {
        f"patients/{path.stem}": dict(np.load(path)) for path in sorted(SHARED.glob("cases/patients/molli_*.npz"))
    }
    rows = []
    for name, case in (cases("molli_*") | patients).items():
        if "true_t1_ms" not in case:
            continue
        results = [_mapped(case, options | {"short_rests": False}) for options in SETTINGS.values()]
        kept = ~results[0].left_out
        sound, row = case | {"material_mm": case["material_mm"][kept]}, [name]
        for result in results:
            field_mm = result.displacement_mm[kept]
            error_ms = score().t1_error(sound, result.t1_ms, score().corrected_material(sound, field_mm))
            left_mm = score().residual_motion(sound, field_mm)["mean_mm"]
            row.append(f"{error_ms:.0f}; {left_mm:.2f}{'; flagged' if result.doubt else ''}")
        rows.append(row)
    show("T1 error (ms); motion (mm)", ["case", *SETTINGS], rows)


def in_vivo():
    rows = []
    for pattern in ("stone_*", "multimapping_*"):
        row = [pattern]
        for options in SETTINGS.values():
            dice = [
                score().dice(case, correct_series(case["images"], case["pixel_mm"], **options).displacement_mm)
                for case in cases(pattern).values()
            ]
            row.append(f"{np.mean(dice):.3f} / {np.min(dice):.3f}")
        rows.append(row)
    show("In-vivo Dice, mean / worst", ["cases", *SETTINGS], rows)


def _first_pass(scanner):
    """With rPCA and without: the healthy wall's flow, the motion left, and whether the map is flagged."""
    scan, truth = scanner.scan(images=True), truth_of(scanner)
    items, figures = list(scan.items), []
    for rpca in (True, False):
        series = {}
        for image in process(items, scan.header, Settings("perfusion", displacement=True, rpca=rpca)):
            series.setdefault(image.meta[SERIES_KEY], []).append(image)
        field_mm = np.array([image.data.squeeze() for image in series["DISPLACEMENT"]])
        flow, flagged = np.nan, True
        for image in series.get("FLOW", []):
            flow, flagged = healthy_flow(image.data.squeeze(), field_mm, truth), image.meta[VERDICT_KEY] != "ok"
        figures.append((flow, _motion_left_mm(field_mm, scanner, truth), flagged))
    return np.transpose(figures)


def first_passes():
    clean = np.array([_first_pass(draw("perfusion", seed)) for seed in PERFUSION_SEEDS])
    rows = []
    for disturbance in ("ectopic", "cough"):
        disturbed = np.array([_first_pass(draw("perfusion", seed, disturbance)) for seed in PERFUSION_SEEDS])
        flow, left_mm, flagged = disturbed.transpose(1, 2, 0)
        changes = 100 * np.abs(flow / clean[:, 0].T - 1)
        cells = [
            f"{np.median(change):.1f} / {change.max():.1f}; {np.median(left):.2f}; {flags.sum():.0f}"
            for change, left, flags in zip(changes, left_mm, flagged)
        ]
        rows.append([disturbance, *cells])
    title = "Healthy flow against the clean twin's (%), median / worst; median motion (mm); flagged"
    show(title, [f"{len(PERFUSION_SEEDS)} first passes a row", "default", "rpca=false"], rows)


def plsr():
    known = cases("molli_*") | cases("perfusion_gasp") | cases("perfusion_still")
    rows = []
    for name, case in known.items():
        fields_mm = [refined(case), online(case), online(case, plsr=False)]
        anatomy = score().residual_motion(case, fields_mm[0])
        cells = [residual(case, field_mm) for field_mm in fields_mm]
        rows.append([name, *cells, anatomy["area_ratio"], anatomy["min_jacobian"]])
    show("Mean / worst-frame residual in mm", ["case", "refined", "online", "no PLSR", "area", "Jacobian"], rows)

    case = known["perfusion_gasp"]
    early = case | {"material_mm": case["material_mm"][:FRAMES_BEFORE_CONTRAST]}
    rows = [[on, residual(early, online(case, on)[:FRAMES_BEFORE_CONTRAST])] for on in (True, False)]
    show("Online, perfusion_gasp", ["PLSR", f"first {FRAMES_BEFORE_CONTRAST} frames (mm)"], rows)


def main():
    plsr()
    simulated_molli()
    reference_molli()
    in_vivo()
    first_passes()
