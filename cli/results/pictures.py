"""The pictures in a report: embedded images, and the coordinates of its charts."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cmap
import numpy as np
import PIL.Image
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import Floats

GAMMA = 0.7  # lifts the myocardium, which is dark beside fat and the bolus
CHART_SIZE = (320, 190)


@dataclass(frozen=True)
class Chart:
    """Lines, as SVG points in a box of `CHART_SIZE`, by name. The vertical axis starts at zero."""

    title: str
    lines: dict[str, str]
    x_label: str
    x_range: tuple[float, float]
    top: float


def chart(
    title: str, x_label: str, x: ArrayLike, lines: Mapping[str, Sequence[float]], top: float | None = None
) -> Chart:
    """A line chart."""
    across = np.asarray(x, float)
    top = float(f"{1.08 * (top or max(max(values) for values in lines.values())):.2g}") or 1.0
    left = CHART_SIZE[0] * (across - across.min()) / (np.ptp(across) or 1)
    drawn = {
        name: points(np.transpose([left, CHART_SIZE[1] * (1 - np.divide(values, top))]))
        for name, values in lines.items()
    }
    return Chart(title, drawn, x_label, (across.min(), across.max()), top)


def points(pairs: ArrayLike) -> str:
    """The `points` of an SVG polyline."""
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in np.asarray(pairs))


def grey(frames: Floats, white: float) -> NDArray[np.uint8]:
    """Frames for display."""
    return np.asarray(255 * np.clip(frames / np.float32(white), 0, 1) ** np.float32(GAMMA), np.uint8)


def coloured(values: NDArray[Any], top: float, palette: str) -> tuple[str, str]:
    """A map from zero to `top`, black where it has no value, and its colour bar."""
    colours = cmap.Colormap(palette)
    picture = colours(np.clip(values / top, 0, 1), bytes=True)[..., :3] * (values != 0)[..., None]
    return embedded(picture, "png"), embedded(colours(np.linspace(0, 1, 256)[None], bytes=True), "png")


def embedded(pixels: NDArray[Any], kind: str) -> str:
    """An image as a data URL."""
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels).save(stream, kind, quality=90, compress_level=3)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
