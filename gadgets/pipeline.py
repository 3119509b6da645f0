"""The stages of each pipeline. Every host runs a scan through `process`."""

from collections.abc import Iterable, Iterator
from typing import cast

from stillheart.gadgets.header import Header
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.recon import ReconStage
from stillheart.gadgets.records import Image
from stillheart.gadgets.refine import RefineStage
from stillheart.gadgets.results import LabelStage, OriginalsStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Stage, flow
from stillheart.gadgets.t1 import T1Stage


def process(items: Iterable[object], header: Header, settings: Settings) -> Iterator[Image]:
    """The result images of one scan, each as soon as it exists. The next item is read only after that."""
    stages: list[Stage] = [ReconStage(header), OriginalsStage()]
    if settings.pipeline != "recon":
        stages += [OnlineStage(header, settings), RefineStage(header, settings)]
    if settings.pipeline == "molli":
        stages.append(T1Stage(header, settings))
    return cast("Iterator[Image]", flow(items, [*stages, LabelStage()]))
