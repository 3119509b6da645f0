"""A registration of low-rank frames, held against one of the frames themselves.

Motion that the low-rank part has absorbed as contrast is never corrected. It can look like a recovery curve, so the
map is then wrong although it fits well, and no check of the map alone finds that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.segmentation import segment_heart
from stillheart.models.core.arrays import Floats, PixelSize
from stillheart.models.quality.regions import bright_pixels, wall_of

MAX_DISAGREEMENT_MM = 1.0  # empirical: the T1 errors over 50 ms that were seen had 1.4 mm of motion left, or more


def disagreement(displacement_mm: Floats, trusted_mm: Floats, trusted: NDArray[Any], pixel_mm: PixelSize) -> str:
    """Why `displacement_mm` should not be used and what to do, or an empty string if it agrees with `trusted_mm`.

    Both are (frame, 2, row, column), and `trusted` (frame, row, column) are the frames under the latter. They are
    compared in the wall or, without one, in the body. A difference that all frames share is only another pose.
    """
    wall = wall_of(segment_heart(trusted, pixel_mm).labels, pixel_mm)
    differences_mm = (displacement_mm - trusted_mm)[:, :, wall if wall.any() else bright_pixels(np.abs(trusted))]
    apart_mm = np.linalg.norm(differences_mm - np.median(differences_mm, axis=0), axis=1).mean()
    if apart_mm > MAX_DISAGREEMENT_MM:
        return f"the method paper puts the frames {apart_mm:.1f} mm from where the default does; use method=groupwise"
    return ""
