"""Inversion recovery: motion correction, then T1 and SD maps and, after contrast, ECV."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stillheart.chains.relaxation import MapSettings, map_stages
from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.files.earlier import read_earlier
from stillheart.gadgets.maps.relaxation import T1, T1SD
from stillheart.gadgets.maps.segments import SEGMENT_SERIES, SegmentStage
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.preparations import SATURATION, preparation_times_ms
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import FIRST_TI_FIELD, INVERSION, INVERSION_FIELD
from stillheart.gadgets.pairs.contour import ContourStage
from stillheart.gadgets.pairs.ecv import ECV, FIT_SETTINGS, EcvSettings, EcvStage
from stillheart.gadgets.settings import as_scan_error
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.models.core.arrays import Doubles
from stillheart.models.relaxometry import recognition
from stillheart.models.relaxometry.recovery import MIN_INVERSION_TIMES
from stillheart.models.relaxometry.t1 import check_efficiency
from stillheart.models.sequences import Molli


@dataclass(frozen=True, kw_only=True)
class MolliSettings(EcvSettings, MapSettings):
    """The settings of the stages, the options of `correct_molli`, and `ti_ms` in place of the scan's own times."""

    look_locker: bool | None = None
    short_rests: bool = True
    inversion_efficiency: float = 1.0
    method: str = "groupwise"
    ti_ms: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        with as_scan_error("The setting"):
            check_efficiency(self.inversion_efficiency)

    def method_options(self) -> dict[str, Any]:
        """The `method`."""
        return {"method": self.method}

    def sequence(self, header: Header, sources: list[Image], time_s: Doubles) -> Molli:
        """Frames that state saturation times of their own are refused."""
        for key in SATURATION.keys:
            if len({image.number(key) for image in sources} - {None}) > 1:
                raise ScanError(f"its frames differ in {key}, so {recognition.SATURATION}")
        ti_ms = preparation_times_ms(INVERSION, sources, header)
        one_image_each = self.look_locker is None and _numbered_apart(sources) and not np.ptp(time_s)
        return Molli(ti_ms, time_s, self.look_locker, self.short_rests, self.inversion_efficiency, one_image_each)


def _numbered_apart(sources: list[Image]) -> bool:
    """Whether Gadgetron's `user_int` gives each frame an inversion of its own."""
    follows_rule = all(image.head.user_int[FIRST_TI_FIELD] > 0 for image in sources)
    return follows_rule and len({image.head.user_int[INVERSION_FIELD] for image in sources}) == len(sources)


def stages(header: Header, settings: MolliSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    fit = {name: getattr(settings, name) for name in FIT_SETTINGS}
    native = read_earlier(header, settings, "native", T1, lambda _: MolliSettings(settings.pipeline, **fit))
    pairing = EcvStage(header, settings, store, native)
    return [
        *map_stages(header, settings, INVERSION, T1),
        ContourStage(header, store, native),
        pairing,
        SegmentStage(header, settings),
    ]


CHAIN = Chain(
    MolliSettings,
    stages,
    Frames("set", repeats="repetition", preparation=INVERSION, fewest=MIN_INVERSION_TIMES),
    recognises=lambda traits: traits.inverted and not traits.cine,  # a TI scout is both
    series=(T1, T1SD, ECV, *SEGMENT_SERIES),
    slice_copies=12,
)
