"""Where the heart lies, before it is outlined. Registration needs that early, and the segmentation starts from it."""

import math
from dataclasses import dataclass

import numpy as np

from stillheart.models.anatomy.inference import MAX_CANDIDATES, Search, Sighting
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.core.arrays import Floats, PixelSize, Shape

HEART_CERTAINTY = 0.5  # empirical; below it, a candidate is some other organ
SURE_CERTAINTY, SURE_CAVITY_CERTAINTY = 0.8, 0.99  # empirical


@dataclass(frozen=True)
class Location:
    """The network's `overview` of a slice, and its first `look` from close by at the likeliest left ventricle."""

    overview: Sighting
    look: Sighting

    @property
    def is_sure(self) -> bool:
        """Whether it can be nothing but the left ventricle. Before a bolus, a stomach may look more like one."""
        return self.look.certainty >= SURE_CERTAINTY and self.look.cavity_certainty >= SURE_CAVITY_CERTAINTY

    @property
    def centre_mm(self) -> tuple[float, float]:
        """The (row, column) of the ventricle's centre, from the image's first pixel."""
        return self.look.close_up_of(self.look.masks[0]).centre_mm

    @property
    def radius_mm(self) -> float:
        """That of a disc with the area of the cavity and its wall."""
        return math.sqrt(self.look.masks[0].sum() / math.pi) * self.look.view.pixel_mm

    def labels(self, shape: Shape, pixel_mm: PixelSize) -> Labels:
        """The cavity and the wall, roughly, on the pixels of the image."""
        positions_mm = [np.arange(count, dtype=np.float64) * side_mm for count, side_mm in zip(shape, pixel_mm)]
        ventricle, cavity = self.look.view.onto(np.array(self.look.masks, np.float32), positions_mm, pixel_mm)
        return np.select([cavity > 0.5, ventricle > 0.5], [LEFT_CAVITY, WALL]).astype(np.uint8)


def locate_heart(frames: Floats, pixel_mm: PixelSize, n_candidates: int = MAX_CANDIDATES) -> Location | None:
    """The left ventricle in magnitude `frames` (frame, row, column) that are roughly aligned, if they show one."""
    search = Search(frames, None, pixel_mm, None)
    overview = search.overview()
    look = next(iter(search.first_looks(overview, n_candidates)), None)
    return Location(overview, look) if look and look.certainty >= HEART_CERTAINTY else None
