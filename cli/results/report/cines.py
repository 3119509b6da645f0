"""A slice's series of frames for the page: their pictures, and what is known of each frame."""

import base64
import contextlib
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image

from stillheart.cli.results.report.layout import Layout
from stillheart.gadgets.chain import Frames
from stillheart.gadgets.mrd import preparations, timing
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import FRAME_SERIES, LEFT_OUT_KEY, MOCO, MOCO_ONLINE, ORIG, PARTIAL_KEY
from stillheart.gadgets.verdict import Verdict
from stillheart.models.core.arrays import Floats, magnitude
from stillheart.models.relaxometry.sasha import UNPREPARED_TS_MS

WHITE_QUANTILE, N_WHITE_FRAMES = 0.995, 30
GAMMA = 0.7  # lifts the myocardium, which is dark beside fat and the bolus
JPEG_QUALITY = 80
TITLES = {series.name: series.title for series in (ORIG, MOCO, MOCO_ONLINE)}  # before and after are neighbours
TITLES[MOCO_ONLINE.name] += " (preview)"
LEFT_OUT_BY_MAPS = {"frames_stray": "it does not fit the curves", "inversion_untimed": "its inversion time is unknown"}

Moment = dict[str, Image]  # one frame, as each series has it


def moments(series: Mapping[str, Sequence[Image]]) -> list[Moment]:
    """The frames of several series, side by side. They are in the order of MOCO, by which findings count them.

    Our own series are matched by their counters and stamps, since one may lack a frame. Any other goes by position.
    """
    matched: dict[object, Moment] = {}
    for name in (MOCO.name, MOCO_ONLINE.name, ORIG.name):
        n_seen: Counter[object] = Counter()
        for image in series.get(name, ()):
            head = image.head
            counters = (head.set, head.repetition, head.phase, head.average, head.contrast, head.acquisition_time_stamp)
            n_seen[counters] += 1
            matched.setdefault((counters, n_seen[counters]), {})[name] = image
    found = list(matched.values())
    for name in (name for name in series if name not in TITLES):
        found += [{} for _ in range(len(series[name]) - len(found))]
        for moment, image in zip(found, series[name]):
            moment[name] = image
    return found


def leading(found: Iterable[Moment]) -> list[Image]:
    """For each frame, the image that says most about it."""
    return [next(iter(moment.values())) for moment in found]


def figures(series: Mapping[str, Sequence[Image]], found: Sequence[Moment]) -> list[dict[str, Any]]:
    """Each series as JPEG frames, with None for a frame that it lacks. Our own share one grey scale."""
    ours = [each.name for each in FRAME_SERIES if each.name in series]
    shared_white = _white(series[ours[0]]) if ours else 1.0
    drawn = []
    for name in [name for name in TITLES if name in series] + [name for name in series if name not in TITLES]:
        white = shared_white if name in ours else _white(series[name])
        layout = Layout.of(series[name][0])
        drawn.append(
            {
                "title": TITLES.get(name, name),
                "data": {"shape": layout.shape, "pixel": layout.pixel},
                "frames": [_jpeg(moment[name], white) if name in moment else None for moment in found],
            }
        )
    return drawn


def finite_magnitude(image: Image) -> Floats:
    """An image (row, column), with zero for any pixel that is not finite."""
    pixels = magnitude(image.physical())
    return pixels if np.isfinite(pixels).all() else np.nan_to_num(pixels, posinf=0, neginf=0)


def _white(images: Sequence[Image]) -> float:
    sample = [finite_magnitude(image)[::3, ::3] for image in images[:: len(images) // N_WHITE_FRAMES + 1]]
    return float(np.quantile(sample, WHITE_QUANTILE)) or 1.0


def _jpeg(image: Image, white: float) -> str:
    grey = 255 * np.clip(finite_magnitude(image) / np.float32(white), 0, 1) ** np.float32(GAMMA)
    stream = io.BytesIO()
    PIL.Image.fromarray(grey.astype(np.uint8)).save(stream, "jpeg", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def why_left_out(images: Sequence[Image], verdict: Verdict) -> list[str]:
    """For each frame, why no map has used it, or an empty string."""
    by_maps = {
        n: LEFT_OUT_BY_MAPS[each.code]
        for each in verdict.findings
        if each.code in LEFT_OUT_BY_MAPS
        for n in each.frames
    }
    return [
        str(image.meta.get(LEFT_OUT_KEY) or image.meta.get(PARTIAL_KEY) or by_maps.get(n, ""))
        for n, image in enumerate(images)
    ]


def times(images: Sequence[Image], header: Header, frames: Frames, since: int) -> list[str]:
    """Each frame's time from the stamp `since`, and its preparation time, in words. What is not known is not said."""
    columns = []
    with contextlib.suppress(ScanError):
        delays_ms, time_s = [timing.trigger_delay_ms(image) for image in images], timing.times_s(images, since)
        if len({image.head.phase for image in images}) > 1 and any(delays_ms):
            columns.append([f"{delay_ms:.0f} ms after the R wave" for delay_ms in delays_ms])
        elif np.ptp(time_s):
            columns.append([f"{each:.2f} s" for each in time_s])
    with contextlib.suppress(ScanError):
        if (preparation := frames.preparation) and preparation in preparations.PREPARATIONS:
            times_ms = preparations.preparation_times_ms(preparation, images, header)
            columns.append([_prepared(preparation, each) for each in times_ms])
    return [" · ".join(filter(None, (column[n] for column in columns))) for n in range(len(images))]


def _prepared(preparation: timing.Preparation, time_ms: float) -> str:
    if preparation is preparations.SATURATION and time_ms >= UNPREPARED_TS_MS:
        return "no saturation"
    return "" if np.isnan(time_ms) else f"{preparation.name} {time_ms:.0f} ms"
