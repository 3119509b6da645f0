"""The options that every correction shares: its method, and what moves its frames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from stillheart.models.core.extras import require_extra
from stillheart.models.registration.groupwise import Backbone

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

METHODS, BACKBONES = ("groupwise", "paper"), ("optimiser", "cnn")


def check_options(
    *, method: str = "groupwise", backbone: "str | Network" = "optimiser", navigator: Sequence[int] | None = None
) -> None:
    """Refuse options of a correction that are unknown or do not go together.

    Parameters
    ----------
    method
        One of `METHODS`.
    backbone
        One of `BACKBONES`, or a `Network`. The method "paper" has none to choose.
    navigator
        (top, left, bottom, right) in pixels, which only the method "paper" takes.

    Raises
    ------
    ValueError
        With the name of the option.
    """
    if method not in METHODS:
        raise ValueError(f"the method is {method!r}; it must be one of {', '.join(METHODS)}")
    if isinstance(backbone, str) and backbone not in BACKBONES:
        raise ValueError(f"the backbone is {backbone!r}; it must be one of {', '.join(BACKBONES)}")
    if method == "paper" and backbone != "optimiser":
        raise ValueError("the method paper has no backbone to choose")
    if navigator is not None and (method != "paper" or len(navigator) != 4):
        raise ValueError("a navigator needs the method paper, and four numbers: top, left, bottom and right")


def backbone_of(choice: "str | Network", rpca: bool) -> Backbone | None:
    """The network that was chosen, or None for the optimiser."""
    if choice == "optimiser":
        return None
    network = load_network() if isinstance(choice, str) else choice
    from stillheart.models.network.learned import Learned

    return Learned(network, rpca=rpca)


def load_network(file: BinaryIO | None = None, device: str = "cpu") -> "Network":
    """Load a registration network. Only now is PyTorch imported.

    Parameters
    ----------
    file
        A file that `stillheart train` wrote, open for binary reading. By default, the shipped network is loaded.
    device
        Where it will run: "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Network
        A value for the `backbone` of `correct_series`, `correct_molli` or `correct_perfusion`.

    Raises
    ------
    ValueError
        If PyTorch is not installed, the device is not there, or the file is of another kind or format version.
    """
    require_extra("torch", "torch")
    from stillheart.models.network import weights

    return weights.shipped_network(device) if file is None else weights.read_network(file, device)
