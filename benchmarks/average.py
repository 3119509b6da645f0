"""Late enhancement: what the mean of twelve free-breathing shots gains over one, and whether it blurs."""

import numpy as np
from scipy import ndimage

from benchmarks.common import on_all_cores, show
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.stage import flow
from stillheart.models import average_shots
from stillheart.models.enhancement.phase import in_one_phase
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.truth.frames import truth_of

SEEDS = range(700, 708)  # nothing was tuned on these
SYSTOLIC = (3, 8)
STILL = {"breath_mm": 0, "drift_mm_s": 0, "rate_variation": 0, "missed_trigger_share": 0}
CONDITIONS = {
    "Raw data, breaths of 10 mm": (False, {}),
    "Raw data, breaths of 20 mm": (False, {"breath_mm": 20}),
    "Raw data, 10 mm, inversion time 30 ms past the null": (False, {"ti_offset_ms": 30}),
    "Magnitude images, breaths of 10 mm": (True, {}),
}
UPSAMPLING = 3


def frames_of(scanner, images):
    scan = scanner.scan(images=images)
    items = flow(scan.items, [ReconStage(scan.header)])
    return np.array([item.physical() for item in items if isinstance(item, Image)])


def corrected_tissue(truth, result):
    """The tissue that most of the averaged shots show at each corrected pixel."""
    at_px = np.indices(result.average.shape) + result.displacement_mm / truth.pixel_mm[:, None, None]
    each = [ndimage.map_coordinates(truth.tissue[0, t], at_px[t], order=0) for t in np.flatnonzero(~result.left_out)]
    return np.argmax([np.sum(np.equal(each, kind), axis=0) for kind in Tissue], axis=0)


def contrast_to_noise(image, again, tissue):
    """The noise is that of the difference from the same scan with other noise, so it includes the registration's."""
    scar, wall = tissue == Tissue.SCAR, ndimage.binary_erosion(tissue == Tissue.MYOCARDIUM)
    return (image[scar].mean() - image[wall].mean()) / (np.std((image - again)[scar | wall]) / np.sqrt(2))


def edge_mm(image, tissue, pixel_mm):
    """The step from muscle to blood over the steepest slope between them, as the median over rays from the centre."""
    blood, muscle = tissue == Tissue.LEFT_BLOOD, tissue == Tissue.MYOCARDIUM
    step = np.median(image[blood]) - np.median(image[muscle])
    border = ndimage.binary_dilation(blood, iterations=2) & ndimage.binary_dilation(muscle, iterations=2)
    angles, radii_px = np.linspace(0, 2 * np.pi, 90, endpoint=False), np.arange(0, 30, 1 / UPSAMPLING)
    directions = np.array([np.sin(angles), np.cos(angles)])
    at_px = np.argwhere(blood).mean(axis=0)[:, None, None] + directions[:, :, None] * radii_px
    falls = -np.gradient(ndimage.map_coordinates(image, at_px), pixel_mm.mean() / UPSAMPLING, axis=1)
    steepest = (falls * ndimage.map_coordinates(border, at_px, order=0)).max(axis=1)
    return step / np.median(steepest[steepest > 0])


def plain_mean(frames, pixel_mm):
    return np.abs((in_one_phase(frames, pixel_mm).shots if np.iscomplexobj(frames) else frames).mean(axis=0))


def measure(seed, images, options):
    scanner = simulate_from("average", seed, systolic_shots=SYSTOLIC, **options)
    truth, other_noise = truth_of(scanner), Scanner(scanner.protocol, scanner.patient, scanner.sampling, seed + 1000)
    frames = frames_of(scanner, images)
    result, again = (average_shots(each, truth.pixel_mm) for each in (frames, frames_of(other_noise, images)))
    tissue, kept = corrected_tissue(truth, result), np.flatnonzero(~result.left_out & ~again.left_out)
    single = np.median([contrast_to_noise(np.abs(result.images[t]), np.abs(again.images[t]), tissue) for t in kept])
    still = plain_mean(frames_of(simulate_from("average", seed, n_shots=10, **options | STILL), images), truth.pixel_mm)
    still_mm = edge_mm(still, truth.still_tissue[0, 0], truth.pixel_mm)
    return (
        contrast_to_noise(result.average, again.average, tissue) / single,
        edge_mm(result.average, tissue, truth.pixel_mm) / still_mm,
        edge_mm(plain_mean(frames, truth.pixel_mm), tissue, truth.pixel_mm) / still_mm,
        result.left_out[list(SYSTOLIC)].sum(),
        np.delete(result.left_out, SYSTOLIC).sum(),
    )


def main():
    rows = []
    for name, condition in CONDITIONS.items():
        *ratios, n_systolic, n_others = np.transpose(on_all_cores(measure, [(seed, *condition) for seed in SEEDS]))
        spans = [f"{np.median(each):.2f} ({each.min():.2f} to {each.max():.2f})" for each in ratios]
        rows.append((name, *spans, f"{n_systolic.sum():.0f} of {2 * len(SEEDS)}", f"{n_others.sum():.0f}"))
    columns = ("Gain in CNR", "Edge width over still", "The same, uncorrected", "Systolic left out", "Others left out")
    show("The mean of twelve shots, two of them systolic: median and range", ("Scan", *columns), rows)
