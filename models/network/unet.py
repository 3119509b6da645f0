"""A U-Net for a group of frames, after GroupRegNet (Zhang et al., 2021).

GroupRegNet stacks a fixed number of frames as channels. Here every frame passes through the same weights beside
the mean reference, and the frames meet through the mean of their features, so any number in any order will do.
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

N_HINTS = 9
SLOPE = 0.2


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
        self.first = nn.Conv2d(n_in, n_out, 3, stride, 1)
        self.second = nn.Conv2d(n_out, n_out, 3, 1, 1)
        self.group = nn.Conv2d(n_out, n_out, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        own = functional.leaky_relu(self.first(features), SLOPE)
        return own + functional.leaky_relu(self.second(own) + self.group(own.mean(0, keepdim=True)), SLOPE)


class Network(nn.Module):
    """From frames to a displacement in pixels, at a quarter of their resolution."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, widths = design, design.widths
        self.stem = nn.Sequential(
            nn.Conv2d(2, 12, 4, 2, 1), nn.LeakyReLU(SLOPE), nn.Conv2d(12, 16, 4, 2, 1), nn.LeakyReLU(SLOPE)
        )
        self.down = nn.ModuleList(
            [_Block(16 + N_HINTS * design.hints, widths[0]), *(_Block(a, b, 2) for a, b in itertools.pairwise(widths))]
        )
        self.up = nn.ModuleList(_Block(a + b, a) for a, b in itertools.pairwise(widths))
        self.head = nn.Conv2d(widths[0], 2, 3, 1, 1)
        nn.init.normal_(self.head.weight, std=1e-3)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.head.weight.device

    def forward(self, frames: Tensor, hints: Tensor | None) -> Tensor:
        """`frames` is (frame, row, column), with sides that are multiples of four. The result is (frame, 2, ...)."""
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
