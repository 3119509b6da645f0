"""Faults of the receiver, which spoil one frame."""

from dataclasses import dataclass

import numpy as np

from stillheart.models.core.arrays import Complexes
from stillheart.models.core.fourier import to_image
from stillheart.simulator.seeds import Stream, generator

# As shares of the relaxed signal of water, of which the wall has 0.6.
STRIPE_HEIGHT, NOISE_SD = (0.12, 0.45), (0.03, 0.25)
SPIKE_REACH = (0.08, 0.7)  # from the centre of k-space, as a share of the way to its edge


@dataclass(frozen=True)
class Interference:
    """A spike in k-space, which stripes the image. If `signal_lost`, the frame is nothing but noise instead."""

    seed: int
    frame: int
    signal_lost: bool

    def spoil(self, images: Complexes, lines: list[int]) -> Complexes:
        """What becomes of a frame (coil, row, column) of which `lines` are acquired."""
        random, shape = generator(self.seed, Stream.INTERFERENCE, self.frame), images.shape[1:]
        if self.signal_lost:
            return random.uniform(*NOISE_SD) * unit_noise(random, *images.shape)
        reach, angle = random.uniform(*SPIKE_REACH), random.uniform(0, 2 * np.pi)
        row, column = np.array(shape) / 2 * (1 + reach * np.array([np.sin(angle), np.cos(angle)]))
        kspace = np.zeros(shape, np.complex64)
        height = random.uniform(*STRIPE_HEIGHT) * np.exp(2j * np.pi * random.random())
        kspace[min(lines, key=lambda line: abs(line - row)), round(column)] = height * np.sqrt(kspace.size)
        return np.asarray(images + to_image(kspace) / np.sqrt(len(images)), np.complex64)


def unit_noise(random: np.random.Generator, *shape: int) -> Complexes:
    """Complex noise with a standard deviation of one in each part."""
    return random.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
