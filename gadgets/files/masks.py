"""A user's own labels, from NIfTI files, in place of our segmentation."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.gadgets.maps.segments import SEGMENTATION
from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.refine import RefinedSlice
from stillheart.models import Segmentation, SlicePlane
from stillheart.models.anatomy.bearings import is_placed
from stillheart.models.anatomy.wall import RIGHT_CAVITY, Labels
from stillheart.models.core.arrays import Doubles


@dataclasses.dataclass(frozen=True)
class _Volume:
    """Labels (i, j, k), and the matrix (3, 4) from their indices to patient positions."""

    labels: NDArray[np.uint8]
    affine: Doubles

    def on(self, plane: SlicePlane, shape: tuple[int, int]) -> Labels:
        """The nearest label at each pixel of a slice. An editor may have flipped, cropped or resampled the file."""
        indices = (plane.points_mm(shape) - self.affine[:, 3]) @ np.linalg.inv(self.affine[:, :3]).T
        found = ndimage.map_coordinates(self.labels, np.moveaxis(indices, -1, 0), order=0, mode="grid-constant")
        return np.asarray(found, np.uint8)

    def distance_mm(self, plane: SlicePlane) -> float:
        """From the middle of the volume to a slice's plane."""
        middle_mm = self.affine @ [*(np.array(self.labels.shape) - 1) / 2, 1]
        return float(abs((middle_mm - plane.position_mm) @ plane.normal))

    def is_plain(self) -> bool:
        """Whether it was saved with no geometry of its own: its axes start at the origin."""
        return not self.affine[:, 3].any()


class MaskStage:
    """Gives each `RefinedSlice` the user's labels for it, if they cover it.

    Parameters
    ----------
    path
        A NIfTI file, or a folder such as a result's `nifti`, whose SEGMENTATION files are taken. None is no mask.

    Raises
    ------
    ScanError
        If a file is no mask, or at the end if the masks lay on no slice.
    """

    def __init__(self, path: Path | None) -> None:
        paths = [] if path is None else _files(Path(path))
        self._volumes = [_read(each) for each in paths]
        self._covered: dict[SliceKey, bool] = {}

    def push(self, item: object) -> Iterator[object]:
        """Take one item."""
        if self._volumes and isinstance(item, RefinedSlice):
            labels = self._labels(item)
            self._covered[item.key] = labels is not None
            if labels is not None:
                verdict = item.verdict | (note := item.finding("own_mask", "the segmentation is the user's own"))
                yield note
                item = dataclasses.replace(
                    item, verdict=verdict, segmentation=Segmentation.of_labels(labels, item.pixel_mm)
                )
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        if self._covered and not any(self._covered.values()):
            raise ScanError("The mask lies on none of the slices; start from the SEGMENTATION of --export nifti")
        return ()

    def _labels(self, item: RefinedSlice) -> Labels | None:
        shape = (item.images.shape[1], item.images.shape[2])
        if not is_placed(item.plane):  # there is no place to go by, so the pixels must be the slice's own
            same = [each for each in self._volumes if each.labels.shape[:2] == shape[::-1] and each.is_plain()]
            planes = [plane.T for each in same for plane in np.moveaxis(each.labels, 2, 0)]
            if item.key.slice < len(planes):
                return np.asarray(planes[item.key.slice])
        plane = item.plane
        labels = min(self._volumes, key=lambda each: each.distance_mm(plane)).on(plane, shape)
        return labels if labels.any() else None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := sorted(path.glob(f"{SEGMENTATION.name}*.nii*"))):
        raise ScanError(f"The folder of masks holds no NIfTI file whose name starts with {SEGMENTATION.name}")
    return found


def _read(path: Path) -> _Volume:
    from stillheart.gadgets.files.nifti import read_volume  # nibabel takes a while to import

    with reading("The mask"):
        data, affine = read_volume(path)
    if data.ndim < 2 or np.prod(data.shape[3:]) != 1 or not np.isin(data.round(2), range(RIGHT_CAVITY + 1)).all():
        raise ScanError("A mask must be one volume of 0 (nothing), 1 (left cavity), 2 (wall) and 3 (right cavity)")
    return _Volume(data.round().astype(np.uint8).reshape(*data.shape[:2], -1), affine)
