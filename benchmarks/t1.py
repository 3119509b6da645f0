"""The T1 fit: bias against heart rate, the SD map, holes in real hearts, a phantom, and time."""

import functools
import itertools
import time

import numpy as np
import pydicom

from benchmarks.common import SHARED, cases, score, show
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.mrd.timing import times_s
from stillheart.models import LEFT_CAVITY, RIGHT_CAVITY, WALL, correct_series, fit_t1, segment_heart
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.phantom.tissues import DENSITY

SCHEMES, RATES, FIELDS_T, SEEDS = ("5(3)3", "3(3)3(3)5", "4(1)3(1)2"), (40, 60, 80, 100, 120), (1.5, 3.0), range(10, 16)
# Rows of an image of pure tissues, in about their shares of a slice. Muscle and blood are the last two.
ROWS = {Tissue.AIR: 12, Tissue.FAT: 8, Tissue.MUSCLE: 6, Tissue.LIVER: 6, Tissue.MYOCARDIUM: 6, Tissue.LEFT_BLOOD: 6}
MEASURED, N_COLUMNS = (Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD), 200
VIALS = [np.s_[row - 6 : row + 7, column - 6 : column + 7] for row in (129, 163, 196) for column in (153, 184, 216)]


@functools.cache
def protocol(scheme, rate, post_contrast, field_t, seed):
    options = {"scheme": scheme, "heart_rate_bpm": rate, "post_contrast": post_contrast, "field_t": field_t}
    return simulate_from("molli", seed, **options).protocol


def tissue_fits(scan, snr, **options):
    """T1 and SD of the wall's and the blood's pixels. `snr` is that of the wall in its brightest frame."""
    labels = np.repeat(list(ROWS), list(ROWS.values()))
    signal = np.array([shot.signal for shot in scan.shots]) * DENSITY
    noise = np.random.default_rng(0).normal(size=(2, len(signal), len(labels), N_COLUMNS))
    noise *= np.abs(signal[:, Tissue.MYOCARDIUM]).max() / snr
    frames = np.hypot(signal[:, labels, None] + noise[0], noise[1])
    fit = fit_t1(frames, [s.ti_ms for s in scan.shots], time_s=[s.time_s for s in scan.shots], **options)
    return [(fit.t1_ms[labels == tissue], fit.sd_ms[labels == tissue]) for tissue in MEASURED]


def heart_rates():
    rows = []
    for scheme, post_contrast, short_rests in itertools.product(SCHEMES, (False, True), (True, False)):
        row = [scheme, "post-contrast" if post_contrast else "native", "carried" if short_rests else "plain"]
        for rate in RATES:
            errors = []
            for field_t, seed in itertools.product(FIELDS_T, SEEDS):
                scan = protocol(scheme, rate, post_contrast, field_t, seed)
                found_ms = [np.nanmedian(t1_ms) for t1_ms, _ in tissue_fits(scan, 40, short_rests=short_rests)]
                errors.append(100 * (found_ms / scan.t1_ms[list(MEASURED)] - 1))
            row.append(" / ".join(f"{max(each, key=abs):+.1f}" for each in np.transpose(errors)))
        rows.append(row)
    show("Worst error against long rests, muscle / blood (%)", ["scheme", "", "fit", *map(str, RATES)], rows)

    rows = []
    for scheme in SCHEMES:
        scans = [[protocol(scheme, rate, False, field_t, SEEDS[0]) for rate in RATES] for field_t in FIELDS_T]
        shares = [[np.nanmedian(tissue_fits(s, 40)[0][0]) / s.true_t1_ms[MEASURED[0]] for s in each] for each in scans]
        rows.append([scheme, *(f"{100 * (low - 1):+.1f} / {100 * (high - 1):+.1f}" for low, high in zip(*shares))])
    show("One patient's native muscle against its true T1, at 1.5 / 3 T (%)", ["scheme", *map(str, RATES)], rows)


def spread():
    rows = []
    for snr in (10, 20, 40):
        ratios = [
            [np.nanmean(sd_ms) / np.nanstd(t1_ms) for t1_ms, sd_ms in tissue_fits(scan, snr)]
            for (scheme, post_contrast), rate, field_t in itertools.product(zip(SCHEMES, (0, 0, 1)), RATES, FIELDS_T)
            for scan in [protocol(scheme, rate, bool(post_contrast), field_t, SEEDS[0])]
        ]
        rows.append([snr, *(f"{np.median(r):.2f} ({r.min():.2f} to {r.max():.2f})" for r in np.transpose(ratios))])
    show("Mean of the SD map over the spread of T1: median and range", ["SNR", "muscle", "blood"], rows)


def real_hearts():
    rows = []
    for path in sorted([*SHARED.glob("*/invivo/stone_*.npz"), *SHARED.glob("*/invivo/molli_*.npz")]):
        case = dict(np.load(path))
        corrected = correct_series(case["images"], case["pixel_mm"])
        fit = fit_t1(corrected.images, case["ti_ms"], used=~corrected.left_out)
        labels = segment_heart(corrected.images, case["pixel_mm"], t1_ms=fit.t1_ms).labels
        wall, pools = labels == WALL, [labels == cavity for cavity in (LEFT_CAVITY, RIGHT_CAVITY) if cavity in labels]
        if "mask" in case:
            moved = zip(case["mask"].astype(float), score().to_px(case, corrected.displacement_mm))
            wall = np.mean([score().sample(mask, field_px, 1) for mask, field_px in moved], axis=0) > 0.5
        shares = [f"{100 * fit.valid[wall].mean():.1f}", f"{100 * min(fit.valid[pool].mean() for pool in pools):.1f}"]
        rows.append([path.stem, *shares, round(np.nanmedian(fit.t1_ms[wall])), fit.recovery.look_locker])
    show("Pixels with a T1 (%)", ["series", "wall", "worse blood pool", "wall's T1 (ms)", "Look-Locker"], rows)


def phantom():
    folder = SHARED / "data" / "dicom" / "siemens_shmolli_phantom"
    scanner_ms = pydicom.dcmread(folder / "scanner_t1" / "IM001").pixel_array
    images = list(read_scan(folder, "molli").items)
    frames, ti_ms = [image.physical() for image in images], [image.number("InversionTime") for image in images]
    fits = {
        "with times": fit_t1(frames, ti_ms, time_s=times_s(images, images[0].head.acquisition_time_stamp)),
        "without": fit_t1(frames, ti_ms),
        "plain": fit_t1(frames, ti_ms, short_rests=False),
    }
    vials = sorted(VIALS, key=lambda vial: np.median(scanner_ms[vial]))
    rows = [
        [name, *(f"{100 * (np.nanmedian(fit.t1_ms[vial]) / np.median(scanner_ms[vial]) - 1):+.1f}" for vial in vials)]
        for name, fit in fits.items()
    ]
    show("ShMOLLI phantom against its scanner (%)", ["", *(f"{np.median(scanner_ms[v]):.0f} ms" for v in vials)], rows)


def processor_time():
    case = cases("molli_free")["molli_free"]
    frames, rows = correct_series(case["images"], case["pixel_mm"]).images, []
    for name, time_s in (("without times", None), ("with times", case["time_s"])):
        spent_s = []
        for _ in range(21):
            started = time.process_time()
            fit_t1(frames, case["ti_ms"], time_s=time_s)
            spent_s.append(time.process_time() - started)
        rows.append([name, 1000 * np.median(spent_s)])
    show("fit_t1, 8 x 192 x 256", ["", "processor time (ms)"], rows)


def main():
    heart_rates()
    spread()
    real_hearts()
    phantom()
    processor_time()
