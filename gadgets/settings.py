"""What a chain or a user may choose."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stillheart.gadgets.mrd.errors import ScanError

PIPELINES = ("molli", "perfusion", "tracking", "recon")
_CHOICES = {"pipeline": PIPELINES, "method": ("groupwise", "paper"), "backbone": ("optimiser", "cnn")}
PATHS = ("planes", "weights")  # the settings that name a file, which a peer may never do
_SWITCH = {
    "true": True,
    "on": True,
    "yes": True,
    "1": True,
    "false": False,
    "off": False,
    "no": False,
    "0": False,
}


@dataclass(frozen=True)
class Settings:
    """The settings of one scan.

    Attributes
    ----------
    pipeline
        One of `PIPELINES`.
    plsr
        Predict each frame's deformation from the navigator.
    rpca
        Take the sparse outliers out of the guide images during refinement.
    look_locker
        Report T1* (B / A - 1). Turn it off for sequences that read one image after each inversion (STONE).
    displacement
        Also return the refined displacement fields.
    calibrates_each_frame
        Gadgetron's gadgets in this chain need calibration lines in every frame. Our own hosts ignore it.
    bits
        Return unsigned integers of this depth, with their scale. Zero returns floating point.
    track
        In a perfusion scan, send slice updates if the exam has a tracking model.
    feedback
        Send each slice update as message 1028 too. Gadgetron cannot pass that on.
    planes
        The planes.json that an offline perfusion run is to use.
    backbone, weights, device
        What refines a series: the optimiser, or the network (cnn) with its shipped or other weights.
    method, navigator
        How a first pass is refined; see `correct_perfusion`.
    saturation_ms, flip_deg, tr_ms, n_pulses, pd_flip_deg
        The perfusion sequence; see `SaturationRecovery`. Zero stands for unknown.
    arterial_saturation_ms
        The same as `saturation_ms`, for a dual sequence's arterial frames.
    """

    pipeline: str
    plsr: bool = True
    rpca: bool = True
    look_locker: bool = True
    displacement: bool = False
    calibrates_each_frame: bool = False
    bits: float = 0.0
    track: bool = True
    feedback: bool = False
    planes: str = ""
    backbone: str = "optimiser"
    weights: str = ""
    device: str = "cpu"
    method: str = "groupwise"
    navigator: tuple[int, ...] = ()
    saturation_ms: float = 0.0
    arterial_saturation_ms: float = 0.0
    flip_deg: float = 0.0
    tr_ms: float = 0.0
    n_pulses: float = 0.0
    pd_flip_deg: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ScanError(f"The chain's property {name!r} is {value!r}; it must be one of {', '.join(choices)}")
        if self.method == "paper" and self.pipeline != "perfusion":
            raise ScanError("The method paper is for the perfusion chain")
        if self.backbone != "cnn" and (self.weights or self.device != "cpu"):
            raise ScanError("The settings weights and device need backbone=cnn")
        if self.backbone == "cnn" and self.method == "paper":
            raise ScanError("The method paper has no backbone to choose")
        if self.bits not in (0, *range(8, 17)):
            raise ScanError(f"The setting bits is {self.bits:g}; it must be 0, or from 8 to 16")
        if self.navigator and (self.method != "paper" or len(self.navigator) != 4):
            raise ScanError("The setting navigator needs method=paper, and four numbers: top, left, bottom and right")

    def paths(self) -> list[Path]:
        """The files that the settings name."""
        return [Path(text) for name in PATHS if (text := getattr(self, name))]

    @classmethod
    def parse(cls, properties: Mapping[str, str]) -> "Settings":
        """Settings from their text. An unknown name or value is refused."""
        kinds = {field.name: field.type for field in dataclasses.fields(cls)}
        values: dict[str, Any] = {"pipeline": ""}
        for name, text in properties.items():
            if name not in kinds:
                raise ScanError(f"Unknown setting {name!r}; the settings are {', '.join(kinds)}")
            values[name] = _value(name, kinds[name], text)
        return cls(**values)


def _value(name: str, kind: object, text: str) -> object:
    try:
        if kind is bool:
            return _SWITCH[text.strip().lower()]
        if kind is float:
            return _size(float(text))
        return text if kind is str else tuple(int(word) for word in text.replace(",", " ").split())
    except (KeyError, ValueError):
        wanted = {bool: "true or false", float: "a number that is not negative"}.get(kind, "whole numbers")  # type: ignore[call-overload]
        raise ScanError(f"The setting {name} is {text!r}; it must be {wanted}") from None


def _size(number: float) -> float:
    if not 0 <= number < math.inf:
        raise ValueError(number)
    return number
