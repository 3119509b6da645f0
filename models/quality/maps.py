"""The checks on a map of T1 or T2 that do not depend on its sequence.

A pixel is judged by its misfit, its SD and its value. Those that fail are suspect, which costs their own segments.
Only a fault that covers most of the wall, or all of the blood, costs the slice.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.aha import cavity_core
from stillheart.models.anatomy.wall import WALL, Labels, midwall
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import TINY, Floats, Mask, PixelSize
from stillheart.models.quality.regions import bright_pixels
from stillheart.models.relaxometry.curve_model import RelaxationMap

# A misfit is the residual that noise does not explain, over the pixel's greatest sample. A real wall has 1 to 5% of
# its own, from what the model leaves out. A pixel is suspect beyond so many times its wall's, within these bounds.
MISFIT_RATIO, MISFIT_BOUNDS = 2.5, (0.04, 0.08)
FLAT_SHARE = 0.75  # a pixel that never falls below this share of its peak, as a phantom's water, has no curve to judge


class Regions(NamedTuple):
    """Where a map is judged. Without a wall, as in a phantom or a long-axis view, the body stands in for one."""

    name: str
    tissue: Mask
    blood: Mask

    @classmethod
    def of(cls, images: NDArray[Any], labels: Labels, pixel_mm: PixelSize) -> "Regions":
        """The mid-wall and the core of the left cavity, or the body of `images` (frame, row, column) and no blood."""
        if (labels == WALL).any():
            return cls("wall", midwall(labels, pixel_mm), cavity_core(labels, pixel_mm))
        magnitudes = np.abs(images)
        body = bright_pixels(magnitudes)
        relaxing = body & (magnitudes.min(axis=0) < FLAT_SHARE * magnitudes.max(axis=0))
        return cls("body", relaxing if relaxing.any() else body, np.zeros(labels.shape, bool))

    def check(self, rule: Rule, failing: Mask) -> Check:
        """A rule on the share of the tissue whose pixels are `failing`."""
        return rule.check(failing[self.tissue].mean(), pixels=failing, region=self.name)


def misfit_of(found: RelaxationMap) -> Floats:
    """(row, column), as defined above."""
    return np.asarray(np.sqrt(np.maximum(found.residual**2 - found.noise**2, 0)) / (found.amplitude + np.float32(TINY)))


def map_checks(images: NDArray[Any], found: RelaxationMap, regions: Regions, max_sd_share: float) -> Iterator[Check]:
    """Those on the map that was `found` in these `images`. A pixel's SD may be `max_sd_share` of its value."""
    valid = regions.tissue & found.valid
    yield Rule.COVERAGE.check(valid.sum() / regions.tissue.sum(), region=regions.name)
    if regions.blood.any():
        yield Rule.COVERAGE.check(found.valid[regions.blood].mean(), region="blood")
    if not valid.any():
        return
    misfit = misfit_of(found)
    yield regions.check(Rule.MISFIT, misfit > np.clip(MISFIT_RATIO * np.median(misfit[valid]), *MISFIT_BOUNDS))
    # A misfit moves a value as noise of its size would, if less surely.
    error_ms = found.sd_ms * np.maximum(found.residual / (2 * found.noise + np.float32(TINY)), 1)
    yield regions.check(Rule.TOO_NOISY, error_ms > max_sd_share * found.time_ms)
    if not found.used.all():
        loss = found.model.precision_lost(np.abs(images[:, valid]), found.used)
        yield Rule.PRECISION_LOST.check(loss, frames=np.flatnonzero(~found.used))
