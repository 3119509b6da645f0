"""Breathing and beating, as closed-form maps from where tissue is to where it rests.

None of this is a spline, and the organs slide along the chest wall, so it shares no model with the registration.
"""

import math
from typing import NamedTuple

from stillheart.models.core.compute import kernel
from stillheart.simulator.anatomy import (
    BODY_MM,
    CAVITY_DEPTH,
    EPICARDIUM_MM,
    HEART_CENTRE_MM,
    HEART_LENGTH_MM,
    Point,
    cavity_radius_squared_mm2,
    ellipsoid,
    to_heart,
    to_patient,
)

# For each millimetre of the diaphragm's descent. A quiet breath of 10 mm then moves the heart 5 mm down and
# 1.3 mm forward, and turns it by 1.5 degrees (doi 10.1109/TMI.2004.828676).
HEART_DESCENT, HEART_ADVANCE, HEART_TURN_RAD = 0.5, 0.13, math.radians(0.15)
CHEST_EXPANSION = 0.002
# At end-systole. The base's descent is from Rogers et al., by tagging.
BASAL_DESCENT_MM, CAVITY_SHRINKAGE, RIGHT_WALL_TRAVEL_MM = 12.8, 0.3, 7.0
APICAL_TWIST_RAD, BASAL_TWIST_RAD = math.radians(10), math.radians(-4)


class Pose(NamedTuple):
    """The state of the body.

    `diaphragm_mm` is its descent. `ribs_mm` is the same signal a moment earlier, so that breathing in and
    breathing out take different paths. `contraction` runs from 0 at end-diastole to 1 at end-systole, when
    the base has come down by `descent_mm`. A cough jolts the whole body, by `jolt_mm`.
    `own_shift_mm` is how far breathing has carried this heart from where it carries the standard one.
    """

    diaphragm_mm: float = 0.0
    ribs_mm: float = 0.0
    contraction: float = 0.0
    descent_mm: float = BASAL_DESCENT_MM
    jolt_mm: Point = (0.0, 0.0, 0.0)
    own_shift_mm: Point = (0.0, 0.0, 0.0)


@kernel
def _ramp(value: float, zero_at: float, one_at: float) -> float:
    slope = 1 / (one_at - zero_at)  # a constant to the compiler, which saves a division at each point
    t = min(max(slope * (value - zero_at), 0.0), 1.0)
    return t * t * (3 - 2 * t)


@kernel
def at_rest(p: Point, pose: Pose) -> tuple[Point, bool]:
    """Where the tissue now at `p` rests, and whether it is inside the pleura."""
    p = (p[0] - pose.jolt_mm[0], p[1] - pose.jolt_mm[1], p[2] - pose.jolt_mm[2])
    in_wall = (p[0], p[1] / (1 + CHEST_EXPANSION * pose.ribs_mm) if p[1] < 0 else p[1], p[2])
    if ellipsoid(in_wall[0], in_wall[1], in_wall[2], BODY_MM) > CAVITY_DEPTH**2:
        return in_wall, False
    return _relaxed(_exhaled(_standard(p, pose.own_shift_mm), pose), pose.contraction, pose.descent_mm), True


@kernel
def _standard(p: Point, own_shift_mm: Point) -> Point:
    """Where the tissue at `p` would be in the standard subject. The lungs round the heart take up the difference."""
    x, y, z = p[0] - own_shift_mm[0], p[1] - own_shift_mm[1], p[2] - own_shift_mm[2]
    from_heart = (x - HEART_CENTRE_MM[0]) ** 2 + (y - HEART_CENTRE_MM[1]) ** 2 + (z - HEART_CENTRE_MM[2]) ** 2
    heart = _ramp(math.sqrt(from_heart), 100.0, 60.0)
    return p[0] - heart * own_shift_mm[0], p[1] - heart * own_shift_mm[1], p[2] - heart * own_shift_mm[2]


@kernel
def _exhaled(p: Point, pose: Pose) -> Point:
    """The lungs stretch between their apex and the diaphragm, and the heart rides in them as a rigid body."""
    x, y, z = p[0] - HEART_CENTRE_MM[0], p[1] - HEART_CENTRE_MM[1], p[2] - HEART_CENTRE_MM[2]
    heart = _ramp(math.sqrt(x * x + y * y + z * z), 95.0, 50.0)
    descent = heart * HEART_DESCENT + (1 - heart) * _ramp(p[2], 140.0, -50.0)
    turn = heart * HEART_TURN_RAD * pose.diaphragm_mm
    return p[0] + turn * z, p[1] + HEART_ADVANCE * pose.ribs_mm, p[2] + descent * pose.diaphragm_mm - turn * x


@kernel
def _relaxed(p: Point, contraction: float, descent_mm: float) -> Point:
    """The ventricle shortens toward a still apex and twists. Its cavity narrows and its wall keeps its volume."""
    x, y, height = to_heart(p)
    reach = (
        _ramp(math.sqrt((x + 12) ** 2 + y * y), 72.0, 48.0)
        * _ramp(height, 140.0, HEART_LENGTH_MM)
        * _ramp(height, -20.0, 0.0)
    )
    if contraction == 0 or reach == 0:
        return p
    radius = math.sqrt(x * x + y * y)
    right = _ramp(-x, EPICARDIUM_MM - 2, EPICARDIUM_MM + 14)  # the right ventricle's wall travels further
    length = 1 - contraction * descent_mm / HEART_LENGTH_MM * (1 + 0.4 * right)
    resting_height = height / length
    narrowing, cavity = 1 - CAVITY_SHRINKAGE * contraction, cavity_radius_squared_mm2(resting_height)
    scale = 1 / narrowing
    if radius**2 > cavity * narrowing**2:
        scale = math.sqrt(cavity + (radius**2 - cavity * narrowing**2) * length) / radius
    share = min(resting_height / HEART_LENGTH_MM, 1.0)
    twist = contraction * (APICAL_TWIST_RAD * (1 - share) + BASAL_TWIST_RAD * share)
    cos, sin = scale * math.cos(twist), scale * math.sin(twist)
    resting_x, resting_y = cos * x + sin * y - contraction * right * RIGHT_WALL_TRAVEL_MM, cos * y - sin * x
    return to_patient(
        (x + reach * (resting_x - x), y + reach * (resting_y - y), height + reach * (resting_height - height))
    )
