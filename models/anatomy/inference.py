"""Running the segmenting network, with ONNX Runtime: first on the whole image, then on close-ups of what it found."""

import functools
import math
import os
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.views import Images, View, channels
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL
from stillheart.models.core.arrays import TINY, Floats, Mask, PixelSize, Shape
from stillheart.models.core.compute import map_in_parallel

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported. Nothing may leave a scanner.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# All are empirical.
PEAK_SIGMA_PX, PEAK_SHARE, RIM_PX = 1.0, 0.7, 2  # how a candidate is cut out of the overview
MAX_CANDIDATES, FAINTEST_PEAK, RIVAL_SHARE = 3, 0.15, 0.4  # a rival needs this share of the highest peak
CORE_QUANTILE = 0.75  # of the probabilities in a cavity, which are lower at its border
FRAMES_TO_FIND = 16
MAX_FRAMES = 512  # of a longer series, an even spread; their components take memory by the square of their number
MIN_VENTRICLE_MM2 = 200.0  # cavity and wall together; a disc of 16 mm across
FLIPS = ((), (1,), (2,), (1, 2))  # the axes of (channel, row, column) that are reversed


@dataclass(frozen=True)
class Sighting:
    """The `probabilities` (label, row, column) on the pixels of a `view`."""

    view: View
    probabilities: Floats

    @property
    def ventricle(self) -> Floats:
        """The probability that each pixel belongs to the left ventricle, as cavity or wall."""
        return np.asarray(self.probabilities[LEFT_CAVITY] + self.probabilities[WALL])

    @functools.cached_property
    def masks(self) -> tuple[Mask, Mask]:
        """Its `left_ventricle`: the whole, and the cavity."""
        return left_ventricle(self.probabilities)

    @property
    def certainty(self) -> float:
        """The Dice overlap that the wall would have with the true one, if the probabilities were right."""
        ventricle, cavity = self.masks
        wall, chances = ventricle & ~cavity, self.probabilities[WALL]
        return float(2 * chances[wall].sum() / (wall.sum() + chances.sum() + 1))

    @property
    def cavity_certainty(self) -> float:
        """The probability at the core of the cavity. It is near one in a heart, and lower in a stomach."""
        chances = self.probabilities[LEFT_CAVITY][self.masks[1]]
        return float(np.quantile(chances, CORE_QUANTILE)) if chances.size else 0.0

    def close_up_of(self, region: Mask) -> View:
        """The view in which a region of this one has the standard size."""
        rows, columns = np.nonzero(region)
        centre_mm = (float(self.view.positions_mm(0)[rows].mean()), float(self.view.positions_mm(1)[columns].mean()))
        return View.close_up(centre_mm, math.sqrt(len(rows) / math.pi) * self.view.pixel_mm)


class Search:
    """Looks for the heart in real `frames`, with their `t1_layers` if any. `network` is an ONNX model, or ours.

    Blank frames are left out. Only the last look takes the others, up to `MAX_FRAMES`; fewer will find the heart.
    """

    def __init__(self, frames: Floats, t1: Floats | None, pixel_mm: PixelSize, network: bytes | None) -> None:
        self.shape: Shape = (frames.shape[1], frames.shape[2])
        self.pixel_mm, self._t1, self._session = pixel_mm, t1, _session(network)
        # In order of brightness, so that the order in which they came changes nothing.
        totals = frames.sum(axis=(1, 2))
        shown = [t for t in np.argsort(totals) if totals[t] or frames[t].any()] or [0]
        shown = shown[:: math.ceil(len(shown) / MAX_FRAMES)]
        self._all = [frames[t] for t in shown]
        spread = np.linspace(0, len(self._all) - 1, min(len(self._all), FRAMES_TO_FIND))
        self._some = [self._all[t] for t in spread.round().astype(int)]

    def overview(self) -> Sighting:
        """The whole image, coarsely."""
        return self._look(View.overview(self.shape, self.pixel_mm), self._some, FLIPS[:1])

    def first_looks(self, overview: Sighting, n_candidates: int = MAX_CANDIDATES) -> list[Sighting]:
        """Each candidate that still looks like a left ventricle from close by, the most certain first."""
        looks = [self._look(view, self._some, FLIPS[:1]) for view in _candidates(overview, n_candidates)]
        looks = [look for look in looks if look.masks[0].sum() * look.view.pixel_mm**2 >= MIN_VENTRICLE_MM2]
        if len(looks) > 1:
            # Any solid lump passes for the very apex with great certainty, so a candidate with a cavity counts double.
            looks.sort(key=lambda look: -look.certainty * (1 + look.cavity_certainty))
        return looks

    def close_up(self, first: Sighting) -> Sighting:
        """The mean of four mirrored looks, at the centre and the size that the `first` has found."""
        return self._look(first.close_up_of(first.masks[0]), self._all, FLIPS)

    def _look(self, view: View, frames: Images, flips: tuple[tuple[int, ...], ...]) -> Sighting:
        """The view is first brought to a standard pose, so that a turned or mirrored image gives the same heart."""
        seen = channels(view, frames, self._t1, self.pixel_mm)
        towards = np.subtract(ndimage.center_of_mass(np.abs(seen[0]) + TINY), np.subtract(view.shape, 1) / 2)
        reversed_axes = tuple(1 + axis for axis in (0, 1) if towards[axis] < 0)
        order = (0, 1, 2) if abs(towards[0]) >= abs(towards[1]) else (0, 2, 1)
        posed = np.flip(seen, reversed_axes).transpose(order)

        def mirrored(axes: tuple[int, ...]) -> Floats:
            given = np.ascontiguousarray(np.flip(posed, axes)[None])
            (probabilities,) = self._session.run(None, {"channels": given})
            return np.asarray(np.flip(probabilities[0], axes))

        mean = np.mean(map_in_parallel(mirrored, flips), axis=0)
        return Sighting(view, np.ascontiguousarray(np.flip(mean.transpose(order), reversed_axes)))


def _candidates(overview: Sighting, at_most: int) -> list[View]:
    """Close-ups of what may be the left ventricle: the regions around the highest peaks of its probability.

    Each region is cut out at a share of its own peak, so that a doubtful stomach does not merge with a certain heart.
    """
    left = ndimage.gaussian_filter(overview.ventricle, PEAK_SIGMA_PX)
    views: list[View] = []
    faintest = max(FAINTEST_PEAK, RIVAL_SHARE * left.max())
    while len(views) < at_most and left.max() > faintest:
        parts, _ = ndimage.label(left > PEAK_SHARE * left.max())
        region = parts == parts.flat[left.argmax()]
        rim = ndimage.binary_dilation(region, iterations=RIM_PX)
        views.append(overview.close_up_of(region | (rim & (overview.ventricle > left.max() / 2))))
        left[rim] = 0
    return views


def left_ventricle(probabilities: Floats) -> tuple[Mask, Mask]:
    """The left ventricle as a whole, and its cavity: each in one piece and without holes."""
    ventricle = largest(probabilities[LEFT_CAVITY] + probabilities[WALL] > 0.5)
    return ventricle, largest(ventricle & (probabilities[LEFT_CAVITY] > probabilities[WALL]))


def largest(mask: Mask) -> Mask:
    """The largest connected part of a mask, with its holes filled."""
    parts, count = ndimage.label(mask)
    if not count:
        return mask
    kept = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    around, _ = ndimage.label(np.pad(~kept, 1, constant_values=True))  # several times as fast as binary_fill_holes
    return np.asarray(around[1:-1, 1:-1] != around[0, 0])


@functools.lru_cache(maxsize=2)
def _session(network: bytes | None) -> Any:
    """A session that computes in its caller's thread. It has none of its own to spin, or to change a sum's order."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that has imported it before us
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # an arena would keep the memory of the largest image for good
    model = network or resources.files("stillheart.models").joinpath("heart.onnx").read_bytes()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
