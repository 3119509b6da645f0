"""A registration of low-rank frames, held against one of the frames themselves.

Motion that the low-rank part has absorbed as contrast is never corrected. It can look like a recovery curve, so the
map is then wrong although it fits well, and no check of the map alone finds that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.segmentation import segment_heart
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import Floats, PixelSize
from stillheart.models.quality.regions import bright_pixels, wall_of


def disagreement(displacement_mm: Floats, trusted_mm: Floats, trusted: NDArray[Any], pixel_mm: PixelSize) -> Check:
    """Whether `displacement_mm` agrees with `trusted_mm`.

    Both are (frame, 2, row, column), and `trusted` (frame, row, column) are the frames under the latter. They are
    compared in the wall or, without one, in the body. A difference that all frames share is only another pose.
    """
    wall = wall_of(segment_heart(trusted, pixel_mm).labels, pixel_mm)
    differences_mm = (displacement_mm - trusted_mm)[:, :, wall if wall.any() else bright_pixels(np.abs(trusted))]
    apart_mm = np.linalg.norm(differences_mm - np.median(differences_mm, axis=0), axis=1).mean()
    return Rule.METHODS_DISAGREE.check(apart_mm)
