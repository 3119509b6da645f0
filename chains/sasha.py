"""Saturation recovery: motion correction, then T1 and SD maps and, after contrast, ECV."""

from dataclasses import dataclass

from stillheart.chains.relaxation import MapSettings, map_stages
from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.earlier import read_earlier
from stillheart.gadgets.maps.relaxation import T1, T1SD
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentStage
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import SATURATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.pairs.contour import ContourStage
from stillheart.gadgets.pairs.ecv import ECV, EcvSettings, SashaEcvStage
from stillheart.gadgets.settings import as_scan_error
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry.sasha import MIN_FRAMES, check_parameters
from stillheart.models.sequences import Sasha


@dataclass(frozen=True, kw_only=True)
class SashaSettings(EcvSettings, MapSettings):
    """The settings of the stages, `n_parameters` as in `fit_sasha`, and `ts_ms` in place of the scan's own times."""

    n_parameters: int = 3
    ts_ms: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        with as_scan_error("The setting"):
            check_parameters(self.n_parameters)

    def sequence(self, header: Header, sources: list[Image], time_s: Doubles) -> Sasha:
        """By the frames' saturation times."""
        return Sasha(preparation_times_ms(SATURATION, sources, header), self.n_parameters)


def stages(header: Header, settings: SashaSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    native = read_earlier(header, settings, "native", T1)
    pairing = SashaEcvStage(header, settings, store, native)
    return [
        *map_stages(header, settings, SATURATION, T1),
        ContourStage(header, store, native),
        pairing,
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    SashaSettings,
    stages,
    Frames("set", repeats="repetition", preparation=SATURATION, fewest=MIN_FRAMES),
    recognises=lambda traits: traits.varied == {SATURATION} and not traits.cine,
    series=(T1, T1SD, ECV, *SEGMENT_SERIES),
    slice_copies=12,
)
