"""Training the segmenting network, and exporting it to ONNX."""

import logging
import warnings
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stillheart.models.anatomy.views import CLOSE_UP_PX, N_CHANNELS
from stillheart.models.core.arrays import Floats
from stillheart.models.network.heart_unet import HeartNetwork

# All are empirical.
BATCH, PASSES = 24, 2  # each view is learned from this many times, turned or mirrored anew
LEARNING_RATE, WARM_UP_SHARE = 3e-3, 0.01  # the rate rises over that share of the series, then falls in a line
WEIGHT_DECAY = 0.05
DICE_WEIGHTS = (0.25, 0.6, 0.15)  # of the left cavity, the wall and the right cavity
DICE_SLACK_PX = 20.0  # added to both sides of the ratio, so that a label which is rightly absent scores one
ONNX_OPSET = 18  # onnxruntime has run it since 1.14


class HeartTrainer:
    """A network and its optimiser, for a training on `n_series` drawn slices. Raises `ValueError` for less than one."""

    def __init__(self, n_series: int, seed: int) -> None:
        if n_series < 1:
            raise ValueError("training needs at least one series")
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.network = HeartNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Muon, which takes matrices, learns the inner kernels. AdamW learns the first, the last and the vectors.
        self._kernels = [weights for weights in self.network.parameters() if weights.ndim > 1][1:-1]
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [weights for weights in self.network.parameters() if all(weights is not k for k in self._kernels)]
        self.optimisers: tuple[torch.optim.Optimizer, ...] = (
            torch.optim.Muon(self._matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
        )
        self.n_series, self.seed, self.n_learned = n_series, seed, 0

    def learn(self, channels: Floats, truth: Floats, n_series: int) -> float:
        """Learn from the views of the next `n_series` slices. The result is the mean loss on first seeing them.

        `channels` is (view, channel, row, column), and `truth` (view, 3, row, column) holds the share of each pixel
        that is left cavity, wall and right cavity.
        """
        random = np.random.default_rng([self.seed, self.n_learned])
        n_batches = max(1, len(channels) // BATCH)
        batches = [
            batch
            for _ in range(PASSES)
            for batch in np.array_split(random.permutation(len(channels))[: n_batches * BATCH], n_batches)
        ]
        losses = []
        for step, batch in enumerate(batches):
            done = (self.n_learned + n_series * (step + 0.5) / len(batches)) / self.n_series
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(done / WARM_UP_SHARE, 1 - done)
            turn = int(random.integers(8))
            losses.append(self._step(_turned(channels[batch], turn), _turned(truth[batch], turn)))
        self.n_learned += n_series
        return float(np.mean(losses[:n_batches]))

    def _step(self, channels: Tensor, truth: Tensor) -> float:
        with torch.autocast("cpu", torch.bfloat16):
            logits = self.network(channels.contiguous(memory_format=torch.channels_last))
        loss = segmentation_loss(logits.float().contiguous(), truth)
        self.network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for kernel, matrix in zip(self._kernels, self._matrices):
            matrix.grad = _as_matrix(kernel.grad)
        for optimiser in self.optimisers:
            optimiser.step()
        return loss.item()

    def save(self, file: BinaryIO) -> None:
        """Write all that is needed to go on."""
        state = {"network": self.network.state_dict(), "optimisers": [each.state_dict() for each in self.optimisers]}
        torch.save(state | {"recipe": (self.n_series, self.seed), "n_learned": self.n_learned}, file)

    def resume(self, file: BinaryIO) -> None:
        """Go on from where `save` was. Raises `ValueError` if that training had other options."""
        state = torch.load(file, weights_only=True)
        if state["recipe"] != (self.n_series, self.seed):
            n_series, seed = state["recipe"]
            raise ValueError(f"that training had other options ({n_series} series, seed {seed}); give the same")
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"]):
            optimiser.load_state_dict(saved)
        self.n_learned = state["n_learned"]

    def exported(self) -> bytes:
        """The network as an ONNX model, from the `channels` of one view of any size to `probabilities`."""
        model = nn.Sequential(self.network, nn.Softmax(dim=1)).eval()
        any_size = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that are absent
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about PyTorch's own calls
            program = torch.onnx.export(
                model,
                (torch.zeros(1, N_CHANNELS, CLOSE_UP_PX, CLOSE_UP_PX),),
                input_names=["channels"],
                output_names=["probabilities"],
                dynamic_shapes=(any_size,),
                opset_version=ONNX_OPSET,
                dynamo=True,
                verbose=False,
            )
        self.network.train()
        assert program is not None
        proto = program.model_proto
        for part in (proto.graph, *proto.graph.node):
            part.ClearField("metadata_props")  # the exporter's stack traces, which hold this machine's paths
        return bytes(proto.SerializeToString())


def segmentation_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy, plus one minus the Dice overlap of each view, both on shares of pixels."""
    shares = torch.cat([(1 - truth.sum(dim=1, keepdim=True)).clamp(min=0), truth], dim=1)
    log_probabilities = functional.log_softmax(logits, dim=1)
    cross_entropy = -(shares * log_probabilities).sum(dim=1).mean()
    found = log_probabilities[:, 1:].exp()
    overlap, sizes = (found * truth).sum(dim=(2, 3)), (found**2 + truth**2).sum(dim=(2, 3))
    dice = (2 * overlap + DICE_SLACK_PX) / (sizes + DICE_SLACK_PX)
    return cross_entropy + (1 - dice).mean(dim=0) @ torch.tensor(DICE_WEIGHTS)


def _as_matrix(kernel: Tensor) -> Tensor:
    """A kernel whose channels come last in memory, as a matrix that shares that memory."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def _turned(images: Floats, turn: int) -> Tensor:
    """One of the eight ways to turn and mirror square images."""
    turned = torch.rot90(torch.from_numpy(images), turn % 4, dims=(2, 3))
    return turned.flip(3) if turn >= 4 else turned
