"""What a chain or a user may choose."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from stillheart.gadgets.errors import ScanError

PIPELINES = ("molli", "perfusion", "recon")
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
    """

    pipeline: str
    plsr: bool = True
    rpca: bool = True
    look_locker: bool = True
    displacement: bool = False

    def __post_init__(self) -> None:
        if self.pipeline not in PIPELINES:
            raise ScanError(
                f"The chain's property 'pipeline' is {self.pipeline!r}; it must be one of {', '.join(PIPELINES)}"
            )

    @classmethod
    def parse(cls, properties: Mapping[str, str]) -> "Settings":
        """Settings from their text. An unknown name or value is refused."""
        settings = cls(properties.get("pipeline", ""))
        names = [field.name for field in dataclasses.fields(cls)]
        for name, text in properties.items():
            if name not in names:
                raise ScanError(f"Unknown setting {name!r}; the settings are {', '.join(names)}")
            if name != "pipeline":
                settings = dataclasses.replace(settings, **{name: _switch(name, text)})  # type: ignore[arg-type]
        return settings


def _switch(name: str, text: str) -> bool:
    try:
        return _SWITCH[text.strip().lower()]
    except KeyError:
        raise ScanError(f"The setting {name} is {text!r}; it must be true or false") from None
