"""The stages of each pipeline. Every host runs a scan through `process`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import cast

from stillheart.gadgets.maps.perfusion import PerfusionStage
from stillheart.gadgets.maps.t1 import T1Stage
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.output.integers import IntegerStage
from stillheart.gadgets.output.labels import LabelStage
from stillheart.gadgets.recon.dicom_meta import DicomMetaStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.refine import RefineStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Stage, flow
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.gadgets.tracking.steering import SteeringStage
from stillheart.gadgets.tracking.store import Store, Tagging
from stillheart.gadgets.tracking.tagging import TrackingStage


def process(items: Iterable[object], header: Header, settings: Settings, store: Store | None = None) -> Iterator[Image]:
    """The result images of one scan, each as soon as it exists. The next item is read only after that.

    `store` carries tracking models from scan to scan. Without one, nothing outlives the scan.
    """
    stages = [DicomMetaStage(), *_stages(header, settings, store), LabelStage()]
    return cast(
        "Iterator[Image]", flow(items, [*stages, IntegerStage(int(settings.bits))] if settings.bits else stages)
    )


def _stages(header: Header, settings: Settings, store: Store | None) -> list[Stage]:
    recon, originals = ReconStage(header), OriginalsStage()
    if settings.pipeline == "recon":
        return [recon, originals]
    if settings.pipeline == "tracking":
        pulse = Pulse()
        return [pulse, recon, originals, TrackingStage(header, pulse, store)]
    correction: list[Stage] = [originals, OnlineStage(header, settings), RefineStage(header, settings)]
    if settings.pipeline == "molli":
        return [recon, *correction, T1Stage(header, settings)]
    return [recon, SteeringStage(header, _model_source(settings, store)), *correction, PerfusionStage(header, settings)]


def _model_source(settings: Settings, store: Store | None) -> Callable[[Exam], Tagging]:
    if not settings.track:
        found = Tagging(None, None, "tracking is switched off")
    elif settings.planes:
        found = Tagging.read(Path(settings.planes))
    elif store:
        return store.load
    else:
        found = Tagging(None, None, "no tracking model was given")
    return lambda _: found
