"""The U-Net that segments the heart. This is its only definition: what runs is exported from it."""

import itertools

from torch import Tensor, nn
from torch.nn import functional

from stillheart.models.anatomy.views import N_CHANNELS

N_LABELS = 4
WIDTHS = (48, 64, 96, 96)  # empirical: the channels at half of a view's resolution, and at each halving below it


def _layer(n_in: int, n_out: int, *, halving: bool = False) -> nn.Sequential:
    convolution = nn.Conv2d(n_in, n_out, kernel_size=3, stride=2 if halving else 1, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(n_out), nn.ReLU())


class _Down(nn.Module):
    """Halves the resolution, and adds a correction to the result."""

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.halve, self.correct = _layer(n_in, n_out, halving=True), _layer(n_out, n_out)

    def forward(self, features: Tensor) -> Tensor:
        halved: Tensor = self.halve(features)
        corrected: Tensor = halved + self.correct(halved)
        return corrected


class _Up(nn.Module):
    """Doubles the resolution, adds the features that the way down had there, and then a correction."""

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.narrow, self.correct = nn.Conv2d(n_in, n_out, kernel_size=1), _layer(n_out, n_out)

    def forward(self, features: Tensor, skipped: Tensor) -> Tensor:
        joined = skipped + functional.interpolate(self.narrow(features), scale_factor=2.0)
        corrected: Tensor = joined + self.correct(joined)
        return corrected


class HeartNetwork(nn.Module):
    """From channels (view, channel, row, column) to the logits of the labels (view, 4, row, column).

    The sides are multiples of 16. No layer works at the full resolution, where it would cost the most: the last one
    gives the logits of four pixels at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_Down(a, b) for a, b in itertools.pairwise((N_CHANNELS, *WIDTHS)))
        self.up = nn.ModuleList(_Up(a, b) for a, b in itertools.pairwise(reversed(WIDTHS)))
        self.head = nn.Sequential(nn.Conv2d(WIDTHS[0], 4 * N_LABELS, kernel_size=3, padding=1), nn.PixelShuffle(2))

    def forward(self, features: Tensor) -> Tensor:
        """The logits."""
        skipped = []
        for down in self.down:
            features = down(features)
            skipped.append(features)
        for up, finer in zip(self.up, reversed(skipped[:-1])):
            features = up(features, finer)
        logits: Tensor = self.head(features)
        return logits
