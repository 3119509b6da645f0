"""A U-Net for a group of frames, after GroupRegNet (Zhang et al., 2021).

GroupRegNet stacks a fixed number of frames as channels. Here every frame passes through the same weights beside
the mean reference, and the frames meet through the mean of their features, so any number in any order will do.
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

N_HINTS = 9  # as `learned` makes them: force (2), curvature (3), residual, roughness (2) and level
# These are empirical. Stored weights were trained with the first two, so those must not change.
SLOPE = 0.2  # of the leaky ReLU, below zero
STEM_WIDTHS = (12, 16)  # the channels at half and at a quarter of the resolution
HEAD_SD = 1e-3  # of the last layer's first weights, so that an untrained network's output hardly depends on the frames


@dataclass(frozen=True)
class Design:
    """`widths` are the channels at a quarter of the resolution and at each halving below it.

    With `hints`, the network is also told what the similarity measure says in each window, and how rough the
    deformation is. Without them it sees only images, as in the paper.
    """

    widths: tuple[int, ...] = (24, 32, 48)
    hints: bool = True


class _Block(nn.Module):
    """Two convolutions, the second of which also hears from the other frames."""

    def __init__(self, n_in: int, n_out: int, stride: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(n_in, n_out, kernel_size=3, stride=stride, padding=1)
        self.second = nn.Conv2d(n_out, n_out, kernel_size=3, padding=1)
        self.group = nn.Conv2d(n_out, n_out, kernel_size=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        own = functional.leaky_relu(self.first(features), SLOPE)
        return own + functional.leaky_relu(self.second(own) + self.group(own.mean(0, keepdim=True)), SLOPE)


class Network(nn.Module):
    """From frames to a displacement in pixels, at a quarter of their resolution."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, widths = design, design.widths
        at_half, at_quarter = STEM_WIDTHS
        self.stem = nn.Sequential(
            nn.Conv2d(2, at_half, kernel_size=4, stride=2, padding=1),
            nn.LeakyReLU(SLOPE),
            nn.Conv2d(at_half, at_quarter, kernel_size=4, stride=2, padding=1),
            nn.LeakyReLU(SLOPE),
        )
        first = _Block(at_quarter + (N_HINTS if design.hints else 0), widths[0])
        self.down = nn.ModuleList([first, *(_Block(a, b, stride=2) for a, b in itertools.pairwise(widths))])
        self.up = nn.ModuleList(_Block(a + b, a) for a, b in itertools.pairwise(widths))
        self.head = nn.Conv2d(widths[0], 2, kernel_size=3, padding=1)
        nn.init.normal_(self.head.weight, std=HEAD_SD)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights, and so must hold the inputs."""
        return self.head.weight.device

    def forward(self, frames: Tensor, hints: Tensor | None) -> Tensor:
        """The displacement (frame, 2, row / 4, column / 4), in pixels of `frames` (frame, row, column).

        The sides are multiples of four. `hints` is (frame, `N_HINTS`, row / 4, column / 4), if the design has them.
        """
        pairs = torch.stack([frames, frames.mean(0).expand_as(frames)], dim=1)
        features = self.stem(pairs.contiguous(memory_format=torch.channels_last))
        if hints is not None:
            features = torch.cat([features, hints.contiguous(memory_format=torch.channels_last)], dim=1)
        skipped = []
        for block in self.down:
            features = block(features)
            skipped.append(features)
        for block, finer in zip(reversed(self.up), reversed(skipped[:-1])):
            features = block(torch.cat([finer, functional.interpolate(features, finer.shape[2:])], dim=1))
        displacement: Tensor = self.head(features)
        return displacement
