"""Maps for the page. They carry their values, and the browser colours them."""

import base64
import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import cmap
import numpy as np
from numpy.typing import NDArray

from stillheart.cli.results.report.layout import Layout
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import NO_VALUE_KEY, PART_KEY, UNITS_KEY, window_of
from stillheart.models.core.arrays import Floats, Mask

N_COLOURS = 256


def figures(
    images: Sequence[Image], title: str, palette: str, unreliable: Mapping[str, Mask | None], within: Mask | None = None
) -> list[dict[str, Any]]:
    """The maps of one series, perhaps only `within` a mask. `unreliable` has the pixels not to use, by reason.

    Where one of its parts has a value they all have, since a factor's weight may be zero.
    """
    values = np.array(list(map(_values, images)))
    unknown = np.array([each == image.number(NO_VALUE_KEY) for each, image in zip(values, images)])
    if all(PART_KEY in image.meta for image in images):
        unknown &= unknown.all(axis=0)
    values[unknown | ~np.isfinite(values)] = np.nan
    if within is not None:
        values[:, ~within] = np.nan
    return [_figure(image, each, title, palette, unreliable) for image, each in zip(images, values)]


def _figure(
    image: Image, values: Floats, title: str, palette: str, unreliable: Mapping[str, Mask | None]
) -> dict[str, Any]:
    """One map. Only the box that holds its values is stored, as little-endian float32 with NaN for no value."""
    layout = Layout.of(image)
    rows, columns = (np.flatnonzero(np.isfinite(values).any(axis=axis)) for axis in (1, 0))
    top, bottom, left, right = map(int, (rows[0], rows[-1], columns[0], columns[-1]) if rows.size else (0, 0, 0, 0))
    box = np.s_[top : bottom + 1, left : right + 1]
    boxed = values[box]
    return {
        "title": f"{title}: {image.meta[PART_KEY]}" if PART_KEY in image.meta else title,
        "data": {
            "shape": layout.shape,
            "pixel": layout.pixel,
            "length_units": layout.units,
            "units": " ".join(image.texts(UNITS_KEY)),
            "box": (top, left, *boxed.shape),
            "values": base64.b64encode(boxed.astype("<f4").tobytes()).decode(),
            "doubts": [
                {"why": why, "pixels": None if mask is None else np.flatnonzero(mask[box]).tolist()}
                for why, mask in unreliable.items()
                if mask is None or (mask.shape == values.shape and mask[box].any())
            ],
            **colour_scale(palette, *window(image, boxed)),
        },
    }


def colour_scale(palette: str, low: float, high: float) -> dict[str, Any]:
    """A window, and the colours from its lower end to its upper."""
    return {"palette": base64.b64encode(colours(palette).tobytes()).decode(), "low": low, "high": high}


@functools.cache
def colours(palette: str) -> NDArray[np.uint8]:
    """(`N_COLOURS`, 3): red, green and blue. Without a `palette` they are grey."""
    return np.asarray(cmap.Colormap(palette or "gray")(np.linspace(0, 1, N_COLOURS), bytes=True)[:, :3])


def _values(image: Image) -> Floats:
    """A real map keeps its sign."""
    pixels = image.physical()
    return np.asarray(np.abs(pixels) if np.iscomplexobj(pixels) else pixels, np.float32)


def window(image: Image, values: Floats) -> tuple[float, float]:
    """The ends of the image's own window or, where another server's is absent or garbled, the range of its values."""
    with contextlib.suppress(ScanError):
        centre, width = window_of(image) or (0, 0)
        if width > 0 and math.isfinite(centre + width):
            return centre - width / 2, centre + width / 2
    known = values[np.isfinite(values)]
    low, high = float(known.min(initial=0)), float(known.max(initial=0))
    return low, high if high > low else low + 1
