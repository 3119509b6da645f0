from importlib import resources

import numpy as np
import onnxruntime
import pytest
import torch
from support import stillheart

from stillheart.cli.commands import train
from stillheart.models import segment_heart
from stillheart.models.network.heart_training import HeartTrainer, segmentation_loss
from stillheart.simulator.drawn.examples import examples_of


def test_the_loss_is_least_at_the_truth():
    truth = torch.from_numpy(examples_of(0, range(2))[1])
    logits = torch.cat([1 - truth.sum(dim=1, keepdim=True), truth], dim=1).clamp(min=1e-6).log()
    assert segmentation_loss(logits, truth) < 0.5 * segmentation_loss(logits.roll(2, dims=3), truth)


def test_training_lowers_the_loss_and_the_export_computes_what_pytorch_does():
    trainer, (channels, truth) = HeartTrainer(8, seed=0), examples_of(0, range(2))
    losses = [trainer.learn(channels, truth, 1) for _ in range(8)]
    assert losses[-1] < 0.7 * losses[0]
    other_size = np.random.default_rng(0).normal(size=(1, channels.shape[1], 48, 112)).astype(np.float32)
    (found,) = onnxruntime.InferenceSession(trainer.exported()).run(None, {"channels": other_size})
    with torch.no_grad():
        expected = trainer.network.eval()(torch.from_numpy(other_size)).softmax(dim=1)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_resumed_training_ends_with_the_bytes_of_an_unbroken_one(tmp_path, monkeypatch, capsys):
    def run(name, *more):
        return stillheart("train", "--network", "heart", "-o", tmp_path / name, "--series", 4, *more)

    monkeypatch.setattr(train, "SLICES_AT_ONCE", 2)
    assert run("whole.onnx") == 0
    with monkeypatch.context() as patch:
        learn = HeartTrainer.learn
        patch.setattr(HeartTrainer, "learn", lambda self, *lot: 1 / 0 if self.n_learned else learn(self, *lot))
        assert run("cut.onnx") == 1
    assert run("cut.onnx") == 1  # it would lose the unfinished one
    assert run("cut.onnx", "--resume", "--seed", 1) == 1
    assert "other options" in capsys.readouterr().err
    assert run("cut.onnx", "--resume") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.onnx", "whole.onnx"]
    own = (tmp_path / "cut.onnx").read_bytes()
    assert own == (tmp_path / "whole.onnx").read_bytes()
    assert b".py" not in own
    assert segment_heart(np.ones((1, 32, 32)), 4, network=own).labels.shape == (32, 32)


@pytest.mark.parametrize("more", [["scan.h5"], ["--no-hints"], ["--device", "cuda"]])
def test_options_of_the_registration_are_refused(tmp_path, capsys, more):
    assert stillheart("train", "--network", "heart", "-o", tmp_path / "own.onnx", *more) == 1
    assert "drawn slices alone" in capsys.readouterr().err


def test_the_shipped_network_is_small():
    assert len(resources.files("stillheart.models").joinpath("heart.onnx").read_bytes()) < 3e6
