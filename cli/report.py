"""report.html: one offline page that shows a scan's results. It holds no text from the scan's header."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import cmap
import jinja2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from stillheart.cli.slices import SliceResults, by_slice
from stillheart.gadgets.records import Image
from stillheart.models.arrays import Floats

CINES = {"ORIG": "Original", "MOCO_ONLINE": "Corrected online", "MOCO": "Refined"}
MAPS = {"T1": ("T1", "crameri:lipari"), "T1SD": ("T1 standard deviation", "bids:viridis")}
WHITE_QUANTILE = 0.995
GAMMA = 0.7  # lifts the myocardium, which is dark beside fat and the bolus


@dataclass(frozen=True)
class _Cine:
    title: str
    frames: list[str]
    profiles: list[str]


@dataclass(frozen=True)
class _Map:
    title: str
    picture: str
    bar: str
    top: float
    units: str


def render(images: list[Image], summary: Mapping[str, Any]) -> str:
    """The page."""
    template = resources.files("stillheart.cli").joinpath("report.html").read_text(encoding="utf-8")
    slices = [_section(results) for results in by_slice(images)]
    return jinja2.Environment(autoescape=True).from_string(template).render(summary=summary, slices=slices)


def _section(results: SliceResults) -> dict[str, Any]:
    flat = {
        name for name, members in results.series.items() if members[0].data.shape[:2] == (1, 1) and members[0].data.size
    }
    cines = {name: np.nan_to_num(results.frames(name), posinf=0) for name in CINES if name in flat}
    # Another server's series have other names.
    cines = cines or {name: np.nan_to_num(results.frames(name), posinf=0) for name in results.series if name in flat}
    width_mm, height_mm, _ = next(iter(results.series.values()))[0].head.field_of_view
    first = next(iter(cines.values()), np.zeros((1, 1, 1), np.float32))
    white = float(np.quantile(first[:, ::3, ::3], WHITE_QUANTILE)) or 1.0
    return {
        "number": results.number,
        "verdict": results.verdict(),
        "tracking": results.tracking(),
        "aspect": width_mm / height_mm if height_mm > 0 else first.shape[2] / first.shape[1],
        "n_frames": len(first),
        "cines": [_cine(CINES.get(name, name), frames, white) for name, frames in cines.items()],
        "maps": [_map(image, *MAPS[name]) for name in MAPS if name in flat for image in results.series[name]],
    }


def _cine(title: str, frames: Floats, white: float) -> _Cine:
    """The frames, and the middle column and row against time, where motion shows as ragged edges."""
    grey = (255 * np.clip(frames / white, 0, 1) ** GAMMA).astype(np.uint8)
    profiles = (grey[:, :, grey.shape[2] // 2].T, grey[:, grey.shape[1] // 2].T)
    return _Cine(title, [_embed(frame, "jpeg") for frame in grey], [_embed(profile, "png") for profile in profiles])


def _map(image: Image, title: str, palette: str) -> _Map:
    values = image.physical()
    top = (image.number("WindowCenter") or 0) + (image.number("WindowWidth") or 0) / 2 or float(values.max()) or 1.0
    colours = cmap.Colormap(palette)
    picture = colours(np.clip(values / top, 0, 1), bytes=True)[..., :3] * (values != 0)[..., None]
    bar = colours(np.linspace(0, 1, 256)[None], bytes=True)
    return _Map(title, _embed(picture, "png"), _embed(bar, "png"), top, image.meta.get("Units", ""))


def _embed(pixels: NDArray[Any], kind: str) -> str:
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels).save(stream, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
