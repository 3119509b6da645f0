"""Tracking, judged against the phantom's own motion."""

import dataclasses

import numpy as np
from scipy import ndimage

from stillheart.models import MotionModel
from stillheart.models.core.arrays import Doubles
from stillheart.simulator import anatomy
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.acquisition.tagging import COMB_HEIGHTS_MM
from stillheart.simulator.phantom import thorax
from stillheart.simulator.phantom.motion import Pose, at_rest

RING_POINTS = 24
NULLING_DELAYS_MS = (60.0, 216.0, 372.0)  # 156 ms apart, as in the paper
NULLING_BAND_SD_MM = 5.0
NULLING_SHAPE = (144, 192)
N_SECTORS = 6


def rings_mm(scanner: Scanner) -> Doubles:
    """The patient positions (tag, phase, point, 3) of the mid-wall tissue of each tag plane."""
    protocol = scanner.protocol
    poses = [scanner.physiology.pose(shot.time_s) for shot in protocol.shots if shot.counters["slice"] == 0]
    return np.array([[ring_mm(height_mm, pose) for pose in poses] for height_mm in protocol.tag_heights_mm])


def plane_errors_mm(model: MotionModel, rings: Doubles) -> Doubles:
    """The RMS distance (tag, phase) of each ring from the plane that is nearest to it in the first phase."""
    away_mm = np.einsum("kptqx,ptx->kptq", rings[:, None] - model.position_mm[:, :, None], model.normal)
    errors_mm = np.sqrt(np.mean(away_mm**2, axis=-1))
    return np.asarray(errors_mm[np.arange(len(rings)), errors_mm[:, :, 0].argmin(axis=1)])


def nulling_variation_percent(scanner: Scanner, model: MotionModel | None) -> float:
    """The paper's test of tracking: a saturated basal band is imaged three times in one beat.

    The signal is the share of the wall's magnetisation that the band has removed, in six sectors. The result is its
    mean absolute change from that of the resting slice. Without a `model`, the slice stays where it was planned.
    """
    height_mm = COMB_HEIGHTS_MM[-1]
    physiology, start_s = scanner.physiology, float(scanner.physiology.beats_s[0])
    planned = thorax.short_axis(height_mm / anatomy.HEART_LENGTH_MM)
    planned = dataclasses.replace(planned, position_mm=planned.position_mm + drift_mm(physiology.pose(start_s)))

    def removed(delay_ms: float) -> Doubles:
        plane = model.pose(planned, delay_ms).plane if model else planned
        seen = thorax.section(plane, NULLING_SHAPE, physiology.pose(start_s + delay_ms / 1000), lesions=False)
        x, y, height = (
            anatomy.HEART_AXES @ (seen.material_mm[seen.tissue >= anatomy.FIRST_WALL_TISSUE] - anatomy.APEX_MM).T
        )
        sector = np.floor(N_SECTORS * np.arctan2(y, x) / (2 * np.pi)) % N_SECTORS
        band = np.exp(-0.5 * ((height - height_mm) / NULLING_BAND_SD_MM) ** 2)
        return np.asarray(np.nan_to_num(ndimage.mean(band, sector, range(N_SECTORS))))

    return float(100 * np.mean(np.abs(np.array([removed(delay) for delay in NULLING_DELAYS_MS]) / removed(0.0) - 1)))


def drift_mm(pose: Pose) -> Doubles:
    """How far the heart lies from its resting place at end-diastole."""
    return np.asarray(where_mm(anatomy.HEART_CENTRE_MM, pose._replace(contraction=0.0)) - anatomy.HEART_CENTRE_MM)


def ring_mm(height_mm: float, pose: Pose, n_points: int = RING_POINTS) -> Doubles:
    """The patient positions (point, 3) of the mid-wall tissue that rests at a height above the apex."""
    outer_mm = anatomy.EPICARDIUM_MM * np.sqrt(1 - (height_mm / anatomy.WIDEST_AT_MM - 1) ** 2)
    radius_mm = (outer_mm + np.sqrt(anatomy.cavity_radius_squared_mm2(height_mm))) / 2
    angles = np.linspace(0, 2 * np.pi, n_points, endpoint=False)
    resting = [anatomy.to_patient((radius_mm * np.cos(a), radius_mm * np.sin(a), height_mm)) for a in angles]
    return np.array([where_mm(np.array(point_mm), pose) for point_mm in resting])


def where_mm(resting_mm: Doubles, pose: Pose) -> Doubles:
    """The inverse of `at_rest`, by fixed-point iteration."""
    point_mm = resting_mm
    for _ in range(20):
        point_mm = point_mm + 0.8 * (resting_mm - at_rest(tuple(point_mm), pose)[0])
    return point_mm
