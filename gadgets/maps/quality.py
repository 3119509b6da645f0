"""A slice's figures of quality, and the finding that its numbers should not be used."""

from collections.abc import Generator

import numpy as np

from stillheart.gadgets.measurements import Figure, rounded
from stillheart.gadgets.refine import POOR_QUALITY, RefinedSlice
from stillheart.gadgets.verdict import Outcome
from stillheart.models import Segmentation
from stillheart.models.quality.judgement import Fit, Quality, judge

SUMMARY_KEY = "quality"
DIGITS = 3


def judge_slice(
    item: RefinedSlice, heart: Segmentation, fit: Fit | None = None, units: str = ""
) -> Generator[object, None, Quality]:
    """Yield a slice's figures and, if it has one, its doubt. A map stage does so before its `MappedSlice`.

    `quality = yield from judge_slice(item, heart)` also gives the stage `quality.suspect`, for its `Quantity`.

    Parameters
    ----------
    item
        The slice. Its `usable` frames are taken to be those that made the map.
    heart
        Its segmentation, with or without a wall.
    fit, units
        The map and its units, if the map is to be judged too.
    """
    quality = judge(item.images, item.displacement_mm, item.usable, item.pixel_mm, heart, fit)
    figures = [
        ("motion_found_mm", quality.motion_found_mm, "Motion found at the heart", "mm"),
        ("motion_left_mm", quality.motion_left_mm, "Motion left at the heart", "mm"),
    ]
    if fit is not None:
        figures += [
            ("wall_valid_share", quality.valid_share, "Share of the wall with a value", ""),
            ("wall_sd", quality.sd, "SD in the wall", units),
            ("misfit", quality.misfit, "Misfit in the wall", "times the noise"),
        ]
    for name, value, title, unit in figures:
        known = value is not None
        yield Figure(
            item.key, (SUMMARY_KEY, name), None if value is None else rounded(value, DIGITS), title * known, unit
        )
    yield Figure(item.key, (SUMMARY_KEY, "frames_left_out"), tuple(np.flatnonzero(~item.usable).tolist()))
    if quality.doubt:
        yield item.finding(POOR_QUALITY, quality.doubt, Outcome.UNRELIABLE)
    return quality
