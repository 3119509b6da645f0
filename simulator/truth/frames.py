"""What a simulated scan really shows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.simulator.acquisition.scanner import Scanner, image_of
from stillheart.simulator.phantom.motion import Pose
from stillheart.simulator.phantom.physiology import contraction
from stillheart.simulator.phantom.thorax import section


@dataclass(frozen=True)
class Truth:
    """Arrays whose axes start (slice, frame), apart from `pixel_mm` and the tables by `Tissue`.

    Attributes
    ----------
    tissue
        The `Tissue` at the centre of each pixel, as acquired.
    material_mm
        (slice, frame, 3, row, column): the patient position at which that tissue rests.
    still_tissue, still_images
        The tissue and the noise-free magnitude with no breathing, a steady pulse and no coil shading.
    """

    pixel_mm: Doubles
    time_s: Doubles
    trigger_ms: Doubles
    ti_ms: Doubles
    tissue: NDArray[np.uint8]
    material_mm: Floats
    still_tissue: NDArray[np.uint8]
    still_images: Floats
    t1_ms_by_tissue: Doubles
    flow_ml_min_g_by_tissue: Doubles


def truth_of(scanner: Scanner) -> Truth:
    """The truth of every frame. `ti_ms` is NaN where there is no inversion."""
    protocol, subject, shape = scanner.protocol, scanner.physiology.subject, scanner.sampling.shape
    rows, still_at = [], None
    for shot in sorted(protocol.shots, key=lambda shot: shot.counters["slice"]):
        plane = scanner.plane_of(shot)
        if still_at != (still_at := (*plane.position_mm, *plane.normal, shot.trigger_ms)):
            pose = Pose(
                contraction=contraction(shot.trigger_ms / 1000, 60 / subject.heart_rate_bpm),
                descent_mm=float(subject.descent_mm),
            )
            view = (plane, shape, pose, subject.lesions)
            still, still_tissue = section(*view), section(*view, fineness=1, layers=1).tissue[0]
        seen = section(plane, shape, scanner.physiology.pose(shot.time_s), subject.lesions, fineness=1, layers=1)
        rows.append(
            (
                shot.time_s,
                shot.trigger_ms,
                np.nan if shot.ti_ms is None else shot.ti_ms,
                seen.tissue[0],
                seen.material_mm[0].transpose(2, 0, 1),
                still_tissue,
                np.abs(image_of(shot, still)),
            )
        )
    columns = [np.reshape(column, (len(protocol.planes), -1, *np.shape(column[0]))) for column in zip(*rows)]
    pixel_mm = np.array(protocol.planes[0].pixel_mm(shape))
    return Truth(pixel_mm, *columns, protocol.t1_ms, protocol.flow_ml_min_g)  # type: ignore[call-arg]
