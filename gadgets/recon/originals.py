"""The stage that returns the originals."""

from collections import Counter
from collections.abc import Iterator

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.limits import MAX_FRAMES_A_SLICE, MAX_MATRIX, MAX_SLICES, Budget, check_limit
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.incoming import Aside
from stillheart.gadgets.results import ORIG, Result, partial_verdict


class OriginalsStage:
    """Sends each image back as ORIG before anything else is done with it, and holds the scan to its limits."""

    def __init__(self) -> None:
        self._n_frames: Counter[int] = Counter()
        self._budget = Budget("images")

    def push(self, item: object) -> Iterator[object]:
        """Pass an item on, after its result if it is an image."""
        if isinstance(image := item.image if isinstance(item, Aside) else item, Image):
            number = image.head.slice
            self._n_frames[number] += 1
            check_limit(len(self._n_frames), MAX_SLICES, "slices")
            check_limit(self._n_frames[number], MAX_FRAMES_A_SLICE, f"frames of slice {number}")
            check_limit(max(image.data.shape), MAX_MATRIX, "pixels along a side")
            if not image.data.size:
                raise ScanError(f"An image of slice {number} has no pixels")
            self._budget.claim(max(image.data.nbytes, 4 * image.data.size) + len(str(image.meta)))
            yield Result(ORIG, image.data, image, partial_verdict(image))
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back, but an empty scan is a mistake."""
        if not self._n_frames:
            raise ScanError("The scan holds no images and no imaging readouts")
        return ()
