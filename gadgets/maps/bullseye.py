"""The bull's-eye as an image for the scanner: base outside, anterior on top and the septum on the left."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from stillheart.gadgets.mrd import records
from stillheart.models.core.arrays import Floats

N_SEGMENTS = 16
BULLSEYE_KEY = "StillheartBullseye"
SIDE_PX, RADIUS_PX, TEXT_PX = 256, 116, 14
CENTRE_PX = (SIDE_PX / 2, SIDE_PX - RADIUS_PX - 3)  # (x, y); the title is above
INK_ABOVE = 0.45  # the share of the window above which a segment is bright, and its number is written dark


class Wedge(NamedTuple):
    """One segment's place: its radii as shares of the whole, and its angles anticlockwise from the top."""

    inner: float
    outer: float
    start_deg: float
    stop_deg: float

    @classmethod
    def of(cls, number: int) -> "Wedge":
        """That of the segment with this AHA number."""
        ring, place = min((number - 1) // 6, 2), (number - 1) % 6
        width_deg = 90 if ring == 2 else 60
        return cls(0.72 - 0.28 * ring, 1 - 0.28 * ring, (place - 0.5) * width_deg, (place + 0.5) * width_deg)

    def middle(self) -> tuple[float, float]:
        """(x, y) from the centre, with y downward, as shares of the whole radius."""
        radius, angle = (self.inner + self.outer) / 2, math.radians(self.start_deg + self.stop_deg) / 2
        return -radius * math.sin(angle), -radius * math.cos(angle)


class Bullseye(NamedTuple):
    """What a bull's-eye shows. Its image carries this, so that a report can draw it at any size.

    `segments` gives the value of each AHA number, and whether it is reliable.
    """

    title: str
    repeat: int
    segments: Mapping[int, tuple[float, bool]]

    def meta(self) -> records.Meta:
        """One attribute: the title, the repeat, and then each segment's number, value and 1 if it is reliable."""
        cells = [cell for number, (value, reliable) in self.segments.items() for cell in (number, value, int(reliable))]
        return {BULLSEYE_KEY: [self.title, *map(str, (self.repeat, *cells))]}

    @classmethod
    def read(cls, image: records.Image) -> "Bullseye | None":
        """That of an image, or None if its attribute is absent or garbled."""
        try:
            title, repeat, *cells = image.texts(BULLSEYE_KEY)
            rows = zip(cells[::3], cells[1::3], cells[2::3])
            return cls(title, int(repeat), {int(number): (float(value), flag == "1") for number, value, flag in rows})
        except ValueError:
            return None


def pooled(values: Mapping[bool, Sequence[float]]) -> tuple[float, bool]:
    """A segment's value from those of several slices, by whether they are reliable, and whether it is so itself.

    It is the mean of the reliable ones or, if there is none, of all.
    """
    return float(np.mean(values.get(True) or values[False])), bool(values.get(True))


def label(value: float, reliable: bool) -> str:
    """A segment's number as it is written, with a question mark if it should not be used."""
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    digits = f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:.{decimals}f}"
    return digits if reliable else f"{digits}?"


def draw_bullseye(segments: Mapping[int, tuple[float, bool]], shown: tuple[float, float], title: str) -> Floats:
    """An image (row, column) whose segments hold their values, with the numbers written in.

    `segments` gives the value of each AHA number, and whether it is reliable. Any other segment is zero. Lines and
    text take the ends of the window `shown`.
    """
    (low, high), numbers = shown, _numbers()
    values = np.array([0, *(segments.get(number, (0,))[0] for number in range(1, N_SEGMENTS + 1))], np.float32)
    pixels = values[numbers]
    pixels[(np.diff(numbers, axis=0, prepend=0) != 0) | (np.diff(numbers, axis=1, prepend=0) != 0)] = high
    picture = Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(TEXT_PX)
    pen.text((4, 2), title, high, font)
    for number, (value, reliable) in segments.items():
        x, y = np.multiply(Wedge.of(number).middle(), RADIUS_PX) + CENTRE_PX
        ink = low if value > low + INK_ABOVE * (high - low) else high
        pen.text((x, y), label(value, reliable), ink, font, anchor="mm")
    return np.array(picture, np.float32)


@functools.cache
def _numbers() -> NDArray[np.int64]:
    """The AHA number of each pixel, or zero."""
    down, across = (np.indices((SIDE_PX, SIDE_PX)).T - CENTRE_PX[::-1]).T / RADIUS_PX
    radius, angle_deg = np.hypot(down, across), np.degrees(np.arctan2(-across, -down))
    numbers = np.zeros((SIDE_PX, SIDE_PX), np.int64)
    for number in range(1, N_SEGMENTS + 1):
        wedge = Wedge.of(number)
        within = (angle_deg - wedge.start_deg) % 360 < wedge.stop_deg - wedge.start_deg
        numbers[within & (radius >= wedge.inner) & (radius < wedge.outer)] = number
    return numbers
