"""What a chain or a user may choose."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stillheart.gadgets.errors import ScanError

PIPELINES = ("molli", "perfusion", "tracking", "recon")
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
    track
        In a perfusion scan, send slice updates if the exam has a tracking model.
    feedback
        Send each slice update as message 1028 too. Gadgetron cannot pass that on.
    planes
        The planes.json that an offline perfusion run is to use.
    """

    pipeline: str
    plsr: bool = True
    rpca: bool = True
    look_locker: bool = True
    displacement: bool = False
    track: bool = True
    feedback: bool = False
    planes: str = ""

    def __post_init__(self) -> None:
        if self.pipeline not in PIPELINES:
            raise ScanError(
                f"The chain's property 'pipeline' is {self.pipeline!r}; it must be one of {', '.join(PIPELINES)}"
            )

    @classmethod
    def parse(cls, properties: Mapping[str, str]) -> "Settings":
        """Settings from their text. An unknown name or value is refused."""
        kinds = {field.name: field.type for field in dataclasses.fields(cls)}
        values: dict[str, Any] = {"pipeline": ""}
        for name, text in properties.items():
            if name not in kinds:
                raise ScanError(f"Unknown setting {name!r}; the settings are {', '.join(kinds)}")
            values[name] = _switch(name, text) if kinds[name] is bool else text
        return cls(**values)


def _switch(name: str, text: str) -> bool:
    try:
        return _SWITCH[text.strip().lower()]
    except KeyError:
        raise ScanError(f"The setting {name} is {text!r}; it must be true or false") from None
