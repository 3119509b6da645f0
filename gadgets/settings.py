"""What a chain or a user may choose. Each stage declares the settings that it reads, in a class of its own."""

import contextlib
import dataclasses
import functools
import logging
import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

from stillheart.gadgets import chain as chains
from stillheart.gadgets.measurements import Cell
from stillheart.gadgets.mrd.errors import ScanError

log = logging.getLogger(__name__)

LONGEST_TICK_MS = 10.0
# The former names of the perfusion readout's echo times. `te_ms` is still a setting of t2, which takes several times.
RENAMED = {"te_ms": "echo_ms", "arterial_te_ms": "arterial_echo_ms"}
# The `metadata` of a field whose value holds for one patient only, and so can be no default of a server.
OF_ONE_PATIENT = {"of_one_patient": True}
_SWITCH = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)
_WANTED: dict[object, str] = {bool: "true or false", int: "a whole number", float: "a number that is not negative"}


@dataclass(frozen=True)
class Settings:
    """The settings of one scan. `Settings("molli", rpca=False)` gives those of that chain, in the chain's own class.

    A subclass is a frozen, keyword-only dataclass. Its fields may be `bool`, `int`, `float`, `str`, `Path`, a
    `Literal` of texts or a tuple of numbers, and may allow None for a value that is not known. A switch that allows
    None takes the text `auto` for it.

    Attributes
    ----------
    pipeline
        The name of the chain.
    bits
        From 8 to 16: return unsigned integers of this depth, with their scale. With 0, return floating point.
    feedback
        Send each slice update as message 1028 too. Gadgetron cannot pass that on.
    tick_ms
        What one count of the time stamps lasts. By default it is the vendor's, or what the scan's other clocks show.
    calibrates_each_frame
        Gadgetron's gadgets in this chain need calibration lines in every frame. Our own hosts ignore it.

    Raises
    ------
    ScanError
        If there is no such chain, or a value is out of range.
    """

    pipeline: str
    _: KW_ONLY
    bits: int = 0
    feedback: bool = False
    tick_ms: float | None = None
    calibrates_each_frame: bool = False

    def __new__(cls, pipeline: str = "", **_: object) -> "Settings":
        """Choose the chain's class, as `pathlib.Path` chooses that of the platform."""
        own: Settings = object.__new__(chains.find(pipeline).settings if cls is Settings and pipeline else cls)
        return own

    def __post_init__(self) -> None:
        if self.bits not in (0, *range(8, 17)):
            raise ScanError(f"The setting bits is {self.bits:g}; it must be 0, or from 8 to 16")
        if self.tick_ms is not None and not 0 <= self.tick_ms <= LONGEST_TICK_MS:
            raise ScanError(
                f"The setting tick_ms is {self.tick_ms:g}; a tick over {LONGEST_TICK_MS:g} ms times nothing"
            )

    @property
    def chain(self) -> chains.Chain[Any]:
        """The record of the chain."""
        return chains.find(self.pipeline)

    def prepared_ms(self) -> tuple[float, ...]:
        """The preparation times that the user gives. Their setting is named as their array is, such as `ti_ms`."""
        preparation = self.chain.frames.preparation
        return tuple(getattr(self, preparation.array, ())) if preparation else ()

    def paths(self) -> dict[str, Path]:
        """The files that the settings name, by setting."""
        return {name: Path(value) for name in path_names(self.pipeline) if (value := getattr(self, name))}

    def of_one_patient(self) -> list[str]:
        """The names of the settings that have been given and that cannot hold for another patient."""
        return [
            each.name for each in dataclasses.fields(self) if each.metadata == OF_ONE_PATIENT and vars(self)[each.name]
        ]

    def public(self) -> dict[str, Cell | tuple[Cell, ...]]:
        """The values by name, fit to be shown. A path may hold a patient's name, so it only reads "given"."""
        return vars(self) | dict.fromkeys(self.paths(), "given")

    def changed(self, texts: Mapping[str, str]) -> "Settings":
        """A copy with other values, given as text, for some of this chain's settings. Raises `ScanError`."""
        kinds = kinds_of(self.pipeline)
        return dataclasses.replace(self, **{name: parse_value(name, kinds[name], text) for name, text in texts.items()})

    @staticmethod
    def parse(properties: Mapping[str, str]) -> "Settings":
        """Settings from their text, by name, of which `pipeline` is required.

        A scanner's dialog sends the settings of every chain, so those of other chains are passed over.
        Raises `ScanError` for a name that no chain has, and for a wrong value.
        """
        pipeline = properties.get("pipeline", "")
        kinds = kinds_of(pipeline)
        if foreign := {name: text for name, text in properties.items() if name not in kinds}:
            check_names(foreign, kinds)
            log.warning("The chain %s has no use for %s", pipeline, ", ".join(foreign))
        return Settings(
            **{name: parse_value(name, kinds[name], text) for name, text in properties.items() if name in kinds}
        )


@contextlib.contextmanager
def as_scan_error(opening: str) -> Iterator[None]:
    """Turn the `ValueError` of a model's check into a `ScanError`, whose message starts with these words."""
    try:
        yield
    except ValueError as error:
        raise ScanError(f"{opening} {error}") from None


@functools.cache
def kinds_of(pipeline: str) -> dict[str, Any]:
    """The type of each setting of a chain, by name."""
    own = chains.find(pipeline).settings
    hints = typing.get_type_hints(own)
    return {field.name: hints[field.name] for field in dataclasses.fields(own)}


def all_kinds() -> dict[str, Any]:
    """The type of each setting of any installed chain, by name."""
    found: dict[str, Any] = {}
    for pipeline in chains.names():
        try:
            found |= kinds_of(pipeline)
        except Exception:
            log.warning("The chain %s cannot be loaded", pipeline, exc_info=True)
    return found


def check_names(given: Mapping[str, str], suggested: Mapping[str, object]) -> None:
    """Refuse a name that is the setting of no installed chain, or that has been replaced."""
    known = all_kinds()
    for name, text in given.items():
        refuse_renamed(name, text)
        if name not in known:
            raise ScanError(f"Unknown setting {name!r}; the settings are {', '.join(suggested)}")


def refuse_renamed(name: str, text: str) -> None:
    """Refuse one echo time under its former name. If it were passed over, the flow would change."""
    if name in RENAMED and len(_words(text)) == 1:
        raise ScanError(f"The perfusion setting {name} is now called {RENAMED[name]}; give {RENAMED[name]}={text}")


def path_names(pipeline: str) -> list[str]:
    """The settings of a chain that name a file, which a peer may never do."""
    return [name for name, kind in kinds_of(pipeline).items() if Path in (kind, *typing.get_args(kind))]


def parse_value(name: str, kind: Any, text: str) -> Any:
    """The value of a setting of this type. Raises `ScanError` if the text is none."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (UnionType, typing.Union):
        if arguments == (int, str):
            return int(text) if text.isdecimal() else text
        (known,) = (argument for argument in arguments if argument is not NoneType)
        unset = not text.strip() or (known is bool and text.strip().lower() == "auto")
        return None if unset else parse_value(name, known, text)
    if origin is tuple:
        return tuple(parse_value(name, arguments[0], word) for word in _words(text))
    try:
        if origin is Literal:
            return arguments[arguments.index(text)]
        if kind is bool:
            return _SWITCH[text.strip().lower()]
        return _number(float(text), kind) if kind in (int, float) else kind(text)
    except (KeyError, ValueError):
        wanted = _WANTED.get(kind) or f"one of {', '.join(arguments)}"
        raise ScanError(f"The setting {name} is {text!r}; it must be {wanted}") from None


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _number(number: float, kind: type[float]) -> float:
    if not 0 <= number < math.inf or kind(number) != number:
        raise ValueError(number)
    return kind(number)
