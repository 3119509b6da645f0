"""Where the heart was at each frame, and how far each slice was from the muscle that it should show."""

import numpy as np
from scipy import signal

from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles
from stillheart.simulator import anatomy
from stillheart.simulator.acquisition.protocol import Shot
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.phantom.motion import Pose, at_rest
from stillheart.simulator.truth.tracking import drift_mm, ring_mm, where_mm

N_POINTS = 8
TROUGH_STEP_S = 0.1
WALL_HEIGHTS_MM = (1.0, anatomy.HEART_LENGTH_MM)


def heart_shift_mm(scanner: Scanner) -> Doubles:
    """How far breathing has carried the centre of the left ventricle from rest, as (slice, frame, 3) in LPS."""
    pose = scanner.physiology.pose
    return np.array([[drift_mm(pose(shot.time_s)) for shot in shots] for shots in _slices(scanner)])


def end_expiration(scout: Scanner) -> Pose:
    """The body in the median trough of a scout's breaths, or at rest if there is none."""
    shots = scout.protocol.shots
    poses = [scout.physiology.pose(time_s) for time_s in np.arange(shots[0].time_s, shots[-1].time_s, TROUGH_STEP_S)]
    (troughs,) = signal.argrelmin(np.array([pose.diaphragm_mm for pose in poses]))
    ordered = sorted((poses[n] for n in troughs), key=lambda pose: pose.diaphragm_mm)
    return ordered[len(ordered) // 2] if ordered else Pose()


def muscle_mm(scanner: Scanner, *, at_diastole: bool = False, scout: Scanner | None = None) -> Doubles:
    """Where the muscle that each short-axis slice should show is at each frame, as (slice, frame, point, 3).

    That muscle is the mid-wall ring that lies in the planned slice at the `scout`'s end-expiration, or without one at
    rest. The heart is contracted as in the slice's first frame or, with `at_diastole`, not at all, as tags are laid.
    """
    exhaled = end_expiration(scout) if scout else Pose()
    pose, slices = scanner.physiology.pose, []
    for planned, shots in zip(scanner.protocol.planes, _slices(scanner)):
        first = pose(shots[0].time_s)
        contraction = 0.0 if at_diastole else first.contraction
        resting_mm = _resting_ring_mm(planned, exhaled._replace(contraction=contraction, descent_mm=first.descent_mm))
        poses = [pose(shot.time_s) for shot in shots]
        slices.append([[where_mm(point_mm, now) for point_mm in resting_mm] for now in poses])
    return np.array(slices)


def off_plane_mm(scanner: Scanner, points_mm: Doubles, *, steered: bool = True) -> Doubles:
    """The signed distances (slice, frame, point) of `muscle_mm` from each frame's plane: as acquired, or as planned."""
    distances_mm = np.empty(points_mm.shape[:3])
    for number, shots in enumerate(_slices(scanner)):
        for frame, shot in enumerate(shots):
            plane = scanner.plane_of(shot) if steered else scanner.protocol.planes[number]
            distances_mm[number, frame] = (points_mm[number, frame] - plane.position_mm) @ plane.normal
    return distances_mm


def _slices(scanner: Scanner) -> list[list[Shot]]:
    shots = scanner.protocol.shots
    return [[shot for shot in shots if shot.counters["slice"] == n] for n in range(len(scanner.protocol.planes))]


def _resting_ring_mm(plane: SlicePlane, pose: Pose) -> Doubles:
    """Where the mid-wall tissue rests that a short-axis plane cuts in a pose, as (point, 3)."""
    height_mm = anatomy.HEART_LENGTH_MM / 2
    for _ in range(4):
        points_mm = ring_mm(height_mm, pose, N_POINTS)
        above_mm = (points_mm - plane.position_mm) @ plane.normal
        height_mm = float(np.clip(height_mm - above_mm.mean(), *WALL_HEIGHTS_MM))
    return np.array([at_rest(tuple(point_mm), pose)[0] for point_mm in points_mm - np.outer(above_mm, plane.normal)])
