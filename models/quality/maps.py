"""The checks on a map of T1 or T2 that do not depend on its sequence."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.wall import Labels, midwall
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import TINY, Mask, PixelSize
from stillheart.models.quality.judgement import Fit
from stillheart.models.quality.regions import bright_pixels, wall_of
from stillheart.models.relaxometry.curve_model import CurveModel, RelaxationMap

SUSPECT_MISFIT = 3.0  # noise alone gives it to under one pixel in 300, even with one degree of freedom


def checked_map(
    images: NDArray[Any], found: RelaxationMap, tolerance_ms: float, labels: Labels, pixel_mm: PixelSize
) -> Fit:
    """The map that was `found` in these `images`, with its checks. An error under `tolerance_ms` does not matter.

    Without a wall, as in a phantom or a long-axis view, the map is judged on all its bright pixels.
    """
    misfit = found.residual / (found.noise + np.float32(TINY))
    fit = Fit(found.time_ms, found.sd_ms, misfit, (misfit > SUSPECT_MISFIT) & (found.sd_ms > tolerance_ms / 2))
    wall = midwall(labels, pixel_mm)
    if wall.any():
        name, region, coverage = "wall", wall, Rule.WALL_COVERAGE
    else:
        name, region, coverage = "body", bright_pixels(np.abs(images[found.used])), Rule.BODY_COVERAGE
        wall = wall_of(labels, pixel_mm)
    valid = region & found.valid
    checks = [coverage.check(valid.sum() / region.sum(), pixels=region & ~valid)]
    if valid.any():
        checks += _region_checks(images, found.model, fit, tolerance_ms, valid, name)
    if wall.any():
        checks.append(Rule.PATCHY_MISFIT.check(fit.suspect[wall].mean(), pixels=fit.suspect & wall))
    return dataclasses.replace(fit, checks=tuple(checks))


def _region_checks(
    images: NDArray[Any], model: CurveModel, fit: Fit, tolerance_ms: float, region: Mask, name: str
) -> Iterator[Check]:
    time_ms, sd_ms, misfit = (float(np.median(each[region])) for each in (fit.values, fit.sd, fit.misfit))
    if not model.used.all():
        # A smaller loss counts as much as the limit if the SD that it adds reaches the tolerance.
        loss = model.precision_lost(np.abs(images[:, region]), model.used)
        added_ms = sd_ms * np.sqrt(1 - 1 / loss**2)
        harm = max(loss, Rule.PRECISION_LOST.limit * added_ms / tolerance_ms)
        yield Rule.PRECISION_LOST.check(harm, frames=np.flatnonzero(~model.used), loss=loss)
    # Noise alone gives a misfit of 1. A greater one does no harm while the SD, which it raises, stays small.
    yield Rule.MISFIT.check(min(misfit, 1 + 2 * sd_ms / tolerance_ms), region=name, misfit=misfit)
    yield Rule.TOO_NOISY.check(sd_ms / time_ms, region=name)
