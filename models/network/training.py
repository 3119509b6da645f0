"""Training the network inside the groupwise rounds, on the states that it brings about itself."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stillheart.models.core.arrays import Floats, PixelSize
from stillheart.models.core.compute import serial_blas
from stillheart.models.network import losses
from stillheart.models.network.learned import TRAINING_ROUNDS, Learned
from stillheart.models.network.unet import Design, Network
from stillheart.models.registration.groupwise import Round, align
from stillheart.models.registration.pyramid import pyramid_for

SIMILARITIES = {"nmi": losses.nmi, "ncc": losses.ncc}
CYCLIC_WEIGHT = 0.01  # from the paper (arXiv 2311.01916)

# The rest are empirical.
LEARNING_RATE, WARM_UP_SHARE = 1.5e-3, 0.02  # the rate rises over that share of the series, then falls as a cosine
MAX_GRADIENT = 1.0  # the norm to which a step's gradient is clipped
# The paper's 0.001 weighs a sum over frames at 1 mm. Ours weighs a mean, and must hold a field that accumulates.
BENDING_WEIGHT = 1.0
UNSUPERVISED_BENDING, UNSUPERVISED_MEMBRANE = 20.0, 1.0  # the similarity alone would gain by distorting the anatomy
RPCA_SHARE = 0.75  # of the series, so that one network serves with and without it


class Example(NamedTuple):
    """A series (frame, row, column) to learn from.

    If it is simulated, `truth` (frame, 3, row, column) holds the resting place of each pixel's tissue in mm, and
    how much that pixel matters.
    """

    images: Floats
    pixel_mm: PixelSize
    truth: Floats | None = None


@dataclass(frozen=True)
class Recipe:
    """What decides the outcome of a training. Raises `ValueError` for a value that cannot be used.

    `n_series` is how many are learned from, and `similarity` is a key of `SIMILARITIES`. `supervision` weighs the
    known motion, where an example has it. `hints` is as in `Design`.
    """

    n_series: int
    seed: int = 0
    similarity: str = "nmi"
    supervision: float = 3.0
    hints: bool = True

    def __post_init__(self) -> None:
        if self.similarity not in SIMILARITIES:
            raise ValueError(f"the similarity is {self.similarity!r}; it must be one of {', '.join(SIMILARITIES)}")
        if self.n_series < 1 or not self.supervision >= 0:
            raise ValueError("training needs at least one series, and a supervision that is not negative")


class Trainer:
    """A network and its optimiser. Each round of each series is one step."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            self.network = Network(Design(hints=recipe.hints)).to(device)
        self.optimiser = torch.optim.Adam(self.network.parameters(), fused=True)
        self.recipe, self.n_learned = recipe, 0

    @serial_blas()
    def learn(self, example: Example) -> float:
        """Register one series, learning at each round. The result is the last round's loss."""
        done = (self.n_learned + 0.5) / self.recipe.n_series
        warm_up, decay = done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2
        self.optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(warm_up, decay)
        rpca = np.random.default_rng([self.recipe.seed, self.n_learned]).random() < RPCA_SHARE
        self.n_learned += 1
        return _TrainingBackbone(self, example, rpca=rpca, learning=True).run()

    @serial_blas()
    def validate(self, examples: list[Example]) -> float:
        """The mean loss after the last round, without learning."""
        with torch.no_grad():
            last_losses = [_TrainingBackbone(self, example, rpca=True, learning=False).run() for example in examples]
        return float(np.mean(last_losses))


class _TrainingBackbone(Learned):
    """Registers one example, and takes the loss of each round. If it is `learning`, each round is also a step."""

    def __init__(self, trainer: Trainer, example: Example, *, rpca: bool, learning: bool) -> None:
        super().__init__(trainer.network, rpca=rpca)
        self.rounds = TRAINING_ROUNDS
        self._trainer, self._example, self._learning, self._loss = trainer, example, learning, math.nan
        self._pyramid = pyramid_for((example.images.shape[1], example.images.shape[2]), example.pixel_mm)

    def run(self) -> float:
        align(self._pyramid, self._example.images, None, self)
        return self._loss

    def __call__(self, now: Round) -> Floats:
        change_mm = self.predict(now)
        loss = self._loss_of(now, change_mm)
        if self._learning:
            self._trainer.optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT, error_if_nonfinite=True)
            self._trainer.optimiser.step()
        self._loss = loss.item()
        return now.level.refine(change_mm.detach().cpu().numpy())

    def _loss_of(self, now: Round, change_mm: Tensor) -> Tensor:
        level, recipe = now.level, self._trainer.recipe
        basis, pixel_mm = level.grid.at_pixels(level.shape), self.tensor(np.reshape(level.pixel_mm, (2, 1, 1)))
        change_px = self.tensor(basis.rows) @ change_mm @ self.tensor(basis.columns).T / pixel_mm
        before_px = self.tensor(self._pyramid.grid.at_pixels(level.shape)(now.control_mm)) / pixel_mm
        field_px = before_px + change_px - change_px.mean(0)
        warped = losses.warp(self.tensor(now.sources[:])[:, None], field_px)[:, 0]
        loss = SIMILARITIES[recipe.similarity](torch.arcsinh(warped)) + CYCLIC_WEIGHT * losses.cyclic(change_px)
        if self._example.truth is None or not recipe.supervision:
            return (
                loss
                + UNSUPERVISED_BENDING * losses.bending(field_px)
                + UNSUPERVISED_MEMBRANE * losses.membrane(field_px)
            )
        truth = losses.warp(self.tensor(self._example.truth), field_px)
        known = losses.residual_motion(truth[:, :2] / pixel_mm, truth[:, 2].detach())
        return loss + BENDING_WEIGHT * losses.bending(field_px) + recipe.supervision * known
