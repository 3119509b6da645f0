"""Whole drawn slices with their labels, and the views of them from which the network learns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from stillheart.models.anatomy.views import CLOSE_UP_PX, OVERVIEW_MM, View, channels, t1_layers
from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import serial_blas
from stillheart.simulator.drawn import body, contrasts, heart, imaging
from stillheart.simulator.drawn.canvas import SIDE_PX, Canvas, Dice

Option = TypeVar("Option")
Plane = Callable[[Canvas], heart.Heart]
Sequence = Callable[[Dice, contrasts.Patient], contrasts.Contrast]

THINNEST_MM = 3.0  # no wall is labelled as thinner than this for the sake of its rim
# None is a slice without a heart.
PLANES: dict[Plane | None, float] = {
    heart.short_axis: 0.77,
    heart.outflow_tract: 0.05,
    heart.long_axis: 0.06,
    heart.very_apex: 0.03,
    heart.atria: 0.02,
    None: 0.07,
}


@dataclass(frozen=True)
class Slice:
    """A drawn series `frames` (frame, row, column), with its T1 map if it has one.

    `truth` (3, row, column) holds the share of each pixel that is left cavity, wall and right cavity. `decoys` are the
    shapes of other round things.
    """

    frames: Floats
    t1_ms: Floats | None
    pixel_mm: float
    truth: Floats
    decoys: list[Floats]


def drawn_slice(dice: Dice, plane: Plane | None, sequence: Sequence) -> Slice:
    """A new patient in one of the `PLANES`, imaged with one of the sequences of `contrasts`."""
    canvas = Canvas(dice, dice.scale(8, 45), infarct_share=0.6 if sequence is contrasts.late_enhancement else 0.35)
    truth, decoys = _paint(canvas, plane)
    patient = contrasts.Patient.drawn(dice, canvas.tissues)
    contrast = sequence(dice, patient)
    frames = imaging.frames_of(canvas, patient, contrast)
    mapped = contrast.recovery_ms is not None and dice.chance(0.7)
    return Slice(frames, imaging.t1_map(canvas, frames, contrast) if mapped else None, canvas.pixel_mm, truth, decoys)


@serial_blas()
def examples_of(seed: int, numbers: range) -> tuple[Floats, Floats]:
    """The `examples` of the slices with these numbers, as two arrays (view, channel, row, column)."""
    seen, truth = zip(*(pair for number in numbers for pair in examples(np.random.default_rng([seed, number]))))
    return np.array(seen), np.array(truth)


def examples(generator: np.random.Generator) -> list[tuple[Floats, Floats]]:
    """The channels and the truth of a few views of one new slice: from afar, of the heart, and perhaps of a decoy."""
    dice = Dice(generator)
    drawn = drawn_slice(dice, _one_of(dice, PLANES), _one_of(dice, contrasts.SHARES))
    frames, truth, t1 = drawn.frames, drawn.truth, None if drawn.t1_ms is None else t1_layers(drawn.t1_ms)
    if dice.chance(0.2):
        frames, truth, t1 = _cropped(dice, frames, truth, t1)

    middle_mm = SIDE_PX * drawn.pixel_mm / 2
    centre_mm = (dice.about(middle_mm, 25), dice.about(middle_mm, 25))
    views = [View(centre_mm, OVERVIEW_MM * dice.scale(0.85, 1.15), (CLOSE_UP_PX, CLOSE_UP_PX))]
    subjects = [truth[0] + truth[1] > 0.5] * dice.count(1, 2)
    if dice.chance(0.3) or not truth.any():
        subjects.append(drawn.decoys[dice.count(0, len(drawn.decoys) - 1)] > 0)
    for subject in subjects:
        if subject.any():
            radius_mm = math.sqrt(subject.sum() / math.pi) * drawn.pixel_mm
            row_mm, column_mm = np.argwhere(subject).mean(axis=0) * drawn.pixel_mm + 0.1 * radius_mm * dice.noise(2)
            views.append(View.close_up((row_mm, column_mm), radius_mm * math.exp(dice.about(0, 0.15))))
    pixel_mm = (drawn.pixel_mm, drawn.pixel_mm)
    return [(channels(view, frames, t1, pixel_mm), view.of(truth, pixel_mm)) for view in views]


def _one_of(dice: Dice, shares: Mapping[Option, float]) -> Option:
    return list(shares)[int(dice.generator.choice(len(shares), p=list(shares.values())))]


def _paint(canvas: Canvas, plane: Plane | None) -> tuple[Floats, list[Floats]]:
    """Paint a whole slice. The result is its truth and its decoys."""
    dice = canvas.dice
    if plane is None:
        kind = dice.between(0, 1)
        if kind < 0.4:
            decoys = body.paint_chest(canvas, canvas.ellipse(dice.between(-60, 0), 0, 10, 10))
        else:
            decoys = body.paint_clutter(canvas) if kind < 0.8 else body.paint_phantom(canvas)
        return np.zeros((3, SIDE_PX, SIDE_PX), np.float32), decoys
    shapes = plane(canvas)
    outer = heart.outline(canvas, shapes)
    decoys = body.paint_chest(canvas, outer) if dice.chance(0.75) else body.paint_clutter(canvas)
    heart.paint_coverings(canvas, shapes, outer)
    heart.paint_heart(canvas, shapes, outer)
    if plane is heart.atria:
        decoys = [np.minimum(outer, canvas.ellipse(5, 10, 30, 30))]
    # Readers outline the compact muscle, and leave out the rim in which a slanting wall mixes with what is outside it.
    rim_mm = np.clip(shapes.epicardium - shapes.cavity - THINNEST_MM, 0, 0.15 + 0.12 * shapes.blur_mm)
    cavity = canvas.cover(shapes.cavity)
    wall = np.maximum(canvas.cover(shapes.epicardium - rim_mm) - cavity, 0)
    return np.array([cavity, wall, np.minimum(canvas.cover(shapes.right), 1 - cavity - wall)]), decoys


def _cropped(dice: Dice, frames: Floats, truth: Floats, t1: Floats | None) -> tuple[Floats, Floats, Floats | None]:
    """The same with a smaller field of view, whose edges may pass through the heart."""
    seen = np.zeros((SIDE_PX, SIDE_PX), np.float32)
    top, left, bottom, right = (dice.count(0, int(0.38 * SIDE_PX)) for _ in range(4))
    seen[top : SIDE_PX - bottom, left : SIDE_PX - right] = 1
    return frames * seen, truth * seen, None if t1 is None else t1 * seen
