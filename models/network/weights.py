"""Networks and unfinished trainings as NumPy archives, which are read without pickle."""

import functools
import json
import zipfile
from dataclasses import asdict
from importlib import resources
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from stillheart.models.network.training import Trainer
from stillheart.models.network.unet import Design, Network

FORMAT_VERSION = 1
_WEIGHT, _ADAM = "weight/", "adam/"


def checked_device(name: str) -> torch.device:
    """The device `cpu`, `cuda` or `cuda:N`. Raises `ValueError` if it is not there."""
    n_cuda = torch.cuda.device_count()
    names = ["cpu", *(f"cuda:{n}" for n in range(n_cuda))]
    if torch.cuda.is_available():
        names.append("cuda")
    if name not in names:
        raise ValueError(f"there is no device {name!r}; PyTorch sees the cpu and {n_cuda} cuda devices")
    return torch.device(name)


@functools.cache
def shipped_network(device: str) -> Network:
    """The network that comes with the package. It is read once for each device, and all callers share it."""
    with resources.files("stillheart.models").joinpath("network.npz").open("rb") as file:
        return read_network(file, device)  # type: ignore[arg-type]


def read_network(file: BinaryIO, device: str) -> Network:
    """The network in a file that `stillheart train` wrote. Raises `ValueError` for another file or a missing device."""
    about, arrays = _read(file)
    network = Network(Design(tuple(about["design"]["widths"]), about["design"]["hints"]))
    network.load_state_dict(_tensors(arrays, _WEIGHT))
    return network.to(checked_device(device)).eval()


def save(trainer: Trainer, file: BinaryIO, data: str) -> None:
    """Write the network and, unless its training is finished, what is needed to go on. `data` names the examples."""
    about = {"version": FORMAT_VERSION, "design": asdict(trainer.network.design), "recipe": asdict(trainer.recipe)}
    tensors = {_WEIGHT + name: tensor for name, tensor in trainer.network.state_dict().items()}
    if trainer.n_learned < trainer.recipe.n_series:
        for number, state in trainer.optimiser.state_dict()["state"].items():
            tensors |= {f"{_ADAM}{number}/{name}": tensor for name, tensor in state.items()}
    arrays: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    np.savez(file, about=json.dumps(about | {"data": data, "n_learned": trainer.n_learned}), **arrays)


def resume(trainer: Trainer, file: BinaryIO, data: str) -> None:
    """Bring a new trainer to where `save` found one. Raises `ValueError` if that had another recipe or other `data`."""
    about, arrays = _read(file)
    if (about["recipe"], about["data"]) != (asdict(trainer.recipe), data):
        raise ValueError(f"that training had other options or data ({about['recipe']}), so it cannot be resumed")
    trainer.network.load_state_dict(_tensors(arrays, _WEIGHT))
    state = trainer.optimiser.state_dict()
    if trainer.recipe.n_series > about["n_learned"]:
        state["state"] = {n: _tensors(arrays, f"{_ADAM}{n}/") for n in state["param_groups"][0]["params"]}
    trainer.optimiser.load_state_dict(state)
    trainer.n_learned = about["n_learned"]


def _read(file: BinaryIO) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    try:
        arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        about = json.loads(str(arrays.pop("about")))
    except (KeyError, ValueError, zipfile.BadZipFile):
        raise ValueError("the weights are not a file that stillheart train wrote") from None
    if about["version"] != FORMAT_VERSION:
        raise ValueError(f"the weights have format version {about['version']}, and this release reads {FORMAT_VERSION}")
    return about, arrays


def _tensors(arrays: dict[str, NDArray[Any]], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): torch.tensor(array) for name, array in arrays.items() if name.startswith(prefix)}
