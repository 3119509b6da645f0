"""Small pictures of a scan's maps, for a page that shows thousands."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.cli.results.report import maps, overlays
from stillheart.cli.results.report.layout import Layout
from stillheart.gadgets.files.mrd import read_series
from stillheart.gadgets.maps.segments import SEGMENTATION
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.results import NO_VALUE_KEY, UNITS_KEY, Series
from stillheart.models.anatomy.bearings import find_bearings
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Doubles

SIDE_PX = 128
VIEW_MM = 100.0  # it holds a dilated left ventricle, and the right one's insertions
QUALITY = 70
CONTOUR_RGB, SHADOW_RGB = (255, 255, 255), (0, 0, 0)  # one of the two stands out from any palette
NO_VALUE_RGB = (58, 63, 71)


class Thumbnail(NamedTuple):
    """One map of one slice. `shown` is its window, and `address` holds the picture itself."""

    series: Series
    key: SliceKey
    units: str
    shown: tuple[float, float]
    address: str


def thumbnails(path: Path, kinds: list[Series]) -> Iterator[Thumbnail]:
    """The maps of these `kinds` in a result's file, with the wall's contour, and turned as the bull's-eye is."""
    slices = {key: overlays.labelled(image) for key, image in _latest(path, SEGMENTATION).items()}
    for series in kinds:
        for key, image in _latest(path, series).items():
            values = np.real(image.physical())
            labels = slices[key][1] if key in slices else np.zeros(values.shape, np.uint8)
            at = _sampled(Layout.of(image), labels, overlays.septum_of(slices, key.repeat))
            low, high = maps.window(image, values)
            known = np.isfinite(values) & (values != image.number(NO_VALUE_KEY))
            shares = np.where(known, (values - low) / (high - low), np.nan)
            rgb = _coloured(ndimage.map_coordinates(shares, at, order=0, cval=np.nan), series.palette)
            wall = ndimage.map_coordinates((labels == WALL).astype(np.float32), at, order=1) >= 0.5
            rgb[ndimage.binary_dilation(wall, iterations=2) & ~wall] = SHADOW_RGB
            rgb[ndimage.binary_dilation(wall) & ~wall] = CONTOUR_RGB
            yield Thumbnail(series, key, " ".join(image.texts(UNITS_KEY)) or "a.u.", (low, high), _address(rgb))


def _latest(path: Path, series: Series) -> dict[SliceKey, Image]:
    """A slice's later revision replaces the earlier."""
    replies = map(Reply.read, read_series(path, series.index))
    return {reply.key: reply.image for reply in replies if reply.key is not None}


def _sampled(layout: Layout, labels: Labels, septum: Doubles | None) -> Doubles:
    """(2, row, column): where each pixel of a thumbnail lies in its map. A slice without a heart is seen whole."""
    size_mm = np.multiply(layout.shape, layout.pixel)
    centre_mm, side_mm, axes = size_mm / 2, size_mm.max(), np.eye(2)
    if (labels == LEFT_CAVITY).any():
        centre_mm, side_mm = np.argwhere(labels == LEFT_CAVITY).mean(axis=0) * layout.pixel, VIEW_MM
        if (labels == WALL).any() and (bearings := find_bearings(labels, layout.pixel, layout.plane, septum)):
            axes = -np.array([bearings.anterior, bearings.septal]) if bearings.oriented else axes
    offsets_mm = (np.moveaxis(np.indices((SIDE_PX, SIDE_PX)), 0, -1) / (SIDE_PX - 1) - 0.5) * side_mm
    return np.asarray(np.moveaxis((centre_mm + offsets_mm @ axes) / layout.pixel, -1, 0))


def _coloured(shares: Doubles, palette: str) -> NDArray[np.uint8]:
    """The colour of each share of the window, where NaN is no value."""
    steps = np.rint(np.clip(np.nan_to_num(shares), 0, 1) * (maps.N_COLOURS - 1)).astype(int)
    rgb: NDArray[np.uint8] = maps.colours(palette)[steps]
    rgb[np.isnan(shares)] = NO_VALUE_RGB
    return rgb


def _address(rgb: NDArray[np.uint8]) -> str:
    file = io.BytesIO()
    PIL.Image.fromarray(rgb).save(file, "WEBP", quality=QUALITY, method=2)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
