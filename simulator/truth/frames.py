"""What a simulated scan really shows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.simulator.acquisition.protocol import Shot
from stillheart.simulator.acquisition.scanner import Scanner, image_of
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.phantom.motion import Pose
from stillheart.simulator.phantom.physiology import Physiology
from stillheart.simulator.phantom.thorax import THICKNESS_MM, section

MAX_CONTRACTION_ERROR = 0.3  # of the way from diastole to systole; the cavity's edge is then 2 mm from its place
MAX_JOLT_MM = THICKNESS_MM / 2


@dataclass(frozen=True)
class Truth:
    """Arrays whose axes start (slice, frame), apart from `pixel_mm`, the tables by `Tissue` and what follows them.

    Attributes
    ----------
    tissue
        The `Tissue` at the centre of each pixel, as acquired.
    material_mm
        (slice, frame, 3, row, column): the patient position at which that tissue rests.
    still_tissue, still_images
        The tissue and the noise-free magnitude with no breathing, a steady pulse and no coil shading.
    bad_frames
        Those that do not belong: at the wrong phase of the beat, in a cough, striped, or of noise. A frame that
        breathing has only carried far away is not bad.
    t1_ms_by_tissue
        What a correct map shows. For MOLLI it is the Look-Locker value of the noise-free curve after full recovery.
    true_t1_ms_by_tissue
        The T1 itself when the scan starts, with any agent that is there by then.
    ecv_by_tissue
        The extracellular fraction, from 0 to 1.
    baseline_t1_ms
        The true T1 of the normal wall and of the left ventricle's blood, which a first pass starts from.
    """

    pixel_mm: Doubles
    time_s: Doubles
    trigger_ms: Doubles
    ti_ms: Doubles
    tissue: NDArray[np.uint8]
    material_mm: Floats
    still_tissue: NDArray[np.uint8]
    still_images: Floats
    bad_frames: Mask
    t1_ms_by_tissue: Doubles
    true_t1_ms_by_tissue: Doubles
    flow_ml_min_g_by_tissue: Doubles
    ecv_by_tissue: Doubles
    baseline_t1_ms: Doubles
    haematocrit: float


def is_bad(shot: Shot, physiology: Physiology) -> bool:
    """Whether a frame shows something that no motion in its plane can turn into what was planned."""
    pose = physiology.pose(shot.time_s)
    off_phase = abs(pose.contraction - physiology.planned_contraction(shot.trigger_ms)) > MAX_CONTRACTION_ERROR
    return off_phase or math.hypot(*pose.jolt_mm) > MAX_JOLT_MM or shot.interference is not None


def truth_of(scanner: Scanner) -> Truth:
    """The truth of every frame. `ti_ms` is NaN where there is no inversion."""
    protocol, physiology, shape = scanner.protocol, scanner.physiology, scanner.sampling.shape
    subject, tissues = physiology.subject, scanner.patient.tissues
    shots = sorted(protocol.shots, key=lambda shot: shot.counters["slice"])
    seen, still_tissues, still_images, last_view = [], [], [], None
    for shot in shots:
        plane = scanner.plane_of(shot)
        view = (*plane.position_mm, *plane.normal, shot.trigger_ms)
        if view != last_view:  # most frames share the still section of the one before
            last_view = view
            pose = Pose(
                contraction=physiology.planned_contraction(shot.trigger_ms), descent_mm=float(subject.descent_mm)
            )
            still = section(plane, shape, pose, subject.lesions)
            still_tissue = section(plane, shape, pose, subject.lesions, fineness=1, layers=1).tissue[0]
        seen.append(section(plane, shape, physiology.pose(shot.time_s), subject.lesions, fineness=1, layers=1))
        still_tissues.append(still_tissue)
        still_images.append(np.abs(image_of(shot, still)))

    def by_slice(of_shots: list[Any]) -> NDArray[Any]:
        return np.reshape(of_shots, (len(protocol.planes), -1, *np.shape(of_shots[0])))

    return Truth(
        pixel_mm=np.array(protocol.planes[0].pixel_mm(shape)),
        time_s=by_slice([shot.time_s for shot in shots]),
        trigger_ms=by_slice([shot.trigger_ms for shot in shots]),
        ti_ms=by_slice([np.nan if shot.ti_ms is None else shot.ti_ms for shot in shots]),
        tissue=by_slice([each.tissue[0] for each in seen]),
        material_mm=by_slice([each.material_mm[0].transpose(2, 0, 1) for each in seen]),
        still_tissue=by_slice(still_tissues),
        still_images=by_slice(still_images),
        bad_frames=by_slice([is_bad(shot, physiology) for shot in shots]),
        t1_ms_by_tissue=protocol.t1_ms,
        true_t1_ms_by_tissue=protocol.true_t1_ms,
        flow_ml_min_g_by_tissue=protocol.flow_ml_min_g,
        ecv_by_tissue=tissues.ecv,
        baseline_t1_ms=protocol.true_t1_ms[[Tissue.MYOCARDIUM, Tissue.LEFT_BLOOD]],
        haematocrit=tissues.haematocrit,
    )
