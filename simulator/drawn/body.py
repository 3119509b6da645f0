"""What lies around a drawn heart, and what could be taken for one.

Each painter returns its decoys: the shapes of round things, often with a wall, that are no ventricle.
"""

import math

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.simulator.drawn.canvas import Canvas, turned
from stillheart.simulator.drawn.tissues import Tissue

SOFT_TISSUES = (Tissue.FAT, Tissue.MUSCLE, Tissue.LIVER, Tissue.SPLEEN, Tissue.ORGAN, Tissue.FLUID, Tissue.DARK)


def paint_chest(canvas: Canvas, heart: Floats) -> list[Floats]:
    """The lung, the abdomen on which the `heart` rests, and the chest wall behind which it lies."""
    dice = canvas.dice
    canvas.paint(Tissue.LUNG, np.full_like(heart, 10), share=np.exp(0.3 * canvas.clouds(10)).clip(0, 2) / 2)
    vessels = 2 * (canvas.clouds(dice.between(3, 7)) - dice.between(1.2, 2.6))
    canvas.paint(Tissue.RIGHT_BLOOD, vessels, 1.0, dice.between(0.05, 0.8))
    gap_mm = dice.about(0, 5) if dice.chance(0.85) else dice.between(5, 50)
    abdomen = _beyond(canvas, heart, dice.about(1.45, 0.3), gap_mm, -1)
    dome_mm = dice.between(25, 55)
    dome = canvas.ellipse(dice.between(25, 70), dome_mm + dice.between(10, 40), dome_mm, dome_mm)
    if dice.chance(0.4):  # the left dome of the diaphragm rises beside the heart
        abdomen = np.maximum(abdomen, dome)
    decoys = [dome, *_paint_abdomen(canvas, abdomen, dome)]
    for _ in range(dice.count(0, 2)):
        decoys.append(_paint_vessel(canvas, dice.about(0, 35), dice.between(45, 100)))
    _paint_chest_wall(
        canvas, _beyond(canvas, heart, dice.about(-2.75, 0.3), dice.scale(2, 20 if dice.chance(0.85) else 70) - 4, 1)
    )
    if dice.chance(0.6):
        _paint_chest_wall(canvas, _beyond(canvas, heart, dice.about(-0.5, 0.5), dice.scale(5, 90), 1))
    return decoys


def paint_clutter(canvas: Canvas) -> list[Floats]:
    """Patches and organs in no order, so that the network does not lean on where things usually are."""
    dice = canvas.dice
    for _ in range(dice.count(3, 7)):
        size_mm = dice.scale(15, 90)
        patches = size_mm / 3 * (canvas.clouds(size_mm) - dice.between(-0.5, 1))
        canvas.paint(_any(canvas), patches, dice.between(0, 4))
    everywhere = np.full_like(canvas.x_mm, 100)
    return [_paint_organ(canvas, dice.about(0, 60), dice.about(0, 60), everywhere) for _ in range(dice.count(2, 5))]


def paint_phantom(canvas: Canvas) -> list[Floats]:
    """Vials in air or in a bath, each with a wall of glass or plastic."""
    dice, decoys = canvas.dice, []
    if dice.chance(0.6):
        bath = canvas.ellipse(0, 0, radius_mm := dice.between(45, 110), radius_mm)
        canvas.paint(_any(canvas), bath)
        decoys.append(bath)
    radius_mm, wall_mm = dice.between(6, 28), dice.between(0.5, 4)
    pitch_mm = 2 * (radius_mm + wall_mm) * dice.between(1, 1.7)
    for row, column in np.ndindex(dice.count(1, 3), dice.count(1, 4)):
        vial = canvas.ellipse((row - 1) * pitch_mm, (column - 1) * pitch_mm, radius_mm, radius_mm)
        canvas.paint(Tissue.DARK, vial + wall_mm)
        canvas.paint(Tissue.ORGAN if dice.chance(0.6) else Tissue.FLUID, vial)
        decoys.append(vial + wall_mm)
    return decoys


def _any(canvas: Canvas) -> Tissue:
    return SOFT_TISSUES[canvas.dice.count(0, len(SOFT_TISSUES) - 1)]


def _beyond(canvas: Canvas, heart: Floats, angle: float, gap_mm: float, bend: int) -> Floats:
    """What lies in a direction from the heart, past a gap. Its edge bends towards the heart (1) or away (-1)."""
    across, along = turned(canvas.y_mm, canvas.x_mm, angle)
    radius_mm = canvas.dice.scale(70, 400)
    outwards_mm = along + bend * (across - canvas.dice.about(0, 15)) ** 2 / (2 * radius_mm)
    touch_mm = float(outwards_mm[heart > 0].max(initial=15))
    return np.asarray(outwards_mm - touch_mm - gap_mm + canvas.dice.between(0, 2.5) * canvas.clouds(40))


def _paint_abdomen(canvas: Canvas, abdomen: Floats, dome: Floats) -> list[Floats]:
    dice = canvas.dice
    canvas.paint(Tissue.MUSCLE, abdomen, dice.between(0, 4))
    abdomen = abdomen - dice.between(0, 3)
    canvas.paint(Tissue.FAT if dice.chance(0.7) else Tissue.ORGAN, abdomen, 2.0)
    for tissue in (Tissue.ORGAN, _any(canvas)):
        size_mm = dice.scale(7, 35)
        bowel = size_mm / 3 * (canvas.clouds(size_mm) - dice.between(0, 1.3))
        canvas.paint(tissue, np.minimum(bowel, abdomen - 3), dice.between(0, 3))
    liver = canvas.ellipse(dice.between(50, 90), dice.about(-45, 25), dice.between(45, 90), dice.between(40, 140))
    liver = np.minimum(liver + 3 * canvas.clouds(35), abdomen)
    canvas.paint(Tissue.LIVER, liver, dice.between(0, 3))
    canvas.paint(Tissue.VEIN, np.minimum(3 * (canvas.clouds(dice.between(5, 14)) - dice.between(1.2, 2.4)), liver - 5))
    spleen = canvas.ellipse(dice.between(55, 110), dice.between(60, 120), 45, dice.between(15, 40), dice.about(0, 1))
    canvas.paint(Tissue.SPLEEN, np.minimum(spleen, abdomen - 1), dice.between(0, 3))
    if dice.chance(0.4):
        canvas.paint(_any(canvas), np.minimum(dome - dice.between(1, 8), abdomen), dice.between(0, 10))
    places_mm = [(dice.between(50, 90), dice.about(25, 22))]
    places_mm += [(dice.between(80, 150), dice.about(20, 60)) for _ in range(dice.count(0, 2))]
    return [_paint_organ(canvas, y_mm, x_mm, abdomen) for y_mm, x_mm in places_mm]


def _paint_organ(canvas: Canvas, y_mm: float, x_mm: float, room: Floats) -> Floats:
    """A kidney with its cortex and sinus, or a stomach or a loop of bowel with its wall, folds and contents."""
    dice = canvas.dice
    size_mm = dice.between(9, 36)
    organ = canvas.ellipse(y_mm, x_mm, size_mm, size_mm * dice.scale(1, 2), dice.between(0, math.pi))
    organ = np.minimum(organ + dice.between(0, 3) * canvas.clouds(25), room)
    if dice.chance(0.5):
        canvas.paint(Tissue.FAT, np.minimum(organ + dice.between(1, 8), room))
    if dice.chance(0.3):
        cortex_mm = dice.between(3, 8)
        canvas.paint(Tissue.SPLEEN, organ, dice.between(0, 2))
        canvas.paint(Tissue.ORGAN, np.minimum(organ - cortex_mm, 3 * (canvas.clouds(10) + 0.5)), 2.0)
        sinus = organ - cortex_mm - dice.between(6, 14) + 2 * canvas.clouds(8)
        canvas.paint(Tissue.FAT if dice.chance(0.7) else Tissue.FLUID, sinus, 1.0)
        return organ
    if dice.chance(0.85):
        canvas.paint(Tissue.ORGAN if dice.chance(0.65) else Tissue.MYOCARDIUM, organ, dice.between(0, 3))
    lumen = organ - dice.between(2, 9) + dice.between(0.3, 2.5) * canvas.clouds(dice.between(4, 12))
    food = Tissue.FLUID if dice.chance(0.6) else Tissue.ORGAN
    canvas.paint(food if dice.chance(0.8) else _any(canvas), lumen, dice.between(0, 3))
    if dice.chance(0.6):
        size_mm = dice.scale(5, 40)
        contents = np.minimum(lumen, size_mm / 3 * (canvas.clouds(size_mm) - dice.between(0, 1)))
        canvas.paint(Tissue.DARK if dice.chance(0.6) else Tissue.ORGAN, contents, 2.0, dice.between(0.4, 1))
    return organ


def _paint_vessel(canvas: Canvas, y_mm: float, x_mm: float) -> Floats:
    """The aorta or a pulmonary artery: a pool of blood whose wall is too thin for a ventricle's."""
    dice = canvas.dice
    radius_mm = dice.between(6, 18)
    vessel = canvas.ellipse(y_mm, x_mm, radius_mm, radius_mm * dice.scale(1, 1.8), dice.between(0, math.pi))
    canvas.paint(_any(canvas), vessel + dice.between(0, 5) + 2 * canvas.clouds(15))
    canvas.paint(Tissue.MUSCLE, vessel + dice.between(0.5, 2))
    canvas.paint(Tissue.LEFT_BLOOD if dice.chance(0.7) else Tissue.RIGHT_BLOOD, vessel, dice.between(0, 2))
    return vessel + 3


def _paint_chest_wall(canvas: Canvas, wall: Floats) -> None:
    """From the inside out: fat, muscle with ribs in it, more fat and muscle, the fat under the skin, and air."""
    dice = canvas.dice
    canvas.paint(Tissue.FAT, wall + dice.about(0, 2) + 2 * canvas.clouds(25), 1.0)
    canvas.paint(Tissue.MUSCLE, wall - 1, 1.0)
    muscle_mm = dice.between(10, 40)
    ribs = np.minimum(5 * (canvas.clouds(14) - 0.4), 5 - np.abs(wall - 7))
    canvas.paint(Tissue.DARK, ribs + 1)
    canvas.paint(_any(canvas), ribs - 1)
    streaks = np.minimum(dice.between(0.5, 3) - np.abs(5 * canvas.clouds(35)), wall - 5)
    canvas.paint(Tissue.FAT, np.maximum(streaks, wall - muscle_mm + 2 * canvas.clouds(25)), 1.0)
    canvas.paint(Tissue.AIR, wall - muscle_mm - dice.scale(3, 40))
