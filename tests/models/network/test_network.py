import io
import subprocess
import sys
from importlib import resources

import numpy as np
import pytest
import torch
from support import stillheart, stored

from stillheart.cli.commands import train
from stillheart.models import correct_molli, correct_series, load_network
from stillheart.models.deformation.resample import warp_linear
from stillheart.models.network import losses
from stillheart.models.network.training import Example, Recipe, Trainer
from stillheart.simulator.examples import example

RANDOM = np.random.default_rng(0)


def held_out(seed):
    return example(np.random.default_rng([77, seed]))


def test_the_training_warp_is_the_products_warp():
    source, field_px, expected = (
        RANDOM.random((24, 40), "f"),
        RANDOM.normal(0, 2, (2, 12, 20)).astype("f"),
        np.empty((12, 20), "f"),
    )
    warp_linear(source, field_px * np.float32([1.5, 2.0])[:, None, None], (18.0, 40.0), expected)
    np.testing.assert_allclose(
        losses.warp(torch.tensor(source)[None, None], torch.tensor(field_px)[None])[0, 0], expected, atol=2e-3
    )


@pytest.mark.parametrize("loss", [losses.nmi, losses.ncc])
def test_a_similarity_loss_is_lowest_when_the_frames_are_aligned(loss):
    image = torch.tensor(held_out(0)[0][0])
    aligned, shifted = (
        loss(torch.stack([image, 2 * image.roll(step, 0), 3 * image.roll(-step, 1)])) for step in (0, 2)
    )
    assert aligned < shifted - 0.05


def test_bending_spares_affine_fields_and_the_cyclic_loss_spares_centred_groups():
    rows = torch.arange(8.0)[:, None].expand(1, 2, 8, 9)
    assert (losses.bending(3 * rows + 1), losses.bending(rows**2)) == (0, 8)
    assert losses.cyclic(torch.cat([rows, -rows])) < 1e-3 < losses.cyclic(rows)


def test_the_shipped_network_is_small_and_aligns_series_in_vivo(case, score, shared):
    assert len(resources.files("stillheart.models").joinpath("network.npz").read_bytes()) < 5e6
    dice = []
    for path in shared.glob("data/invivo/stone_*.npz"):
        data = case(path.stem)
        field_mm = correct_molli(data["images"], data["ti_ms"], data["pixel_mm"], backbone="cnn").displacement_mm
        assert min(score.jacobian(field).min() for field in score.to_px(data, field_mm)) > 0.2
        dice.append(score.dice(data, field_mm))
    assert np.mean(dice) > 0.84


@pytest.mark.parametrize(("n_frames", "shape", "pixel_mm"), [(3, (61, 83), (2.5, 2.0)), (25, (96, 50), (1.7, 2.9))])
def test_the_network_takes_any_frames_matrix_and_pixels(n_frames, shape, pixel_mm):
    image, shifts = held_out(1)[0][0], np.arange(n_frames) % 3 - 1
    frames = np.array([np.roll(image, shift, 0)[: shape[0], : shape[1]] for shift in shifts])
    result = correct_series(frames, pixel_mm, backbone="cnn")
    found = np.median(result.displacement_mm[:, 0], axis=(1, 2)) / pixel_mm[0]
    np.testing.assert_allclose(found, shifts - shifts.mean(), atol=0.2)


def test_frame_order_does_not_matter_to_the_network():
    frames, pixel_mm, _ = held_out(2)
    forward, backward = (
        correct_series(each, pixel_mm, backbone="cnn").displacement_mm for each in (frames, frames[::-1])
    )
    np.testing.assert_array_equal(forward, backward[::-1])


def test_training_lowers_the_loss_on_series_that_it_has_not_seen():
    trainer, unseen = Trainer(Recipe(25), torch.device("cpu")), [Example(*held_out(n)) for n in range(4)]
    before = trainer.validate(unseen)
    for n in range(25):
        trainer.learn(Example(*held_out(100 + n)))
    assert trainer.validate(unseen) < 0.9 * before


def test_a_resumed_training_ends_with_the_bits_of_an_unbroken_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(train, "SERIES_BETWEEN_SAVES", 2)
    monkeypatch.setattr(train, "N_VALIDATION", 1)
    assert stillheart("train", "-o", tmp_path / "whole.npz", "--series", 4) == 0
    with monkeypatch.context() as patch:
        learn = Trainer.learn
        patch.setattr(Trainer, "learn", lambda self, example: learn(self, example) if self.n_learned < 3 else 1 / 0)
        assert stillheart("train", "-o", tmp_path / "cut.npz", "--series", 4) == 1
    assert stillheart("train", "-o", tmp_path / "cut.npz", "--series", 4, "--seed", 1, "--resume") == 1
    assert "other options" in capsys.readouterr().err
    assert stillheart("train", "-o", tmp_path / "cut.npz", "--series", 4, "--resume") == 0
    with np.load(tmp_path / "whole.npz") as whole, np.load(tmp_path / "cut.npz") as cut:
        assert whole.files == cut.files
        assert all(np.array_equal(whole[name], cut[name]) for name in whole)


def test_a_network_trained_on_own_series_runs_in_a_chain(tmp_path):
    inputs = [tmp_path / f"{n}.npz" for n in range(2)]
    for n, path in enumerate(inputs):
        np.savez(path, images=held_out(n)[0], pixel_mm=held_out(n)[1])
    assert (
        stillheart("train", *inputs, "-o", tmp_path / "own.npz", "--series", 2, "--similarity", "ncc", "--no-hints")
        == 0
    )
    for name, more in (("own", ["--set", f"weights={tmp_path / 'own.npz'}"]), ("shipped", [])):
        assert stillheart("run", "perfusion", inputs[0], "-o", tmp_path / name, "--set", "backbone=cnn", *more) == 0
    assert not np.array_equal(*(stored(tmp_path / name, 3)[0].data for name in ("own", "shipped")))


def test_wrong_weights_and_absent_devices_are_named():
    pickled = io.BytesIO()
    np.savez(pickled, about=np.array({"version": 1}, object))
    for file in (io.BytesIO(b"text"), pickled):
        with pytest.raises(ValueError, match="stillheart train"):
            load_network(file)
    with pytest.raises(ValueError, match="no device 'cuda:99'"):
        load_network(device="cuda:99")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_gives_the_result_of_the_cpu():
    frames, pixel_mm, _ = held_out(3)
    cpu, cuda = (correct_series(frames, pixel_mm, backbone=load_network(device=name)) for name in ("cpu", "cuda"))
    assert np.abs(cpu.displacement_mm - cuda.displacement_mm).mean() < 0.05


def test_torch_is_imported_only_when_asked_for():
    program = (
        "import sys; from stillheart.gadgets.hosts.warmup import warm_up;"
        "import stillheart.cli.commands.run, stillheart.cli.commands.train;"
        "warm_up(); assert 'torch' not in sys.modules; sys.modules['torch'] = None;"
        "from stillheart.models import load_network; load_network()"
    )
    assert "stillheart[torch]" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
