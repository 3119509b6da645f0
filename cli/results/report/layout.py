"""How an image's pixels lie on the page."""

import math
from typing import NamedTuple

import numpy as np

from stillheart.gadgets.mrd.records import Image
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles, PixelSize, Shape


class Layout(NamedTuple):
    """The matrix of an image, and the (row, column) size of its pixels in `units`.

    Those are "mm", or "pixels" if the image states no field of view. Its `plane` is transverse if it states none.
    """

    shape: Shape
    pixel: PixelSize
    units: str
    plane: SlicePlane

    @classmethod
    def of(cls, image: Image) -> "Layout":
        """That of any image, however little its header says."""
        (rows, columns), (width_mm, height_mm, _) = image.data.shape[2:], image.head.field_of_view
        is_sized = 0 < width_mm < math.inf and 0 < height_mm < math.inf
        pixel = (height_mm / rows, width_mm / columns) if is_sized else (1.0, 1.0)
        return cls((rows, columns), pixel, "mm" if is_sized else "pixels", image.plane_or_transverse(pixel))

    def place(self, pixel: Doubles) -> dict[str, float]:
        """A (row, column) index as shares of the image's width, x, and height, y."""
        y, x = np.clip((pixel + 0.5) / self.shape, 0, 1).tolist()
        return {"x": x, "y": y}
