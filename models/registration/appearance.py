"""What the frames that were corrected so far look like, for the online stage to compare the next one with."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import kernel
from stillheart.models.core.products import add_weighted_rows
from stillheart.models.core.rpca import leading_directions

RANK, N_GUIDES = 6, 4  # empirical: the principal components that are kept, and those that a frame is compared with


@kernel
def _combine(weights: Floats, components: Floats, frame: Floats) -> Floats:
    """The product of `weights` with the components and, as a last row, the frame."""
    out = np.empty((len(weights), len(frame)), np.float32)
    for i in range(len(out)):
        line, weight = out[i], weights[i, -1]
        for j in range(len(line)):
            line[j] = weight * frame[j]
        add_weighted_rows(weights[i, :-1], components, line)
    return out


class Appearance:
    """The leading principal components of the frames corrected so far, at every level. Old frames fade."""

    def __init__(self, warped: list[Floats]) -> None:
        self._components = [frame.reshape(1, -1) for frame in warped]
        self._eigenvalues = np.array([np.sum(warped[-1] ** 2)], float)
        self._weight = 1.0

    def guides(self, level: int) -> Floats:
        """The guides (1, K, pixel) for the next frame, at the nth of the levels that it was given."""
        guides = self._components[level][:N_GUIDES] / np.float32(math.sqrt(self._weight))
        if len(guides) < N_GUIDES:
            # A second function of the same image lets a window of three tissues change contrast freely.
            first = guides[:1] * np.sign(np.sum(guides[0] ** 2 * guides[0]))
            guides = np.concatenate([guides, np.sqrt(np.abs(first + 1))])
        return guides[None]

    def converted(self, levels: Sequence[int], resample: Callable[[Floats], Floats] = np.asarray) -> "Appearance":
        """The same at only some `levels`, each of whose components (K, pixel) is passed through `resample`."""
        other, components = copy.copy(self), [resample(self._components[n]) for n in levels]
        gram = components[-1] @ components[-1].T
        directions = leading_directions(gram, RANK)  # `add` needs them orthogonal at the last level
        other._components = [directions @ each for each in components]
        other._eigenvalues = np.diag(directions @ gram @ directions.T).astype(float)
        return other

    def add(self, warped: list[Floats], forgetting: float) -> None:
        """Take in a corrected frame at every level, after the earlier ones' weight is multiplied by `forgetting`."""
        frames = [frame.ravel() for frame in warped]
        # The components are orthogonal, so only the new frame's row and column lie off the diagonal.
        gram = np.diag(np.append(forgetting * self._eigenvalues, frames[-1] @ frames[-1]))
        gram[-1, :-1] = gram[:-1, -1] = math.sqrt(forgetting) * (self._components[-1] @ frames[-1])
        directions = leading_directions(gram, RANK)
        self._eigenvalues = np.diag(directions @ gram @ directions.T)
        directions[:, :-1] *= math.sqrt(forgetting)
        self._components = [_combine(directions, old, new) for old, new in zip(self._components, frames)]
        self._weight = forgetting * self._weight + 1
