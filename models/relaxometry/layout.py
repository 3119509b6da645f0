"""From lists of pixels back to images."""

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import kernel


@kernel
def laid_out(values: Floats, places: NDArray[np.intp], size: int) -> Floats:
    """Flattened images (layer, size) that hold `values` (layer, pixel) at their `places`, and zero elsewhere."""
    images = np.zeros((len(values), size), np.float32)
    for layer in range(len(values)):
        for pixel in range(len(places)):
            images[layer, np.uint32(places[pixel])] = values[layer, pixel]
    return images
