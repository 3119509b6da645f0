"""The shapes of a drawn heart, in any plane, and how they are painted."""

import math
from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.simulator.drawn import disease
from stillheart.simulator.drawn.canvas import Canvas, merged
from stillheart.simulator.drawn.tissues import Tissue

FAR_MM = 1000.0  # the depth of a shape that is not there is minus this


@dataclass(frozen=True)
class Heart:
    """Shapes, as in `canvas`.

    The left ventricle's `cavity` includes its papillary muscles and trabeculae, and its wall is what the cavity leaves
    of the `epicardium`. `right` is the right cavity. `others` holds atria and great vessels, which have no label.
    `blur_mm` says how far the wall slants through the slice, and `radius_mm` is about that of the cavity.
    `infarct` is the territory of one, if there is one.
    """

    cavity: Floats
    epicardium: Floats
    right: Floats
    others: Floats
    radius_mm: float
    blur_mm: float
    infarct: Floats | None = None


def short_axis(canvas: Canvas) -> Heart:
    """A slice whose wall closes, from near the apex to the base: healthy, dilated, thinned or hypertrophic."""
    dice = canvas.dice
    apical, thick = dice.chance(0.3), dice.chance(0.2)
    radius_mm = dice.between(5, 22) if apical else float(np.clip(dice.about(26, 5.5), 14, 42))
    thickness_mm = dice.between(10, 21) if thick else dice.scale(4.3, 11.5)
    if not thick and dice.chance(0.06):
        thickness_mm = dice.between(3, 4.5)
    if thick:
        radius_mm = max(4.5, radius_mm * dice.between(0.5, 0.95))
    blur_mm = dice.between(0.5, 4.5) if apical else dice.between(0, 2)
    cavity, epicardium = _ring(canvas, radius_mm, thickness_mm)
    if dice.chance(0.1):  # the septum alone is thick, and bulges into the right ventricle
        bulge = np.exp(dice.between(1.5, 5) * (canvas.facing(dice.about(math.pi, 0.3)) - 1))
        epicardium = epicardium + max(dice.between(17, 28) - thickness_mm, 0) * bulge
    infarct = disease.territory(canvas) if dice.chance(canvas.infarct_share) else None
    if infarct is not None and dice.chance(0.35):  # an old one has thinned, from within or without
        lost_mm = np.maximum(epicardium - cavity - dice.between(2.8, 5.5), 0) * canvas.cover(infarct, dice.scale(1, 14))
        within = min(dice.between(0, 1.4), 1)
        cavity, epicardium = cavity + within * lost_mm, epicardium - (1 - within) * lost_mm
    right = _right_ventricle(canvas, epicardium, radius_mm + thickness_mm, apical)
    return Heart(cavity, epicardium, right, _absent(canvas), radius_mm, blur_mm, infarct)


def very_apex(canvas: Canvas) -> Heart:
    """A cap of muscle with no cavity."""
    radius_mm = canvas.dice.between(7, 22)
    epicardium = _ring(canvas, radius_mm / 2, radius_mm / 2)[1]
    right = _right_ventricle(canvas, epicardium, radius_mm, apical=True)
    return Heart(_absent(canvas), epicardium, right, _absent(canvas), radius_mm, canvas.dice.between(2, 7))


def outflow_tract(canvas: Canvas) -> Heart:
    """A slice so far towards the base that the cavity opens into the aorta, and the wall is a crescent."""
    dice = canvas.dice
    radius_mm, thickness_mm = dice.between(17, 31), dice.scale(5, 13)
    cavity, epicardium = _ring(canvas, radius_mm, thickness_mm)
    angle, reach_mm = dice.about(-2.4, 0.35), radius_mm * dice.between(0.7, 1.2)
    y_mm, x_mm = reach_mm * math.sin(angle), reach_mm * math.cos(angle)
    tract = canvas.ellipse(y_mm, x_mm, dice.between(11, 22), thickness_mm + dice.between(12, 24), angle)
    cavity = merged(cavity, tract, dice.between(2, 8))
    right = _right_ventricle(canvas, np.maximum(epicardium, cavity), radius_mm + thickness_mm + 5, apical=False)
    return Heart(cavity, epicardium, right, _absent(canvas), radius_mm, dice.between(0.5, 3))


def long_axis(canvas: Canvas) -> Heart:
    """A view of two, three or four chambers: a horseshoe of wall that is open to the left atrium."""
    dice = canvas.dice
    radius_mm, length_mm, thickness_mm = dice.between(15, 32), dice.between(52, 85), dice.scale(5, 15)
    valve_mm, atrium_mm = dice.between(20, 35), dice.between(16, 30)
    side = -1 if dice.chance(0.5) else 1
    beyond_valve_mm = side * canvas.y_mm - valve_mm
    middle_mm = side * (valve_mm - dice.between(10, 25))
    inner = canvas.ellipse(middle_mm, 0, length_mm, radius_mm)
    outer = inner + thickness_mm * np.exp(0.15 * canvas.clouds(35)) * np.clip(1.15 + beyond_valve_mm / 150, 0.4, 1)
    epicardium = np.minimum(outer, -beyond_valve_mm)
    others = canvas.ellipse(side * (valve_mm + atrium_mm * dice.between(0.5, 1)), 0, atrium_mm, dice.between(18, 30))
    right = _absent(canvas)
    if dice.chance(0.65):
        x_mm, width_mm = -radius_mm - thickness_mm, dice.between(15, 40)
        right = canvas.ellipse(middle_mm, x_mm, length_mm * dice.between(0.6, 0.95), width_mm)
        right = np.minimum(np.minimum(right, -outer), np.minimum(-beyond_valve_mm, -canvas.x_mm))
        atrium = canvas.ellipse(side * (valve_mm + atrium_mm), x_mm - width_mm / 2, atrium_mm, dice.between(12, 24))
        others = np.maximum(others, atrium)
    return Heart(np.minimum(inner, 2 - beyond_valve_mm), epicardium, right, others, radius_mm, dice.between(0, 2))


def atria(canvas: Canvas) -> Heart:
    """A slice beyond the valves, where all the pools have thin walls."""
    dice, pools = canvas.dice, _absent(canvas)
    for y_mm, x_mm, size_mm in ((5, 10, 24), (-30, -15, 15), (15, -42, 23), (-52, -35, 16)):
        height_mm, width_mm = size_mm * dice.between(0.6, 1.3), size_mm * dice.between(0.6, 1.3)
        pool = canvas.ellipse(dice.about(y_mm, 7), dice.about(x_mm, 7), height_mm, width_mm, dice.about(0, 1))
        pools = np.maximum(pool, np.minimum(pools, -pool - dice.between(1, 5)))
    return Heart(_absent(canvas), _absent(canvas), _absent(canvas), pools + canvas.clouds(15), 20.0, dice.between(0, 3))


def outline(canvas: Canvas, heart: Heart) -> Floats:
    """The shape of all the chambers with their walls."""
    right_wall_mm = canvas.dice.scale(1.2, 4.5) * np.exp(0.25 * canvas.clouds(20))
    thin_walled = np.maximum(heart.cavity, heart.others) + 1.5
    return np.maximum(merged(heart.epicardium, heart.right + right_wall_mm, 2.0), thin_walled)


def paint_coverings(canvas: Canvas, heart: Heart, outer: Floats) -> None:
    """The pericardium, with fat outside it, and fluid and fat inside it. Fat gathers in the grooves."""
    dice, blur_mm = canvas.dice, heart.blur_mm
    grooves = merged(heart.epicardium, heart.right + 2, dice.between(3, 22))
    lateral_mm = dice.between(0, 5) * (canvas.facing(0) + 0.5)  # the lateral wall often lies bare against the lung
    fat_mm = dice.about(1, 2.5) + dice.between(0.5, 3.5) * canvas.clouds(dice.between(20, 50)) - lateral_mm
    fat = np.maximum(grooves, outer) + fat_mm
    sac = np.maximum(fat, outer)
    if dice.chance(0.6):
        pads_mm = dice.about(2, 5) + dice.between(1, 7) * canvas.clouds(45) - 2 * lateral_mm
        canvas.paint(Tissue.FAT, sac + pads_mm, blur_mm)
    if dice.chance(0.3):
        sac = sac + np.maximum(dice.scale(0.5, 10) * (dice.between(0, 1) + 0.7 * canvas.clouds(50)), 0)
    if dice.chance(0.6):
        canvas.paint(Tissue.DARK if dice.chance(0.6) else Tissue.ORGAN, sac + dice.between(0.5, 2), blur_mm)
    canvas.paint(Tissue.FLUID, sac - 0.5, blur_mm, canvas.cover(sac - np.maximum(fat, outer) - 1))
    canvas.paint(Tissue.FAT, fat, blur_mm, canvas.cover(fat - outer - 1))
    coronaries = np.minimum(2 * (canvas.clouds(5) - 1.6), np.minimum(fat - 1, -outer))
    canvas.paint(Tissue.LEFT_BLOOD, coronaries)


def paint_heart(canvas: Canvas, heart: Heart, outer: Floats) -> None:
    """The muscle, its lesions, the blood, and the muscle that stands in the blood."""
    dice = canvas.dice
    blur_mm = heart.blur_mm * np.exp(0.4 * canvas.clouds(35))
    canvas.paint(Tissue.MYOCARDIUM, outer, blur_mm)
    if heart.infarct is not None:
        disease.paint_infarct(canvas, heart.cavity, heart.epicardium, heart.infarct)
    elif dice.chance(0.3 + 0.4 * (np.max(heart.epicardium - heart.cavity) > 18)):
        disease.paint_fibrosis(canvas, heart.cavity, heart.epicardium)
    canvas.paint(Tissue.RIGHT_BLOOD, heart.right, blur_mm)
    canvas.paint(Tissue.LEFT_BLOOD, np.maximum(heart.cavity, heart.others), blur_mm)
    if dice.chance(0.3):  # blood that swirls loses signal
        swirls = np.clip(dice.between(0.05, 0.3) * canvas.clouds(dice.between(8, 30)), 0, 0.6)
        canvas.paint(Tissue.DARK, np.maximum(heart.cavity, heart.right) - 1, 2.0, swirls)

    strands = 2 * (canvas.clouds(dice.between(3, 7)) - dice.between(-0.3, 1.5))
    on_the_free_wall = np.minimum(dice.between(2, 14) - heart.right, -heart.epicardium - dice.between(0, 6))
    in_the_right = np.minimum(np.minimum(strands, on_the_free_wall), heart.right + 1)
    canvas.paint(Tissue.MYOCARDIUM, in_the_right, 1.0, dice.between(0.3, 1))
    if dice.chance(0.75):
        _paint_trabeculae(canvas, heart)
    if dice.chance(0.75):
        canvas.paint(Tissue.MYOCARDIUM, _papillary_muscles(canvas, heart), dice.between(0, 2), dice.between(0.7, 1))
    if heart.infarct is not None and dice.chance(0.18):
        disease.paint_thrombus(canvas, heart.cavity, heart.infarct)


def _absent(canvas: Canvas) -> Floats:
    return np.full(canvas.x_mm.shape, -FAR_MM, np.float32)


def _ring(canvas: Canvas, radius_mm: float, thickness_mm: float) -> tuple[Floats, Floats]:
    """The cavity and the epicardium. The septum may be thick or flattened, and an old infarct thins a stretch."""
    dice = canvas.dice
    oval = math.exp(dice.about(0, 0.07))
    cavity = canvas.ellipse(0, 0, radius_mm * oval, radius_mm / oval, dice.between(0, math.pi))
    if dice.chance(0.15):
        cavity = -merged(-cavity, -canvas.x_mm - radius_mm * dice.between(0.6, 1), radius_mm / 4)
    log_thickness = dice.between(0.03, 0.15) * canvas.clouds(28) + dice.about(0.1, 0.13) * canvas.facing(math.pi)
    if dice.chance(0.2):
        stretch = np.exp(dice.between(1, 4) * (canvas.facing(dice.between(0, 2 * math.pi)) - 1))
        log_thickness += dice.between(-0.9, 0.7) * stretch
    wall_mm = np.clip(thickness_mm * np.exp(log_thickness), 3, 30)
    # The outside of a heart is smoother than its inside, so most of the unevenness goes inwards.
    inwards_mm = np.minimum(dice.between(0.3, 0.8) * (wall_mm - thickness_mm), radius_mm / 3)
    cavity -= inwards_mm
    return cavity, np.asarray(cavity + wall_mm)


def _right_ventricle(canvas: Canvas, left: Floats, radius_mm: float, apical: bool) -> Floats:
    """A crescent against the `left` ventricle, whose outer radius is given, with a corner at the diaphragm."""
    dice = canvas.dice
    if dice.chance(0.35 if apical else 0.02):
        return _absent(canvas)
    depth_mm = dice.between(3, 20) if apical else dice.between(8, 42)
    height_mm = radius_mm * (dice.between(0.5, 1.05) if apical else dice.between(0.8, 1.35))
    if dice.chance(0.12):  # it is dilated, and may form the apex
        depth_mm, height_mm = depth_mm + dice.between(8, 20), height_mm + dice.between(3, 15)
    x_mm = -radius_mm * dice.between(0.45, 0.9)
    y_mm = radius_mm * dice.about(0.05, 0.15)
    right = canvas.ellipse(y_mm, x_mm, height_mm, radius_mm + depth_mm + x_mm, dice.about(0, 0.3))
    if dice.chance(0.6):
        corner = canvas.ellipse(
            height_mm * dice.between(0.3, 0.7), -radius_mm - depth_mm / 3, height_mm / 3, depth_mm * 0.9, -0.3
        )
        right = merged(right, corner, dice.between(3, 14)) - 1
    if not apical and dice.chance(0.25):
        tract = canvas.ellipse(-radius_mm * dice.between(0.9, 1.4), -radius_mm * dice.between(0.2, 0.8), 18, 14)
        right = merged(right, tract + dice.between(-5, 3), 10)
    right = right + dice.between(0, 1.5) * canvas.clouds(15)
    right = np.minimum(right, 0.3 * radius_mm - canvas.x_mm)
    return -merged(-right, left, dice.between(0.1, 2))


def _paint_trabeculae(canvas: Canvas, heart: Heart) -> None:
    """Strands on the lateral wall, and fewer on the septum. Those too fine to be seen singly form a grey layer."""
    dice = canvas.dice
    lateral = np.clip(0.6 + canvas.x_mm / heart.radius_mm * dice.between(0.2, 0.8), 0, 1.3)
    reach_mm = heart.radius_mm * dice.between(0.1, 0.42) * lateral * np.exp(0.3 * canvas.clouds(15))
    if dice.chance(0.75):
        layer = np.minimum(dice.between(0.3, 1.2) + dice.between(0.2, 0.7) * reach_mm - heart.cavity, heart.cavity + 1)
        mottled = np.clip(dice.between(0.2, 0.7) + 0.15 * canvas.clouds(5), 0, 1)
        canvas.paint(Tissue.MYOCARDIUM, layer, dice.between(0, 2), mottled)
    strands = 2 * (canvas.clouds(dice.between(2.5, 6)) - dice.between(-0.5, 0.9))
    trabeculae = np.minimum(np.minimum(strands, reach_mm - heart.cavity), heart.cavity + 1)
    canvas.paint(Tissue.MYOCARDIUM, trabeculae, 1.0, dice.between(0.25, 0.85))


def _papillary_muscles(canvas: Canvas, heart: Heart) -> Floats:
    """Two groups, in front of and behind the lateral wall, which they may touch."""
    dice, muscles = canvas.dice, _absent(canvas)
    for group in (dice.about(-0.8, 0.3), dice.about(1.0, 0.3)):
        for _ in range(dice.count(1, 3)):
            angle, size_mm = dice.about(group, 0.25), dice.between(1.2, 3.5 + 0.14 * heart.radius_mm)
            reach_mm = max(heart.radius_mm * dice.between(0.6, 1.05) - size_mm, 0.6 * heart.radius_mm)
            y_mm, x_mm = reach_mm * math.sin(angle), reach_mm * math.cos(angle)
            one = canvas.ellipse(y_mm, x_mm, size_mm, size_mm * dice.scale(0.6, 1.6), dice.between(0, math.pi))
            muscles = np.maximum(muscles, one)
    return np.minimum(muscles + 0.5 * canvas.clouds(4), heart.cavity + 1)
