"""Running the segmenting network, with ONNX Runtime: first on the whole image, then on close-ups of what it found."""

import functools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.views import View, channels
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL
from stillheart.models.core.arrays import TINY, Floats, Mask, PixelSize
from stillheart.models.core.compute import map_in_parallel

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported. Nothing may leave a scanner.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# All are empirical.
FAINT = 0.3  # the probability from which a pixel of the overview belongs to a candidate
MIN_VENTRICLE_MM2 = 200.0  # cavity and wall together; a disc of 16 mm across
MAX_CANDIDATES, RIVAL_SHARE = 3, 0.03  # a further candidate needs this share of the first one's weight
FLIPS = ((), (1,), (2,), (1, 2))  # the axes of (channel, row, column) that are reversed


class Sighting(NamedTuple):
    """The `probabilities` (label, row, column) on the pixels of a `view`."""

    view: View
    probabilities: Floats

    @property
    def ventricle(self) -> Floats:
        """The probability that each pixel belongs to the left ventricle, as cavity or wall."""
        return np.asarray(self.probabilities[LEFT_CAVITY] + self.probabilities[WALL])

    @property
    def certainty(self) -> float:
        """The Dice overlap that the wall would have with the true one, if the probabilities were right."""
        ventricle, cavity = left_ventricle(self.probabilities)
        wall, chances = ventricle & ~cavity, self.probabilities[WALL]
        return float(2 * chances[wall].sum() / (wall.sum() + chances.sum() + 1))

    def close_up_of(self, region: Mask) -> View:
        """The view in which a region of this one has the standard size."""
        rows, columns = np.nonzero(region)
        centre_mm = (float(self.view.positions_mm(0)[rows].mean()), float(self.view.positions_mm(1)[columns].mean()))
        return View.close_up(centre_mm, math.sqrt(len(rows) / math.pi) * self.view.pixel_mm)


@dataclass(frozen=True)
class Search:
    """Looks for the heart in real `frames`, with their `t1_layers` if any. `network` is an ONNX model, or ours."""

    frames: Floats
    t1: Floats | None
    pixel_mm: PixelSize
    network: bytes | None

    def overview(self) -> Sighting:
        """The whole image, coarsely."""
        return self._look(View.overview((self.frames.shape[1], self.frames.shape[2]), self.pixel_mm), FLIPS[:1])

    def close_ups(self, overview: Sighting) -> Iterator[Sighting]:
        """Each candidate that still looks like a left ventricle from close by, the most certain first.

        One look corrects its centre and size. The result is the mean of four more, mirrored.
        """
        first_looks = [self._look(view, FLIPS[:1]) for view in _candidates(overview)]
        for first in sorted(first_looks, key=lambda look: -look.certainty):
            ventricle = largest(first.ventricle > 0.5)
            if ventricle.sum() * first.view.pixel_mm**2 >= MIN_VENTRICLE_MM2:
                yield self._look(first.close_up_of(ventricle), FLIPS)

    def _look(self, view: View, flips: tuple[tuple[int, ...], ...]) -> Sighting:
        """The view is first brought to a standard pose, so that a turned or mirrored image gives the same heart."""
        seen, session = channels(view, self.frames, self.t1, self.pixel_mm), _session(self.network)
        towards = np.subtract(ndimage.center_of_mass(np.abs(seen[0]) + TINY), np.subtract(view.shape, 1) / 2)
        reversed_axes = tuple(1 + axis for axis in (0, 1) if towards[axis] < 0)
        order = (0, 1, 2) if abs(towards[0]) >= abs(towards[1]) else (0, 2, 1)
        posed = np.flip(seen, reversed_axes).transpose(order)

        def mirrored(axes: tuple[int, ...]) -> Floats:
            (probabilities,) = session.run(None, {"channels": np.ascontiguousarray(np.flip(posed, axes)[None])})
            return np.asarray(np.flip(probabilities[0], axes))

        mean = np.mean(map_in_parallel(mirrored, flips), axis=0)
        return Sighting(view, np.ascontiguousarray(np.flip(mean.transpose(order), reversed_axes)))


def _candidates(overview: Sighting) -> list[View]:
    """Close-ups of what may be the left ventricle, the likeliest first."""
    ventricle = overview.ventricle
    regions, _ = ndimage.label(ventricle > FAINT)
    # The fourth power lets a small, certain apex outweigh a large, doubtful stomach.
    weights = np.bincount(regions.ravel(), ventricle.ravel() ** 4)
    weights[np.bincount(regions.ravel()) * overview.view.pixel_mm**2 < MIN_VENTRICLE_MM2] = weights[0] = 0
    ranked = np.argsort(-weights, kind="stable")[:MAX_CANDIDATES]
    return [overview.close_up_of(regions == n) for n in ranked if weights[n] > RIVAL_SHARE * weights.max()]


def left_ventricle(probabilities: Floats) -> tuple[Mask, Mask]:
    """The left ventricle as a whole, and its cavity: each in one piece and without holes."""
    ventricle = largest(probabilities[LEFT_CAVITY] + probabilities[WALL] > 0.5)
    return ventricle, largest(ventricle & (probabilities[LEFT_CAVITY] > probabilities[WALL]))


def largest(mask: Mask) -> Mask:
    """The largest connected part of a mask, with its holes filled."""
    parts, count = ndimage.label(mask)
    if not count:
        return mask
    return np.asarray(ndimage.binary_fill_holes(parts == 1 + np.bincount(parts.ravel())[1:].argmax()))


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
