"""A slice's figures of quality, and the findings that its numbers should not be used."""

from collections.abc import Iterator

from stillheart.gadgets.measurements import Figure, rounded
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.verdict import findings_of, frame_numbers
from stillheart.models import Segmentation
from stillheart.models.quality.judgement import Fit, Quality, judge

SUMMARY_KEY = "quality"
DIGITS = 3
NOTEWORTHY_RISK = 0.3  # of a check that marks pixels: about one segment of six


def judge_slice(item: RefinedSlice, heart: Segmentation, fit: Fit | None = None) -> Quality:
    """Judge a slice at its `heart`. Its `usable` frames are taken to be those that made the map `fit`."""
    return judge(item.images, item.displacement_mm, item.usable, item.pixel_mm, heart, fit, item.location)


def quality_items(item: RefinedSlice, quality: Quality, units: str | None = None) -> Iterator[object]:
    """The figures of a slice's `quality`, and a finding for each check that failed. `units` are those of its map."""
    figures = [
        ("motion_found_mm", quality.motion_found_mm, "Motion found at the heart", "mm"),
        ("motion_left_mm", quality.motion_left_mm, "Motion left at the heart", "mm"),
        ("worst_frame_mm", quality.worst_frame_mm, "Motion left in the worst frame", "mm"),
    ]
    if units is not None:
        figures += [
            ("wall_valid_share", quality.valid_share, "Share of the wall with a value", ""),
            ("wall_sd", quality.sd, "SD in the wall", units),
            ("misfit", quality.misfit, "Misfit in the wall", "times the noise"),
        ]
    for name, value, title, unit in figures:
        if value is None:
            yield Figure(item.key, (SUMMARY_KEY, name), None, units=unit)
        else:
            yield Figure(item.key, (SUMMARY_KEY, name), rounded(value, DIGITS), title, unit)
    yield Figure(item.key, (SUMMARY_KEY, "worst_frame"), quality.worst_frame)
    yield Figure(item.key, (SUMMARY_KEY, "frames_left_out"), frame_numbers(~item.usable))
    yield from findings_of(quality.checks, item.key)
    for check in quality.checks:
        if check.pixels is not None and check.pixels.any() and NOTEWORTHY_RISK < check.risk <= 1:
            yield item.finding(check.rule.code, f"{check.message}; see which segments are reliable")
