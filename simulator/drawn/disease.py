"""What disease leaves in a drawn left ventricle."""

import math

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.simulator.drawn.canvas import Canvas
from stillheart.simulator.drawn.tissues import Tissue


def territory(canvas: Canvas) -> Floats:
    """The shape of a wedge from the cavity's centre, of 45 to 250 degrees, as one artery feeds it."""
    dice = canvas.dice
    arc = canvas.facing(dice.between(0, 2 * math.pi)) - dice.between(-0.55, 0.92)
    return np.asarray(dice.scale(12, 45) * arc + dice.between(0, 2) * canvas.clouds(10))


def paint_infarct(canvas: Canvas, cavity: Floats, epicardium: Floats, wedge: Floats) -> None:
    """It grows outwards from the cavity, half the time through the whole wall. No blood may reach its core."""
    dice, wall_mm = canvas.dice, np.maximum(epicardium - cavity, 1)
    reach = 2.0 if dice.chance(0.4) else dice.between(0.25, 1.1) + dice.between(0, 0.2) * canvas.clouds(12)
    lesion = np.minimum(np.minimum(wedge, cavity + reach * wall_mm), epicardium)
    canvas.paint(Tissue.SCAR, lesion, max(dice.between(-1.5, 3), 0), min(dice.between(0.65, 1.4), 1))
    if dice.chance(0.3):
        core = np.minimum(lesion - dice.between(1, 3.5), -cavity - dice.between(-0.5, 2))
        core = np.minimum(core, wedge - dice.between(2, 10)) + dice.between(0, 1) * canvas.clouds(8)
        canvas.paint(Tissue.CLOT if dice.chance(0.85) else Tissue.FAT, core, 1.0, dice.between(0.5, 1))


def paint_fibrosis(canvas: Canvas, cavity: Floats, epicardium: Floats) -> None:
    """A layer in the middle or at the outside of the wall, mostly in the septum; or patches; or amyloid."""
    dice, wall_mm = canvas.dice, np.maximum(epicardium - cavity, 1)
    angle = dice.about(math.pi, 0.4) if dice.chance(0.6) else dice.between(0, 2 * math.pi)
    wedge = dice.scale(12, 45) * (canvas.facing(angle) - dice.between(-0.3, 0.85))
    kind = dice.between(0, 1)
    if kind < 0.6:
        middle = dice.between(0.35, 0.65) if dice.chance(0.75) else dice.between(0.7, 1)
        layer = dice.between(0.12, 0.35) * wall_mm - np.abs(cavity + middle * wall_mm)
        lesion = np.minimum(wedge, layer + dice.between(0, 1.2) * canvas.clouds(8))
    elif kind < 0.88:
        lesion = np.minimum(wedge + 8, 3 * (canvas.clouds(dice.between(6, 18)) - dice.between(0, 1)))
    else:
        lesion = cavity + dice.between(0.3, 0.9) * wall_mm
    canvas.paint(
        Tissue.SCAR, np.minimum(lesion, epicardium), max(dice.between(-1, 3), 0), min(dice.between(0.5, 1.3), 1)
    )


def paint_thrombus(canvas: Canvas, cavity: Floats, wedge: Floats) -> None:
    """It lines the cavity on an infarct, as a crescent or up to a chord. It is no part of the wall."""
    dice = canvas.dice
    lining = (cavity > 0) & (cavity < 3) & (wedge > 0)
    if not lining.any():
        return
    y_mm, x_mm = float(canvas.y_mm[lining].mean()), float(canvas.x_mm[lining].mean())
    along_mm = (canvas.y_mm * y_mm + canvas.x_mm * x_mm) / max(math.hypot(y_mm, x_mm), 1)
    chord = along_mm - along_mm[lining].max() + dice.between(4, 13)
    clot = chord + dice.between(0, 1.5) * canvas.clouds(12) - dice.between(-0.2, 0.5) * cavity
    canvas.paint(Tissue.CLOT, np.minimum(np.minimum(clot, wedge + dice.between(0, 10)), cavity), dice.between(0, 1.5))
