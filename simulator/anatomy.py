"""The thorax at rest: end-expiration and end-diastole. Positions are LPS millimetres from the isocentre.

Heart coordinates are x toward the lateral wall, y toward the anterior wall, and height above the apex.
"""

import math
from enum import IntEnum

import numpy as np

from stillheart.models.core.compute import kernel


class Tissue(IntEnum):
    """What a point is made of."""

    AIR = 0
    FAT = 1
    MUSCLE = 2
    RIB = 3
    LUNG = 4
    LIVER = 5
    VESSEL = 6
    STOMACH = 7
    RIGHT_BLOOD = 8
    LEFT_BLOOD = 9
    RIGHT_WALL = 10
    PAPILLARY = 11
    MYOCARDIUM = 12
    TRANSMURAL_DEFECT = 13
    SUBENDOCARDIAL_DEFECT = 14
    SCAR = 15


FIRST_WALL_TISSUE = Tissue.MYOCARDIUM  # it and all after it are the left ventricle's wall
Point = tuple[float, float, float]

BODY_MM = (135.0, 100.0, 170.0)  # semi-axes
CAVITY_DEPTH = 0.84  # the pleura, as a share of the way from the centre to the skin
HEART_LENGTH_MM = 90.0
EPICARDIUM_MM, ENDOCARDIUM_MM, WALL_AT_APEX_MM, WIDEST_AT_MM = 33.0, 23.5, 8.0, 65.0
# `lesions` is false for none, true for those that run the wall's whole length, or this for short ones.
FOCAL_LESIONS = 2
FOCAL_HEIGHT_MM, FOCAL_LENGTH_MM = 50.0, 10.0

_up = np.array([-0.62, 0.58, 0.53]) / math.hypot(0.62, 0.58, 0.53)
_lateral = np.array([0.68, 0.73, 0.0]) - np.dot([0.68, 0.73, 0.0], _up) * _up
_lateral /= np.linalg.norm(_lateral)
HEART_AXES = np.array([_lateral, np.cross(_lateral, _up), _up])
HEART_CENTRE_MM = np.array([22.0, -14.0, 16.0])
APEX_MM = HEART_CENTRE_MM - HEART_LENGTH_MM / 2 * _up


@kernel
def ellipsoid(x: float, y: float, z: float, semi_axes: Point) -> float:
    """Below one inside an ellipsoid about the origin."""
    # The axes are constants, so the compiler does these divisions.
    return x * x * (1 / semi_axes[0] ** 2) + y * y * (1 / semi_axes[1] ** 2) + z * z * (1 / semi_axes[2] ** 2)


@kernel
def to_heart(p: Point) -> Point:
    """Heart coordinates from patient coordinates."""
    x, y, z, a = p[0] - APEX_MM[0], p[1] - APEX_MM[1], p[2] - APEX_MM[2], HEART_AXES
    return (
        a[0, 0] * x + a[0, 1] * y + a[0, 2] * z,
        a[1, 0] * x + a[1, 1] * y + a[1, 2] * z,
        a[2, 0] * x + a[2, 1] * y + a[2, 2] * z,
    )


@kernel
def to_patient(h: Point) -> Point:
    """Patient coordinates from heart coordinates."""
    x, y, z, a = h[0], h[1], h[2], HEART_AXES
    return (
        APEX_MM[0] + a[0, 0] * x + a[1, 0] * y + a[2, 0] * z,
        APEX_MM[1] + a[0, 1] * x + a[1, 1] * y + a[2, 1] * z,
        APEX_MM[2] + a[0, 2] * x + a[1, 2] * y + a[2, 2] * z,
    )


@kernel
def cavity_radius_squared_mm2(height_mm: float) -> float:
    """The square of the left ventricle's inner radius at a height; zero below the cavity."""
    return ENDOCARDIUM_MM**2 * max(1 - ((height_mm - WIDEST_AT_MM) / (WIDEST_AT_MM - WALL_AT_APEX_MM)) ** 2, 0.0)


@kernel
def texture(p: Point) -> float:
    """A mottle between -1 and 1, with a grain of about a centimetre, that moves with the tissue."""
    x, y, z = p
    return math.sin(0.31 * x + 0.12 * z + 2 * math.sin(0.13 * y + 0.07 * z)) * math.sin(0.27 * y - 0.23 * z + 0.09 * x)


@kernel
def chest_wall(p: Point) -> Tissue:
    """The tissue at a point outside the pleura."""
    depth = math.sqrt(ellipsoid(p[0], p[1], p[2], BODY_MM))
    if depth > 1:
        return Tissue.AIR
    if depth > 0.94:
        return Tissue.FAT
    return Tissue.RIB if 0.86 < depth < 0.91 and (p[2] - 0.3 * p[1]) % 26 < 10 else Tissue.MUSCLE


@kernel
def organs(p: Point, mottle: float, lesions: int) -> Tissue:
    """The tissue at a point inside the pleura."""
    heart = _heart(to_heart(p), mottle, lesions)
    if heart != Tissue.AIR:
        return heart
    x, y, z = p
    if (x - 22) ** 2 + (y - 52) ** 2 < 11**2:
        return Tissue.LEFT_BLOOD  # the descending aorta
    if z < -22 - ((x + 30) / 22) ** 2 - (y / 18) ** 2:
        if ellipsoid(x - 55, y - 10, z + 78, (26.0, 30.0, 24.0)) < 1:
            return Tissue.STOMACH
        return Tissue.VESSEL if mottle > 0.88 else Tissue.LIVER
    return Tissue.VESSEL if mottle > 0.96 else Tissue.LUNG


@kernel
def _heart(h: Point, mottle: float, lesions: int) -> Tissue:
    """AIR outside the heart and its fat."""
    x, y, height = h
    if height > HEART_LENGTH_MM:
        if ellipsoid(x, y, height - HEART_LENGTH_MM - 10, (24.0, 24.0, 26.0)) < 1:
            return Tissue.LEFT_BLOOD
        right_atrium = ellipsoid(x + 42, y, height - HEART_LENGTH_MM - 8, (18.0, 24.0, 24.0))
        return Tissue.RIGHT_BLOOD if right_atrium < 1 else Tissue.AIR
    z, radius_squared = height - WIDEST_AT_MM, x * x + y * y
    if radius_squared < cavity_radius_squared_mm2(height):
        papillary = 25 < height < 62 and (x - 11) ** 2 + (abs(y) - 11) ** 2 < 4.5**2
        return Tissue.PAPILLARY if papillary else Tissue.LEFT_BLOOD
    left = ellipsoid(x, y, z, (EPICARDIUM_MM, EPICARDIUM_MM, WIDEST_AT_MM))
    if left < 1:
        spared = not lesions or (lesions == FOCAL_LESIONS and abs(height - FOCAL_HEIGHT_MM) > FOCAL_LENGTH_MM / 2)
        return Tissue.MYOCARDIUM if spared else _wall(x, y, height)
    if ellipsoid(x + 24, y, z - 3, (33.0, 35.0, 50.0)) < 1:
        return Tissue.RIGHT_BLOOD
    right = ellipsoid(x + 24, y, z - 3, (37.0, 39.0, 54.0))
    if right < 1:
        return Tissue.RIGHT_WALL
    return Tissue.FAT if min(left, right) < 1.12 + 0.1 * mottle else Tissue.AIR


@kernel
def _wall(x: float, y: float, height: float) -> Tissue:
    """An inferior transmural defect, a lateral subendocardial one, and a small anterior scar."""
    if y < -1.4 * abs(x):
        return Tissue.TRANSMURAL_DEFECT
    inner = math.hypot(x, y) < math.sqrt(cavity_radius_squared_mm2(height)) + 5
    if inner and x > 1.4 * abs(y):
        return Tissue.SUBENDOCARDIAL_DEFECT
    return Tissue.SCAR if inner and y > 3 * abs(x) else Tissue.MYOCARDIUM
