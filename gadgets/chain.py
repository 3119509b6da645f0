"""A chain as one record, and how the installed chains are found.

A package offers chains by naming itself in the entry point group `stillheart.chains`. Each NAME.xml in it is then a
chain, whose record is `CHAIN` in the module NAME beside it. Stillheart's own are found in the same way.
"""

import functools
import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import USUAL_COPIES
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION, Preparation
from stillheart.gadgets.results import COMMON_SERIES, Series
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store

if TYPE_CHECKING:
    from stillheart.gadgets.settings import Settings

ENTRY_POINT_GROUP = "stillheart.chains"
OwnSettings = TypeVar("OwnSettings", bound="Settings")


@dataclass(frozen=True)
class Frames:
    """How the frames of a chain's scans are laid out.

    Attributes
    ----------
    counter
        The MRD counter that the frames of a series run along: `set`, `repetition` or `phase`.
    repeats
        The counter that tells repeated series of one slice apart, if there can be any.
    preparation
        The time that each frame must state, such as its inversion time.
    fewest
        How many frames a series needs.
    n_views
        How many slices make up a scan, if that is fixed.
    first_pass
        The frames follow a bolus. So a slice may move from beat to beat, coarse frames are for the arterial input,
        and series that start at different times are different scans.
    pooled
        Further counters that the frames may run along, alone or together. They all make one series of a slice.
        If `average` is among them, each average is a frame, and k-space is not averaged.
    any_series
        The chain takes whichever scan an input holds, although it recognises none as its own.
    """

    counter: str = "repetition"
    repeats: str | None = None
    preparation: Preparation | None = None
    fewest: int = 1
    n_views: int | None = None
    first_pass: bool = False
    pooled: tuple[str, ...] = ()
    any_series: bool = False

    def counters(self, header: Header) -> tuple[str, str | None]:
        """`counter` and `repeats` in one scan. A sender that declares only the second counts its frames by that.

        Prepared frames may count along `contrast`, as those of Pulseq sequences do, if that is not for echoes.
        """
        if self.pooled:
            return max((self.counter, *self.pooled), key=header.count), None
        n_repeats = header.count(self.repeats) if self.repeats else 1
        along_contrast = header.count(self.counter) == 1 and n_repeats < self.fewest <= header.count("contrast")
        if self.preparation and along_contrast and len(header.numbers("sequenceParameters/TE")) <= 1:
            return "contrast", self.repeats if n_repeats > 1 else None
        if self.repeats is None or n_repeats == 1:
            return self.counter, None
        return (self.repeats, None) if header.count(self.counter) == 1 else (self.counter, self.repeats)

    def declared(self, header: Header) -> dict[str, int]:
        """The counters that tell the frames of a series apart in one scan, and the header's count of each."""
        counters = (self.counter, *self.pooled) if self.pooled else self.counters(header)[:1]
        return {counter: header.count(counter) for counter in counters}


@dataclass(frozen=True)
class Traits:
    """What the frames of one slice show of themselves, by which a chain knows its scans.

    Attributes
    ----------
    varied
        The kinds of preparation time of which each frame has its own.
    cine
        The frames are the phases of one heartbeat.
    n_frames
        How many there are.
    late_enhancement
        The frames are repeats at one inversion time, or there is one such frame.
    other_kind
        What they are if they are known to be for no chain of an exam, such as "a diffusion scan"; or else empty.
    warning
        Why they may be of another kind, and how the user can choose; or else empty.
    """

    varied: frozenset[Preparation]
    cine: bool
    n_frames: int
    late_enhancement: bool = False
    other_kind: str = ""
    warning: str = ""

    @property
    def inverted(self) -> bool:
        """Each frame has an inversion time of its own."""
        return INVERSION in self.varied


@dataclass(frozen=True)
class Chain(Generic[OwnSettings]):
    """All that the hosts, the readers and the report know about a chain.

    Attributes
    ----------
    settings
        The class of its settings, which derives from those of its stages.
    stages
        Makes the stages of one scan, from its header, its settings and the exam's store, which is None offline.
        They get each image, reconstructed and identified, after any readouts that made it.
    frames
        How its frames are laid out.
    recognises
        Whether a scan is one of its own.
    series
        The kinds of result that it adds to the common ones.
    documents
        Further files of a result folder, by name. Each is made from the header and the result images, or is None.
    slice_copies
        How many times a slice's size it holds while it maps that slice. A scan that would not fit is cut short.

    Raises
    ------
    ValueError
        If two kinds of result share a name or an index.
    """

    settings: type[OwnSettings]
    stages: Callable[[Header, OwnSettings, Store | None], Sequence[Stage]]
    frames: Frames = Frames()
    recognises: Callable[[Traits], bool] = lambda _: True
    series: tuple[Series, ...] = ()
    documents: Mapping[str, Callable[[Header, Sequence[Image]], str | None]] = field(default_factory=dict)
    slice_copies: int = USUAL_COPIES

    def __post_init__(self) -> None:
        kinds = (*COMMON_SERIES, *self.series)
        if not len({kind.name for kind in kinds}) == len({kind.index for kind in kinds}) == len(kinds):
            raise ValueError("each kind of result needs a name and an index of its own")


class _Installed(NamedTuple):
    package: str
    xml: Path


@functools.cache
def _installed() -> dict[str, set[_Installed]]:
    """Nothing is imported here, so a broken package costs only its own chains."""
    found = defaultdict(set)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        spec = importlib.util.find_spec(entry.module)
        for folder in (spec and spec.submodule_search_locations) or ():
            for xml in Path(folder).glob("*.xml"):
                found[xml.stem].add(_Installed(entry.module, xml))
    return dict(found)


def names() -> list[str]:
    """The names of the installed chains."""
    return sorted(_installed())


def find(name: str) -> Chain[Any]:
    """The record of a chain. Raises `ScanError` unless exactly one installed chain has this name."""
    chain: Chain[Any] = importlib.import_module(f"{_locate(name).package}.{name}").CHAIN
    return chain


def xml_of(name: str) -> bytes:
    """The XML of an installed chain. The name is never used as a path."""
    return _locate(name).xml.read_bytes()


def _locate(name: str) -> _Installed:
    if name not in _installed():
        raise ScanError(f"Unknown chain {name!r}; the pipeline must be one of {', '.join(names())}")
    first, *others = sorted(_installed()[name])
    if others:
        raise ScanError(f"The packages {first.package} and {others[0].package} both have a chain called {name}")
    return first
