"""The segmentation: its overlap with readers' walls, what it refuses, and its speed.

`myopari` runs beside it if that package is installed. Two public sets are scored if these variables name their folders:
STILLHEART_ACDC, with files patientNNN_frameNN.h5 that hold `image` and `label`; and STILLHEART_EMIDEC, with the PNG
slices in `train` and `val` and their labels in `trainannot` and `valannot`.
"""

import dataclasses
import functools
import importlib.util
import os
import subprocess
import sys
from collections import defaultdict
from importlib import resources
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from benchmarks.common import SHARED, cases, score, show, timed
from stillheart.models import (
    LEFT_CAVITY,
    RIGHT_CAVITY,
    WALL,
    FirstPass,
    Segmentation,
    correct_molli,
    correct_perfusion,
    correct_series,
    segment_heart,
)
from stillheart.models.anatomy.inference import largest
from stillheart.models.anatomy.wall import midwall
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.anatomy import FIRST_WALL_TISSUE
from stillheart.simulator.drawn import contrasts, examples
from stillheart.simulator.drawn.canvas import Dice
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom import thorax
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.perfusion import corrected_tissue

POOR_DICE = 0.7
RIVAL_SIDE_PX = 256
HELD_OUT_SEED, N_DRAWN = 2**31, 100
LATE_MS = {"stone": 2500, "molli_native": 2300, "molli_post": 1400}  # the rival is shown the mean of later frames
# Each runtime as a whole process: its import, the start of its session, and one close-up.
RUNTIMES = {
    "onnxruntime": "import onnxruntime as r; o = r.SessionOptions(); o.intra_op_num_threads = 1; "
    "s = r.InferenceSession(path, o); run = lambda: s.run(None, {'channels': x})",
    "cv2": "import cv2; cv2.setNumThreads(1); n = cv2.dnn.readNetFromONNX(path); "
    "run = lambda: (n.setInput(x), n.forward())",
    "torch": "import torch; from stillheart.models.network.heart_unet import HeartNetwork; torch.set_num_threads(1); "
    "torch.set_grad_enabled(False); n = HeartNetwork().eval(); run = lambda: n(torch.from_numpy(x))",
}


def dice(found, true):
    return 2 * np.sum(found & true) / max(1, found.sum() + true.sum())


@functools.cache
def rival_session():
    import onnxruntime

    if (package := importlib.util.find_spec("myopari")) is None:
        return None
    return onnxruntime.InferenceSession(Path(package.origin).parent / "Resources" / "tiramisu_acdc_fp32.onnx")


def rival(image):
    """The labels of `myopari` for one image of at most 256 x 256 pixels, in our numbers, or None without it."""
    if (session := rival_session()) is None:
        return None
    low, high = np.percentile(image[image > 0], [0.05, 99.05])
    middle = tuple(slice((RIVAL_SIDE_PX - n) // 2, (RIVAL_SIDE_PX + n) // 2) for n in image.shape)
    padded = np.zeros((RIVAL_SIDE_PX, RIVAL_SIDE_PX), np.float32)
    padded[middle] = (image.clip(low, high) - low) / (high - low)
    theirs = session.run(None, {session.get_inputs()[0].name: padded[None, None]})[0][0].argmax(axis=0)[middle]
    return np.array([0, RIGHT_CAVITY, WALL, LEFT_CAVITY], np.uint8)[theirs * largest(theirs > 0)]


def more_cases(pattern):
    return {path.stem: dict(np.load(path)) for path in sorted(SHARED.glob(f"cases/invivo/{pattern}.npz"))}


def segmented(name, case):
    """The correction, our segmentation, and the rival's labels."""
    images, pixel_mm = case["images"], case["pixel_mm"]
    if name.startswith("perfusion"):
        corrected = correct_perfusion(images, case.get("time_s"), pixel_mm=pixel_mm)
        found = FirstPass(corrected.images, case.get("time_s"), pixel_mm).segmentation
        return corrected, found, rival(corrected.images.mean(axis=0))
    if "ti_ms" not in case:
        corrected = correct_series(images, pixel_mm)
        return corrected, segment_heart(corrected.images, pixel_mm), rival(corrected.images[0])
    corrected = correct_molli(images, case["ti_ms"], pixel_mm, look_locker=not name.startswith("stone"))
    late_ms = next((ms for start, ms in LATE_MS.items() if name.startswith(start)), 0)
    theirs = rival(corrected.images[case["ti_ms"] > late_ms].mean(axis=0))
    return corrected, segment_heart(corrected.images, pixel_mm, t1_ms=corrected.t1_ms), theirs


def majority(case, displacement_mm):
    if case["mask"].ndim == 2:
        return case["mask"] > 0
    fields_px = score().to_px(case, displacement_mm)
    return np.mean([score().sample(1.0 * (m > 0), field, 1) for m, field in zip(case["mask"], fields_px)], axis=0) > 0.5


def spread(values):
    return f"{np.mean(values):.3f} / {np.min(values):.2f}" if len(values) else "not run"


def in_vivo():
    rows = []
    for data in (cases("stone_*"), more_cases("stone_noisy"), cases("multimapping_*"), cases("perfusion_ge_1")):
        ours, theirs = [], []
        for name, case in data.items():
            corrected, found, labels = segmented(name, case)
            true = majority(case, corrected.displacement_mm)
            ours.append(dice(found.labels == WALL, true))
            theirs += [] if labels is None else [dice(labels == WALL, true)]
        rows.append([f"{next(iter(data))} ({len(data)})", spread(ours), spread(theirs)])
    show("Wall Dice in vivo, mean / worst; a refusal counts as zero", ["series", "ours", "myopari"], rows)

    rows = []
    for name, case in more_cases("molli_*_t1net_2").items():
        corrected, found, labels = segmented(name, case)
        true_ms = np.nanmedian(corrected.t1_ms[case["midwall_sectors"] > 0])
        walls = [midwall(each, case["pixel_mm"]) for each in (found.labels, labels) if each is not None]
        rows.append([name, *(f"{100 * (np.nanmedian(corrected.t1_ms[wall]) / true_ms - 1):+.1f}%" for wall in walls)])
    show("Median mid-wall T1, against that under the supplied labels", ["series", "ours", "myopari"], rows)

    rows = []
    for name, case in (more_cases("molli_philips_*") | more_cases("perfusion_*") | cases("perfusion_ptvreg_1")).items():
        found = segmented(name, case)[1]
        centre_px = np.argwhere(found.labels == LEFT_CAVITY).mean(axis=0)
        off_mm = np.linalg.norm((centre_px - case.get("lv_centre_rc", case.get("heart_centre_rc"))) * case["pixel_mm"])
        rows.append([name, found.why_no_wall or "found", found.certainty, off_mm, (found.labels == RIGHT_CAVITY).any()])
    show(
        "Series without a mask", ["series", "wall", "certainty", "from the labelled centre (mm)", "right cavity"], rows
    )


def tally(name, slices):
    """A row for `slices`, each of which is a segmentation and the true wall, or None where no wall closes."""
    closed = [(found, wall) for found, wall in slices if wall is not None]
    overlaps = np.array([dice(found.labels == WALL, wall) for found, wall in closed if not found.why_no_wall])
    wrongly = [not found.why_no_wall for found, wall in slices if wall is None]
    given = (
        [f"{len(overlaps)} of {len(closed)}", np.mean(overlaps), np.sum(overlaps < POOR_DICE)] if closed else [""] * 3
    )
    return [name, *given, f"{sum(wrongly)} of {len(wrongly)}" if wrongly else ""]


def closed_wall(labels, pixel_mm):
    return None if Segmentation.of_labels(labels, pixel_mm).why_no_wall else labels == WALL


def acdc(folder):
    """Every fourth patient was looked at during development, and is left out. This copy states no pixel sizes."""
    for path in sorted(folder.glob("patient*.h5")):
        if int(path.name[7:10]) % 4:
            with h5py.File(path) as file:
                for image, theirs in zip(file["image"][:], file["label"][:]):
                    labels = np.array([0, RIGHT_CAVITY, WALL, LEFT_CAVITY])[theirs]
                    pixel_mm = 1.5 if max(image.shape) < 300 else 0.9
                    yield segment_heart(image[None], pixel_mm), closed_wall(labels, pixel_mm)


def emidec(folder):
    """Every third patient of `train` was looked at during development, and is left out.

    This copy has stretched each image to a square. The pixel size is taken to be that at which the patient's widest
    ventricle is a disc of 64 mm, whose pixels have a standard deviation of 16 mm along each axis.
    """
    patients = defaultdict(list)
    for part in ("train", "val"):
        for path in sorted(folder.glob(f"{part}/*.png")):
            patients[path.name[:9]].append((path, folder / f"{part}annot" / path.name))
    seen = sorted({path.name[:9] for path in folder.glob("train/*.png")})[::3]
    for patient in sorted(set(patients) - set(seen)):
        images, labels = np.swapaxes([[Image.open(path) for path in pair] for pair in patients[patient]], 0, 1)
        pixel_mm = 16 / np.argwhere(max(labels > 0, key=np.sum)).std(axis=0)
        for image, theirs in zip(images, labels):
            yield segment_heart(image[None], pixel_mm), closed_wall(theirs.clip(0, WALL), pixel_mm)


def simulated(planes):
    sequences = [("molli", {}), ("molli", {"post_contrast": True}), ("perfusion", {"n_slices": 1, "n_beats": 40})]
    for plane, closes in planes:
        for seed, shape in enumerate([(144, 192), (96, 128), (64, 96)]):
            for sequence, options in sequences:
                scanner = simulate(sequence, seed, sampling=Sampling(shape), **options)
                scanner.protocol = dataclasses.replace(scanner.protocol, planes=[plane])
                truth = truth_of(scanner)
                frames = [image.physical() for image in scanner.scan(images=True).items]
                corrected = correct_series(frames, truth.pixel_mm)
                wall = corrected_tissue(truth, 0, corrected.displacement_mm) >= FIRST_WALL_TISSUE
                yield segment_heart(corrected.images, truth.pixel_mm), wall if closes else None


def drawn(plane, sequence=None):
    for number in range(N_DRAWN):
        chosen = sequence or list(contrasts.SHARES)[number % len(contrasts.SHARES)]
        one = examples.drawn_slice(Dice(np.random.default_rng([HELD_OUT_SEED, number])), plane, chosen)
        labels = np.argmax([1 - one.truth.sum(axis=0), *one.truth], axis=0)
        yield segment_heart(one.frames, one.pixel_mm, t1_ms=one.t1_ms), closed_wall(labels, one.pixel_mm)


def many_slices():
    sets = {
        name: read(Path(os.environ[f"STILLHEART_{name}"]))
        for name, read in (("ACDC", acdc), ("EMIDEC", emidec))
        if f"STILLHEART_{name}" in os.environ
    }
    planes = [(thorax.short_axis(share), True) for share in (0.2, 0.35, 0.55, 0.75, 0.92)]
    planes += [(plane, False) for plane in (*thorax.long_axes(), thorax.short_axis(0.03), thorax.short_axis(1.15))]
    sets["simulator"] = simulated(planes)
    short_axis, *others = examples.PLANES
    sets |= {f"drawn, {sequence.__name__}": drawn(short_axis, sequence) for sequence in contrasts.SHARES}
    sets |= {f"drawn, {plane.__name__ if plane else 'no heart'}": drawn(plane) for plane in others}
    columns = ["slices", "walls given", "their mean Dice", f"under {POOR_DICE}", "walls given where none closes"]
    show("Many slices", columns, [tally(name, list(slices)) for name, slices in sets.items()])


def speed():
    rows = []
    for sequence, shape in (
        ("molli", (144, 192)),
        ("molli", (384, 512)),
        ("perfusion", (144, 192)),
        ("perfusion", (384, 512)),
    ):
        options = {"n_slices": 1} if sequence == "perfusion" else {}
        scanner = simulate(sequence, 1, sampling=Sampling(shape), **options)
        frames = np.array([image.physical() for image in scanner.scan(images=True).items])
        pixel_mm = scanner.protocol.planes[0].pixel_mm(shape)
        if sequence == "molli":
            corrected = correct_molli(frames, [shot.ti_ms for shot in scanner.protocol.shots], pixel_mm)
            work = functools.partial(segment_heart, corrected.images, pixel_mm, t1_ms=corrected.t1_ms)
        else:
            work = functools.partial(segment_heart, correct_series(frames, pixel_mm).images, pixel_mm)
        rows.append([" x ".join(map(str, frames.shape)), 1000 * timed(work, 21)[1]])
    if rival_session():
        rows.append(["myopari, one image", 1000 * timed(lambda: rival(frames[-1, :256, :256]), 5)[1]])
    show("One slice, warm", ["series", "ms"], rows)

    rows, path = [], resources.files("stillheart.models") / "heart.onnx"
    for module, opening in RUNTIMES.items():
        if importlib.util.find_spec(module):
            program = (
                f"import timeit, numpy, stillheart.models; path = {str(path)!r}; x = numpy.ones((1, 9, 80, 80), 'f'); "
                f"began = timeit.default_timer(); {opening}; run(); "
                "print(timeit.default_timer() - began, min(timeit.repeat(run, number=1, repeat=50)))"
            )
            runs = [subprocess.check_output([sys.executable, "-c", program]).split() for _ in range(3)]
            rows.append([module, *(1000 * np.median(np.array(runs, float), axis=0))])
    show("Runtimes, on one thread", ["runtime", "import, start and first close-up (ms)", "a close-up (ms)"], rows)


def main():
    in_vivo()
    many_slices()
    speed()
